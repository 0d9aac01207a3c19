"""What a watched program writes as it runs: a file for each rank, to which records are only ever added.

The program's time is cut into segments, each of which is in one part. Which segments make a step is decided on reading.
"""

import enum
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from gpuexp.model.samples import RECORDED, WIDTH

FOLDER = "journal"
# A segment's row has the columns of a sample, and then these.
# A segment that a clock reading begins has the number of that `Site`, from 1, and the time at which the clock was read.
# If a sync came just before, it also has the time at which that was called.
PART, OWNER, FLAG, SITE, READ_NS, SYNC_NS = range(WIDTH, WIDTH + 6)
COLUMNS = [*(each.name for each in RECORDED), "part", "owner", "flag", "site", "read_ns", "sync_ns"]
# In place of a site: a program under test waits for its next turn in this segment, or goes on after that.
PAUSED, RESUMED = 32766, 32767
# A window's two files: the profiler's trace, and pairs of 64-bit integers, each a time and the number of a place.
TRACE_ENDING, MOVES_ENDING = ".json", ".moves"
# The name of the loop's own time, outside any other part.
OTHER = "other"
VALIDATION = "validation"
# The most that the GPU's clock is taken to drift from the CPU's.
CLOCK_DRIFT = 1e-4
# The GPU counts as busy if it gets to a border this long after the CPU.
BUSY_NS = 100_000

# Another module, loader or optimizer marks the steps once the leading one has been silent for this many marks.
MOST_SILENT = 16


class Part(enum.IntEnum):
    """The user's regions have the numbers after these."""

    OTHER = 0
    FETCH = 1
    # Making a loader's iterator, and finding it empty.
    LOADER_START = 2
    LOADER_END = 3
    FORWARD = 4
    # A forward pass without gradients, or of a module in eval mode.
    EVALUATING = 5
    BACKWARD = 6
    OPTIMIZER = 7


STAGES = ("other", "data", "data", "data", "forward", "forward", "backward", "optimizer")


class Flag(enum.IntEnum):
    """What happened just as a segment began."""

    NONE = 0
    # An optimizer, the segment's owner, finished its step.
    OPTIMIZED = 1
    # A step that the user has named began; or their loop ended; or their function returned.
    OPENED = 2
    CLOSED = 3
    RETURNED = 4


class Record(bytes, enum.Enum):
    # JSON. Its lists add to those of earlier records, and its other values replace theirs.
    FACTS = b"J"
    # The others are 64-bit integers, in rows.
    SEGMENTS = b"S"
    # A time, a weight, and a number in the facts' `places`.
    STACKS = b"L"
    # A segment's number, and the device's time from the event before to the event at its start. -1 with none before.
    STAMPS = b"E"


_HEAD = struct.Struct("<cI")


def file_of(run: Path, rank: int) -> Path:
    return run / FOLDER / f"rank{rank:05d}.bin"


def packed(kind: Record, payload: bytes | memoryview) -> bytes:
    body = zlib.compress(payload, 1)
    return _HEAD.pack(kind.value, len(body)) + body


def records(file: Path, size: int, *kinds: Record) -> Iterator[tuple[Record, bytes]]:
    """Within the file's first `size` bytes, since it may be growing. A record that was cut short ends it."""
    with file.open("rb") as content:
        while content.tell() + _HEAD.size <= size:
            kind, length = _HEAD.unpack(content.read(_HEAD.size))
            if content.tell() + length > size:
                return
            if kind not in kinds:
                content.seek(length, 1)
                continue
            try:
                payload = zlib.decompress(content.read(length))
            except zlib.error:
                return
            yield Record(kind), payload
