"""Picks a cause for each symptom, drops what is too small, and ranks the rest. Every command goes through here.

A *claim* is one cause's explanation of one symptom. A *level* is a cost in every call, as opposed to a stall in some.
A point's *partners* are the points that differ from it along one axis.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from gpuexp.analysis.causes.cause import ENOUGH, LEVEL_SHARE, Basis, Cause, Claim, Difference, Mask, Profile
from gpuexp.analysis.causes.results import UNEXPLAINED
from gpuexp.analysis.noise import VERDICT_PROCESSES
from gpuexp.analysis.symptoms.costs import Cost, is_python
from gpuexp.analysis.symptoms.kinds import Pause, Stalls
from gpuexp.analysis.symptoms.stalls import LONG_FIRST_NS, VISIBLE_NS
from gpuexp.model.finding import Rank
from gpuexp.model.result import Key, Result
from gpuexp.store.stats import Floats

# Every machine hiccups. Spikes are a finding if they add this share to the time, and this much in all.
_SPIKES_SHARE, _SPIKES_NS = 0.1, 2_000_000
# A first call or a drift counts from this share of the whole call.
_CHANGE_SHARE = 0.2
# In a program, a steady cost or a stall without a cause is only a remark under this share of the whole run.
_RUN_SHARE = 0.05
# A first use is worth more than a remark from here on.
_NOTABLE_FIRST_NS = 1_000_000_000
# A point has stalls that another lacks if they cost it this many times as much.
_LACKS_FACTOR = 4
# A difference with no cause leads only if it is five times as large as any that has one.
_UNEXPLAINED_WEIGHT = 0.2


@dataclass(frozen=True)
class Standard:
    """What counts as a finding, for one kind of subject."""

    # A single stall is a finding if it is this many times as long as the whole call.
    stall_factor: float
    # A measured cost in every call is a finding from this share of the whole call.
    level_share: float
    # Whether to ignore the noise of a shared machine, such as preemption, unless it adds up to much.
    forgives_the_machine: bool
    # Whether stalls and steady costs rank together, by their share of the whole run.
    ranks_by_cost: bool = False


# A sweep asks about the timing itself. A program's user wants to know where its time goes.
SWEEP, PROGRAM = Standard(5, LEVEL_SHARE, False), Standard(0.2, 0.1, True, True)


@dataclass(frozen=True, eq=False)
class Conclusion:
    """A claim that is a finding."""

    claim: Claim
    rank: Rank
    # The difference between two points that the claim explains, or else a partner that does not have the symptom.
    difference: Difference | None = None
    lacking: Result | None = None

    @property
    def baseline(self) -> Result | None:
        return self.difference.fast.result if self.difference else self.lacking

    @property
    def gap_ns(self) -> float | None:
        """What it costs one call, against the baseline."""
        symptom = self.claim.symptom
        if self.difference:
            return self.difference.excess_ns
        if isinstance(symptom, Stalls) and symptom.kind == "spikes":
            return symptom.lost_ns / symptom.out_of if self.lacking else None
        return symptom.excess_ns if self.lacking else None


def _preferred(covered: dict[Cause, float]) -> Cause | None:
    """A mere symptom of another cause drops out. Then the better kind of evidence wins, and then the more time."""
    left = [cause for cause in covered if not _is_mere_symptom(cause, covered)]
    return min(left, key=lambda cause: (cause.basis, -covered[cause]), default=None)


def _is_mere_symptom(cause: Cause, covered: dict[Cause, float]) -> bool:
    return any(
        other.name in cause.symptom_of and own >= ENOUGH * covered[cause] for other, own in covered.items()
    )


def best(claims: list[Claim]) -> Claim | None:
    """The winner among the claims for one symptom."""
    winner = _preferred({claim.cause: claim.covered_ns for claim in claims})
    return next((claim for claim in claims if claim.cause is winner), None)


def assign(shares: dict[Cause, Floats]) -> dict[Cause, Mask]:
    """Gives each slow call to one cause. `shares` has how much of each call's extra time a cause covers."""
    # Calls with about the same evidence are decided together.
    table = np.array(list(shares.values()))
    kinds, kind_of = np.unique(np.where(table >= ENOUGH, table.round(1), 0), axis=1, return_inverse=True)
    found: dict[Cause, Mask] = defaultdict(lambda: np.zeros(table.shape[1], bool))
    for at, kind in enumerate(kinds.T.tolist()):
        winner = _preferred({cause: share for cause, share in zip(shares, kind, strict=True) if share})
        found[winner or UNEXPLAINED] |= kind_of.ravel() == at
    return found


