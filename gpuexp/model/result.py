"""A row of points.parquet: what all processes together found of one point and stage."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from gpuexp.model.column import column
from gpuexp.model.machine import Hardware
from gpuexp.model.outcome import Status
from gpuexp.model.point import Point
from gpuexp.model.program import TIMER
from gpuexp.model.reasons import Reason

# What tells a run's results apart: the point's id, its device and the stage.
Key = tuple[str, str, str]
# A rate can pass its ceiling by this factor through chance. Beyond that, it is no ceiling for the point.
ABOVE_CEILING = 1.1
# A device time this near to its floor is that of no work.
_EMPTY_FACTOR = 1.25

# The `start_method` of a watched program. Its steps are cut into this many stretches, which stand in for processes.
WATCHED, WATCHED_BLOCKS = "watch", 5
# That of a program whose steps come from a file of torch.profiler.
TRACE_FILE = "trace"

# A process needs so many steady calls for its 99th percentile to rest on more than one or two.
TAIL_CALLS = 300

Fault = Literal["tolerance", "nan", "reference"]
Bound = Literal["host", "link", "memory", "compute"]


@dataclass(frozen=True)
class Timing:
    """One clock's statistics. In the table their names begin with the clock's."""

    median_ns: float | None = column(
        "double", "The median of the steady calls, estimated between the ticks of a coarse clock."
    )
    low_ns: float | None = column("double", "Its 95% interval over processes. Null with one process.")
    high_ns: float | None = column("double", "The interval's upper end.")
    geomean_ns: float | None = column(
        "double", "The geometric mean of the processes' medians, which comparisons use."
    )
    spread: float | None = column("double", "The standard deviation of their natural logarithms.")
    resolution_ns: float | None = column(
        "double", "The standard error that the clock's tick alone leaves in the median."
    )
    reason: Reason | None = None


@dataclass(frozen=True, eq=False)
class Result:
    point: Point
    # By clock. A point that was not measured has none.
    times: dict[str, Timing] = field(default_factory=dict)
    hardware: Hardware = field(default_factory=Hardware)
    reason: Reason | None = None

    run_id: str = column("string", "Unique to the run.")
    point_id: str = column(
        "string",
        "A hash of the variant, the code, the device's kind and the axes that are not at their default.",
    )
    sweep: str = column("string", "The sweep's name.")
    label: str | None = column("string", "The run's label.")
    stage: str = column("string", "Empty if none.", "")
    status: Status = column("string", "ok, skipped or failed.", "ok")
    warning: str | None = column("string", "What the point's code does that its author may not mean.")
    n: int = column("int64", "Steady calls, over all processes.", 0)
    processes: int = column("int64", "Processes that finished the point.", 0)
    first_ns: float | None = column("double", "The first call's wall_ns: the median over processes.")
    wall_p99_ns: float | None = column("double", "The 99th percentile of the steady wall_ns.")
    wall_max_ns: float | None = column("double", "The slowest steady call.")
    tail_ns: float | None = column(
        "double",
        f"The geometric mean of the processes' own 99th percentiles. Null with under {TAIL_CALLS} calls in each.",
    )
    tail_spread: float | None = column("double", "The standard deviation of their natural logarithms.")
    call_items: int | None = column(
        "int64", "The units of work in a call: `items`, or a program's batch size."
    )
    items_from: str | None = column(
        "string",
        "What gives that number: axis, loader, the model's input, or call where a step is one call of it.",
    )
    items_per_s: float | None = column(
        "double", "call_items over the wall median. Null if the wall clock misses the work."
    )
    device_stream: str | None = column(
        "string", "The stream that device_ns was taken on: own, or in older runs quickest."
    )
    bytes: int | None = column(
        "int64",
        "A copy's payload; for other ops, bytes read plus written. For your own code it needs a trace.",
    )
    flops: int | None = column(
        "int64",
        "Per call. For your own code: those of its products, convolutions and attention, from the trace.",
    )
    path: str | None = column(
        "string", "What the bytes go through: h2d, d2h, copy (within one memory) or memory."
    )
    gbps: float | None = column(
        "double",
        "bytes over the wall median, in 10^9 bytes a second. Null if the wall clock misses the work.",
    )
    ceiling_gbps: float | None = column(
        "double",
        "The best rate that this run measured on that path, with a large plain copy. Null where that is no limit, as in a cache.",
    )
    tflops: float | None = column("double", "flops over the wall median, in 10^12 a second.")
    max_abs_error: float | None = column("double", "Against `reference`.")
    max_rel_error: float | None = column(
        "double", "Element by element, where `reference` is not 0. An element near 0 can decide it."
    )
    misses_reference: bool | None = column(
        "bool",
        "By more than rtol and atol allow. Without those, by a tenth of the reference's largest value.",
    )
    nan_share: float | None = column(
        "double", "Of the numbers in the value of the first process's last wall call."
    )
    peak_bytes: int | None = column(
        "int64",
        "The most memory that torch holds on the device in a steady call, above its start. For a program, in all of it.",
    )
    peak_spread: float | None = column(
        "double", "The standard deviation of its natural logarithm over processes."
    )
    startup_ns: float | None = column(
        "double",
        "For a program: its time up to its first step, and what its warm-up took beyond the steady pace.",
    )
    traced_ns: float | None = column(
        "double", "The kernels and copies of a steady call, in the trace. Of one process."
    )
    traced_link_ns: float | None = column("double", "The part of that which is copies to or from the host.")
    bound: Bound | None = column(
        "string", "What sets the pace: host, link, memory or compute. Null if unknown."
    )
    bound_share: float | None = column(
        "double",
        "Its rate, as a share of the best that this run measured for that limit. Null for host, and in a cache.",
    )
    trace_reason: str | None = column("string", "Why there is no account, for a point that was to be traced.")
    trace_reason_code: str | None = column("string", "The same as one word, for programs.")
    strides: str | None = column("string", "The input's actual strides, as a JSON list.")
    isolation: str = column("string", "shared or point.", "shared")
    start_method: str | None = column(
        "string", "How its workers were made: fork, spawn, inline, watch or trace."
    )
    process_state: str | None = column(
        "string", "Threads, collector, flags and environment as the worker found them, as JSON."
    )
    host_loop_ns: float | None = column(
        "double", "A fixed Python loop, timed after each of the point's rounds: the host's speed then."
    )
    group: int = column("int64", "Points of one group shared their workers and rounds.")
    in_turns: bool | None = column(
        "bool",
        "Its workers took turns with other groups'. False if they could not be alive together, and null if there were none.",
    )
    commit: str | None = column(
        "string", "Of `rev`. For the working tree it ends in +changes if a tracked file differs."
    )
    packages: str | None = column(
        "string", "The version of each distribution that its worker imported, as JSON."
    )
    imported_from: str | None = column(
        "string", "The file of each of your own top-level modules, as JSON. checkout: marks one from `rev`."
    )

    @property
    def key(self) -> Key:
        return self.point_id, self.point.device, self.stage

    def time(self, clock: str) -> Timing:
        return self.times.get(clock, _NO_TIME)

    @property
    def wall(self) -> Timing:
        return self.time("wall")

    @property
    def device(self) -> Timing:
        return self.time("device")

    @property
    def wall_ns(self) -> float:
        """The median, for arithmetic: NaN if there is none."""
        return _or_nan(self.wall.median_ns)

    @property
    def call_ns(self) -> float:
        return _or_nan(self.time("call").median_ns)

    @property
    def threads(self) -> int | None:
        """torch's CPU threads as the worker found them, however they were set."""
        return self.state.get("threads")

    @property
    def units(self) -> int:
        """The observations behind its intervals."""
        if self.start_method == WATCHED:
            return WATCHED_BLOCKS if self.n >= WATCHED_BLOCKS**2 * self.processes else 1
        return self.processes

    @property
    def is_watched(self) -> bool:
        """Whether its calls are the steps of a user's program."""
        return self.start_method in (WATCHED, TRACE_FILE) or self.is_program

    @property
    def is_program(self) -> bool:
        """Whether it is a program under test. Its times are those of an average step, slow ones included."""
        return bool(self.point.program)

    @property
    def is_timer(self) -> bool:
        """Whether its calls are the passes between two of a watched program's own clock readings."""
        return self.start_method == WATCHED and self.stage.startswith(TIMER)

    @property
    def is_trace_file(self) -> bool:
        return self.start_method == TRACE_FILE

    @cached_property
    def state(self) -> dict[str, Any]:
        return json.loads(self.process_state or "{}")

    @property
    def own_ns(self) -> float | None:
        """Its time on the device, from whatever has one."""
        return self.device.median_ns or self.time("kernel").median_ns or self.traced_ns

    @property
    def launches_nothing(self) -> bool:
        floor_ns = self.hardware.floor_ns.get("device", 0)
        least_ns = (self.own_ns or 0) - (self.device.resolution_ns or 0)
        return self.own_ns is not None and least_ns <= _EMPTY_FACTOR * floor_ns * bool(self.device.median_ns)

    @property
    def is_copy(self) -> bool:
        return self.crosses_link or self.path == "copy"

    @property
    def is_link_work(self) -> bool:
        """Whether its time on the device is mostly copies to or from the host."""
        return self.crosses_link or 2 * (self.traced_link_ns or 0) > (self.traced_ns or 0)

    @property
    def share_of_ceiling(self) -> float | None:
        share = self.gbps / self.ceiling_gbps if self.gbps and self.ceiling_gbps else None
        return min(share, 1) if share and share <= ABOVE_CEILING else None

    def fault(self, partner: "Result | None") -> Fault | None:
        """How its value is wrong, if it is. Some NaN is a fault only beside a point that has none."""
        if self.reason and self.reason.code == "wrong_result" and self.stage in ("", "total"):
            return "tolerance"
        if self.nan_share and self.misses_reference is not False:
            has_only_nan = self.nan_share == 1
            if has_only_nan or self.misses_reference or (partner and partner.nan_share == 0):
                return "nan"
        return "reference" if self.misses_reference else None

    @property
    def is_whole(self) -> bool:
        """Whether it is of the whole call, and not of one stage."""
        return self.stage in ("", "total")

    @property
    def does_not_fit(self) -> bool:
        return (
            self.status == "skipped"
            and self.reason is not None
            and self.reason.code in ("out_of_memory", "too_large")
        )

    def no_longer_fits(self, baseline: "Result") -> bool:
        return baseline.status == "ok" and self.does_not_fit

    @property
    def crosses_link(self) -> bool:
        return self.path in ("h2d", "d2h")

    @property
    def blocks(self) -> bool:
        """Whether the call was found to wait for the device."""
        return self.device.reason is not None and self.device.reason.code == "blocks"


_NO_TIME = Timing()


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def kept_cast_weights(point: Point, hardware: Hardware) -> bool:
    """Release 0.1.0 entered autocast once for a whole process, so its calls did not pay for casting weights."""
    return bool(point.autocast) and hardware.gpuexp_version == "0.1.0"
