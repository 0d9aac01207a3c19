"""The findings of the reference runs, which an H100 and an H200 recorded."""

import numpy as np
import pytest
from helpers import REFERENCE, plain

import gpuexp
from gpuexp.analysis.diagnosis import diagnose
from gpuexp.model.samples import Sample


@pytest.mark.parametrize("card", ["H100", "H200"])
@pytest.mark.parametrize(
    ("sweep", "causes"),
    [
        ("h2d_spikes", {"slow_copy"}),
        ("cold_start", {"context_init"}),
        ("idle_gap", {"idle_host", "slower_op"}),
        ("conv_neighbors", {"extra_work", "neighbor", "launch_bound"}),
        ("h2d_copy", {"slow_copy", "implicit_sync", "unexplained"}),
    ],
)
def test_each_founding_sweep_gets_exactly_its_causes(card, sweep, causes):
    assert {
        each.cause for each in gpuexp.explain(REFERENCE / sweep / card) if each.rank != "remark"
    } == causes


def test_the_main_sweep_opens_with_rate_pinning_and_pause(work):
    opening = plain(work.cli("show", REFERENCE / "h2d_copy/H200").stdout.partition("\n\n")[0])
    facts = "55.0 GB/s", "up to 7.5 times as fast", "from 64 KiB on", "A pause of 10 ms adds 60.8 to 581 µs"
    assert [opening.index(each) for each in facts] == sorted(map(opening.index, facts)) and "=" not in opening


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


def test_a_level_that_comes_back_is_no_drift():
    assert "drift" not in {each.cause for each in gpuexp.explain(REFERENCE / "async_sum/H100")}


def test_the_first_calls_of_a_round_are_not_the_users_spikes():
    def count(series, profile):
        starts = (np.flatnonzero(np.diff(series[Sample.round]) > 0)[:, None] + [1, 2, 3]).ravel()
        spikes = (each.symptom.calls for each in profile.claims if each.symptom.kind == "spikes")
        counts.append((sum(np.isin(starts, each).sum() for each in spikes), len(starts)))

    counts = []
    diagnose(gpuexp.load(REFERENCE / "h2d_spikes/H200").only(), count)
    marked, starts = np.sum(counts, axis=0)
    assert starts > 100 and marked < starts / 50
