"""Which stream a point's `device_ns` is taken on: the quickest, if a trial shows that the point is the same there."""

import contextlib
import functools
import sys

import numpy as np
from numpy.typing import NDArray

from gpuexp.store.columns import NULL, WARMUP
from gpuexp.timing import snippets
from gpuexp.timing.device_clock import DeviceClock
from gpuexp.timing.recording import AT
from gpuexp.timing.sampler import Sampler
from gpuexp.timing.subject import Subject

# A dearer call would pay for its trial in time and memory, and seldom has enough kernels to gain by it.
_DEAREST_S = 0.005
_TRIAL_CALLS = 4
# The shares of the default stream's time that gaps alone explain. A hand-over between streams adds more.
_LEAST, _MOST = 0.8, 1.02
_SLACK_NS = 500


class StreamChoice:
    def __init__(self, sampler: Sampler, clock: DeviceClock) -> None:
        self._sampler, self._clock = sampler, clock

    @functools.cached_property
    def _quickest(self) -> contextlib.AbstractContextManager[object]:
        return self._sampler.device.quickest_stream(self._clock.gate)

    def of(self, subject: Subject) -> contextlib.AbstractContextManager[object]:
        return self._quickest if subject.outcome.on_quickest_stream else contextlib.nullcontext()

    def hold_trial(self, subject: Subject, round_index: int) -> None:
        """For a point that the clock has seen stay on the default stream."""
        if subject.outcome.device_reasons or subject.cost_s > _DEAREST_S or self._clock.gate.stream():
            return
        # Found first, since making streams lengthens the default stream's gaps too.
        quickest = self._quickest
        at_home = self._best_ns(subject, round_index)
        if subject.outcome.device_reasons or (at_home == NULL).any():
            return
        try:
            with quickest:
                away = self._best_ns(subject, round_index)
        except Exception as error:  # one that has nothing to do with the stream comes again at home
            print(f"point {subject.point.id} stays on the default stream:", file=sys.stderr)
            print(snippets.describe(error), file=sys.stderr)
            away = np.full_like(at_home, NULL)
        agrees = (away != NULL) & (away > _LEAST * at_home - _SLACK_NS) & (away < _MOST * at_home + _SLACK_NS)
        subject.outcome.on_quickest_stream = bool(agrees.all()) and not subject.outcome.device_reasons
        self._clock.pardon(subject)

    def _best_ns(self, subject: Subject, round_index: int) -> NDArray[np.int64]:
        """For each stage. Null where every call stalled."""
        times = self._sampler.take(subject, self._clock, _TRIAL_CALLS, WARMUP, round_index)[
            :, :, AT.device_ns
        ]
        return np.where(times == NULL, times.max(axis=0), times).min(axis=0)
