"""The kinds of symptom. None holds a point's samples, so all of a run's fit in memory."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuexp.analysis.series import Indices, Series
from gpuexp.model.finding import Symptom as Kind
from gpuexp.model.result import Fault, Result
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats

# A period needs this many intervals in one process, and this share of them within a tenth of their median.
_PERIOD_INTERVALS, _PERIOD_KEPT_SHARE = 3, 0.7
# A period in time needs this many calls from stall to stall. Stalls in a row only show their own length.
_PERIOD_CALLS = 4


@dataclass(frozen=True, eq=False)
class Symptom:
    """Something that costs `count` of a result's calls `excess_ns` each. A plain one is about every call."""

    result: Result
    kind: Kind
    excess_ns: float
    count: int

    @property
    def lost_ns(self) -> float:
        return self.excess_ns * self.count


@dataclass(frozen=True, eq=False)
class Stalls(Symptom):
    """Single slow calls: spikes, or the first calls of the processes."""

    calls: Indices
    # The extra time of each slow call.
    each_excess_ns: Floats
    wall_ns: Floats
    process: Floats
    seq: Floats
    start_ns: Floats
    # The calls that they are among.
    out_of: int

    @classmethod
    def of(cls, series: Series, kind: Kind, calls: Indices, excess_ns: Floats) -> "Stalls":
        columns = (
            series.at(each, calls) for each in (Sample.wall_ns, Sample.process, Sample.seq, Sample.start_ns)
        )
        wall_ns, process, seq, start_ns = columns
        out_of = len(series.first) if kind == "first_call" else len(series.wall) - len(series.first)
        mean_ns = float(excess_ns.mean()) if len(calls) else 0.0
        return cls(
            series.result,
            kind,
            mean_ns,
            len(calls),
            calls,
            excess_ns,
            wall_ns,
            process,
            seq,
            start_ns,
            out_of,
        )

    def only(self, mask: NDArray[np.bool_]) -> "Stalls":
        arrays: dict[str, Any] = {
            name: value[mask] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(
            self, excess_ns=float(self.each_excess_ns[mask].mean()), count=int(mask.sum()), **arrays
        )

    @property
    def usual_ns(self) -> float:
        """What these calls should have taken."""
        return stats.median(self.wall_ns - self.each_excess_ns)

    @property
    def processes(self) -> int:
        return len(np.unique(self.process))

    @cached_property
    def period(self) -> tuple[int, None] | tuple[None, float] | None:
        """The stalls' period, in calls or in nanoseconds, whichever they keep to more closely."""
        if np.unique(self.process, return_counts=True)[1].max() <= _PERIOD_INTERVALS:
            return None
        apart = [np.diff(each)[np.diff(self.process) == 0] for each in (self.seq, self.start_ns)]
        calls, time_ns = map(stats.median, apart)
        by_calls, by_time = (np.abs(each / stats.median(each) - 1) for each in apart)
        fits_calls = calls > 1 and np.mean(by_calls < 0.1) >= _PERIOD_KEPT_SHARE
        fits_time = calls >= _PERIOD_CALLS and np.mean(by_time < 0.1) >= _PERIOD_KEPT_SHARE
        if fits_calls and not (fits_time and stats.median(by_time) < stats.median(by_calls)):
            return round(calls), None
        return (None, time_ns) if fits_time else None


@dataclass(frozen=True, eq=False)
class TwoSets(Symptom):
    """One set of a point's calls is slower than another."""

    slow: Indices
    usual: Indices
    slow_ns: float
    usual_ns: float


@dataclass(frozen=True, eq=False)
class Pause(TwoSets):
    """The call after a pause is slower than one without."""

    # The part of the excess that passes before the call returns, and a usual call's wait for the GPU after that.
    in_call_ns: float
    usual_wait_ns: float
    # The point without a pause, if the usual time is that one's.
    twin: Result | None


@dataclass(frozen=True, eq=False)
class Drift(TwoSets):
    """The time changes for good, in nearly every process."""

    rises: bool
    # The call near which it jumps. None if it changes gradually.
    jump_at: int | None
    # Whether the times leave out the calls' waits for a CPU.
    is_without_waits: bool


@dataclass(frozen=True, eq=False)
class WrongResult(Symptom):
    fault: Fault
