"""Judges pairs of points, along an axis of one run or across runs. Every command's ratios and verdicts come from here."""

import contextlib
import functools
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from gpuexp.analysis import noise
from gpuexp.analysis.compare import device, matching, ratios, results
from gpuexp.analysis.compare.machines import Side
from gpuexp.analysis.compare.ratios import Pairing
from gpuexp.analysis.noise import Estimate, Ratio, Verdict
from gpuexp.model import cases
from gpuexp.model.errors import BadInput
from gpuexp.model.result import Result
from gpuexp.model.samples import STEADY, Sample
from gpuexp.store import stats
from gpuexp.store.run import StoredRun

# Two neighbouring sizes are worth a look if the smaller takes this much longer, or the larger does and is this near.
_OUT_OF_STEP_FACTOR, _NEAR_SIZE_FACTOR = 1.3, 1.25
# Two medians stand for a pair as long as their ratio is this near to the one that was judged, or within its interval.
_AGREEING_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Pair:
    """A candidate against its baseline. Each side has a result for each of its runs."""

    baselines: list[Result]
    candidates: list[Result]
    # The first run of each side.
    runs: tuple[StoredRun, StoredRun]
    # None across runs.
    axis: str | None
    clock: str
    # The candidate's time over the baseline's, and how to estimate that on another clock.
    ratio: Ratio
    estimate_on: Callable[[str], Estimate] = field(repr=False)

    @property
    def baseline(self) -> Result:
        return self.baselines[0]

    @property
    def candidate(self) -> Result:
        return self.candidates[0]

    @property
    def work_ratio(self) -> float:
        """The candidate's items in a call over the baseline's. `ratio` is of the time for one item."""
        return _work_ratio(self.baseline, self.candidate, self.axis)

    @functools.cached_property
    def judgement(self) -> results.Judgement | None:
        """Whether the two compute the same. None unless both are programs."""
        return results.of_programs(self.runs, self.baseline, self.candidate)

    @property
    def ratio_by_rows(self) -> float | None:
        """For two programs whose steps may not be the same work: the ratio for one row of their models' inputs."""
        base, other = self.baseline, self.candidate
        if (
            self.work_ratio != 1
            or not (base.call_items and other.call_items)
            or base.call_items == other.call_items
        ):
            return None
        is_unlike = self.judgement and self.judgement.obstacle in ("steps", "shapes")
        return self.ratio.value * base.call_items / other.call_items if is_unlike else None

    @property
    def is_reversed_by_rows(self) -> bool:
        if not (by_rows := self.ratio_by_rows):
            return False
        is_near = abs(by_rows - 1) < self.ratio.threshold
        return self.ratio.verdict != ("same" if is_near else "slower" if by_rows > 1 else "faster")

    def verdict_on(self, ratio: Ratio) -> Verdict:
        """A side with a wrong result never wins, and nor does one that may only have done less."""
        base, other = self.baseline, self.candidate
        is_wrong = {"faster": other.fault(base), "slower": base.fault(other)}.get(ratio.verdict)
        return "inconclusive" if is_wrong or self.is_reversed_by_rows else ratio.verdict

    @property
    def verdict(self) -> Verdict:
        return self.verdict_on(self.ratio)

    @functools.cached_property
    def times_ns(self) -> tuple[float, float]:
        """The two medians. Where they would contradict the ratio, the times of the rounds that it is taken over."""
        ours, theirs = (
            statistics.median(each.time(self.clock).median_ns or math.nan for each in side)
            for side in (self.baselines, self.candidates)
        )
        if self.work_ratio != 1:
            return ours, theirs
        ratio, seen = self.ratio, theirs / ours
        is_inside = (ratio.low or 0) <= seen <= (ratio.high or math.inf) and (seen > 1) == (ratio.value > 1)
        if abs(seen / ratio.value - 1) < _AGREEING_SHARE or (is_inside and not ratio.estimate.without_faults):
            return ours, theirs
        ours = ratio.estimate.baseline_ns or ours
        return ours, ours * ratio.value

    @property
    def slow(self) -> Result:
        return self.candidate if self.ratio.value > 1 else self.baseline

    @property
    def fast(self) -> Result:
        return self.baseline if self.ratio.value > 1 else self.candidate

    @property
    def gap_ns(self) -> float:
        return abs(self.times_ns[1] - self.times_ns[0])

    @property
    def stands_out(self) -> bool:
        return self.ratio.stands_out and self.work_ratio == 1 and not self.fast.fault(self.slow)


def _work_ratio(base: Result, other: Result, axis: str | None) -> float:
    """Two versions of a program may feed their models differently for the same work, so their inputs do not tell."""
    is_known = base.items_from == other.items_from and (
        base.items_from != "input" or str(axis).startswith(("args.", "items"))
    )
    is_known |= "axis" in (base.items_from, other.items_from) and "input" not in (
        base.items_from,
        other.items_from,
    )
    return other.call_items / base.call_items if is_known and base.call_items and other.call_items else 1


def _per_item(estimate: Estimate, base: Result, other: Result, axis: str | None) -> Estimate:
    return replace(estimate, log_ratio=estimate.log_ratio - math.log(_work_ratio(base, other, axis)))


def is_timed(clock: str, *sides: Result) -> bool:
    return all(each.time(clock).geomean_ns for each in sides)


