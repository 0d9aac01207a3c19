"""The rules that need a GPU, on the reference runs' rows. Where a test edits those rows, it says how."""

import numpy as np
import pytest
from helpers import REFERENCE, EditableSamples

import gpuexp
from gpuexp.analysis import detect
from gpuexp.analysis.findings.attribution import attribute, findings_of
from gpuexp.analysis.series import series_of


@pytest.mark.parametrize("card", ["H100", "H200"])
@pytest.mark.parametrize(
    ("sweep", "wanted", "allowed"),
    [
        ("h2d_copy", {"slow_copy", "implicit_sync"}, set()),
        ("h2d_spikes", {"slow_copy"}, set()),
        ("async_sum", {"queued_work", "implicit_sync"}, {"launch_bound", "neighbor", "drift", "extra_work"}),
        ("cold_start", {"context_init"}, set()),
        ("idle_gap", {"idle_host"}, {"drift", "slower_op"}),
        ("conv_neighbors", {"neighbor", "launch_bound"}, {"extra_work"}),
    ],
)
def test_each_founding_sweep_gets_its_causes_and_no_others(card, sweep, wanted, allowed):
    causes = {finding.cause for finding in gpuexp.explain(REFERENCE / sweep / card)}
    assert wanted <= causes <= wanted | allowed | {"first_use", "unexplained"}


@pytest.mark.parametrize(
    ("sweep", "cause", "point"),
    [
        ("async_sum", "queued_work", "after_matmul"),
        ("cold_start", "context_init", "unprimed"),
        ("idle_gap", "idle_host", "device=cuda"),
        ("conv_neighbors", "extra_work", "pipeline"),
    ],
)
@pytest.mark.parametrize("card", ["H100", "H200"])
def test_a_traced_founding_sweep_opens_with_its_answer(card, sweep, cause, point):
    first = gpuexp.explain(REFERENCE / sweep / card)[0]
    assert first.cause == cause and first.point.startswith(point)


def test_a_wait_for_queued_work_is_not_called_the_time_to_launch():
    found = gpuexp.explain(REFERENCE / "async_sum/H100")
    queued = {each.point_id for each in found if each.cause == "queued_work"}
    assert queued and not queued & {each.point_id for each in found if each.cause == "launch_bound"}
    assert {each.operator.split()[0] for each in found if each.cause == "extra_work"} == {"aten::item"}


def test_first_calls_that_differ_by_what_cool_caches_cost_are_no_difference():
    found = gpuexp.explain(REFERENCE / "cold_start/H200")
    assert {each.cause for each in found if each.rank == "difference"} == {"context_init"}


def test_work_on_the_cpu_before_an_idle_device_is_a_neighbour_even_without_an_opening_sync():
    found = [each for each in gpuexp.explain(REFERENCE / "async_sum/H200") if each.rank == "difference"]
    own = [(each.baseline.split()[0], each.cause) for each in found if each.variant == "after_cpu_topk"]
    # The last two set .item() against the plain sum.
    assert (
        sorted(own, reverse=True) == [("alone", "neighbor")] * 4 + [("after_cpu_topk", "implicit_sync")] * 2
    )


def test_a_tiny_operator_that_is_slower_on_the_card_is_put_down_to_its_launch():
    own = [each for each in gpuexp.explain(REFERENCE / "idle_gap/H200") if each.cause == "slower_op"]
    assert own and all("more to launch" in each.advice and each.baseline_device == "cpu" for each in own)


def test_a_first_call_that_only_one_process_paid_for_is_found():
    (finding, *_) = (
        each for each in gpuexp.explain(REFERENCE / "idle_gap/H200") if each.cause == "first_use"
    )
    assert finding.device == "cuda" and finding.excess_ns > 1e7 and "of 5 processes" in finding.evidence


def edited_causes(sweep, chosen, edit):
    series = next(
        each for each in series_of(gpuexp.load(REFERENCE / sweep / "H200").only()) if chosen(each.point)
    )
    series.samples = EditableSamples(series.samples)
    edit(series.samples)
    return {finding.cause for finding in findings_of(series, attribute(series, detect.spikes(series)))} - {
        "first_use"
    }


@pytest.mark.parametrize(("clock_mhz", "cause"), [(345, "idle_device"), (1980, "unexplained")])
def test_a_device_that_is_slow_after_a_gap_is_blamed_only_if_its_clock_fell(clock_mhz, cause):
    def edit(rows):
        rows["wall_ns"][rows["position"] == 0] += 1e6
        rows["sm_clock_mhz"][rows["position"] == 0] = clock_mhz

    assert edited_causes("idle_gap", lambda point: point.on_gpu and point.gap_s == 1, edit) == {cause}


def test_page_faults_after_a_gap_are_not_blamed_on_the_idle_host():
    def edit(rows):
        for name, extra in (("wall_ns", 1e6), ("call_ns", 1e6), ("minor_faults", 600)):
            rows[name][rows["position"] == 0] += extra

    assert edited_causes("idle_gap", lambda point: point.on_gpu and point.gap_s == 1, edit) == {"page_faults"}


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [
        ({}, "unexplained"),
        ({"throttled_ns": 7e7, "runqueue_ns": 7e7}, "cpu_throttle"),
        ({"runqueue_ns": 7e7}, "preempted"),
        ({"gc_ns": 7e7, "gc_generation": 2, "minor_faults": 9000}, "gc"),
        ({"gc_ns": 1e5, "gc_generation": 0}, "unexplained"),
        ({"device_mallocs": 1, "allocator_retries": 1, "thread_cpu_ns": 76e6}, "allocator"),
        ({"device_mallocs": 1, "thread_cpu_ns": 3e5, "voluntary_switches": 1}, "unexplained"),
        ({"compilations": 1, "device_mallocs": 1}, "compile"),
    ],
)
def test_a_76_ms_spike_goes_to_the_evidence_that_covers_it(evidence, cause):
    def edit(rows):
        sixteenth = np.flatnonzero(rows["seq"] == 16)[:1]
        for name, value in {"wall_ns": 76e6, "call_ns": 76e6, **evidence}.items():
            rows[name][sixteenth] = value

    assert edited_causes("h2d_spikes", lambda point: point.pinned and point.layout == "contiguous", edit) == {
        cause
    }


def test_a_lowered_clock_is_read_once_it_has_settled_in_each_round():
    def edit(rows):
        rounds = np.stack([rows["process"], np.nan_to_num(rows["round"])])
        is_last = np.append(np.diff(rounds).any(axis=0), True)
        rows["sm_clock_mhz"][:], rows["throttle_reasons"][:] = np.where(is_last, 1500, 1980), 4

    def chosen(point):
        return point.pinned and point.shape == "256MiB" and point["args.non_blocking"]

    assert edited_causes("h2d_copy", chosen, edit) == {"gpu_throttle"}
