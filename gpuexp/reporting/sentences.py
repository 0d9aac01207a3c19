"""Turns a conclusion into a `Finding`: what was seen, the evidence for its cause, the place, and what to do."""

import math
from dataclasses import replace

from gpuexp.analysis import controls
from gpuexp.analysis.arbiter import Conclusion
from gpuexp.analysis.causes.cause import Basis, Claim, Difference
from gpuexp.analysis.causes.differences import OtherWay
from gpuexp.analysis.causes.results import UNEXPLAINED
from gpuexp.analysis.causes.startup import Search
from gpuexp.analysis.causes.timers import Misread
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.symptoms.costs import Cost
from gpuexp.analysis.symptoms.kinds import Drift, Pause, Stalls, WrongResult
from gpuexp.model import cases, labels
from gpuexp.model.account import Entry, Place
from gpuexp.model.finding import Finding
from gpuexp.model.reasons import Reason
from gpuexp.model.result import Fault, Result
from gpuexp.reporting import cost_reasons, costs, evidence, operands
from gpuexp.reporting.blocks import clipped
from gpuexp.reporting.evidence import Words
from gpuexp.reporting.words import (
    both_times,
    change_against,
    change_text,
    factor_text,
    pause_text,
    place_text,
    range_text,
    time_text,
    timer_text,
)
from gpuexp.store import stats
from gpuexp.trace.difference import Row, parts_of

_LONGEST_NAME = 50
# First calls within this factor of each other are given as one time.
_ALIKE_FACTOR = 1.5
_DOUBTS = {
    "not_again": "The effect did not come back in the rerun.",
    "drowned": "Other spikes in the rerun hide the effect.",
    "persists": "The control did not remove the cause.",
    "partial": "The control removed only a part of the extra time.",
}


def finding_of(found: Conclusion, names: list[str]) -> Finding:
    """`names` are the axes that vary in the run."""
    claim, result, baseline = found.claim, found.claim.result, found.baseline
    place = claim.place or Place()
    if found.difference and not isinstance(claim.symptom, Pause):
        sides = (_name(result, found.difference.fast.result), _name(found.difference.fast.result, result))
        seen = difference_text(found.difference, *sides)
    else:
        seen = symptom_text(claim)
    why = reason_for(claim, found.difference)
    texts = [seen, why.text]
    if found.lacking and isinstance(claim.symptom, Stalls):
        texts.append(f"That does not happen with {_name(found.lacking, result)}.")
    return Finding(
        run_id=result.run_id,
        point_id=result.point_id,
        variant=result.point.variant,
        device=result.point.device,
        stage=result.stage,
        point=labels.label(result.point, names, result.stage),
        cause=claim.cause.name,
        symptom=controls.kind_of(found),
        evidence=" ".join(filter(None, texts)),
        advice=why.advice,
        check=controls.control_of(found),
        lost_ns=claim.symptom.lost_ns,
        excess_ns=claim.symptom.excess_ns,
        covered=_covered(claim, found.difference),
        rank=found.rank,
        where=place.where,
        via=place.via,
        operator=place.operator if isinstance(place, Entry) else None,
        kernel=place.kernel if isinstance(place, Entry) else None,
        baseline=labels.label(baseline.point, names, baseline.stage) if baseline else None,
        baseline_point_id=baseline.point_id if baseline else None,
        baseline_device=baseline.point.device if baseline else None,
        gap_ns=found.gap_ns,
        account=parts_of(found.difference.rows)
        if found.difference and found.claim.symptom.kind != "spikes"
        else [],
        module=place.module,
    )


def tested(finding: Finding, test: controls.Tested) -> Finding:
    if isinstance(test.doubt, Reason):
        return replace(finding, effect=f"The control could not run: {test.doubt.text}")
    times = f"{time_text(test.before_ns)} became {time_text(test.after_ns)} with {' '.join(finding.check)}."
    texts = [times * (test.doubt != "not_again"), _DOUBTS.get(test.doubt or "", "")]
    return replace(finding, status=test.status, effect=" ".join(filter(None, texts)))


def _name(result: Result, other: Result) -> str:
    """Names a point by what tells it from the other. A variant's name stands for all that the variant sets."""
    differing = cases.varying([result.point, other.point])
    return clipped(
        labels.label(result.point, ["variant"] if "variant" in differing else differing), _LONGEST_NAME
    )


