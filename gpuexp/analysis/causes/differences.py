"""Puts a name on the difference between two accounts. The rows say where it is; a name adds what kind it is."""

from collections import defaultdict
from dataclasses import dataclass, replace

from gpuexp.analysis import thresholds
from gpuexp.analysis.account import difference
from gpuexp.analysis.account.difference import Row, calls_in, costliest, total_ns
from gpuexp.analysis.account.operands import Pair
from gpuexp.analysis.causes import hints, memory, queue, stalls
from gpuexp.analysis.causes.hints import Hint
from gpuexp.analysis.causes.rule import Cause
from gpuexp.analysis.words import amount, place_text, time_text
from gpuexp.model.account import IN_PYTHON, Account, Entry, wait_below
from gpuexp.model.result import Result

EXTRA_WORK = Cause(
    "extra_work",
    "The slower side runs operators that the other does not, or runs them more often.",
    "See whether that work is needed, or can be done once or in one operator.",
)
EXTRA_COPY = Cause(
    "extra_copy",
    "The slower side makes a copy: a cast, a change of layout, or a broadcast operand written out.",
    "Give the operator its data in the dtype and the layout that it works in.",
)
KERNEL_CHOICE = Cause(
    "kernel_choice",
    "Both sides call one operator, and torch picks another kernel for it.",
    "Change what the choice goes by: the sizes, the dtype, the layout or a flag.",
)
SLOWER_OP = Cause(
    "slower_op",
    "The same operator, with the same kernel, takes longer.",
    "Look at what it is given: sizes, dtype, layout, the values themselves, and threads.",
)
PYTHON = Cause(
    "python",
    "The time is outside any of torch's operators: in Python, or in a library such as NumPy.",
    "See what that line does for each element or each call, and do it in bulk or once. A faster card will not help.",
)
SWITCHED_ON = (
    "Try it without that setting: some run Python around every operator. A faster card will not help."
)

_COPIES = ("aten::copy_", "aten::clone", "aten::_to_copy", "aten::contiguous")


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    # The row of the slower side's account that is most to blame.
    entry: Entry
    text: str
    remedy: str
    # How much of the gap the cause accounts for.
    covered_ns: float
    # Whether the operator's inputs show why.
    has_reason: bool = True


def diagnose(
    ours: Account, theirs: Account, rows: list[Row], gap_ns: float, *, on_gpu: bool
) -> Diagnosis | None:
    """Ours is the slower side. None if the rows do not come to half of the gap."""
    if total_ns(ours.steady) - total_ns(theirs.steady) < thresholds.COVERED_SHARE * gap_ns:
        return None
    return (
        _more_syncs(ours, theirs, rows, gap_ns)
        or _other_way(ours, theirs, gap_ns, on_gpu=on_gpu)
        or _more_launches(ours, theirs, gap_ns)
        or _longer_loop(ours, theirs, rows, gap_ns)
        or _by_rows(rows)
    )


def on_other_device(found: Diagnosis, slow: Result, fast: Result) -> Diagnosis:
    """An operator that is slower on one device than on another needs no reason in its inputs."""
    text = f"{found.text} It runs on {slow.point.device}, and not on {fast.point.device}."
    is_launch = slow.point.on_gpu and not fast.point.on_gpu and slow.bound == "host"
    small = "Work this small costs more to launch than to do. Batch it, or keep it on the CPU."
    return replace(found, text=text, remedy=small if is_launch else f"Run it on {fast.point.device}.")


def _more_syncs(ours: Account, theirs: Account, rows: list[Row], gap_ns: float) -> Diagnosis | None:
    """A sync costs its own time, and the time of all that it keeps from overlapping."""
    if ours.syncs <= theirs.syncs:
        return None
    stalled_ns = sum(each.sync_ns for each in ours.steady) - sum(each.sync_ns for each in theirs.steady)
    outer = {each.outermost for each in ours.steady if each.syncs} - {None}
    own_ns = sum(row.part()["host_ns"] for row in rows if row.top.outermost in outer)
    if (cost_ns := max(stalled_ns, own_ns)) < thresholds.COVERED_SHARE * gap_ns:
        return None
    by_place = difference.rows_by(lambda each: (each.where, each.operator), ours.steady, theirs.steady)
    row = max(by_place, key=lambda row: sum(e.syncs for e in row.ours) - sum(e.syncs for e in row.theirs))
    entry = max(row.ours, key=lambda each: each.syncs)
    text = f"It waits for the device {amount(ours.syncs, 'time')} a call, against {theirs.syncs:,.3g}"
    return Diagnosis(queue.IMPLICIT_SYNC, entry, f"{text}: {place_text(entry)}.", "", cost_ns)


