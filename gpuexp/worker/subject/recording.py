"""A point's rows in one process, in memory that is allocated and touched between rounds."""

import numpy as np

from gpuexp.model.samples import NULL, RECORDED, WIDTH
from gpuexp.model.tasks import Calls

# Anything kept for each round, even a view, would push the op's own buffers along the heap onto fresh pages.
_BUFFER_ROWS = 4096

_SUMMED, _HIGHEST, _WITHOUT_TOTAL = (
    [column for column in RECORDED if column.total == total] for total in ("sum", "max", "null")
)


class Recording:
    """Hands out rows for the next calls, and keeps those of the calls that returned."""

    def __init__(self, stages: int) -> None:
        self._stages = stages
        self._full: list[Calls] = []
        self._buffer = np.empty((0, stages, WIDTH), dtype=np.int64)
        self._used = 0
        # The calls of the last block that have returned.
        self.finished = 0
        self._last_block = 0

    def reserve(self, calls: int) -> Calls:
        """Returns rows for the next calls, as calls by stages by columns, all null."""
        self._drop_unfinished()
        if self._used + calls > len(self._buffer):
            self._full.append(self._buffer[: self._used])
            size = max(calls, _BUFFER_ROWS // self._stages)
            self._buffer, self._used = np.empty((size, self._stages, WIDTH), dtype=np.int64), 0
        block = self._buffer[self._used : self._used + calls]
        self._last_block, self.finished = self._used, 0
        self._used += calls
        block.fill(NULL)
        return block

    def _drop_unfinished(self) -> None:
        """A call that raised has no row, and nor have those that were to follow it."""
        self._used = self._last_block + self.finished

    def by_stage(self, names: list[str]) -> dict[str, Calls]:
        """The finished calls of each stage, and of their total."""
        self._drop_unfinished()
        calls = np.concatenate([*self._full, self._buffer[: self._used]])
        rows = {name: calls[:, stage] for stage, name in enumerate(names)}
        return rows if names == [""] else rows | {"total": _total(calls)}


def _total(calls: Calls) -> Calls:
    total = calls[:, 0].copy()
    parts = calls[:, :, _SUMMED]
    total[:, _SUMMED] = np.where((parts == NULL).any(axis=1), NULL, parts.sum(axis=1))
    total[:, _HIGHEST] = calls[:, :, _HIGHEST].max(axis=1)
    total[:, _WITHOUT_TOTAL] = NULL
    return total
