"""Comparisons across runs, and along an axis of one."""

import functools
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gpuexp.analysis import labels, thresholds
from gpuexp.analysis.account import difference
from gpuexp.analysis.compare import device, doubts, machines, matching, precision, ratios, sides
from gpuexp.analysis.compare.machines import Side
from gpuexp.analysis.compare.matching import Matching
from gpuexp.analysis.compare.pairing import Pairing
from gpuexp.analysis.compare.ratios import Ends, Estimate, Verdict
from gpuexp.model import axes, cases
from gpuexp.model.account import Account, Part
from gpuexp.model.errors import BadInput, unknown
from gpuexp.model.point import Point
from gpuexp.model.result import Result
from gpuexp.model.samples import CLOCKS
from gpuexp.store.run import StoredRun


@dataclass(frozen=True)
class Comparison:
    """One point against its baseline. The ratio is the candidate's time over the baseline's."""

    baseline: str
    candidate: str
    # The axes that tell this comparison from the others.
    point: str
    baseline_point_id: str
    point_id: str
    stage: str
    clock: str
    baseline_ns: float
    candidate_ns: float
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    paired: bool
    # What else differs, as name: [baseline's, candidate's].
    differences: dict[str, list[Any]]
    # The difference in wall time, split. None where the device's time is not known on both sides.
    host_part_ns: float | None
    device_part_ns: float | None
    device_ratio: float | None
    axes: dict[str, Any]
    # Why it is inconclusive and what would decide it, or what else stands in the way of a verdict or the split.
    reason: str | None = None
    baseline_peak_bytes: int | None = None
    peak_bytes: int | None = None
    # The rows that make up the difference in wall time, largest first, where both sides were traced.
    account: list[Part] = field(default_factory=list)
    # For the time on the device alone, and which time that is: device, kernel, trace, or a wall time that has no other part.
    device_low: float | None = None
    device_high: float | None = None
    device_verdict: Verdict | None = None
    device_clock: str | None = None
    # Whose time that is: card, or link for copies to or from the host.
    device_work: str | None = None
    baseline_bound: str | None = None
    bound: str | None = None
    sweep: str = ""


@dataclass(frozen=True)
class LeftOut:
    """A point that could not be compared."""

    side: str
    point: str
    reason: str
    failed: bool = False


class Comparisons(list[Comparison]):
    """A list of comparisons, with what could not be compared."""

    def __init__(self, items: Iterable[Comparison] = ()) -> None:
        super().__init__(items)
        self.unmatched: list[LeftOut] = []
        self.skipped: list[LeftOut] = []
        self.partial: list[str] = []
        self.warnings: list[str] = []
        # The axes that `point` names.
        self.names: list[str] = []
        # For each `point`, a candidate that it stands for.
        self.points: dict[str, Point] = {}
        # By a comparison's place in the list: the baseline's account and the candidate's, where both have one.
        self.accounts: dict[int, tuple[Account, Account]] = {}
        # By the same place: a wrong result or clocks that conflict.
        self.obstacles: dict[int, str] = {}
        # For each comparison: its baseline and its candidate, and the fewer observations of the two.
        self.sides: list[tuple[Result, Result]] = []
        self.units: list[int] = []
        self.sweep, self.threshold = "", thresholds.THRESHOLD
        # Across runs these are the machines. Along an axis it is the one run.
        self.machines: list[Side] = []
        # For several sweeps, or several runs along an axis: the comparisons of each.
        self._parts: list[Comparisons] = []

    @property
    def parts(self) -> "list[Comparisons]":
        return self._parts or [self]

    @property
    def is_across(self) -> bool:
        return len(self.parts[0].machines) > 1

    @property
    def has_failed_point(self) -> bool:
        return any(each.failed for each in self.skipped)

    @property
    def geometric_means(self) -> dict[str, float]:
        """Of each candidate's ratios. A staged point counts once, by its total."""
        logs: dict[str, list[float]] = {}
        for each in self:
            if each.stage in ("", "total"):
                logs.setdefault(each.candidate, []).append(math.log(each.ratio))
        return {name: math.exp(sum(values) / len(values)) for name, values in logs.items()}


