"""The user's own config groups as axes: `model=small,big` chooses files, and `model.width=64,128` sets a field."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gpuexp.config.values import MAX_POINTS, as_node
from gpuexp.config.yamlfile import Node
from gpuexp.model import axes, quantities
from gpuexp.model.errors import BadInput, unknown
from gpuexp.model.settings import SETTINGS

# gpuexp's own groups.
GROUPS = ("sweep", "ops", "shapes", "dtypes", "devices", "memory", "gaps")
SECTIONS = ("defaults", "description", "grid", "variants", "exclude", "hydra")
# A user's folder with one of these names is no group, so that conf/dtype/ does not capture that axis.
RESERVED = {
    *GROUPS,
    *SECTIONS,
    *axes.AXES,
    *axes.FAMILIES,
    *axes.NAMESPACE,
    *SETTINGS,
    "variant",
    axes.CONFIGS,
}


def top_of(key: str) -> str:
    return re.split(r"[./@]", key, maxsplit=1)[0]


def is_choice(key: str) -> bool:
    return axes.is_own(key) and "." not in key.partition("@")[0]


@dataclass(frozen=True)
class Own:
    """The names that belong to the user's configs."""

    # Each group's options.
    groups: dict[str, list[str]] = field(default_factory=dict)
    # Packages that a group is put into, and configs that are written in place.
    others: frozenset[str] = frozenset()

    def __contains__(self, key: str) -> bool:
        return top_of(key) in self.others or any(top_of(key) == top_of(group) for group in self.groups)

    def with_those_in(self, words: Iterable[str], files: Iterable[Node]) -> "Own":
        keys = [*words, *(key for root in files for key in _paths(root))]
        found = (
            re.match(r"\+*(\w+)(?:\._target_|=\{.*\b_target_)|(?:override )?[+\w/]+@(\w+)", key)
            for key in keys
        )
        return replace(self, others=frozenset(each[1] or each[2] for each in found if each) - RESERVED)

    def axis(self, key: str) -> axes.Axis[Any]:
        group = key.partition("@")[0]
        if not is_choice(key):
            return axes.Axis(key, _field_value, None, "")
        if group not in self.groups:
            raise unknown("config group", group, self.groups)
        return axes.Axis(key, lambda text: re.sub(r"(?i)\.ya?ml$", "", text.strip()), None, "")

    def get_group_options(self, group: str, results_filter: object) -> list[str]:
        """What Hydra's glob() asks of a config loader."""
        return self.groups.get(group, [])

    def entries(self, key: str, text: str) -> Iterator[tuple[str, Node]]:
        """The keys and values in one word of the command line, which Hydra's own grammar reads."""
        from hydra.core.override_parser.overrides_parser import OverridesParser
        from hydra.errors import HydraException

        try:
            override = OverridesParser.create(self).parse_overrides([f"{key}={text}"])[0]  # type: ignore[arg-type]
            is_sweep = override.is_sweep_override()
            values = list(itertools.islice(override.sweep_iterator(), MAX_POINTS + 1)) if is_sweep else []
        except HydraException as error:
            cause = str(error).strip().partition("\n")[0]
            raise BadInput(f"{key}: {cause}. Text with other characters needs inner quotes.") from None
        node = as_node(_plain(values if is_sweep else override.value()), is_text=True)
        yield from [(key, node)] if is_sweep else fields_of(key, node)


def fields_of(key: str, node: Node) -> Iterator[tuple[str, Node]]:
    """The keys and values of a config as Hydra reads it, where a list is one value."""
    if isinstance(node.value, dict):
        for name, each in node.value.items():
            yield from fields_of(f"{key}.{name}", each)
    else:
        yield key, Node([node], node.source, node.line)


def _field_value(text: str) -> Any:
    return float(text) if text.lstrip("-") == "inf" else quantities.literal(text)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else getattr(value, "text", value)


def _paths(node: Node, parent: str = "") -> Iterator[str]:
    """Each key of a file, alone and behind its parent's."""
    if isinstance(node.value, dict):
        for key, each in node.value.items():
            yield from (key, f"{parent}.{key}", *_paths(each, key))
    elif isinstance(node.value, list):
        for each in node.value:
            yield from _paths(each)
