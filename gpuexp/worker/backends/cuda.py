"""An NVIDIA card as the device."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from gpuexp.model.machine import Gpu
from gpuexp.model.turns import Memory
from gpuexp.system import driver
from gpuexp.system.nvml import Card
from gpuexp.worker.backends.backend import AllocatorCounts, Backend, Call
from gpuexp.worker.backends.gate import Gate

_CALIBRATION_CYCLES = 4_000_000
# An idle card raises its clock step by step. It is up once two spins agree this well.
_SETTLED, _MOST_SPINS = 0.01, 30


def _identity(index: int) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    if not hasattr(properties, "uuid") or not hasattr(properties, "L2_cache_size"):  # as in torch 2.4
        return driver.card(index)
    return Gpu(
        name=properties.name,
        uuid=str(properties.uuid),
        capability=(properties.major, properties.minor),
        memory_bytes=properties.total_memory,
        l2_bytes=properties.L2_cache_size,
        multiprocessors=properties.multi_processor_count,
    )


def gpus() -> tuple[list[Gpu], str]:
    """The cards that torch can use, and what it warns of where there are none. It gives its reason no other way."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        found = [
            _identity(index) for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        ]
    warning = str(warned[0].message).partition(" (Triggered internally")[0].strip() if warned else ""
    return [card.completing(gpu) if (card := Card.find(gpu.uuid)) else gpu for gpu in found], warning


def drain_if_started() -> None:
    """Synchronizes if CUDA has started: code can use a card whatever its point's device is."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@contextlib.contextmanager
def callers_state_kept() -> Iterator[None]:
    """Gives a caller its generators and its current card back as they were."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(cards), torch.cuda.device(torch.cuda.current_device() if cards else -1):
        yield


class Cuda(Backend):
    """Touches CUDA only once it is started, by `start` or by the point's own code."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.torch_device = torch.device("cuda", index)
        self.sync = self._sync_once_started

    def make_current(self) -> None:
        """As soon as CUDA is started. Never for a watched program, whose current card is its own."""
        if self.index:
            torch.cuda._lazy_call(lambda: torch.cuda.set_device(self.index))

    def _sync_once_started(self) -> None:
        if self.is_started():
            # torch.cuda.synchronize spends 5 µs in Python around this call, which takes 1.
            self.sync = sync = getattr(torch._C, "_cuda_synchronize", torch.cuda.synchronize)
            sync()

    def start(self) -> None:
        torch.cuda.set_device(self.index)
        torch.cuda.synchronize()
        self._sync_once_started()

    def is_started(self) -> bool:
        return torch.cuda.is_initialized()

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.cuda.manual_seed_all(seed)  # waits until CUDA is started

    def check_current(self) -> None:
        """The syncs wait for the current card, so another one would leave the point's work untimed."""
        if self.is_started() and (current := torch.cuda.current_device()) != self.index:
            torch.cuda.set_device(self.index)
            raise RuntimeError(f"the code made cuda:{current} the current device. Use device=cuda:{current}")

    @functools.cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.index)

    def is_busy(self) -> bool:
        return self.is_started() and not self._stream.query()

    @functools.cached_property
    def gpu(self) -> Gpu:
        return _identity(self.index)

    def cache_bytes(self) -> int:
        return self.gpu.l2_bytes or 0

    @functools.cached_property
    def _filler(self) -> torch.Tensor:
        return torch.empty(2 * self.cache_bytes() // 4, dtype=torch.int32, device=self.torch_device)

    def flush_cache(self) -> None:
        if self.is_started():
            self._filler.zero_()

    @functools.cached_property
    def _cycles_per_second(self) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        rate = 0.0
        for _ in range(_MOST_SPINS):
            torch.cuda._sleep(3 * _CALIBRATION_CYCLES)  # keeps the card at work, and hides the next launch
            start.record()
            torch.cuda._sleep(_CALIBRATION_CYCLES)
            stop.record()
            stop.synchronize()
            before, rate = rate, _CALIBRATION_CYCLES / (start.elapsed_time(stop) / 1000)
            if abs(before / rate - 1) < _SETTLED:
                break
        return rate

    def queue_backlog(self, seconds: float) -> None:
        torch.cuda._sleep(int(seconds * self._cycles_per_second))

    def queue_spin(self, cycles: int) -> None:
        torch.cuda._sleep(cycles)

    def leave_mark(self) -> None:
        torch.cuda.is_current_stream_capturing()

    def replayed(self, call: Call) -> Call:
        # Libraries set themselves up on first use, which cannot happen during a capture.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            value = call()

        def replay() -> Any:
            graph.replay()
            return value

        return replay

    def memory(self) -> Memory:
        if not self.is_started():
            return super().memory()
        (free, total), stats = torch.cuda.mem_get_info(self.index), self._allocator_stats()
        own = stats["reserved_bytes"]["all"]["peak"] if stats else total - free
        return replace(super().memory(), device_bytes=own, device_free_bytes=free)

    def _allocator_stats(self) -> dict[str, Any]:
        """An allocator of the user's own keeps none."""
        is_torchs = self.is_started() and torch.cuda.get_allocator_backend() != "pluggable"
        return torch.cuda.memory_stats_as_nested_dict(self.index) if is_torchs else {}

    def allocated_bytes(self) -> int | None:
        stats = self._allocator_stats()
        return stats["allocated_bytes"]["all"]["current"] if stats else None

    def allocator_counts(self) -> AllocatorCounts | None:
        if not self.is_started():
            return AllocatorCounts(0, 0, 0)
        if torch.cuda.get_allocator_backend() != "native":
            return None
        stats = torch.cuda.memory_stats_as_nested_dict(self.index)
        return AllocatorCounts(
            stats["num_device_alloc"], stats["num_device_free"], stats["num_alloc_retries"]
        )

    @functools.cached_property
    def _card(self) -> Card | None:
        return Card.find(self.gpu.uuid)

    def card(self) -> Card | None:
        # Starting NVML wakes the driver, which is part of what a cold start measures.
        return self._card if self.is_started() else None

    def gate(self) -> Gate:
        self.start()
        torch.cuda._sleep(1)  # loaded now: behind the gate, loading would block
        return Gate(self.index)
