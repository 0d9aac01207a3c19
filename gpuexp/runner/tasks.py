"""What the parent and a worker send each other. Imports neither torch nor Arrow."""

import mmap
import pickle
import struct
from dataclasses import dataclass, field
from typing import IO, Any

from gpuexp.plan.point import Point
from gpuexp.plan.settings import Settings


@dataclass
class Outcome:
    """What one process learned of one point, apart from its samples."""

    status: str = "ok"
    reason: str | None = None
    stages: list[str] = field(default_factory=lambda: [""])
    calls_per_round: int | None = None
    device_reasons: dict[str, str] = field(default_factory=dict)
    saw_every_stream: bool = True
    on_quickest_stream: bool = False
    kernel_reason: str | None = None
    kernels: list[dict[str, Any]] = field(default_factory=list)
    bytes: int | None = None
    flops: int | None = None
    path: str | None = None
    strides: list[int] | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    process_state: str | None = None
    host_loop_ns: int | None = None


@dataclass(frozen=True)
class Probe:
    """Asks for the machine's record."""


@dataclass(frozen=True)
class FindFunctions:
    """Asks which of these `module:function` names do not exist."""

    names: list[str]


@dataclass(frozen=True)
class Calibrate:
    device: str
    kernel_clock: bool


@dataclass(frozen=True)
class Measure:
    points: dict[int, Point]
    settings: Settings
    budget_s: float
    process: int
    profiled: bool = False
    # Whether CUDA is left alone until the point's code starts it.
    isolated: bool = False
    # The outcomes of the group's first process, whose counts, reasons and streams the later ones keep.
    known: dict[int, Outcome] = field(default_factory=dict)


@dataclass
class Measured:
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    # By point and stage: an integer array with the columns of store.columns.RECORDED.
    rows: dict[tuple[int, str], Any] = field(default_factory=dict)
    # Points that ran out of memory, perhaps because of the others in the worker.
    crowded: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Poisoned:
    """A sticky CUDA error: the process is of no more use."""

    reason: str


@dataclass(frozen=True)
class StateLeaks:
    """A point's code changed a process-wide setting. These batches can each share a worker."""

    batches: list[list[int]]


class Heartbeat:
    """A few integers in shared memory, which a worker sets without a system call or an allocation."""

    BEATS, POINT, PER_MILLE = range(3)
    SIZE = 64

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.cells = memoryview(mmap.mmap(file.fileno() if file else -1, self.SIZE)).cast("q")


def send(stream: IO[bytes], payload: bytes) -> None:
    stream.write(struct.pack("<Q", len(payload)))
    stream.write(payload)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes | None:
    """One message, or None if the other side has gone, even halfway through it."""
    header = stream.read(8)
    if len(header) < 8:
        return None
    (size,) = struct.unpack("<Q", header)
    payload = stream.read(size)
    return payload if len(payload) == size else None


@dataclass(frozen=True)
class Died:
    exit_code: int | None
    output: str = ""


@dataclass(frozen=True)
class Hung:
    pass


def packed(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
