"""Judges one variant of a tuned program against the one that it was made from."""

import math
import statistics
from dataclasses import dataclass

from gpuexp.analysis.compare import pairs, results
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.ratios import Pairing
from gpuexp.analysis.compare.results import Judgement
from gpuexp.model.result import Result
from gpuexp.model.tuning import ORIGINAL, Fate
from gpuexp.store.run import StoredRun

# An edit is kept from this gain. Two processes of the same code differ by a few percent, so up to the second figure
# one process does not show it.
LEAST_GAIN, CLEAR_GAIN = 0.04, 0.2
# Start-up times differ by this much by chance.
_STARTUP_NOISE_NS = 1e9


@dataclass(frozen=True)
class Effect:
    pair: Pair
    # Against the original's, whatever the variant was made from.
    results: Judgement

    @property
    def speed(self) -> float:
        return 1 / self.pair.ratio.value

    def loop_ns(self, steps: int) -> tuple[float, float]:
        """What so many steps take before and after, with what the first ones take beyond the steady pace."""
        pair, before_ns = self.pair, self.pair.times_ns[0]
        before, after = (
            statistics.median(
                each.trial.startup_ns - each.program.start_up_ns
                for each in pair.runs[0].outcomes_of(side)
                if each.trial and each.program
            )
            for side in (pair.baseline, pair.candidate)
        )
        return before + steps * before_ns, after + steps * before_ns / self.speed

    @property
    def steps_to_pay(self) -> float:
        """After how many steps it has made up for a longer start-up."""
        extra_ns = (self.pair.candidate.startup_ns or 0) - (self.pair.baseline.startup_ns or 0)
        if extra_ns < _STARTUP_NOISE_NS:
            return 0
        return extra_ns / self.pair.gap_ns if self.speed > 1 else math.inf


def variant_of(run: StoredRun, name: str) -> Result | None:
    return next((each for each in run.results if each.point.variant == name), None)


def effect_of(run: StoredRun, name: str, over: str = ORIGINAL) -> Effect | None:
    """None unless both have been measured."""
    original, base, other = (variant_of(run, each) for each in (ORIGINAL, over, name))
    if not (original and base and other):
        return None
    found = pairs.within(run, "variant", [(base, other)], Pairing(run, "wall"), run.header.threshold)
    judgement = results.of_programs((run, run), original, other)
    return Effect(found[0], judgement) if found and judgement else None


def fate_of(effect: Effect | None, steps: int | None) -> Fate:
    """`steps` are all that the program has, if that is known."""
    if not effect:
        return "failed"
    if effect.results.verdict == "different":
        return "different"
    if effect.speed < 1 + LEAST_GAIN:
        return "slower" if effect.speed < 1 / (1 + CLEAR_GAIN) else "no gain"
    return "never pays" if steps and effect.steps_to_pay > steps else "kept"


def is_shown(effect: Effect) -> bool:
    """Whether fresh processes have shown that it is faster, however little, with nothing against its results."""
    ratio = effect.pair.ratio
    return (
        ratio.estimate.has_enough_processes
        and (ratio.high or 1) < 1
        and effect.results.verdict != "different"
    )
