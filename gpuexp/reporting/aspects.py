"""A change in peak memory or in the 99th percentile, in words."""

from collections.abc import Sequence

from gpuexp.analysis.compare import aspects
from gpuexp.analysis.compare.aspects import Aspects
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.model import cases, labels
from gpuexp.model.finding import Finding
from gpuexp.model.result import TAIL_CALLS, Result
from gpuexp.reporting.blocks import Block, Note, clipped
from gpuexp.reporting.words import bytes_text, change_text, factor_text, time_text

_MOST_SAID, _LONGEST_NAME = 2, 60
# With too few calls for a verdict, a tail is still mentioned if it seems to have changed by this factor.
_SEEMING_FACTOR = 2


def sides_of(pair: Pair) -> tuple[str, str]:
    """The baseline's name, and the candidate's with the axes that tell its case from the others."""
    run, axis = pair.runs[1], str(pair.axis)
    hidden = {
        axis,
        *run.header.derived_axes,
        *(("variant", *run.header.variant_axes) if axis in ("variant", *run.header.variant_axes) else ()),
    }
    others = [name for name in cases.varying([each.point for each in run.results]) if name not in hidden]
    base, other = (labels.label(each.point, [axis]) for each in (pair.baseline, pair.candidate))
    if pair.axis is None:
        base, other = (each.name for each in pair.runs)
    case = f" ({clipped(labels.label(pair.candidate.point, others), _LONGEST_NAME)})" * bool(others)
    return clipped(base, _LONGEST_NAME), clipped(other, _LONGEST_NAME) + case


def memory_text(found: Aspects) -> str:
    pair, (base, other) = found.pair, sides_of(found.pair)
    ours, theirs = pair.baseline.peak_bytes or 0, pair.candidate.peak_bytes or 0
    factor = (
        f"{factor_text(theirs / ours)} times the"
        if theirs > ours > theirs / 1000
        else "more"
        if theirs > ours
        else "less"
    )
    text = f"{other} needs {factor} peak memory {'of' if 'times' in factor else 'than'} {base}"
    text += f": {bytes_text(theirs)} against {bytes_text(ours)}."
    if behind := aspects.operator_behind_memory(pair):
        text += f" {clipped(behind[0], _LONGEST_NAME)} allocates {bytes_text(behind[1])} {'more' if theirs > ours else 'less'}."
    return text


def _slow_calls(result: Result, findings: Sequence[Finding]) -> str:
    own = (
        each
        for each in findings
        if each.symptom == "spikes" and each.key[:2] == result.key[:2] and each.run_id == result.run_id
    )
    if not (top := max(own, key=lambda each: each.lost_ns, default=None)):
        return ""
    place = top.where or top.operator
    return (
        f" The slow calls {f'lose their time at {place}' if place else 'have no line'} (cause: {top.cause})."
    )


def tail_text(found: Aspects, findings: Sequence[Finding]) -> str:
    pair, (base, other) = found.pair, sides_of(found.pair)
    assert found.tail
    times = f"{time_text(pair.candidate.tail_ns)} against {time_text(pair.baseline.tail_ns)} for {base}"
    slow = pair.candidate if found.tail.value > 1 else pair.baseline
    return f"At its 99th percentile, {other} is {change_text(found.tail.value)}: {times}.{_slow_calls(slow, findings)}"


def tail_reason(found: Aspects) -> str | None:
    """Why there is no verdict on it."""
    sides = found.pair.baseline, found.pair.candidate
    if found.tail:
        return (
            "the 99th percentile varies too much between processes, so raise samples or processes"
            * (found.tail_verdict == "inconclusive")
            or None
        )
    if found.pair.work_ratio != 1 or found.pair.ratio_by_rows:
        return "the 99th percentile is not compared between calls that do different amounts of work, so give both the same items"
    if (least := min(each.n // max(each.processes, 1) for each in sides)) < TAIL_CALLS:
        trials = (
            run.outcomes_of(each)[0].trial
            for run, each in zip(found.pair.runs, sides, strict=True)
            if each.is_program
        )
        has_ended = any(each and each.has_ended for each in trials)
        advice = "let the program run for more steps" if has_ended else f"add samples={TAIL_CALLS}"
        return f"the 99th percentile needs {TAIL_CALLS} calls in each process and had {least:,}, so {advice}"
    return None


def _seems_changed(pair: Pair) -> bool:
    ours, theirs = pair.baseline.wall_p99_ns, pair.candidate.wall_p99_ns
    is_seen = ours and theirs and pair.work_ratio == 1 and min(pair.baseline.n, pair.candidate.n) >= 100
    return bool(is_seen and ours and theirs and theirs / ours > _SEEMING_FACTOR * max(pair.ratio.value, 1))


def changes(found: list[Aspects], findings: Sequence[Finding], *, but: Sequence[str] = ()) -> list[Block]:
    """The worse ones first."""
    whole = [each for each in found if each.pair.candidate.is_whole and each.pair.work_ratio == 1]
    memories = [
        each
        for each in whole
        if each.memory_verdict in ("more", "less") and not each.worse & {"memory"} & set(but)
    ]
    tails = [each for each in whole if each.is_tail_news and not each.worse & {"tail"} & set(but)]
    texts = [
        memory_text(each)
        for each in sorted(memories, key=lambda each: -each.memory.value if each.memory else 0)[:_MOST_SAID]
    ]
    texts += [
        tail_text(each, findings)
        for each in sorted(tails, key=lambda each: -each.tail.value if each.tail else 0)[:_MOST_SAID]
    ]
    for each in [each for each in whole if not each.tail and "tail" not in but and _seems_changed(each.pair)][
        :1
    ]:
        (base, other), pair = sides_of(each.pair), each.pair
        seen = f"{time_text(pair.candidate.wall_p99_ns)} against {time_text(pair.baseline.wall_p99_ns)} for {base}"
        texts += [
            f"The slowest calls of {other} read {seen}. For a verdict, {reason}."
            for reason in filter(None, [tail_reason(each)])
        ]
    return list(map(Note, texts))
