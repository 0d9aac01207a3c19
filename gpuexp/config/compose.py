"""Turns a command line's words into an experiment. Hydra says which files apply, and configures the launcher."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from gpuexp.config import hydra_keys, internals, layers, overrides, yamlfile
from gpuexp.config.catalog import Catalog
from gpuexp.config.experiment import Experiment, merge
from gpuexp.config.layers import Layer
from gpuexp.config.overrides import Overrides
from gpuexp.config.own import GROUPS
from gpuexp.config.project import Project
from gpuexp.model.errors import BadInput


@dataclass(frozen=True)
class Setup:
    """Hydra's side of a command."""

    loader: ConfigLoader
    config: DictConfig
    # The words that are for Hydra.
    overrides: Overrides
    # The keys below `hydra` that are not as gpuexp has them.
    changed: dict[str, Any]
    # Hydra's list of the files that apply.
    defaults: list[Any]
    remarks: list[str]


def setup(words: Sequence[str], catalog: Catalog) -> Setup:
    parsed, loader = (
        overrides.for_hydra(words),
        internals.config_loader(catalog.folders, catalog.named_folder),
    )
    with _as_bad_input(catalog):
        config = loader.load_configuration(
            "config", [*_group_words(catalog, parsed.groups), *parsed.hydra], RunMode.MULTIRUN
        )
        defaults = _defaults(loader, catalog, parsed.groups)
        is_touched = parsed.hydra or any("hydra" in str(root) for *_, root in _files(catalog, defaults))
        changed = (
            hydra_keys.changes(config, loader.load_configuration("config", [], RunMode.MULTIRUN))
            if is_touched
            else {}
        )
    if parsed.partitions and "partition" not in config.hydra.launcher:
        raise BadInput("hydra.launcher.partition needs Slurm. Add hydra/launcher=submitit_slurm.")
    return Setup(loader, config, parsed, changed, defaults, hydra_keys.check(config, changed, parsed))


def experiment(hydra: Setup, words: Sequence[str], catalog: Catalog) -> Experiment:
    """Its interpolations are not resolved yet."""
    words = [*hydra_keys.parameter_words(hydra.changed, list(words)), *words]
    groups = overrides.for_hydra(words).groups
    presets = {group: name for group, name in groups.items() if group != "sweep"}
    with _as_bad_input(catalog):
        sweep = {group: name for group, name in groups.items() if group == "sweep"}
        early, late = (
            _files(
                catalog,
                hydra.defaults if own == hydra.overrides.groups else _defaults(hydra.loader, catalog, own),
            )
            for own in (sweep, presets)
        )
    own = catalog.own.with_those_in(words, (root for *_, root in (*early, *late)))
    parsed = overrides.parse(words, own)
    files, late_files = (
        [
            Layer(grid={"op": [name]}) if group == "ops" else layers.from_file(root, own)
            for group, name, root in each
        ]
        for each in (early, late)
    )
    out, remarks = hydra_keys.out_of(hydra.changed, parsed, any("out" in each.settings for each in files))
    parsed.layer.settings |= {"out": out} if out else {}
    paths = (str(each.config_path) for each in hydra.defaults)
    remarks += [
        f"Warning: '{path}' in defaults is no sweep, preset or group of yours, so only its `hydra` section is read."
        for path in paths
        if path != "config" and path.partition("/")[0] not in ("hydra", *GROUPS) and path not in own
    ]
    return replace(
        merge(files, late_files, parsed, Project(catalog)),
        own=own,
        hydra=hydra_keys.for_interpolation(hydra.config, words),
        remarks=[*hydra.remarks, *remarks],
    )


def _defaults(loader: ConfigLoader, catalog: Catalog, groups: dict[str, str]) -> list[Any]:
    return (
        loader.compute_defaults_list("config", _group_words(catalog, groups), RunMode.MULTIRUN).defaults
        if groups
        else []
    )


def _files(catalog: Catalog, defaults: list[Any]) -> list[tuple[str, str, yamlfile.Node]]:
    paths = (str(default.config_path).partition("/") for default in defaults)
    return [
        (group, name, yamlfile.read(catalog.find(group, name))) for group, _, name in paths if group in GROUPS
    ]


def _group_words(catalog: Catalog, groups: dict[str, str]) -> list[str]:
    for group, name in groups.items():
        catalog.find(group, name)
    escaped = {group: name.replace("'", r"\'") for group, name in groups.items()}
    return [f"+{group}='{name}'" for group, name in escaped.items()]


@contextlib.contextmanager
def _as_bad_input(catalog: Catalog) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise BadInput("the sweep's defaults include each other. Remove one of them.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, BadInput):
            raise
        if isinstance(error, MissingConfigException):
            group, _, name = str(error.missing_cfg_file).partition("/")
            if group in GROUPS:
                parent = re.match(r"In '(\w+)/(.+?)':", str(error).strip())
                place = (
                    yamlfile.read(catalog.find(*parent.groups())).mapping("")["defaults"] if parent else None
                )
                with (place or yamlfile.Node(None)).blamed("defaults"):
                    catalog.find(group, name)
            if "submitit" in name and "submitit_local" not in (error.options or ()):
                raise BadInput(
                    "the submitit launcher is not installed. Install gpuexp's 'slurm' extra."
                ) from None
        raise BadInput(internals.message_of(error)) from None
