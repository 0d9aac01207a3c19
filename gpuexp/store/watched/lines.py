"""What a rank's stack samples say of its steps: the time of each line, and where each slow stage was."""

from collections import Counter

import numpy as np

from gpuexp.model.account import EPOCH_START, ON_THE_DEVICE, VIA_OF_WAIT, LineTime, Stack
from gpuexp.model.journal import Part
from gpuexp.store.watched import rows
from gpuexp.store.watched.reading import Integers, Recorded
from gpuexp.store.watched.steps import Mask, Steps

# A stage is slow if it is over its median by as much again, held between these two figures. Only so many get a stack.
_SLOW_NS, _MOST_STACKS = (500_000, 3_000_000), 20_000
_MOST_LINES = 100


class StackSamples:
    def __init__(self, recorded: Recorded, steps: Steps) -> None:
        self._steps, self._places = steps, recorded.facts["places"]
        time_ns, weight_ns, place = recorded.stacks[recorded.stacks[:, 0] < recorded.reached_ns[-1]].T
        segment = (np.searchsorted(recorded.start_ns, time_ns, "right") - 1).clip(0)
        # While the device is still at earlier parts, the host's line costs nothing, whether it works or waits.
        counts = (steps.step[segment] >= 0) & (time_ns >= recorded.reached_ns[segment])
        held_ns = (recorded.call_ns - recorded.lag_ns[:-1]).clip(0, recorded.wall_ns)
        # By stage and step: the time that the host's lines stand for.
        self._held_ns = rows.per_step(steps, held_ns)
        self._segment, self._place = segment[counts], place[counts]
        is_late = weight_ns > 2 * np.median(weight_ns) if len(weight_ns) else weight_ns
        self._weight_ns = np.where(is_late, np.minimum(weight_ns, recorded.call_ns[segment]), weight_ns)[
            counts
        ]
        self._is_late = is_late[counts].astype(bool)
        self._step, self._stage = steps.step[self._segment], steps.stage[self._segment]
        self._epochs = set(steps.step[recorded.part == Part.LOADER_START].tolist())
        self._is_for_ranks = np.array([each[2] == "ranks" for each in self._places], bool)[self._place]

    def rank_waits_ns(self, segments: int) -> Integers:
        return np.bincount(self._segment, self._weight_ns * self._is_for_ranks, segments).astype(np.int64)

    def _by_place(self, stage: int, counted: Mask) -> Integers:
        own = (self._stage == stage) & counted[self._step]
        return np.bincount(self._place[own], self._weight_ns[own], len(self._places)).astype(np.int64)

    def lines(self, walls_ns: Integers, counted: Mask) -> list[LineTime]:
        """Each line's time in a mean of the counted steps. The stack samples divide a stage's time among its lines."""
        found = []
        for stage, name in enumerate(self._steps.stages if counted.any() else ()):
            whole_ns, mean_ns = (float(each[stage, counted].mean()) for each in (walls_ns, self._held_ns))
            if whole_ns > mean_ns:
                found.append(LineTime(name, None, ON_THE_DEVICE, False, whole_ns - mean_ns))
            weights = Counter[tuple[str | None, str | None, bool]]()
            for (where, via, wait, _), weight_ns in zip(
                self._places, self._by_place(stage, counted).tolist(), strict=True
            ):
                weights[where, VIA_OF_WAIT.get(wait, via), wait == "ranks"] += weight_ns
            kept = [(place, weight_ns) for place, weight_ns in weights.most_common(_MOST_LINES) if weight_ns]
            found += [
                LineTime(name, *place, mean_ns * weight_ns / weights.total()) for place, weight_ns in kept
            ]
            if rest := 1 - sum(weight_ns for _, weight_ns in kept) / (weights.total() or 1):
                found.append(LineTime(name, None, None, False, mean_ns * rest))
        return found

    def stacks(self, walls_ns: Integers) -> list[Stack]:
        """Each has the line that took most beyond what it takes in a mean step."""
        found = []
        for stage, name in enumerate(self._steps.stages):
            excess_ns, held_ns = (
                each[stage] - np.median(each[stage, self._steps.has_first :].tolist() or 0)
                for each in (walls_ns, self._held_ns)
            )
            # What the device did after the host had gone on is no line's.
            slow = np.flatnonzero(
                (excess_ns > np.clip(walls_ns[stage] - excess_ns, *_SLOW_NS)) & (2 * held_ns > excess_ns)
            )
            slow = slow[np.argsort(-walls_ns[stage, slow])[:_MOST_STACKS]]
            own = self._stage == stage
            step, place, weight_ns = self._step[own], self._place[own], self._weight_ns[own]
            is_late, is_usual = self._is_late[own], ~np.isin(step, slow)
            usual = self._by_line(place[is_usual], weight_ns[is_usual])
            ordinary = max(1, self._steps.count - len(slow))
            for number, start, stop in zip(
                slow.tolist(), *np.searchsorted(step, [slow, slow + 1]).tolist(), strict=True
            ):
                if seen := self._by_line(place[start:stop], weight_ns[start:stop]):
                    line = max(seen, key=lambda each: seen[each] - usual[each] / ordinary)
                    alike = Counter(
                        each for each in place[start:stop].tolist() if tuple(self._places[each][::2]) == line
                    )
                    where, via, wait, detail = self._places[top := alike.most_common(1)[0][0]]
                    detail = detail or next(filter(None, (self._places[each][3] for each in alike)), None)
                    is_first = wait == "data" and number in self._epochs and "_try_get_data" in (via or "")
                    detail = detail or (EPOCH_START if is_first else None)
                    late_ns = weight_ns[start:stop] @ (is_late[start:stop] & (place[start:stop] == top))
                    found.append(
                        Stack(name, number, where, via, wait, detail, bool(2 * late_ns > seen[line]))
                    )
        return found

    def _by_line(self, place: Integers, weight_ns: Integers) -> Counter[tuple[str | None, ...]]:
        """By `where` and wait."""
        totals, found = np.bincount(place, weight_ns), Counter[tuple[str | None, ...]]()
        for each in np.flatnonzero(totals).tolist():
            found[tuple(self._places[each][::2])] += int(totals[each])
        return found
