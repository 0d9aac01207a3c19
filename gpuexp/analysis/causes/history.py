"""What came before the call: a pause, other code, a long load."""

import math
from dataclasses import dataclass

import numpy as np

from gpuexp.analysis.causes.cause import ENOUGH, Basis, Cause, Difference, Support
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.symptoms.kinds import Pause
from gpuexp.model.samples import CARD_LIMITS, Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats

# A GPU's clock has fallen if it is under this share of its highest reading. Boost clocks wander by less.
_FALLEN_SHARE = 0.9
# Cold caches have cost short calls up to about 0.25 ms. This leaves room for slower CPUs and for thread pools.
_MOST_COLD_NS, _MOST_COLD_FACTOR = 1_000_000, 5


@dataclass(frozen=True)
class LowClock:
    name: str
    mhz: float
    full_mhz: float
    # NVML's reasons, as a mask.
    limits: int = 0


@dataclass(frozen=True)
class ColdCpu:
    # On a GPU: the share of the extra time that passes before the launch returns.
    in_call_share: float | None


@dataclass(frozen=True)
class Neighbors:
    pass


def _fallen_clock(series: Series, calls: Indices) -> LowClock | None:
    for name, column in (("SM", Sample.sm_clock_mhz), ("memory", Sample.memory_clock_mhz)):
        mhz = stats.median(stats.known(series.at(column, calls)))
        if not math.isnan(mhz) and mhz < _FALLEN_SHARE * (full_mhz := float(np.nanmax(series[column]))):
            return LowClock(name, mhz, full_mhz)
    return None


def _may_be_on_the_gpu(series: Series, pause: Pause) -> bool:
    """Whether the extra time passes after the call returns, or the call holds the GPU's time itself."""
    result = series.result
    # A closing sync that takes no longer than an empty one shows that the call has waited for the GPU.
    has_waited = series.point.closing_sync and pause.usual_wait_ns < 2 * result.hardware.floor_ns.get(
        "wall", 0
    )
    holds_gpu_time = result.blocks or (result.device.reason is not None and has_waited)
    return series.point.on_gpu and (pause.in_call_ns < ENOUGH * pause.excess_ns or holds_gpu_time)


def _gpu_slowed_down(series: Series, pause: Pause) -> Support | None:
    clock = _fallen_clock(series, pause.slow)
    return Support(pause.excess_ns, clock) if clock and _may_be_on_the_gpu(series, pause) else None


def _cpu_went_cold(series: Series, pause: Pause) -> Support | None:
    if (
        _may_be_on_the_gpu(series, pause)
        or pause.in_call_ns > _MOST_COLD_NS + _MOST_COLD_FACTOR * pause.usual_ns
    ):
        return None
    share = min(1, pause.in_call_ns / pause.excess_ns)
    return Support(share * pause.excess_ns, ColdCpu(share if series.point.on_gpu else None))


IDLE_DEVICE = Cause(
    "idle_device",
    Basis.STATE,
    "The GPU lowered its clocks during the pause.",
    "Keep some work on the GPU between requests, or have an administrator lock its clocks.",
    pause=_gpu_slowed_down,
    control=lambda result: ["gap=0"],
)
IDLE_HOST = Cause(
    "idle_host",
    Basis.NONE,
    "The CPU is slow after a pause, typically because its caches have gone cold. No counter shows that.",
    "Expect this after any pause, or make a throwaway call just before the real one.",
    pause=_cpu_went_cold,
    control=lambda result: ["gap=0"],
)


def _only_its_neighbors_differ(found: Difference) -> Support | None:
    has_neighbors = found.points[0].before or found.points[0].after
    return (
        Support(found.excess_ns, Neighbors())
        if found.is_of_neighbors and has_neighbors and found.pair.axis
        else None
    )


NEIGHBOR = Cause(
    "neighbor",
    Basis.STATE,
    "The untimed code around the call changes its time.",
    "Time it among the code that really surrounds it. Timed by itself in a loop, it looks faster than it is.",
    difference=_only_its_neighbors_differ,
    symptom_of=("queued_work", "allocator", "page_faults", "gpu_throttle"),
    control=lambda result: [f"{hook}=" for hook in ("before", "after") if result.point[hook]],
)


def limits_at(series: Series, calls: Indices) -> int:
    """The power and heat limits that held the GPU's clock down in any of these calls, as NVML's mask."""
    masks = series.count_at(Sample.throttle_reasons, calls).astype(np.int64)
    return int(np.bitwise_or.reduce(masks)) & sum(CARD_LIMITS)


def _throttled(series: Series, calls: Indices) -> LowClock:
    mhz = series.settled(Sample.sm_clock_mhz, calls)
    full_mhz = float(np.nan_to_num(series[Sample.sm_clock_mhz]).max())
    return LowClock("SM", mhz, full_mhz, limits_at(series, calls))


def _lost_to_the_clock(series: Series, calls: Indices) -> Floats:
    """Few calls have a reading, so each is taken to have run at the clock that was read next."""
    if not limits_at(series, calls):
        return np.zeros(len(calls))
    read = np.flatnonzero(~np.isnan(series[Sample.sm_clock_mhz]))
    mhz = series.at(Sample.sm_clock_mhz, read[np.searchsorted(read, calls).clip(max=len(read) - 1)])
    waited_ns = series.at(Sample.wall_ns, calls) - series.at(Sample.call_ns, calls)
    return waited_ns * (1 - mhz / series.at(Sample.sm_clock_mhz, read).max())


def _runs_at_a_lower_clock(found: Difference) -> Support | None:
    slow, fast = found.slow, found.fast
    lost_ns = (fast.sm_clock_mhz / slow.sm_clock_mhz - 1) * fast.result.wall_ns
    is_one_gpu = slow.result.hardware.gpu_name == fast.result.hardware.gpu_name
    if slow.gpu_limits and is_one_gpu and lost_ns >= ENOUGH * found.excess_ns:
        return Support(lost_ns, LowClock("SM", slow.sm_clock_mhz, fast.sm_clock_mhz, slow.gpu_limits))
    return None


def _throttled_throughout(series: Series) -> Support | None:
    if not series.typical(Sample.throttle_reasons) > 0:
        return None
    clock, result = _throttled(series, series.steady), series.result
    waited_ns = result.wall_ns - result.call_ns
    if clock.limits and clock.mhz < _FALLEN_SHARE * clock.full_mhz and waited_ns > result.wall_ns / 2:
        return Support(waited_ns * (1 - clock.mhz / clock.full_mhz), clock)
    return None


GPU_THROTTLE = Cause(
    "gpu_throttle",
    Basis.STATE,
    "The GPU lowered its clock to stay within its power or heat limit.",
    "Check the cooling and the power limit. A short benchmark overstates what this GPU sustains.",
    "running at a lowered GPU clock",
    time_in=_lost_to_the_clock,
    details=_throttled,
    least_share=0.25,
    level=_throttled_throughout,
    difference=_runs_at_a_lower_clock,
    control=lambda result: ["gap=100ms"],
)
DRIFT = Cause(
    "drift",
    Basis.NONE,
    "The time changes for good as the calls go on, and no counter changes with it.",
    "If it rises, look for a list, a cache or hooks that grow with each call. "
    "If it falls, look for a cache that fills, or other load that has ended.",
    drift=lambda series, drift: Support(drift.excess_ns),
)
