"""Which points are worth tracing, and which of their calls."""

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from gpuexp.analysis.arbiter import Conclusion
from gpuexp.analysis.causes.cause import LEVEL_SHARE, Basis, Claim, Profile
from gpuexp.analysis.causes.results import UNEXPLAINED
from gpuexp.analysis.compare import gate
from gpuexp.analysis.diagnosis import Diagnosis, diagnose
from gpuexp.analysis.series import Series
from gpuexp.analysis.symptoms.kinds import Drift, Pause, Stalls
from gpuexp.analysis.symptoms.stalls import LONG_FIRST_NS
from gpuexp.model.account import Request
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.run import StoredRun

# Steady calls are traced for about this much of the CPU's untraced time, but no fewer and no more than this many.
_STEADY_NS, _FEWEST_CALLS, _MOST_CALLS = 20_000_000, 2, 12
# For a call that takes longer than this, one is enough, and one to warm up.
_LONG_CALL_NS, _WARM_UP_CALLS = 200_000_000, 3
# Stalls are traced in one run of calls that covers this much ordinary time, but no fewer and no more than this many.
_STALLS_NS, _FEWEST_AROUND_STALLS, _MOST_AROUND_STALLS = 100_000_000, 6, 40
# A stall that takes longer than this to get to is left to its stack sample.
_REACH_NS = 5_000_000_000
# Tracing a call costs this many times its time on the CPU, but long operators cost no more than short ones.
_TRACING_FACTOR, _BUSIEST_NS = 15, 40_000_000
# Ordinary calls get stack samples too if they sleep this long. A shorter sleep is over before a sample.
_LEAST_SLEEP_NS = 1_000_000

# A point's id and its device.
PointKey = tuple[str, str]


@dataclass(frozen=True)
class Candidate:
    """A point that could be traced, and about how long that would take."""

    key: PointKey
    group: int
    request: Request
    cost_s: float


def _needs_a_trace(claim: Claim) -> bool:
    """An event's or a counter's evidence says all there is, and so does that of a pause."""
    if claim.symptom.kind in ("first_call", "difference"):  # a first call may have changed its input
        return claim.cause.basis is not Basis.EVENT
    return claim.cause.basis not in (Basis.EVENT, Basis.TIME) and not isinstance(claim.symptom, Pause)


def _points_of(found: Conclusion) -> list[PointKey]:
    own = found.claim.result.key[:2]
    if found.difference and not found.difference.is_of_conditions:
        return [own, found.difference.fast.result.key[:2]]
    return [own] * (_needs_a_trace(found.claim) and not found.difference)


def _without_a_cause(diagnosis: Diagnosis, least_ns: float) -> list[PointKey]:
    """The sides of the largest difference that has no cause yet. A trace may give it one, and make it the answer."""
    unexplained = (
        found
        for found, claim in diagnosis.explained.items()
        if claim.cause is UNEXPLAINED and not found.is_of_conditions and found.excess_ns > least_ns
    )
    largest = max(unexplained, key=lambda each: each.excess_ns, default=None)
    return [side.result.key[:2] for side in (largest.slow, largest.fast)] if largest else []


def candidates(run: StoredRun, groups: Container[int]) -> list[Candidate]:
    """Every measured point of these groups, the most wanted first."""
    found: dict[PointKey, Candidate] = {}
    claims: dict[PointKey, list[Claim]] = defaultdict(list)

    def visit(series: Series, profile: Profile) -> None:
        key = series.result.key[:2]
        claims[key] += profile.claims
        if series.result.is_whole and series.result.group in groups:  # a total comes after its stages
            found[key] = _candidate(series, claims[key])

    diagnosis = diagnose(run, visit)
    # A busy machine does not change what the sweep asks.
    asked = [each for each in diagnosis.conclusions if each.rank != "result"]
    asked = [each for each in asked if not each.claim.cause.from_outside or each.baseline]
    needed = _points_of(asked[0]) if asked else []
    needed += _without_a_cause(diagnosis, (asked and asked[0].gap_ns) or 0)
    needed += [side.key[:2] for pair in gate.failing(run)[:1] for side in (pair.baseline, pair.candidate)]
    if len(found) <= 2 and (not asked or (needed and asked[0].rank in ("level", "remark"))):
        needed = list(found)  # with little to explain, the answer is where the time goes
    slowest = sorted(run.measured, key=lambda result: (result.point.gap_s, -(result.wall.median_ns or 0)))
    keys = dict.fromkeys(
        [*needed, *(key for each in asked for key in _points_of(each)), *(each.key[:2] for each in slowest)]
    )
    ordered = (found[key] for key in keys if key in found)
    return [replace(each, request=replace(each.request, is_needed=each.key in needed)) for each in ordered]


