"""What `compare` returns: judged pairs of points as plain records, and what could not be compared."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from statistics import geometric_mean
from typing import Any

from gpuexp.analysis.compare import gate, machines, matching, pairs, sides
from gpuexp.analysis.compare.aspects import Aspects, MemoryVerdict, aspects_of
from gpuexp.analysis.compare.machines import Side
from gpuexp.analysis.compare.matching import Matching
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.ratios import Pairing
from gpuexp.analysis.compare.topics import Topic, topics_of
from gpuexp.analysis.noise import Ratio, Verdict
from gpuexp.model import axes, cases, labels
from gpuexp.model.account import Part
from gpuexp.model.errors import BadInput, unknown
from gpuexp.model.point import Point
from gpuexp.model.result import Result
from gpuexp.model.samples import CLOCKS
from gpuexp.model.settings import Settings
from gpuexp.reporting import doubts
from gpuexp.reporting.aspects import tail_reason
from gpuexp.reporting.doubts import judgement_text
from gpuexp.store.run import StoredRun
from gpuexp.trace import difference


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
    # For programs: identical, close or different. None where that cannot be judged, and `results_reason` says why.
    results: str | None = None
    results_reason: str | None = None
    baseline_startup_ns: float | None = None
    startup_ns: float | None = None
    # Of peak memory: more, less, same or inconclusive. None where a side has none.
    memory_ratio: float | None = None
    memory_verdict: MemoryVerdict | None = None
    # Of the 99th percentile. `tail_reason` says why there is no verdict.
    tail_ratio: float | None = None
    tail_verdict: Verdict | None = None
    tail_reason: str | None = None
    # Where the two differ in their items, `ratio` is of the time for one item.
    baseline_items_per_s: float | None = None
    items_per_s: float | None = None


@dataclass(frozen=True)
class LeftOut:
    """A point that could not be compared."""

    side: str
    point: str
    reason: str
    failed: bool = False
    does_not_fit: bool = False
    # Whether it is a candidate whose baseline does fit.
    no_longer_fits: bool = False


class Comparisons(list[Comparison]):
    """A list of comparisons, with what could not be compared."""

    def __init__(self, items: Iterable[Comparison] = ()) -> None:
        super().__init__(items)
        self.unmatched: list[LeftOut] = []
        self.skipped: list[LeftOut] = []
        self.warnings: list[str] = []
        # The axes that `point` names.
        self.names: list[str] = []
        # In the list's order: the pair behind each comparison, and its memory, tail and results.
        self.pairs: list[Pair] = []
        self.aspects: list[Aspects] = []
        self.topics: list[Topic] = []
        self.sweep, self.threshold = "", Settings.threshold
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

    def fails(self, fail_on: Collection[str]) -> bool:
        is_too_large = bool(fail_on) and any(each.no_longer_fits for each in self.skipped)
        return is_too_large or any(each.fails(fail_on) for each in self.aspects)

    @property
    def has_failed_point(self) -> bool:
        return any(each.failed for each in self.skipped)

    @property
    def geometric_means(self) -> dict[str, float]:
        """The geometric mean of each candidate's ratios. A staged point counts once, by its total."""
        whole = [each for each in self if each.stage in ("", "total")]
        names = dict.fromkeys(each.candidate for each in whole)
        return {
            name: geometric_mean(each.ratio for each in whole if each.candidate == name) for name in names
        }


def compare(runs: list[StoredRun], by: str | None, clock: str, threshold: float | None) -> Comparisons:
    threshold = runs[0].header.threshold if threshold is None else threshold
    if clock not in CLOCKS:
        raise unknown("clock", clock, CLOCKS)
    if not isinstance(threshold, int | float) or not 0 <= threshold < 1:
        raise BadInput(f"threshold {threshold!r} is not a fraction under 1. For 5% write 0.05.")
    if by is None and len(runs) == 1:
        raise BadInput("compare takes two or more runs, or one run and --by AXIS.")
    if len({run.is_trace_file for run in runs}) > 1:
        raise BadInput("a trace can be set beside other traces only, since the profiler slows the CPU.")
    jobs: list[tuple[list[StoredRun], str | None]] = [([run], by) for run in runs] if by else [(runs, None)]
    alone: list[StoredRun] = []
    if by is None and all(run.results for run in runs) and not machines.is_one_experiment(runs):
        sweeps = machines.by_sweep(runs)
        several: list[tuple[list[StoredRun], str | None]] = [(own, None) for own in sweeps if len(own) > 1]
        alone = [own[0] for own in sweeps if len(own) == 1 and several]
        is_suite = len({run.folder.path.resolve().parent for run in runs}) == 1
        jobs = several or [([run], axis) for run in runs if is_suite for axis in gate.axes_of(run)] or jobs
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
        for name in ("unmatched", "skipped", "warnings", "pairs", "aspects", "topics"):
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
    result.warnings = [f"in '{run.folder.path}', {text}" for run in runs for text in doubts.warnings(run)]
    result.warnings += [f"'{run.folder.path}' is partial." for run in runs if run.partial]
    found = _across(result, clock) if by is None else _along(result, by, clock)
    if not found and result.skipped:
        raise BadInput(f"no matching point has a {clock} time on both sides: {result.skipped[0].reason}.")
    if not found:
        raise BadInput(
            "the runs have no point in common." if by is None else f"no two points differ in {by} alone."
        )
    result.pairs = list(found)
    on_device = pairs.on_device(
        [pair for pair in found if not any(map(sides.has_conflict, (pair.baseline, pair.candidate)))]
    )
    result.aspects = list(aspects_of(result.pairs).values())
    for (pair, (names, ignored)), beside in zip(found.items(), result.aspects, strict=True):
        comparison = _comparison(beside, names, ignored, result)
        result.append(_with_device(comparison, pair, *on_device[pair]) if pair in on_device else comparison)
    result.topics = (
        topics_of({pair: names for pair, (names, _) in found.items()}, on_device) if by is None else []
    )
    return result


