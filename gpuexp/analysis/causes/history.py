"""What came before the call: a pause, a neighbour, a long load."""

import math

import numpy as np

from gpuexp.analysis import thresholds
from gpuexp.analysis.causes.rule import Cause, Observation
from gpuexp.analysis.compare import ratios
from gpuexp.analysis.compare.pairing import Pairing
from gpuexp.analysis.detect import GapCost, Shift
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.words import listed, time_text
from gpuexp.model.samples import CARD_LIMITS, Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats


def lowered_clock(series: Series) -> str | None:
    """How the card's clocks fell over the gap: '' if they did not, None if they were not read."""
    readings = []
    for name, column in (("SM", Sample.sm_clock_mhz), ("memory", Sample.memory_clock_mhz)):
        rested = stats.median(stats.known(series.at(column, series.after_gap)))
        if not math.isnan(rested):
            full = np.nanmax(series[column])
            readings.append(
                f"the {name} clock fell from {full:.0f} to {rested:.0f} MHz"
                if rested < thresholds.FALLEN_CLOCK_SHARE * full
                else ""
            )
    return " and ".join(filter(None, readings)) if readings else None


def _call_holds_device_time(series: Series, cost: GapCost) -> bool:
    result = series.result
    never_waits = cost.hot_wait_ns < thresholds.NO_WAIT_FLOORS * result.hardware.floor_ns.get("wall", 0)
    return result.blocks or (result.device.reason is not None and never_waits and series.closes_drained)


def _idle_device(series: Series, cost: GapCost) -> str | None:
    fell = lowered_clock(series)
    on_device = cost.in_call_ns < cost.excess_ns * thresholds.COVERED_SHARE or _call_holds_device_time(
        series, cost
    )
    return f"Over the gap {fell}." if fell and on_device else None


def _beyond_cold_caches(series: Series, cost: GapCost) -> str | None:
    waited_ns = stats.median(series.count_at(Sample.pool_runqueue_ns, series.after_gap))
    if waited_ns > max(cost.excess_ns * thresholds.POOL_WAIT_SHARE, thresholds.POOL_WAIT_NS):
        return "Other threads had to wait for a CPU, which covers only part of it."
    if cost.in_call_ns > thresholds.MOST_COLD_NS + thresholds.MOST_COLD_FACTOR * cost.hot_ns:
        return "That is more than cold caches cost, and no evidence covers it."
    return None


def why_not_idle(series: Series, cost: GapCost) -> str:
    clocks = {None: "were not read", "": "did not fall"}.get(lowered_clock(series), "fell")
    on_device = f"The GPU's clocks {clocks}, and the call's time is not the host's alone."
    return _beyond_cold_caches(series, cost) or on_device


def _idle_host(series: Series, cost: GapCost) -> str | None:
    if _beyond_cold_caches(series, cost):
        return None
    if not series.point.on_gpu:
        return "No GPU is involved, and no counter covers it."
    if cost.in_call_ns < cost.excess_ns * thresholds.COVERED_SHARE or _call_holds_device_time(series, cost):
        return None
    clocks = ", and the GPU's clocks did not fall" if lowered_clock(series) == "" else ""
    return f"{min(1, cost.in_call_ns / cost.excess_ns):.0%} of the excess passes before the launch returns{clocks}."


IDLE_DEVICE = Cause(
    "idle_device",
    "The GPU lowered its clocks during the pause.",
    "Keep some work on the card between requests, or have an administrator lock its clocks.",
    check=lambda series: ["gap=0"],
    gap=_idle_device,
)

IDLE_HOST = Cause(
    "idle_host",
    "The CPU is slow after a pause, typically because its caches and predictors have gone cold.",
    "Expect this latency after any pause, or make a throwaway call just before the real one.",
    check=lambda series: ["gap=0"],
    gap=_idle_host,
)


