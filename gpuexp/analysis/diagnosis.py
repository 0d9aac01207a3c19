"""One pass over a run's samples: from symptoms through claims to conclusions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpuexp.analysis import arbiter, claims
from gpuexp.analysis.arbiter import Conclusion
from gpuexp.analysis.causes.cause import Claim, Difference, Profile
from gpuexp.analysis.causes.results import WRONG_RESULT
from gpuexp.analysis.compare import pairs
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.ratios import Pairing
from gpuexp.analysis.series import Series, series_of
from gpuexp.analysis.symptoms.kinds import WrongResult
from gpuexp.model.result import Key, Result
from gpuexp.store.run import StoredRun

# Is shown each result while its samples are in memory.
Visitor = Callable[[Series, Profile], None]


@dataclass(frozen=True)
class Diagnosis:
    run: StoredRun
    conclusions: list[Conclusion]
    profiles: dict[Key, Profile]
    # Along every axis that the sweep asks about, and the winning claim for each that stands out.
    pairs: list[Pair]
    explained: dict[Difference, Claim]


def diagnose(run: StoredRun, *visitors: Visitor) -> Diagnosis:
    profiles, pairing = dict[Key, Profile](), Pairing(run, "wall")
    for series in series_of(run):
        profiles[series.result.key] = profile = claims.profile_of(series)
        pairing.see(series.result, series.samples)
        for visit in visitors:
            visit(series, profile)
    compared = pairs.of_every_axis(run, pairing)
    partners: dict[Key, list[Profile]] = defaultdict(list)
    for pair in compared:
        partners[pair.baseline.key].append(profiles[pair.candidate.key])
        partners[pair.candidate.key].append(profiles[pair.baseline.key])
    sides = _with_stages(profiles)
    differences = (
        _difference(pair, sides[pair.slow.key], sides[pair.fast.key]) for pair in compared if pair.stands_out
    )
    explained = {each: claims.of_difference(each) for each in differences}
    wrong = filter(None, (_wrong_result(result, partners[result.key]) for result in run.results))
    standard = arbiter.PROGRAM if run.is_watched else arbiter.SWEEP
    found = arbiter.conclusions([*wrong, *profiles.values()], explained, partners, standard)
    return Diagnosis(run, found, profiles, compared, explained)


def explain(pair: Pair) -> tuple[Difference, Claim]:
    """The cause of one pair's difference, as `diagnose` finds it. This reads only the two points' samples."""
    sides = []
    for run, result in zip(pair.runs, (pair.baseline, pair.candidate), strict=True):
        own = {each.result.key: claims.profile_of(each) for each in series_of(run, only=result)}
        sides.append(next(each for each in _with_stages(own).values() if each.result.stage == result.stage))
    fast, slow = sides if pair.slow is pair.candidate else sides[::-1]
    found = _difference(pair, slow, fast)
    return found, claims.of_difference(found)


def _difference(pair: Pair, slow: Profile, fast: Profile) -> Difference:
    return Difference(slow.result, "difference", pair.gap_ns, slow.result.n, pair, slow, fast)


def _with_stages(profiles: dict[Key, Profile]) -> dict[Key, Profile]:
    """In a difference, a total has the claims of its stages."""
    staged: dict[tuple[str, str], list[Claim]] = defaultdict(list)
    for key, profile in profiles.items():
        staged[key[:2]] += profile.claims
    return {
        key: replace(each, claims=staged[key[:2]]) if key[2] == "total" else each
        for key, each in profiles.items()
    }


def _wrong_result(result: Result, partners: list[Profile]) -> Profile | None:
    fault = next(filter(None, map(result.fault, [None, *(each.result for each in partners)])), None)
    return fault and Profile(
        result, result, claims=[Claim(WRONG_RESULT, WrongResult(result, "result", 0, 0, fault), 0)]
    )
