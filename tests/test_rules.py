"""The rules for one point's slow calls, and the arbiter between them, on made-up rows."""

from dataclasses import replace

import numpy as np
import pytest
from made_up import MS, Made, kinds, row, stored

import gpuexp
from gpuexp.analysis.causes import CAUSES
from gpuexp.analysis.diagnosis import diagnose

GPU = {"device": "cuda"}


def test_a_cause_gives_way_only_to_causes_that_exist():
    assert {name for cause in CAUSES.values() for name in cause.symptom_of} <= set(CAUSES)


@pytest.mark.parametrize("seed", range(5))
def test_noise_alone_is_no_finding(found, seed):
    assert not found(Made({"variant": "a"}), Made({"variant": "b"}), noise=0.03, seed=seed)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({}, "unexplained"),
        ({"on": "asleep"}, "unexplained"),
        ({"on": "off", "runqueue_ns": 70 * MS}, "preempted"),
        ({"on": "off", "runqueue_ns": 70 * MS, "throttled_ns": 70 * MS}, "cpu_throttle"),
        ({"runqueue_ns": 10 * MS}, "unexplained"),
        ({"gc_ns": 70 * MS, "gc_generation": 2, "minor_faults": 90_000}, "gc"),
        ({"gc_ns": MS, "gc_generation": 0}, "unexplained"),
        ({"minor_faults": 90_000}, "page_faults"),
        ({"minor_faults": 100}, "unexplained"),
        ({"minor_faults": 8000, "system_cpu_ns": 4 * MS}, "unexplained"),
        ({"minor_faults": 8000, "system_cpu_ns": 68 * MS}, "page_faults"),
        ({"on": "asleep", "minor_faults": 3000}, "unexplained"),
        ({"device_mallocs": 1, "allocator_retries": 1}, "allocator"),
        ({"on": "asleep", "device_mallocs": 1}, "unexplained"),
        ({"compilations": 1, "device_mallocs": 1, "gc_ns": 50 * MS, "gc_generation": 2}, "compile"),
        ({"file_bytes": 2**26}, "io"),
        ({"on": "gpu", "busy_at_start": 1}, "queued_work"),
        ({"on": "asleep", "stack": {"wait": "data"}}, "data_wait"),
        ({"on": "asleep", "stack": {"wait": "thread"}}, "thread_wait"),
        ({"on": "asleep", "stack": {"wait": "gil", "detail": "other.py:3"}}, "gil"),
        ({"stack": {"wait": "gil"}}, "unexplained"),
        ({"stack": {"wait": "import", "detail": "pandas"}}, "first_use"),
    ],
    ids=str,
)
def test_a_76_ms_spike_goes_to_the_evidence_that_covers_it(found, how, cause):
    def edit(calls):
        calls.set(True, busy_at_start=0)
        calls.slow((calls.i == 16) & (calls.process == 0), 76 * MS, **how)

    (finding,) = found(Made(GPU, 0.3 * MS, edit))
    assert (finding.cause, finding.symptom, finding.rank) == (cause, "spikes", "stall")
    assert finding.lost_ns == pytest.approx(76 * MS, rel=0.01)


def test_spikes_with_different_causes_are_told_apart_and_ordered_by_their_cost(found):
    def edit(calls):
        calls.slow(calls.i % 50 == 10, 30 * MS, gc_ns=30 * MS, gc_generation=2)
        calls.slow(calls.i % 50 == 30, 60 * MS, on="asleep", stack={"where": "stmt:2"})

    sleep, collection = found(Made(edit=edit))
    assert (sleep.cause, sleep.where, sleep.check, sleep.covered) == ("unexplained", "stmt:2", [], None)
    assert (collection.cause, collection.check) == ("gc", ["gc=frozen"]) and collection.covered > 0.99
    assert (sleep.lost_ns, collection.lost_ns) == pytest.approx((1200 * MS, 600 * MS), rel=0.01)


