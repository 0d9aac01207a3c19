"""How well five separate runs agree on device time. Needs a GPU. Further words, like quickest_stream=false, go to each run."""

import statistics
import sys

import workloads
from common import hardware, met, run_command, sweep_words, table

RUNS = 5
TIMER_TICK_NS = 32


def main() -> None:
    sweep = {"grid": {"device": "cuda"}, "variants": workloads.as_variants(workloads.with_spins())}
    runs = [run_command(*sweep_words(sweep), *sys.argv[1:])[0] for _ in range(RUNS)]
    headers = "Workload", "Stream", "device_median_ns", "Widest difference", "Within 1% or two ticks"
    with table(*headers, "Scatter of processes") as row:
        for points in zip(*(run.points.to_pylist() for run in runs), strict=True):
            medians = [point["device_median_ns"] for point in points]
            middle, spread = statistics.median(medians), max(medians) - min(medians)
            row(
                points[0]["variant"],
                ", ".join(sorted({point["device_stream"] for point in points})),
                ", ".join(f"{each:,.0f}" for each in medians),
                f"{spread / middle:.2%}",
                met(spread <= max(middle / 100, 2 * TIMER_TICK_NS)),
                f"{statistics.median(point['device_spread'] for point in points):.2%}",
            )
    print(hardware(runs[0]))


if __name__ == "__main__":
    main()
