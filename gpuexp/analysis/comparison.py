"""Comparisons across runs, and along an axis of one."""

import functools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gpuexp.analysis import labels, matching, ratios
from gpuexp.analysis.labels import Row
from gpuexp.analysis.matching import Matching, Member
from gpuexp.analysis.ratios import Estimate
from gpuexp.errors import BadInput, unknown
from gpuexp.store.columns import CLOCKS
from gpuexp.store.reader import StoredRun

_CONTEXT = (
    *("gpu_name", "cpu_name", "pcie_link", "isolation", "start_method"),
    *(f"{name}_version" for name in ("driver", "cuda", "cudnn", "torch", "python")),
)


@dataclass(frozen=True)
class Comparison:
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
    verdict: str
    paired: bool
    # What else differs, as name: [baseline's, candidate's].
    differences: dict[str, list[Any]]
    # The difference in wall time, split. None where the device's time is not known on both sides.
    host_part_ns: float | None
    device_part_ns: float | None
    device_ratio: float | None
    axes: dict[str, Any]


@dataclass(frozen=True)
class LeftOut:
    side: str
    point: str
    reason: str


class Comparisons(list[Comparison]):
    """A list of comparisons, with what could not be compared."""

    def __init__(self, items: Iterable[Comparison] = ()) -> None:
        super().__init__(items)
        self.unmatched: list[LeftOut] = []
        self.skipped: list[LeftOut] = []
        self.partial: list[str] = []
        # The axes that `point` names.
        self.names: list[str] = []

    @property
    def has_failed_point(self) -> bool:
        return any(each.reason.startswith("failed") for each in self.skipped)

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
    baseline: Member
    candidate: Member
    estimate: Estimate
    ignored: dict[str, list[Any]] = field(default_factory=dict)


def run_names(runs: list[StoredRun]) -> list[str]:
    """Labels or hardware, told apart by folder or by number where two are alike."""
    names = [run.name for run in runs]
    for tell_apart in (lambda at: runs[at].folder.path.resolve().name, lambda at: str(at + 1)):
        if len(set(names)) < len(names):
            names = [
                f"{runs[at].name} ({tell_apart(at)})" if names.count(n) > 1 else n
                for at, n in enumerate(names)
            ]
    return names


def compare(runs: list[StoredRun], by: str | None, clock: str, threshold: float) -> Comparisons:
    if clock not in CLOCKS:
        raise unknown("clock", clock, CLOCKS)
    if not isinstance(threshold, int | float) or not 0 <= threshold < 1:
        raise BadInput(f"threshold {threshold!r} is not a fraction under 1. For 5% write 0.05.")
    if (by is None) == (len(runs) == 1):
        raise BadInput("compare takes two or more runs, or one run and --by AXIS.")
    for run in runs:
        if not run.rows:
            raise BadInput(f"'{run.folder.path}' has no finished point yet. Finish it with 'gpuexp resume'.")
    result = Comparisons()
    result.partial = [str(run.folder.path) for run in runs if run.partial]
    pending = _across(runs, clock, result) if by is None else _along(runs[0], by, clock, result)
    if not pending:
        if result.skipped:
            raise BadInput(f"no matching point has a {clock} time on both sides: {result.skipped[0].reason}.")
        raise BadInput(
            "the runs have no point in common." if by is None else f"no two points differ in {by} alone."
        )
    for each, (low, high) in zip(pending, ratios.intervals([each.estimate for each in pending]), strict=True):
        base, row = each.baseline.row, each.candidate.row
        result.append(
            Comparison(
                *each.names,
                labels.label(each.candidate.axes, result.names, row["stage"]),
                base["point_id"],
                row["point_id"],
                row["stage"],
                clock,
                base[f"{clock}_median_ns"],
                row[f"{clock}_median_ns"],
                math.exp(each.estimate.log_ratio),
                low,
                high,
                ratios.verdict(each.estimate, low, high, threshold),
                each.estimate.paired,
                each.ignored | _differences(base, row),
                *_split(base, row),
                {name: labels.value_of(each.candidate.axes, name) for name in result.names},
            )
        )
    return result


def _across(runs: list[StoredRun], clock: str, result: Comparisons) -> list[_Pending]:
    names = run_names(runs)
    sides = [matching.members(run, number_cards=True) for run in runs]
    result.names = list(
        dict.fromkeys(name for side in sides for name in labels.varying([m.axes for m in side]))
    )
    pending = []
    for run, name, side in zip(runs[1:], names[1:], sides[1:], strict=True):
        matched = matching.across(sides[0], side)
        if not matched.pairs:
            raise BadInput(
                f"'{runs[0].folder.path}' and '{run.folder.path}' have no point in common: {matching.obstacle(sides[0], side)}."
            )
        _note_unmatched(matched, names[0], name, result)
        for base, other in matched.pairs:
            if _both_timed((names[0], name), base, other, clock, result):
                estimate = ratios.unpaired(base.row, other.row, clock, across_runs=True)
                pending.append(_Pending((names[0], name), base, other, estimate, matched.ignored))
    return pending


