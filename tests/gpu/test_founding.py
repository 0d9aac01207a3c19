"""The main sweep and the five founding ones, whole, as a user runs them."""

import json
import statistics
import subprocess
import sys
import time

import pytest
from helpers import by, causes_of, samples_of

import gpuexp

pytestmark = pytest.mark.gpu

PLAIN_IDLE_SCRIPT = """
import json, time, torch
medians = {}
for device in ("cpu", "cuda"):
    sync = torch.cuda.synchronize if device == "cuda" else lambda: None
    a, idx = torch.rand(10, device=device), torch.tensor([1, 4, 7], device=device)
    for _ in range(200): a[idx]
    for gap, bursts in ((0, 200), (0.01, 20), (0.1, 5), (1, 5), (5, 2)):
        times = []
        for _ in range(bursts):
            sync(); gap and time.sleep(gap)
            for _ in range(5):
                sync(); start = time.perf_counter_ns(); a[idx]; sync()
                times.append(time.perf_counter_ns() - start)
        medians[f"{device} {gap:g}"] = [times[0::5], times[4::5]]
print(json.dumps(medians))
"""


def whole(new_workspace, sweep, seconds=180):
    start = time.monotonic()
    run = new_workspace(sweep, gpu=True).run(f"+sweep={sweep}")
    print(f"{sweep} took {time.monotonic() - start:.0f} s")
    assert time.monotonic() - start < seconds
    assert set(run.points["status"].to_pylist()) == {"ok"}
    return run, gpuexp.explain(run)


def test_h2d_copy_is_faster_from_pinned_memory(new_workspace):
    run, findings = whole(new_workspace, "h2d_copy", 60)
    points = by(run, "shape", "dtype", "pinned", "gap_s", "args.non_blocking")
    pageable, pinned = (points["256MiB", "float32", each, 0, False] for each in (False, True))
    assert pinned["gbps"] > pageable["gbps"] and pinned["gbps"] == pytest.approx(
        pinned["ceiling_gbps"], rel=0.2
    )
    assert pinned["gpu_name"] in run.printed and "slow_copy" in causes_of(findings, pageable)


def test_cold_start_leaves_cuda_to_the_upload(new_workspace):
    run, findings = whole(new_workspace, "cold_start")
    points = by(run, "variant", "env.CUDA_MODULE_LOADING", "stage")
    unprimed, primed = (points[variant, "LAZY", "upload"] for variant in ("unprimed", "primed"))
    assert unprimed["first_ns"] > 100 * primed["first_ns"]
    assert findings[0].cause == "context_init" and {
        f.stage for f in findings if f.cause == "context_init"
    } == {"upload"}
    assert "context_init" in causes_of(findings, unprimed) and "context_init" not in causes_of(
        findings, primed
    )


def test_async_sum_is_charged_with_queued_work_only_without_an_opening_sync(new_workspace):
    run, findings = whole(new_workspace, "async_sum")
    points = by(run, "variant", "stmt", "sync")
    for stmt in ("mask.sum().item()", "mask.sum()"):
        charged, drained = (points["after_matmul", stmt, sync] for sync in ("after", "both"))
        assert charged["wall_median_ns"] > 20 * drained["wall_median_ns"]
        assert "queued_work" in causes_of(findings, charged) and "queued_work" not in causes_of(
            findings, drained
        )
        assert "queued_work" not in causes_of(findings, points["after_cpu_topk", stmt, "after"])
    assert findings[0].cause == "queued_work"


def test_idle_gap_agrees_with_a_plain_script_and_blames_no_steady_card(new_workspace):
    run, findings = whole(new_workspace, "idle_gap")
    plain = json.loads(subprocess.check_output([sys.executable, "-c", PLAIN_IDLE_SCRIPT]))
    pairs = {}
    for (device, gap, wait), point in by(run, "device", "gap_s", "wait").items():
        samples = samples_of(run, point, phase="steady")
        if wait == "sleep":
            ours = samples.groupby("position").wall_ns.median()
            pairs[device, gap] = (ours[0], ours[4]), plain[f"{device} {gap:g}"]
        if device == "cuda" and samples.sm_clock_mhz.nunique() == samples.memory_clock_mhz.nunique() == 1:
            assert "idle_device" not in causes_of(findings, point)
        if gap >= 1 and wait == "sleep":
            assert {"idle_host", "idle_device"} & set(causes_of(findings, point))
    for key, (ours, _) in pairs.items():
        # A host wakes from a sleep either quickly or ten times as slowly, so a few calls give no steady median.
        alike = [pairs[each][1] for each in pairs if each[0] == key[0] and bool(each[1]) == bool(key[1])]
        for position, own in enumerate(ours):
            seen = [each for times in alike for each in times[position]]
            assert min(seen) / 2 < own < 2 * statistics.quantiles(seen, n=20)[-1], (key, ours)


def test_conv_neighbors_shows_the_effect_beside_its_control(new_workspace):
    run, findings = whole(new_workspace, "conv_neighbors")
    results = {each.candidate: each for each in gpuexp.compare(run, by="variant")}
    control, neighbors = results["alone_again"], results["index_neighbors"]
    print(control, neighbors)
    assert (
        control.paired
        and control.ratio == pytest.approx(1, abs=0.05)
        and control.verdict not in ("faster", "slower")
    )
    assert (findings[0].variant, findings[0].cause) == ("pipeline", "extra_work")
    assert results["pipeline"].verdict == "slower" and 0.9 < neighbors.ratio < 2
    points = by(run, "variant")
    assert "neighbor" not in causes_of(findings, points["alone_again"])
    assert neighbors.verdict != "slower" or "neighbor" in causes_of(findings, points["index_neighbors"])


def test_h2d_spikes_keeps_every_call_in_order(new_workspace):
    run, findings = whole(new_workspace, "h2d_spikes")
    points = {
        key: point
        for key, point in by(run, "layout", "pinned", "threads", "gc").items()
        if key[1:] == (False, 1, "enabled")
    }
    strided, contiguous = points.values()
    assert json.loads(strided["strides"]) == [384 * 18, 18]
    assert strided["wall_median_ns"] > 1.3 * contiguous["wall_median_ns"] and "slow_copy" in causes_of(
        findings, strided
    )
    for _, calls in samples_of(run, strided).groupby("process"):
        assert calls.seq.tolist() == list(range(1001)) and calls.start_ns.is_monotonic_increasing
