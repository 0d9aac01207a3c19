"""The stream with the shortest gaps between kernels, and a test of whether a call keeps to it.

The gap differs from stream to stream by up to 0.2 µs, and the default stream draws a new one in each process.
"""

import functools
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from ctypes import byref, c_void_p
from typing import Any

import torch

from gpuexp.timing.gate import Gate, driver

# On an H200, streams come in sets of twenty that are all quick or all slow, with even odds.
_CANDIDATES = 160
_FINALISTS = 16
_WITNESSES = 16
_LAUNCHES = 16
_LAUNCHES_NS = 100_000
_PATIENCE_NS = 10**9
# More than any card's, so that a spin lasts at least as long as it is meant to.
_CYCLES_PER_NS = 4
# CU_STREAM_DEFAULT: the default stream's work waits for such a stream's, and the other way round.
_BLOCKING = 0


def _launches() -> None:
    for _ in range(_LAUNCHES):
        torch.cuda._sleep(0)


def _launch_on_default() -> None:
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(0)


class QuickestStream:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._cuda = gate, driver()
        streams = [self._new_stream() for _ in range(_CANDIDATES)]
        finalists = sorted(streams, key=lambda stream: self._chain_ns(stream, 4))[:_FINALISTS]
        self._stream = min(finalists, key=lambda stream: self._chain_ns(stream, 32))
        for stream in streams:
            if stream is not self._stream:
                self._cuda.cuStreamDestroy_v2(stream.cuda_stream)

    def _new_stream(self) -> torch.cuda.Stream:
        self._cuda.cuStreamCreate(byref(handle := c_void_p()), _BLOCKING)
        return torch.cuda.ExternalStream(handle.value)

    def _chain_ns(self, stream: torch.cuda.Stream, calls: int) -> float:
        times = []
        with torch.cuda.stream(stream):
            for _ in range(calls):
                self._gate.run(_launches, _PATIENCE_NS)
                times.append(self._gate.elapsed_ns or _PATIENCE_NS)
        # Leaves out a new stream's first call, and a stall.
        return statistics.fmean(sorted(times)[: calls * 3 // 4])

    def current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    def watch(self, call: Callable[[], Any], usual_ns: int, timeout_ns: int) -> tuple[Any, bool]:
        """While this stream is current: the call's value, and whether it surely left the default stream alone."""
        if self._witness is None:
            return call(), False
        return self._beside(self._witness, call, usual_ns, timeout_ns)

    def _beside(
        self, witness: torch.cuda.Stream, call: Callable[[], Any], usual_ns: int, timeout_ns: int
    ) -> tuple[Any, bool]:
        """Anything on the default stream has to wait for a spin on the witness, and holds the call up.

        The hand-over between streams is no sign by itself: it takes 6 µs in one process, and 0.5 in the next.
        """
        limit_ns = 2 * usual_ns + 50_000

        def with_spin() -> Any:
            witness.wait_stream(self._stream)
            with torch.cuda.stream(witness):
                torch.cuda._sleep(limit_ns * _CYCLES_PER_NS)
            return call()

        value = self._gate.run(with_spin, timeout_ns)
        return value, (self._gate.elapsed_ns or limit_ns) < limit_ns

    @functools.cached_property
    def _witness(self) -> torch.cuda.Stream | None:
        """Streams share a few hardware queues, so a witness must prove that it tells the two cases apart."""
        for _ in range(_WITNESSES):
            stream = self._new_stream()
            answers = [
                self._beside(stream, call, _LAUNCHES_NS, _PATIENCE_NS)[1]
                for call in 2 * (_launches, _launch_on_default)
            ]
            if answers == 2 * [True, False]:
                return stream
            self._cuda.cuStreamDestroy_v2(stream.cuda_stream)
        return None
