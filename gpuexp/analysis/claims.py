"""Puts each symptom to every cause, and collects what they claim."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuexp.analysis import arbiter, blame
from gpuexp.analysis.causes import CAUSES, history
from gpuexp.analysis.causes.cause import (
    ENOUGH,
    Basis,
    Cause,
    Claim,
    Difference,
    Profile,
    Support,
    traced_excess,
)
from gpuexp.analysis.causes.host import TooManyThreads
from gpuexp.analysis.causes.results import UNEXPLAINED
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.symptoms import changes, stalls
from gpuexp.analysis.symptoms.costs import Step, is_backward
from gpuexp.analysis.symptoms.kinds import Drift, Pause, Stalls, Symptom, TwoSets
from gpuexp.model.account import Entry, Place, wait_below
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats
from gpuexp.trace.difference import costliest, total_ns

# A thread's CPU time moves in ticks of 4 ms. Extra work beyond this is the call's own, whatever else it waited for.
_OWN_WORK_NS = 8_000_000
# Sharing a CPU also cools its caches. A point that is this much slower even with its CPU is slower by itself.
_STRETCHED_FACTOR = 1.3
# Spikes under a tenth of the longest are told apart where the rest are this much of the time: they blur a period.
_LONG_SPIKES_SHARE = 0.75
# Evidence is set aside if it covers under this share of what other evidence does.
_TRIFLE_SHARE = 0.1
# This many stack samples at one line speak for the slow steps of about that length which no sample has met.
_AGREEING_STACKS = 3


def profile_of(series: Series) -> Profile:
    """Finds one result's symptoms, and claims them."""
    result = series.result
    profile = Profile(result, series.whole, series.account, steady_ns=float(series.wall[series.steady].sum()))
    if series.point.on_gpu:
        profile.sm_clock_mhz = series.settled(Sample.sm_clock_mhz, series.steady)
        profile.gpu_limits = history.limits_at(series, series.steady)
    if series.timer:
        profile.claims += _by_rule(series, lambda cause: cause.timer)
        if series.timer.holds_steps:  # they speak for themselves
            return profile
    profile.claims += _of_stalls(series, stalls.spikes(series))
    is_whole = result.stage == "total" or (series.is_watched and not result.stage)
    if result.is_watched and (is_whole or series.timer) and series.account and series.account.has_operators:
        step = Step(result, series.account, series.program, series.capability, _new_shapes_share(series))
        profile.claims += blame.claims_of(step)
    if is_whole:  # each stage speaks for itself
        profile.claims += _by_rule(series, lambda cause: cause.steps if series.is_watched else None)
        return profile
    profile.claims += _of_stalls(series, stalls.first_calls(series))
    if len(series.steady):
        drift = changes.drift(series)
        lasting = [_of_change(series, each) for each in (changes.pause(series, drift), drift) if each]
        # A cause that took the pause or the drift would count the same time again.
        others = (cause for cause in CAUSES.values() if all(cause is not each.cause for each in lasting))
        profile.claims += [*lasting, *filter(None, (_of_level(series, cause) for cause in others))]
    return profile


def _by_rule(
    series: Series, rule_of: Callable[[Cause], Callable[[Series], Support | None] | None]
) -> list[Claim]:
    found = ((cause, rule(series)) for cause in CAUSES.values() if (rule := rule_of(cause)))
    return [_about_every_call(series, cause, support) for cause, support in found if support]


def _new_shapes_share(series: Series) -> float:
    shapes = stats.known(series.at(Sample.input_shape, series.steady))
    return (len(np.unique(shapes)) - 1) / len(shapes) if len(shapes) else 0


