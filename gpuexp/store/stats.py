"""Statistics in which a process is one observation. Calls in a row are not independent, and nor are rounds."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuexp.model import ticks
from gpuexp.model.result import Timing

Floats = NDArray[np.floating[Any]]
# A margin on a logarithm beyond this would overflow.
WIDEST_MARGIN = 50


def median(values: Floats) -> float:
    """NaN for no values. Several times faster than np.median on the short arrays that most points have."""
    if not len(values):
        return math.nan
    ordered = np.sort(values)
    return (float(ordered[len(values) // 2]) + float(ordered[(len(values) - 1) // 2])) / 2


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def runs_of(keys: Floats) -> list[slice]:
    """The stretches over which `keys` does not change."""
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)] if len(keys) else []
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


@functools.cache
def _t_95(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def after_stopping(error: float, degrees: float) -> float:
    """Stopping once an interval is narrow picks spreads that are small by luck. benchmarks/stopping.py tests this."""
    return error * (1 + 1 / degrees)


def summarize(values: Floats, process: Floats, tick_ns: float | None, *, is_adaptive: bool = False) -> Timing:
    """Summarizes one clock's steady values. Processes that agree to the tick must not make the interval collapse."""
    middle, medians = (
        ticks.median_on(values, tick_ns),
        [ticks.median_on(values[run], tick_ns) for run in runs_of(process)],
    )
    resolution_ns = ticks.resolution_ns(values, tick_ns) if tick_ns else None
    if min(medians) <= 0:
        return Timing(middle, resolution_ns=resolution_ns)
    logs = np.log(medians)
    center = math.exp(logs.mean())
    if len(logs) < 2:
        return Timing(middle, geomean_ns=center, resolution_ns=resolution_ns)
    spread = float(logs.std(ddof=1))
    error = max(spread / math.sqrt(len(logs)), (resolution_ns or 0) / center)
    error = after_stopping(error, len(logs) - 1) if is_adaptive else error
    factor = math.exp(min(_t_95(len(logs) - 1) * error, WIDEST_MARGIN))
    return Timing(
        middle, min(middle, center / factor), max(middle, center * factor), center, spread, resolution_ns
    )
