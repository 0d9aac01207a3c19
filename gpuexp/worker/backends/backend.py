"""What the rest of a worker may ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gpuexp.model.turns import Memory
from gpuexp.system import host
from gpuexp.system.nvml import Card
from gpuexp.worker.backends.gate import Gate, GateUnavailable

Call = Callable[[], Any]


class AllocatorCounts(NamedTuple):
    mallocs: int
    frees: int
    retries: int


class Backend(ABC):
    """A kind of device. The defaults are those of one whose calls finish before they return."""

    torch_device: torch.device
    # Waits for the whole device; None where there is no queue. An attribute, since the timed region calls it.
    sync: Call | None = None

    def drain(self) -> None:
        if self.sync:
            self.sync()

    def start(self) -> None:
        """Pays the device's one-time cost now, and not in the first call that uses it."""
        return

    def is_started(self) -> bool:
        return True

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def check_current(self) -> None:
        """Raises if the user's code has made another device the current one."""
        return

    def is_busy(self) -> bool:
        return False

    @abstractmethod
    def cache_bytes(self) -> int:
        """The size of the last-level cache."""

    @abstractmethod
    def flush_cache(self) -> None: ...

    def allocator_counts(self) -> AllocatorCounts | None:
        return None

    def allocated_bytes(self) -> int | None:
        return None

    def memory(self) -> Memory:
        return Memory(host.peak_bytes())

    def card(self) -> Card | None:
        return None

    def gate(self) -> Gate:
        raise GateUnavailable("this device has no stream")

    # The planner skips the points that would need these on a device without a queue.

    def queue_backlog(self, seconds: float) -> None:
        raise NotImplementedError

    def queue_spin(self, cycles: int) -> None:
        raise NotImplementedError

    def leave_mark(self) -> None:
        """A call into the device's runtime that does nothing, and that a profiler records."""
        return

    def replayed(self, call: Call) -> Call:
        """Records the call's device work once, and returns a function that issues it again."""
        raise NotImplementedError
