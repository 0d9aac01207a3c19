"""One axis's or setting's entry, from a file or the command line, to its canonical values."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from gpuexp.config.yamlfile import Node
from gpuexp.model import axes
from gpuexp.model.axes import Axis
from gpuexp.model.errors import BadInput
from gpuexp.model.settings import LIST_SETTINGS, SETTINGS

MAX_POINTS = 100_000
_RANGE = re.compile(r"\s*range\s*\((.*)\)\s*")


@dataclass(frozen=True, eq=False)
class Template:
    """A value with `${` in it, which is parsed once that is resolved."""

    node: Node

    @cached_property
    def plain(self) -> Any:
        return self.node.plain()

    def __repr__(self) -> str:
        return repr(self.plain)


def _is_template(node: Node) -> bool:
    return (
        any(map(_is_template, node.value))
        if isinstance(node.value, list)
        else isinstance(node.value, str) and "${" in node.value
    )


def as_node(value: Any, *, is_text: bool) -> Node:
    """With `is_text`, a string stays one even if it reads as a number."""
    if isinstance(value, dict):
        return Node({str(key): as_node(each, is_text=True) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return Node([as_node(each, is_text=True) for each in value])
    if isinstance(value, str):
        return Node(value, quoted=is_text)
    return Node(None if value is None else axes.text("", value))


def too_many(count: int) -> str:
    return f"{count:,} points are over the limit of {MAX_POINTS:,}. Split the sweep, or take larger steps."


def axis_values(axis: Axis[Any], node: Node, *, in_file: bool, is_resolved: bool = False) -> list[Any]:
    """The distinct values of an entry, in order. The outer list, if there is one, enumerates them."""
    items = node.value if isinstance(node.value, list) else [node]
    if not items:
        raise node.error(f"{axis.name} has no values, so the grid is empty. List at least one.")
    if axis.name == "stages":
        return [_stages(axis, item) for item in items]
    if not axis.is_code:
        items = _rejoined(items)
    if in_file and axis.name == "shape" and len(items) > 1 and all(_is_integer(item) for item in items):
        lengths = [str(item.value) for item in items[:6]]
        raise node.error(
            f"shape: [{', '.join(lengths)}] is ambiguous. For one shape write {'x'.join(lengths)}; "
            f"for several write [{', '.join(f'[{length}]' for length in lengths)}]."
        )
    texts: list[tuple[Node, Any]] = []
    for item in items:
        with item.blamed(axis.name):
            waits = not (axis.is_code or is_resolved) and _is_template(item)
            texts += [(item, each) for each in ([Template(item)] if waits else _expanded(axis, item))]
            if len(texts) > MAX_POINTS:
                raise BadInput(too_many(len(texts)))
    values = {}
    for item, each in texts:
        try:
            value = each if isinstance(each, Template) else _value(axis, item, each)
        except BadInput as error:
            was_split = axis.is_code and item.line and not item.quoted and "never closed" in str(error)
            hint = "\nIn [...] and {...} YAML splits code at its commas. Put quotes around it." * bool(
                was_split
            )
            raise item.error(f"{axis.name}: {error}{hint}") from None
        values[repr(value)] = value  # by repr, or 1, 1.0 and True would be one value
    return list(values.values())


def setting_value(name: str, node: Node, *, is_resolved: bool = False) -> Any:
    if not is_resolved and _is_template(node):
        return Template(node)
    with node.blamed(name):
        if node.value is None:
            return SETTINGS[name].default
        if name in LIST_SETTINGS and isinstance(node.value, list):
            text = ",".join(str(item.value) for item in node.value)
        elif isinstance(node.value, str):
            text = node.value
        else:
            raise BadInput("a setting takes one value.")
        if "," in text and name not in (*LIST_SETTINGS, "label", "out"):
            raise BadInput(f"a setting takes one value, and '{text[:40]}' has a comma. Write 1000 or 0.5.")
        return SETTINGS[name].metadata["parse"](text)


def _is_integer(item: Node) -> bool:
    return isinstance(item.value, str) and not item.quoted and item.value.isdigit()


def _rejoined(items: list[Node]) -> list[Node]:
    """Undoes YAML's split of `[(512, 384), range(1, 9)]` at the commas inside the parentheses."""
    joined: list[Node] = []
    trials: list[str] = []
    for item in items:
        if isinstance(item.value, str) and not item.quoted and (trials or "(" in item.value):
            trials.append(item.value)
            if ")" in item.value:
                joined.append(Node(",".join(trials), item.source, item.line))
                trials = []
        else:
            joined.append(item)
    if trials:
        joined.append(Node(",".join(trials), items[-1].source, items[-1].line))
    return joined


