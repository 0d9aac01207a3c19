"""A file in samples/ holds one group's calls in one process, and in its footer what else that process found.

Both arrive in one rename, so a trial is stored whole or not at all.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuexp.model.outcome import Outcome
from gpuexp.model.plan import Trial
from gpuexp.model.records import from_json, to_json
from gpuexp.model.samples import NULL, PHASES, RECORDED, WIDTH, Sample
from gpuexp.model.sink import Origin, PointSamples
from gpuexp.model.tasks import Calls
from gpuexp.store import schema, upgrade
from gpuexp.store.folder import Folder, reading

_DELTA_CODED = [
    each.name for each in (Sample.seq, Sample.start_ns, Sample.call_ns, Sample.wall_ns, Sample.thread_cpu_ns)
]
_BLANK = vars(Outcome())


@dataclass(frozen=True)
class Footer:
    # By the point's place in the run.
    outcomes: dict[int, Outcome]
    # The file's rows, in order: a point's place, its id, a stage and a count.
    spans: list[tuple[int, str, str, int]]
    origin: Origin


@dataclass(frozen=True)
class FolderSink:
    """The SampleSink that writes a run's samples/."""

    folder: Folder
    run_id: str

    def add(self, trial: Trial, points: Sequence[PointSamples], origin: Origin) -> None:
        points = sorted(points, key=lambda point: point.index)
        stages = [(point, stage, calls) for point in points for stage, calls in point.by_stage.items()]
        footer = _footer(points, [(point, stage, len(calls)) for point, stage, calls in stages], origin)
        _write(self.folder, self.folder.trial_file(trial), [self._table(trial, stages)], footer)

    def add_blocks(
        self,
        trial: Trial,
        point: PointSamples,
        origin: Origin,
        layout: list[tuple[str, int]],
        blocks: Iterable[Calls],
    ) -> None:
        """Adds a trial block by block, for more rows than fit in memory. `layout` has each block's stage and length."""
        tables = (
            self._table(trial, [(point, stage, calls)])
            for (stage, _), calls in zip(layout, blocks, strict=True)
        )
        _write(
            self.folder,
            self.folder.trial_file(trial),
            tables,
            _footer([point], [(point, *each) for each in layout], origin),
        )

    def _table(self, trial: Trial, stages: list[tuple[PointSamples, str, Calls]]) -> pa.Table:
        rows = np.concatenate([calls for _, _, calls in stages] or [np.empty((0, WIDTH), np.int64)])
        rows[:, Sample.process] = trial.process
        owner = np.repeat(np.arange(len(stages)), [len(calls) for _, _, calls in stages])
        keys = (
            [self.run_id] * len(stages),
            [point.point_id for point, _, _ in stages],
            [point.device for point, _, _ in stages],
            [stage for _, stage, _ in stages],
        )
        arrays = [pa.array(labels, pa.string()).take(owner) for labels in keys]
        for column, values in zip(RECORDED, rows.T, strict=True):
            array = pa.array(np.ascontiguousarray(values), mask=values == NULL)
            arrays.append(
                pa.array(PHASES).take(array) if column is Sample.phase else array.cast(column.column.type)
            )
        return pa.Table.from_arrays(arrays, schema=schema.SAMPLES)


def _footer(
    points: Sequence[PointSamples], spans: list[tuple[PointSamples, str, int]], origin: Origin
) -> dict[str, Any]:
    return {
        "outcomes": {point.index: _what_is_set(point.outcome) for point in points},
        "spans": [(point.index, point.point_id, stage, count) for point, stage, count in spans],
        "origin": to_json(origin),
    }


def _what_is_set(outcome: Outcome) -> dict[str, Any]:
    return {name: to_json(value) for name, value in vars(outcome).items() if value != _BLANK[name]}


def _write(folder: Folder, file: Path, tables: Iterable[pa.Table], footer: dict[str, Any]) -> None:
    metadata = schema.SAMPLES.metadata | {schema.FOOTER_KEY: json.dumps(footer)}
    with (
        folder.replacing(file) as draft,
        pq.ParquetWriter(
            draft,
            schema.SAMPLES.with_metadata(metadata),
            compression="zstd",
            use_dictionary=[name for name in schema.SAMPLES.names if name not in _DELTA_CODED],
            column_encoding=dict.fromkeys(_DELTA_CODED, "DELTA_BINARY_PACKED"),
        ) as writer,
    ):
        for table in tables:
            writer.write_table(table)


def _footer_content(file: Path) -> dict[str, Any]:
    metadata = pq.read_metadata(file).metadata
    version = upgrade.checked_version(metadata[schema.FORMAT_KEY], file)
    return upgrade.footer(json.loads(metadata[schema.FOOTER_KEY]), version)


def read_footer(file: Path) -> Footer:
    with reading(file):
        return from_json(Footer, _footer_content(file))


def read_samples(file: Path) -> pa.Table:
    with reading(file):
        return upgrade.samples(pq.ParquetFile(file).read())


def conform(folder: Folder) -> None:
    """Before a run gains trials: its earlier ones get any column that they lack, so that all can be read together."""
    for file in (file for files in folder.trial_files().values() for file in files):
        with reading(file):
            footer = None if pq.read_schema(file).equals(schema.SAMPLES) else _footer_content(file)
        if footer:
            _write(folder, file, [read_samples(file)], footer)
