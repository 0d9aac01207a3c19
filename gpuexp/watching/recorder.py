"""Cuts the watched thread's time into segments, each with its evidence. This is all that runs in the loop itself."""

import sys
import threading
import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from gpuexp.model.journal import COLUMNS, FLAG, OWNER, PART, Part
from gpuexp.model.samples import NULL, Sample
from gpuexp.system.signals import raised_by_handler
from gpuexp.watching.events import Events
from gpuexp.worker.evidence import process, scheduler
from gpuexp.worker.evidence.counters import Counters
from gpuexp.worker.evidence.meter import Meter

_ROW, _BLOCK_ROWS = len(COLUMNS), 1024
_START, _CALL, _FILE_BYTES = int(Sample.start_ns), int(Sample.call_ns), int(Sample.file_bytes)
# With this many blocks unwritten, the loop waits for the disk. Nothing is dropped, and memory stays bounded.
_MOST_BLOCKS = 32
# The costly counters are read this often, and after a segment that took a quarter and _OVERRUN_NS longer than usual.
_READING_NS, _OVERRUN_NS = 200_000_000, 4_000_000
# After each such reading, this many segments have their file bytes counted, to learn what is usual.
_COUNTED_SEGMENTS = 16
# A shorter segment between two parts of a step gets no CUDA event at its end.
_EMPTY_NS = 15_000
_HOST_PROBES = (
    process.ProcessTime,
    process.Compilations,
    process.Imports,
    process.HostMemory,
    scheduler.Throttling,
    scheduler.PoolWaits,
)


class Recorder:
    """Records the thread that creates it, and no other."""

    def __init__(self, on_fault: Callable[[Exception], None], write_now: Callable[[], None]) -> None:
        self._on_fault, self._write_now = on_fault, write_now
        # None once it has stopped, so that no thread is the watched one.
        self.ident: int | None = threading.get_ident()
        self.epoch_ns = time.time_ns() - perf_counter_ns()
        # Inside a part that has no parts of its own, such as a forward pass.
        self.is_busy = False
        # The part that a loader's or a module's call returns to, and the present one.
        self.base = self.part = int(Part.OTHER)
        # Set once torch.compile is loaded: switches its interception of frames off and on.
        self.set_eval_frame: Callable[[Any], Any] | None = None
        self.events: Events | None = None
        self._meter, self._counters = Meter(), Counters(None, _HOST_PROBES)
        self.file_bytes = process.FileBytes(None)
        # The last segment whose file bytes are counted. The background thread starts a count when a segment overruns.
        self.counting_bytes_in = self._counts_bytes_until = NULL
        blank = [
            0 if column in self._meter.quiet_columns or column >= PART else NULL for column in range(_ROW)
        ]
        self._blank = array("q", blank) * _BLOCK_ROWS
        # Segment n is row n % _BLOCK_ROWS of block n // _BLOCK_ROWS.
        self.blocks: dict[int, array[int]] = defaultdict(lambda: self._blank[:])
        # The segments that have ended.
        self.count = 0
        # The usual length of a segment, keyed by its part and the part before it.
        self._typical_ns: dict[int, int] = {}
        self._kind = self._due_ns = 0
        self.since_ns = self.overruns_at_ns = perf_counter_ns()
        self._meter.open()

    def mark(self, part: int, owner: int = 0, flag: int = 0) -> None:
        """Ends the present segment, and begins one of this part."""
        if self.ident is None:
            return
        paused = self.set_eval_frame and self.set_eval_frame(None)
        try:
            self._switch(part, owner, flag)
        except Exception as error:
            if raised_by_handler(error):
                raise
            self._on_fault(error)
        finally:
            if self.set_eval_frame:
                self.set_eval_frame(paused)

    def relabel(self, column: int, value: int) -> None:
        self.blocks[self.count // _BLOCK_ROWS][self.count % _BLOCK_ROWS * _ROW + column] = value

    def _switch(self, part: int, owner: int, flag: int) -> None:
        """A signal's handler can raise anywhere in here. The present segment then simply goes on."""
        now_ns, count = perf_counter_ns(), self.count
        cells: Any = self.blocks[count // _BLOCK_ROWS]
        row, took_ns = count % _BLOCK_ROWS * _ROW, now_ns - self.since_ns
        if self.events and (took_ns > _EMPTY_NS or self.part or flag):
            self.events.stamp(count + 1)
        cells[row + _START], cells[row + _CALL] = self.since_ns + self.epoch_ns, took_ns
        self._meter.store_and_open(cells, row, took_ns)
        if now_ns > self.overruns_at_ns or now_ns > self._due_ns:
            self._read(now_ns, cells, row)
        if count < self._counts_bytes_until or count == self.counting_bytes_in:
            self._count_bytes()

        # Falls at once and rises slowly, so that one stall does not hide the next.
        typical_ns = self._typical_ns
        risen_ns = typical_ns.get(self._kind, took_ns) * 9 // 8 + 1
        typical_ns[self._kind] = took_ns if took_ns < risen_ns else risen_ns
        self._kind = kind = self.part << 16 | part
        self.overruns_at_ns = now_ns + typical_ns.get(kind, 0) * 5 // 4 + _OVERRUN_NS

        cells, row = self.blocks[(count + 1) // _BLOCK_ROWS], (count + 1) % _BLOCK_ROWS * _ROW
        cells[row + PART], cells[row + OWNER], cells[row + FLAG] = part, owner, flag
        self.part, self.since_ns, self.count = part, now_ns, count + 1
        if not row and len(self.blocks) > _MOST_BLOCKS:
            self._write_now()

    def unwritten(self, first: int) -> memoryview:
        """The rows from this segment to the end of its block, as far as they have ended. Earlier blocks are let go."""
        block, start = divmod(first, _BLOCK_ROWS)
        self.blocks.pop(block - 1, None)
        stop = min(self.count - block * _BLOCK_ROWS, _BLOCK_ROWS)
        return memoryview(self.blocks[block])[start * _ROW : stop * _ROW]

    def _read(self, now_ns: int, cells: memoryview, row: int) -> None:
        if now_ns > self._due_ns:
            self._counts_bytes_until = self.count + _COUNTED_SEGMENTS
        self._due_ns = now_ns + _READING_NS
        self._counters.store(cells, row)
        if self.events and self.events.counters:
            self.events.counters.store(cells, row)

    def _count_bytes(self) -> None:
        if (moved := self.file_bytes.changes()) and self.counting_bytes_in == self.count:
            self.relabel(_FILE_BYTES, moved[0])
        if self.count < self._counts_bytes_until:
            self.counting_bytes_in = self.count + 1

    def stop(self) -> None:
        self.ident = None

    def close(self) -> None:
        self.stop()
        self._meter.close()
        self._counters.close()
        self.file_bytes.close()


def skip_in_compiler(recorder: Recorder, *functions: Callable[..., Any]) -> None:
    """torch.compile must never take one of our frames for the user's."""
    frames = sys.modules["torch._dynamo.eval_frame"]
    for function in (Recorder.mark, Recorder.relabel, *functions):
        frames.skip_code(function.__code__)
    recorder.set_eval_frame = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame
