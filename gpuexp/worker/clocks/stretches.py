"""Evidence for short calls that follow each other on the CPU, with one reading for a stretch of them.

On a Zen 3, a reading between two calls slows a 20 µs op by 8%, since it takes the caches and the branch
predictors. A counter that did not move over a stretch is 0 for each of its calls, so nothing is lost while
nothing happens.
"""

import gc
import sys
from collections import defaultdict
from time import perf_counter_ns
from typing import Any

from torch import Tensor

from gpuexp.model.samples import NULL, WIDTH, Sample
from gpuexp.model.tasks import Measure
from gpuexp.worker.clocks.sampler import EPOCH_NS, Sampler
from gpuexp.worker.clocks.wall import WitnessedWallClock, is_worth_reading, slow_above_ns
from gpuexp.worker.subject.subject import Subject

_MOST_CALLS = 32
_LONGEST_NS = 1_000_000
# The heap has moved since the point's last round, so a round's first calls often fault. They are read singly.
_OPENING_CALLS = 5
# Code that faults or sleeps more often than once in this many calls is read call by call.
_QUIET_CALLS = 128
# Far more than the loop takes from one call to the next, and less than any stall that counts as a spike.
_PAUSE_NS = 30_000
_FAULTS = (Sample.minor_faults, Sample.major_faults)
_SCHEDULER = (
    Sample.voluntary_switches,
    Sample.involuntary_switches,
    Sample.runqueue_ns,
    Sample.thread_cpu_ns,
)


def _is_back_to_back(subject: Subject) -> bool:
    return len(subject.calls) == 1 and not (subject.has_hooks or subject.point.gap_s)


class StretchClock(WitnessedWallClock):
    """Reads the evidence once for a stretch of calls. It needs a backend with no sync, which a reading would include."""

    def __init__(self, sampler: Sampler, task: Measure) -> None:
        super().__init__(sampler, task)
        self._first_row = self._slow_ns = self._opened_ns = 0
        self._last_row = NULL
        # For each subject: rises with every call in which nothing happened, and drops with any other.
        self._credit: dict[int, int] = defaultdict(int)

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        if row > self._last_row:
            # Not super(), which makes an object that the collector counts.
            value = WitnessedWallClock.time(self, subject, stage, cells, row, after_gap)
            if row >= _OPENING_CALLS * WIDTH:
                self._go_on(subject, cells, row)
            return value
        try:
            value = self._timed(subject, stage, cells, row)
        except BaseException:
            self._last_row = NULL
            self._forget(cells, row, (*_FAULTS, *_SCHEDULER, Sample.system_cpu_ns))
            raise
        if type(value) is Tensor:
            cells[row + Sample.result_numel] = value.numel()
        if row == self._last_row or cells[row + Sample.wall_ns] > self._slow_ns or self._meter.collected:
            self._go_on(subject, cells, row)
        return value

    def _go_on(self, subject: Subject, cells: memoryview, row: int) -> None:
        """Runs after a stretch or a single call. What it allocates must not set off the user's garbage collection."""
        if collecting := gc.isenabled():
            gc.disable()
        if row <= self._last_row:
            self._end(subject, cells, row)
        else:
            has_moved = cells[row + Sample.minor_faults] > 0 or cells[row + Sample.voluntary_switches] > 0
            self._book(subject, 1, is_quiet=not has_moved)
        self._begin_if_quiet(subject, cells, row)
        if collecting:
            gc.enable()

    def _book(self, subject: Subject, calls: int, *, is_quiet: bool) -> None:
        credit = self._credit[id(subject)] + (calls if is_quiet else -_QUIET_CALLS)
        self._credit[id(subject)] = max(-_QUIET_CALLS, min(credit, 4 * _QUIET_CALLS))

    def _begin_if_quiet(self, subject: Subject, cells: memoryview, row: int) -> None:
        """A round's last call stays out, since the costly counters may be due after it."""
        if self._credit[id(subject)] < _MOST_CALLS or not _is_back_to_back(subject):
            return
        typical_ns = subject.typical_ns[0]
        calls = min(_MOST_CALLS, _LONGEST_NS // max(typical_ns, 1), (len(cells) - row) // WIDTH - 2)
        if calls > 1:
            self._first_row, self._last_row = row + WIDTH, row + calls * WIDTH
            self._slow_ns = slow_above_ns(typical_ns)
            if self.overruns.is_due:
                self._watch(subject, 0)
            self._meter.open()
            self._opened_ns = perf_counter_ns() + EPOCH_NS

    def _end(self, subject: Subject, cells: memoryview, row: int) -> None:
        """What moved goes to the last call if that alone was slow. Otherwise nobody knows whose it is."""
        self._last_row = NULL
        wall_ns = cells[row + Sample.wall_ns]
        self._meter.store(cells, row, wall_ns, after_gap=False)
        if is_worth_reading(subject, 0, wall_ns):
            self._read(cells, row, is_exact=False)
        faulted = cells[row + Sample.minor_faults] > 0 or cells[row + Sample.major_faults] > 0
        switched = cells[row + Sample.voluntary_switches] > 0 or cells[row + Sample.involuntary_switches] > 0
        if not switched and cells[row + Sample.thread_cpu_ns] != NULL:
            for earlier in range(self._first_row, row, WIDTH):
                cells[earlier + Sample.thread_cpu_ns] = cells[earlier + Sample.wall_ns]
        is_known = not (faulted or switched) or (wall_ns > self._slow_ns and not self._has_paused(cells, row))
        until = row if is_known else row + WIDTH
        if faulted:
            self._forget(cells, until, _FAULTS)
        if switched:
            self._forget(cells, until, _SCHEDULER)
        self._book(subject, (row - self._first_row) // WIDTH + 1, is_quiet=is_known)

    def _has_paused(self, cells: memoryview, last_row: int) -> bool:
        """Whether the thread may have been switched out between two calls."""
        stop_ns, shortest_ns, longest_ns = self._opened_ns, sys.maxsize, 0
        for row in range(self._first_row, last_row + WIDTH, WIDTH):
            between_ns = cells[row + Sample.start_ns] - stop_ns
            shortest_ns, longest_ns = min(shortest_ns, between_ns), max(longest_ns, between_ns)
            stop_ns = cells[row + Sample.start_ns] + cells[row + Sample.wall_ns]
        # Freeing a call's value may take long every time.
        return longest_ns > 2 * shortest_ns + _PAUSE_NS

    def _forget(self, cells: memoryview, until: int, columns: tuple[int, ...]) -> None:
        for row in range(self._first_row, until, WIDTH):
            for column in columns:
                cells[row + column] = NULL
