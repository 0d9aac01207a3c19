"""The order in which a trial's points take their turns."""

import random
from collections.abc import Hashable, Iterable
from typing import TypeVar

from gpuexp.model.axes import INPUT_AXES
from gpuexp.model.cases import case_keys
from gpuexp.model.point import CODE_AXES
from gpuexp.model.tasks import Measure

T = TypeVar("T")


class Order:
    """Shuffles, so that drift falls on all points alike, but keeps close the points that are to be compared.

    A machine's drift cancels out of a ratio only if its two points ran close together in time.
    """

    def __init__(self, task: Measure) -> None:
        self._random = random.Random(f"{task.settings.seed} {task.process} {min(task.points)}")
        self._case_of = dict(zip(task.points, case_keys(list(task.points.values())), strict=True))
        points = task.points.items()
        # Keys to group by, from coarse to fine. The last two split a case whose variants set their own shape or dtype.
        self._groupings: list[dict[int, Hashable]] = [
            self._case_of,
            {index: tuple(point[name] for name in INPUT_AXES) for index, point in points},
            {index: point.apart_from("variant", "op", *CODE_AXES) for index, point in points},
        ]

    def cases(self, indices: Iterable[int]) -> list[list[int]]:
        return _grouped(sorted(indices), self._case_of)

    def shuffled(self, indices: Iterable[int]) -> list[int]:
        sets = [sorted(indices)]
        for keys in self._groupings:
            sets = [alike for each in sets for alike in self._in_random_order(_grouped(each, keys))]
        return [index for alike in sets for index in self._in_random_order(alike)]

    def _in_random_order(self, items: list[T]) -> list[T]:
        return self._random.sample(items, len(items)) if len(items) > 1 else items


def _grouped(indices: list[int], keys: dict[int, Hashable]) -> list[list[int]]:
    found: dict[Hashable, list[int]] = {}
    for index in indices:
        found.setdefault(keys[index], []).append(index)
    return list(found.values())
