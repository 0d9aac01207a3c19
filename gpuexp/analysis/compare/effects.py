"""What each axis does on each machine. A ratio within a run is tight even where the times of two runs are not."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from gpuexp.analysis import noise
from gpuexp.analysis.compare import pairs, ratios
from gpuexp.analysis.compare.machines import Side
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.noise import Estimate, Ratio
from gpuexp.model import cases, labels
from gpuexp.model.result import Result
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.run import StoredRun

# Allowed for what an effect differs by between two runs on one machine. It is assumed, and not measured.
_RUN_NOISE = 0.01


@dataclass(frozen=True)
class Effect:
    """One value of an axis against its baseline, with the other axes as in `context`."""

    value: str
    baseline: str
    context: str
    # By machine.
    ratios: dict[str, Ratio]
    # Whether some machine differs in it from the first. None where that cannot be told.
    differs: bool | None
    # Whether the CPU is the bottleneck of both points on every machine, so that the GPUs play no part in it.
    is_of_hosts: bool

    @property
    def size(self) -> float:
        """What is sure of it, as a logarithm."""
        ends = ((each.low or 1, each.high or 1) for each in self.ratios.values())
        return sum(max(0, math.log(low), -math.log(high)) for low, high in ends) / len(self.ratios)


def _after_the_pause(run: StoredRun, result: Result) -> Result:
    """A pause's cost is in a burst's first call, which the median of all its calls hides."""
    if result.point.burst == 1 or not result.point.gap_s:
        return result
    samples = run.samples_of(result)
    firsts = (samples[Sample.position] == 0) & (samples[Sample.wall_ns] > 0)
    timing = stats.summarize(samples[Sample.wall_ns][firsts], samples[Sample.process][firsts], None)
    return replace(result, times={"wall": timing})


def _estimate(pair: Pair) -> Estimate:
    ours, theirs = (_after_the_pause(pair.runs[0], each) for each in (pair.baseline, pair.candidate))
    if (ours, theirs) == (pair.baseline, pair.candidate):
        return pair.ratio.estimate
    return ratios.unpaired([ours], [theirs], "wall", across_runs=False)


def _pooled(estimates: list[Estimate]) -> Estimate:
    between = Estimate.of(np.array([each.log_ratio for each in estimates]))
    error = max(math.hypot(*(each.error for each in estimates)) / len(estimates), between.error)
    degrees, processes = sum(each.degrees for each in estimates), sum(each.processes for each in estimates)
    return Estimate(between.log_ratio, error, degrees, processes)


def _difference(first: Estimate, other: Estimate) -> Estimate:
    error = math.hypot(first.error, other.error, _RUN_NOISE)
    degrees = ratios.welch_degrees(error**2, first.error**4 / first.degrees + other.error**4 / other.degrees)
    return Estimate(other.log_ratio - first.log_ratio, error, degrees, min(first.processes, other.processes))


@functools.lru_cache(maxsize=1)
def effects_of(sides: tuple[Side, ...], threshold: float) -> list[Effect]:
    """The effects that at least two machines have measured, the largest first."""
    found: dict[tuple[str, str, str], dict[str, list[Estimate]]] = defaultdict(lambda: defaultdict(list))
    on_gpus = set()
    for machine, run in ((side.name, run) for side in sides for run in side.runs):
        names = cases.varying([each.point for each in run.results])
        for pair in pairs.of_every_axis(run, ratios.Pairing(run, "wall")):
            if pair.axis and pair.axis not in ("shape", "device") and pair.candidate.is_whole:
                both, rest = (pair.candidate, pair.baseline), [name for name in names if name != pair.axis]
                value, baseline = (labels.label(each.point, [pair.axis]) for each in both)
                key = value, baseline, labels.label(pair.candidate.point, rest) if rest else ""
                found[key][machine].append(_estimate(pair))
                on_gpus |= {key for each in both if not each.point.on_gpu or each.bound != "host"}
    pooled = {key: list(map(_pooled, own.values())) for key, own in found.items() if len(own) > 1}
    judged = iter(noise.judge([each for own in pooled.values() for each in own], threshold))
    changes = iter(
        noise.judge([_difference(own[0], each) for own in pooled.values() for each in own[1:]], threshold)
    )
    effects = []
    for key, own in pooled.items():
        verdicts = {next(changes).verdict for _ in own[1:]}
        differs = True if verdicts & {"faster", "slower"} else False if verdicts == {"same"} else None
        effects.append(Effect(*key, {name: next(judged) for name in found[key]}, differs, key not in on_gpus))
    return sorted(effects, key=lambda each: -each.size)


def telling(effects: list[Effect]) -> list[Effect]:
    """Picks two effects for each value: its largest, and its largest among those in which the machines differ."""
    chosen: dict[tuple[str, str, bool], Effect] = {}
    for each in effects:
        if (each.value, each.baseline, True) not in chosen:
            chosen.setdefault((each.value, each.baseline, bool(each.differs)), each)
    return list(chosen.values())