@dataclass
class _Pending:
    names: tuple[str, str]
    # Each has a result for each of its runs.
    baseline: list[Result]
    candidate: list[Result]
    on_clock: Callable[[str], Estimate]
    ignored: list[str] = field(default_factory=list)


def compare(runs: list[StoredRun], by: str | None, clock: str, threshold: float | None) -> Comparisons:
    threshold = runs[0].header.threshold if threshold is None else threshold
    if clock not in CLOCKS:
        raise unknown("clock", clock, CLOCKS)
    if not isinstance(threshold, int | float) or not 0 <= threshold < 1:
        raise BadInput(f"threshold {threshold!r} is not a fraction under 1. For 5% write 0.05.")
    if by is None and len(runs) == 1:
        raise BadInput("compare takes two or more runs, or one run and --by AXIS.")
    jobs: list[tuple[list[StoredRun], str | None]] = [([run], by) for run in runs] if by else [(runs, None)]
    alone: list[StoredRun] = []
    if by is None and all(run.results for run in runs) and not machines.is_one_experiment(runs):
        sweeps = machines.by_sweep(runs)
        several: list[tuple[list[StoredRun], str | None]] = [(own, None) for own in sweeps if len(own) > 1]
        alone = [own[0] for own in sweeps if len(own) == 1 and several]
        is_suite = len({run.folder.path.resolve().parent for run in runs}) == 1
        jobs = (
            several
            or [([run], axis) for run in runs if is_suite for axis in precision.gate_axes(run)]
            or jobs
        )
    if len(jobs) == 1 and not alone:
        return _one(*jobs[0], clock, threshold)
    return _joined(jobs, alone, clock, threshold)


def _joined(
    jobs: list[tuple[list[StoredRun], str | None]], alone: list[StoredRun], clock: str, threshold: float
) -> Comparisons:
    """One sweep that cannot be compared does not stop the others."""
    whole, errors = Comparisons(), []
    whole.warnings = [f"no other run is of the sweep of '{run.folder.path}'." for run in alone]
    for runs, by in jobs:
        try:
            part = _one(runs, by, clock, threshold)
        except BadInput as error:
            errors.append(error)
            whole.warnings.append(f"'{runs[-1].folder.path}' is not compared: {error}")
            continue
        whole._parts.append(part)
        whole += part
        for name in ("unmatched", "skipped", "partial", "warnings"):
            getattr(whole, name).extend(getattr(part, name))
    if not whole:
        raise errors[0]
    return whole


def _one(runs: list[StoredRun], by: str | None, clock: str, threshold: float) -> Comparisons:
    for run in runs:
        if not run.results:
            raise BadInput(f"'{run.folder.path}' has no finished point yet. Finish it with 'gpuexp resume'.")
    result = Comparisons()
    result.sweep, result.threshold, result.machines = runs[0].header.sweep, threshold, machines.sides_of(runs)
    result.partial = [str(run.folder.path) for run in runs if run.partial]
    result.warnings = [f"in '{run.folder.path}', {text}" for run in runs for text in run.warnings]
    pending = _across(result.machines, clock, result) if by is None else _along(runs[0], by, clock, result)
    if not pending:
        if result.skipped:
            raise BadInput(f"no matching point has a {clock} time on both sides: {result.skipped[0].reason}.")
        raise BadInput(
            "the runs have no point in common." if by is None else f"no two points differ in {by} alone."
        )
    # By group and not by device, since cards have been renamed for the matching.
    accounts = {
        (each.run_id, each.point_id, each.stage, each.group): run.accounts.get(each.key)
        for run in runs
        if run.traced_groups and clock == "wall"
        for each in run.measured
    }
    estimates = [each.on_clock(clock) for each in pending]
    on_device = [device.estimate(each.baseline, each.candidate, each.on_clock) for each in pending]
    device_ends = iter(ratios.intervals([each[1] for each in on_device if each], threshold))
    for each, estimate, ends, own in zip(
        pending, estimates, ratios.intervals(estimates, threshold), on_device, strict=True
    ):
        base, other = each.baseline[0], each.candidate[0]
        theirs, ours = (
            accounts.get((side.run_id, side.point_id, side.stage, side.group)) for side in (base, other)
        )
        if ours and theirs:
            result.accounts[len(result)] = theirs, ours
        comparison = _judged(each, estimate, ends, clock, result)
        result.append(
            _with_device(comparison, each, *own, next(device_ends), threshold) if own else comparison
        )
        result.sides.append((base, other))
        result.units.append(estimate.processes)
    return result


