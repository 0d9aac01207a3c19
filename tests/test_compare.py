import math
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import REFERENCE, by, plain, samples_of, without_traces
from made_up import MS, Made, stored

import gpuexp
from gpuexp.analysis import noise
from gpuexp.analysis.compare import ratios
from gpuexp.analysis.noise import Estimate, Ratio
from gpuexp.model.machine import Hardware
from gpuexp.model.point import Point
from gpuexp.model.result import Result, Timing
from gpuexp.store.folder import Folder
from gpuexp.store.writer import Writer


def test_a_folder_of_runs_is_compared_point_by_point(work):
    results = work.json("compare", REFERENCE / "h2d_copy")
    steady = gpuexp.load(REFERENCE / "h2d_copy").samples.to_pandas().query("phase == 'steady'")
    medians = steady.groupby(["point_id", "run_id", "process"], sort=False).wall_ns.median()
    logs = np.log(medians).groupby(["point_id", "run_id"], sort=False).mean()
    expected = {point_id: math.exp(own.iloc[1] - own.iloc[0]) for point_id, own in logs.groupby("point_id")}
    assert len(results) == 50 and {each["point_id"]: each["ratio"] for each in results} == pytest.approx(
        expected
    )
    assert results[0]["differences"]["gpu_name"] == ["NVIDIA H100 80GB HBM3", "NVIDIA H200"]


def test_a_difference_splits_into_host_and_device_parts(tmp_path):
    run = gpuexp.load(REFERENCE / "conv_neighbors/H200")
    alone, pipeline = (
        samples_of(run, by(run, "variant")[name], phase="steady")[["wall_ns", "device_ns"]].median()
        for name in ("alone", "pipeline")
    )
    (found,) = (each for each in gpuexp.compare(run, by="variant") if each.candidate == "pipeline")
    # Two more kernels of about 3 µs each, and two more launches of about 15 µs.
    wall_ns, device_ns = pipeline - alone
    assert found.paired and 6000 < device_ns < 7000
    # Estimates lie between the ticks of 32 ns.
    assert found.device_part_ns == pytest.approx(device_ns, abs=32)
    assert found.host_part_ns == pytest.approx(wall_ns - device_ns, abs=50)
    h100, h200 = REFERENCE / "async_sum/H100", REFERENCE / "async_sum/H200"
    traced, untraced = (
        [each for each in gpuexp.compare(h100, other) if "item" in each.axes["stmt"]]
        for other in (h200, without_traces(h200, tmp_path / "run"))
    )
    assert [(each.device_clock, each.host_part_ns, each.device_part_ns) for each in untraced] == [
        (None,) * 3
    ] * 8
    assert [each.device_clock for each in traced] == ["trace"] * 8
    assert all(-1000 < each.device_part_ns < 0 for each in traced)


def test_a_transfer_that_fills_the_link_gets_little_allowance_for_the_host():
    def allowance(pinned):
        wanted = {"shape": "256MiB", "dtype": "float32", "pinned": pinned, "gap": 0}
        sides = [
            next(each for each in run.results if wanted.items() <= each.point.values.items() and each.blocks)
            for run in gpuexp.load(REFERENCE / "h2d_copy").stored
        ]
        across, within = (
            ratios.unpaired(sides[:1], sides[1:], "wall", across_runs=each).error for each in (True, False)
        )
        return math.sqrt(across**2 - within**2)

    assert allowance(pinned=True) < 0.02 and allowance(pinned=False) > 0.05


def verdict_across_runs(*sides):
    def point(process_medians_us, loop_ns=None, cpu="one model"):
        logs = np.log(process_medians_us)
        wall = Timing(geomean_ns=np.exp(logs.mean()), spread=logs.std(ddof=1))
        return Result(Point({}), {"wall": wall}, Hardware(cpu_name=cpu), processes=5, host_loop_ns=loop_ns)

    estimate = ratios.unpaired(*([point(*side)] for side in sides), "wall", across_runs=True)
    return noise.judge([estimate], 0.05)[0].verdict