def _covered_ns(series: Series, cause: Cause, slow: Stalls) -> Floats:
    """For each slow call: how much of its extra time the cause accounts for."""
    covered_ns: Floats = np.zeros(slow.count)
    excess_ns = slow.each_excess_ns
    if cause.time_in and (covered_ns := cause.time_in(series, slow.calls)).any():
        covered_ns = covered_ns - np.nan_to_num(stats.median(cause.time_in(series, series.usual)))
    if cause.from_outside:  # a call whose own extra work is a stall already was only stretched
        usual_ns = slow.wall_ns - excess_ns
        extra_work_ns = series.count_at(Sample.thread_cpu_ns, slow.calls) - usual_ns
        is_own = series.count_at(Sample.runqueue_ns, slow.calls) >= covered_ns
        covered_ns = covered_ns * ~(is_own & (extra_work_ns > np.maximum(usual_ns, _OWN_WORK_NS)))
    if cause.seen_in:
        covered_ns = np.maximum(covered_ns, excess_ns * cause.seen_in(series, slow))
    if cause.wait:
        is_seen = [bool(each and each.wait == cause.wait) for each in series.stacks_at(slow.calls)]
        # The GIL keeps a thread off its CPU, or it is another thread's delay and not this one's.
        covered_ns = np.maximum(
            covered_ns, (series.off_cpu_ns(slow.calls) if cause.wait == "gil" else excess_ns) * is_seen
        )
    return np.minimum(covered_ns, excess_ns)


def _lines_of(series: Series, slow: Stalls) -> NDArray[np.str_]:
    """By their stack samples. Most stalls that are shorter than the time between two samples have none."""
    lines = np.array([(each and each.where) or "" for each in series.stacks_at(slow.calls)])
    line, count = Counter(lines[lines != ""].tolist()).most_common(1)[0] if (lines != "").any() else ("", 0)
    if count >= _AGREEING_STACKS:
        factors = slow.each_excess_ns / np.median(slow.each_excess_ns[lines == line])
        is_alike = (factors > 1 / 2) & (factors < 2)
        if count > ENOUGH * np.count_nonzero(lines[is_alike] != ""):
            lines[is_alike & (lines == "")] = line
    return lines


def _of_stalls(series: Series, slow: Stalls) -> Iterator[Claim]:
    """Each slow call goes to one cause. A cause's calls are one claim, or in a whole program one for each line."""
    if not slow.count:
        return
    covered_ns = {cause: _covered_ns(series, cause, slow) for cause in CAUSES.values()}
    winners = arbiter.assign({cause: own / slow.each_excess_ns for cause, own in covered_ns.items()})
    lines = _lines_of(series, slow)
    for cause, is_won in winners.items():
        by_line = series.is_watched and cause.basis not in (Basis.EVENT, Basis.TIME) and not cause.time_in
        for mask in [is_won & (lines == line) for line in np.unique(lines[is_won])] if by_line else [is_won]:
            for own in _by_length(slow, mask):
                part, is_measured = slow.only(own), cause.basis is Basis.TIME
                evidence, place = cause.details(series, part.calls), _place_of(series, cause, part)
                yield Claim(cause, part, float(covered_ns[cause][own].mean()), evidence, place, is_measured)


def _by_length(slow: Stalls, mask: arbiter.Mask) -> list[arbiter.Mask]:
    excess_ns = slow.each_excess_ns * mask
    is_long = excess_ns > excess_ns.max() / 10
    stand_apart = slow.kind == "spikes" and excess_ns[is_long].sum() >= _LONG_SPIKES_SHARE * excess_ns.sum()
    return [each for each in (is_long, mask & ~is_long) if each.any()] if stand_apart else [mask]


def _calls_backward(series: Series, place: Place) -> bool:
    """Whether a program's stack sample is at a line that runs the backward pass."""
    if not (series.is_watched and series.account):
        return False
    rows = (each for each in series.account.steady if each.stage == "backward" and not each.operator)
    return series.result.stage == "backward" or any(each.where == place.where for each in rows)