def test_the_kernel_time_of_some_stalls_does_not_make_the_page_faults_of_others_dear(found):
    def edit(calls):
        calls.slow(calls.i % 50 == 10, 300 * MS, minor_faults=600, system_cpu_ns=280 * MS, file_bytes=2**27)
        calls.slow(calls.i % 50 == 30, 200 * MS, on="asleep", minor_faults=500)

    assert kinds(found(Made(edit=edit))) == [("io", "spikes"), ("unexplained", "spikes")]


@pytest.mark.parametrize(("sampled", "named"), [("a.py:8", "a.py:5"), ("a.py:11", "a.py:11")])
def test_a_traced_backward_pass_places_only_the_stalls_that_were_sampled_in_it(found, sampled, named):
    def edit(calls):
        calls.slow(calls.i % 20 == 10, 30 * MS, on="asleep", stack={"where": sampled})

    usual = [row(None, MS / 2, where="a.py:8", stage="backward"), row("aten::mm", MS / 2, where="a.py:5")]
    slow = [row("MmBackward0", 30 * MS, where="a.py:5", stage="backward"), *usual]
    account = usual + [replace(each, kind="slow") for each in slow]
    findings = found(Made({"program": "a.py"}, MS, edit, account))
    assert [each.where for each in findings if each.symptom == "spikes"] == [named]


def test_small_hiccups_are_no_finding_until_they_add_up(tmp_path):
    def every(period):
        edit = lambda calls: calls.slow(calls.i % period == 7, 4 * MS)  # noqa: E731
        return kinds(gpuexp.explain(stored(tmp_path / str(period), Made(edit=edit))))

    assert (every(100), every(10)) == ([], [("unexplained", "spikes")])


@pytest.mark.parametrize(
    ("is_slow", "period"),
    [
        (lambda i: i % 20 == 15, 20),
        (lambda i: i % 2 == 1, 2),
        (lambda i: (i > 20) & (i < 30), None),
        (lambda i: np.isin(i, (20, 40)), None),
        (lambda i: np.isin(i, (9, 20, 70, 75, 140, 190)), None),
    ],
    ids=["regular", "alternating", "in a row", "too few", "irregular"],
)
def test_the_period_of_stalls(tmp_path, is_slow, period):
    def edit(calls):
        calls.slow(is_slow(calls.i), 50 * MS)
        calls.slow((calls.i % 17 == 3) & (period == 20), 2 * MS)

    first = diagnose(stored(tmp_path / "run", Made(edit=edit)).only()).conclusions[0]
    assert first.claim.symptom.period == (period and (period, None))


@pytest.mark.parametrize(
    ("how", "cause", "rank"),
    [
        ({"context_inits": 1, "device_mallocs": 1, "minor_faults": 90_000}, "context_init", "start"),
        ({"compilations": 1, "imports": 800}, "compile", "start"),
        ({"imports": 3}, "first_use", "remark"),
        ({"minor_faults": 2000}, "first_use", "remark"),
        ({"on": "asleep"}, "unexplained", "start"),
        ({"gc_ns": 190 * MS, "gc_generation": 2}, "gc", "start"),
    ],
    ids=str,
)
def test_being_first_is_no_evidence_by_itself(found, how, cause, rank):
    (finding,) = found(Made(GPU, MS, lambda calls: calls.slow(calls.i == 0, 200 * MS, **how)))
    assert (finding.cause, finding.symptom, finding.rank) == (cause, "first_call", rank)


def test_a_first_call_has_its_own_cause_in_each_process(found):
    def edit(calls):
        how = {"on": "asleep"} if calls.process else {"gc_ns": 100 * MS, "gc_generation": 2}
        calls.slow(calls.i == 0, 100 * MS, **how)

    assert kinds(found(Made(edit=edit))) == [("unexplained", "first_call"), ("gc", "first_call")]


