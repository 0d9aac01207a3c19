"""The ratio of two points' times, its uncertainty, and the verdict on it."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpuexp.analysis import thresholds
from gpuexp.model import ticks
from gpuexp.model.result import Result
from gpuexp.model.samples import CLOCK_COLUMNS, CLOCKS, STEADY, Sample
from gpuexp.store import stats
from gpuexp.store.samples import Samples
from gpuexp.store.stats import Floats

Verdict = Literal["same", "faster", "slower", "inconclusive"]
# Of an interval.
Ends = tuple[float | None, float | None]
# So many degrees of freedom make Student's distribution the normal one.
MANY_DEGREES = 1e6
_MAD_TO_SIGMA, _MEDIAN_ERROR = 1.483, 1.253
_MOST_PROCESSES = 1000
# The upper end of a 99% interval.
_CLEARLY = 0.995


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

    def after_stopping(self) -> "Estimate":
        """For processes whose number `precision` has chosen."""
        return replace(self, error=stats.after_stopping(self.error, self.degrees))


def unpaired(baseline: Result, candidate: Result, clock: str, *, across_runs: bool) -> Estimate:
    return pooled([baseline], [candidate], clock, across_runs=across_runs)


def pooled(
    baseline: list[Result], candidate: list[Result], clock: str, *, across_runs: bool = True
) -> Estimate:
    """Welch's test on the per-process log medians. Each side has a result for each of its runs."""
    sides = (baseline, candidate)
    logs = [[math.log(each.time(clock).geomean_ns or math.nan) for each in side] for side in sides]
    log_ratio = sum(logs[1]) / len(logs[1]) - sum(logs[0]) / len(logs[0])
    assumed = [side for side in sides if len(side) < thresholds.POOLED_RUNS]
    if any(each.time(clock).spread is None for side in assumed for each in side):
        return Estimate(log_ratio, math.nan, 1, 1)
    pace = (
        _change_of_pace(baseline[0], candidate[0])
        if across_runs and len(assumed) == len(baseline + candidate)
        else None
    )
    variance, doubt = (
        (thresholds.PACE_WEIGHT * max(host_share(side[0], clock) for side in sides) * pace) ** 2
        if pace
        else 0,
        0.0,
    )
    for side, own in zip(sides, logs, strict=True):
        runs, degrees = len(side), float(sum(each.units - 1 for each in side))
        on_host = host_share(side[0], clock) if across_runs and runs < thresholds.POOLED_RUNS else 0.0
        lasting = on_host if pace is None else on_host * thresholds.LASTING_VARIANCE_SHARE
        seen = (
            sum(
                max(
                    (each.time(clock).spread or 0) ** 2 * (1 / each.units + lasting),
                    _resolution(each, clock) ** 2,
                )
                for each in side
            )
            / runs
        )
        unseen = (thresholds.DEVICE_NOISE + thresholds.HOST_NOISE * on_host) ** 2 * (
            across_runs and runs < thresholds.POOLED_RUNS
        )
        if runs > 1 and (between := statistics.variance(own)) > seen + unseen:
            seen, unseen, degrees = between, 0.0, runs - 1
        variance += (seen + unseen) / runs
        doubt += (seen / runs) ** 2 / max(degrees, 1)
    degrees = min(variance**2 / doubt, MANY_DEGREES) if doubt else MANY_DEGREES
    return Estimate(
        log_ratio, math.sqrt(variance), degrees, min(sum(each.units for each in side) for side in sides)
    )


def _change_of_pace(baseline: Result, candidate: Result) -> float | None:
    """How much slower the same kind of host ran the same loop, as a logarithm. That is chance, not the code."""
    ours, theirs = ((each.hardware.cpu_name, each.hardware.python_version) for each in (baseline, candidate))
    if ours == theirs and baseline.host_loop_ns and candidate.host_loop_ns:
        return math.log(candidate.host_loop_ns / baseline.host_loop_ns)
    return None


def host_share(result: Result, clock: str) -> float:
    if CLOCKS[clock].needs_gpu:
        return 0.0
    device_ns = result.own_ns if result.device.median_ns or result.bound != "host" else None
    # A blocking transfer has no device time, but it cannot have crossed the link faster than the ceiling.
    if not device_ns and result.crosses_link and result.ceiling_gbps and result.gbps and result.bytes:
        device_ns = result.bytes / result.ceiling_gbps
    return max(0.0, 1 - device_ns / result.wall_ns) if clock == "wall" and device_ns else 1.0


@dataclass(frozen=True)
class Rounds:
    """A result on one clock, with its median in each round."""

    result: Result
    # By company, process and round.
    medians_ns: dict[tuple[str, int, int], float]
    # Those in which half of the calls or more took page faults.
    faulting: frozenset[tuple[str, int, int]] = frozenset()


def rounds_of(result: Result, samples: Samples, clock: str) -> Rounds:
    """On a coarse clock a round has too few calls, so a process counts as one round."""
    values, tick_ns = samples[CLOCK_COLUMNS[clock]], result.hardware.tick_ns.get(clock)
    taken = (samples[Sample.phase] == STEADY) & ~np.isnan(values)
    values, process, rounds = values[taken], samples[Sample.process][taken], samples[Sample.round][taken]
    if (tick_ns or 0) > thresholds.PAIRED_TICK_NS:
        rounds = np.zeros_like(rounds)
    runs = stats.runs_of(process.astype(float) * (rounds.max(initial=0) + 1) + rounds)
    places = ((int(process[run.start]), int(rounds[run.start]), run) for run in runs)
    keyed = {(samples.group.company(at), at, turn): run for at, turn, run in places}
    medians = {key: ticks.median_on(values[run], tick_ns) for key, run in keyed.items()}
    faulted = samples[Sample.minor_faults][taken] > 0
    faulting = [key for key, run in keyed.items() if faulted[run].mean() >= 0.5] if faulted.any() else []
    return Rounds(result, {key: median for key, median in medians.items() if median > 0}, frozenset(faulting))