def _more_launches(ours: Account, theirs: Account, gap_ns: float) -> Diagnosis | None:
    least = max(thresholds.LAUNCH_FACTOR * theirs.launches, theirs.launches + thresholds.MORE_LAUNCHES)
    exposed_ns = [total_ns(each for each in side.steady if not each.kernel) for side in (ours, theirs)]
    gain_ns = exposed_ns[0] - exposed_ns[1]
    if ours.launches < least or gain_ns < thresholds.COVERED_SHARE * gap_ns:
        return None
    if not (found := queue.launching(ours)):
        return None
    return Diagnosis(
        queue.LAUNCH_BOUND, found[0], f"{found[1]} The other side makes {theirs.launches:,.0f}.", "", gain_ns
    )


def _longer_loop(ours: Account, theirs: Account, rows: list[Row], gap_ns: float) -> Diagnosis | None:
    """One line's operators, run more often. The line's Python grows with them, and is no cause of its own."""
    by_line = difference.rows_by_line(ours.steady, theirs.steady)
    # Work that has only moved to another line is no more work.
    grown = {row.top.innermost for row in rows if row.more_calls_ns > 0}
    found = filter(None, (_more_rounds_of(line) for line in by_line if line.ours and line.theirs))
    longest = max(
        (each for each in found if each.entry.innermost in grown),
        key=lambda each: each.covered_ns,
        default=None,
    )
    return longest if longest and longest.covered_ns >= thresholds.COVERED_SHARE * gap_ns else None


def _more_rounds_of(line: Row) -> Diagnosis | None:
    rows = [row for row in difference.rows_of(line.ours, line.theirs) if not _is_python(row.top)]
    if not (operators_ns := sum(total_ns(row.theirs) for row in rows)):
        return None
    row = max(rows, key=lambda each: each.more_calls_ns)
    ours, theirs = calls_in(row.ours), calls_in(row.theirs)
    if not ours > theirs >= thresholds.LOOP_CALLS or row.top.innermost in _COPIES:
        return None
    growth = sum(each.more_calls_ns for each in rows) / operators_ns
    if 1 + growth < line.time_ratio**thresholds.COVERED_SHARE:
        return None
    cost_ns = growth * total_ns(line.theirs)
    text = f"{place_text(row.top)} runs {amount(ours, 'time')}, against {theirs:,.0f}"
    text += f". At the same time for each, the further rounds of that line cost {time_text(cost_ns)}."
    return Diagnosis(EXTRA_WORK, row.top, text, "", cost_ns)


def _is_python(entry: Entry) -> bool:
    return entry.innermost in (None, IN_PYTHON) and not entry.kernel


def _other_way(ours: Account, theirs: Account, gap_ns: float, *, on_gpu: bool) -> Diagnosis | None:
    """One outer operator on both sides, which does its work through other inner ones."""
    row = difference.rows_by(lambda entry: entry.outermost, ours.steady, theirs.steady)[0]
    outer = [[each for each in side if each.operator == each.outermost] for side in (row.ours, row.theirs)]
    mine, other = costliest(row.ours), costliest(row.theirs)
    if (
        not (mine and other and mine.operator and all(outer))
        or row.gain_ns < thresholds.COVERED_SHARE * gap_ns
    ):
        return None
    if calls_in(outer[0]) > thresholds.MORE_CALLS_FACTOR * calls_in(outer[1]):
        return None
    inner = [{each.innermost for each in side} for side in (row.ours, row.theirs)]
    hint = hints.of_inputs(
        Pair(outer[0][0], outer[1][0], *outer), 1 + row.gain_ns / max(total_ns(row.theirs), 1)
    )
    if any("attention_math" in (name or "") for name in inner[0] - inner[1]):
        hint = hints.of_attention(outer[0][0], outer[1][0], on_gpu=on_gpu)
    else:
        new = [each for each in row.ours if each.innermost not in (*inner[1], *_COPIES, IN_PYTHON)]
        if other.innermost in inner[0] or total_ns(new) < thresholds.COVERED_SHARE * row.gain_ns:
            return None
        mine = costliest(new) or mine
    text = f"{place_text(replace(mine, operator=mine.outermost))} runs {mine.innermost}, and not {other.innermost}."
    return Diagnosis(KERNEL_CHOICE, mine, f"{text} {hint.reason}".strip(), hint.remedy, row.gain_ns)