def _neighbor(series: Series) -> Observation | None:
    point, result = series.point, series.result
    twin = series.twin(before=None, after=None) if point.before or point.after else None
    if not twin or not twin.wall.geomean_ns or not result.wall.geomean_ns:
        return None
    if not series.opens_drained and series.typical(Sample.busy_at_start) != 0:
        return None
    pairing = Pairing(series.run, "wall")
    for each in filter(None, (series, series.in_group(twin))):
        pairing.see(each.result, each.samples)
    estimate = pairing.estimate(twin, result)
    ((low, high),) = ratios.intervals([estimate])
    if ratios.verdict(estimate, low, high, thresholds.NEIGHBOR_SHARE) != "slower":
        return None
    ratio = math.exp(estimate.log_ratio)
    evidence = f"Between its untimed neighbours the call takes {ratio:.3f} times as long as alone ({low:.3f} to {high:.3f})."
    if result.device.median_ns and twin.device.median_ns:
        evidence += f" Its device time goes from {time_text(twin.device.median_ns)} to {time_text(result.device.median_ns)}."
    return Observation(evidence, result.wall_ns * (1 - 1 / ratio), len(series.steady), baseline=twin)


NEIGHBOR = Cause(
    "neighbor",
    "The untimed code around the call changes its time.",
    "Time the op among its real neighbours: a loop of the op alone flatters it.",
    check=lambda series: [f"{hook}=" for hook in ("before", "after") if series.point[hook]],
    level=_neighbor,
)


def limits_at(series: Series, calls: Indices) -> str:
    masks = np.unique(series.count_at(Sample.throttle_reasons, calls).astype(np.int64))
    return " and ".join(dict.fromkeys(name for bit, name in CARD_LIMITS.items() if (masks & bit).any()))


def _slowed_by_clock(series: Series, calls: Indices, excess_ns: Floats) -> Floats:
    limited = (series.count_at(Sample.throttle_reasons, calls).astype(np.int64) & sum(CARD_LIMITS)) != 0
    if not limited.any():
        return np.zeros(len(calls))
    slowdown = np.nan_to_num(1 - series.at(Sample.sm_clock_mhz, calls) / series.typical(Sample.sm_clock_mhz))
    return limited * slowdown * (series.at(Sample.wall_ns, calls) - series.at(Sample.call_ns, calls))


def _throttled_later(series: Series, shift: Shift) -> str | None:
    early, late = (
        stats.median(stats.known(series.at(Sample.sm_clock_mhz, calls)))
        for calls in (shift.early, shift.late)
    )
    limits = limits_at(series, shift.late)
    if (
        not limits
        or not early / late - 1 > (shift.late_ns / shift.early_ns - 1) * thresholds.COVERED_SHARE > 0
    ):
        return None
    return f"The SM clock fell from {early:.0f} to {late:.0f} MHz, for {limits}."


def _throttled_throughout(series: Series) -> Observation | None:
    clocks = series[Sample.sm_clock_mhz]
    if not series.typical(Sample.throttle_reasons) > 0 or np.isnan(clocks).all():
        return None
    full, held = float(np.nanmax(clocks)), series.settled(Sample.sm_clock_mhz)
    limits, result = limits_at(series, series.steady), series.result
    waited_ns = result.wall_ns - result.call_ns
    if not limits or not held < thresholds.FALLEN_CLOCK_SHARE * full or waited_ns < result.wall_ns / 2:
        return None
    evidence = f"The SM clock is held at {held:.0f} MHz, down from {full:.0f}, for {limits}."
    return Observation(evidence, waited_ns * (1 - held / full), len(series.steady))


GPU_THROTTLE = Cause(
    "gpu_throttle",
    "The GPU lowered its clocks to stay within its power or heat limit.",
    "Check the cooling and the power limit. Short runs overstate what this card sustains.",
    check=lambda series: ["gap=100ms"],
    covers=_slowed_by_clock,
    held=lambda series, calls: f"ran at a lowered SM clock, for {limits_at(series, calls)}",
    level=_throttled_throughout,
    shift=_throttled_later,
)


def _what_grew(series: Series, shift: Shift) -> str:
    growths = series.account.traced.growths if series.account and shift.late_ns > shift.early_ns else []
    texts = [
        f"`{each.name}` went from a size of {each.early:,} to {each.late:,}"
        + f" ({each.others:,} more like it grew too)" * bool(each.others)
        for each in growths
    ]
    return f"Meanwhile {listed(texts)}." if texts else "No counter changes with it."


DRIFT = Cause(
    "drift",
    "The time changes for good as the calls go on, in the same way in nearly every process.",
    "If it rises, look for state that grows with each call; if it falls, for a late warm-up or other load that ended.",
    shift=_what_grew,
)
