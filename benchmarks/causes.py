"""Plants each cause, and counts how often explain ranks it first and how often it names another.

`unexplained` never counts as wrongly named, since it names no cause, and nor does the one-line remark on ordinary
first calls. Anything else does, even a preemption that really happened.
"""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from common import KeptPool, hardware, met, run_in, table
from planted import ON_THE_GPU, ON_THE_HOST, Planted

import gpuexp
from gpuexp.system import cgroup

TRIALS = int(os.environ.get("TRIALS", 10))


def measure(planted: Planted, trials: list[int], device: str, pool: KeptPool) -> gpuexp.Run:
    variants = {"planted": planted.variant} | (
        {"beside": planted.variant | planted.beside} if planted.beside else {}
    )
    grid = (
        {"device": device, "args.trial": trials}
        if "op" not in planted.variant or "setup" in planted.variant
        else {"device": device}
    )
    sweep = {"grid": grid, "variants": variants, "processes": 3, "budget": "30ms", "seed": trials[0]}
    return run_in(pool, sweep | planted.settings)


def by_trial(run: gpuexp.Run) -> list[list[gpuexp.Finding]]:
    findings = gpuexp.explain(run)
    points = [point for point in run.points.to_pylist() if point["variant"] == "planted"]
    assert all(point["status"] == "ok" for point in points), [point["reason"] for point in points]
    return [[finding for finding in findings if finding.point_id == point["point_id"]] for point in points]


@contextlib.contextmanager
def own_cgroup() -> Iterator[Path]:
    """A child of this process's CPU group, which it joins and leaves. Raises OSError where none may be made."""
    parent = cgroup.folders("cpu")[0]
    (child := parent / f"gpuexp-benchmark-{os.getpid()}").mkdir()
    try:
        (child / "cgroup.procs").write_text(str(os.getpid()))
        yield child
    finally:
        (parent / "cgroup.procs").write_text(str(os.getpid()))
        child.rmdir()


def host_trials(planted: Planted, pool: KeptPool) -> list[list[gpuexp.Finding]]:
    """A run for each trial, since garbage and neighbours would reach the other points of a worker."""
    with contextlib.ExitStack() as stack:
        if planted.cause == "cpu_throttle":
            group, pool = stack.enter_context(own_cgroup()), KeptPool()
            stack.callback(pool.end)
            measure(ON_THE_HOST[-1], [0], "cpu", pool)
            is_version_2 = (group / "cpu.max").exists()
            (group / ("cpu.max" if is_version_2 else "cpu.cfs_quota_us")).write_text("33000")
        return [by_trial(measure(planted, [trial], "cpu", pool))[0] for trial in range(TRIALS)]


def main() -> None:
    where, only = sys.argv[1], sys.argv[2:]
    pool, totals = KeptPool(), Counter()
    with table("Planted", "By", "Trials", "Ranked first", "Another cause named") as row:

        def score(planted: Planted, trials: list[list[gpuexp.Finding]]) -> None:
            tops = Counter(findings[0].cause if findings else "nothing" for findings in trials)
            allowed = {planted.cause, "unexplained", *planted.also}
            wrong = [
                {each.cause for each in findings if each.rank != "remark" or planted.is_first} - allowed
                for findings in trials
            ]
            named = Counter(cause for causes in wrong for cause in causes)
            totals.update(trials=len(trials), wrong=sum(map(bool, wrong)))
            totals.update(planted=len(trials) * bool(planted.cause), first=tops[planted.cause])
            instead = ", ".join(f"{cause} {count}" for cause, count in tops.items() if cause != planted.cause)
            first = f"{tops[planted.cause]}{f' ({instead})' if instead else ''}" if planted.cause else None
            others = ", ".join(f"{cause} {count}" for cause, count in named.items())
            row(f"`{planted.cause}`" if planted.cause else "", planted.how, len(trials), first, others or 0)
            for finding in (each for findings in trials[:2] for each in findings) if only else ():
                print(f"    {finding.cause}, {finding.lost_ns / 1e6:.1f} ms: {finding.evidence}")

        for planted in ON_THE_GPU if where == "gpu" else ON_THE_HOST:
            if only and str(planted.cause) not in only:
                continue
            if where == "gpu":
                score(planted, by_trial(measure(planted, list(range(TRIALS)), "cuda", pool)))
                continue
            try:
                score(planted, host_trials(planted, pool))
            except OSError as error:
                row(f"`{planted.cause}`", f"not run: {error.strerror}", 0, None, None)
    first, wrong = totals["first"] / max(1, totals["planted"]), totals["wrong"] / totals["trials"]
    print(f"Ranked first in {totals['first']} of {totals['planted']} ({first:.1%}): {met(first >= 0.9)}.")
    print(
        f"Another cause named in {totals['wrong']} of {totals['trials']} ({wrong:.1%}): {met(wrong <= 0.05)}."
    )
    print(hardware(measure(ON_THE_HOST[-1], [0], "cpu", pool)))
    pool.end()


if __name__ == "__main__":
    main() if sys.argv[1:2] in (["cpu"], ["gpu"]) else sys.exit("usage: causes.py cpu|gpu [CAUSE...]")
