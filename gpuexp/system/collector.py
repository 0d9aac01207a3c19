"""Python's garbage collector."""

import contextlib
import functools
import gc
import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

# Nobody empties the log in a process that the program has forked.
_MOST_ENTRIES = 2**15


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Holds off garbage collection, which would take half of the time while a trace's many small objects are built."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Collections:
    """Logs each collection's start and end, with no Python code of its own.

    A signal that arrives during a collection is handled in the next Python code to run. If that were a callback of the
    collector's, whatever the handler raises would be printed and dropped, Ctrl-C included.
    """

    def __init__(self) -> None:
        # A time and the collector's details: for a start, then for its end, and so on.
        self.log = deque[tuple[int, Any]](maxlen=_MOST_ENTRIES)
        details: dict[str, dict[str, int]] = {}
        entries = zip(
            iter(time.perf_counter_ns, None), map(details.get, itertools.repeat("start")), strict=False
        )
        # The callback is `getattr(phases, phase, info)`, and reading either attribute appends an entry.
        append = property(functools.partial(next, map(self.log.append, entries)))
        phases = type("Phases", (), {"start": append, "stop": append})()
        self._callbacks: list[Any] = [details.__setitem__, functools.partial(getattr, phases)]
        gc.callbacks.extend(self._callbacks)

    def take(self) -> tuple[int, int]:
        """The time in the collections that have ended since the last call, and the oldest generation among them."""
        log, total_ns, oldest = self.log, 0, 0
        while len(log) > 1:
            (start_ns, details), (stop_ns, same) = log.popleft(), log[0]
            if same is details:
                log.popleft()
                total_ns, oldest = total_ns + stop_ns - start_ns, max(oldest, details["generation"])
        return total_ns, oldest

    def close(self) -> None:
        gc.callbacks[:] = (each for each in gc.callbacks if each not in self._callbacks)
