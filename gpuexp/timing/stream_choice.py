"""Which stream a point's `device_ns` is taken on: the quickest, if a trial shows that its call keeps to it."""

import contextlib
import functools
import random
import sys
from collections.abc import Iterator
from time import perf_counter_ns
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuexp.store.columns import NULL, WARMUP
from gpuexp.timing import snippets
from gpuexp.timing.device_clock import DeviceClock, timeout_ns
from gpuexp.timing.gate import DriverError, GateUnavailable
from gpuexp.timing.quickest_stream import QuickestStream, Test
from gpuexp.timing.recording import AT
from gpuexp.timing.sampler import EPOCH_NS, Clock, Sampler
from gpuexp.timing.subject import Subject

# A dearer call would pay for its trial in time and memory, and seldom has enough kernels to gain by it.
_DEAREST_S = 0.005
_TRIAL_CALLS = 4
# torch's allocator deals in blocks of this size.
_BLOCK_BYTES = 512


@contextlib.contextmanager
def _or_go_without() -> Iterator[None]:
    try:
        yield
    except (GateUnavailable, DriverError) as error:
        print(f"no quickest stream: {error}", file=sys.stderr)


class StreamChoice:
    def __init__(self, sampler: Sampler, clock: DeviceClock, shuffler: random.Random) -> None:
        self._sampler, self._clock, self._shuffler = sampler, clock, shuffler

    @functools.cached_property
    def _quickest(self) -> QuickestStream | None:
        with _or_go_without():
            return self._sampler.device.quickest_stream(self._clock.gate)
        return None

    @functools.cached_property
    def _tests(self) -> list[Test]:
        with _or_go_without():
            return self._quickest.tests() if self._quickest else []
        return []

    @contextlib.contextmanager
    def of(self, subject: Subject) -> Iterator[None]:
        if not (subject.outcome.on_quickest_stream and self._quickest):
            subject.outcome.on_quickest_stream = False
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
        if self._quickest and self._tests:
            with self._quickest.current():
                passes = all(self._passes(subject, test, round_index) for test in self._tests)
            subject.outcome.on_quickest_stream = passes

    def _passes(self, subject: Subject, test: Test, round_index: int) -> bool:
        trial = _Trial(test, self._clock.audited_ns(subject))
        try:
            self._sampler.take(subject, trial, _TRIAL_CALLS, WARMUP, round_index)
        except Exception as error:
            if self._sampler.device.sync:
                self._sampler.device.sync()
            reason = snippets.describe(error)
            print(f"point {subject.point.id} stays on the default stream: {reason}", file=sys.stderr)
            # The call is made again there, so that an error which comes with its number is not lost.
            subject.seq = subject.namespace["i"]
            trial.block[trial.block[:, 0, AT.seq] >= subject.seq, :, AT.start_ns] = NULL
            return False
        # The first call pays for what a new stream has to set up.
        return all(True in answers[1:] and False not in answers[1:] for answers in trial.answers)


class _Trial(Clock):
    """Keeps a test's answers for each stage. The calls' rows get no time."""

    def __init__(self, test: Test, usual_ns: list[int]) -> None:
        self._test, self._usual_ns = test, usual_ns
        self.answers: list[list[bool | None]] = [[] for _ in usual_ns]

    def prepare(self, block: NDArray[np.int64]) -> None:
        self.block = block

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        start = perf_counter_ns()
        value, answer = self._test(subject.calls[stage], self._usual_ns[stage], timeout_ns(subject, stage, 1))
        self.answers[stage].append(answer)
        cells[row + AT.start_ns] = start + EPOCH_NS
        return value
