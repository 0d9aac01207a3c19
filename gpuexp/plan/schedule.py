"""A checked plan, and the groups and order in which its points are measured."""

import dataclasses
import math
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gpuexp.plan.catalog import Catalog
from gpuexp.plan.expand import expand, kept
from gpuexp.plan.experiment import Experiment
from gpuexp.plan.layers import Grid
from gpuexp.plan.point import Point
from gpuexp.plan.settings import Settings

# A group is what one worker holds at once, and what an interruption can lose. Its limits are the same on
# every machine, so that one sweep is grouped alike everywhere.
GROUP_POINTS = 250
GROUP_BYTES = 4 * 2**30
GROUP_SECONDS = 60
WAVE_GROUPS = 32


@dataclass(frozen=True)
class Unit:
    """One group in one process: the piece of work that is stored whole or not at all."""

    group: int
    process: int
    profiled: bool = False


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    points: list[Point]
    settings: Settings
    exclude: list[Grid] = field(default_factory=list)
    # Empty until `device=auto` is resolved, which on a cluster happens on the compute node.
    groups: list[list[int]] = field(default_factory=list)
    # For comparisons within the run: the axes that variants set, and each axis's first declared value.
    variant_axes: list[str] = field(default_factory=list)
    baselines: dict[str, Any] = field(default_factory=dict)

    @property
    def budget_s(self) -> float:
        return self.settings.budget_s(len(self.points))

    def settled(self, auto_device: str) -> "Plan":
        def resolved(point: Point) -> Point:
            return (
                replace(point, values=point.values | {"device": auto_device})
                if point.kind == "auto"
                else point
            )

        plan = replace(self, points=kept(map(resolved, self.points), self.exclude), exclude=[])
        return replace(plan, groups=plan._grouped())

    def is_isolated(self, point: Point) -> bool:
        return self.settings.isolation == "point" or bool(point["flags.compile"])

    def is_spawned(self, point: Point) -> bool:
        """A forked worker's first full collection is twice as slow, so a study of the collector spawns."""
        return self.is_isolated(point) or self._studies_gc

    @cached_property
    def _studies_gc(self) -> bool:
        return any(point["gc"] != "enabled" for point in self.points)

    def _grouped(self) -> list[list[int]]:
        groups: list[list[int]] = []
        filling: dict[str, tuple[list[int], int, float]] = {}
        for index, point in enumerate(self.points):
            key = point.process_key
            members, size, seconds = filling.get(key, ([], 0, 0.0))
            own_seconds = self.point_seconds(point)
            size, seconds = size + point.input_bytes, seconds + own_seconds
            full = len(members) >= GROUP_POINTS or size > GROUP_BYTES or seconds > GROUP_SECONDS
            if not members or full or self.is_isolated(point):
                members, size, seconds = [], point.input_bytes, own_seconds
                groups.append(members)
            members.append(index)
            filling[key] = (members, size, seconds)
        return groups

    def waves(self) -> list[list[int]]:
        """Groups whose workers take turns: the first group of each process setting, then the second."""
        seen: dict[str, int] = defaultdict(int)
        ranked: dict[int, list[int]] = defaultdict(list)
        for index, members in enumerate(self.groups):
            point = self.points[members[0]]
            ranked[0 if self.is_isolated(point) else seen[point.process_key]].append(index)
            seen[point.process_key] += 1
        return [
            wave[at : at + WAVE_GROUPS] for wave in ranked.values() for at in range(0, len(wave), WAVE_GROUPS)
        ]

    def units_of(self, group: int) -> list[Unit]:
        count = self.settings.processes
        units = [Unit(group, process) for process in range(count)]
        if "kernel" in self.settings.clocks and self.points[self.groups[group][0]].kind != "cpu":
            units += [Unit(group, count + process, profiled=True) for process in range(count)]
        return units

    def units(self) -> list[Unit]:
        ordered: list[Unit] = []
        shuffler = random.Random(self.settings.seed)
        for wave in self.waves():
            units = [unit for group in wave for unit in self.units_of(group)]
            shuffler.shuffle(units)
            ordered += sorted(units, key=lambda unit: unit.process)
        return ordered

    def point_seconds(self, point: Point) -> float:
        """A rough cost in one process, from the gaps and the budget. The op's own speed is not known yet."""
        samples = self.settings.samples
        calls = self.settings.rounds * point["burst"] if samples is None else samples
        idle = math.ceil(calls / point["burst"]) * point["gap"] + calls * point["backlog"]
        moving = (calls + 3) * point.input_bytes / 1e10
        return 0.004 + max(1.3 * self.budget_s if samples is None else calls * 3e-5, idle + moving)

    def unit_seconds(self, unit: Unit) -> float:
        return self._group_seconds[unit.group]

    @cached_property
    def _group_seconds(self) -> list[float]:
        def seconds(points: list[Point]) -> float:
            start = 1.5 if self.is_spawned(points[0]) else 0.05 if points[0].kind == "cpu" else 0.5
            return start + sum(map(self.point_seconds, points))

        return [seconds([self.points[index] for index in group]) for group in self.groups]

    def estimated_seconds(self) -> float:
        """Before the devices are known."""
        grouped = replace(self, groups=self._grouped())
        return 5 + sum(map(grouped.unit_seconds, grouped.units()))

    def to_json(self) -> dict[str, Any]:
        points = [[p.values, p.variant, p.function, p.implied, p.computes] for p in self.points]
        settings = dataclasses.asdict(replace(self.settings, out=None))
        own = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return own | {"settings": settings, "points": points}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Plan":
        points = [
            Point(
                {key: _tuples(value) for key, value in values.items()},
                variant,
                function,
                tuple(implied),
                computes,
            )
            for values, variant, function, implied, computes in data["points"]
        ]
        settings = Settings(**{key: _tuples(value) for key, value in data["settings"].items()})
        exclude = [{key: list(_tuples(values)) for key, values in rule.items()} for rule in data["exclude"]]
        own: dict[str, Any] = {
            each.name: data[each.name] for each in dataclasses.fields(Plan) if each.name in data
        }
        own.update(points=points, settings=settings, exclude=exclude)
        return Plan(**own)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def make_plan(experiment: Experiment, catalog: Catalog) -> Plan:
    points = expand(experiment, catalog)
    ops = {point["op"] for point in points}
    name = experiment.sweep or (ops.pop().rpartition(":")[2] if len(ops) == 1 else "ops")
    on_device = [rule for rule in experiment.exclude if "device" in rule]
    in_variants = sorted({key for variant in experiment.variants.values() for key in variant})
    baselines = {key: values[0] for key, values in experiment.grid.items() if len(values) > 1}
    baselines["variant"] = next(iter(experiment.variants), None)
    return Plan(
        name, experiment.description, points, experiment.settings, on_device, [], in_variants, baselines
    )