def _verdict(each: _Pending, estimate: Estimate, ends: Ends, threshold: float) -> Verdict:
    """A side with a wrong result never wins."""
    base, other = each.baseline[0], each.candidate[0]
    verdict = ratios.verdict(estimate, *ends, threshold)
    is_wrong = {"faster": other.fault(base), "slower": base.fault(other)}.get(verdict)
    return "inconclusive" if is_wrong else verdict


def _median_ns(side: list[Result], clock: str) -> float:
    return statistics.median(each.time(clock).median_ns or math.nan for each in side)


def _judged(each: _Pending, estimate: Estimate, ends: Ends, clock: str, result: Comparisons) -> Comparison:
    """To be the next in the result."""
    base, other = each.baseline[0], each.candidate[0]
    label = labels.label(other.point, result.names, other.stage)
    result.points[label] = other.point
    remarks = [doubts.ONE_PROCESS] * estimate.of_rounds + [doubts.WITHOUT_FAULTS] * estimate.without_faults
    times_ns = _median_ns(each.baseline, clock), _median_ns(each.candidate, clock)
    if estimate.without_faults and estimate.baseline_ns:
        times_ns = estimate.baseline_ns, estimate.baseline_ns * math.exp(estimate.log_ratio)
    if ratios.verdict(estimate, *ends, result.threshold) == "inconclusive":
        remarks.insert(
            0, doubts.why_inconclusive(estimate, *ends, result.threshold, across_runs=result.is_across)
        )
    faults = zip(each.names, (base.fault(other), other.fault(base)), strict=True)
    conflicts = list(zip(each.names, map(sides.conflict, (base, other)), strict=True))
    if reasons := [f"{name} {text}" for name, text in (*faults, *conflicts) if text]:
        result.obstacles[len(result)] = "; ".join(reasons)
    ignored = {name: [_plain(side.point, name) for side in (base, other)] for name in each.ignored}
    accounts = result.accounts.get(len(result))
    rows = difference.rows_by_line if other.is_watched else difference.rows_of
    return Comparison(
        *each.names,
        label,
        base.point_id,
        other.point_id,
        other.stage,
        clock,
        *times_ns,
        math.exp(estimate.log_ratio),
        *ends,
        _verdict(each, estimate, ends, result.threshold),
        estimate.paired,
        ignored | sides.differences(base, other),
        *(
            (None, None, None)
            if any(text for _, text in conflicts)
            else sides.split(each.baseline, each.candidate)
        ),
        {name: _plain(other.point, name) for name in result.names},
        "; ".join([*reasons, *remarks]) or None,
        base.peak_bytes,
        other.peak_bytes,
        difference.parts_of(rows(accounts[1].steady, accounts[0].steady)) if accounts else [],
        baseline_bound=base.bound,
        bound=other.bound,
        sweep=result.sweep,
    )


