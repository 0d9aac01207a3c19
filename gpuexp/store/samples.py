"""Stored samples as arrays, for statistics."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuexp.model.outcome import Outcome
from gpuexp.model.samples import PHASES, Sample, SampleColumn
from gpuexp.store.folder import process_of, reading
from gpuexp.store.stats import Floats
from gpuexp.store.trials import read_footer


class GroupSamples:
    """A group's samples, read a column at a time as floats with NaN for null.

    The rows of one point and stage are adjacent, by process and then in the order of the calls.
    """

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.footers = [read_footer(file) for file in files]
        self._by_process = dict(zip(map(process_of, files), self.footers, strict=True))
        self._columns: dict[SampleColumn, Floats] = {}
        self._ranges: dict[tuple[str, str], list[range]] = {}
        at = 0
        for _, point_id, stage, count in (span for footer in self.footers for span in footer.spans):
            self._ranges.setdefault((point_id, stage), []).append(range(at, at + count))
            at += count
        self._places = {span[1]: span[0] for footer in self.footers for span in footer.spans}
        self._slices, at = {}, 0
        for key, ranges in self._ranges.items():
            self._slices[key] = slice(at, at := at + sum(map(len, ranges)))

    @cached_property
    def _readers(self) -> list[pq.ParquetFile]:
        return [pq.ParquetFile(file, read_dictionary=[Sample.phase.name]) for file in self.files]

    def _read(self, column: SampleColumn) -> Floats:
        # Single precision halves the memory, and is plenty for evidence.
        is_exact = column.clock or column in (Sample.seq, Sample.start_ns)
        parts = []
        for at, file in enumerate(self.files):
            with reading(file):
                table = self._readers[at].read([column.name], use_threads=False)
            # A file of an earlier format may lack the column.
            values = table[0] if table.num_columns else pa.nulls(self._readers[at].metadata.num_rows)
            if column is Sample.phase:
                values = pc.index_in(values.cast(pa.string()), pa.array(PHASES))
            parts.append(np.asarray(values.cast("float64" if is_exact else "float32", safe=False)))
        whole = np.concatenate(parts)
        ordered = [whole[each.start : each.stop] for ranges in self._ranges.values() for each in ranges]
        return np.concatenate(ordered) if len(self._ranges) > 1 else whole

    def of(self, point_id: str, stage: str) -> "Samples":
        return Samples(self, self._slices.get((point_id, stage), slice(0, 0)))

    def outcomes(self, index: int) -> dict[int, Outcome]:
        """Each process's outcome for the point with this place in the plan."""
        return {
            process: each.outcomes[index]
            for process, each in self._by_process.items()
            if index in each.outcomes
        }

    def place_of(self, point_id: str) -> int:
        return self._places[point_id]

    def cohort(self, process: int) -> str:
        """Equal for processes whose rounds were taken together."""
        return self._by_process[process].origin.cohort or self.files[0].stem

    def column(self, column: SampleColumn) -> Floats:
        if column not in self._columns:
            self._columns[column] = self._read(column)
        return self._columns[column]


@dataclass(frozen=True)
class Samples:
    """The samples of one point and stage."""

    group: GroupSamples
    span: slice

    def __getitem__(self, column: SampleColumn) -> Floats:
        return self.group.column(column)[self.span]
