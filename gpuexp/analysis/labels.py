"""A stored point's axes, and the few of them that tell it from the others."""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from gpuexp.plan import axes

Row = dict[str, Any]
Axes = dict[str, Any]
_COLUMNS = {"variant": "variant", **{name: axis.column for name, axis in axes.AXES.items()}}


@functools.lru_cache(maxsize=4096)
def _family(name: str, text: str) -> Axes:
    values = {f"{name}.{key}": value for key, value in json.loads(text).items()}
    return {key: axes.text(key, value) if isinstance(value, list) else value for key, value in values.items()}


def axes_of(row: Row) -> Axes:
    """By the names that overrides use. A flag at its default is left out, like one that was never set."""
    values = {name: row[column] for name, column in _COLUMNS.items()}
    for family in axes.FAMILIES:
        values |= {
            key: value for key, value in _family(family, row[family]).items() if value != axes.default(key)
        }
    return values


def value_of(values: Axes, name: str) -> Any:
    return values[name] if name in values else axes.default(name)


def names_in(points: Iterable[Axes]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(points)))


def varying(points: Sequence[Axes]) -> list[str]:
    """The axes that differ between the points, less those that only follow from the variant."""
    by_variant: dict[str | None, list[Axes]] = {}
    for values in points:
        by_variant.setdefault(values["variant"], []).append(values)
    differing = [
        name
        for name in names_in(points)
        if any(len({values.get(name) for values in same}) > 1 for same in by_variant.values())
    ]
    return ["variant"] * (len(by_variant) > 1) + differing


def value_text(name: str, values: Axes) -> str:
    text = axes.text(name, value_of(values, name)) or "-"
    return "; ".join(line.strip() for line in text.splitlines())


def label(values: Axes, names: Sequence[str], stage: str = "") -> str:
    if len(names) > 1:  # an axis that the point's op does not use says nothing of it
        names = [name for name in names if value_of(values, name) is not None or name == "threads"]
    parts = [
        value_text(name, values) if name == "variant" else f"{name}={value_text(name, values)}"
        for name in names
    ]
    parts += [f"stage={stage}"] * bool(stage)
    return " ".join(parts) or value_text(
        "variant" if values["variant"] else "stmt" if values["stmt"] else "op", values
    )