# For each pair: the names of its two sides, and the axes that the matching has ignored.
_Named = dict[Pair, tuple[tuple[str, str], list[str]]]


def _across(result: Comparisons, clock: str) -> _Named:
    first, *others = result.machines
    result.names = list(dict.fromkeys(name for side in result.machines for name in _varying(side.pooled)))
    matched = {side: matching.across(list(first.pooled), list(side.pooled)) for side in others}
    for side, own in matched.items():
        if not own.pairs:
            paths = f"'{first.runs[0].folder.path}' and '{side.runs[0].folder.path}'"
            raise BadInput(
                f"{paths} have no point in common: {matching.obstacle(list(first.pooled), list(side.pooled))}."
            )
        _note_unmatched(own, first.name, side.name, result)
        for both in own.pairs:
            untimed = (
                each
                for each in zip((first, side), both, strict=True)
                if not pairs.timed_results(*each, clock)
            )
            result.skipped += [
                _skipped(machine.name, each, both[0], clock, result) for machine, each in untimed
            ][:1]
    by_run = {id(side.runs[0]): side for side in others}
    found = (
        (pair, by_run[id(pair.runs[1])]) for pair in pairs.across(first, matched, clock, result.threshold)
    )
    return {pair: ((first.name, side.name), matched[side].ignored) for pair, side in found}


def _along(result: Comparisons, by: str, clock: str) -> _Named:
    run = result.machines[0].runs[0]
    axis, matched = matching.along(run, by)
    hidden = {axis, "variant"} if axis in run.header.variant_axes else {axis}
    result.names = [name for name in _varying(other for _, other in matched.pairs) if name not in hidden]
    _note_unmatched(matched, f"the baseline of {axis}", f"other values of {axis}", result)

    def name(side: Result) -> str:
        return labels.label(side.point, [axis])

    for both in matched.pairs:
        result.skipped += [
            _skipped(name(each), each, both[0], clock, result)
            for each in both
            if not pairs.is_timed(clock, each)
        ][:1]
    found = pairs.within(run, axis, matched.pairs, Pairing(run, clock), result.threshold)
    return {pair: ((name(pair.baseline), name(pair.candidate)), []) for pair in found}


def _comparison(
    beside: Aspects, names: tuple[str, str], ignored: list[str], result: Comparisons
) -> Comparison:
    pair, judgement = beside.pair, beside.results
    base, other = pair.baseline, pair.candidate
    theirs, ours = (run.account_of(side) for run, side in zip(pair.runs, (base, other), strict=True))
    has_conflict = sides.has_conflict(base) or sides.has_conflict(other) or pair.work_ratio != 1
    return Comparison(
        *names,
        labels.label(other.point, result.names, other.stage),
        base.point_id,
        other.point_id,
        other.stage,
        pair.clock,
        *pair.times_ns,
        pair.ratio.value,
        pair.ratio.low,
        pair.ratio.high,
        pair.verdict,
        pair.ratio.estimate.paired,
        {name: [_plain(side.point, name) for side in (base, other)] for name in ignored}
        | sides.differences(base, other),
        *((None, None, None) if has_conflict else sides.split(pair.baselines, pair.candidates)),
        {name: _plain(other.point, name) for name in result.names},
        "; ".join([*doubts.obstacles(pair, names), *doubts.remarks(pair), *doubts.of_results(judgement)])
        or None,
        base.peak_bytes,
        other.peak_bytes,
        difference.parts_of(difference.rows_of(ours.steady, theirs.steady))
        if ours and theirs and pair.clock == "wall" and pair.work_ratio == 1
        else [],
        baseline_bound=base.bound,
        bound=other.bound,
        sweep=result.sweep,
        results=judgement.verdict if judgement else None,
        results_reason=judgement_text(judgement) if judgement else None,
        baseline_startup_ns=base.startup_ns,
        startup_ns=other.startup_ns,
        memory_ratio=beside.memory.value if beside.memory else None,
        memory_verdict=beside.memory_verdict,
        tail_ratio=beside.tail.value if beside.tail else None,
        tail_verdict=beside.tail_verdict,
        tail_reason=tail_reason(beside),
        baseline_items_per_s=base.items_per_s,
        items_per_s=other.items_per_s,
    )


def _with_device(comparison: Comparison, pair: Pair, clock: str, ratio: Ratio) -> Comparison:
    return replace(
        comparison,
        device_ratio=ratio.value,
        device_low=ratio.low,
        device_high=ratio.high,
        device_verdict=pair.verdict_on(ratio),
        device_clock=clock,
        device_work="link" if pair.baseline.is_link_work or pair.candidate.is_link_work else "card",
    )


def _plain(point: Point, name: str) -> Any:
    """An axis's value, with a list as it would be typed."""
    return axes.text(name, point[name]) if isinstance(point[name], tuple) else point[name]


def _varying(results: Iterable[Result]) -> list[str]:
    return cases.varying([result.point for result in results])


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


def _skipped(name: str, side: Result, baseline: Result, clock: str, result: Comparisons) -> LeftOut:
    timing = side.time(clock)
    why = timing.reason.text if timing.reason else f"it has no steady {clock} time"
    if side.reason:
        why = ": ".join([side.status, *side.reason.text.splitlines()[:1]])
    return LeftOut(
        name,
        labels.label(side.point, result.names, side.stage),
        why,
        side.status == "failed",
        side.does_not_fit,
        side.no_longer_fits(baseline),
    )
