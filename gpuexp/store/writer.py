"""Makes a run's folder, and keeps its tables current while the sweep goes on."""

import json
import os
import re
import shutil
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from filelock import FileLock

from gpuexp.errors import BadInput
from gpuexp.plan.schedule import Plan
from gpuexp.store import schema
from gpuexp.store.folder import Folder
from gpuexp.store.tables import Tables
from gpuexp.system.privacy import without_home

_REWRITE_SECONDS = 10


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


def create(path: Path, plan: Plan, config: str, machine: dict[str, Any]) -> "Writer":
    """Built beside its place and renamed, so that a folder with a run's name is always a run."""
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"
    draft = Folder(path if path.exists() else path.with_name(f".{run_id}"))
    try:
        draft.samples.mkdir(parents=True)
        (draft.path / "config.yaml").write_text(without_home(config), encoding="utf-8")
        (draft.path / "run.log").touch()
        draft.write_json(draft.machine, machine)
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
    def __init__(self, folder: Folder, run_id: str, plan: Plan) -> None:
        self.folder, self.run_id, self.plan = folder, run_id, plan
        self._tables = Tables(run_id, plan)
        self._due = 0.0

    def write_tables_if_due(self) -> None:
        if time.monotonic() >= self._due:
            started = time.monotonic()
            self.write_tables()
            # Rewriting costs more as a sweep grows, and is held to a fiftieth of its time.
            self._due = time.monotonic() + max(_REWRITE_SECONDS, 50 * (time.monotonic() - started))

    def write_tables(self) -> None:
        folder, plan = self.folder, self.plan
        with shared_files_lock(folder):
            files = folder.unit_files()
            points, kernels = self._tables.build(files)
            sizes = {file.name: file.stat().st_size for group in files.values() for file in group}
            header = {
                "run_id": self.run_id,
                "sweep": plan.name,
                "description": without_home(plan.description),
                "label": plan.settings.label and without_home(plan.settings.label),
                "variant_axes": plan.variant_axes,
                "baselines": json.loads(without_home(json.dumps(plan.baselines))),
                "planned_points": len(plan.points),
                "complete": bool(plan.groups) and len(sizes) == len(plan.units()),
                "files": sizes,
            }
            points = points.replace_schema_metadata(
                schema.POINTS.metadata | {schema.RUN_KEY: json.dumps(header)}
            )
            # points.parquet goes last: it is what says that the run is complete.
            for table, target in ((kernels, folder.kernels), (points, folder.points)):
                with folder.replacing(target) as draft:
                    pq.write_table(table, draft, compression="zstd")


def shared_files_lock(folder: Folder) -> FileLock:
    """Held while one shard changes a file that all of them write."""
    folder.scratch.mkdir(exist_ok=True)
    return FileLock(folder.scratch / "files.lock")
