"""Which of a rank's segments make a step, and which stage of it each is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuexp.model.journal import STAGES, VALIDATION, Flag, Part
from gpuexp.store.watched.reading import Integers, Recorded

_OUTSIDE = -1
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


def _commonest(recorded: Recorded, mask: Mask, weights: Any = None) -> Mask:
    """Keeps the segments of the commonest owner. In a tie, the owner that came last wins."""
    owners, index = np.unique(recorded.owner[mask], return_inverse=True)
    totals = np.bincount(index, weights if weights is None else weights[mask])
    level = totals >= totals.max() - (weights is None)
    return mask & (recorded.owner == owners[index[level[index]][-1]])


def _numbered(starts: Mask, stop: int) -> Integers:
    step = np.cumsum(starts) - 1
    step[stop:] = _OUTSIDE
    return step


def _found(recorded: Recorded) -> tuple[str, Integers]:
    part, flag, has_ended = (
        recorded.part,
        recorded.flag,
        recorded.facts.get("ended") and not recorded.facts.get("was_cut_short"),
    )

    def last(mask: Mask) -> int:
        return int(np.flatnonzero(mask).max(initial=_OUTSIDE))

    if (opened := flag == Flag.OPENED).any():
        ends = np.flatnonzero((flag >= Flag.CLOSED) & (np.arange(len(flag)) > last(opened)))
        step = _numbered(opened, int(ends[0]) if len(ends) else len(flag) if has_ended else last(opened))
        turns = np.maximum.accumulate(np.where(opened | (flag == Flag.CLOSED), np.arange(len(flag)), 0))
        return "named", np.where(flag[turns] == Flag.CLOSED, _OUTSIDE, step)
    if (optimized := flag == Flag.OPTIMIZED).any():
        starts = _commonest(recorded, optimized)
        stop = last(starts)
        starts[np.argmax((part != Part.OTHER) | optimized)] = True
        return "optimizer", _numbered(starts, stop)
    is_module = (part == Part.FORWARD) | (part == Part.EVALUATING)
    if (fetches := part == Part.FETCH).any():
        source, starts = "loader", _commonest(recorded, fetches)
        # Starting the loader is part of the wait for its first batch.
        early = np.flatnonzero(starts[2:] & (part[:-2] == Part.LOADER_START))
        starts[early], starts[early + 2] = True, False
    elif is_module.any():
        source, starts = "module", _commonest(recorded, is_module, recorded.call_ns)
    else:
        return "nothing", np.zeros(len(part), np.int64)
    return source, _numbered(starts, last(part != Part.OTHER) + 1 if has_ended else last(starts))


def _validating(recorded: Recorded, step: Integers, count: int) -> Mask:
    """Marks validation: in a step with more gradient-free passes than most, from its first batch to the last such pass."""
    evaluating = np.flatnonzero((recorded.part == Part.EVALUATING) & (step != _OUTSIDE))
    passes = np.bincount(step[evaluating], minlength=count)
    extra, found = passes - int(np.median(passes)), np.zeros(len(step), bool)
    firsts, inside = (
        np.cumsum(passes) - passes,
        np.flatnonzero((recorded.part != Part.OTHER) & (step != _OUTSIDE)),
    )
    steps_inside = step[inside]
    for number in np.flatnonzero(extra > 0):
        first, stop = evaluating[firsts[number]], evaluating[firsts[number] + extra[number] - 1] + 1
        earlier = inside[np.searchsorted(steps_inside, number) : np.searchsorted(inside, first)]
        trained = earlier[recorded.part[earlier] >= Part.FORWARD].max(initial=_OUTSIDE)
        found[earlier[earlier > trained].min(initial=first) : stop] = True
    return found & (recorded.part <= Part.EVALUATING) & (recorded.part != Part.FORWARD)


def steps_of(recorded: Recorded) -> Steps:
    source, step = _found(recorded)
    count = int(step.max(initial=_OUTSIDE)) + 1
    if source == "nothing":
        return Steps(source, count, step, np.zeros(len(step), np.int8), [""])
    unfinished = step[recorded.queued_from :]
    queued = count - int(unfinished[unfinished != _OUTSIDE].min(initial=count))
    count -= queued
    step[step >= count] = _OUTSIDE
    names = [*STAGES, *recorded.facts["regions"], VALIDATION]
    part = recorded.part.copy()
    if count and (recorded.part == Part.BACKWARD).any():
        part[_validating(recorded, step, count)] = len(names) - 1
    present = {names[each] for each in np.unique(part[step != _OUTSIDE])}
    stages = in_order(present)
    places = np.array([stages.index(name) if name in stages else 0 for name in names], np.int8)
    return Steps(source, count, step, places[part], stages, queued)


def in_order(stages: set[str]) -> list[str]:
    return sorted(
        stages,
        key=lambda name: (_ORDER.index(name) if name in _ORDER else len(_ORDER) + (name == "other"), name),
    )
