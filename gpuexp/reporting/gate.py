"""What `fail_on` has found, in the lines that open a summary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuexp.analysis.compare import gate
from gpuexp.analysis.compare.aspects import Aspects
from gpuexp.model import cases, labels
from gpuexp.model.errors import BadInput
from gpuexp.model.finding import Finding
from gpuexp.reporting import aspects, doubts
from gpuexp.reporting.blocks import Block, Note, clipped
from gpuexp.reporting.compared import Comparison, Comparisons, compare
from gpuexp.reporting.words import both_times, change_against, counted, interval_text
from gpuexp.store.run import StoredRun

_MOST_NAMED = 5
_OF_ASPECTS = {"memory": "needs more memory", "tail": "has a slower tail", "results": "has other results"}


@dataclass(frozen=True)
class Gate:
    """A sweep's comparisons with its baselines: one list for each axis that has a baseline."""

    results: list[Comparisons]
    # Why some points, or all, could not be compared.
    problems: list[str]

    def having(self, *verdicts: str) -> list[Comparison]:
        """The largest difference comes first."""
        found = (each for result in self.results for each in result if each.verdict in verdicts)
        return sorted(found, key=lambda each: -abs(math.log(each.ratio)))

    @property
    def aspects(self) -> list[Aspects]:
        return [each for result in self.results for each in result.aspects]


def gate_of(run: StoredRun) -> Gate:
    results, problems = [], []
    for axis in gate.axes_of(run):
        try:
            results.append(compare([run], axis, gate.clock_of(run), None))
        except BadInput as error:
            problems.append(str(error))
        else:
            problems += [
                f"{each.side}, {each.point}: {each.reason}."
                for each in results[-1].skipped
                if not each.does_not_fit
            ]
    return Gate(results, problems or ["no point has a baseline to be compared with."] * (not results))


def _said(each: Comparison) -> str:
    point = f" for {clipped(each.point, 80)}" * bool(each.axes or each.stage)
    if each.verdict == "inconclusive":
        return f"{each.candidate} against {each.baseline}{point}: {each.reason}."
    change = (
        f"as fast as {each.baseline}" if each.verdict == "same" else change_against(each.ratio, each.baseline)
    )
    times = both_times(each.candidate_ns, each.baseline_ns, each.ratio)
    interval = f"The ratio of the times is {interval_text(each.low, each.high).replace('–', ' to ')}"
    differs = ", and its results are different" * (each.results == "different")
    return f"{each.candidate} is {change}{point}{times}{differs}. {interval}{f', {each.reason}' * bool(each.reason)}."


def _some(title: str, texts: list[str]) -> list[Block]:
    more = [Note(f"{title}: {len(texts) - _MOST_NAMED:,} more.", warning=True)] * (len(texts) > _MOST_NAMED)
    return [*(Note(f"{title}: {each}", warning=True) for each in texts[:_MOST_NAMED]), *more]


def _failed(run: StoredRun, found: Gate, findings: Sequence[Finding]) -> list[str]:
    texts = list(map(_said, found.having(*run.header.fail_on)))
    for each in found.aspects:
        met, (base, other) = each.worse.intersection(run.header.fail_on), aspects.sides_of(each.pair)
        texts += [aspects.memory_text(each)] if "memory" in met else []
        texts += [aspects.tail_text(each, findings)] if "tail" in met else []
        if "results" in met:
            why = [*doubts.of_results(each.results), *doubts.obstacles(each.pair, (base, "it"))]
            texts.append(f"{other} against {base}: {'; '.join(why)}.")
    names = cases.varying([each.point for each in run.results])
    return texts + [
        f"{labels.label(each.point, names)} no longer fits in memory." for each in gate.no_longer_fit(run)
    ]


def _why_undecided(each: Aspects, name: str) -> str:
    if name == "tail":
        return aspects.tail_reason(each) or "the 99th percentile is known only on the wall clock"
    if name == "results":
        return "".join(doubts.of_results(each.results)) or "its results were not checked, so set reference"
    if each.memory:
        return "the peak memory is not known well enough, so raise processes"
    return "the peak memory cannot be read for a CUDA graph, or under a profiler or an allocator of your own"


def _undecided(run: StoredRun, found: Gate) -> list[str]:
    """Only of what `fail_on` asks about."""
    fail_on = set(run.header.fail_on)
    asks_of_time = fail_on & {"slower", "faster"} and "inconclusive" not in fail_on
    return (list(map(_said, found.having("inconclusive"))) if asks_of_time else []) + [
        "{1} against {0}: {2}.".format(*aspects.sides_of(each.pair), _why_undecided(each, name))
        for each in found.aspects
        for name in sorted(each.undecided & fail_on)
    ]


def verdict_blocks(run: StoredRun, found: Gate, findings: Sequence[Finding]) -> list[Block]:
    fail_on = run.header.fail_on
    blocks = _some("FAILED", _failed(run, found, findings))
    blocks += _some("FAILED" if "inconclusive" in fail_on else "UNDECIDED", _undecided(run, found))
    blocks += [Note(f"NOT COMPARED: {text}", warning=True) for text in found.problems[:_MOST_NAMED]]
    if blocks:
        return blocks
    passed = found.having("same", "faster", "slower", "inconclusive")
    if len(passed) == 1 and set(fail_on).isdisjoint(_OF_ASPECTS):
        return [Note(f"PASSED: {_said(passed[0])}")]
    what = " or ".join(_OF_ASPECTS.get(each, f"is {each}") for each in fail_on)
    subject = f"none of {counted(len(passed), 'comparison')}" if len(passed) > 1 else "no side"
    return [Note(f"PASSED: {subject} {what} at a threshold of {run.header.threshold * 100:g}%.")]