def _expanded(axis: Axis[Any], item: Node) -> Iterator[Any]:
    match = _RANGE.fullmatch(item.value) if isinstance(item.value, str) and not axis.is_code else None
    if not match or (item.quoted and "." in axis.name):
        yield item.value
        return
    usage = BadInput(f"'{item.value}' is no range. Write range(start, stop, step) with plain numbers.")
    try:
        bounds = [Decimal(re.sub(r"^\s*(start|stop|step)\s*=", "", part)) for part in match[1].split(",")]
    except InvalidOperation:
        raise usage from None
    if len(bounds) > 3 or not all(bound.is_finite() and abs(bound.adjusted()) < 30 for bound in bounds):
        raise usage
    start, stop, step = (*([Decimal(0)] if len(bounds) == 1 else []), *bounds, Decimal(1))[:3]
    if not step:
        raise usage
    steps = math.ceil((stop - start) / step)
    if steps < 1:
        raise BadInput(f"{item.value} has no values, so the grid is empty.")
    if steps > MAX_POINTS:
        raise BadInput(too_many(steps))
    yield from (f"{start + step * index:f}" for index in range(steps))


def _value(axis: Axis[Any], item: Node, raw: Any) -> Any:
    is_argument = axis.name.startswith("args.") or axes.is_own(axis.name)
    if isinstance(raw, list) and is_argument:
        return tuple(_value(axis, each, each.value) for each in raw)
    if isinstance(raw, list) and axis.name == "shape":
        raw = f"[{','.join(str(each.value) for each in raw)}]"
    if raw is None:
        if axis.default is not None:
            raise BadInput(f"it has no value. Give one, or leave it out for the default ({axis.default}).")
        return None
    if not isinstance(raw, str):
        raise BadInput("a value here is plain text. Put quotes around one that has : [ or {.")
    if axis.is_code:
        return axis.parse(raw) or None
    if is_argument and item.quoted and "." in axis.name:
        return raw
    if is_argument and raw[:1] + raw[-1:] == "()":
        return tuple(axis.parse(part) for part in raw[1:-1].split(",") if part.strip())
    if (
        "," in raw
        and "(" not in raw
        and "[" not in raw
        and not axis.name.startswith("env.")
        and not raw.endswith(".npy")
    ):
        parts = [part.strip() for part in raw[:60].split(",")]
        listed = ", ".join(f"[{part}]" if axis.name == "shape" and part.isdigit() else part for part in parts)
        one = raw.replace(",", "x" if axis.name == "shape" else ".")[:60]
        if re.fullmatch(r"[1-9][0-9]?,[0-9]{3}", raw):
            one = f"{raw.replace(',', '')} or {one}"
        either = f", or {one} for one" if re.fullmatch(r"[0-9]+,[0-9]+ ?\w*", raw) else ""
        raise BadInput(f"'{raw[:60]}' is ambiguous. Write [{listed}] for several values{either}.")
    return axis.parse(raw)


def _stages(axis: Axis[Any], node: Node) -> str | None:
    """Stages are one value, kept as JSON text, so that they are replaced whole and keep their order."""
    stages = {}
    for name, stage in node.mapping("stages").items():
        with stage.blamed(f"stages.{name}"):
            if name in ("total", ""):
                raise BadInput("'total' is the sum of the stages. Choose another name.")
            if not isinstance(stage.value, str):
                raise BadInput("a stage is one piece of code. Put quotes around it.")
            stages[name] = axis.parse(stage.value)
    return json.dumps(stages, ensure_ascii=False) if stages else None
