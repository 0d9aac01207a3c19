"""The sentences that open a sweep's summary, and answer its question."""

from collections import defaultdict

from gpuexp.analysis.compare import fits
from gpuexp.analysis.compare.aspects import aspects_of
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.model import labels
from gpuexp.model.account import Entry
from gpuexp.model.finding import Finding
from gpuexp.model.result import Result
from gpuexp.reporting import aspects, copies, findings, throughput
from gpuexp.reporting.blocks import Block, Item, Note, clipped
from gpuexp.reporting.sentences import effect_text
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import (
    counted,
    digits,
    listed,
    pause_text,
    place_text,
    range_text,
    time_text,
)
from gpuexp.trace.difference import rows_by

_MOST_VALUES, _MOST_WRONG, _MOST_PLACES, _LONGEST_NAME = 8, 3, 3, 40
_WATCH_ADVICE = "If your own program stalls, run it with 'gpuexp watch'."
# What these axes do has a sentence of its own.
_SAID_OTHERWISE = ("shape", "gap", "wait")
# A row of the account is named from this share of a call.
_NAMED_SHARE, _NEARLY_ALL = 0.1, 0.95


def leading(found: Survey) -> list[Finding]:
    """The findings that the answer gives: wrong results, and the best of the rest."""
    wrong = [each for each in found.findings if each.rank == "result"]
    rest = [each for each in found.findings if each.rank not in ("result", "remark")]
    return [*wrong[:_MOST_WRONG], *rest[: found.has_one_question and not copies.applies_to(found)]]


def beside_the_time(found: Survey) -> list[Block]:
    """Changes in memory and tails against the baselines, but for those that a gate has failed on."""
    judged = aspects_of(found.to_baselines).values()
    return aspects.changes(list(judged), found.findings, but=found.run.header.fail_on)


def opening(found: Survey) -> list[Block]:
    """Where the typical times do not differ, memory or a tail is the news."""
    best, of_time, beside = throughput.opening(found.run), _of_time(found), beside_the_time(found)
    differs = any(each.stands_out for each in found.diagnosis.pairs) or any(
        each.rank == "result" for each in found.findings
    )
    return [*best, *of_time[:differs], *beside, *of_time[differs:]]


def _of_time(found: Survey) -> list[Block]:
    whole, lead = (
        [each for each in found.run.measured if each.is_whole and each.wall.median_ns],
        leading(found),
    )
    said: list[Block] = [
        Item(each.evidence, [f"Cause: {each.cause}", *findings.details(each, found)]) for each in lead
    ]
    if not whole:
        return said
    if not found.has_one_question:
        return [*said, _best_of_each_job(whole)]
    if copies.applies_to(found):
        return [*said, *map(Note, copies.sentences(found))]
    has_stall = any(each.symptom == "spikes" or each.rank == "result" for each in lead)
    stalls: list[Block] = [Note(_stalls(found))] if not found.figures.has_warm_up and not has_stall else []
    if len(whole) == 1:
        # A finding about every call opens with its time already.
        is_said = any(
            each.rank == "level" and each.key == whole[0].key and each.symptom != "gap" for each in lead
        )
        is_said &= whole[0].key not in found.figures.disagreeing
        times: list[Block] = [Note(_one_point(found, whole[0]))] * (not is_said)
    elif lead and lead[-1].symptom in ("gap", "first_call"):  # the medians are beside the point
        times = _gaps(found, lead[-1])
    else:
        times = _effects(found, lead) or [Note(_spread(found, whole))] * (
            not lead and not whole[0].items_per_s
        )
    # Where nothing is amiss, the time itself is the answer.
    if all(each.rank == "level" for each in lead):
        return [*times, *stalls, *said] if times else [*said, *stalls]
    return [*stalls, *said, *times]


def _label(found: Survey, result: Result) -> str:
    return clipped(labels.label(result.point, found.names), 80)


def _stalls(found: Survey) -> str:
    """A sweep without a warm-up asks about every call, so it says even that nothing stalled."""
    calls, spikes = counted(found.figures.calls, "call"), found.figures.spikes.values()
    if stall := next((each for each in found.findings if each.symptom == "spikes"), None):
        return f"Some of the {calls} stalled. {stall.evidence} Cause: {stall.cause}. Point: {clipped(stall.point, 120)}"
    if not spikes:
        return f"None of the {calls} stalled. {_WATCH_ADVICE}"
    top = max(spikes, key=lambda each: each.slowest_ns)
    text = f"No long stall occurred in {calls}, only {counted(sum(each.count for each in spikes), 'short spike')}."
    text += (
        f" The slowest took {time_text(top.slowest_ns)}, where {time_text(top.claim.result.wall_ns)} is usual"
    )
    return f"{text} (cause: {top.claim.cause.name}). {_WATCH_ADVICE}"


