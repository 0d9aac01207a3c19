"""What stops a thread on the CPU: the garbage collector, a quota, other threads, fresh memory."""

from dataclasses import dataclass

import numpy as np

from gpuexp.analysis.causes.cause import ENOUGH, LEVEL_SHARE, Basis, Cause, Difference, Mask, Support
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.symptoms.kinds import Stalls
from gpuexp.model.result import Result
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats

# A reading of the pool's waits spans several calls. It counts for one only if it is not far longer than that call.
_OWN_WAIT_FACTOR = 1.5
# Fewer page faults than these in a call are Python's own.
LEAST_FAULTS = 8
# In a stall, a fault can cost this many times what it did in the calibration: a hypervisor may have to map it too.
_DEAREST_FAULT_FACTOR = 8
# A huge page can cost this much. A call with more than _MOST_HUGE_PAGES faults is taken to touch small pages.
_HUGE_PAGE_NS, _MOST_HUGE_PAGES = 500_000, 2000
# Time in the kernel is counted in scheduler ticks, so it is believed only where it spans several.
_TICK_NS, _SEVERAL_TICKS_NS = 4_000_000, 20_000_000


@dataclass(frozen=True)
class Collection:
    generation: int


@dataclass(frozen=True)
class TooManyThreads:
    threads: int
    cpus: int


@dataclass(frozen=True)
class Faults:
    count: float


def _one_thread(result: Result) -> list[str]:
    return [] if result.threads == 1 else ["threads=1"]


GC = Cause(
    "gc",
    Basis.TIME,
    "Python's garbage collector ran in the call.",
    "Drop any gc.collect() from the loop. Or call gc.freeze() after start-up, or make fewer objects.",
    "in Python's garbage collector",
    time_in=lambda series, calls: series.count_at(Sample.gc_ns, calls),
    details=lambda series, calls: Collection(int(series.count_at(Sample.gc_generation, calls).max())),
    symptom_of=("cpu_throttle",),
    control=lambda result: ["gc=disabled" if result.point.gc == "frozen" else "gc=frozen"],
)


def _stopped_by_quota(series: Series, calls: Indices) -> Floats:
    """A reading covers many calls, and a call cannot have been stopped while its thread ran."""
    off_cpu_ns = series.at(Sample.wall_ns, calls) - series.count_at(Sample.thread_cpu_ns, calls)
    return np.minimum(series.count_at(Sample.throttled_ns, calls), off_cpu_ns)


CPU_THROTTLE = Cause(
    "cpu_throttle",
    Basis.TIME,
    "The container used up its CPU quota, and Linux stopped it until the next period.",
    "Call torch.set_num_threads() with no more than the quota's cores, or raise the quota.",
    "stopped by the container's CPU quota",
    time_in=_stopped_by_quota,
    control=_one_thread,
    from_outside=True,
)


def _waited_for_cpu(series: Series, calls: Indices) -> Floats:
    pool_ns = series.count_at(Sample.pool_runqueue_ns, calls)
    is_own = pool_ns < _OWN_WAIT_FACTOR * series.at(Sample.wall_ns, calls)
    return np.maximum(series.count_at(Sample.runqueue_ns, calls), pool_ns * is_own)


def _too_many_threads(result: Result) -> TooManyThreads | None:
    threads, cpus = result.threads, result.state.get("cpus")
    return TooManyThreads(threads, cpus) if threads and cpus and threads > cpus else None


def _pool_always_waits(series: Series) -> Support | None:
    """The pool's waits are read only now and then, so most short calls have no reading of their own."""
    waited_ns, span_ns = (
        series.count_at(each, series.steady).sum()
        for each in (Sample.pool_runqueue_ns, Sample.counters_span_ns)
    )
    if (evidence := _too_many_threads(series.result)) and waited_ns > LEVEL_SHARE * span_ns:
        return Support(min(1, waited_ns / span_ns) * series.result.wall_ns, evidence)
    return None