def _with_device(
    comparison: Comparison, each: _Pending, clock: str, estimate: Estimate, ends: Ends, threshold: float
) -> Comparison:
    base, other = each.baseline[0], each.candidate[0]
    if sides.conflict(base) or sides.conflict(other):
        return comparison
    # It is a ratio of medians where there are such, and the interval is made to hold that.
    ratio = (
        comparison.device_ratio
        if comparison.device_ratio and clock != "wall"
        else math.exp(estimate.log_ratio)
    )
    return replace(
        comparison,
        device_ratio=ratio,
        device_low=ends[0] and min(ends[0], ratio),
        device_high=ends[1] and max(ends[1], ratio),
        device_verdict=_verdict(each, estimate, ends, threshold),
        device_clock=clock,
        device_work="link" if base.is_link_work or other.is_link_work else "card",
    )


def _plain(point: Point, name: str) -> Any:
    """An axis's value, with a list as it would be typed."""
    return axes.text(name, point[name]) if isinstance(point[name], tuple) else point[name]


def _varying(results: Iterable[Result]) -> list[str]:
    return cases.varying([result.point for result in results])


def _across(machines: list[Side], clock: str, result: Comparisons) -> list[_Pending]:
    first, *others = machines
    result.names = list(dict.fromkeys(name for side in machines for name in _varying(side.pooled)))
    pending = []
    for side in others:
        names, results = (first.name, side.name), (list(first.pooled), list(side.pooled))
        matched = matching.across(*results)
        if not matched.pairs:
            paths = f"'{first.runs[0].folder.path}' and '{side.runs[0].folder.path}'"
            raise BadInput(f"{paths} have no point in common: {matching.obstacle(*results)}.")
        _note_unmatched(matched, *names, result)
        for base, other in matched.pairs:
            ours, theirs = (
                [each for each in own if each.time(clock).geomean_ns] or own
                for own in (first.pooled[base], side.pooled[other])
            )
            if _both_timed(names, ours[0], theirs[0], clock, result):
                pending.append(
                    _Pending(
                        names, ours, theirs, functools.partial(ratios.pooled, ours, theirs), matched.ignored
                    )
                )
    return pending


def _along(run: StoredRun, by: str, clock: str, result: Comparisons) -> list[_Pending]:
    axis, matched = matching.along(run, by)
    result.names = [name for name in _varying(other for _, other in matched.pairs) if name != axis]
    if axis in run.header.variant_axes:
        result.names = [name for name in result.names if name != "variant"]
    _note_unmatched(matched, f"the baseline of {axis}", f"other values of {axis}", result)
    pairings = {name: Pairing(run, name) for name in CLOCKS}

    def estimate(base: Result, other: Result, clock: str) -> Estimate:
        return pairings[clock].estimate(base, other)

    pending = []
    for base, other in matched.pairs:
        names = labels.label(base.point, [axis]), labels.label(other.point, [axis])
        if _both_timed(names, base, other, clock, result):
            pending.append(_Pending(names, [base], [other], functools.partial(estimate, base, other)))
    return pending


def _note_unmatched(matched: Matching, baseline: str, candidate: str, result: Comparisons) -> None:
    for side, other, left in (
        (baseline, candidate, matched.only_baseline),
        (candidate, baseline, matched.only_candidate),
    ):
        names = list(dict.fromkeys([*result.names, *_varying(left)]))
        result.unmatched += [
            LeftOut(side, labels.label(each.point, names, each.stage), f"no match in {other}")
            for each in left
        ]


def _both_timed(names: tuple[str, str], base: Result, other: Result, clock: str, result: Comparisons) -> bool:
    for name, side in zip(names, (base, other), strict=True):
        if not (timing := side.time(clock)).geomean_ns:
            why = timing.reason.text if timing.reason else f"it has no steady {clock} time"
            if side.reason:
                why = ": ".join([side.status, *side.reason.text.splitlines()[:1]])
            label = labels.label(side.point, result.names, side.stage)
            result.skipped.append(LeftOut(name, label, why, failed=side.status == "failed"))
            return False
    return True