def test_a_slow_spell_of_the_host_is_not_taken_for_a_difference_between_runs():
    # Runs of one op, some seconds apart on a shared machine.
    calm = np.array([32.6, 32.4, 32.4, 32.2, 32.2])
    restless, slow = [75.9, 66.1, 70.7, 70.4, 33.4], [66.5, 63.7, 63.4, 63.7, 63.4]
    assert verdict_across_runs([calm], [restless]) == "inconclusive"
    assert verdict_across_runs([calm, 4500], [slow, 7500]) == "inconclusive"
    assert verdict_across_runs([calm, 4500], [slow, 7500, "another model"]) == "slower"
    assert verdict_across_runs([calm, 4500], [1.25 * calm, 4500]) == "slower"


def test_along_an_axis_with_either_baseline_and_fail_on(work):
    run = REFERENCE / "conv_neighbors/H200"
    verdicts = {each["candidate"]: each["verdict"] for each in work.json("compare", run, "--by", "variant")}
    assert (verdicts["alone_again"], verdicts["pipeline"]) == ("same", "slower")
    assert {each.verdict for each in gpuexp.compare(run, by="variant=pipeline")} == {"faster"}
    work.cli("compare", run, "--by", "variant", "--fail-on", "slower", status=3)
    work.cli("compare", run, "--by", "variant", "--fail-on", "slower", "--threshold", "90%")
    pinned = gpuexp.compare(REFERENCE / "h2d_copy/H200", by="pinned", clock="device")
    assert pinned[0].baseline == "pinned=false" and "waits for the device" in pinned.skipped[0].reason


def test_a_partial_run_says_so_and_few_processes_give_no_verdict(work):
    folder = Folder(shutil.copytree(REFERENCE / "conv_neighbors/H200", work.path / "run"))
    for file in folder.trial_files()[0][2:]:
        file.unlink()
    Writer(folder, *folder.read_plan()).write_tables()
    assert {each.verdict for each in gpuexp.compare("run", by="variant")} == {"inconclusive"}
    assert "'run' is partial" in work.cli("compare", "run", REFERENCE / "conv_neighbors/H100").stdout


def test_matching_ignores_and_names_what_is_constant_in_each_run_and_lists_the_rest(work):
    few = (
        "processes=3",
        "samples=3",
        "setup=import time",
        "stmt=assert n != 3 or dtype == torch.float32; time.sleep(pause)",
    )
    work.run(*few, "args.n=1,2,3", "args.pause=0.002", out="a")
    work.run(*few, "args.n=2,3,4", "args.pause=0.03", "dtype=float64", out="b", status=1)
    result = gpuexp.compare("a", "b")
    (only,) = result
    assert (only.axes, only.verdict, only.differences["dtype"]) == (
        {"args.n": 2},
        "slower",
        ["float32", "float64"],
    )
    assert all(loop_ns > 0 for loop_ns in gpuexp.load("a").points["host_loop_ns"].to_pylist())
    assert [each.point for each in result.unmatched] == [
        "args.n=1",
        "args.n=4",
    ] and "failed" in result.skipped[0].reason
    work.cli("compare", "b", "a", "--fail-on", "slower", status=1)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["idle_gap/H200", "conv_neighbors/H200"], "no point in common"),
        (["idle_gap/H200"], "one run and --by"),
        (["idle_gap/H200", "--by", "gpa"], "Did you mean 'gap'?"),
        (["idle_gap/H200", "--by", "gap=2s"], "unknown baseline '2s'"),
        (["idle_gap", "--clock", "kernel"], "no matching point has a kernel time"),
    ],
)
def test_what_cannot_be_compared(work, words, expected):
    words = [REFERENCE / word if (REFERENCE / word).exists() else word for word in words]
    assert expected in work.cli("compare", *words, status=2).stderr


def intervals(estimates):
    return [(each.low, each.high) for each in noise.judge(estimates, 0)]


