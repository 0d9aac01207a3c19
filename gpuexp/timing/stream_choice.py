"""Which stream a point's `device_ns` is taken on: the quickest, if a trial shows that its call keeps to it."""

import contextlib
import functools
import random
import sys
from collections.abc import Iterator
from time import perf_counter_ns
from typing import Any

import torch

from gpuexp.store.columns import WARMUP
from gpuexp.timing import snippets
from gpuexp.timing.device_clock import DeviceClock, timeout_ns
from gpuexp.timing.recording import AT
from gpuexp.timing.sampler import EPOCH_NS, Clock, Sampler
from gpuexp.timing.streams import QuickestStream
from gpuexp.timing.subject import Subject

# A dearer call would pay for its trial in time and memory, and seldom has enough kernels to gain by it.
_DEAREST_S = 0.005
_TRIAL_CALLS = 3
# torch's allocator deals in blocks of this size.
_BLOCK_BYTES = 512


class StreamChoice:
    def __init__(self, sampler: Sampler, clock: DeviceClock, shuffler: random.Random) -> None:
        self._sampler, self._clock, self._shuffler = sampler, clock, shuffler

    @functools.cached_property
    def _quickest(self) -> QuickestStream:
        return self._sampler.device.quickest_stream(self._clock.gate)

    @contextlib.contextmanager
    def of(self, subject: Subject) -> Iterator[None]:
        if not subject.outcome.on_quickest_stream:
            yield
            return
        with self._quickest.current():
            # A tiny kernel's time depends on its result's page, which would otherwise be one draw a process.
            size = _BLOCK_BYTES * self._shuffler.randint(1, 128)
            shift = torch.empty(size, dtype=torch.uint8, device=self._sampler.device.torch_device)
            yield
            del shift

    def hold_trial(self, subject: Subject, round_index: int) -> None:
        """For a point that the clock has decided on, on its own stream."""
        if subject.outcome.device_reasons or subject.cost_s > _DEAREST_S or self._clock.gate.stream():
            return
        trial = _Trial(self._quickest, self._clock.audited_ns(subject))
        try:
            with self._quickest.current():
                self._sampler.take(subject, trial, _TRIAL_CALLS, WARMUP, round_index)
        except Exception as error:  # one that has nothing to do with the stream comes again on the other
            reason = snippets.describe(error)
            print(f"point {subject.point.id} stays on the default stream: {reason}", file=sys.stderr)
        else:
            # One call may stall on what a new stream has to allocate.
            subject.outcome.on_quickest_stream = min(trial.passes) >= _TRIAL_CALLS - 1


class _Trial(Clock):
    """Counts each stage's calls that keep to the stream. Their rows get no time."""

    def __init__(self, stream: QuickestStream, usual_ns: list[int]) -> None:
        self._stream, self._usual_ns = stream, usual_ns
        self.passes = [0] * len(usual_ns)

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        start = perf_counter_ns()
        value, passed = self._stream.watch(
            subject.calls[stage], self._usual_ns[stage], timeout_ns(subject, stage, 1)
        )
        self.passes[stage] += passed
        cells[row + AT.start_ns] = start + EPOCH_NS
        return value