def _covered(claim: Claim, difference: Difference | None) -> float | None:
    excess_ns = (difference or claim.symptom).excess_ns
    is_a_time = claim.is_measured or (claim.cause.basis in (Basis.ACCOUNT, Basis.COUNT) and bool(difference))
    return min(1.0, claim.covered_ns / excess_ns) if is_a_time and excess_ns else None


def difference_text(found: Difference, slow: str, fast: str) -> str:
    fast_ns, slow_ns = sorted(found.pair.times_ns)
    ratio = max(found.pair.ratio.value, 1 / found.pair.ratio.value)
    point = found.result.point
    burst = " That is over a whole burst, and not just its first call." * bool(
        point.gap_s and point.burst > 1
    )
    return f"{slow} is {change_against(ratio, fast)}{both_times(slow_ns, fast_ns, ratio)}.{burst}"


def effect_text(base: str, other: str, pairs: list[Pair]) -> str:
    """Sums up the pairs in which one value of an axis meets its baseline."""
    if all(pair.candidate.fault(pair.baseline) for pair in pairs):
        return f"{other} gives a wrong result."
    if not (
        clear := [
            pair for pair in pairs if pair.stands_out or (pair.work_ratio != 1 and pair.ratio.stands_out)
        ]
    ):
        if all(pair.verdict == "same" for pair in pairs):
            return f"{other} takes the same time as {base}."
        seen = f" It measured {change_text(pairs[0].ratio.value)}, but that may be noise." * (len(pairs) == 1)
        return f"{other} does not clearly differ from {base}.{seen}"
    largest = max((pair.ratio.value for pair in clear), key=lambda ratio: abs(math.log(ratio)))
    alike = [pair.ratio.value for pair in clear if (pair.ratio.value > 1) == (largest > 1)]
    some = f" in {len(alike)} of {len(pairs)} cases" * (len(alike) < len(pairs))
    least = factor_text(min(max(ratio, 1 / ratio) for ratio in alike))
    if least == (most := factor_text(max(largest, 1 / largest))):
        return f"{other} is {change_against(largest, base)}{some}."
    verb, adjective = ("takes", "long") if largest > 1 else ("is", "fast")
    return f"{other} {verb} {least} to {most} times as {adjective} as {base}{some}."


def fault_text(result: Result, fault: Fault) -> str:
    if fault == "nan":
        return (
            "gives only NaN"
            if result.nan_share == 1
            else f"gives NaN in {result.nan_share:.2%} of its values"
        )
    size = f" by up to {result.max_abs_error:.2g}" if result.max_abs_error else ""
    return f"misses its reference{size}" + ", more than rtol and atol allow" * (fault == "tolerance")


def _noun(result: Result) -> str:
    return "pass" if result.is_timer else "step" if result.is_watched else "call"


def _timer_text(claim: Claim) -> str:
    symptom, timer = claim.symptom, f"timer on {timer_text(claim.result.stage)}"
    if isinstance(claim.evidence, Misread):
        read, own = time_text(claim.evidence.read_ns), time_text(claim.evidence.own_ns)
        return f"Your {timer} reads {read}, but that code takes {own}."
    match symptom:
        case Stalls(kind="first_call") if not symptom.usual_ns:
            return f"The {timer} read {time_text(symptom.wall_ns[0])}."
        case Stalls(kind="first_call"):
            later = f"later ones {time_text(symptom.usual_ns)}"
            return f"The first pass of the {timer} took {time_text(symptom.wall_ns[0])}, and {later}."
        case Stalls():
            times = range_text(symptom.wall_ns.min(), symptom.wall_ns.max())
            passes = f"{symptom.count:,} of {symptom.out_of:,} passes of the {timer}"
            return f"{passes} took {times}, where {time_text(symptom.usual_ns)} is usual."
        case Pause():
            usual = f"against {time_text(symptom.usual_ns)} without one"
            return f"After a pause the {timer} reads {time_text(symptom.slow_ns)}, {usual}."
        case Drift():
            early_ns, late_ns = (symptom.usual_ns, symptom.slow_ns)[:: 1 if symptom.rises else -1]
            return f"The {timer} goes from {time_text(early_ns)} to {time_text(late_ns)} as the passes go on."
    return f"The {timer} reads {time_text(claim.result.wall_ns)}."


