"""The order of one call, the same for every clock."""

import time
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuexp.runner.tasks import Heartbeat
from gpuexp.store.columns import NULL, STEADY, WARMUP
from gpuexp.timing.devices import Device
from gpuexp.timing.recording import AT, WIDTH
from gpuexp.timing.subject import Subject

# perf_counter has no fixed origin. This turns its readings into time since the Unix epoch.
EPOCH_NS = time.time_ns() - time.perf_counter_ns()


class Clock(Protocol):
    def prepare(self, block: NDArray[np.int64]) -> None:
        """Before a run of calls, with their rows."""
        return

    def before_gap(self) -> None:
        return

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        """Opening sync, backlog, start, call, closing sync, stop. Stores its readings; returns the value."""


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Sampler:
    def __init__(self, device: Device, heartbeat: Heartbeat) -> None:
        self.device = device
        self._beats = heartbeat.cells

    def take(
        self,
        subject: Subject,
        clock: Clock,
        calls: int,
        phase: int,
        round_index: int = NULL,
        lead_in: int = 0,
    ) -> NDArray[np.int64]:
        """Makes the calls and returns their rows. The loop allocates nothing that the collector counts.

        `lead_in` warm-up calls come first, in the same loop: what runs between two loops cools the caches.
        """
        point, device, beats, namespace = subject.point, self.device, self._beats, subject.namespace
        # Only steady calls come in bursts after gaps, or a 5 s gap would be paid for every warm-up call.
        gap, burst = (point["gap"], point["burst"]) if phase == STEADY else (0.0, 1)
        wait = spin if point["wait"] == "spin" else time.sleep
        cold, before, stages = point["cache"] == "cold", subject.before, len(subject.calls)

        block = subject.recording.reserve(lead_in + calls)
        block[:, :, AT.phase] = phase
        block[:lead_in, :, AT.phase] = WARMUP
        block[:, :, AT.round] = round_index
        block[:, :, AT.first_in_process] = 0
        block[:, :, AT.seq] = subject.seq + np.arange(len(block))[:, None]
        if phase == STEADY:
            block[lead_in:, :, AT.position] = np.arange(calls)[:, None] % burst
        clock.prepare(block)
        cells = memoryview(block.reshape(-1))  # type: ignore[arg-type]

        row = 0
        for index in range(-lead_in, calls):
            beats[Heartbeat.BEATS] += 1
            namespace["i"] = subject.seq
            if before:
                before()
            if cold:
                device.flush_cache()
            after_gap = False
            # With no gap and no burst there is nothing to start, and draining would defeat sync=none.
            if (gap or burst > 1) and index >= 0 and not index % burst:
                if device.sync:
                    device.sync()
                if gap:
                    after_gap = True
                    clock.before_gap()
                    wait(gap)
            for stage in range(stages):
                value = None  # so that no value is freed inside a timed region, or held during the next call
                value = clock.time(subject, stage, cells, row, after_gap)
                after_gap = False
                row += WIDTH
            subject.finish_call(value)
            value = None
        # What a point leaves queued, and any error in it, must not fall to the next point.
        if device.sync:
            device.sync()
        return block[lead_in:]
