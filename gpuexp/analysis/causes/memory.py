"""Memory that is slow to get or slow to move."""

import re

import numpy as np

from gpuexp.analysis import thresholds
from gpuexp.analysis.causes.rule import Cause, Observation, excess_entry, where_counted
from gpuexp.analysis.causes.stalls import off_cpu_ns
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.words import digits, time_text
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats


def _asked_the_driver(series: Series, calls: Indices) -> str:
    retried = series.count_at(Sample.allocator_retries, calls).any()
    return "made the allocator empty its cache and retry" if retried else "called cudaMalloc"


def _allocated(series: Series, calls: Indices, excess_ns: Floats) -> Floats:
    """A count says only that it happened. Where such calls were traced, it must also be where their time went."""
    entry = excess_entry(series, "slow", stats.median(excess_ns))
    if entry and not re.search("Malloc|Free|cuMem|empty", entry.innermost or ""):
        return np.zeros(len(calls))
    # Without a trace, a sleep that merely came near a cudaMalloc must not be put down to it.
    awake_ns = excess_ns if entry else np.maximum(excess_ns - off_cpu_ns(series, calls), 0)
    return where_counted(Sample.device_mallocs)(series, calls, awake_ns)


def _allocates_every_call(series: Series) -> Observation | None:
    exact = np.flatnonzero((series[Sample.counters_exact] == 1) & (series[Sample.seq] > 1))
    mallocs = stats.median(series.count_at(Sample.device_mallocs, exact))
    readings = stats.known(series.at(Sample.device_mallocs, series.steady))
    if not mallocs >= 1 or np.count_nonzero(readings == 0) > len(readings) / 2:
        return None
    twin = series.twin(before=None, after=None)
    lost_ns = series.result.call_ns - (twin.call_ns if twin else 0)
    evidence = f"Every call goes to the driver for memory ({mallocs:.0f} cudaMalloc), at a cost of up to {time_text(lost_ns)}."
    return Observation(evidence, lost_ns, len(series.steady), baseline=twin)


def _keep_the_cache(series: Series) -> list[str]:
    hooks = [f"{hook}=" for hook in ("before", "after") if "empty_cache" in (series.point[hook] or "")]
    return hooks or ["env.PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"]


ALLOCATOR = Cause(
    "allocator",
    "torch's cache had no block that fitted, so the call went to the driver for memory.",
    "Do not call empty_cache() in the loop, keep sizes stable, or try expandable segments.",
    check=_keep_the_cache,
    covers=_allocated,
    held=_asked_the_driver,
    counts_only=True,
    level=_allocates_every_call,
)


def _remedies(series: Series) -> dict[str, str | bool]:
    point = series.point
    remedies: dict[str, str | bool] = {}
    if point.layout == "strided":
        remedies["layout"] = "contiguous"
    if point.pinned is False and series.result.crosses_link:
        remedies["pinned"] = True
    return remedies


def _slow_copy(series: Series) -> Observation | None:
    point, result, remedies = series.point, series.result, _remedies(series)
    wall_ns, ceiling = result.wall_ns, series.ceiling_gbps
    if not series.is_copy or not (remedies and ceiling and result.gbps and result.bytes):
        return None
    if point.gap_s or point.backlog_s or not series.opens_drained:
        return None
    twin = series.twin(**remedies)
    best_ns = twin.wall_ns if twin else result.bytes / ceiling + thresholds.COPY_LATENCY_NS
    factor = thresholds.SLOW_COPY_FACTOR if twin else thresholds.SLOW_COPY_ESTIMATE_FACTOR
    if wall_ns < max(factor * best_ns, best_ns + thresholds.SLOW_COPY_NS):
        return None
    what = " and ".join({"layout": "strided", "pinned": "pageable"}[name] for name in remedies)
    fixed = " and ".join({"layout": "contiguous", "pinned": "pinned"}[name] for name in remedies)
    against = f"{digits(twin.gbps)} when {fixed}" if twin and twin.gbps else f"a ceiling of {digits(ceiling)}"
    evidence = f"The copy is {what}, and moves {digits(result.gbps)} GB/s against {against}."
    return Observation(evidence, wall_ns - best_ns, len(series.steady), baseline=twin)


SLOW_COPY = Cause(
    "slow_copy",
    "A strided tensor is gathered, and a pageable one staged, by the CPU before the transfer.",
    "Keep the host's data contiguous, in a pinned buffer that is reused.",
    check=lambda series: [f"{name}={str(value).lower()}" for name, value in _remedies(series).items()],
    level=_slow_copy,
)
