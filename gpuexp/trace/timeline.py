"""Flattens a traced call into a timeline: what the CPU was in at each moment, and when it launched or waited."""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field, replace

from gpuexp.model.account import IN_PYTHON, INWARDS, ON_DEVICE, Span

# CUDA's queue holds this many launches. The next one blocks, and then takes several times as long as most.
QUEUE_LAUNCHES, _BLOCKED_FACTOR = 1024, 3
# These calls into CUDA get a row of their own in the account. In a first or slow call, so does any that takes this long.
OWN_ROW = re.compile(
    r"Malloc|MemAlloc|HostAlloc|Free|MemCreate|MemMap|ModuleLoad|LibraryLoad|GraphInstantiate"
)
_LONG_NS = 200_000
_WAIT_FOR_ALL_STREAMS = ("cudaDeviceSynchronize", "cuCtxSynchronize", "cudaFree")


@dataclass(slots=True)
class Slice:
    """The CPU's time in one span, without the spans inside it."""

    span: Span
    traced_ns: float
    # How many events the profiler recorded in it. Each adds to the traced time.
    events: int = 1
    # At its end these are queued on the GPU, and then the CPU waits for these CUDA streams.
    launched: list[Span] = field(default_factory=list)
    waits_for: tuple[int, ...] = ()


def is_sync(span: Span) -> bool:
    return span.role == "api" and ("Synchronize" in span.name or span.name == "cudaMemcpy")


def slices_of(spans: list[Span]) -> list[Slice]:
    """The timeline of one stage of one call. Time spent waiting for the GPU is left out, for a replay to put back."""
    launched: dict[int | None, list[Span]] = defaultdict(list)
    for span in sorted((each for each in spans if each.role in ON_DEVICE), key=lambda each: each.start_ns):
        launched[span.launch].append(span)
    slices = cpu_slices(spans)
    calls = [each for each in slices if each.span.role == "api"]
    usual_launch_ns = statistics.median(
        [each.traced_ns for each in calls if each.span.launch in launched] or [0]
    )
    # By stream, in the order of their latest launches: when the work queued so far ended.
    ends_ns: dict[int, float] = {}
    launches = 0
    for call in calls:
        span, earlier_ns = call.span, max(ends_ns.values(), default=0)
        call.launched = launched.pop(span.launch, [])
        launches += len(call.launched)
        for kernel in call.launched:
            ends_ns[kernel.thread] = max(ends_ns.pop(kernel.thread, 0), kernel.end_ns)
        is_long = span.kind != "steady" and call.traced_ns > _LONG_NS
        has_copied = any("Pageable" in each.name and each.end_ns <= span.end_ns for each in call.launched)
        if is_sync(span) or has_copied or span.name in _WAIT_FOR_ALL_STREAMS:
            call.waits_for = _awaited_streams(span, ends_ns)
            done_ns = max((ends_ns[each] for each in call.waits_for), default=0)
            call.traced_ns = max(0.0, min(call.traced_ns, span.end_ns - done_ns))
        elif is_long and span.start_ns + _LONG_NS < earlier_ns < span.end_ns:
            # Loading a kernel waits for everything that is queued.
            call.waits_for, call.traced_ns = tuple(ends_ns), min(call.traced_ns, span.end_ns - earlier_ns)
        elif launches > QUEUE_LAUNCHES // 2:
            call.traced_ns = min(call.traced_ns, _BLOCKED_FACTOR * usual_launch_ns)
        if OWN_ROW.search(span.name) or (is_long and not is_sync(span) and not has_copied):
            call.span = in_own_row(span)
    return slices


def in_own_row(call: Span) -> Span:
    """Makes a call into CUDA the innermost part of its operator."""
    outer = (call.operator or "").partition(INWARDS)[0]
    return replace(call, operator=f"{outer}{INWARDS}{call.name}" if outer else call.name)


def _awaited_streams(sync: Span, ends_ns: dict[int, float]) -> tuple[int, ...]:
    """The trace does not name the stream of a sync. It cannot be one that was still at work when the sync returned."""
    if sync.name in _WAIT_FOR_ALL_STREAMS or len(ends_ns) < 2:
        return tuple(ends_ns)
    done = [stream for stream, end_ns in ends_ns.items() if end_ns <= sync.end_ns]
    during = [stream for stream in done if ends_ns[stream] > sync.start_ns]
    return (max(during, key=ends_ns.__getitem__),) if during else tuple(done[-1:])


def _is_callback(line: Span, operator: Span) -> bool:
    """Whether the operator has called back into Python, as it does for a hook."""
    is_within = operator.start_ns < line.start_ns and line.end_ns < operator.end_ns
    is_elsewhere = (line.where, line.via) != (operator.where, operator.via)
    return operator.role == "operator" and operator.thread == line.thread and is_within and is_elsewhere


def cpu_slices(spans: list[Span]) -> list[Slice]:
    """Each moment goes to the latest operator that is open, on any thread, or else to the current line."""
    host = [span for span in spans if span.role in ("line", "operator", "api")]
    starts = ((span.start_ns, 1, -span.duration_ns, at) for at, span in enumerate(host))
    stops = ((span.end_ns, 0, 0, at) for at, span in enumerate(host) if span.role != "line")
    end_ns = max(span.end_ns for span in [each for each in spans if each.role == "call"] or host)
    slices: list[Slice] = []
    line, since_ns = None, 0.0
    inside: dict[int, Span] = {}
    for time_ns, is_start, _, at in [*sorted([*starts, *stops]), (end_ns, 0, 0, -1)]:
        if owner := next(reversed(inside.values()), line):
            if line and _is_callback(line, owner):
                outer = (owner.operator or "").partition(INWARDS)[0]
                owner = replace(line, operator=f"{outer}{INWARDS}{IN_PYTHON}")
            if slices and slices[-1].span is owner:
                slices[-1].traced_ns += max(0, time_ns - since_ns)
            else:
                slices.append(
                    Slice(owner, max(0, time_ns - since_ns), owner.count if owner.role == "line" else 1)
                )
        since_ns = time_ns
        if not is_start:
            inside.pop(at, None)
        elif host[at].role == "line":
            line = host[at]
        elif host[at].duration_ns > 0:
            inside[at] = host[at]
    return slices
