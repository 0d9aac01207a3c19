"""Cards whose events step by 1,024 ns."""

import runpy
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import DATA, ROOT, by, script_cards

import gpuexp
from gpuexp.model import ticks
from gpuexp.store import stats

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/ticks.py"))


@pytest.fixture(scope="module")
def coarse(new_workspace):
    work = new_workspace("coarse")
    script_cards(work, "V100", SCRIPTED_TICK_NS="1024")
    words = ("setup=import scripted", "stmt=scripted.work(ns)", "args.ns=3700,4500,10650,10850", "budget=1ms")
    return work.run(*words)


def test_the_tick_is_measured_and_times_are_estimated_below_it(coarse):
    assert coarse.machine["devices"]["cuda"]["device_tick_ns"] == 1024
    for true_ns, point in by(coarse, "args.ns").items():
        assert point["device_tick_ns"] == 1024 and 0 < point["wall_tick_ns"] <= 100
        assert point["device_median_ns"] == pytest.approx(true_ns, rel=0.03)
        assert point["device_low_ns"] < point["device_median_ns"] < point["device_high_ns"]
        assert point["device_floor_ns"] == pytest.approx(1300, abs=150)


def test_a_real_difference_within_a_tick_is_found_and_a_small_one_across_two_is_not_inflated(coarse):
    within = gpuexp.compare(coarse, by="args.ns=3700", clock="device")[0]
    across = gpuexp.compare(coarse, by="args.ns=10650", clock="device")[-1]
    assert (within.verdict, across.verdict != "slower") == ("slower", True)
    assert (within.ratio, across.ratio) == pytest.approx((4500 / 3700, 10850 / 10650), abs=0.05)


@pytest.mark.parametrize("fewest_calls", [False, True])
def test_real_samples_on_that_grid_give_the_fine_estimates_and_no_false_verdict(fewest_calls):
    worst, verdicts = BENCHMARK["trial"](
        np.random.default_rng(1), BENCHMARK["recorded"](), fewest_calls=fewest_calls
    )
    assert worst <= 1 and verdicts["false"] == 0 and verdicts["right"] > 9 * verdicts["inconclusive"]


def test_readings_that_all_fall_on_one_tick_keep_an_interval_of_over_a_tick():
    timing = stats.summarize(np.full(500, 4096.0), np.repeat(np.arange(5), 100), 1024)
    assert timing.low_ns < 4096 - 1024 and timing.high_ns > 4096 + 1024


def test_a_stall_does_not_move_the_estimate():
    readings = np.array([3072.0] * 70 + [4096] * 30)
    assert ticks.median_on(readings, 1024) == pytest.approx(3072 + 0.3 * 1024)
    assert ticks.median_on(np.append(readings, [9e6] * 2), 1024) == pytest.approx(3072 + 0.3 * 1024, abs=25)


@pytest.mark.parametrize(("tick_ns", "jitter_ns"), [(32, 0), (1000, 0), (1024, 0), (1024, 32)])
def test_a_tick_is_found_despite_jitter_and_stalls(tick_ns, jitter_ns):
    generator = np.random.default_rng(0)
    readings = generator.uniform(2000, 12000, 300) // tick_ns * tick_ns + jitter_ns * generator.integers(
        -1, 2, 300
    )
    assert ticks.tick_of(np.append(readings, [70_001, 3e6])) == pytest.approx(tick_ns, rel=0.01)


@pytest.mark.parametrize("tick_ns", [1, 10])
def test_a_few_slow_readings_of_a_fine_clock_are_not_taken_for_its_tick(tick_ns):
    usual = np.random.default_rng(0).integers(300, 2500, 890) // tick_ns * tick_ns
    assert ticks.tick_of(np.array([*usual, 2900, 3320, 3740, 4160, *[9000] * 110])) == tick_ns


def test_plain_medians_that_format_1_took_from_such_a_card_give_no_verdict_on_one_tick(work):
    for name, median_ns in (("a", 10240.0), ("b", 11264.0)):
        file = shutil.copytree(DATA / "format_1/gpu", work.path / name) / "points.parquet"
        table = pq.read_table(file)
        cells = {"median_ns": median_ns, "geomean_ns": median_ns, "spread": 0.0, "floor_ns": 1024.0}
        for column, value in ((f"device_{column}", value) for column, value in cells.items()):
            table = table.set_column(table.schema.get_field_index(column), column, [[value] * len(table)])
        pq.write_table(table, file)
    assert {each.verdict for each in gpuexp.compare("a", "b", clock="device")} == {"inconclusive"}
    assert set(gpuexp.load(DATA / "format_1/gpu").points["device_resolution_ns"].to_pylist()) == {16}
