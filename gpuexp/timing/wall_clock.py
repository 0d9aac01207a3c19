"""`call_ns` and `wall_ns`, with their evidence."""

from time import perf_counter_ns
from typing import Any

from torch import Tensor

from gpuexp.store.columns import STEADY
from gpuexp.timing.counters import Counters
from gpuexp.timing.devices import Device
from gpuexp.timing.meter import Meter
from gpuexp.timing.recording import AT, WIDTH
from gpuexp.timing.sampler import EPOCH_NS
from gpuexp.timing.subject import Subject

# A point's first calls have the costly counters read on both sides.
EXACT_CALLS = 4


class WallClock:
    """With no evidence: the timed region alone."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def before_gap(self) -> None:
        pass

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        if subject.opening_sync and self.device.sync:
            self.device.sync()
        return self._timed(subject, stage, cells, row)

    def _timed(self, subject: Subject, stage: int, cells: memoryview, row: int) -> Any:
        # Everything is looked up first, so that the timed region holds only the calls themselves.
        call, now = subject.calls[stage], perf_counter_ns
        sync = self.device.sync if subject.closing_sync else None
        if subject.backlog_s and not stage:
            self.device.queue_backlog(subject.backlog_s)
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
        cells[row + AT.start_ns] = start + EPOCH_NS
        cells[row + AT.call_ns] = returned - start
        cells[row + AT.wall_ns] = stop - start
        return value

    def close(self) -> None:
        pass


class WitnessedWallClock(WallClock):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._counters = Counters(device)
        self._meter = Meter()

    def before_gap(self) -> None:
        # Nothing of ours runs between the gap and the call, where it would warm what the gap has cooled.
        self._meter.open()

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        device, meter = self.device, self._meter
        has_queue = device.sync is not None
        drained = subject.opening_sync or not has_queue
        if subject.opening_sync and device.sync:
            device.sync()
        # A reading here would let undrained work run off before the call that is meant to meet it.
        exact = subject.seq < EXACT_CALLS and not after_gap and (drained or not subject.seq)
        if exact:
            self._counters.read(None, 0)
        if not after_gap:
            meter.open()
        if has_queue:
            queued = bool(subject.backlog_s) and not stage
            cells[row + AT.busy_at_start] = queued or (not drained and not after_gap and device.is_busy())

        value = self._timed(subject, stage, cells, row)

        if has_queue:
            cells[row + AT.busy_at_stop] = not subject.closing_sync and device.is_busy()
        wall_ns = cells[row + AT.wall_ns]
        meter.store(cells, row, wall_ns, after_gap)
        if isinstance(value, Tensor):
            cells[row + AT.result_numel] = value.numel()
        typical = subject.typical_ns[stage]
        # Falls at once and rises slowly: a spike does not hide the next, and a step is not read for long.
        subject.typical_ns[stage] = min(wall_ns, typical + typical // 8 + 1) if typical else wall_ns
        is_last = row + WIDTH * len(subject.calls) >= len(cells)
        if (
            exact
            or (is_last and cells[row + AT.phase] == STEADY)
            or (not after_gap and _is_slow(wall_ns, typical))
        ):
            self._counters.read(cells, row)
            cells[row + AT.counters_exact] = exact
        elif after_gap:
            self._counters.read_clocks(cells, row)
        return value

    def close(self) -> None:
        self._meter.close()
        self._counters.close()


def _is_slow(wall_ns: int, typical_ns: int) -> bool:
    return wall_ns > typical_ns + typical_ns // 4 + 30_000
