"""What `fail_on` has found, in the lines that open a summary."""

from gpuexp.analysis.compare.comparison import Comparison
from gpuexp.analysis.compare.gate import Gate
from gpuexp.analysis.words import change_text, counted, time_text
from gpuexp.reporting import comparisons
from gpuexp.reporting.blocks import Block, Note, clipped
from gpuexp.store.run import StoredRun

_MOST_NAMED = 5


def _said(each: Comparison) -> str:
    point = f" for {clipped(each.point, 80)}" * bool(each.axes or each.stage)
    if each.verdict == "inconclusive":
        return f"{each.candidate} against {each.baseline}{point}: {each.reason}."
    interval = f"{each.low - 1:+.1%} to {each.high - 1:+.1%}" if each.low and each.high else ""
    change = change_text(each.ratio) + " than" if each.verdict != "same" else "the same as"
    times = f"{time_text(each.candidate_ns)} against {time_text(each.baseline_ns)}"
    return f"{each.candidate} is {change} {each.baseline}{point} ({interval}): {times}{f', {each.reason}' * bool(each.reason)}."


def _some(title: str, found: list[Comparison]) -> list[Block]:
    more = [Note(f"{title}: {len(found) - _MOST_NAMED:,} more.", warning=True)] * (len(found) > _MOST_NAMED)
    return [*(Note(f"{title}: {_said(each)}", warning=True) for each in found[:_MOST_NAMED]), *more]


def failure_blocks(gate: Gate) -> list[Block]:
    """The account of the largest failure."""
    places = (
        (result, at) for result in gate.results for at in result.accounts if gate.failing[:1] == [result[at]]
    )
    return next((comparisons.why(result, at) for result, at in places), [])


def verdict_blocks(run: StoredRun, gate: Gate) -> list[Block]:
    blocks = _some("FAILED", gate.failing)
    blocks += _some("UNDECIDED", [each for each in gate.undecided if each not in gate.failing])
    blocks += [Note(f"NOT COMPARED: {text}", warning=True) for text in gate.problems[:_MOST_NAMED]]
    if blocks:
        return blocks
    found = [each for result in gate.results for each in result]
    if len(found) == 1:
        return [Note(f"PASSED: {_said(found[0])}")]
    what = f"{' or '.join(run.header.fail_on)} at a threshold of {run.header.threshold * 100:g}%"
    return [Note(f"PASSED: none of {counted(len(found), 'comparison')} is {what}.")]
