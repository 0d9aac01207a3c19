"""How often a verdict is wrong: identical variants, a real 10% difference, and identical separate runs.

Each trial is judged alone, without the widening that many comparisons at once would get.
"""

import itertools
import sys
from collections import Counter

import torch
import workloads
from common import hardware, judged, met, run_command, sweep_words, table

from gpuexp.analysis.compare import ratios

TRIALS = 100
RUNS = 6


def tally(verdicts: Counter) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())


def within_a_run(row, on_gpu: bool) -> None:
    setup, stmt = workloads.COMPUTE["conv2d"]
    if not on_gpu:
        setup = setup.replace("56, 56", "14, 14")
    statements = {
        "one": stmt,
        "same": stmt,
        "ten": f"for _ in range(10): {stmt}",
        "eleven": f"for _ in range(11): {stmt}",
    }
    variants = {name: {"stmt": code} for name, code in statements.items()}
    sweep = {"grid": {"setup": setup, "args.trial": f"range({TRIALS})"}, "variants": variants}
    run, _ = run_command(*sweep_words(sweep), "clocks=wall", "budget=10ms")
    rounds = {(result.point["args.trial"], result.point.variant): result for result in run.only().measured}
    pairing = ratios.Pairing(run.only(), "wall")
    trials = {trial for trial, _ in rounds}
    same, more = (
        Counter(
            judged(pairing.estimate(rounds[trial, first], rounds[trial, second])).verdict for trial in trials
        )
        for first, second in (("one", "same"), ("ten", "eleven"))
    )
    row(
        "A conv2d against itself",
        tally(same),
        "at most 1 faster or slower",
        met(same["faster"] + same["slower"] <= 1),
    )
    row(
        "11 of them against 10",
        tally(more),
        *(("at least 95 slower", met(more["slower"] >= 95)) if on_gpu else ("", "")),
    )


def across_runs(row, on_gpu: bool) -> str:
    """Returns the hardware that it ran on."""
    chosen = workloads.with_spins() if on_gpu else dict(workloads.COMPUTE)
    if not on_gpu:
        chosen["matmul"] = ("a = torch.randn(256, 256)", "a @ a")
    words = sweep_words({"variants": workloads.as_variants(chosen), "budget": "50ms"})
    runs = [run_command(*words)[0] for _ in range(RUNS if on_gpu else 2 * RUNS)]
    pairs = [
        pair
        for first, second in itertools.combinations(runs, 2)
        for pair in zip(first.only().results, second.only().results, strict=True)
    ]
    for allowance in (False, True):
        verdicts = Counter(
            judged(ratios.unpaired([a], [b], "wall", across_runs=allowance)).verdict for a, b in pairs
        )
        rate = 100 * (verdicts["faster"] + verdicts["slower"]) / len(pairs)
        name = f"{len(runs)} identical runs, in pairs" + (
            "" if allowance else ", without the allowance between runs"
        )
        row(
            name,
            f"{tally(verdicts)}: {rate:.1f} false of 100",
            *(("at most 5", met(rate <= 5)) if allowance else ("", "")),
        )
    return hardware(runs[0])


def main() -> None:
    on_gpu = torch.cuda.is_available()
    with table("Trials", "Verdicts", "Target", "") as row:
        if "--runs-only" not in sys.argv:
            within_a_run(row, on_gpu)
        ran_on = across_runs(row, on_gpu)
    print(ran_on)


if __name__ == "__main__":
    main()