def symptom_text(claim: Claim) -> str:
    symptom, result, noun = claim.symptom, claim.result, _noun(claim.result)
    if result.is_timer and not isinstance(symptom, Cost):
        return _timer_text(claim)
    # A watched program's findings are about one part of its steps.
    part = f" in {result.stage}" * (result.is_watched and not result.is_whole)
    took, takes = ("spent", "spends") if part else ("took", "takes")
    match symptom:
        case Cost():
            return costs.title(claim)
        case WrongResult():
            return f"It {fault_text(result, symptom.fault)}."
        case Stalls(kind="first_call"):
            some = f" in {symptom.count} of {symptom.out_of} processes" * (symptom.count < symptom.out_of)
            later = f", and later ones {time_text(symptom.usual_ns)}" * bool(symptom.usual_ns)
            least_ns, most_ns = symptom.wall_ns.min(), symptom.wall_ns.max()
            are_alike = most_ns < _ALIKE_FACTOR * least_ns
            times = time_text(stats.median(symptom.wall_ns)) if are_alike else range_text(least_ns, most_ns)
            return f"The first {noun} {took} {times}{part}{some}{later}."
        case Stalls():
            times = range_text(symptom.wall_ns.min(), symptom.wall_ns.max())
            usual = f", where {time_text(symptom.usual_ns)} is usual" * (symptom.usual_ns >= 1)
            calls, period_ns = symptom.period or (None, None)
            period = f" That happens every {f'{calls:,} {noun}s' if calls else time_text(period_ns)}." * bool(
                symptom.period
            )
            return f"{symptom.count:,} of {symptom.out_of:,} {noun}s {took} {times}{part}{usual}.{period}"
        case Pause():
            text = (
                f"After a pause of {pause_text(result.point.gap_s)} a call takes {time_text(symptom.slow_ns)}"
            )
            return f"{text}, against {time_text(symptom.usual_ns)} without one."
        case Drift():
            early_ns, late_ns = (symptom.usual_ns, symptom.slow_ns)[:: 1 if symptom.rises else -1]
            how = "gradually" if symptom.jump_at is None else f"at about {noun} {symptom.jump_at:,}"
            times = f"from {time_text(early_ns)} to {time_text(late_ns)}"
            return f"The time{part} {'rises' if symptom.rises else 'falls'} {how}, {times}."
    return "" if claim.cause.steps else f"A {noun} {takes} {time_text(result.wall_ns)}{part}."


def _doing_text(claim: Claim, difference: Difference | None) -> str:
    symptom, doing = claim.symptom, claim.cause.doing
    if doing and claim.is_measured:
        share = (
            claim.covered_ns / (difference or symptom).excess_ns
            if difference or symptom.kind != "level"
            else None
        )
        if share is None:
            share, whole = claim.covered_ns / claim.result.wall_ns, "that"
        else:
            whole = "the extra time"
        amount = "All" if share > 0.995 else f"About {share:.0%}"
        return f"{amount} of {whole} is spent {doing}."
    if doing and isinstance(symptom, Stalls):
        return f"{'They were' if symptom.kind == 'spikes' and symptom.count > 1 else 'It was'} {doing}."
    return ""


def reason_for(claim: Claim, difference: Difference | None, *, has_line: bool = False) -> Words:
    """Words the cause and its place. Every command prints this for the claim. With `has_line`, the line has been said."""
    place = claim.place or Place()
    if isinstance(claim.symptom, Cost):
        words = cost_reasons.reason_for(claim)
    elif difference and isinstance(claim.evidence, Row):
        words = operands.of_row(claim.evidence, difference, claim.covered_ns)
    elif difference and isinstance(claim.evidence, OtherWay):
        words = operands.of_other_way(claim.evidence, difference)
    else:
        words = evidence.worded(claim.evidence, claim)
        # Such a place is a switch's line or a timer's, and not where the time went.
        is_named = isinstance(claim.evidence, Misread | Search)
        is_named |= has_line and isinstance(place, Place) and place == Place(place.where)
        where = "" if is_named else _where_text(place)
        texts = _doing_text(claim, difference), words.text, _both_text(claim, difference), where
        words = Words(" ".join(filter(None, texts)), words.advice)
    return Words(words.text, words.advice or evidence.advice_in(place.via) or claim.cause.advice)


def _both_text(claim: Claim, difference: Difference | None) -> str:
    others = difference.fast.claims if difference and claim.symptom is not difference else []
    has_it = any((each.cause, each.symptom.kind) == (claim.cause, claim.symptom.kind) for each in others)
    return "The faster side has this cost too, but less of it." * (has_it and claim.cause is not UNEXPLAINED)


def _where_text(place: Entry | Place) -> str:
    if not place.where and not (isinstance(place, Entry) and place.operator):
        return ""
    late = ", or just before it" * (isinstance(place, Place) and place.is_late)
    return f"Where: {place_text(place).removeprefix('at ')}{late}."
