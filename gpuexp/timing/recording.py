"""A point's rows in one process, in memory that is allocated and touched between rounds."""

from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from gpuexp.store.columns import NULL, RECORDED

WIDTH = len(RECORDED)
# A column's offset in a row: `cells[row + AT.wall_ns]`.
AT = SimpleNamespace(**{column.name: offset for offset, column in enumerate(RECORDED)})

# Anything kept for each round, even a view, would push the op's own buffers along the heap onto fresh pages.
_ROOM_ROWS = 4096

_SUMMED = [
    offset
    for name, offset in vars(AT).items()
    if name.endswith(("_ns", "_faults", "_switches")) and name != "start_ns" and offset < AT.counters_exact
]
_HIGHEST = [AT.first_in_process, AT.gc_generation, AT.busy_at_stop]


class Recording:
    def __init__(self, stages: int) -> None:
        self._stages = stages
        self._full: list[NDArray[np.int64]] = []
        self._room = np.empty((0, stages, WIDTH), dtype=np.int64)
        self._used = 0

    def reserve(self, calls: int) -> NDArray[np.int64]:
        """Room for the next calls, as calls by stages by columns, all null."""
        if self._used + calls > len(self._room):
            self._full.append(self._room[: self._used])
            room = max(calls, _ROOM_ROWS // self._stages)
            self._room, self._used = np.empty((room, self._stages, WIDTH), dtype=np.int64), 0
        block = self._room[self._used : self._used + calls]
        self._used += calls
        block.fill(NULL)
        return block

    def rows(self, names: list[str]) -> dict[str, NDArray[np.int64]]:
        """The finished calls of each stage, and of their total."""
        calls = np.concatenate([*self._full, self._room[: self._used]])
        calls = calls[calls[:, -1, AT.start_ns] != NULL]
        rows = {name: calls[:, stage] for stage, name in enumerate(names)}
        return rows if names == [""] else rows | {"total": _total(calls)}


def _total(calls: NDArray[np.int64]) -> NDArray[np.int64]:
    total = calls[:, 0].copy()
    parts = calls[:, :, _SUMMED]
    total[:, _SUMMED] = np.where((parts == NULL).any(axis=1), NULL, parts.sum(axis=1))
    total[:, _HIGHEST] = calls[:, :, _HIGHEST].max(axis=1)
    # The costly counters stay with the stage after which they were read.
    total[:, AT.counters_exact :] = NULL
    total[:, AT.result_numel] = NULL
    return total