def paired(baseline: Rounds, candidate: Rounds, clock: str) -> Estimate | None:
    """Rounds are paired to cancel drift, and compared in the same state of the heap where that can be done.

    Whether a call faults its memory in again is often chance (see system/heap.py), and can hide any difference. So if
    enough processes have rounds in which neither side did, those decide. All rounds do if they tell a clearly
    different story, as when one side faults far more often.
    """
    from scipy.special import stdtrit

    keys = baseline.medians_ns.keys() & candidate.medians_ns.keys()
    if 2 * len({key[1] for key in keys}) <= min(baseline.result.processes, candidate.result.processes):
        return None
    whole, clean = _over(keys, baseline, candidate, clock), keys - baseline.faulting - candidate.faulting
    if clean == keys or len({key[1] for key in clean}) < thresholds.VERDICT_PROCESSES:
        return whole
    alike = _over(clean, baseline, candidate, clock)
    margin = stdtrit(whole.degrees, _CLEARLY) * math.hypot(whole.error, alike.error)
    is_better = alike.error < whole.error and abs(alike.log_ratio - whole.log_ratio) <= margin
    return replace(alike, without_faults=True) if is_better else whole


def _over(keys: set[tuple[str, int, int]], baseline: Rounds, candidate: Rounds, clock: str) -> Estimate:
    """Each process gives one number: the median ratio of its rounds among these."""
    by_process: dict[int, list[tuple[float, float]]] = {}
    for key in sorted(keys):
        ours, theirs = math.log(baseline.medians_ns[key]), math.log(candidate.medians_ns[key])
        by_process.setdefault(key[1], []).append((theirs - ours, ours))
    logs, levels = np.array([np.median(own, axis=0) for own in by_process.values()]).T
    own, baseline_ns = np.array(next(iter(by_process.values())))[:, 0], math.exp(levels.mean())
    if baseline.result.start_method == "inline" and len(own) >= thresholds.VERDICT_ROUNDS:
        # The standard error of a median, from a spread that one disturbed round does not move.
        spread = _MAD_TO_SIGMA * stats.median(np.abs(own - logs[0]))
        error = max(_MEDIAN_ERROR * spread / math.sqrt(len(own)), _resolution(candidate.result, clock))
        return Estimate(
            float(logs[0]), error, (len(own) - 1) / 2, 1, paired=True, of_rounds=True, baseline_ns=baseline_ns
        )
    error = math.nan
    if len(logs) > 1:
        resolution = math.hypot(_resolution(baseline.result, clock), _resolution(candidate.result, clock))
        error = max(float(logs.std(ddof=1)) / math.sqrt(len(logs)), resolution)
    return Estimate(
        float(logs.mean()), error, max(1, len(logs) - 1), len(logs), paired=True, baseline_ns=baseline_ns
    )


def _resolution(result: Result, clock: str) -> float:
    """On the logarithm of its time."""
    timing = result.time(clock)
    return timing.resolution_ns / timing.geomean_ns if timing.resolution_ns and timing.geomean_ns else 0.0


def _level(p_values: Floats) -> float:
    """Benjamini and Hochberg's procedure finds R among m, and leaves each the level 0.05 R / m."""
    known = np.sort(stats.known(p_values))
    tests = max(1, len(known))
    passing = np.flatnonzero(known <= thresholds.ALPHA * np.arange(1, len(known) + 1) / tests)
    return thresholds.ALPHA * (int(passing[-1]) + 1 if len(passing) else 1) / tests


def intervals(estimates: Sequence[Estimate], threshold: float | None = None) -> list[Ends]:
    """95% for one estimate, and wider for many: where nothing differs, the chance of any false difference is 5%.

    With a threshold, those that lie within it are a family of their own. Otherwise a table would find it the harder
    to say `same`, the more of its points are.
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
        lowest = math.log1p(-threshold) if threshold < 1 else -math.inf
        outside = chance_of(np.minimum(math.log1p(threshold) - centers, centers - lowest))
        within = _level(outside)
        alpha = np.where(outside <= within, np.maximum(alpha, within), alpha)
    margins = np.minimum(stdtrit(degrees, 1 - alpha / 2) * errors, stats.WIDEST_MARGIN)
    return [
        (None, None) if math.isnan(margin) else (math.exp(center - margin), math.exp(center + margin))
        for center, margin in zip(centers.tolist(), margins.tolist(), strict=True)
    ]


def processes_for(error: float, processes: int, margin: float, alpha: float) -> int:
    """How many give an interval with this margin, if so many gave this standard error."""
    from scipy.special import stdtrit

    def is_enough(count: int) -> bool:
        return bool(stdtrit(count - 1, 1 - alpha / 2) * error * math.sqrt(processes / count) <= margin)

    return 2 + bisect.bisect_left(range(2, _MOST_PROCESSES), True, key=is_enough)


def verdict(estimate: Estimate, low: float | None, high: float | None, threshold: float) -> Verdict:
    ratio = math.exp(estimate.log_ratio)
    if (
        (estimate.processes < thresholds.VERDICT_PROCESSES and not estimate.of_rounds)
        or low is None
        or high is None
    ):
        return "inconclusive"
    if low >= 1 - threshold and high <= 1 + threshold:
        return "same"
    if low > 1 and ratio > 1 + threshold:
        return "slower"
    return "faster" if high < 1 and ratio < 1 - threshold else "inconclusive"
