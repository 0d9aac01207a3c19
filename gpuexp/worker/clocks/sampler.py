"""The order of one call, the same for every clock."""

import time
from typing import Any, Protocol

import numpy as np

from gpuexp.model.samples import NULL, STEADY, WARMUP, WIDTH, Sample
from gpuexp.model.tasks import Calls
from gpuexp.model.wire import Heartbeat
from gpuexp.worker.backends.backend import Backend
from gpuexp.worker.subject.subject import Subject

# perf_counter has no fixed origin. This turns its readings into time since the Unix epoch.
EPOCH_NS = time.time_ns() - time.perf_counter_ns()


class Timer(Protocol):
    """The part of a clock that the sampler calls."""

    def prepare(self, block: Calls) -> None:
        """Before a run of calls, with their rows."""
        return

    def finish(self, subject: Subject, block: Calls) -> None:
        """Runs after a block of calls."""
        return

    def before_gap(self, subject: Subject) -> None:
        return

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        """Opening sync, backlog, start, call, closing sync, stop. Stores its readings; returns the value."""


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Sampler:
    """Makes a subject's calls, with all that surrounds each: hooks, flush and gap."""

    def __init__(self, backend: Backend, heartbeat: Heartbeat) -> None:
        self.backend = backend
        self._beats = heartbeat.cells

    def take(
        self,
        subject: Subject,
        timer: Timer,
        calls: int,
        phase: int,
        round_index: int = NULL,
        lead_in: int = 0,
    ) -> Calls:
        """Makes the calls and returns their rows. The loop allocates nothing that the collector counts.

        `lead_in` warm-up calls come first, in the same loop: what runs between two loops cools the caches.
        """
        point, backend, beats, namespace = subject.point, self.backend, self._beats, subject.namespace
        # Only steady calls come in bursts after gaps, or a 5 s gap would be paid for every warm-up call.
        gap, burst = (point.gap_s, point.burst) if phase == STEADY else (0.0, 1)
        wait = spin if point.wait == "spin" else time.sleep
        cold, before, stages = point.cache == "cold", subject.before, len(subject.calls)

        block = subject.recording.reserve(lead_in + calls)
        block[:, :, Sample.phase] = phase
        block[:lead_in, :, Sample.phase] = WARMUP
        block[:, :, Sample.round] = round_index
        block[:, :, Sample.first_in_process] = 0
        block[:, :, Sample.seq] = subject.seq + np.arange(len(block))[:, None]
        if phase == STEADY:
            block[lead_in:, :, Sample.position] = np.arange(calls)[:, None] % burst
        timer.prepare(block)
        cells = memoryview(block.reshape(-1))  # type: ignore[arg-type]

        row = 0
        for index in range(-lead_in, calls):
            beats[Heartbeat.BEATS] += 1
            namespace["i"] = subject.seq
            if before:
                before()
            if cold:
                backend.flush_cache()
            after_gap = False
            # With no gap and no burst there is nothing to start, and draining would defeat sync=none.
            if (gap or burst > 1) and index >= 0 and not index % burst:
                backend.drain()
                if gap:
                    after_gap = True
                    timer.before_gap(subject)
                    wait(gap)
            for stage in range(stages):
                value = None  # so that no value is freed inside a timed region, or held during the next call
                value = timer.time(subject, stage, cells, row, after_gap)
                if not subject.seq:
                    subject.note_first_value(value)
                after_gap = False
                row += WIDTH
            subject.recording.finished += 1
            subject.finish_call(value)
            value = None
        # What a point leaves queued, and any error in it, must not fall to the next point.
        timer.finish(subject, block)
        backend.drain()
        return block[lead_in:]