def _best_of_each_job(whole: list[Result]) -> Item:
    by_job: dict[str, dict[str | None, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for each in whole:
        by_job[str(each.point.variant)][None if each.is_copy else each.point.dtype].append(each)

    def best(own: list[Result]) -> str:
        if own[0].is_copy and own[0].gbps:
            return f"{digits(max(each.gbps or 0 for each in own))} GB/s"
        if own[0].tflops and fits.is_counted_in_flops(own[0]):
            return f"{digits(max(each.tflops or 0 for each in own))} TFLOP/s"
        return time_text(min(each.wall_ns for each in own))

    lines = []
    for job, kinds in by_job.items():
        texts = [best(own) + f" in {dtype}" * (len(kinds) > 1) for dtype, own in kinds.items()]
        lines.append(f"{clipped(job, _LONGEST_NAME)}: {listed(texts)}")
    return Item("The best rate, or the shortest time, of each job:", lines)


def disagreement(medians_ns: list[float]) -> str:
    return (
        f"its {len(medians_ns)} processes measured anything from {range_text(medians_ns[0], medians_ns[-1])}"
    )


def _share_text(entry: Entry, share: float) -> str:
    amount = "nearly all of it" if share > _NEARLY_ALL else f"about {share:.0%}"
    return f"{amount} in {'Python ' * (not entry.operator and not entry.kernel)}{place_text(entry)}"


def _one_point(found: Survey, result: Result) -> str:
    wall, label = result.wall, _label(found, result)
    text = f"{label if len(label) <= _LONGEST_NAME else 'A call'} takes {time_text(wall.median_ns)}"
    if result.key in found.figures.disagreeing:
        text += f", but {disagreement(found.figures.disagreeing[result.key])}."
    else:
        text += (
            f" (95% interval: {range_text(wall.low_ns, wall.high_ns)})."
            if wall.low_ns and wall.high_ns
            else "."
        )
    account = found.run.accounts.get(result.key)
    rows = rows_by(
        lambda each: (each.where, each.outermost or each.kernel), account.steady if account else [], []
    )
    parts = [
        _share_text(row.top, row.gain_ns / result.wall_ns)
        for row in rows[:_MOST_PLACES]
        if row.gain_ns > _NAMED_SHARE * result.wall_ns
    ]
    return text + f" It spends {listed(parts)}." * bool(parts)


def _effects(found: Survey, lead: list[Finding]) -> list[Block]:
    """Says what each value of each axis does to the time, if there are few."""
    by_value: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for pair in found.diagnosis.pairs:
        if (
            pair.axis
            and pair.axis not in _SAID_OTHERWISE
            and pair.candidate.is_whole
            and not pair.candidate.point.gap_s
        ):
            base, other = (labels.label(each.point, [pair.axis]) for each in (pair.baseline, pair.candidate))
            by_value[clipped(base, _LONGEST_NAME), clipped(other, _LONGEST_NAME)].append(pair)
    is_said = [len(own) for own in by_value.values()] == [1] and any(
        each.gap_ns and each.symptom != "spikes" for each in lead
    )
    if is_said or not 0 < len(by_value) <= _MOST_VALUES:
        return []
    differs = any(pair.stands_out for own in by_value.values() for pair in own)
    lines = [effect_text(*names, own) for names, own in by_value.items()]
    return [Item("How they compare:" if differs else "The typical times show no clear difference:", lines)]


def _gaps(found: Survey, finding: Finding) -> list[Block]:
    """Gives the cost of each length of pause, for the points that are otherwise like the finding's."""
    measured = [each for each in found.run.measured if each.stage == finding.stage]
    like = next((each.point.apart_from("gap") for each in measured if each.key == finding.key), None)
    ladder = sorted(
        (each for each in measured if each.point.apart_from("gap") == like), key=lambda each: each.point.gap_s
    )
    texts = [
        f"{time_text(found.figures.positions.get(each.key, [each.wall_ns])[0])} "
        + (f"after {pause_text(each.point.gap_s)}" if each.point.gap_s else "with no pause")
        for each in ladder
    ]
    return [Note(f"The call takes {listed(texts)}.")] * (2 < len(texts) <= _MOST_VALUES)


def _spread(found: Survey, whole: list[Result]) -> str:
    quick, slow = (pick(whole, key=lambda each: each.wall_ns) for pick in (min, max))
    text = f"Times run from {time_text(quick.wall_ns)} ({_label(found, quick)})"
    return f"{text} to {time_text(slow.wall_ns)} ({_label(found, slow)})."
