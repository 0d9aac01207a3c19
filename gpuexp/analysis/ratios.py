"""The ratio of two points' times, its uncertainty, and the verdict on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuexp.analysis import stats
from gpuexp.analysis.labels import Row
from gpuexp.store.columns import STEADY
from gpuexp.store.units import Rows

THRESHOLD = 0.05
_ALPHA = 0.05
# The processes of one run share a moment and a parent, so two runs differ by more than their processes do.
# These are standard deviations of a run's log time, for time on the host and time on the device.
_HOST_NOISE = 0.05
_DEVICE_NOISE = 0.005
# And this much of the change in the host's own speed counts as a standard deviation of the ratio.
_PACE_WEIGHT = 0.8


@dataclass(frozen=True)
class Estimate:
    log_ratio: float
    # NaN where a side has one process.
    error: float
    degrees: float
    processes: int
    paired: bool = False


def unpaired(baseline: Row, candidate: Row, clock: str, *, across_runs: bool) -> Estimate:
    """Welch's test on the per-process log medians."""
    log_ratio = math.log(candidate[f"{clock}_geomean_ns"] / baseline[f"{clock}_geomean_ns"])
    sides = (baseline, candidate)
    processes = min(row["processes"] for row in sides)
    if processes < 2 or any(row[f"{clock}_spread"] is None for row in sides):
        return Estimate(log_ratio, math.nan, 1, 1)
    shares = [_host_share(row, clock) if across_runs else 0.0 for row in sides]
    pace = _change_of_pace(baseline, candidate) if across_runs else None
    variance, doubt = (_PACE_WEIGHT * max(shares) * (pace or 0)) ** 2, 0.0
    for row, on_host in zip(sides, shares, strict=True):
        # A host's slow spell outlasts several processes, so its part of their spread does not average out.
        # The change of pace shows most of it.
        lasting = on_host if pace is None else on_host / 4
        seen = row[f"{clock}_spread"] ** 2 * (1 / row["processes"] + lasting)
        unseen = (_DEVICE_NOISE + _HOST_NOISE * on_host) ** 2 if across_runs else 0.0
        variance += seen + unseen
        doubt += seen**2 / (row["processes"] - 1)
    return Estimate(
        log_ratio, math.sqrt(variance), min(variance**2 / doubt, 1e6) if doubt else 1e6, processes
    )


def _change_of_pace(baseline: Row, candidate: Row) -> float | None:
    """How much slower the same kind of host ran the same loop, as a logarithm. That is chance, not the code."""
    is_same_host = all(baseline[name] == candidate[name] for name in ("cpu_name", "python_version"))
    loops_ns = baseline["host_loop_ns"], candidate["host_loop_ns"]
    return math.log(loops_ns[1] / loops_ns[0]) if is_same_host and all(loops_ns) else None


def _host_share(row: Row, clock: str) -> float:
    if clock in ("device", "kernel"):
        return 0.0
    # A blocking transfer has no device time, but it cannot have crossed the link faster than the ceiling.
    crosses = row["path"] in ("h2d", "d2h") and row["ceiling_gbps"] and row["gbps"]
    device_ns = row["device_median_ns"] or (row["bytes"] / row["ceiling_gbps"] if crosses else None)
    return max(0.0, 1 - device_ns / row["wall_median_ns"]) if clock == "wall" and device_ns else 1.0


def round_medians(rows: Rows, clock: str) -> dict[tuple[float, float], float]:
    values = rows[f"{clock}_ns"]
    taken = (rows["phase"] == STEADY) & (values > 0)
    keys = rows["process"][taken].astype(float) * 1e6 + rows["round"][taken]
    return {divmod(key, 1e6): median for key, median in stats.medians_by(keys, values[taken]).items()}


def paired(
    baseline: dict[tuple[float, float], float], candidate: dict[tuple[float, float], float]
) -> Estimate | None:
    """Rounds are paired to cancel drift. Each process then gives one number."""
    by_process: dict[float, list[float]] = {}
    for key in baseline.keys() & candidate.keys():
        by_process.setdefault(key[0], []).append(math.log(candidate[key] / baseline[key]))
    if not by_process:
        return None
    logs = np.array([stats.median(np.array(by_process[process])) for process in sorted(by_process)])
    error = logs.std(ddof=1) / math.sqrt(len(logs)) if len(logs) > 1 else math.nan
    return Estimate(float(logs.mean()), float(error), max(1, len(logs) - 1), len(logs), paired=True)


def intervals(estimates: Sequence[Estimate]) -> list[tuple[float, float] | tuple[None, None]]:
    """95% for one estimate, and wider for many.

    Benjamini and Hochberg's procedure finds R differences among m, and every interval gets the level
    1 - 0.05 R / m. Where nothing differs, the chance of any false verdict at all is then 5%.
    """
    from scipy.special import stdtr, stdtrit

    centers, errors, degrees = (
        np.array([getattr(each, name) for each in estimates], dtype=float)
        for name in ("log_ratio", "error", "degrees")
    )
    p_values = np.sort(stats.known(2 * stdtr(degrees, -np.abs(centers) / np.maximum(errors, 1e-12))))
    tests = max(1, len(p_values))
    passing = np.flatnonzero(p_values <= _ALPHA * np.arange(1, len(p_values) + 1) / tests)
    alpha = _ALPHA * (passing[-1] + 1 if len(passing) else 1) / tests
    margins = np.minimum(stdtrit(degrees, 1 - alpha / 2) * errors, 50)
    return [
        (None, None) if math.isnan(margin) else (math.exp(center - margin), math.exp(center + margin))
        for center, margin in zip(centers.tolist(), margins.tolist(), strict=True)
    ]


def verdict(estimate: Estimate, low: float | None, high: float | None, threshold: float) -> str:
    ratio = math.exp(estimate.log_ratio)
    if estimate.processes < 3 or low is None or high is None:
        return "inconclusive"
    if low >= 1 - threshold and high <= 1 + threshold:
        return "same"
    if low > 1 and ratio > 1 + threshold:
        return "slower"
    return "faster" if high < 1 and ratio < 1 - threshold else "inconclusive"
