"""What the parent asks of a worker, and what it can get back."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpuexp.model.account import Request, Span, Traced
from gpuexp.model.machine import Host
from gpuexp.model.outcome import Outcome
from gpuexp.model.point import Point
from gpuexp.model.processes import Preload
from gpuexp.model.reasons import Reason
from gpuexp.model.settings import Settings
from gpuexp.model.sources import Provenance, Source
from gpuexp.model.trial import View

# A row for each call, with the columns of `Sample`.
Calls = NDArray[np.int64]


@dataclass(frozen=True)
class Describe:
    """Asks for a `Machine`. The host's part comes with the question, since it takes psutil to read."""

    host: Host


@dataclass(frozen=True)
class FindFunctions:
    """Asks for `Functions`."""

    # Each is `module:function`.
    names: list[str]


@dataclass(frozen=True)
class Functions:
    # What is wrong with each name that does not exist.
    problems: dict[str, str] = field(default_factory=dict)
    # The file of each module that does.
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Calibrate:
    """Asks for a device's `Calibration`, with a floor for each of the clocks."""

    device: str
    clocks: tuple[str, ...]
    # The precisions for which the best matmul rate is wanted.
    precisions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measure:
    """Asks for one trial. The answer is `Measured`, `Poisoned` or `StateLeaks`."""

    # The points, by their place in the plan.
    points: dict[int, Point]
    settings: Settings
    budget_s: float
    process: int = 0
    profiled: bool = False
    # Whether CUDA is left alone until the point's code starts it.
    isolated: bool = False
    # The outcomes of the group's first process, whose counts, reasons and streams the later ones keep.
    known: dict[int, Outcome] = field(default_factory=dict)
    # By clock, from the calibration.
    tick_ns: dict[str, float] = field(default_factory=dict)
    # Whether the worker answers `Paused` after its set-up and after each round.
    in_turns: bool = False
    # For a program: its files, and whether it is traced as `gpuexp watch` would, and not only in its warm-up.
    view: View | None = None
    is_watched: bool = False
    # Whether an earlier process of the program came to train anything. None for the first.
    trains: bool | None = None


@dataclass(frozen=True)
class TraceCalls:
    """Asks for `Traces` of points that can share a worker, the most wanted first."""

    points: dict[int, Point]
    requests: dict[int, Request]
    settings: Settings
    # After this long, points that the answer does not need are left out.
    spare_s: float


Task = Describe | FindFunctions | Calibrate | Measure | TraceCalls


@dataclass
class Traces:
    """It lacks the points that the worker did not get to."""

    traced: dict[int, Traced] = field(default_factory=dict)
    spans: dict[int, list[Span]] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)


@dataclass
class Measured:
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    # By point and stage.
    calls: dict[int, dict[str, Calls]] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    provenance: Provenance | None = None
    preload: Preload | None = None
    # For a program: the files of its journal, which the parent turns into calls.
    journal: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Poisoned:
    """A sticky CUDA error: the process is of no more use."""

    reason: Reason


@dataclass(frozen=True)
class StateLeaks:
    """A point's code has changed its process, so each point needs a worker of its own."""


@dataclass(frozen=True)
class Died:
    exit_code: int | None
    output: str = ""


@dataclass(frozen=True)
class Hung:
    pass
