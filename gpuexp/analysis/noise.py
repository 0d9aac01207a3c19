"""The one test of whether a ratio of two times is beyond noise. A process counts as one observation."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpuexp.store import stats
from gpuexp.store.stats import Floats

Verdict = Literal["same", "faster", "slower", "inconclusive"]

ALPHA = 0.05
# With fewer processes, their spread is itself a guess.
VERDICT_PROCESSES = 3
# An interval whose ends are this far apart says less than the processes' own times do.
WIDE_FACTOR = 3
# This many degrees of freedom make Student's distribution the normal one.
MANY_DEGREES = 1e6
# A ratio from too few processes for a verdict is still worth explaining, from this factor beyond the threshold.
_OBVIOUS_FACTOR = 2
_MOST_PROCESSES = 1000


@dataclass(frozen=True)
class Estimate:
    """The logarithm of a ratio, and its standard error."""

    log_ratio: float
    # NaN where a side has one process.
    error: float
    degrees: float
    processes: int
    paired: bool = False
    # Whether its error comes from the rounds of one process.
    of_rounds: bool = False
    # Whether it is taken over the rounds without page faults alone.
    without_faults: bool = False
    # For paired rounds: the baseline's time in those that the ratio is taken over.
    baseline_ns: float | None = None

    @classmethod
    def of(cls, logs: Floats, least_error: float = 0) -> "Estimate":
        """Estimates the ratio from each process's own log ratio."""
        count = len(logs)
        error = max(float(logs.std(ddof=1)) / math.sqrt(count), least_error) if count > 1 else math.nan
        return cls(float(logs.mean()), error, max(1, count - 1), count, paired=True)

    @property
    def has_enough_processes(self) -> bool:
        return self.processes >= VERDICT_PROCESSES or self.of_rounds

    def after_stopping(self) -> "Estimate":
        """Widened, for processes whose number `precision` has chosen."""
        return replace(self, error=stats.after_stopping(self.error, self.degrees))


@dataclass(frozen=True)
class Ratio:
    """An estimate with its confidence interval, judged against the least difference that counts."""

    estimate: Estimate
    low: float | None
    high: float | None
    threshold: float

    @property
    def value(self) -> float:
        return math.exp(self.estimate.log_ratio)

    @property
    def verdict(self) -> Verdict:
        if self.low is None or self.high is None or not self.estimate.has_enough_processes:
            return "inconclusive"
        if self.low >= 1 - self.threshold and self.high <= 1 + self.threshold:
            return "same"
        if self.low > 1 and self.value > 1 + self.threshold:
            return "slower"
        return "faster" if self.high < 1 and self.value < 1 - self.threshold else "inconclusive"

    @property
    def stands_out(self) -> bool:
        """Whether it is something to explain."""
        if self.estimate.has_enough_processes:
            return self.verdict in ("faster", "slower")
        is_clear = (self.low or 0) > 1 + self.threshold or (self.high or math.inf) < 1 - self.threshold
        return is_clear or max(self.value, 1 / self.value) > _OBVIOUS_FACTOR * (1 + self.threshold)


def _level(p_values: Floats) -> float:
    """Benjamini and Hochberg's procedure finds R among m, and leaves each the level 0.05 R / m."""
    known = np.sort(stats.known(p_values))
    tests = max(1, len(known))
    passing = np.flatnonzero(known <= ALPHA * np.arange(1, len(known) + 1) / tests)
    return ALPHA * (int(passing[-1]) + 1 if len(passing) else 1) / tests


def judge(estimates: Sequence[Estimate], threshold: float) -> list[Ratio]:
    """One estimate gets a 95% interval. Many get wider ones: where nothing differs, any false verdict has a 5% chance.

    Those that lie within the threshold are a family of their own. Otherwise a table would find it the harder to say
    `same`, the more of its points are.
    """
    from scipy.special import stdtr, stdtrit

    centers, errors, degrees = (
        np.array([getattr(each, name) for each in estimates], dtype=float)
        for name in ("log_ratio", "error", "degrees")
    )

    def chance_of(distances: Floats) -> Floats:
        return np.asarray(2 * stdtr(degrees, -distances / np.maximum(errors, 1e-12)))

    alpha = np.full(len(centers), _level(chance_of(np.abs(centers))))
    if threshold:
        outside = chance_of(np.minimum(math.log1p(threshold) - centers, centers - math.log1p(-threshold)))
        within = _level(outside)
        alpha = np.where(outside <= within, np.maximum(alpha, within), alpha)
    factors = np.exp(np.minimum(stdtrit(degrees, 1 - alpha / 2) * errors, stats.WIDEST_MARGIN)).tolist()
    return [
        Ratio(each, None, None, threshold)
        if math.isnan(factor)
        else Ratio(each, math.exp(each.log_ratio) / factor, math.exp(each.log_ratio) * factor, threshold)
        for each, factor in zip(estimates, factors, strict=True)
    ]


def stands_out(slow_ns: Floats, usual_ns: Floats | float, threshold: float) -> bool:
    """Whether one set of calls differs from another, given each process's time for both."""
    logs = np.log(np.maximum(slow_ns, 1) / np.maximum(usual_ns, 1))
    return judge([Estimate.of(logs)], threshold)[0].stands_out


def processes_for(estimate: Estimate, margin: float, alpha: float = ALPHA) -> int:
    """How many processes would give an interval with this margin on the logarithm."""
    from scipy.special import stdtrit

    def is_enough(count: int) -> bool:
        error = estimate.error * math.sqrt(estimate.processes / count)
        return bool(stdtrit(count - 1, 1 - alpha / 2) * error <= margin)

    return 2 + bisect.bisect_left(range(2, _MOST_PROCESSES), True, key=is_enough)
