"""`call_ns` and `wall_ns`, with their evidence."""

import statistics
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

import numpy as np
from torch import Tensor

from gpuexp.model.account import Stack
from gpuexp.model.samples import CARD_LIMITS, NULL, READING_TOLL_NS, STEADY, WIDTH, Sample
from gpuexp.model.tasks import Calls, Measure
from gpuexp.worker.clocks import pacing
from gpuexp.worker.clocks.clock import Clock
from gpuexp.worker.clocks.sampler import EPOCH_NS, Sampler
from gpuexp.worker.evidence import host_speed
from gpuexp.worker.evidence.counters import Counters
from gpuexp.worker.evidence.meter import Meter
from gpuexp.worker.evidence.overruns import Overruns
from gpuexp.worker.evidence.recompiles import Recompiles
from gpuexp.worker.subject.subject import Subject

# A point's first calls have the costly counters read on both sides.
_EXACT_CALLS = 4
# They are read at a round's end at most this often, or the readings would be most of a run of short rounds.
_ROUND_READING_NS = 4_000_000
# After a gap they wait for the burst's end, but no longer than this: a card whose clocks fell soon raises them.
_RESTED_NS = 1_000_000
# A call is slow if it exceeds the typical one by a quarter and by this.
_SLOW_NS = 30_000
# A call this long is always worth a reading, however long those before it were: the toll is nothing to the next.
_LONG_NS = 20_000_000
# The most stack samples for one point in one process.
_MOST_STACKS = 200


class WallClock(Clock):
    """Times the call, and gathers no evidence."""

    def __init__(self, sampler: Sampler, task: Measure) -> None:
        super().__init__(sampler, task)
        self.rounds = task.settings.rounds

    def take_turn(self, subject: Subject, turn: int, round_index: int) -> None:
        if calls := pacing.wall_calls(subject, self.task, turn):
            lead_in = pacing.lead_in_calls(subject, self.task)
            is_last = not any(
                pacing.wall_calls(subject, self.task, each) for each in range(turn + 1, self.rounds)
            )
            if is_last and not subject.known and subject.point.may_give_nan:
                subject.inspected_call = subject.seq + lead_in + calls - 1
            block = self.sampler.take(subject, self, calls, STEADY, round_index, lead_in)
            limits = block[:, :, Sample.throttle_reasons]
            if (
                self.backend.sync
                and not subject.point.gap_s
                and (limits[limits > 0] & sum(CARD_LIMITS)).any()
            ):
                subject.outcome.throttling_calls = calls
            if not turn:
                subject.note_times(block)
            subject.loops_ns.append(host_speed.loop_ns())
        if turn == self.rounds - 1 and subject.loops_ns:
            subject.outcome.host_loop_ns = statistics.median_low(subject.loops_ns)

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        if subject.opening_sync:
            self.backend.drain()
        return self._timed(subject, stage, cells, row)

    def _timed(self, subject: Subject, stage: int, cells: memoryview, row: int) -> Any:
        # Everything is looked up first, so that the timed region holds only the calls themselves.
        call, now = subject.calls[stage], perf_counter_ns
        sync = self.backend.sync if subject.closing_sync else None
        if subject.backlog_s and not stage:
            self.backend.queue_backlog(subject.backlog_s)
        if sync:
            start = now()
            value = call()
            returned = now()
            sync()
            stop = now()
        else:
            start = now()
            value = call()
            stop = returned = now()
        cells[row + Sample.start_ns] = start + EPOCH_NS
        cells[row + Sample.call_ns] = returned - start
        cells[row + Sample.wall_ns] = stop - start
        return value


