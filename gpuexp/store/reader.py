"""Opens stored runs. Reading never executes a run's code and never changes its folder."""

import json
import os
import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpuexp.model import work
from gpuexp.model.errors import BadInput
from gpuexp.model.machine import Calibration, Machine
from gpuexp.model.plan import Plan
from gpuexp.model.reasons import DRY_RUN
from gpuexp.model.records import from_json
from gpuexp.model.result import Result
from gpuexp.store import results, schema, trace_files, upgrade
from gpuexp.store.folder import Folder, reading
from gpuexp.store.run import Header, Run, StoredRun
from gpuexp.store.summaries import Summaries, planned
from gpuexp.store.watched import building

_SEARCH_DEPTH = 3


def load(*paths: str | os.PathLike[str]) -> Run:
    """Opens runs and trace files. A folder that is not a run stands for the runs inside it, in the order of their names."""
    paths = tuple(path for item in paths for path in (item if isinstance(item, list | tuple) else [item]))
    if not paths:
        raise BadInput("name at least one run's folder.")
    return Run([open_run(folder) for path in paths for folder in _find(Path(path).expanduser())])


def _is_run(path: Path) -> bool:
    folder = Folder(path)
    return (
        folder.points.exists()
        or (folder.plan.exists() and folder.samples.exists())
        or building.has_journals(path)
    )


def _find(path: Path) -> list[Path]:
    try:
        if not path.exists():
            raise BadInput(
                f"'{path}' does not exist. Give a run's folder, like outputs/SWEEP/TIMESTAMP_HARDWARE."
            )
        if path.name == "points.parquet" and path.is_file():
            return [path.parent]
        if path.is_file() and path.name.lower().endswith(trace_files.ENDINGS):
            return [path]
        level, found = [path], []
        for _ in range(_SEARCH_DEPTH + 1):
            found += [each for each in level if _is_run(each)]
            level = [child for each in level if each not in found for child in each.glob("[!.]*/")]
    except OSError as error:
        raise BadInput(f"'{path}' cannot be read: {error.strerror}.") from None
    if not found:
        raise BadInput(
            f"'{path}' is not a gpuexp run and holds none: there is no points.parquet. "
            "For a trace of torch.profiler, name its .json or .json.gz file."
        )
    return sorted(found)


def open_run(path: Path) -> StoredRun:
    if not (path.is_file() or building.has_journals(path)):
        return _opened(Folder(path))
    folder = Folder(path, Path(tempfile.mkdtemp(prefix="gpuexp-watched-")))
    weakref.finalize(folder, shutil.rmtree, str(folder.stand_in), ignore_errors=True)
    try:
        if path.is_file():
            trace_files.build(path, folder)
            return _opened(folder)
        has_ended = building.build(path, folder)
    except OSError as error:
        raise BadInput(
            f"cannot unpack '{path}': {error.strerror}. Point TMPDIR at a folder with room."
        ) from None
    run = _opened(folder)
    return replace(run, header=replace(run.header, complete=has_ended))


def _opened(folder: Folder) -> StoredRun:
    path = folder.path
    with reading(folder.points):
        points = pq.ParquetFile(folder.points).read()
        metadata = points.schema.metadata or {}
        if schema.FORMAT_KEY not in metadata:
            raise BadInput(f"'{path}' is not a gpuexp run: another program wrote its points.parquet.")
        version = upgrade.checked_version(metadata[schema.FORMAT_KEY], path)
        header = from_json(Header, json.loads(metadata[schema.HEADER_KEY]))
        points = upgrade.points(points, version)
    files = folder.trial_files()
    if header.complete:
        for name, size in header.files.items():
            with reading(folder.samples / name):
                if (folder.samples / name).stat().st_size != size:
                    raise ValueError(name)
        with reading(folder.kernels):
            kernels = upgrade.kernels(pq.ParquetFile(folder.kernels).read())
    else:  # the samples may be ahead of the tables
        run_id, plan = folder.read_plan()
        with reading(folder.plan):
            points, kernels = Summaries(folder, run_id, plan).build(files)
    machine = folder.read_machine()
    if version == 1 and header.complete and machine:
        points = _with_bounds(points, machine)
    return StoredRun(folder, header, points, kernels, machine, files)


def _with_bounds(points: pa.Table, machine: Machine) -> pa.Table:
    """Format 1 stored none, but all that they follow from. It lacks the ceilings for compute, and the cache's size."""

    def bounded(result: Result) -> Result:
        limits = machine.devices.get(result.point.device, Calibration())
        counted = work.declared(result)
        is_known = result.stage in ("", "total")
        return work.with_bound(result, replace(counted, bytes=None), limits) if is_known else result

    found = list(map(bounded, results.from_table(points)))
    for name in ("bound", "bound_share"):
        field = points.schema.field(name)
        cells = pa.array([getattr(each, name) for each in found], field.type)
        points = points.set_column(points.schema.get_field_index(name), field, cells)
    return points


def unstored(plan: Plan) -> StoredRun:
    """A dry run: the points that would be measured."""
    skipped = (replace(planned("", plan, point), status="skipped", reason=DRY_RUN) for point in plan.points)
    return StoredRun(
        Folder(Path()), Header("", plan.name), results.to_table(skipped), schema.KERNELS.empty_table()
    )