def _along(run: StoredRun, by: str, clock: str, result: Comparisons) -> list[_Pending]:
    axis, matched = matching.along(run, by)
    result.names = [
        name for name in labels.varying([other.axes for _, other in matched.pairs]) if name != axis
    ]
    if axis in run.header["variant_axes"]:
        result.names = [name for name in result.names if name != "variant"]
    _note_unmatched(matched, f"the baseline of {axis}", f"other values of {axis}", result)
    rounds = {id(row): ratios.round_medians(rows, clock) for group in run.groups() for row, rows in group}
    pending = []
    for base, other in matched.pairs:
        names = labels.label(base.axes, [axis]), labels.label(other.axes, [axis])
        if _both_timed(names, base, other, clock, result):
            shared = base.row["group"] == other.row["group"]
            estimate = ratios.paired(rounds[id(base.row)], rounds[id(other.row)]) if shared else None
            estimate = estimate or ratios.unpaired(base.row, other.row, clock, across_runs=False)
            pending.append(_Pending(names, base, other, estimate))
    return pending


def _note_unmatched(matched: Matching, baseline: str, candidate: str, result: Comparisons) -> None:
    for side, other, left in (
        (baseline, candidate, matched.only_baseline),
        (candidate, baseline, matched.only_candidate),
    ):
        names = list(dict.fromkeys([*result.names, *labels.varying([member.axes for member in left])]))
        result.unmatched += [
            LeftOut(side, labels.label(member.axes, names, member.row["stage"]), f"no match in {other}")
            for member in left
        ]


def _both_timed(names: tuple[str, str], base: Member, other: Member, clock: str, result: Comparisons) -> bool:
    for name, member in zip(names, (base, other), strict=True):
        row = member.row
        if not row[f"{clock}_geomean_ns"]:
            reason = row.get(f"{clock}_reason") or f"it has no steady {clock} time"
            reason = f"{row['status']}: {row['reason'].splitlines()[0]}" if row["status"] != "ok" else reason
            result.skipped.append(
                LeftOut(name, labels.label(member.axes, result.names, row["stage"]), reason)
            )
            return False
    return True


@functools.lru_cache(maxsize=256)
def _state_differences(ours: str | None, theirs: str | None) -> dict[str, list[Any]]:
    first, second = (json.loads(text or "{}") for text in (ours, theirs))
    return {
        name: [first[name], second[name]]
        for name in first
        if name != "env" and second.get(name, first[name]) != first[name]
    }


def _differences(base: Row, other: Row) -> dict[str, list[Any]]:
    names = (*_CONTEXT, "device_stream") if base["device_stream"] and other["device_stream"] else _CONTEXT
    found = {name: [base[name], other[name]] for name in names if base[name] != other[name]}
    speed = "host_loop_ns" if base["host_loop_ns"] and other["host_loop_ns"] else "host_dispatch_ns"
    times_ns = [row[speed] for row in (base, other)]
    if all(times_ns) and max(times_ns) > 1.15 * min(times_ns):
        found[speed] = [round(each) for each in times_ns]
    return found | _state_differences(base["process_state"], other["process_state"])


def _is_host_and_own_work(row: Row) -> bool:
    """The wall time lacks the device's without a closing sync, and holds queued work without an opening one."""
    may_be_busy = row["backlog_s"] or (row["sync"] == "after" and (row["before"] or row["after"]))
    return row["sync"] in ("both", "after") and not may_be_busy


def _split(base: Row, other: Row) -> tuple[float | None, float | None, float | None]:
    """The device's part is the change in its own time. The host's is the rest of the change in wall time."""
    walls = base["wall_median_ns"], other["wall_median_ns"]
    change = None if None in walls else walls[1] - walls[0]
    if base["device"] == other["device"] == "cpu":
        return change, 0.0, None
    for clock in ("device", "kernel"):
        ours, theirs = base[f"{clock}_median_ns"], other[f"{clock}_median_ns"]
        if ours and theirs:
            contained = change is not None and _is_host_and_own_work(base) and _is_host_and_own_work(other)
            return (change - (theirs - ours) if contained else None), theirs - ours, theirs / ours
    return None, None, None