class WitnessedWallClock(WallClock):
    """Reads the meter around every call, and the costly counters where they are worth their toll."""

    def __init__(self, sampler: Sampler, task: Measure) -> None:
        super().__init__(sampler, task)
        self._counters = Counters(self.backend)
        self._meter = Meter()
        self.overruns = Overruns(WallClock._timed.__code__)
        self._recompiles = Recompiles()
        self._guards: dict[int, str] = {}
        # The row of a burst's first call, while the card's clocks are still to be read for it.
        self._rested_row = NULL

    def prepare(self, block: Calls) -> None:
        self._meter.prepare(block)
        self._rested_row = NULL
        if self.backend.sync:
            block[:, :, Sample.busy_at_start] = block[:, :, Sample.busy_at_stop] = 0

    def finish(self, subject: Subject, block: Calls) -> None:
        self.overruns.rest()
        if not self.overruns.samples and not self._guards:
            return
        rows, stacks = block.reshape(-1, WIDTH), subject.outcome.stacks
        starts_ns = rows[:, Sample.start_ns] - EPOCH_NS
        seen = np.searchsorted(starts_ns, [each.time_ns for each in self.overruns.samples]) - 1
        for at in sorted({*seen.tolist(), *self._guards} - {-1})[: _MOST_STACKS - len(stacks)]:
            call = subject.stage_names[at % len(subject.calls)], int(rows[at, Sample.seq])
            stack = self.overruns.stack(*call, starts_ns[at], starts_ns[at] + rows[at, Sample.wall_ns])
            if at in self._guards:
                stack = replace(stack or Stack(*call), wait="compile", detail=self._guards[at])
            stacks += [stack] if stack else []
        self.overruns.forget()
        self._guards.clear()

    def _watch(self, subject: Subject, stage: int, idle_ns: int = 0) -> None:
        """A point's first calls are no guide to what a call should take."""
        is_known = subject.seq >= _EXACT_CALLS or self.overruns.samples_all
        self.overruns.push(subject.typical_ns[stage] * is_known, idle_ns)

    def _read(self, cells: memoryview, row: int, *, is_exact: bool) -> None:
        self.overruns.rest()
        self._counters.store(cells, row)
        cells[row + Sample.counters_exact] = is_exact
        if cells[row + Sample.compilations] > 0 and (guard := self._recompiles.newest()):
            self._guards[row // WIDTH] = guard

    def before_gap(self, subject: Subject) -> None:
        # Nothing of ours runs between the gap and the call, where it would warm what the gap has cooled.
        self._watch(subject, 0, int(subject.point.gap_s * 1e9))
        self._meter.open()

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        backend, meter = self.backend, self._meter
        drained = subject.opening_sync or not backend.sync
        if drained and backend.sync:
            backend.sync()
        # A reading here would let undrained work run off before the call that is meant to meet it.
        exact = subject.seq < _EXACT_CALLS and not after_gap and (drained or not subject.seq)
        if exact and cells[row + Sample.phase] == STEADY:
            # With no warm-up to bear the toll, they go on only to learn whether every call allocates.
            exact = subject.after_malloc >= subject.seq
        if exact:
            self._counters.begin_span()
        if after_gap:
            self._rested_row = row
        else:
            if stage or self.overruns.is_due:
                self._watch(subject, stage)
            meter.open()
        if (subject.backlog_s and not stage) or (not drained and not after_gap and backend.is_busy()):
            cells[row + Sample.busy_at_start] = 1

        value = self._timed(subject, stage, cells, row)

        if not subject.closing_sync and backend.is_busy():
            cells[row + Sample.busy_at_stop] = 1
        wall_ns = cells[row + Sample.wall_ns]
        meter.store(cells, row, wall_ns, after_gap)
        if subject.has_hooks:
            self.overruns.rest()
        if type(value) is Tensor:
            cells[row + Sample.result_numel] = value.numel()
        is_slow = is_worth_reading(subject, stage, wall_ns)
        if self._rested_row != NULL and self._burst_goes_on(subject, cells, row):
            return value
        if exact or is_slow or (row + subject.row_cells >= len(cells) and self._is_due(cells, row)):
            self._read(cells, row, is_exact=exact)
            if exact and cells[row + Sample.device_mallocs] > 0:
                subject.after_malloc = subject.seq + 1
        return value

    def _is_due(self, cells: memoryview, row: int) -> bool:
        return cells[row + Sample.phase] == STEADY and self._counters.age_ns() > _ROUND_READING_NS

    def _burst_goes_on(self, subject: Subject, cells: memoryview, row: int) -> bool:
        """Just after a gap a reading would slow the burst's next call, so it waits."""
        stop_ns = cells[row + Sample.start_ns] + cells[row + Sample.wall_ns]
        ends_burst = cells[row + Sample.position] + 1 == subject.point.burst
        ends_round = row + subject.row_cells >= len(cells)
        if stop_ns - cells[self._rested_row + Sample.start_ns] < _RESTED_NS and not (
            ends_burst or ends_round
        ):
            return True
        self._counters.store_states(cells, self._rested_row)
        self._rested_row = NULL
        return False

    def close(self) -> None:
        self.overruns.close()
        self._meter.close()
        self._counters.close()


def slow_above_ns(typical_ns: int) -> int:
    return typical_ns + typical_ns // 4 + _SLOW_NS


def is_worth_reading(subject: Subject, stage: int, wall_ns: int) -> bool:
    """A slow call is. But a reading's own toll must not call for the next one."""
    typical = subject.typical_ns[stage] or wall_ns
    # Falls at once and rises slowly: a spike does not hide the next, and a step is not read for long.
    # Not min(), which makes an object that the collector counts, and could set off the user's collection here.
    risen = typical + typical // 8 + 1
    subject.typical_ns[stage] = wall_ns if wall_ns < risen else risen
    is_slow = wall_ns > slow_above_ns(typical) and wall_ns > typical + READING_TOLL_NS
    return is_slow or wall_ns > _LONG_NS