def _matters(claim: Claim, profile: Profile, standard: Standard) -> bool:
    symptom, cause, whole_ns = claim.symptom, claim.cause, np.nan_to_num(profile.whole.wall_ns)
    is_forgiven = standard.forgives_the_machine and cause.is_everywhere
    if symptom.kind in cause.expected_in or (isinstance(symptom, Stalls) and symptom.result.stage == "total"):
        return False
    if isinstance(symptom, Stalls) and symptom.kind == "spikes":
        all_spikes_ns = sum(each.symptom.lost_ns for each in profile.claims if each.symptom.kind == "spikes")
        adds_up = symptom.lost_ns > max(
            _SPIKES_SHARE * (whole_ns * symptom.out_of + all_spikes_ns), _SPIKES_NS
        )
        is_visible = symptom.each_excess_ns.max() > max(VISIBLE_NS, standard.stall_factor * whole_ns)
        return bool(adds_up and symptom.excess_ns > VISIBLE_NS if is_forgiven else adds_up or is_visible)
    if isinstance(symptom, Stalls):
        # Without later calls to compare with, a first call is a finding only if its cause is known.
        is_known = cause is not UNEXPLAINED or bool(symptom.usual_ns)
        is_rare = 2 * symptom.count <= symptom.out_of or standard.forgives_the_machine
        return is_known and symptom.each_excess_ns.max() > max(
            _CHANGE_SHARE * whole_ns, LONG_FIRST_NS * is_rare
        )
    if symptom.kind == "shift" and not cause.steps:
        return bool(symptom.excess_ns > _CHANGE_SHARE * whole_ns * bool(symptom.result.stage))
    if isinstance(symptom, Cost):
        return symptom.share > PROGRAM.level_share
    if symptom.kind == "level" and claim.is_measured:
        return not is_forgiven and symptom.excess_ns > standard.level_share * whole_ns
    return True


def _rank(claim: Claim) -> Rank:
    symptom, result = claim.symptom, claim.result
    if claim.cause.rank:
        return claim.cause.rank
    if symptom.kind != "first_call":
        return "stall" if symptom.kind in ("spikes", "shift") else "level"
    is_the_question = result.isolation == "point" or not result.wall.median_ns
    least_ns = _NOTABLE_FIRST_NS if claim.cause.basis is Basis.ACCOUNT else LONG_FIRST_NS
    return "start" if is_the_question or symptom.excess_ns >= least_ns else "remark"


def _lacks(partner: Profile, claim: Claim) -> bool:
    """Whether the partner is free of these stalls, so that the axis on which the two differ brings them."""
    symptom, cause, result = claim.symptom, claim.cause, claim.result
    alike = (each for each in partner.claims if (each.cause, each.symptom.kind) == (cause, symptom.kind))
    if not isinstance(symptom, Stalls) or symptom.lost_ns < _LACKS_FACTOR * sum(
        each.symptom.lost_ns for each in alike
    ):
        return False
    may_be_luck = cause.basis in (Basis.TIME, Basis.COUNT, Basis.NONE)
    if symptom.kind == "first_call":
        is_the_question = result.isolation == partner.result.isolation == "point"
        return is_the_question and not may_be_luck and symptom.excess_ns > 2 * (partner.result.first_ns or 0)
    if cause.from_outside and result.threads == partner.result.threads:
        return False
    if partner.result.wall_ns > result.wall_ns + symptom.excess_ns:  # its own calls are too long to show them
        return False
    # They must come in every process, and be more of the difference than the ordinary calls are.
    least_ns = max(LEVEL_SHARE * result.wall_ns, result.wall_ns - partner.result.wall_ns)
    is_everywhere = symptom.processes >= max(result.processes, VERDICT_PROCESSES * may_be_luck)
    return is_everywhere and symptom.lost_ns / symptom.out_of > least_ns


