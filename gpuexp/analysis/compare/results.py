"""Whether two programs compute the same: by their losses and their weights' updates, or else by their models' outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuexp.model.result import Result
from gpuexp.model.trial import Fingerprint
from gpuexp.store.run import StoredRun
from gpuexp.store.stats import Floats

Quantity = Literal["losses", "gradients", "updates", "size of the updates", "outputs", "running statistics"]
Obstacle = Literal["nothing seen", "steps", "shapes", "parameters", "random stream", "does not repeat"]
# The relative drift that rounding explains within the first few steps: in float32, and in TF32 or 16 bits. Adam moves
# a weight by a whole step whatever its gradient's size, so the updates' direction is the least exact: bfloat16 turns
# ResNet-50's by 28%, and its gradients by 4%.
_ROUNDING: dict[Quantity, tuple[float, float]] = {
    "losses": (1e-3, 2e-2),
    "gradients": (2e-2, 0.25),
    "updates": (3e-2, 0.5),
    "size of the updates": (1e-2, 5e-2),
    "outputs": (1e-3, 5e-2),
    "running statistics": (1e-2, 5e-2),
}
# A drift counts from this many times the baseline's own, between two of its processes.
_OWN_FACTOR = 5
# A baseline that drifts from itself by this many times what rounding explains does not repeat.
_REPEATS_FACTOR = 2
# An element's update counts if its gradient is this share of the typical one. Otherwise its sign may be noise.
_SIGNIFICANT_SHARE = 0.01
# Whatever the random stream, updates do not differ in size by this factor.
_GROSS_FACTOR = 3


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["identical", "close", "different"] | None
    # What has drifted the most against its limit, and by how much. With None, why it cannot be judged.
    quantity: Quantity | None = None
    drift: float = 0
    obstacle: Obstacle | None = None


def _drift(ours: Floats, theirs: Floats) -> float:
    is_finite = np.isfinite(ours)
    if (is_finite != np.isfinite(theirs)).any():
        return np.inf
    return float(
        np.linalg.norm(ours[is_finite] - theirs[is_finite]) / (np.linalg.norm(ours[is_finite]) or 1e-30)
    )


def _matched(base: Fingerprint, other: Fingerprint) -> list[tuple[int, int]]:
    """Pairs the parameters by shape and first value, or else by their order."""
    places: dict[str, list[int]] = {}
    for at, key in enumerate(zip(other.shapes, other.weights, strict=True)):
        places.setdefault(repr((key[0], key[1][:4])), []).append(at)
    keys = (repr((shape, weights[:4])) for shape, weights in zip(base.shapes, base.weights, strict=True))
    pairs = [(at, places[key].pop(0)) for at, key in enumerate(keys) if places.get(key)]
    is_by_order = len(pairs) < len(base.shapes) and base.shapes == other.shapes
    return [(at, at) for at in range(len(base.shapes))] if is_by_order else pairs


def _aligned(base: Fingerprint, other: Fingerprint, name: str) -> list[Floats]:
    """For each parameter, a row for each side. One that only the baseline's optimizer has does not move on the other."""
    pairs, ours, theirs = dict(_matched(base, other)), getattr(base, name), getattr(other, name)
    found = []
    for at, weights in enumerate(base.weights):
        size = min(len(weights), len(other.weights[pairs[at]])) if at in pairs else len(weights)
        rows = ours[at], theirs[pairs[at]] if at in pairs else []
        found.append(np.array([(each or [0.0] * size)[:size] for each in rows], float))
    return found


def _counted(gradients: list[Floats]) -> Floats:
    """Whether each element's update counts. A bias ahead of a normalization has only noise for a gradient."""
    least = _SIGNIFICANT_SHARE * np.sqrt(np.mean(np.hstack(gradients)[0] ** 2))
    found = []
    for both in gradients:
        is_clear = ~(np.abs(both[0]) < least)
        found.append(is_clear | ((both[0] == 0) & (is_clear.any() or not both.any())))
    return np.hstack(found)


def _updates(base: Fingerprint, other: Fingerprint) -> Floats:
    """A row for each side."""
    both = np.hstack(_aligned(base, other, "updates"))
    if base.gradients and other.gradients:
        return both[:, _counted(_aligned(base, other, "gradients")).astype(bool)]
    return both


