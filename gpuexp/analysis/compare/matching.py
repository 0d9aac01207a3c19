"""Which points are compared with which."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from gpuexp.config import overrides
from gpuexp.model import axes, cases, labels
from gpuexp.model.errors import BadInput, unknown
from gpuexp.model.records import tuples
from gpuexp.model.result import Result
from gpuexp.store.run import StoredRun

_MOST_NAMED_VALUES = 4


@dataclass
class Matching:
    """Pairs of a baseline and a candidate, and the results that found no partner."""

    pairs: list[tuple[Result, Result]] = field(default_factory=list)
    only_baseline: list[Result] = field(default_factory=list)
    only_candidate: list[Result] = field(default_factory=list)
    # Axes that are constant in each run and differ between them.
    ignored: list[str] = field(default_factory=list)


def without_card_numbers(run: StoredRun) -> list[Result]:
    """The run's results with its first or only card as `cuda`: a card's number says nothing on another machine."""
    cards = {result.point.device for result in run.results if result.point.on_gpu}
    renamed = (cards if len(cards) == 1 else {"cuda:0"}) - {"cuda"}
    return [
        replace(result, point=result.point.changed({"device": "cuda"}))
        if result.point.device in renamed
        else result
        for result in run.results
    ]


def _value(result: Result, name: str) -> Hashable:
    return result.point.comparable.get(name)


def _names_in(results: list[Result]) -> list[str]:
    return cases.names_in(result.point for result in results)


def across(baseline: list[Result], candidate: list[Result]) -> Matching:
    matching, names = Matching(), []
    for name in _names_in(baseline + candidate):
        ours, theirs = ({_value(result, name) for result in side} for side in (baseline, candidate))
        if len(ours) == len(theirs) == 1 and ours != theirs:
            matching.ignored.append(name)
        elif len(ours | theirs) > 1:
            names.append(name)

    def key(result: Result) -> Hashable:
        return result.stage, *map(result.point.comparable.get, names)

    waiting = {key(result): result for result in candidate}
    for result in baseline:
        if other := waiting.pop(key(result), None):
            matching.pairs.append((result, other))
        else:
            matching.only_baseline.append(result)
    matching.only_candidate = list(waiting.values())
    return matching


def obstacle(baseline: list[Result], candidate: list[Result]) -> str:
    for name in _names_in(baseline + candidate):
        ours, theirs = (
            dict.fromkeys(labels.value_text(name, each.point) for each in side)
            for side in (baseline, candidate)
        )
        if not ours.keys() & theirs.keys() and len(ours) + len(theirs) > 2:
            one, other = (", ".join(list(values)[:_MOST_NAMED_VALUES]) for values in (ours, theirs))
            return f"{name} is {one} in one and {other} in the other"
    return "their stages or their combinations of axes differ"


def along(run: StoredRun, by: str) -> tuple[str, Matching]:
    """Each point against the one at the axis's baseline value, the other axes being equal."""
    results, in_variants = run.results, run.header.variant_axes
    axis, equals, wanted = by.partition("=")
    names = _names_in(results)
    varied = [name for name in names if cases.differs((result.point for result in results), name)]
    # A table's heading leaves the family out.
    axis = next((name for name in varied if axis not in names and name.partition(".")[2] == axis), axis)
    if axis not in varied:
        if axis in names or not varied:
            raise BadInput(
                f"--by {axis}: it has one value in this run. These vary: {', '.join(varied) or 'none'}."
            )
        raise BadInput(f"--by: {unknown('axis', axis, varied)}")
    baseline = _baseline(run, axis, wanted if equals else None)

    free = {axis, *(in_variants if axis == "variant" else ())}
    free.update(run.header.derived_axes)
    if free & set(axes.SUBJECT_AXES):
        free |= set(axes.SUBJECT_AXES)
    if axis in in_variants:
        free.add("variant")
    # An axis that one of the two ops does not use is no obstacle.
    optional = [name for name in varied if name in axes.INPUT_AXES or name.startswith("args.")]
    optional = [name for name in optional if any(_value(result, name) is None for result in results)]
    strict = [name for name in varied if name not in free and name not in optional]

    def key(result: Result) -> Hashable:
        # A staged point is compared with an unstaged one by its total.
        return "" if result.stage == "total" else result.stage, *map(result.point.comparable.get, strict)

    def fits(first: Result, second: Result) -> bool:
        pairs = ((_value(first, name), _value(second, name)) for name in optional if name not in free)
        return all(ours == theirs or None in (ours, theirs) for ours, theirs in pairs)

    bases: dict[Hashable, list[Result]] = {}
    for result in results:
        if _value(result, axis) == baseline:
            bases.setdefault(key(result), []).append(result)
    matching = Matching()
    for result in results:
        if _value(result, axis) != baseline:
            if options := [base for base in bases.get(key(result), ()) if fits(base, result)]:
                nearest = max(
                    options, key=lambda base: sum(_value(base, n) == _value(result, n) for n in varied)
                )
                matching.pairs.append((nearest, result))
            elif result.stage in ("", "total"):
                matching.only_candidate.append(result)
    used = {base for base, _ in matching.pairs}
    unused = (base for same in bases.values() for base in same if base not in used)
    matching.only_baseline = [base for base in unused if base.stage in ("", "total")]
    return axis, matching


def _baseline(run: StoredRun, axis: str, wanted: str | None) -> Hashable:
    present = {_value(result, axis): result.point for result in run.results}
    value: Any = tuples(run.header.baselines.get(axis, run.results[0].point[axis]))
    if wanted is not None and axes.is_own(axis):
        value = next(
            (each[axis] for each in present.values() if labels.value_text(axis, each) == wanted), wanted
        )
    elif wanted is not None:
        value = wanted if axis == "variant" else overrides.parse([f"{axis}={wanted}"]).layer.grid[axis][0]
    key = value if axis == "variant" else run.results[0].point.changed({axis: value}).comparable.get(axis)
    if key in present:
        return key
    if wanted is None:
        return next(iter(present))
    choices = [labels.value_text(axis, point) for point in present.values()]
    raise BadInput(f"--by {axis}: {unknown('baseline', wanted, choices)}")
