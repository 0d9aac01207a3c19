"""Which of a rank's segments make a step, and which stage of it each is."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuexp.model.journal import MOST_SILENT, PAUSED, STAGES, VALIDATION, Flag, Part
from gpuexp.model.samples import NULL, Sample, SampleColumn
from gpuexp.store.watched.reading import Integers, Recorded

OUTSIDE = -1
# Each optimizer that takes over from another costs a pass over all segments.
_MOST_SUCCESSORS = 200
_ORDER = ("data", "forward", "backward", "optimizer")
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Steps:
    # What they were found from: named, optimizer, loader, module or nothing.
    source: str
    count: int
    # For each segment: its step, or -1; and its stage's place in `stages`.
    step: Integers
    stage: NDArray[np.int8]
    stages: list[str]
    # The number of further steps that the CPU had launched, and the GPU had not finished.
    queued: int = 0
    # Columns that are known for each step, and are no sum over its segments.
    columns: dict[SampleColumn, Integers] = field(default_factory=dict)
    # Whether the first step is set apart. A program that is timed whole has no other.
    has_first: bool = True
    # The time between the calls of a named function, where that is left out.
    idle_ns: int = 0

    def is_traced(self, recorded: Recorded) -> Mask:
        found = np.zeros(self.count + 1, bool)
        found[self.step[recorded.is_traced]] = self.has_first
        return found[:-1] & (np.arange(self.count) > 0)

    def is_steady(self, recorded: Recorded) -> Mask:
        return ~self.is_traced(recorded) & (np.arange(self.count) >= self.has_first)


class _Marks:
    """The segments as they would be if the program's clock readings did not cut them."""

    def __init__(self, recorded: Recorded) -> None:
        begins = recorded.site <= 0
        begins[0] = True
        firsts = np.flatnonzero(begins)
        self.facts, self.of_segment = recorded.facts, np.cumsum(begins) - 1
        # A part or a flag may have been changed at the end of its segment.
        self.part, self.flag = recorded.part[np.append(firsts[1:], len(begins)) - 1], recorded.flag[firsts]
        relabelled = np.flatnonzero(~begins & (recorded.flag != Flag.NONE))
        self.flag[self.of_segment[relabelled]] = recorded.flag[relabelled]
        self.owner, self.call_ns = recorded.owner[firsts], np.add.reduceat(recorded.call_ns, firsts)


def _commonest(marks: _Marks, mask: Mask, weights: Any = None) -> Mask:
    """Keeps the segments of the commonest owner. In a tie, the owner that came last wins."""
    owners, index = np.unique(marks.owner[mask], return_inverse=True)
    totals = np.bincount(index, weights if weights is None else weights[mask])
    level = totals >= totals.max() - (weights is None)
    return mask & (marks.owner == owners[index[level[index]][-1]])


def _with_successors(marks: _Marks, mask: Mask) -> Mask:
    """As `_commonest`, but where that owner is silent for long, another takes over."""
    kept, waiting = np.zeros(len(mask), bool), [np.flatnonzero(mask)]
    for places in itertools.islice(waiting, _MOST_SUCCESSORS):
        own = np.zeros(len(mask), bool)
        own[places] = True
        kept |= (own := _commonest(marks, own))
        borders = np.concatenate([[-1], np.flatnonzero(own[places]), [len(places)]])
        waiting += [
            places[borders[at] + 1 : borders[at + 1]]
            for at in np.flatnonzero(np.diff(borders) > MOST_SILENT + 1)
        ]
    return kept


def _numbered(starts: Mask, stop: int) -> Integers:
    step = np.cumsum(starts) - 1
    step[stop:] = OUTSIDE
    return step


def _found(marks: _Marks) -> tuple[str, Integers]:
    part, flag, has_ended = (
        marks.part,
        marks.flag,
        marks.facts.get("ended") and not marks.facts.get("was_cut_short"),
    )

    def last(mask: Mask) -> int:
        return int(np.flatnonzero(mask).max(initial=OUTSIDE))

    if (opened := flag == Flag.OPENED).any():
        ends = np.flatnonzero((flag >= Flag.CLOSED) & (np.arange(len(flag)) > last(opened)))
        step = _numbered(opened, int(ends[0]) if len(ends) else len(flag) if has_ended else last(opened))
        turns = np.maximum.accumulate(np.where(opened | (flag == Flag.CLOSED), np.arange(len(flag)), 0))
        return "named", np.where(flag[turns] == Flag.CLOSED, OUTSIDE, step)
    if (optimized := flag == Flag.OPTIMIZED).any():
        starts = _with_successors(marks, optimized)
        stop = last(starts)
        starts[np.argmax((part != Part.OTHER) | optimized)] = True
        return "optimizer", _numbered(starts, stop)
    is_module = (part == Part.FORWARD) | (part == Part.EVALUATING)
    if (fetches := part == Part.FETCH).any():
        source, starts = "loader", _commonest(marks, fetches)
        # Starting the loader is part of the wait for its first batch.
        early = np.flatnonzero(starts[2:] & (part[:-2] == Part.LOADER_START))
        starts[early], starts[early + 2] = True, False
    elif is_module.any():
        source, starts = "module", _commonest(marks, is_module, marks.call_ns)
    else:
        return "nothing", np.zeros(len(part), np.int64)
    return source, _numbered(starts, last(part != Part.OTHER) + 1 if has_ended else last(starts))


