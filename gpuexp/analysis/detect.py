"""What stands out in a point's calls, before anything is said of why."""

import math
from dataclasses import dataclass

import numpy as np

from gpuexp.analysis import stats
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.stats import Floats
from gpuexp.analysis.words import time_text
from gpuexp.store.columns import COOL_CALLS, FIRST, READING_TOLL_NS, STEADY

LONG_FIRST_CALL_NS = 10_000_000
_LEAST_SPIKE_NS = 50_000
_BLOCK = 25
_COOLED_POSITIONS = 8


@dataclass(frozen=True)
class Stalls:
    calls: Indices
    excess_ns: Floats


def slow_first_calls(series: Series) -> Stalls | None:
    later = series.point["wall_median_ns"] if not series.point["gap_s"] else None
    later = later or stats.median(np.delete(series.wall, series.first))
    walls = series.wall[series.first]
    if math.isnan(later):  # the first call alone: only a cause with evidence of its own can be named
        return Stalls(series.first, walls) if len(walls) else None
    is_slow = walls - later > max(later, 200_000)
    # Of points that share a worker only the first pays for what they share, so one process can be enough.
    if 2 * is_slow.sum() <= len(walls):
        is_slow &= walls - later > LONG_FIRST_CALL_NS
    return Stalls(series.first[is_slow], walls[is_slow] - later) if is_slow.any() else None


