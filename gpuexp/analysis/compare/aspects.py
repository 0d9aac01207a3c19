"""What a comparison judges beside the typical time: peak memory and the 99th percentile, with a process as the unit."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from gpuexp.analysis import noise
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.ratios import welch_degrees
from gpuexp.analysis.compare.results import Judgement
from gpuexp.analysis.noise import Estimate, Ratio, Verdict
from gpuexp.model.result import Result

MemoryVerdict = Literal["more", "less", "same", "inconclusive"]
_OF_MEMORY: dict[Verdict, MemoryVerdict] = {
    "slower": "more",
    "faster": "less",
    "same": "same",
    "inconclusive": "inconclusive",
}
# A tail follows the host's mood far more than a median does, so only this much of a change counts. The second figure
# is the standard deviation of its logarithm between two runs.
_TAIL_THRESHOLD, _TAIL_RUN_NOISE = 0.25, 0.15
# Less memory than this is no change: of torch's tensors, and of a whole process.
_LEAST_BYTES, _LEAST_PROCESS_BYTES = 2**20, 2**25


@dataclass(frozen=True)
class Aspects:
    pair: Pair
    # None where a side has none.
    memory: Ratio | None
    tail: Ratio | None
    results: Judgement | None

    @property
    def memory_verdict(self) -> MemoryVerdict | None:
        base, other = self.pair.baseline, self.pair.candidate
        least = _LEAST_PROCESS_BYTES if other.is_program and not other.point.on_gpu else _LEAST_BYTES
        if self.memory and abs((base.peak_bytes or 0) - (other.peak_bytes or 0)) < least:
            return "same"
        return _OF_MEMORY[self.memory.verdict] if self.memory else None

    @property
    def tail_verdict(self) -> Verdict | None:
        return self.tail.verdict if self.tail else None

    @property
    def is_tail_news(self) -> bool:
        """A tail that only follows the typical time is not."""
        if not self.tail or self.tail.verdict not in ("slower", "faster"):
            return False
        beyond = (self.tail.value / self.pair.ratio.value) ** (1 if self.tail.verdict == "slower" else -1)
        return self.tail.verdict != self.pair.ratio.verdict or beyond > 1 + self.tail.threshold

    @property
    def worse(self) -> set[str]:
        """The aspects in which the candidate is worse. Only a whole call counts, and no stage of it."""
        base, other = self.pair.baseline, self.pair.candidate
        met = {
            "memory": self.memory_verdict == "more",
            "tail": self.tail_verdict == "slower",
            "results": self.results.verdict == "different" if self.results else other.fault(base),
        }
        return {name for name, is_met in met.items() if is_met and other.is_whole}

    @property
    def undecided(self) -> set[str]:
        other = self.pair.candidate
        is_checked = other.point.is_built_in or other.misses_reference is not None
        unknown = {
            "memory": self.memory_verdict in (None, "inconclusive"),
            "tail": self.tail_verdict in (None, "inconclusive"),
            "results": self.results.verdict is None if self.results else not is_checked,
        }
        return {name for name, is_unknown in unknown.items() if is_unknown and other.is_whole} - self.worse

    def fails(self, fail_on: Collection[str]) -> bool:
        """With `inconclusive`, an aspect that is named has to have a verdict too."""
        met = {self.pair.verdict, *self.worse, *(self.undecided if "inconclusive" in fail_on else ())}
        return not met.isdisjoint(fail_on)


def _welch(pair: Pair, value: str, spread: str, run_noise: float = 0) -> Estimate | None:
    sides = pair.baselines, pair.candidates
    if any(getattr(each, value) is None for side in sides for each in side):
        return None
    logs = [fmean(math.log(max(getattr(each, value), 1)) for each in side) for side in sides]
    counts = [sum(each.processes for each in side) for side in sides]
    variances = [
        fmean((getattr(each, spread) or 0) ** 2 for each in side) / count
        for side, count in zip(sides, counts, strict=True)
    ]
    doubt = sum(each**2 / max(count - 1, 1) for each, count in zip(variances, counts, strict=True))
    variance = sum(variances) + sum(run_noise**2 / len(side) for side in sides)
    return Estimate(logs[1] - logs[0], math.sqrt(variance), welch_degrees(variance, doubt), min(counts))


def _is_counted_exactly(result: Result) -> bool:
    return not result.peak_spread and (result.point.on_gpu or not result.is_program)


def _memory(pair: Pair) -> Estimate | None:
    """An exact count that does not vary needs no three processes."""
    found = _welch(pair, "peak_bytes", "peak_spread")
    is_exact = all(map(_is_counted_exactly, (pair.baseline, pair.candidate)))
    return (
        replace(found, processes=max(found.processes, noise.VERDICT_PROCESSES))
        if found and is_exact
        else found
    )


def _tail(pair: Pair) -> Estimate | None:
    if pair.clock != "wall" or pair.work_ratio != 1 or pair.ratio_by_rows:
        return None
    return _welch(pair, "tail_ns", "tail_spread", _TAIL_RUN_NOISE * (pair.axis is None))


def aspects_of(pairs: list[Pair]) -> dict[Pair, Aspects]:
    """Judges them as one family."""

    def judged(estimates: list[Estimate | None], threshold: float) -> list[Ratio | None]:
        ratios = iter(noise.judge(list(filter(None, estimates)), threshold))
        return [next(ratios) if each else None for each in estimates]

    threshold = pairs[0].ratio.threshold if pairs else 0
    memories = judged(list(map(_memory, pairs)), threshold)
    tails = judged(list(map(_tail, pairs)), max(threshold, _TAIL_THRESHOLD))
    return {
        pair: Aspects(pair, memory, tail, pair.judgement)
        for pair, memory, tail in zip(pairs, memories, tails, strict=True)
    }


def operator_behind_memory(pair: Pair) -> tuple[str, int] | None:
    """The operator that allocates the most beyond what it does on the side with less memory, and how much."""
    held = [
        run.outcomes_of(side)[0].peak_by_operator
        for run, side in zip(pair.runs, (pair.baseline, pair.candidate), strict=True)
    ]
    less, more = held if (pair.candidate.peak_bytes or 0) > (pair.baseline.peak_bytes or 0) else held[::-1]
    gains = [(name, size - less.get(name, 0)) for name, size in more.items()]
    return max(
        (each for each in gains if each[1] >= _LEAST_BYTES / 2), key=lambda each: each[1], default=None
    )