def _validating(marks: _Marks, step: Integers, count: int) -> Mask:
    """Marks validation: in a step with more gradient-free passes than most, from its first batch to the last such pass."""
    evaluating = np.flatnonzero((marks.part == Part.EVALUATING) & (step != OUTSIDE))
    passes = np.bincount(step[evaluating], minlength=count)
    extra, found = passes - int(np.median(passes)), np.zeros(len(step), bool)
    firsts, inside = (
        np.cumsum(passes) - passes,
        np.flatnonzero((marks.part != Part.OTHER) & (step != OUTSIDE)),
    )
    steps_inside = step[inside]
    for number in np.flatnonzero(extra > 0):
        first, stop = evaluating[firsts[number]], evaluating[firsts[number] + extra[number] - 1] + 1
        earlier = inside[np.searchsorted(steps_inside, number) : np.searchsorted(inside, first)]
        trained = earlier[marks.part[earlier] >= Part.FORWARD].max(initial=OUTSIDE)
        found[earlier[earlier > trained].min(initial=first) : stop] = True
    return found & (marks.part <= Part.EVALUATING) & (marks.part != Part.FORWARD)


def whole_program(recorded: Recorded) -> Steps:
    zeros = np.zeros(len(recorded.part), np.int64)
    return Steps("nothing", 1, zeros, zeros.astype(np.int8), [""], has_first=False)


def _is_idle(recorded: Recorded) -> Mask:
    """Marks the loop's own time between the calls of a named function, if the thread mostly sleeps through that."""
    if not (recorded.flag == Flag.RETURNED).any():
        return np.zeros(len(recorded.flag), bool)
    is_turn = np.isin(recorded.flag, (Flag.OPENED, Flag.RETURNED))
    latest = np.maximum.accumulate(np.where(is_turn, np.arange(len(is_turn)), 0))
    is_between = (recorded.flag[latest] == Flag.RETURNED) & (recorded.part == Part.OTHER)
    read = np.flatnonzero(is_between & recorded.is_metered)
    asleep_ns, all_ns = (
        np.bincount(latest[read], each[read]) for each in (recorded.asleep_ns, recorded.call_ns)
    )
    return is_between & (2 * np.count_nonzero(2 * asleep_ns > all_ns) > np.count_nonzero(all_ns))


def steps_of(recorded: Recorded) -> Steps:
    marks = _Marks(recorded)
    source, marked_step = _found(marks)
    if source == "nothing":
        return whole_program(recorded)
    step, count = marked_step[marks.of_segment], int(marked_step.max(initial=OUTSIDE)) + 1
    unfinished = step[recorded.queued_from :]
    queued = count - int(unfinished[unfinished != OUTSIDE].min(initial=count))
    count = min(count - queued, recorded.facts.get("most_steps") or count)
    for own in (step, marked_step):
        own[own >= count] = OUTSIDE
    is_idle = _is_idle(recorded) & (step != OUTSIDE)
    step[is_idle | (recorded.site == PAUSED)] = OUTSIDE
    names = [*STAGES, *recorded.facts["regions"], VALIDATION]
    part = marks.part.copy()
    if count and (part == Part.BACKWARD).any():
        part[_validating(marks, marked_step, count)] = len(names) - 1
    part = part[marks.of_segment]
    stages = in_order({names[each] for each in np.unique(part[step != OUTSIDE])})
    places = np.array([stages.index(name) if name in stages else 0 for name in names], np.int8)
    columns = {}
    for column in (Sample.input_numel, Sample.input_shape):
        values = recorded.column(column)
        known = (values != NULL) & (step != OUTSIDE) & (part != len(names) - 1)
        sums = np.bincount(step[known], values[known], count).astype(np.int64)
        columns[column] = np.where(np.bincount(step[known], minlength=count), sums, NULL)
    idle_ns = int(recorded.call_ns[is_idle].sum())
    return Steps(source, count, step, places[part], stages, queued, columns, count > 1, idle_ns)


def in_order(stages: set[str]) -> list[str]:
    return sorted(
        stages,
        key=lambda name: (_ORDER.index(name) if name in _ORDER else len(_ORDER) + (name == "other"), name),
    )