def _more_threads_than_cpus(found: Difference) -> Support | None:
    slow, fast = found.slow.result, found.fast.result
    is_same_work = all(
        slow.point[name] == fast.point[name] for name in ("op", "stmt", "stages", "shape", "dtype")
    )
    evidence = _too_many_threads(slow)
    if evidence and is_same_work and evidence.threads > (fast.threads or 0):
        return Support(found.excess_ns, evidence)
    return None


PREEMPTED = Cause(
    "preempted",
    Basis.TIME,
    "A thread of the call was ready to run, and something else had its CPU.",
    "Give the process cores of its own, or use fewer threads.",
    "waiting for a free CPU",
    time_in=_waited_for_cpu,
    details=lambda series, calls: _too_many_threads(series.result),
    level=_pool_always_waits,
    difference=_more_threads_than_cpus,
    symptom_of=("cpu_throttle", "gc"),
    control=_one_thread,
    from_outside=True,
    is_everywhere=True,
)


def _fault_time(series: Series, calls: Indices) -> Floats:
    """An estimate, at the calibrated cost of a fault. A few dear faults are huge pages, and cost their kernel time."""
    faults = series.count_at(Sample.minor_faults, calls)
    faults, cost_ns = faults * (faults >= LEAST_FAULTS), series.result.hardware.page_fault_ns or 0
    few = (faults > 0) & (faults < _MOST_HUGE_PAGES)
    kernel_ns = series.count_at(Sample.system_cpu_ns, calls) * few
    if kernel_ns.sum() > _SEVERAL_TICKS_NS:
        # Averaging over the calls evens out the ticks. No call is charged over a tick more than its own kernel time.
        pooled_ns = faults * few * min(kernel_ns.sum() / faults[few].sum(), _HUGE_PAGE_NS)
        return np.maximum(faults * cost_ns, np.minimum(pooled_ns, kernel_ns + _TICK_NS))
    return faults * cost_ns


def _has_faults_enough(series: Series, stalls: Stalls) -> Mask:
    extra = series.count_at(Sample.minor_faults, stalls.calls) - np.nan_to_num(
        series.typical(Sample.minor_faults)
    )
    most_ns = extra * _DEAREST_FAULT_FACTOR * (series.result.hardware.page_fault_ns or 0)
    # Faults are served in the kernel. A long stall shows its time there, which replaces the estimate.
    kernel_ns = series.at(Sample.system_cpu_ns, stalls.calls)
    is_shown = (stalls.each_excess_ns > 2 * _SEVERAL_TICKS_NS) & ~np.isnan(kernel_ns)
    most_ns = np.maximum(most_ns * ~is_shown, np.minimum(np.nan_to_num(kernel_ns), extra * _HUGE_PAGE_NS))
    was_working = series.off_cpu_ns(stalls.calls) < ENOUGH * stalls.each_excess_ns
    return (extra >= LEAST_FAULTS) & (most_ns >= ENOUGH * stalls.each_excess_ns) & was_working


def _reuse_memory(result: Result) -> list[str]:
    if result.point["args.dest"] == "fresh":
        return ["args.dest=reused"]
    return ["env.MALLOC_MMAP_MAX_=0", "env.MALLOC_TRIM_THRESHOLD_=17179869184"]


PAGE_FAULTS = Cause(
    "page_faults",
    Basis.COUNT,
    "The call touched fresh CPU memory, which Linux had to map and clear.",
    "Reuse the buffer, with out= or an in-place operator.",
    "getting fresh memory from Linux",
    time_in=_fault_time,
    seen_in=_has_faults_enough,
    details=lambda series, calls: Faults(stats.median(series.count_at(Sample.minor_faults, calls))),
    symptom_of=("extra_copy", "extra_work", "kernel_choice", "allocator"),
    control=_reuse_memory,
    is_everywhere=True,
)
