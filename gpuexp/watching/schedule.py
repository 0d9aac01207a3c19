"""Decides which steps to trace: a few early ones, more if the pace changes, and one of a kind of slow step that recurs."""

import statistics
from collections import Counter, deque
from collections.abc import Hashable

from gpuexp.model.program import could_be_usual

_MOST_WINDOWS = 6
# A window opens at this border, and lasts for this many steps. The first of them only warms the profiler up.
FIRST_BORDER, _STEPS = 3, 3
# Long steps and busy ones get fewer.
_ENOUGH_NS, _ENOUGH_MOVES = 500_000_000, 100_000
# A script that only times things may print each pass, so one pass is traced, and later.
# Short passes wait until so many have gone by that the script surely prints a mean.
_TIMER_PASSES, _TIMER_BORDER, _SHORT_TIMER_BORDER, _SHORT_NS = 1, 10, 100, 200_000
# The pace is checked this many steps after a window, and then whenever the steps have doubled.
_FIRST_CHECK, _CHANGED_FACTOR = 30, 1.5
# A step is slow from this factor and this much more. Such steps are traced once this many have taken this share.
_SLOW_FACTOR, _SLOW_NS, _SLOW_STEPS, _SLOW_SHARE = 2, 10_000_000, 4, 0.1
# Slow steps that have no period are waited for if they are at most this far apart.
_MOST_APART = 6


class Schedule:
    def __init__(self, *, only_once: bool) -> None:
        """Ranks trace only their first steps, since they must all trace the same ones."""
        self._only_once = only_once
        self._windows = self._step = self._since_ns = 0
        self._borders, self._covered = Counter[Hashable](), set[Hashable]()
        self._context: Hashable = None
        self._recent_ns = deque[float](maxlen=_FIRST_CHECK - 1)
        self._begin_phase()
        # The steps at which the next or the present window opens and closes.
        self._window: range | None = None

    def _begin_phase(self) -> None:
        # The time and the moves of each traced step, and how many of those came before the present window.
        self._traced: list[tuple[float, int]] = []
        self._earlier = 0
        self._recent_ns.clear()
        self._slow: list[tuple[int, float]] = []
        self._total_ns = self._pace_ns = 0.0
        self._check_at = 0
        self._is_hunting = self._has_hunted = False

    @property
    def is_eager(self) -> bool:
        """Whether it has to see every step."""
        return self._window is not None or (
            self._context not in self._covered and self._windows < _MOST_WINDOWS
        )

    def resume(self, step: int, now_ns: int) -> None:
        self._step, self._since_ns = step, now_ns

    def opens(
        self, step: int, now_ns: int, context: Hashable, *, timed_ns: int | None, has_waited: bool
    ) -> bool:
        """Is asked at the end of an untraced step. Each context, such as each timed loop, gets a window of its own.

        `timed_ns` is given where the steps are only a timer's passes. `has_waited` says that the step may have waited
        for the GPU's work of earlier steps.
        """
        steps, span_ns, self._context = max(1, step - self._step), now_ns - self._since_ns, context
        only_timers = timed_ns is not None
        self.resume(step, now_ns)
        self._borders[context] += 1
        if self._windows >= _MOST_WINDOWS:
            return False
        self._recent_ns.append(span_ns / steps if timed_ns is None else timed_ns)
        if context not in self._covered:
            is_short = statistics.median(self._recent_ns) < _SHORT_NS
            first = (_SHORT_TIMER_BORDER if is_short else _TIMER_BORDER) if only_timers else FIRST_BORDER
            if self._borders[context] >= first:
                self._begin_phase()
                self._window = range(step, step + (_TIMER_PASSES if only_timers else _STEPS))
        elif not (self._window or self._only_once or only_timers):
            self._total_ns += span_ns
            # If the last look was several steps ago, only the last of them can have been slow.
            took_ns = span_ns - (steps - 1) * min(self._recent_ns)
            self._window = self._for_the_pace(step) or (
                None if has_waited else self._for_slow_steps(step, took_ns)
            )
        if is_due := self._window is not None and step >= self._window.start:
            self._windows, self._earlier = self._windows + 1, len(self._traced)
        return is_due

    def _for_the_pace(self, step: int) -> range | None:
        if step < self._check_at:
            return None
        usual_ns, before_ns = statistics.median(self._recent_ns), self._pace_ns
        self._check_at, self._pace_ns = 2 * step, usual_ns
        has_changed = before_ns and max(usual_ns / before_ns, before_ns / usual_ns) > _CHANGED_FACTOR
        has_usual = any(could_be_usual(took_ns, usual_ns, moves) for took_ns, moves in self._traced)
        return range(step, step + _STEPS) if has_changed or not has_usual else None

    def _for_slow_steps(self, step: int, took_ns: float) -> range | None:
        if took_ns < _SLOW_NS or self._has_hunted:
            return None
        usual_ns = statistics.median(self._recent_ns)
        if took_ns > _SLOW_FACTOR * usual_ns + _SLOW_NS:
            self._slow.append((step, took_ns - usual_ns))
        if len(self._slow) < _SLOW_STEPS or self._slow[-1][0] != step:
            return None
        if sum(each for _, each in self._slow) < _SLOW_SHARE * self._total_ns or self._has_slow(
            self._traced[1:]
        ):
            return None
        first, second, _ = (at for at, _ in self._slow[-3:])
        if step - first <= 2 * _MOST_APART:
            window = range(step, step + 2 * _MOST_APART)
        elif step - second == second - first:
            window = range(2 * step - second - 2, 2 * step - second)
        else:
            return None
        self._is_hunting = self._has_hunted = True
        return window

    def _has_slow(self, traced: list[tuple[float, int]]) -> bool:
        least_ns = min((took_ns for took_ns, _ in self._traced), default=0)
        return any(took_ns > least_ns + min(each for _, each in self._slow) / 2 for took_ns, _ in traced)

    def closes(self, step: int, now_ns: int, moves: int) -> bool:
        """Is asked at the end of a traced step, which has made this many moves from line to line."""
        self._traced.append((now_ns - self._since_ns, moves))
        self.resume(step, now_ns)
        own = self._traced[self._earlier :]
        took_ns, all_moves = map(sum, zip(*own, strict=True))
        if not self._window or step >= self._window.stop or all_moves > 3 * _ENOUGH_MOVES:
            return True
        if self._is_hunting:
            return self._has_slow(own[1:])
        return len(own) > 1 and (took_ns > _ENOUGH_NS or all_moves > _ENOUGH_MOVES)

    def closed(self, step: int, *, is_final: bool) -> None:
        """A window that was cut short ahead of its first step is tried again, unless that `is_final`."""
        if is_final or len(self._traced) > self._earlier:
            self._covered.add(self._context)
        self._borders[self._context] = 0
        self._window, self._is_hunting, self._check_at = None, False, max(self._check_at, step + _FIRST_CHECK)