def _pageable_for_pinned(row: Row) -> tuple[str, str] | None:
    """The two sides' copies, if the operator that gains most makes a pageable one where the other's is pinned."""
    top, theirs = row.top, {each.kernel for each in row.theirs}
    own = (each.kernel or "" for each in row.ours if (each.where, each.operator) == (top.where, top.operator))
    pairs = ((name, name.replace("Pageable", "Pinned")) for name in own if name not in theirs)
    return next((pair for pair in pairs if pair[1] in theirs), None)


def _cause_of(row: Row) -> Cause:
    entry, ours, theirs = row.top, calls_in(row.ours), calls_in(row.theirs)
    if _is_python(entry):
        return {"data": stalls.DATA_WAIT, "io": stalls.IO}.get(wait_below([entry.via or ""]) or "", PYTHON)
    if _pageable_for_pinned(row):
        return memory.SLOW_COPY
    is_more = row.is_for_more_calls or ours > thresholds.MORE_CALLS_FACTOR * theirs
    if entry.innermost in _COPIES and (
        is_more or entry.operator not in {each.operator for each in row.theirs}
    ):
        return EXTRA_COPY
    if row.is_for_more_calls:
        return EXTRA_WORK
    other = costliest(row.theirs)
    if entry.kernel and other and entry.kernel not in {each.kernel for each in row.theirs}:
        sides = Pair(entry, other, row.ours, row.theirs)
        return SLOWER_OP if hints.is_from_size(sides, row.time_ratio) else KERNEL_CHOICE
    return SLOWER_OP


def _by_rows(rows: list[Row]) -> Diagnosis:
    by_cause: dict[str, list[Row]] = defaultdict(list)
    for row in (each for each in rows if each.gain_ns > 0):
        by_cause[_cause_of(row).name].append(row)
    same, *others = sorted(by_cause.values(), key=lambda own: -sum(row.gain_ns for row in own))
    row, cause = same[0], _cause_of(same[0])
    text, hint = _described(row, cause)
    texts = [text, hint.reason]
    second = max((*same[1:], *(own[0] for own in others)), key=lambda each: each.gain_ns, default=None)
    if second and second.gain_ns > thresholds.SECOND_ROW_SHARE * row.gain_ns:
        is_copy = _cause_of(second) is EXTRA_COPY
        in_python = "Python " * (not second.top.operator and not second.top.kernel)
        texts += [f"Next, {in_python}{place_text(second.top)} adds {time_text(second.gain_ns)}."]
        texts += [hints.of_copy(second.top).reason] * is_copy
    covered_ns = sum(each.gain_ns for each in same)
    return Diagnosis(
        cause, row.top, " ".join(filter(None, texts)), hint.remedy, covered_ns, bool(hint.reason)
    )


def _described(row: Row, cause: Cause) -> tuple[str, Hint]:
    entry, other, place = row.top, costliest(row.theirs), place_text(row.top)
    ours_ns, theirs_ns = total_ns(row.ours), total_ns(row.theirs)
    against = f"{time_text(ours_ns)}, against {time_text(theirs_ns)}"
    if cause in (PYTHON, stalls.DATA_WAIT, stalls.IO):
        outside = "in Python" if entry.operator else "outside any operator"
        what = {"data_wait": "getting its data", "io": "reading or writing a file"}.get(cause.name, outside)
        return f"It spends {time_text(row.gain_ns)} more {what}, {place}.", Hint(
            "", hints.remedy_in(entry.via)
        )
    if cause is EXTRA_COPY:
        return f"{place} adds {time_text(row.gain_ns)}.", hints.of_copy(entry)
    if cause is EXTRA_WORK or not other:
        ours, theirs = calls_in(row.ours), calls_in(row.theirs)
        often = (
            f"{amount(ours, 'time')}, against {theirs:,.3g}" if theirs or ours > 1 else "on this side only"
        )
        return f"{place} runs {often}, and adds {time_text(row.gain_ns)}.", Hint()
    hint = hints.of_inputs(Pair(entry, other, row.ours, row.theirs), row.time_ratio)
    if copies := _pageable_for_pinned(row):  # most of which can be the host's staging, which is no kernel
        return f"{place} takes {against}: it runs {copies[0]}, and not {copies[1]}.", hint
    if cause is KERNEL_CHOICE:
        own = {each.kernel for each in row.ours}
        other = costliest(each for each in row.theirs if each.kernel not in own) or other
        return f"{place} takes {against}: it runs {entry.kernel}, and not {other.kernel}.", hint
    same = "The kernel and its inputs' shapes are" if entry.kernel else "Its inputs' shapes and dtypes are"
    return f"{place} takes {against}.{f' {same} the same.' * (not hint.reason)}", hint
