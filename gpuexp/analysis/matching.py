"""Which points are compared with which."""

from dataclasses import dataclass, field
from typing import Any

from gpuexp.analysis import labels
from gpuexp.analysis.labels import Axes, Row
from gpuexp.errors import BadInput, unknown
from gpuexp.plan import axes, overrides
from gpuexp.store.reader import StoredRun


@dataclass(frozen=True)
class Member:
    row: Row
    axes: Axes


@dataclass
class Matching:
    pairs: list[tuple[Member, Member]] = field(default_factory=list)
    only_baseline: list[Member] = field(default_factory=list)
    only_candidate: list[Member] = field(default_factory=list)
    # Axes that are constant in each run and differ between them, with the two values.
    ignored: dict[str, list[Any]] = field(default_factory=dict)


def members(run: StoredRun, *, number_cards: bool) -> list[Member]:
    found = [Member(row, labels.axes_of(row)) for row in run.rows]
    cards = {member.row["device"] for member in found} - {"cpu"}
    for member in found if number_cards else ():
        if member.row["device"] in cards and (len(cards) == 1 or member.row["device"] == "cuda:0"):
            member.axes["device"] = "cuda"  # a card's number says nothing on another machine
    return found


def across(baseline: list[Member], candidate: list[Member]) -> Matching:
    matching, names = Matching(), []
    for name in labels.names_in(member.axes for member in baseline + candidate):
        ours, theirs = ({member.axes.get(name) for member in side} for side in (baseline, candidate))
        if len(ours) == len(theirs) == 1 and ours != theirs:
            matching.ignored[name] = [labels.value_of(side[0].axes, name) for side in (baseline, candidate)]
        elif len(ours | theirs) > 1:
            names.append(name)

    def key(member: Member) -> tuple[Any, ...]:
        return member.row["stage"], *map(member.axes.get, names)

    waiting = {key(member): member for member in candidate}
    for member in baseline:
        if other := waiting.pop(key(member), None):
            matching.pairs.append((member, other))
        else:
            matching.only_baseline.append(member)
    matching.only_candidate = list(waiting.values())
    return matching


def obstacle(baseline: list[Member], candidate: list[Member]) -> str:
    for name in labels.names_in(member.axes for member in baseline + candidate):
        ours, theirs = (
            dict.fromkeys(labels.value_text(name, each.axes) for each in side)
            for side in (baseline, candidate)
        )
        if not ours.keys() & theirs.keys() and len(ours) + len(theirs) > 2:
            return (
                f"{name} is {', '.join(list(ours)[:4])} in one and {', '.join(list(theirs)[:4])} in the other"
            )
    return "their stages or their combinations of axes differ"


def along(run: StoredRun, by: str) -> tuple[str, Matching]:
    """Each point against the one at the axis's baseline value, the other axes being equal."""
    points = members(run, number_cards=False)
    axis, equals, wanted = by.partition("=")
    names = labels.names_in(member.axes for member in points)
    varied = [name for name in names if len({member.axes.get(name) for member in points}) > 1]
    # A table's heading leaves the family out.
    axis = next((name for name in varied if axis not in names and name.partition(".")[2] == axis), axis)
    if axis not in varied:
        if axis in names or not varied:
            raise BadInput(
                f"--by {axis}: it has one value in this run. These vary: {', '.join(varied) or 'none'}."
            )
        raise BadInput(f"--by: {unknown('axis', axis, varied)}")
    baseline = _baseline(run, points, axis, wanted if equals else None)

    free = {axis, *(run.header["variant_axes"] if axis == "variant" else ())}
    if free & set(axes.SUBJECT_AXES):
        free |= set(axes.SUBJECT_AXES)
    if axis in run.header["variant_axes"]:
        free.add("variant")
    # An axis that one of the two ops does not use is no obstacle.
    optional = [name for name in varied if name in axes.INPUT_AXES or name.startswith("args.")]
    optional = [name for name in optional if any(member.axes.get(name) is None for member in points)]
    strict = [name for name in varied if name not in free and name not in optional]

    def key(member: Member) -> tuple[Any, ...]:
        # A staged point is compared with an unstaged one by its total.
        return "" if member.row["stage"] == "total" else member.row["stage"], *map(member.axes.get, strict)

    def fits(first: Member, second: Member) -> bool:
        pairs = ((first.axes.get(name), second.axes.get(name)) for name in optional if name not in free)
        return all(ours == theirs or None in (ours, theirs) for ours, theirs in pairs)

    bases: dict[tuple[Any, ...], list[Member]] = {}
    for member in points:
        if labels.value_of(member.axes, axis) == baseline:
            bases.setdefault(key(member), []).append(member)
    matching = Matching()
    for member in points:
        if labels.value_of(member.axes, axis) != baseline:
            options = [base for base in bases.get(key(member), ()) if fits(base, member)]
            if options:
                nearest = max(
                    options, key=lambda base: sum(base.axes.get(n) == member.axes.get(n) for n in varied)
                )
                matching.pairs.append((nearest, member))
            elif member.row["stage"] in ("", "total"):
                matching.only_candidate.append(member)
    used = {id(base) for base, _ in matching.pairs}
    matching.only_baseline = [
        base
        for same in bases.values()
        for base in same
        if id(base) not in used and base.row["stage"] in ("", "total")
    ]
    return axis, matching


def _baseline(run: StoredRun, points: list[Member], axis: str, wanted: str | None) -> Any:
    present = list(dict.fromkeys(labels.value_of(member.axes, axis) for member in points))
    value = run.header["baselines"].get(axis, present[0])
    if wanted is not None:
        value = wanted if axis == "variant" else overrides.parse([f"{axis}={wanted}"]).layer.grid[axis][0]
    value = axes.text(axis, value) if isinstance(value, list | tuple) else value
    if value in present:
        return value
    if wanted is None:
        return present[0]
    raise BadInput(f"--by {axis}: {unknown('baseline', wanted, [axes.text(axis, each) for each in present])}")