def _place_of(series: Series, cause: Cause, slow: Stalls) -> Entry | Place | None:
    """Places slow calls by their stack samples. A trace of such calls adds the operator, if it agrees on the line."""
    weights: dict[Place, float] = defaultdict(float)
    for stack, excess_ns in zip(series.stacks_at(slow.calls), slow.each_excess_ns, strict=True):
        if stack and (stack.where or stack.via):
            weights[Place(stack.where, stack.via, stack.is_late and not stack.wait)] += excess_ns
    place = max(weights, key=weights.__getitem__, default=None)
    switches = (series.program.switches.get(each) for each in cause.switches if series.result.is_watched)
    if switch := next((each for each in switches if each and each.value and each.where), None):
        return Place(switch.where)
    if cause.basis is Basis.TIME:  # these strike anywhere, so another process's trace says nothing
        return place and place._replace(is_late=False)
    entry = traced_excess(
        series, "first" if slow.kind == "first_call" else "slow", stats.median(slow.each_excess_ns)
    )
    # A stack sample has the line that calls the backward pass, and a trace the forward line that is behind it.
    agrees = entry and (
        not place or place.where == entry.where or (is_backward(entry) and _calls_backward(series, place))
    )
    # In a sweep, only the very longest of some short stalls get a sample, and at their end.
    is_untypical = not series.is_watched and sum(weights.values()) < _TRIFLE_SHARE * slow.lost_ns
    return entry if agrees or (entry and is_untypical) else place


def _typical_ns(series: Series, cause: Cause, calls: Indices) -> float:
    return float(np.nan_to_num(stats.median(cause.time_in(series, calls)))) if cause.time_in else 0


def _of_change(series: Series, change: TwoSets) -> Claim:
    claims, place = [], None
    if isinstance(change, Drift) and change.rises:
        place = traced_excess(series, "slow", change.excess_ns, change.usual_ns)
    for cause in CAUSES.values():
        if isinstance(change, Drift) and change.is_without_waits and cause.from_outside:
            continue
        covered_ns = _typical_ns(series, cause, change.slow) - _typical_ns(series, cause, change.usual)
        support = cause.pause(series, change) if cause.pause and isinstance(change, Pause) else None
        support = cause.drift(series, change) if cause.drift and isinstance(change, Drift) else support
        if support:
            claims.append(Claim(cause, change, support.covered_ns, support.evidence, place))
        elif covered_ns >= ENOUGH * change.excess_ns:
            evidence = cause.details(series, change.slow)
            claims.append(
                Claim(cause, change, min(covered_ns, change.excess_ns), evidence, place, is_measured=True)
            )
    return arbiter.best(claims) or Claim(UNEXPLAINED, change, 0, place=place)


def _about_every_call(series: Series, cause: Cause, support: Support, *, is_measured: bool = False) -> Claim:
    place = support.place or (costliest(series.account.steady) if series.account else None)
    if isinstance(support.evidence, TooManyThreads) and series.result.is_watched:
        place = Place(series.program.switches["threads"].where or (place.where if place else None))
    is_part = cause.level_kind != "unseen" and not cause.steps
    covered_ns = float(min(support.covered_ns, series.result.wall_ns) if is_part else support.covered_ns)
    symptom = Symptom(series.result, cause.level_kind, covered_ns, len(series.steady))
    return Claim(cause, symptom, covered_ns, support.evidence, place, is_measured)


def _of_level(series: Series, cause: Cause) -> Claim | None:
    # The rules for a sweep's account and its syncs do not fit a program, whose account goes through blame.py.
    if cause.level and not (series.result.is_watched and cause.cost) and (support := cause.level(series)):
        return _about_every_call(series, cause, support)
    if (spent_ns := _typical_ns(series, cause, series.usual)) > 0:
        support = Support(spent_ns, cause.details(series, series.usual))
    elif not (support := _waits_in_every_call(series, cause)):
        return None
    return _about_every_call(series, cause, support, is_measured=True)


