"""Detects state that leaks between points in one process, and notes which imports are worth preloading."""

import sys
import time
from collections.abc import Collection

from gpuexp.model.point import Point
from gpuexp.model.processes import Preload
from gpuexp.worker import imports
from gpuexp.worker.subject import footprint, process_state

# Libraries are loaded ahead of later workers if the setups that imported them took this long.
_WORTH_PRELOADING_S = 0.25


class Guard:
    """Checks at run time that the points which the plan has put into one process really leave its state alone."""

    def __init__(self, points: Collection[Point]) -> None:
        self._is_harmless = all(point.is_harmless for point in points)
        self._start = self._expected = self._read()
        # A group holds harmless code, or the same code on several inputs. A resumed run of format 1 can mix any code.
        self._is_same_code = not self._is_harmless and len({point.sharing_key for point in points}) == 1
        self._first: int | None = None

    def _read(self) -> footprint.Footprint:
        return footprint.Footprint((), (process_state.found(),)) if self._is_harmless else footprint.taken()

    def allows(self, index: int | None) -> bool:
        """Whether the process is still as expected, after this point's code has run.

        Where all points run the same code, the settings that the first one changes become the expected ones.
        It may not leave threads, children or the like behind (`Footprint.lasting`).
        """
        now = self._read()
        self._first = index if self._first is None else self._first
        if self._is_same_code and index == self._first and now.lasting == self._start.lasting:
            self._expected = now
        return now == self._expected


class SetupImports:
    """Notes the libraries that setups import, and none that a call does: those belong to the first call's time."""

    def __init__(self) -> None:
        self._modules: list[str] = []
        self._seconds, self._state = 0.0, ""

    def __enter__(self) -> None:
        self._before, self._begun = set(sys.modules), time.perf_counter()

    def __exit__(self, *error: object) -> None:
        if len(sys.modules) > len(self._before) + 1:  # every setup adds one module, for its own names
            self._seconds += time.perf_counter() - self._begun
            self._modules += imports.libraries_among(
                name for name in list(sys.modules) if name not in self._before
            )
            self._state = footprint.settings_digest()

    def preload(self) -> Preload | None:
        is_worth_it = self._modules and self._seconds > _WORTH_PRELOADING_S
        return Preload(modules=tuple(self._modules), state=self._state) if is_worth_it else None
