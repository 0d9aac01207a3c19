"""A file in samples/ holds one group's calls in one process, and in its footer what else that process found.

Both arrive in one rename, so a unit is stored whole or not at all.
"""

import dataclasses
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpuexp.plan.schedule import Plan, Unit
from gpuexp.runner.tasks import Measured, Outcome
from gpuexp.store import schema
from gpuexp.store.columns import NULL, PHASES, RECORDED
from gpuexp.store.folder import Folder, reading

Floats = NDArray[np.floating[Any]]
_DELTA_CODED = ("seq", "start_ns", "call_ns", "wall_ns", "thread_cpu_ns")
_EXACT = ("seq", "start_ns", "call_ns", "wall_ns", "device_ns", "kernel_ns")


@dataclass(frozen=True)
class Footer:
    outcomes: dict[int, Outcome]
    # The file's rows, in order: a point's place in the plan, its id, a stage and a count.
    spans: list[tuple[int, str, str, int]]
    # The hardware columns, `start_method` and `ceilings_gbps`.
    machine: dict[str, Any]


def write_unit(
    folder: Folder, run_id: str, plan: Plan, unit: Unit, measured: Measured, machine: dict[str, Any]
) -> None:
    keys = sorted(measured.rows, key=lambda key: key[0])
    spans = [(index, plan.points[index].id, stage, len(measured.rows[index, stage])) for index, stage in keys]
    rows = np.concatenate([measured.rows[key] for key in keys] or [np.empty((0, len(RECORDED)), np.int64)])
    owner = np.repeat(np.arange(len(spans)), [span[3] for span in spans])

    def labels(values: list[str]) -> pa.Array:
        return pa.array(values, pa.string()).take(owner)

    arrays = [
        labels([run_id] * len(spans)),
        labels([span[1] for span in spans]),
        labels([plan.points[span[0]]["device"] for span in spans]),
        labels([span[2] for span in spans]),
        pa.array(np.full(len(rows), unit.process, np.int64)),
    ]
    for column, values in zip(RECORDED, rows.T, strict=True):
        array = pa.array(np.ascontiguousarray(values), mask=values == NULL)
        arrays.append(pa.array(PHASES).take(array) if column.name == "phase" else array.cast(column.type))

    blank = dataclasses.asdict(Outcome())
    outcomes = {
        index: {name: value for name, value in vars(outcome).items() if value != blank[name]}
        for index, outcome in measured.outcomes.items()
    }
    options = {
        "compression": "zstd",
        "use_dictionary": [name for name in schema.SAMPLES.names if name not in _DELTA_CODED],
        "column_encoding": dict.fromkeys(_DELTA_CODED, "DELTA_BINARY_PACKED"),
    }
    with (
        folder.replacing(folder.unit_file(unit)) as draft,
        pq.ParquetWriter(draft, schema.SAMPLES, **options) as writer,
    ):
        writer.write_table(pa.Table.from_arrays(arrays, schema=schema.SAMPLES))
        footer = {"outcomes": outcomes, "spans": spans, "machine": machine}
        writer.add_key_value_metadata({schema.UNIT_KEY: json.dumps(footer)})


def read_footer(file: Path) -> Footer:
    with reading(file):
        content = json.loads(pq.read_metadata(file).metadata[schema.UNIT_KEY])
        outcomes = {int(index): Outcome(**fields) for index, fields in content["outcomes"].items()}
        return Footer(outcomes, [tuple(span) for span in content["spans"]], content["machine"])


class GroupRows:
    """A group's samples, read a column at a time as floats with NaN for null.

    The rows of one point and stage are adjacent, by process and then in the order of the calls.
    """

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.footers = [read_footer(file) for file in files]
        self._columns: dict[str, Floats] = {}
        self._pieces: dict[tuple[str, str], list[range]] = {}
        at = 0
        for _, point_id, stage, count in (span for footer in self.footers for span in footer.spans):
            self._pieces.setdefault((point_id, stage), []).append(range(at, at + count))
            at += count
        self._slices, at = {}, 0
        for key, pieces in self._pieces.items():
            self._slices[key] = slice(at, at := at + sum(map(len, pieces)))

    @cached_property
    def _readers(self) -> list[pq.ParquetFile]:
        return [pq.ParquetFile(file, read_dictionary=["phase"]) for file in self.files]

    def _read(self, name: str) -> Floats:
        parts = []
        for at, file in enumerate(self.files):
            with reading(file):
                column = self._readers[at].read([name], use_threads=False)[name]
            if name == "phase":
                column = pc.index_in(column.cast(pa.string()), pa.array(PHASES))
            parts.append(column.cast("float64" if name in _EXACT else "float32", safe=False).to_numpy())
        whole = np.concatenate(parts)
        pieces = [whole[piece.start : piece.stop] for pieces in self._pieces.values() for piece in pieces]
        return np.concatenate(pieces) if len(self._pieces) > 1 else whole

    def of(self, point_id: str, stage: str) -> "Rows":
        return Rows(self, self._slices.get((point_id, stage), slice(0, 0)))

    def column(self, name: str) -> Floats:
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]


@dataclass(frozen=True)
class Rows:
    """The samples of one point and stage."""

    group: GroupRows
    span: slice

    def __getitem__(self, name: str) -> Floats:
        return self.group.column(name)[self.span]

    def __len__(self) -> int:
        return int(self.span.stop - self.span.start)
