"""One class for each kind of device: how to wait for it, load it and read it."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch

from gpuexp.plan.point import gpu_index
from gpuexp.system.host import last_level_cache_bytes
from gpuexp.system.nvml import Card
from gpuexp.timing.gate import Gate
from gpuexp.timing.quickest_stream import QuickestStream


class Device(Protocol):
    torch_device: torch.device
    # Waits for the whole device. None where calls finish before they return.
    sync: Callable[[], Any] | None

    def start(self) -> None: ...
    def is_started(self) -> bool: ...
    def check_current(self) -> None: ...
    def is_busy(self) -> bool: ...
    def flush_cache(self) -> None: ...
    def queue_backlog(self, seconds: float) -> None: ...
    def allocator_counts(self) -> tuple[int, int, int] | None: ...
    def card(self) -> Card | None: ...
    def gate(self) -> Gate: ...
    def quickest_stream(self, gate: Gate) -> QuickestStream: ...


class Cpu:
    torch_device = torch.device("cpu")
    sync: Callable[[], Any] | None = None

    def start(self) -> None:
        pass

    def is_started(self) -> bool:
        return True

    def check_current(self) -> None:
        pass

    def is_busy(self) -> bool:
        return False

    @functools.cached_property
    def _filler(self) -> torch.Tensor:
        return torch.zeros(min(2 * (last_level_cache_bytes() or 2**25), 2**29), dtype=torch.uint8)

    def flush_cache(self) -> None:
        # An add, because a large fill is streamed past the cache and evicts nothing.
        self._filler.add_(1)

    def queue_backlog(self, seconds: float) -> None:
        raise NotImplementedError("the CPU has no queue")

    def allocator_counts(self) -> None:
        return None

    def card(self) -> None:
        return None

    def gate(self) -> Gate:
        raise NotImplementedError("the CPU has no stream")

    def quickest_stream(self, gate: Gate) -> QuickestStream:
        raise NotImplementedError("the CPU has no stream")


class Cuda:
    """Touches CUDA only once it is started, by `start` or by the point's own code."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.torch_device = torch.device("cuda", index)
        self.sync: Callable[[], Any] | None = self._sync_once_started
        if index:
            torch.cuda._lazy_call(lambda: torch.cuda.set_device(index))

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
    def _filler(self) -> torch.Tensor:
        size = 2 * torch.cuda.get_device_properties(self.index).L2_cache_size
        return torch.empty(size // 4, dtype=torch.int32, device=self.torch_device)

    def flush_cache(self) -> None:
        if self.is_started():
            self._filler.zero_()

    @functools.cached_property
    def _cycles_per_second(self) -> float:
        cycles = 4_000_000
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(5 * cycles)  # brings an idle card's clock up, and hides the next launch
        start.record()
        torch.cuda._sleep(cycles)
        stop.record()
        stop.synchronize()
        return cycles / (start.elapsed_time(stop) / 1000)

    def queue_backlog(self, seconds: float) -> None:
        torch.cuda._sleep(int(seconds * self._cycles_per_second))

    def allocator_counts(self) -> tuple[int, int, int] | None:
        if not self.is_started():
            return 0, 0, 0
        if torch.cuda.get_allocator_backend() != "native":
            return None
        stats = torch.cuda.memory_stats_as_nested_dict(self.index)
        return stats["num_device_alloc"], stats["num_device_free"], stats["num_alloc_retries"]

    @functools.cached_property
    def _card(self) -> Card | None:
        return Card.find(str(torch.cuda.get_device_properties(self.index).uuid))

    def card(self) -> Card | None:
        # Starting NVML wakes the driver, which is part of what a cold start measures.
        return self._card if self.is_started() else None

    def gate(self) -> Gate:
        self.start()
        torch.cuda._sleep(1)  # loaded now: behind the gate, loading would block
        return Gate(self.index)

    def quickest_stream(self, gate: Gate) -> QuickestStream:
        return QuickestStream(gate)


def open_device(name: str) -> Device:
    index = gpu_index(name)
    return Cpu() if index is None else Cuda(index)