@pytest.mark.parametrize(("stays_slow", "cause"), [(False, "new_shape"), (True, "unexplained")])
def test_a_new_size_is_blamed_only_if_later_calls_of_that_size_are_quick(found, stays_slow, cause):
    def edit(calls):
        is_slow = calls.i % 20 == 10
        calls.set(True, result_numel=np.where(is_slow, 7, 1) if stays_slow else (calls.i + 10) // 20)
        calls.slow(is_slow, 30 * MS)

    assert kinds(found(Made(edit=edit))) == [(cause, "spikes")]


@pytest.mark.parametrize(
    ("extra_ns", "how", "cause"),
    [
        (0.2 * MS, {}, "idle_host"),
        (20 * MS, {"on": "asleep"}, "unexplained"),
        (20 * MS, {"gc_ns": 20 * MS, "gc_generation": 2}, "gc"),
        (0.5 * MS, {"minor_faults": 600}, "page_faults"),
        (MS, {"on": "gpu", "sm_clock_mhz": 345}, "idle_device"),
        (MS, {"on": "gpu"}, "unexplained"),
    ],
    ids=str,
)
def test_the_cost_of_a_pause(found, extra_ns, how, cause):
    def edit(calls):
        calls.set(True, sm_clock_mhz=1980)
        calls.slow(True, 10_000, on="gpu")
        calls.slow(calls.position == 0, extra_ns, **how)

    (finding,) = found(Made(GPU | {"gap": 0.1, "burst": 10}, 20_000, edit))
    assert (finding.cause, finding.symptom) == (cause, "gap")
    assert finding.excess_ns == pytest.approx(extra_ns, rel=0.02)


@pytest.mark.parametrize(
    ("axes", "edit", "expected"),
    [
        ({}, lambda calls: calls.slow(True, calls.i * 5000), ["drift"]),
        ({}, lambda calls: calls.slow(calls.i < 80, MS), ["drift"]),
        ({"gap": 0.001}, lambda calls: calls.slow(True, calls.i * 20_000), ["drift"]),
        ({}, lambda calls: calls.slow(calls.i > 130, MS, gc_ns=MS, gc_generation=2), ["gc"]),
        ({}, lambda calls: calls.slow((calls.i > 70) & (calls.i < 130), 0.3 * MS), []),
        ({}, lambda calls: calls.slow((calls.i > 100) & (calls.process == 0), MS), []),
    ],
    ids=["rises", "falls", "with pauses", "with a counter", "comes back", "in one process"],
)
def test_a_lasting_change(found, axes, edit, expected):
    findings = found(Made(axes, MS, edit))
    assert [each.cause for each in findings if each.symptom in ("shift", "gap")] == expected


def test_a_drift_is_neither_hidden_by_waits_for_the_cpu_nor_put_down_to_them(found):
    def edit(calls):
        calls.slow(True, calls.i * 20_000)
        calls.slow(calls.i > 100, 8 * MS, on="off", runqueue_ns=8 * MS)

    assert [each.cause for each in found(Made(edit=edit)) if each.symptom == "shift"] == ["drift"]


@pytest.mark.parametrize(
    ("axes", "how", "expected"),
    [
        ({}, {"minor_faults": 1024, "system_cpu_ns": MS}, ("page_faults", "level")),
        ({}, {"gc_ns": MS, "gc_generation": 0}, ("gc", "level")),
        ({}, {"on": "off", "runqueue_ns": MS}, ("preempted", "level")),
        (
            GPU | {"sync": "after", "backlog": 0.001},
            {"on": "gpu", "busy_at_start": 1},
            ("queued_work", "level"),
        ),
        (GPU | {"sync": "none"}, {"busy_at_stop": 1}, ("unsynchronized", "unseen")),
        ({}, {"minor_faults": 20}, None),
    ],
    ids=str,
)
def test_a_cost_in_every_call(found, axes, how, expected):
    findings = found(Made(axes, 0.5 * MS, lambda calls: calls.slow(True, MS, **how)))
    assert kinds(findings) == [expected] * bool(expected)


def test_a_lowered_gpu_clock_is_read_once_it_has_settled_in_each_round(found):
    def edit(calls):
        calls.slow(True, 10 * MS, on="gpu", throttle_reasons=4, sm_clock_mhz=1980)
        calls.set((calls.i - 2) % 40 == 0, sm_clock_mhz=1500)

    assert kinds(found(Made(GPU, 20_000, edit))) == [("gpu_throttle", "level")]
