"""The ratio of two points' times on the device itself, from the best time that both sides have."""

import math
from collections.abc import Callable
from statistics import geometric_mean

from gpuexp.analysis.compare import ratios
from gpuexp.analysis.noise import MANY_DEGREES, Estimate
from gpuexp.model.result import Result

# The least that a traced time is taken to differ by between processes. The benchmarks' kernels differ by less.
_TRACE_NOISE = 0.01
# A wall time stands for the GPU's own if the CPU has less than this share of it.
_HOSTLESS_SHARE = 0.1


def estimate(
    baseline: list[Result], candidate: list[Result], on_clock: Callable[[str], Estimate]
) -> tuple[str, Estimate] | None:
    """The ratio of the GPU times, and which clock gave them. Each side has a result for each of its runs."""
    both = [*baseline, *candidate]
    # A watched step's time on the device includes the pauses that its host made.
    if not all(each.point.on_gpu and not each.is_watched for each in both):
        return None
    for clock in ("device", "kernel"):
        if all(each.time(clock).geomean_ns for each in both):
            return clock, on_clock(clock)
    # Every process has taken the wall time, and only one a trace.
    if all(each.wall.geomean_ns and _is_all_on_the_device(each) for each in both):
        return "wall", on_clock("wall")
    traced = [[each for each in side if _kernels_ns(each)] for side in (baseline, candidate)]
    if not all(traced):
        return None
    ours, theirs = (geometric_mean(map(_kernels_ns, side)) for side in traced)
    error = math.hypot(*(max(map(_scatter, side)) / math.sqrt(len(side)) for side in traced))
    return "trace", Estimate(
        math.log(theirs / ours), error, MANY_DEGREES, min(each.processes for each in both)
    )


def _is_all_on_the_device(result: Result) -> bool:
    is_paced = result.point.times_only_its_own_work and result.bound != "host"
    return is_paced and ratios.host_share(result, "wall") < _HOSTLESS_SHARE


def _kernels_ns(result: Result) -> float:
    return result.time("kernel").median_ns or result.traced_ns or 0


def _scatter(result: Result) -> float:
    """One process's scatter. A copy scatters as its wall time does, since the host's memory is part of both."""
    return max(_TRACE_NOISE, (result.wall.spread or 0) * (result.is_link_work or result.bound != "host"))