def _recurring(series: Series, claims: list[Claim]) -> list[int]:
    """The numbers of the calls that were slow in most processes, and so will be in the next."""
    spikes = (
        each.symptom for each in claims if isinstance(each.symptom, Stalls) and each.symptom.kind == "spikes"
    )
    calls = {pair for each in spikes for pair in zip(each.process.tolist(), each.seq.tolist(), strict=True)}
    counts = Counter(int(seq) for _, seq in calls)
    return sorted(seq for seq, count in counts.items() if 2 * count > series.result.processes)


def _candidate(series: Series, claims: list[Claim]) -> Candidate:
    result, point = series.result, series.point
    wall_ns = result.wall.median_ns or result.first_ns or 0
    host_ns = max(result.time("call").median_ns or wall_ns, 1)
    walls_ns = series.wall[series[Sample.process] == series[Sample.process][:1]]

    def until_ns(seq: int) -> float:
        return float(walls_ns[:seq].sum()) + max(0, seq - len(walls_ns)) * wall_ns

    first = [each for each in claims if each.symptom.kind == "first_call"]
    tests_inputs = bool(first) and all(map(_needs_a_trace, first))
    is_worth_it = host_ns < _STEADY_NS / 4 or any(each.symptom.excess_ns > LONG_FIRST_NS for each in first)
    windows = [range(1)] * (tests_inputs and is_worth_it)
    # Hiccups come at the same call now and then by chance, and are too short to matter.
    stalling = [
        each
        for each in claims
        if _needs_a_trace(each) and each.symptom.excess_ns > max(wall_ns / 2, _LEAST_SLEEP_NS / 5)
    ]
    if (slow := _recurring(series, stalling)) and until_ns(slow[0]) < _REACH_NS:
        most = int(np.clip(_STALLS_NS / host_ns, _FEWEST_AROUND_STALLS, _MOST_AROUND_STALLS))
        start = 0 if slow[0] < most // 2 and windows else max(len(windows), slow[0] - 2)
        stop = min(slow[:_FEWEST_AROUND_STALLS][-1] + _FEWEST_AROUND_STALLS, start + most)
        windows = [*(windows if start else []), range(start, stop)]

    is_long = wall_ns > _LONG_CALL_NS
    warm = 1 + (1 if is_long else _WARM_UP_CALLS) + series.outcomes[0].throttling_calls // 2
    compiling = _recurring(series, [each for each in claims if each.cause.basis is Basis.EVENT])
    start = max(
        [warm, *(each.stop for each in windows), *(seq + 1 for seq in compiling if until_ns(seq) < _REACH_NS)]
    )
    calls = 1 if is_long else 1 + int(np.clip(_STEADY_NS / host_ns, _FEWEST_CALLS, _MOST_CALLS))
    windows.append(range(start, start + (point.burst if point.gap_s else calls)))

    # A time that grows has grown most by the last calls that are within reach.
    reached = int(np.searchsorted(np.cumsum(walls_ns), until_ns(windows[-1].stop) + _REACH_NS))
    last = max(windows[-1].stop + calls, reached - 1)
    grows = any(
        isinstance(each.symptom, Drift) and each.symptom.rises and _needs_a_trace(each) for each in claims
    )
    late = range(last - calls, last) if grows else range(0)
    sleeps = stats.median(series.off_cpu_ns(series.usual)) > max(LEVEL_SHARE * wall_ns, _LEAST_SLEEP_NS)

    traced_ns = sum(map(len, windows)) * min(host_ns, _BUSIEST_NS) * _TRACING_FACTOR
    setup_ns = stats.median(np.array([each.setup_ns for each in series.outcomes], dtype=float))
    cost_s = (setup_ns + until_ns(max(windows[-1].stop, late.stop)) + traced_ns) / 1e9 + point.gap_s
    return Candidate(
        result.key[:2],
        result.group,
        Request(tuple(windows), late, False, tests_inputs, sleeps, host_ns > _STEADY_NS / 2),
        cost_s,
    )