def within(
    run: StoredRun, axis: str, matched: Iterable[tuple[Result, Result]], pairing: Pairing, threshold: float
) -> list[Pair]:
    """Judges those of one run's matched points that have a time on both sides, as one family."""
    pairings = functools.cache(lambda clock: pairing if clock == pairing.clock else Pairing(run, clock))

    def estimate(base: Result, other: Result, clock: str) -> Estimate:
        return _per_item(pairings(clock).estimate(base, other), base, other, axis)

    timed = [each for each in matched if is_timed(pairing.clock, *each)]
    judged = noise.judge([estimate(*each, pairing.clock) for each in timed], threshold)
    return [
        Pair(
            [base], [other], (run, run), axis, pairing.clock, ratio, functools.partial(estimate, base, other)
        )
        for (base, other), ratio in zip(timed, judged, strict=True)
    ]


def along(run: StoredRun, by: str, pairing: Pairing) -> list[Pair]:
    """Empty if the run has no two points that differ in this axis alone."""
    with contextlib.suppress(BadInput):
        axis, matched = matching.along(run, by)
        return within(run, axis, matched.pairs, pairing, run.header.threshold)
    return []


def across(first: Side, others: dict[Side, matching.Matching], clock: str, threshold: float) -> list[Pair]:
    """Judges each machine's matched points against the first machine's, as one family."""
    timed = []
    for side, matched in others.items():
        for base, other in matched.pairs:
            ours, theirs = (timed_results(*each, clock) for each in ((first, base), (side, other)))
            timed += [(ours, theirs, side)] * bool(ours and theirs)

    def estimate(ours: list[Result], theirs: list[Result], clock: str) -> Estimate:
        return _per_item(ratios.unpaired(ours, theirs, clock, across_runs=True), ours[0], theirs[0], None)

    estimators = [functools.partial(estimate, ours, theirs) for ours, theirs, _ in timed]
    judged = noise.judge([each(clock) for each in estimators], threshold)
    return [
        Pair(ours, theirs, (first.runs[0], side.runs[0]), None, clock, ratio, estimator)
        for (ours, theirs, side), ratio, estimator in zip(timed, judged, estimators, strict=True)
    ]


def timed_results(side: Side, result: Result, clock: str) -> list[Result]:
    """The point's results in a machine's runs. A part that most steps lack, such as validation, counts by its mean."""
    results = side.pooled[result]
    if result.is_watched and not result.is_program and clock == "wall":
        runs = {run.header.run_id: run for run in side.runs}
        results = [
            each if is_timed(clock, each) else _by_its_mean(runs[each.run_id], each) for each in results
        ]
    return [each for each in results if is_timed(clock, each)]


def _by_its_mean(run: StoredRun, result: Result) -> Result:
    samples = run.samples_of(result)
    walls_ns = samples[Sample.wall_ns][samples[Sample.phase] == STEADY]
    # Each stretch of the run gets an equal share of the steps that have the part.
    had_ns = walls_ns[walls_ns > 0]
    if not len(had_ns):
        return result
    blocks = np.arange(len(had_ns)) * result.units // len(had_ns) * 1.0
    return replace(
        result, times={"wall": stats.summarize(had_ns * len(had_ns) / len(walls_ns), blocks, None)}
    )


def on_device(pairs: list[Pair]) -> dict[Pair, tuple[str, Ratio]]:
    """The ratios of the GPU's own times, each with the name of the clock that it is from."""
    found = {
        pair: device.estimate(pair.baselines, pair.candidates, pair.estimate_on)
        for pair in pairs
        if pair.work_ratio == 1
    }
    known = {pair: each for pair, each in found.items() if each}
    judged = noise.judge([each[1] for each in known.values()], pairs[0].ratio.threshold if pairs else 0)
    return {pair: (known[pair][0], ratio) for pair, ratio in zip(known, judged, strict=True)}


def of_every_axis(run: StoredRun, pairing: Pairing) -> list[Pair]:
    """The pairs that a sweep asks about. That more data takes longer is no question."""
    header, found = run.header, list[Pair]()
    ignored = {*header.derived_axes, *(() if header.compare_variants else ("variant", *header.variant_axes))}
    for axis in cases.varying([result.point for result in run.measured]):
        if axis == "shape" and axis not in ignored:
            found += within(run, axis, _odd_sizes(run), pairing, header.threshold)
        elif axis not in ignored:
            found += [pair for pair in along(run, axis, pairing) if not _is_of_size(pair)]
    return found


def _is_of_size(pair: Pair) -> bool:
    """An argument that the shape follows from, such as a batch size; or the dtype of a plain copy."""
    if pair.work_ratio != 1:
        return not pair.candidate.is_program
    if pair.axis == "dtype":
        return pair.candidate.point.op in ("h2d", "d2h", "d2d")
    return str(pair.axis).startswith("args.") and pair.baseline.point.shape != pair.candidate.point.shape


def _odd_sizes(run: StoredRun) -> Iterator[tuple[Result, Result]]:
    ladders: dict[Hashable, list[Result]] = defaultdict(list)
    for result in sorted(run.measured, key=lambda each: each.point.input_bytes):
        if result.point.input_bytes and result.wall.median_ns:
            ladders[result.point.apart_from("shape"), result.stage].append(result)
    for small, large in (each for ladder in ladders.values() for each in itertools.pairwise(ladder)):
        growth, ratio = large.point.input_bytes / small.point.input_bytes, large.wall_ns / small.wall_ns
        if ratio < 1 / _OUT_OF_STEP_FACTOR or (
            growth <= _NEAR_SIZE_FACTOR and ratio > _OUT_OF_STEP_FACTOR * growth**2
        ):
            yield small, large
