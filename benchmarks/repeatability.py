"""How far device time differs between separate runs, and whether compare's allowance covers that. Needs a GPU.

Further words, like processes=10, go to each run.
"""

import itertools
import math
import os
import statistics
import sys
from collections import Counter

import workloads
from common import hardware, judged, met, run_command, sweep_words, table

from gpuexp.analysis.compare import ratios

RUNS = int(os.environ.get("RUNS", 6))


def main() -> None:
    variants = workloads.as_variants(workloads.with_spins())
    sweep = {"grid": {"device": "cuda"}, "variants": variants, "budget": "50ms"}
    runs = [run_command(*sweep_words(sweep), *sys.argv[1:])[0] for _ in range(RUNS)]
    totals = Counter()
    headers = "Workload", "device_median_ns", "Widest difference", "Scatter of runs", "Scatter of processes"
    with table(*headers, "Intervals that miss 1") as row:
        for results in zip(*(run.only().results for run in runs), strict=True):
            medians = [result.device.median_ns for result in results]
            misses = 0
            for first, second in itertools.combinations(results, 2):
                ratio = judged(ratios.unpaired([first], [second], "device", across_runs=True))
                misses += not ratio.low <= 1 <= ratio.high
                totals[ratio.verdict] += 1
            row(
                results[0].point.variant,
                f"{min(medians):,.0f} to {max(medians):,.0f}",
                f"{max(medians) / min(medians) - 1:.1%}",
                f"{statistics.stdev(math.log(result.device.geomean_ns) for result in results):.2%}",
                f"{statistics.median(result.device.spread for result in results):.2%}",
                f"{misses} of {math.comb(RUNS, 2)}",
            )
    false = totals["faster"] + totals["slower"]
    print(f"Verdicts between identical runs: {dict(totals)}. No false one: {met(not false)}.")
    print(hardware(runs[0]))


if __name__ == "__main__":
    main()
