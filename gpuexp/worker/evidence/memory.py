"""The most memory that some code holds, and which operators have taken it."""

import contextlib
import warnings
from collections import Counter
from typing import Any

import torch
from torch.autograd import profiler_legacy

_MOST_OPERATORS = 8
# The native class, since a `graph.replay` that the code has kept looks up only that one's method anew.
_GRAPH: Any = torch.cuda.CUDAGraph.__base__


class MemoryWatch:
    """Uses torch's older profiler, which starts in microseconds and leaves CUDA's alone."""

    def __init__(self, *, on_gpu: bool) -> None:
        self._on_gpu, self.is_on = on_gpu, False
        self.peak_bytes: int | None = None
        self.has_replayed = False
        self._replay: Any = getattr(_GRAPH, "replay", None)
        # What each outermost operator had allocated by then, less what it had freed itself.
        self.by_operator: dict[str, int] = {}

    def start(self) -> None:
        """Does nothing while the user's own profiler runs."""
        with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
            warnings.simplefilter("ignore")
            if not torch.autograd._profiler_enabled():
                torch.autograd._enable_profiler_legacy(profiler_legacy.profile(profile_memory=True).config())
                self.is_on = True
                _GRAPH.replay = lambda graph: self._see_replay(graph)

    def _see_replay(self, graph: torch.cuda.CUDAGraph) -> None:
        self.has_replayed = True
        self._replay(graph)

    def stop(self, _: object = None) -> None:
        if not self.is_on:
            return
        self.is_on, threads = False, torch.autograd._disable_profiler_legacy()
        _GRAPH.replay = self._replay
        changes = [change for events in threads for change in self._changes(events, threads[0][0])]
        held, taken, self.peak_bytes, at_peak = 0, Counter[str](), 0, 0
        changes.sort(key=lambda each: each[0])
        for at, (_, size, _) in enumerate(changes, 1):
            if (held := held + size) > self.peak_bytes:
                self.peak_bytes, at_peak = held, at
        for _, size, operator in changes[:at_peak]:
            taken[operator] += size
        self.by_operator = {
            name: size for name, size in taken.most_common(_MOST_OPERATORS) if name and size > 0
        }

    def _changes(self, events: list[Any], origin: Any) -> list[tuple[float, int, str]]:
        """Each allocation and release of one thread: its time, its bytes and its operator."""
        found, open_ranges = [], list[str]()
        for event in events:
            if (kind := event.kind()) == "push":
                open_ranges.append(event.name().removeprefix("autograd::engine::evaluate_function: "))
            elif kind == "pop":
                del open_ranges[-1:]
            elif size := event.cuda_memory_usage() if self._on_gpu else event.cpu_memory_usage():
                found.append((origin.cpu_elapsed_us(event), size, next(iter(open_ranges), "")))
        return found