def _has_grossly_other_updates(base: Fingerprint, other: Fingerprint) -> bool:
    sizes = np.linalg.norm(_updates(base, other), axis=1) if base.updates else np.zeros(2)
    return bool(sizes.max() > _GROSS_FACTOR * sizes.min())


def _drifts(base: Fingerprint, other: Fingerprint) -> Iterator[tuple[Quantity, float]]:
    if base.losses and len(base.losses) == len(other.losses):
        yield "losses", _drift(np.array(base.losses), np.array(other.losses))
    if base.buffers and len(base.buffers) == len(other.buffers):
        yield "running statistics", _drift(np.array(base.buffers), np.array(other.buffers))
    if base.updates:
        if base.gradients and other.gradients:
            yield "gradients", _drift(*np.hstack(_aligned(base, other, "gradients")))
        ours, theirs = _updates(base, other)
        yield "updates", _drift(ours, theirs)
        yield "size of the updates", _drift(*(np.array([np.linalg.norm(each)]) for each in (ours, theirs)))
    elif base.outputs and list(map(len, base.outputs)) == list(map(len, other.outputs)):
        pairs = zip(base.outputs, other.outputs, strict=True)
        yield "outputs", max(_drift(np.array(ours), np.array(theirs)) for ours, theirs in pairs)


def _obstacle(base: Fingerprint, other: Fingerprint) -> Obstacle | None:
    """What makes a difference say nothing of the code's rightness."""
    if base.steps != other.steps:
        return "steps"
    # A step may take the same rows in other portions, as when it adds up their gradients.
    if not (base.updates and base.rows and base.rows == other.rows):
        if base.losses and other.losses and len(base.losses) != len(other.losses):
            return "steps"
        if base.input_shapes[:1] != other.input_shapes[:1]:
            return "shapes"
    has_other_batches = base.workers != other.workers and base.inputs != other.inputs
    # From the same state of the generator, dropout draws another mask for another dtype or layout.
    has_other_masks = base.draws and base.formats != other.formats
    if base.random_state != other.random_state or has_other_batches or has_other_masks:
        return "random stream"
    return "parameters" if 2 * len(_matched(base, other)) < len(base.shapes) and other.shapes else None


def judge(base: Fingerprint, again: Fingerprint | None, other: Fingerprint) -> Judgement:
    """`again` is another process of the baseline."""
    drifts, own = dict(_drifts(base, other)), dict(_drifts(base, again)) if again else {}
    obstacle = _obstacle(base, other)
    if not drifts or obstacle in ("steps", "shapes", "parameters"):
        return Judgement(None, obstacle=obstacle or "nothing seen")
    if not any(drifts.values()):
        return Judgement("identical")
    rounding = {name: _ROUNDING[name][base.is_low_precision or other.is_low_precision] for name in drifts}
    limits = {name: max(rounding[name], _OWN_FACTOR * own.get(name, 0)) for name in drifts}
    worst = max(drifts, key=lambda name: drifts[name] / limits[name])
    is_gross = np.isinf(drifts[worst]) or _has_grossly_other_updates(base, other)
    if any(own.get(name, 0) > _REPEATS_FACTOR * rounding[name] for name in drifts):
        obstacle = "does not repeat"
    elif drifts[worst] <= limits[worst]:
        return Judgement("close", worst, drifts[worst])
    is_beyond_itself = obstacle == "does not repeat" and drifts[worst] > limits[worst]
    if obstacle and not (is_gross or is_beyond_itself):
        return Judgement(None, obstacle=obstacle)
    return Judgement("different", worst, drifts[worst])


def _fingerprints(run: StoredRun, result: Result) -> list[Fingerprint]:
    outcomes = run.outcomes_of(result) if result.status == "ok" else []
    return [each.trial.fingerprint for each in outcomes if each.trial and each.trial.fingerprint]


def of_programs(runs: tuple[StoredRun, StoredRun], baseline: Result, candidate: Result) -> Judgement | None:
    """None unless both are programs."""
    if not (baseline.is_program and candidate.is_program):
        return None
    ours, theirs = _fingerprints(runs[0], baseline), _fingerprints(runs[1], candidate)
    if not (ours and theirs):
        return Judgement(None, obstacle="nothing seen")
    return judge(ours[0], next(iter(ours[1:]), None), theirs[0])
