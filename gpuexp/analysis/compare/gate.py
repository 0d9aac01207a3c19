"""`fail_on` and `precision`: a sweep's own verdicts along its revisions, interpreters and variants."""

import contextlib
import math

from gpuexp.analysis import noise
from gpuexp.analysis.compare import matching, pairs
from gpuexp.analysis.compare.aspects import aspects_of
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.ratios import Pairing
from gpuexp.analysis.noise import Estimate
from gpuexp.model.axes import COMPARED_AXES
from gpuexp.model.errors import BadInput
from gpuexp.model.result import Result
from gpuexp.store.run import StoredRun

# `precision` trusts no spread from fewer processes.
_LEAST_PROCESSES = 5


def axes_of(run: StoredRun) -> list[str]:
    """The axes along which a point has a baseline."""
    compared = (*COMPARED_AXES, *["variant"] * run.header.compare_variants)
    return [name for name in compared if name in run.swept_axes]


def clock_of(run: StoredRun) -> str:
    """The wall clock, unless the run has left that out."""
    return "wall" if any(each.wall.median_ns for each in run.measured) else "device"


def pairs_of(run: StoredRun) -> list[Pair]:
    """The largest difference comes first."""
    pairing = Pairing(run, clock_of(run))
    found = (pair for axis in axes_of(run) for pair in pairs.along(run, axis, pairing))
    return sorted(found, key=lambda pair: -abs(pair.ratio.estimate.log_ratio))


def has_failed(run: StoredRun) -> bool:
    return bool(failing(run) or (run.header.fail_on and no_longer_fit(run)))


def failing(run: StoredRun) -> list[Pair]:
    found = aspects_of(pairs_of(run)) if run.header.fail_on else {}
    return [pair for pair, each in found.items() if each.fails(run.header.fail_on)]


def no_longer_fit(run: StoredRun) -> list[Result]:
    """The points that run out of memory where their baselines do not."""
    found: list[Result] = []
    for axis in axes_of(run) if any(each.does_not_fit for each in run.results) else ():
        with contextlib.suppress(BadInput):
            matched = matching.along(run, axis)[1].pairs
            found += [other for base, other in matched if other.no_longer_fits(base)]
    return found


def _estimates(run: StoredRun) -> list[tuple[tuple[Result, ...], Estimate]]:
    """An estimate for each ratio to a baseline, and for the time of each point that is in no such ratio."""
    found: list[tuple[tuple[Result, ...], Estimate]]
    clock, found = (
        clock_of(run),
        [((each.baseline, each.candidate), each.ratio.estimate) for each in pairs_of(run)],
    )
    compared = {result for sides, _ in found for result in sides}
    for result in (each for each in run.measured if pairs.is_timed(clock, each) and each not in compared):
        error = (result.time(clock).spread or 0) / math.sqrt(result.processes)
        found.append(
            ((result,), Estimate(0, error, max(1, result.processes - 1), result.processes).after_stopping())
        )
    return found


def to_add(estimate: Estimate, precision: float, intervals: int = 1) -> int:
    """As many processes as the present spread asks for, but at most as many again. Only the width counts."""
    if estimate.processes < _LEAST_PROCESSES:
        return _LEAST_PROCESSES - estimate.processes
    # This aims a little beyond the precision, the more so while the spread itself is unsure.
    needed = noise.processes_for(estimate.after_stopping(), math.log1p(precision), noise.ALPHA / intervals)
    return max(0, min(needed - estimate.processes, estimate.processes))


def processes_to_add(run: StoredRun) -> dict[tuple[str, str], int]:
    """How many more processes each point needs, by `point_id` and device."""
    assert run.header.precision is not None
    found, more = _estimates(run), dict[tuple[str, str], int]()
    # A table of many ratios widens their intervals, at most to this level.
    many = sum(len(sides) > 1 for sides, _ in found)
    for sides, estimate in found:
        if count := to_add(estimate, run.header.precision, many if len(sides) > 1 else 1):
            more |= {side.key[:2]: max(count, more.get(side.key[:2], 0)) for side in sides}
    return more


def margins_missed(run: StoredRun) -> list[float]:
    """The half widths of the 95% intervals that are wider than the run's `precision`."""
    ratios = (noise.judge([estimate], 0)[0] for _, estimate in _estimates(run))
    margins = (each.high / each.value - 1 for each in ratios if each.high)
    return [margin for margin in margins if margin > (run.header.precision or math.inf)]