def _local_medians(values: Floats) -> Floats:
    """For each value, the highest median of its block and the two beside it, so that a step is no spike."""
    size = max(_BLOCK, len(values) // 40)
    blocks = len(values) // size
    if blocks < 4:
        return np.full(len(values), stats.median(values))
    medians = np.sort(values[: blocks * size].reshape(blocks, size), axis=1)[:, size // 2]
    highest = medians.copy()
    highest[1:] = np.maximum(highest[1:], medians[:-1])
    highest[:-1] = np.maximum(highest[:-1], medians[1:])
    return np.repeat(highest, [size] * (blocks - 1) + [len(values) - size * (blocks - 1)])


def _lower_level(values: Floats) -> float | None:
    """Where calls keep switching between two levels, the median is no guide to what a call should take."""
    if len(values) < 20:
        return None
    low, high = np.sort(values)[[len(values) // 4, len(values) * 3 // 4]]
    if high < max(3 * low, low + _LEAST_SPIKE_NS):
        return None
    between = np.mean((values > 1.5 * low) & (values < high / 1.5))
    switches = np.count_nonzero(np.diff(values > (low + high) / 2))
    return float(low) if between < 0.15 and switches >= max(8, len(values) // 10) else None


def _spikes_among(series: Series, calls: Indices) -> tuple[Indices, Floats]:
    values = series.wall[calls]
    if low := _lower_level(values):
        excess, least = values - low, np.full(len(calls), max(low, _LEAST_SPIKE_NS))
    else:
        typical = _local_medians(values)
        excess = values - typical
        least = np.maximum(typical / 2, max(_LEAST_SPIKE_NS, 8 * stats.median(np.abs(excess))))
    # Warm-up calls are expected to be somewhat slow, and so are a round's first: other code has had the caches.
    rounds, is_cool = series.at("round", calls), series.at("phase", calls) != STEADY
    is_cool[:COOL_CALLS] = True
    is_cool[COOL_CALLS:] |= rounds[COOL_CALLS:] != rounds[:-COOL_CALLS]
    beyond_cool = excess > 1_000_000 + 2 * np.minimum(values - excess, 1_000_000)
    is_toll = excess < READING_TOLL_NS
    is_toll[1:] &= ~np.isnan(series.at("counters_span_ns", calls[:-1]))
    is_spike = (excess > least) & (~is_cool | beyond_cool) & ~is_toll
    return calls[is_spike], excess[is_spike]


def spikes(series: Series) -> Stalls:
    wall = series.wall
    is_ordinary = series["phase"] != FIRST
    # The calls just after a gap are slow and scattered as a rule, so each position is held to itself.
    cooled = range(min(series.point["burst"], _COOLED_POSITIONS) if series.point["gap_s"] else 0)
    by_position = [np.flatnonzero(series["position"] == position) for position in cooled]
    for calls in by_position:
        is_ordinary[calls] = False
    found: list[tuple[Indices, Floats]] = [(np.empty(0, np.intp), np.empty(0))]
    for calls in series.by_process(np.flatnonzero(is_ordinary)):
        if np.ptp(wall[calls]) > _LEAST_SPIKE_NS:
            found.append(_spikes_among(series, calls))
    for calls in by_position:
        typical_ns = stats.median(wall[calls])
        late = calls[wall[calls] > 3 * typical_ns + 1_000_000]
        found.append((late, wall[late] - typical_ns))
    calls, excess = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.argsort(calls)
    return Stalls(calls[order], excess[order])


def period(series: Series, calls: Indices) -> str | None:
    """'every 250 calls' or 'every 100 ms', if most stalls keep to one such interval."""
    same_process = np.diff(series.at("process", calls)) == 0
    best: tuple[float, str] | None = None
    for column in ("seq", "start_ns"):
        steps = np.diff(series.at(column, calls))[same_process]
        if len(steps) < 3:
            return None
        step = stats.median(steps)
        errors = np.abs(steps / step - 1)
        error = stats.median(errors)
        is_apart = column == "start_ns" or step > 1
        if is_apart and np.mean(errors < 0.1) >= 0.7 and (best is None or error < best[0]):
            best = error, f"every {step:,.0f} calls" if column == "seq" else f"every {time_text(step)}"
    return best[1] if best else None


@dataclass(frozen=True)
class Shift:
    """A lasting change in level, which nearly every process shows."""

    is_step: bool
    seq: int
    early: Indices
    late: Indices
    early_ns: float
    late_ns: float

    @property
    def lost_ns(self) -> float:
        return abs(self.late_ns - self.early_ns) * len(
            self.late if self.late_ns > self.early_ns else self.early
        )

    @property
    def text(self) -> str:
        levels = f"from {time_text(self.early_ns)} to {time_text(self.late_ns)}"
        return f"Calls step {levels} near call {self.seq:,}" if self.is_step else f"Calls drift {levels}"


def shift(series: Series) -> Shift | None:
    # With a gap, only calls at one place in their bursts are alike.
    alike = series.after_gap if series.point["gap_s"] else series.steady
    processes = [calls for calls in series.by_process(alike) if len(calls) >= 40]
    if not processes:
        return None
    blocks = min(20, min(map(len, processes)) // 5)
    cut = [calls[: len(calls) // blocks * blocks].reshape(blocks, -1) for calls in processes]
    logs = np.log(
        np.maximum([np.sort(series.wall[calls], axis=1)[:, calls.shape[1] // 2] for calls in cut], 1)
    )
    level = np.sort(logs - logs.mean(axis=1, keepdims=True), axis=0)[len(logs) // 2]
    # The split that leaves the least variance within its two sides.
    sizes = np.arange(1, blocks)
    gaps = (level.sum() - np.cumsum(level)[:-1]) / (blocks - sizes) - np.cumsum(level)[:-1] / sizes
    split = int(np.argmax(gaps**2 * sizes * (blocks - sizes))) + 1
    explained = gaps[split - 1] ** 2 * split * (blocks - split) / blocks / max(level.var() * blocks, 1e-12)
    is_step = abs(level[min(split + 1, blocks - 1)] - level[max(split - 2, 0)]) > 0.8 * abs(gaps[split - 1])
    before, after = (split, split) if is_step else (blocks // 5, blocks - blocks // 5)
    rising = logs * np.sign(gaps[split - 1])
    first, last = rising[:, :before], rising[:, after:]
    # A host's speed wanders by itself. With few processes to agree, only a large change counts.
    least = math.log(1.2 if len(logs) >= 5 else 1.4 if len(logs) >= 3 else 2.5)
    # It also comes back by itself, which a lasting change does not.
    lasts = np.mean(last[:, :, None] > first[:, None, :] + least / 2, axis=(1, 2)) >= 0.9
    if np.mean(lasts & (last.mean(axis=1) - first.mean(axis=1) > least)) < 0.8:
        return None
    if explained < (0.65 if is_step else 0.5):
        return None
    early, late = (
        np.concatenate([calls[part].ravel() for calls in cut]) for part in (slice(before), slice(after, None))
    )
    early_ns, late_ns = stats.median(series.wall[early]), stats.median(series.wall[late])
    seq = int(series.at("seq", cut[0][split, :1])[0])
    return Shift(is_step, seq, early, late, early_ns, late_ns) if abs(late_ns - early_ns) > 2000 else None


@dataclass(frozen=True)
class GapCost:
    cold_ns: float
    hot_ns: float
    # The part of the difference that passes before the call returns.
    in_call_ns: float
    hot_wait_ns: float

    @property
    def excess_ns(self) -> float:
        return self.cold_ns - self.hot_ns


def gap_cost(series: Series, drift: Shift | None) -> GapCost | None:
    if not len(series.after_gap):
        return None
    if twin := series.twin(gap=0.0) or series.twin(gap=0.0, wait="sleep"):
        hot_ns, hot_call_ns = twin["wall_median_ns"], twin["call_median_ns"]
    else:
        last = series["position"] == series.point["burst"] - 1
        hot = np.flatnonzero(
            last if series.point["burst"] > 1 else np.isnan(series["position"]) & (series["seq"] > 0)
        )
        hot_ns, hot_call_ns = (stats.median(series.at(clock, hot)) for clock in ("wall_ns", "call_ns"))
    cold_ns, cold_call_ns = (
        stats.median(series.at(clock, series.after_gap)) for clock in ("wall_ns", "call_ns")
    )
    agree = np.mean(series.process_medians(series.after_gap) > 1.1 * hot_ns) >= 0.8
    # The hot calls came earlier, so a level that moves by as much would pass for the gap's cost.
    moved_ns = abs(drift.late_ns - drift.early_ns) if drift and (twin or series.point["burst"] == 1) else 0
    if not agree or not cold_ns - hot_ns > max(2000, hot_ns / 4, moved_ns):
        return None
    return GapCost(cold_ns, hot_ns, cold_call_ns - hot_call_ns, hot_ns - hot_call_ns)
