"""Clocks that move in steps: finding the step, and estimating a time below it.

CUDA events step by 32 ns on Hopper, and by 1,024 ns on the V100 and the 3090. A call that lies 0.3 of the way
from one tick to the next reads the higher one in 30% of its runs, so many readings hold what one does not.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Readings = NDArray[np.number[Any]]

# A finer tick than this is lost in a call's own scatter, and the plain median serves.
_COARSE_NS = 16
# A gap between two readings is a whole number of ticks if it is within this share of a tick of one.
_SLACK = 1 / 8
_LEAST_SINGLE_STEPS = 3
_FITTING_SHARE = 0.95
# The longest readings are stalls, which lie too far apart to tell anything.
_KEPT_SHARE = 0.9


def tick_of(readings: Readings) -> float | None:
    """The largest step that the gaps between readings are made of. The calls must have had many lengths."""
    gaps = np.diff(np.unique(readings[readings <= np.quantile(readings, _KEPT_SHARE)]))
    for step in np.unique(gaps)[::-1]:
        steps = np.round(gaps / step)
        fits = np.abs(gaps - steps * step) <= _SLACK * step
        # The readings of one tick lie close together. Otherwise a fine clock's tiny gaps would fit any large step.
        widths = np.bincount(np.cumsum(steps > 0), weights=gaps * (fits & (steps == 0)))
        is_grid = fits.mean() >= _FITTING_SHARE and widths.max() <= 2 * _SLACK * step
        if is_grid and np.count_nonzero(steps == 1) >= _LEAST_SINGLE_STEPS:
            return float(round(gaps.sum() / steps.sum()))
    return None


def median_on(readings: Readings, tick_ns: float | None) -> float:
    """On a coarse clock, Parzen's mid-distribution median: the mean where two ticks occur, and blind to stalls."""
    ordered = np.sort(readings)
    middle = float(ordered[len(readings) // 2])
    if not tick_ns or tick_ns <= _COARSE_NS:
        return (middle + float(ordered[(len(readings) - 1) // 2])) / 2
    steps = np.clip(np.round((readings - middle) / tick_ns), -2, 2).astype(np.intp)
    counts = np.bincount(steps + 2, minlength=5)
    # For each of five ticks around the middle one: the readings below it, and half of its own.
    ranks = np.cumsum(counts) - counts / 2
    offset = np.interp(len(readings) / 2, ranks[1:4], (-1, 0, 1))
    return max(0.0, float(readings[steps == 0].mean() + offset * tick_ns))


def resolution_ns(readings: Readings, tick_ns: float) -> float:
    """The standard error that the tick alone leaves in the estimate.

    Readings that all fall on one tick say nothing of where in it the time lies: the calls may start in step
    with the clock.
    """
    if tick_ns <= _COARSE_NS or np.ptp(np.quantile(readings, (0.01, 0.99))) < tick_ns / 2:
        return tick_ns / 2
    return float(tick_ns / 2 / np.sqrt(len(readings)))
