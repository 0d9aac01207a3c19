"""Judges a finding by its control experiment: the point once more, beside one without the cause."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuexp.analysis.arbiter import Conclusion
from gpuexp.analysis.causes.cause import ENOUGH, Basis, Claim, Profile
from gpuexp.analysis.causes.queue import CONTROL_BACKLOG_NS
from gpuexp.analysis.series import Series
from gpuexp.analysis.symptoms.kinds import Stalls
from gpuexp.model.finding import Status, Symptom
from gpuexp.model.reasons import Reason
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats

# A control rules a cause out if it removes less than this share of the extra time.
_RULED_OUT_SHARE = 0.25
# Other spikes could hide the effect if the rerun's are this much beyond those of the cause.
_DROWNED_FACTOR = 1.5


@dataclass(frozen=True)
class Side:
    """A point of the control experiment's run."""

    # For each kind of symptom, its measure in each process.
    measures: dict[Symptom, Floats]
    claims: list[Claim]


@dataclass(frozen=True)
class Tested:
    status: Status = "observed"
    # Why it decides nothing.
    doubt: Literal["not_again", "drowned", "persists", "partial"] | Reason | None = None
    # The symptom's measure without the control, and with it.
    before_ns: float = math.nan
    after_ns: float = math.nan


def control_of(found: Conclusion) -> list[str]:
    """Only a program itself could repeat its steps."""
    return [] if found.claim.result.is_watched else found.claim.cause.control(found.claim.result)


def kind_of(found: Conclusion) -> Symptom:
    """A difference that has a control is measured as its cause's other findings are."""
    kind = found.claim.symptom.kind
    return found.claim.cause.level_kind if kind == "difference" and control_of(found) else kind


def side_of(series: Series, profile: Profile) -> Side:
    lost_ns = np.zeros(len(series.wall))
    for claim in profile.claims:
        if isinstance(claim.symptom, Stalls) and claim.symptom.kind == "spikes":
            lost_ns[claim.symptom.calls] = claim.symptom.each_excess_ns
    medians = series.process_medians(series.steady)
    tenths = (np.array_split(series.wall[own], min(10, len(own))) for own in series.by_process(series.steady))
    measures: dict[Symptom, Floats] = {
        "first_call": series.wall[series.first],
        "spikes": np.array([lost_ns[own].mean() for own in series.by_process(np.arange(len(lost_ns)))]),
        "gap": series.process_medians(np.flatnonzero(series[Sample.position] == 0)),
        "shift": np.array([abs(stats.median(own[-1]) - stats.median(own[0])) for own in tenths]),
        "level": medians,
        "unseen": medians,
        "blocks": series.process_medians(series.steady, Sample.call_ns),
    }
    return Side(measures, profile.claims)


def _cost_ns(claims: list[Claim], found: Conclusion) -> float:
    """What the finding's cause costs in these claims, as its kind of symptom is measured."""
    alike = (
        each.symptom
        for each in claims
        if (each.cause, each.symptom.kind) == (found.claim.cause, kind_of(found))
    )
    return sum(each.lost_ns / each.out_of if isinstance(each, Stalls) else each.excess_ns for each in alike)


def judge(found: Conclusion, rerun: Side, control: Side) -> Tested:
    """A control that fails to act on the cause proves nothing, and leaves the finding `observed`."""
    kind, claim = kind_of(found), found.claim
    center = np.mean if kind in ("spikes", "first_call") else stats.median
    before, after = (float(center(side.measures[kind])) for side in (rerun, control))
    cost_ns = _cost_ns(rerun.claims, found)
    # A cause that was found against another point has no claim of its own, and is there as long as the time is.
    if claim.cause.basis is not Basis.TIME or claim.symptom.kind == "difference":
        is_as_slow = kind == "level" and before > claim.result.wall_ns - claim.symptom.excess_ns / 2
        cost_ns = cost_ns or claim.symptom.excess_ns * is_as_slow
    # These two controls must make the call longer.
    expected_ns = {"blocks": -CONTROL_BACKLOG_NS, "unseen": -cost_ns or -before}.get(kind, cost_ns)
    if not expected_ns:
        return Tested(doubt="not_again")
    share = (before - after) / expected_ns
    # One odd process must not decide it: most of the control's lie beyond the rerun's center.
    if share >= ENOUGH and np.mean((control.measures[kind] - before) * (after - before) > 0) > 0.5:
        return Tested("confirmed", None, before, after)
    if kind == "spikes" and before > _DROWNED_FACTOR * cost_ns:
        return Tested("observed", "drowned", before, after)
    if kind != "blocks" and _cost_ns(control.claims, found) > ENOUGH * cost_ns:
        return Tested("observed", "persists", before, after)
    return (
        Tested("ruled_out", None, before, after)
        if share < _RULED_OUT_SHARE
        else Tested("observed", "partial", before, after)
    )
