"""What passes between the parent and workers that are alive together, and take turns."""

import math
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
# Points whose costs are within this factor are paced alike.
_SIMILAR = 2
# What a process takes of a card beside torch's allocator, with room to spare.
CONTEXT_BYTES = 2**31


@dataclass(frozen=True)
class Memory:
    """What a worker has taken, and what it leaves to others."""

    # The most that it has held.
    host_bytes: int = 0
    device_bytes: int = 0
    # None where it has no device open.
    device_free_bytes: int | None = None


@dataclass(frozen=True)
class Paused:
    """A worker's turn is over. It waits for `Go`."""

    # Each point's cost for a warm call, with its untimed code. Only the first turn, which is the set-up, gives it.
    costs_s: dict[int, float] = field(default_factory=dict)
    memory: Memory = field(default_factory=Memory)
    # The CPU that its turn ended on.
    cpu: int | None = None


@dataclass(frozen=True)
class Go:
    # The costs to pace by, where they differ from the worker's own.
    costs_s: dict[int, float] = field(default_factory=dict)
    # Where the turn before this one ended. A shared machine's CPUs differ in speed, for seconds at a time.
    cpu: int | None = None


def evened(costs_s: dict[T, float]) -> dict[T, float]:
    """Points that are to be compared get similar costs made equal, or equal code would differ by its count of calls."""
    even, dearest_s = {}, math.inf
    for key, cost_s in sorted(costs_s.items(), key=lambda item: -item[1]):
        if _SIMILAR * cost_s < dearest_s:
            dearest_s = cost_s
        even[key] = dearest_s
    return even
