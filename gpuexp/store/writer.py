"""Makes a run's folder, and keeps its tables current while the sweep goes on."""

import json
import os
import re
import shutil
import time
import uuid
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pyarrow.parquet as pq
from filelock import FileLock

from gpuexp.model.errors import BadInput
from gpuexp.model.machine import Machine
from gpuexp.model.plan import Plan
from gpuexp.model.privacy import without_home
from gpuexp.model.records import to_json
from gpuexp.store import schema
from gpuexp.store.folder import Folder
from gpuexp.store.run import Header
from gpuexp.store.summaries import Summaries

_REWRITE_SECONDS = 10
# Rewriting costs more as a sweep grows, and is held to this share of its time.
_REWRITE_SHARE = 0.02


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:60] or "run"


def check_free(out: str | Path) -> Path:
    path = Path(out).expanduser()
    try:
        if Folder(path).points.exists():
            raise BadInput(
                f"out: '{out}' holds another run. Choose a new folder, or finish it with 'gpuexp resume'."
            )
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise BadInput(f"out: '{out}' is not an empty folder. Choose a new one.")
    except OSError as error:
        raise BadInput(f"out: '{out}' cannot be used: {error.strerror}.") from None
    return path


def new_path(plan: Plan, hardware: str) -> Path:
    if plan.settings.out:
        return check_free(plan.settings.out)
    base = Path("outputs", slug(plan.name), f"{datetime.now():%Y%m%d-%H%M%S}_{slug(hardware)}")
    candidates = (
        base.with_name(f"{base.name}-{number}") if number > 1 else base for number in range(1, 10**6)
    )
    return next(path for path in candidates if not path.exists())


def new_paths(plans: list[Plan], hardware: str) -> list[Path]:
    """The runs of a suite lie side by side in one folder."""
    top = new_path(replace(plans[0], name="_".join(plan.name for plan in plans)), hardware)
    names = [slug(plan.name) for plan in plans]
    if len(set(names)) < len(names):
        raise BadInput("two of the sweeps would share a folder's name. Rename one.")
    return [top / name for name in names] if len(plans) > 1 else [top]


def create(path: Path, plan: Plan, config: str, machine: Machine | None) -> "Writer":
    """Built beside its place and renamed, so that a folder with a run's name is always a run."""
    run_id = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"
    draft = Folder(path if path.exists() else path.with_name(f".{run_id}"))
    try:
        draft.samples.mkdir(parents=True)
        draft.config.write_text(without_home(config), encoding="utf-8")
        draft.log.touch()
        draft.write_machine(machine)
        draft.write_plan(run_id, plan)
        Writer(draft, run_id, plan).write_tables()
        if draft.path != path:
            draft.path.rename(path)
    except OSError as error:
        if draft.path != path:
            shutil.rmtree(draft.path, ignore_errors=True)
        raise BadInput(f"out: cannot write '{path}': {os.strerror(error.errno or 5)}.") from None
    return Writer(Folder(path), run_id, plan)


class Writer:
    """Rewrites a run's tables from its plan and whatever is in samples/."""

    def __init__(self, folder: Folder, run_id: str, plan: Plan) -> None:
        self.folder, self.run_id, self.plan = folder, run_id, plan
        self._summaries = Summaries(folder, run_id, plan)
        self._due = 0.0

    def write_tables_if_due(self) -> None:
        if time.monotonic() >= self._due:
            started = time.monotonic()
            self.write_tables()
            self._due = time.monotonic() + max(
                _REWRITE_SECONDS, (time.monotonic() - started) / _REWRITE_SHARE
            )

    def settle(self, groups: set[int]) -> None:
        with shared_files_lock(self.folder):
            self.folder.write_settled_groups(self.folder.settled_groups() | groups)

    def write_tables(self) -> None:
        folder, plan = self.folder, self.plan
        with shared_files_lock(folder):
            files = folder.trial_files()
            points, kernels = self._summaries.build(files)
            sizes = {file.name: file.stat().st_size for group in files.values() for file in group}
            groups, settings = range(len(plan.groups)), plan.settings
            is_complete = all(len(files.get(group, ())) >= len(plan.trials_of(group)) for group in groups)
            is_complete &= not settings.is_adaptive or folder.settled_groups().issuperset(groups)
            header = Header(
                self.run_id,
                plan.name,
                plan.description,
                plan.settings.label,
                plan.variant_axes,
                plan.baselines,
                planned_points=len(plan.points),
                complete=bool(plan.groups) and is_complete,
                files=sizes,
                precision=(settings.precision or settings.threshold / 2) if settings.is_adaptive else None,
                fail_on=list(settings.fail_on),
                threshold=settings.threshold,
                derived_axes=plan.derived_axes,
                compare_variants=settings.compare_variants,
            )
            metadata = {schema.HEADER_KEY: without_home(json.dumps(to_json(header)))}
            points = points.replace_schema_metadata(schema.POINTS.metadata | metadata)
            # points.parquet goes last: it is what says that the run is complete.
            for table, target in ((kernels, folder.kernels), (points, folder.points)):
                with folder.replacing(target) as draft:
                    pq.write_table(table, draft, compression="zstd")


def set_aside(folder: Folder, files: list[Path]) -> None:
    """Takes a group's trials out of the run, and keeps them in superseded/."""
    (aside := folder.path / "superseded").mkdir(exist_ok=True)
    with shared_files_lock(folder):
        for file in reversed(files):
            file.replace(aside / file.name)


def shared_files_lock(folder: Folder) -> FileLock:
    """Held while one shard changes a file that all of them write."""
    folder.scratch.mkdir(exist_ok=True)
    return FileLock(folder.scratch / "files.lock")
