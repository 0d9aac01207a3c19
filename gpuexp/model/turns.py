"""What passes between the parent and workers that are alive together, and take turns."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

T = TypeVar("T")
# Points whose costs are within this factor are paced alike. Page faults alone can make one call seven times as dear.
_SIMILAR = 10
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


class Pace(NamedTuple):
    """What decides a point's number of calls."""

    # The cost of a warm call, with its untimed code.
    cost_s: float
    # The calls in each round of the first process, which later ones keep. None in that process.
    calls: int | None = None
    # Its gap in seconds and its burst. Points that differ in these are meant to differ in their counts.
    rhythm: tuple[float, int] = (0, 1)


@dataclass(frozen=True)
class Paused:
    """A worker's turn is over. It waits for `Go`."""

    # By point. Only the first turn, which is the set-up, gives these.
    paces: dict[int, Pace] = field(default_factory=dict)
    memory: Memory = field(default_factory=Memory)
    # The CPU that its turn ended on.
    cpu: int | None = None


@dataclass(frozen=True)
class Go:
    # By point: what to go by in place of the worker's own.
    paces: dict[int, Pace] = field(default_factory=dict)
    # Where the turn before this one ended. A shared machine's CPUs differ in speed, for seconds at a time.
    cpu: int | None = None


def evened(paces: dict[T, Pace]) -> dict[T, Pace]:
    """Gives one pace to compared points of similar cost.

    A short round has colder caches than a long one, so identical code would differ by its number of calls. The counts
    that are kept are evened too, or one stall in the first process would bias all the others.
    """
    groups: list[list[T]] = []
    for key in sorted(paces, key=lambda each: -paces[each].cost_s):
        if not groups or _SIMILAR * paces[key].cost_s < paces[groups[-1][0]].cost_s:
            groups.append([])
        groups[-1].append(key)
    even = {}
    for group in groups:
        for key in group:
            counts = (paces[each].calls for each in group if paces[each].rhythm == paces[key].rhythm)
            calls = min(filter(None, counts), default=None)
            even[key] = Pace(paces[group[0]].cost_s, calls, paces[key].rhythm)
    return even
