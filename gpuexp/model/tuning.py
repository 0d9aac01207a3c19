"""What `gpuexp tune` has tried and decided. A run keeps it as tune.json, and the times are in its variants."""

from dataclasses import dataclass, field
from typing import Literal

ORIGINAL, BEST, LOWER_PRECISION = "original", "best", "lower_precision"
TIME_WAS_UP = "max_time was up"
Fate = Literal[
    "kept",
    "not tried",
    "too short to try",
    "failed",
    "different",
    "slower",
    "no gain",
    "never pays",
    "outdone",
    "not combined",
    "not confirmed",
]


@dataclass
class Tried:
    """One edit, whose variant has its name."""

    name: str
    title: str
    wheres: list[str]
    lowers_precision: bool
    price: str | None
    fate: Fate = "not tried"
    # The variant that it is tried on top of.
    over: str = ORIGINAL


@dataclass(frozen=True)
class Lead:
    """The largest cost that watching has found."""

    where: str
    cause: str
    share: float
    evidence: str
    advice: str


@dataclass
class Tuning:
    command: str
    # If a process has come to the program's end: its steps, and their time with the plain edits that help.
    steps: int | None = None
    steps_ns: float = 0
    lead: Lead | None = None
    edits: list[Tried] = field(default_factory=list)
    # The variants that tune.patch and lower_precision.patch give.
    best: str | None = None
    lower_precision: str | None = None
    # That of the watched run.
    warning: str | None = None
    # Why it ended early.
    stopped: str | None = None