def _waits_in_every_call(series: Series, cause: Cause) -> Support | None:
    """Finds a wait that every call has, in the rows of its trace or in stack samples of ordinary calls."""
    if not cause.wait or not series.account:
        return None
    rows = [
        each
        for each in series.account.steady
        if not each.operator and wait_below([each.via or ""]) == cause.wait
    ]
    # A watched program's rows are of its mean step, which rare stalls can outweigh.
    if series.is_watched and not total_ns(series.account.steady) < 2 * min(
        total_ns(rows), series.result.wall_ns
    ):
        return None
    stacks = [each for each in series.account.traced.stacks if each.stage == series.result.stage]
    alike = [each for each in stacks if each.wait == cause.wait]
    if 2 * len(alike) > len(stacks):
        asleep_ns = stats.median(series.off_cpu_ns(series.usual))
        return Support(max(asleep_ns, total_ns(rows)), None, Place(alike[0].where, alike[0].via))
    return Support(total_ns(rows), None, costliest(rows)) if rows else None


def _alike(found: Difference, claim: Claim) -> list[Claim]:
    """The faster side's claims of the same cause and kind."""
    return [
        each
        for each in found.fast.claims
        if (each.cause, each.symptom.kind) == (claim.cause, claim.symptom.kind)
    ]


def _extra_ns(found: Difference, claim: Claim) -> float:
    return claim.symptom.excess_ns - sum(each.symptom.excess_ns for each in _alike(found, claim))


def _without_symptoms_of(cause: Cause, found: Difference) -> Difference:
    """The part of a difference that the cause's rows should show.

    The traced process may not have had the page faults that the cause brought in the timed ones, so those are taken
    off. What is left is no less than they are, so that a small row cannot win against them.
    """
    brought_ns = sum(
        max(0, _extra_ns(found, each))
        for each in found.slow.claims
        if each.is_measured and each.symptom.kind == "level" and cause.name in each.cause.symptom_of
    )
    left_ns = max(found.excess_ns - brought_ns, brought_ns)
    return replace(found, excess_ns=left_ns) if left_ns < found.excess_ns else found


def _extra_of(found: Difference, claim: Claim) -> Claim | None:
    """What the slower side has more of than the faster, of a cost in all its calls or in those after a pause."""
    cause, slow, fast = claim.cause, found.slow.result, found.fast.result
    if (
        claim.symptom.kind == "spikes" and slow.is_program
    ):  # its time is that of a mean step, which holds them
        lost_ns = (
            claim.symptom.lost_ns / slow.n
            - sum(each.symptom.lost_ns for each in _alike(found, claim)) / fast.n
        )
        is_enough = lost_ns >= ENOUGH * found.excess_ns
        return replace(claim, covered_ns=min(lost_ns, found.excess_ns)) if is_enough else None
    if isinstance(claim.symptom, Stalls | Drift) or claim.symptom.kind == "unseen":
        return None
    # Code that blocks on both sides is not slower for that, and the rows say more of such causes.
    if cause.basis is Basis.ACCOUNT and (_alike(found, claim) or found.rows):
        return None
    extra_ns = _extra_ns(found, claim)
    is_stretched = slow.threads == fast.threads and slow.wall_ns - extra_ns > _STRETCHED_FACTOR * fast.wall_ns
    if extra_ns < ENOUGH * found.excess_ns or (cause.from_outside and is_stretched):
        return None
    return replace(claim, covered_ns=min(extra_ns, found.excess_ns))


def of_difference(found: Difference) -> Claim:
    """The winner is a claim about the difference itself, or one of the slower side's own claims."""
    claims, top = [], found.rows[0].top if found.rows else None
    for cause in CAUSES.values():
        if cause.difference and (support := cause.difference(_without_symptoms_of(cause, found))):
            covered_ns = min(support.covered_ns, found.excess_ns)
            claims.append(Claim(cause, found, covered_ns, support.evidence, support.place or top))
    own = (
        _extra_of(found, each)
        for each in found.slow.claims
        if all(each.cause is not other.cause for other in claims)
    )
    claims += filter(None, own)
    least_ns = _TRIFLE_SHARE * max((each.covered_ns for each in claims), default=0)
    winner = arbiter.best([each for each in claims if each.covered_ns >= least_ns])
    return winner or Claim(UNEXPLAINED, found, 0, place=found.accounts and top)
