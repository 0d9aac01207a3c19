"""Whether a clock that steps by 1,024 ns, as a V100's does, gives the estimates and verdicts of a fine one.

The samples are real ones from an H100, put on that grid at a random phase. It needs no GPU.
"""

import itertools
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq

from gpuexp.analysis import noise
from gpuexp.analysis.compare import ratios
from gpuexp.model.machine import Hardware
from gpuexp.model.point import Point
from gpuexp.model.result import Result
from gpuexp.model.samples import STEADY, Sample
from gpuexp.store import stats
from gpuexp.worker.clocks.pacing import calls_to_resolve

SAMPLES = Path(__file__).parents[1] / "tests/data/short_kernels.parquet"
FINE_NS, COARSE_NS, PROCESSES = 32, 1024, 5
TRIALS, THRESHOLD = 100, 0.05


def recorded() -> dict[tuple[str, int], np.ndarray]:
    """For each kernel and its identical twin: device times, by process and call."""
    table = (
        pq.read_table(SAMPLES)
        .group_by(["kernel", "twin"], use_threads=False)
        .aggregate([("device_ns", "list")])
    )
    return {
        (row["kernel"], row["twin"]): np.array(row["device_ns_list"], float).reshape(PROCESSES, -1)
        for row in table.to_pylist()
    }


class OneCohort(dict):
    """Columns, in the place of stored samples."""

    group = SimpleNamespace(cohort=lambda process: "")


def summarized(times_ns: np.ndarray, tick_ns: int) -> ratios.Rounds:
    values, process = times_ns.ravel(), np.repeat(np.arange(PROCESSES), times_ns.shape[1])
    timing = stats.summarize(values, process, tick_ns)
    result = Result(Point({}), {"device": timing}, Hardware(tick_ns={"device": tick_ns}), processes=PROCESSES)
    columns = {
        Sample.device_ns: values,
        Sample.process: process,
        Sample.round: 0 * process,
        Sample.minor_faults: 0 * process,
        Sample.phase: STEADY + 0 * process,
    }
    return ratios.rounds_of(result, OneCohort(columns), "device")


def trial(generator: np.random.Generator, fine: dict, *, fewest_calls: bool) -> tuple[float, Counter]:
    """The worst error as a share of what is allowed, and the verdicts on every pair, paired and across runs."""
    sides, worst, counts = [], 0.0, Counter()
    for times_ns in fine.values():
        if fewest_calls:
            times_ns = times_ns[:, : max(12, calls_to_resolve(int(times_ns.min()), COARSE_NS, PROCESSES))]
        on_grid = (times_ns + generator.uniform(0, COARSE_NS, times_ns.shape)) // COARSE_NS * COARSE_NS
        truth, seen = summarized(times_ns, FINE_NS).result.device, summarized(on_grid, COARSE_NS)
        error_ns = abs(seen.result.device.median_ns - np.median(times_ns))
        worst = max(worst, error_ns / max(100, 0.03 * np.median(times_ns)))
        sides.append((truth.geomean_ns, seen))
    for (true_ns, first), (other_ns, second) in itertools.combinations(sides, 2):
        ratio = other_ns / true_ns
        true = "slower" if ratio > 1 + THRESHOLD else "faster" if ratio < 1 - THRESHOLD else "same"
        unpaired = ratios.unpaired([first.result], [second.result], "device", across_runs=True)
        for estimate in (ratios.paired(first, second, "device"), unpaired):
            verdict = noise.judge([estimate], THRESHOLD)[0].verdict
            counts["right" if verdict == true else verdict if verdict == "inconclusive" else "false"] += 1
    return worst, counts


def main() -> None:
    from common import met, table

    generator, fine = np.random.default_rng(0), recorded()
    headers = "Calls a process", "Trials with every estimate within 3% or 0.1 µs", "Worst error, of that"
    with table(*headers, "Right verdicts", "Inconclusive", "False", "") as row:
        for name, fewest_calls in (
            ("300, as in a small sweep", False),
            ("the fewest that a large sweep takes", True),
        ):
            worst, counts = zip(
                *(trial(generator, fine, fewest_calls=fewest_calls) for _ in range(TRIALS)), strict=True
            )
            total, within = sum(counts, Counter()), sum(each <= 1 for each in worst)
            verdicts = (f"{total[name]:,}" for name in ("right", "inconclusive", "false"))
            row(
                name,
                f"{within} of {TRIALS}",
                f"{max(worst):.2f}",
                *verdicts,
                met(within == TRIALS and not total["false"]),
            )


if __name__ == "__main__":
    main()
