"""Opens stored runs. Reading never executes a run's code and never changes its folder."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpuexp.errors import BadInput
from gpuexp.plan.axes import FAMILIES
from gpuexp.plan.schedule import Plan
from gpuexp.store import schema
from gpuexp.store.columns import FORMAT_VERSION
from gpuexp.store.folder import Folder, reading
from gpuexp.store.tables import Row, Tables, declared_row
from gpuexp.store.units import GroupRows, Rows

_SEARCH_DEPTH = 3


@dataclass
class StoredRun:
    """One run's folder."""

    folder: Folder
    header: dict[str, Any]
    points: pa.Table
    kernels: pa.Table
    machine: dict[str, Any]
    files: dict[int, list[Path]] = field(default_factory=dict)

    @property
    def partial(self) -> bool:
        return not self.header["complete"]

    @cached_property
    def rows(self) -> list[Row]:
        columns = self.points.to_pydict()
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    @cached_property
    def hardware(self) -> str:
        """The cards that the points ran on, or the CPU if none did."""
        cards, cpus = (
            self.points[name].drop_null().unique().to_pylist() for name in ("gpu_name", "cpu_name")
        )
        return " + ".join(cards) or (f"CPU {' + '.join(cpus)}" if cpus else "no hardware yet")

    @property
    def name(self) -> str:
        return self.header["label"] or self.hardware

    def groups(self) -> Iterator[list[tuple[Row, Rows]]]:
        """Each group's measured points with their samples. One group is in memory at a time."""
        measured: dict[int, list[Row]] = {}
        for row in self.rows:
            if row["status"] == "ok":
                measured.setdefault(row["group"], []).append(row)
        for group, rows in measured.items():
            samples = GroupRows(self.files[group])
            yield [(row, samples.of(row["point_id"], row["stage"])) for row in rows]


@dataclass(repr=False)
class Run:
    """One or more stored runs, as Arrow tables. `run_id` tells their rows apart."""

    stored: list[StoredRun]

    @cached_property
    def points(self) -> pa.Table:
        """points.parquet, with a column such as `args.k` for each argument, flag and variable."""
        table = pa.concat_tables(
            run.points.replace_schema_metadata(schema.POINTS.metadata) for run in self.stored
        )
        for family in FAMILIES:
            objects = [json.loads(text) for text in table[family].to_pylist()]
            for name in sorted({name for each in objects for name in each}):
                table = table.append_column(f"{family}.{name}", _array([each.get(name) for each in objects]))
        return table

    @cached_property
    def samples(self) -> pa.Table:
        tables = [schema.SAMPLES.empty_table()]
        for file in (file for run in self.stored for files in run.files.values() for file in files):
            with reading(file):
                tables.append(pq.ParquetFile(file).read())
        return pa.concat_tables(tables)

    @cached_property
    def kernels(self) -> pa.Table:
        return pa.concat_tables(run.kernels for run in self.stored)

    @property
    def paths(self) -> list[Path]:
        return [run.folder.path for run in self.stored]

    @property
    def path(self) -> Path:
        return self.only().folder.path

    @property
    def machine(self) -> dict[str, Any]:
        return self.only().machine

    @property
    def partial(self) -> bool:
        return any(run.partial for run in self.stored)

    def only(self) -> StoredRun:
        if len(self.stored) != 1:
            raise BadInput(
                f"this needs one run, and got {len(self.stored)}. Name one, like '{self.paths[-1]}'."
            )
        return self.stored[0]

    def __repr__(self) -> str:
        parts = (
            f"'{run.folder.path}' ({len(run.points)} rows{', partial' * run.partial})" for run in self.stored
        )
        return f"Run({', '.join(parts)})"


def _array(values: list[Any]) -> pa.Array:
    kinds = {float if type(value) is int else type(value) for value in values if value is not None}
    try:
        if len(kinds) < 2:
            return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array(
        [value if isinstance(value, str | None) else json.dumps(value) for value in values], pa.string()
    )


def load(*paths: str | os.PathLike[str]) -> Run:
    """Opens runs. A folder that is not a run stands for the runs inside it, in the order of their names."""
    paths = tuple(path for item in paths for path in (item if isinstance(item, list | tuple) else [item]))
    if not paths:
        raise BadInput("name at least one run's folder.")
    return Run([open_run(folder) for path in paths for folder in _find(Path(path).expanduser())])


def _is_run(path: Path) -> bool:
    folder = Folder(path)
    return folder.points.exists() or (folder.plan.exists() and folder.samples.exists())


def _find(path: Path) -> list[Path]:
    try:
        if not path.exists():
            raise BadInput(
                f"'{path}' does not exist. Give a run's folder, like outputs/SWEEP/TIMESTAMP_HARDWARE."
            )
        if path.name == "points.parquet" and path.is_file():
            return [path.parent]
        level, found = [path], []
        for _ in range(_SEARCH_DEPTH + 1):
            found += [each for each in level if _is_run(each)]
            level = [child for each in level if each not in found for child in each.glob("[!.]*/")]
    except OSError as error:
        raise BadInput(f"'{path}' cannot be read: {error.strerror}.") from None
    if not found:
        raise BadInput(f"'{path}' is not a gpuexp run and holds none: there is no points.parquet.")
    return sorted(found)


def open_run(path: Path) -> StoredRun:
    folder = Folder(path)
    with reading(folder.points):
        points = pq.ParquetFile(folder.points).read()
        metadata = points.schema.metadata or {}
        if schema.FORMAT_KEY not in metadata:
            raise BadInput(f"'{path}' is not a gpuexp run: another program wrote its points.parquet.")
        if (version := int(metadata[schema.FORMAT_KEY])) > FORMAT_VERSION:
            raise BadInput(
                f"'{path}' has format {version}, and this gpuexp reads up to {FORMAT_VERSION}. Upgrade it."
            )
        header = json.loads(metadata[schema.RUN_KEY])
        points = points.select(schema.POINTS.names).cast(schema.POINTS)
    for name, size in header["files"].items() if header["complete"] else ():
        with reading(folder.samples / name):
            if (folder.samples / name).stat().st_size != size:
                raise ValueError(name)
    files = folder.unit_files()
    if header["complete"]:
        with reading(folder.kernels):
            kernels = pq.ParquetFile(folder.kernels).read()
    else:  # the samples may be ahead of the tables
        run_id, plan = folder.read_plan()
        with reading(folder.plan):
            points, kernels = Tables(run_id, plan).build(files)
    return StoredRun(folder, header, points, kernels, folder.read_json(folder.machine), files)


def unstored(plan: Plan) -> StoredRun:
    """A dry run: the points that would be measured."""
    rows = [
        declared_row("", plan, point) | {"status": "skipped", "reason": "dry run"} for point in plan.points
    ]
    points = pa.Table.from_pylist(rows, schema.POINTS)
    return StoredRun(
        Folder(Path()), {"complete": True, "label": None}, points, schema.KERNELS.empty_table(), {}
    )
