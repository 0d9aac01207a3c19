"""Keeps a run to one version of each of the user's files. machine.json has their digests."""

from pathlib import Path

from gpuexp.model.errors import BadInput, Stopped
from gpuexp.model.machine import Machine
from gpuexp.model.point import Point
from gpuexp.model.privacy import with_home
from gpuexp.model.sources import Source, digest_of
from gpuexp.store.folder import Folder
from gpuexp.store.writer import shared_files_lock


def check_fill_files(points: list[Point]) -> None:
    for name, file in {(point.fill, point.fill_file) for point in points}:
        if file and not file.is_file():
            raise BadInput(f"fill: '{name}' does not exist. Run from the folder that the sweep started in.")


def of_op_modules(files: dict[str, str]) -> dict[str, str]:
    """Under the modules' names, since an installed one's path differs from machine to machine."""
    paths = {module: Path(file) for module, file in files.items()}
    is_here = {
        module: path.is_relative_to(Path.cwd()) and "site-packages" not in path.parts
        for module, path in paths.items()
    }
    return {
        module: digest_of(path) for module, path in paths.items() if path.is_file() and not is_here[module]
    }


def refuse_changes(stored: Machine, now: Machine) -> None:
    """Before a run goes on."""
    for name, digest in stored.sources.items():
        file = Path(with_home(name)).expanduser()
        if name.endswith(".py") and not file.is_file():  # another file could stand in for it unseen
            raise BadInput(
                f"'{name}' is missing. Restore it, or run from the folder that the sweep started in."
            )
        if (now.sources.get(name) or (digest_of(file) if file.is_file() else digest)) != digest:
            raise BadInput(f"'{name}' has changed since the run began. Restore it, or start a new run.")


def admit(folder: Folder, loaded: dict[str, Source]) -> None:
    """Before a trial is stored: stops the run if the trial read another version than an earlier one did."""
    if not loaded:
        return
    with shared_files_lock(folder):
        machine = folder.read_machine()
        known = machine.sources if machine else {}
        for name, source in loaded.items():
            if known.get(name, source.digest) != source.digest:
                raise Stopped(
                    f"'{name}' has changed since the run began. Restore it to go on, or start a new run"
                )
        if new := {
            name: each.digest for name, each in loaded.items() if name not in known and not each.is_fresh
        }:
            folder.add_sources(new)