def _brings(difference: Claim, stalls: Claim) -> bool:
    """Whether the stalls follow from the difference's cause, as page faults do from a copy. They then rank below it."""
    lines = {each.place and each.place.where for each in (difference, stalls)} - {None}
    return difference.cause.name in stalls.cause.symptom_of and len(lines) <= 1


def _widest(explained: dict[Difference, Claim]) -> Iterator[Conclusion]:
    """Gives the largest difference for each slower point and cause."""
    widest: dict[tuple[Key, Cause], Difference] = {}
    for found in sorted(explained, key=lambda each: -each.excess_ns):
        widest.setdefault((found.result.key, explained[found].cause), found)
    # A stage says more than the total does.
    staged = {(each.result.key[:2], each.pair.axis) for each in explained if not each.result.is_whole}
    # For each axis, its largest difference that has a cause.
    said_ns: dict[str | None, float] = defaultdict(float)
    for found in (each for each in widest.values() if explained[each].cause is not UNEXPLAINED):
        said_ns[found.pair.axis] = max(said_ns[found.pair.axis], found.excess_ns)
    for found in widest.values():
        claim, axis = explained[found], found.pair.axis
        if found.result.stage == "total" and (found.result.key[:2], axis) in staged:
            continue
        if claim.cause is UNEXPLAINED and claim.symptom is found:
            # An axis gets one difference without a cause at most, and only if that outweighs those with one.
            if _UNEXPLAINED_WEIGHT * found.excess_ns <= said_ns[axis] or found.is_of_conditions:
                continue
            said_ns[axis] = np.inf
        if found.kind not in claim.cause.expected_in:
            yield Conclusion(claim, "difference", found)


def conclusions(
    profiles: Iterable[Profile],
    explained: dict[Difference, Claim],
    partners: dict[Key, list[Profile]],
    standard: Standard,
) -> list[Conclusion]:
    """The findings in order, from each point's own claims and the winner for each difference. The first is the answer."""
    found, profiles = list(_widest(explained)), list(profiles)
    causing: dict[Key, list[Claim]] = defaultdict(list)
    for each in found:
        causing[each.claim.result.key].append(each.claim)
    promoted = {each.claim.symptom for each in found}
    for profile in profiles:
        key = profile.result.key
        own = [
            each
            for each in profile.claims
            if each.symptom not in promoted
            and _matters(each, profile, SWEEP if each.result.is_timer else standard)
        ]
        named = {each.cause: each.covered_ns for each in causing[key]}
        levels = {each.cause: each.covered_ns for each in own if _rank(each) == "level"} | named
        for claim in own:
            rank, symptom = _rank(claim), claim.symptom
            lacking = symptom.twin if isinstance(symptom, Pause) else None
            if rank in ("stall", "start") and not any(_brings(each, claim) for each in causing[key]):
                lacking = next((each.result for each in partners.get(key, ()) if _lacks(each, claim)), None)
            elif (
                rank == "level"
                and not (lacking or isinstance(symptom, Cost))  # no two costs of a step share a row
                and (claim.cause in named or _is_mere_symptom(claim.cause, levels))
            ):
                continue
            found.append(Conclusion(claim, "difference" if lacking else rank, lacking=lacking))
    return _by_cost(_said_once(found), profiles) if standard.ranks_by_cost else _in_order(found)


