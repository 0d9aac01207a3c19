"""How many calls a point gets: its warm-up, and its share of each round."""

import math
import time

import numpy as np

from gpuexp.model.samples import COOL_CALLS, FIRST, WARMUP, Sample
from gpuexp.model.tasks import Measure
from gpuexp.model.turns import Pace
from gpuexp.worker.clocks.sampler import Sampler, Timer
from gpuexp.worker.subject.subject import Subject

# The rounds of a clock that follows the wall clock.
LATER_ROUNDS = 3
# Such a clock gets a quarter as many calls, since the device's time varies far less than the host's.
_LATER_SHARE = 4
_MOST_LATER_CALLS = 300
# A call that costs under this gets at least `_LEAST_SHORT_CALLS` in each of those rounds, and others one.
_SHORT_S = 1e-3
_LEAST_SHORT_CALLS = 4
_PRECISION_NS, _PRECISION_SHARE = 100, 0.02

# Warm-up ends with the first window of calls that gains less than this on the one before.
_LEAST_GAIN = 0.05
_MOST_WINDOWS = 30
# It lasts at least this share of the budget, in which clocks and caches settle.
_WARM_UP_SHARE = 0.1
# For a call that costs under each time: the fewest and the most calls in a window. A dearer one goes alone.
_WINDOWS = ((5e-4, 8, 200), (5e-3, 3, 3))
# For a call that costs under each time: the warm-up calls that open a round. A dearer one hardly feels cool caches.
_LEAD_INS = ((2e-4, COOL_CALLS), (1e-3, 2), (2e-2, 1))

_LEAST_COST_NS = 1000
_MOST_CALLS = 10_000
_MOST_CALLS_WITH_A_BUDGET = 1_000_000


def warm_up(
    subject: Subject, sampler: Sampler, timer: Timer, task: Measure, *, first_in_process: bool
) -> None:
    """Takes the first call, then windows of calls until one is no faster than the one before."""

    def window(calls: int, phase: int) -> float:
        begun = time.perf_counter_ns()
        block = sampler.take(subject, timer, calls, phase)
        cost_ns = (time.perf_counter_ns() - begun) / calls
        # The median step leaves out a stall. Without a closing sync only the whole includes the queued work.
        if calls > 2 and subject.closing_sync:
            cost_ns = min(cost_ns, np.sort(np.diff(block[:, 0, Sample.start_ns]))[(calls - 1) // 2])
        subject.cost_s = max(float(cost_ns), _LEAST_COST_NS) / 1e9
        subject.note_times(block)
        walls = np.sort(block[:, :, Sample.wall_ns].sum(axis=1))
        if phase == FIRST:
            block[0, 0, Sample.first_in_process] = first_in_process
        return float(walls[(calls - 1) // 2])

    window(1, FIRST)
    if task.settings.warmup is not None:
        if task.settings.warmup:
            window(task.settings.warmup, WARMUP)
        return
    previous = window(1, WARMUP)
    least_s = task.budget_s * _WARM_UP_SHARE
    until = time.perf_counter() + least_s
    for _ in range(_MOST_WINDOWS):
        fewest, most = next((sizes for below_s, *sizes in _WINDOWS if subject.cost_s < below_s), (1, 1))
        current = window(max(fewest, min(most, int(least_s / 4 / subject.cost_s))), WARMUP)
        if current > (1 - _LEAST_GAIN) * previous and time.perf_counter() > until:
            return
        previous = current


def pace_of(subject: Subject) -> Pace:
    kept = subject.known.calls_per_round if subject.known else None
    return Pace(subject.cost_s, kept, (subject.point.gap_s, subject.point.burst))


def calls_per_round(subject: Subject, task: Measure, kept: int | None = None) -> int:
    """Whole bursts that fill the point's budget, and never less than one. Later processes have a `kept` count."""
    if kept:
        return kept
    burst, rounds = subject.point.burst, task.settings.rounds
    bursts = task.budget_s / rounds / (subject.cost_s * burst + subject.point.gap_s)
    most = _MOST_CALLS if task.settings.budget is None else _MOST_CALLS_WITH_A_BUDGET
    return burst * max(1, int(min(bursts, most / rounds / burst)))


def all_wall_calls(subject: Subject, task: Measure) -> int:
    """A point's wall-clock calls in one process. A profiled process takes none, and goes by the first one's count."""
    if task.settings.samples is not None:
        return task.settings.samples
    return task.settings.rounds * (subject.outcome.calls_per_round or pace_of(subject).calls or 1)


def wall_calls(subject: Subject, task: Measure, turn: int) -> int:
    return _share(all_wall_calls(subject, task), subject.point.burst, task.settings.rounds, turn)


def later_calls(subject: Subject, task: Measure, turn: int, wanted: int = 0) -> int:
    """A short call gets at least `wanted` over all the rounds, unless it has a gap or the user has set the count."""
    wall, burst = all_wall_calls(subject, task), subject.point.burst
    is_short = not subject.point.gap_s and subject.cost_s <= _SHORT_S
    least = max(LATER_ROUNDS * _LEAST_SHORT_CALLS, wanted // burst) if is_short else LATER_ROUNDS
    most = max(wall, wanted) if is_short and task.settings.samples is None else wall
    bursts = max(least, min(_MOST_LATER_CALLS, wall // _LATER_SHARE) // burst)
    return _share(min(most, bursts * burst), burst, LATER_ROUNDS, turn)


def calls_to_resolve(time_ns: int, tick_ns: float, processes: int) -> int:
    """The calls that a process needs for a time read in such ticks to be known to 0.1 µs or 2%, at four standard errors."""
    precision_ns = max(_PRECISION_NS, _PRECISION_SHARE * time_ns)
    return math.ceil((4 * tick_ns / 2 / precision_ns) ** 2 / processes)


def lead_in_calls(subject: Subject, task: Measure) -> int:
    """Warm-up calls at the start of a round, since the harness and other points have had the caches."""
    if task.settings.warmup is not None:
        return 0
    return next((calls for below_s, calls in _LEAD_INS if subject.cost_s < below_s), 0)


def _share(calls: int, burst: int, rounds: int, turn: int) -> int:
    bursts = math.ceil(calls / burst)
    start, stop = (min(calls, burst * math.ceil(bursts * index / rounds)) for index in (turn, turn + 1))
    return stop - start
