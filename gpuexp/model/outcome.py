"""What one process learned of one point, apart from its samples."""

from dataclasses import dataclass, field
from typing import Literal

from gpuexp.model.account import LineTime, Stack
from gpuexp.model.column import column
from gpuexp.model.program import Program
from gpuexp.model.reasons import Reason
from gpuexp.model.trial import TrialFacts

Status = Literal["ok", "skipped", "failed"]


@dataclass(frozen=True)
class Kernel:
    """A kernel, copy or memset that a point's calls launch."""

    stage: str = ""
    name: str = column("string", "As the profiler gives it.")
    kind: str = column("string", "kernel, copy or memset.")
    count: float = column("double", "Launches per call.")
    time_ns: float = column("double", "Mean time per call, over all those launches.")
    bytes: float | None = column("double", "Bytes per call, for a copy or memset.")


@dataclass
class Outcome:
    """A worker fills it in as it goes, and it is stored beside that process's samples."""

    status: Status = "ok"
    reason: Reason | None = None
    stages: list[str] = field(default_factory=lambda: [""])
    warning: str | None = None
    calls_per_round: int | None = None
    # By clock and stage: why there is no time.
    untimed: dict[str, dict[str, Reason]] = field(default_factory=dict)
    saw_every_stream: bool = True
    # `quickest` only in runs of format 1 or 2, which could take device times on another stream.
    device_stream: str = "own"
    kernels: list[Kernel] = field(default_factory=list)
    bytes: int | None = None
    flops: int | None = None
    path: str | None = None
    strides: list[int] | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    misses_reference: bool | None = None
    nan_share: float | None = None
    # Of the largest among some calls after the timed ones; and what its outermost operators had allocated at that peak.
    peak_bytes: int | None = None
    peak_by_operator: dict[str, int] = field(default_factory=dict)
    # A CUDA graph's replay allocates nothing, whatever memory it uses, so such a call's peak is not known.
    replays_graph: bool = False
    process_state: str | None = None
    host_loop_ns: int | None = None
    setup_ns: int = 0
    # Whether its group's code was seen to change the process, so that each point had a worker of its own.
    leaks: bool = False
    # The calls of a wall round, if the card lowered its clocks under them.
    throttling_calls: int = 0
    # Stack samples of calls that ran late, or that compiled again.
    stacks: list[Stack] = field(default_factory=list)
    # What marks a watched program's steps: named, optimizer, loader, module, profiler or nothing.
    steps_from: str | None = None
    # The class of the exception that ended it.
    exception: str | None = None
    lines: list[LineTime] = field(default_factory=list)
    program: Program | None = None
    trial: TrialFacts | None = None

    def reasons(self, clock: str) -> dict[str, Reason]:
        """The clock's entry of `untimed`, to read or to add to."""
        return self.untimed.setdefault(clock, {})