def _said_once(found: list[Conclusion]) -> list[Conclusion]:
    """A stage's counters and the account of the whole step can find the same time. The more exact cause stays."""
    costs = [each.claim for each in found if isinstance(each.claim.symptom, Cost)]
    levels = [each.claim for each in found if each.claim.symptom.kind == "level" and each.claim not in costs]
    dropped = set[Claim]()
    for level, cost in itertools.product(levels, costs):
        is_there = level.place and level.place.where in cost.cost.lines
        if level.cause is cost.cause:
            dropped.add(level)
        elif is_there and level.result.stage in {each.stage for each in cost.cost.entries}:
            is_vague = (
                cost.cause.basis is Basis.NONE or is_python(cost.cost.top)
            ) and level.covered_ns >= ENOUGH * cost.covered_ns
            dropped |= {cost} if is_vague else {level} if level.cause.basis is Basis.COUNT else set()
    return [each for each in found if each.claim not in dropped]


def _by_cost(found: list[Conclusion], profiles: list[Profile]) -> list[Conclusion]:
    """Ranks a program's findings. Where it has steps, its timers say nothing new, unless they mislead."""
    whole = next((each for each in profiles if each.result.stage == "total"), None)

    def rank_of(each: Conclusion) -> Rank:
        claim, symptom = each.claim, each.claim.symptom
        if claim.cause.rank or claim.cause.steps:
            return each.rank
        if not claim.result.is_timer:
            is_small = symptom.lost_ns < _RUN_SHARE * (whole.steady_ns if whole else 0)
            is_small |= (
                symptom.kind == "level"
                and symptom.excess_ns < claim.cause.least_share * (whole or claim).result.wall_ns
            )
            is_named_stall = symptom.kind in ("spikes", "first_call") and claim.cause is not UNEXPLAINED
            return "remark" if is_small and not is_named_stall else each.rank
        # Any short call is launching, waiting and a little Python. Only what is out of the ordinary answers a timer.
        is_ordinary = isinstance(symptom, Cost) and claim.cause.basis in (Basis.ACCOUNT, Basis.NONE)
        if whole or is_ordinary or (claim.cause is UNEXPLAINED and symptom.lost_ns < LONG_FIRST_NS):
            return "remark"
        return "stall" if symptom.kind == "first_call" else each.rank

    def order(each: Conclusion) -> tuple[int, bool, float]:
        rank = get_args(Rank).index("level" if each.rank == "stall" else each.rank)
        is_last = each.claim.result.is_timer if whole else each.claim.symptom.kind != "unseen"
        # Of misleading timers, the one that reads most is the one that sends its user the wrong way.
        size = each.claim.result.wall.median_ns or 0 if each.claim.symptom.kind == "unseen" else 0
        # A cost without a cause is less to act on than one with.
        weight = (
            ENOUGH if isinstance(each.claim.symptom, Cost) and each.claim.cause.basis is Basis.NONE else 1
        )
        return rank, is_last, -(size or weight * each.claim.symptom.lost_ns)

    return sorted((replace(each, rank=rank_of(each)) for each in found), key=order)


def _in_order(found: list[Conclusion]) -> list[Conclusion]:
    """Sorts by rank and cause. Differences go by their size in one call, and all else by the time lost in the run."""

    def size(each: Conclusion) -> float:
        symptom = each.claim.symptom
        return (
            (symptom.excess_ns if isinstance(symptom, Pause) else each.gap_ns or 0)
            if each.baseline
            else symptom.lost_ns
        )

    def weight(group: list[Conclusion]) -> float:
        if not group[0].baseline:
            return sum(map(size, group))
        return size(group[0]) * (_UNEXPLAINED_WEIGHT if group[0].claim.cause is UNEXPLAINED else 1)

    groups: dict[tuple[Rank, Cause], list[Conclusion]] = defaultdict(list)
    for each in sorted(found, key=lambda each: -size(each)):
        groups[each.rank, each.claim.cause].append(each)
    ordered = sorted(groups.values(), key=lambda group: (get_args(Rank).index(group[0].rank), -weight(group)))
    return [each for group in ordered for each in group]
