"""Finds the stream with the shortest gaps between kernels.

The gap differs from stream to stream by up to 0.2 µs, and the default stream draws a new one in each process.
"""

import statistics
from ctypes import byref, c_void_p

import torch

from gpuexp.timing.gate import Gate, driver

# On an H200, streams come in sets of twenty that are all quick or all slow, with even odds.
_CANDIDATES = 160
_FINALISTS = 16
_LAUNCHES = 16
_PATIENCE_NS = 10**9
# CU_STREAM_DEFAULT: work that a library puts on the default stream stays in order with this stream's.
_BLOCKING = 0


def _launches() -> None:
    for _ in range(_LAUNCHES):
        torch.cuda._sleep(0)


def _chain_ns(gate: Gate, stream: torch.cuda.Stream, calls: int) -> float:
    times = []
    with torch.cuda.stream(stream):
        for _ in range(calls):
            gate.run(_launches, _PATIENCE_NS)
            times.append(gate.elapsed_ns or _PATIENCE_NS)
    # Leaves out a new stream's first call, and a stall.
    return statistics.fmean(sorted(times)[: calls * 3 // 4])


def quickest(gate: Gate) -> torch.cuda.Stream:
    cuda, handle, streams = driver(), c_void_p(), []
    for _ in range(_CANDIDATES):
        cuda.cuStreamCreate(byref(handle), _BLOCKING)
        streams.append(torch.cuda.ExternalStream(handle.value))
    finalists = sorted(streams, key=lambda stream: _chain_ns(gate, stream, 4))[:_FINALISTS]
    winner = min(finalists, key=lambda stream: _chain_ns(gate, stream, 32))
    for stream in streams:
        if stream is not winner:
            cuda.cuStreamDestroy_v2(stream.cuda_stream)
    return winner