def simulated(generator, shift):
    logs = generator.normal(shift, 0.1, 5)
    return Estimate(logs.mean(), logs.std(ddof=1) / math.sqrt(5), 4, 5)


def test_one_interval_covers_95_percent_and_many_rarely_give_any_false_verdict():
    generator = np.random.default_rng(0)
    alone = [intervals([simulated(generator, 0)])[0] for _ in range(2000)]
    assert np.mean([low < 1 < high for low, high in alone]) == pytest.approx(0.95, abs=0.015)
    tables = [intervals([simulated(generator, 0) for _ in range(50)]) for _ in range(200)]
    assert np.mean([any(low > 1 or high < 1 for low, high in table) for table in tables]) < 0.09
    assert np.mean([low > 1 for low, _ in intervals([simulated(generator, 0.5) for _ in range(1000)])]) > 0.99


def test_equal_points_are_the_same_in_a_large_table_too_and_those_at_the_threshold_rarely():
    generator = np.random.default_rng(0)

    def verdicts(shift, threshold):
        table = [simulated(generator, shift) for _ in range(50)]
        return [each.verdict for each in noise.judge(table, threshold)]

    equal = np.array([verdicts(0, 0.3) for _ in range(200)])
    assert np.mean(equal == "same") > 0.9 and set(equal.flat) <= {"same", "inconclusive"}
    # One end of a 95% interval misses in 2.5% of cases.
    assert np.mean(np.array([verdicts(math.log(1.3), 0.3) for _ in range(200)]) == "same") < 0.03


@pytest.mark.parametrize(
    ("ratio", "low", "high", "processes", "verdict"),
    [
        (1.02, 1.01, 1.03, 5, "same"),
        (1.04, 1.01, 1.07, 5, "inconclusive"),
        (1.2, 0.99, 1.5, 5, "inconclusive"),
        (1.06, 1.01, 1.1, 3, "slower"),
        (0.9, 0.8, 0.99, 3, "faster"),
        (2, 1.9, 2.1, 2, "inconclusive"),
    ],
)
def test_verdicts(ratio, low, high, processes, verdict):
    assert Ratio(Estimate(math.log(ratio), 0, 1, processes), low, high, 0.05).verdict == verdict


def test_the_number_of_processes_that_is_advised_mostly_decides_it(tmp_path):
    def compared(name, processes, seed):
        sides = Made({"variant": "a"}), Made({"variant": "b"}, 1.3 * MS)
        run = stored(tmp_path / f"{name}{seed}", *sides, processes=processes, calls=20, noise=0.1, seed=seed)
        return gpuexp.compare(run, by="variant")[0]

    advised = [
        re.findall(r"processes=(\d+) would", compared("few", 3, seed).reason or "") for seed in range(12)
    ]
    verdicts = [
        compared("more", int(each[0]), 100 + seed).verdict for seed, each in enumerate(advised) if each
    ]
    assert len(verdicts) >= 5 and verdicts.count("slower") > len(verdicts) / 2


def test_queued_work_is_not_booked_to_the_host():
    results = gpuexp.compare(REFERENCE / "async_sum/H200", by="variant")
    behind = {
        each.axes["sync"]: each.host_part_ns
        for each in results
        if each.candidate == "after_matmul" and "item" not in each.axes["stmt"]
    }
    assert behind["after"] is None and 0 < behind["both"] < 1e6


def test_device_times_that_an_older_run_took_on_another_stream_are_named_as_a_difference(work):
    shutil.copytree(REFERENCE / "conv_neighbors/H200", "run")
    points = pq.read_table("run/points.parquet")
    at = points.schema.get_field_index("device_stream")
    pq.write_table(points.set_column(at, "device_stream", [["quickest"] * len(points)]), "run/points.parquet")
    assert "device_stream own → quickest" in plain(
        work.cli("compare", REFERENCE / "conv_neighbors/H200", "run").stdout
    )
