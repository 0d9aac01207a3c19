"""Edits to how batches are loaded and reach the GPU."""

import re
from collections.abc import Iterator

import libcst as cst

from gpuexp.edits import rewrites
from gpuexp.edits.evidence import Evidence
from gpuexp.edits.remedy import LEAST_SHARE, remedy, training_arguments
from gpuexp.edits.source import Change, File, Project
from gpuexp.model.trial import Loader

_MOST_WORKERS = 8
_STALE = (
    "Workers now keep their copy of the dataset between epochs. The script did not change that while it was watched. "
    "Check that it does not later on."
)


def _made(project: Project, loaders: list[Loader]) -> list[rewrites.Call]:
    return rewrites.calls_at(project, r".*DataLoader", [each.where for each in loaders])


def _set(project: Project, loaders: list[Loader], **values: object) -> Iterator[Change]:
    """A loader that the Trainer makes is set through its arguments."""
    own = _made(project, loaders)
    yield from rewrites.with_keywords(own, **values)
    if loaders and not own:
        named = {f"dataloader_{name}": value for name, value in values.items()}
        yield from rewrites.with_keywords(training_arguments(project), **named)


def _waits(seen: Evidence) -> bool:
    return "data_wait" in seen.causes or seen.parts.get("data", 0) > LEAST_SHARE


def _is_changed_in_a_loop(file: File, loader: cst.Call) -> bool:
    """Whether a loop sets an attribute of its dataset, or calls a method of that for its effect."""
    names = [re.escape(file.code(each.value)) for each in loader.args[:1]] + [r".*\.dataset"]
    change = re.compile(rf"({'|'.join(names)})\.[\w.]+(\(|\[.*\] ?=| ?[-+*/]?=)")
    return any(
        change.match(file.code(node))
        and any(isinstance(each, cst.For | cst.While) for each in file.parents(node))
        for node in file.nodes
        if isinstance(node, cst.BaseSmallStatement)
    )


def _may_persist(project: Project, loaders: list[Loader]) -> list[Loader]:
    """Workers that outlast an epoch would go on with the old dataset, if the script changes it."""
    return [
        each
        for each in loaders
        if each.is_settled and not any(_is_changed_in_a_loop(*made) for made in _made(project, [each]))
    ]


def _short_of_workers(seen: Evidence) -> tuple[list[Loader], int]:
    """With the number that they could have. Each worker would repeat all of an iterable dataset."""
    count = min(_MOST_WORKERS, seen.cores - seen.on_gpu) * (_waits(seen) and seen.cores > 1)
    return [each for each in seen.loaders if each.workers < count and not each.is_iterable], count


@remedy("load batches in more workers", choice="workers")
def more_workers(project: Project, seen: Evidence) -> Iterator[Change]:
    loaders, count = _short_of_workers(seen)
    yield from _set(project, loaders, num_workers=count)


@remedy("use more workers and keep them", price=_STALE, choice="workers")
def more_persistent_workers(project: Project, seen: Evidence) -> Iterator[Change]:
    loaders, _ = _short_of_workers(seen)
    if settled := _may_persist(project, [each for each in loaders if not each.is_persistent]):
        yield from more_workers(project, seen)
        yield from _set(project, settled, persistent_workers=True)


@remedy("keep workers between epochs", price=_STALE, choice="workers")
def persistent_workers(project: Project, seen: Evidence) -> Iterator[Change]:
    if _waits(seen):
        loaders = [each for each in seen.loaders if each.workers and not each.is_persistent]
        yield from _set(project, _may_persist(project, loaders), persistent_workers=True)


@remedy("load batches without workers", choice="workers")
def no_workers(project: Project, seen: Evidence) -> Iterator[Change]:
    """For data that takes longer to send between processes than to load."""
    if _waits(seen):
        loaders = [
            each for each in seen.loaders if each.workers and not (each.is_iterable or each.is_persistent)
        ]
        yield from _set(project, loaders, num_workers=0)
        yield from rewrites.given_keywords(_made(project, loaders), prefetch_factor=None)


@remedy("upload from pinned memory")
def pinned_batches(project: Project, seen: Evidence) -> Iterator[Change]:
    """Only lines that download nothing, since a download that does not block can be read too early."""
    loaders = [each for each in seen.loaders if not each.is_pinned]
    if seen.on_gpu and seen.loaders and seen.share("HtoD|aten::to") > LEAST_SHARE:
        lines = {each.where for each in seen.rows("HtoD")} - {each.where for each in seen.rows("DtoH")}
        uploads = [
            (file, call)
            for file, call in project.all(cst.Call)
            if isinstance(call.func, cst.Attribute)
            and call.func.attr.value in ("to", "cuda")
            and any(rewrites.is_at(file, call, str(where)) for where in lines)
        ]
        yield from _set(project, loaders, pin_memory=True)
        yield from rewrites.with_keywords(uploads, non_blocking=True)
