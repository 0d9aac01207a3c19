"""Finds the stream with the shortest gaps between kernels.

The gap differs from stream to stream by up to 0.2 µs, and the default stream draws a new one in each process.
"""

import statistics
from ctypes import byref, c_void_p

import torch

from gpuexp.timing.gate import Gate, GateUnavailable, driver

# On an H200, streams come in sets of twenty that are all quick or all slow, with even odds.
_CANDIDATES = 160
_FINALISTS = 16
PATIENCE_NS = 10**8


def empty_kernels() -> None:
    for _ in range(16):
        torch.cuda._sleep(0)


class Streams:
    """Makes streams through the driver, since torch's are few and never blocking."""

    def __init__(self) -> None:
        self._cuda = driver()

    def new(self, *, blocking: bool = True) -> torch.cuda.Stream:
        """A blocking stream's work stays in order with the default stream's."""
        self._cuda.cuStreamCreate(byref(handle := c_void_p()), not blocking)
        return torch.cuda.ExternalStream(handle.value)

    def destroy(self, stream: torch.cuda.Stream) -> None:
        self._cuda.cuStreamDestroy_v2(stream.cuda_stream)


def _chain_ns(gate: Gate, stream: torch.cuda.Stream, calls: int) -> float:
    times = []
    with torch.cuda.stream(stream):
        for _ in range(calls):
            gate.run(empty_kernels, PATIENCE_NS)
            times.append(gate.elapsed_ns or PATIENCE_NS)
    if min(times) == PATIENCE_NS:
        raise GateUnavailable("every launch waits for the device")
    # Leaves out a new stream's first call, and a stall.
    return statistics.fmean(sorted(times)[: calls * 3 // 4])


def quickest(gate: Gate, streams: Streams) -> torch.cuda.Stream:
    candidates = [streams.new() for _ in range(_CANDIDATES)]
    finalists = sorted(candidates, key=lambda stream: _chain_ns(gate, stream, 4))[:_FINALISTS]
    winner = min(finalists, key=lambda stream: _chain_ns(gate, stream, 32))
    for stream in candidates:
        if stream is not winner:
            streams.destroy(stream)
    return winner
