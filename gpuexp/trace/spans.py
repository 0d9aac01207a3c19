"""Joins one call's lines, operators and kernels, so that each knows where it came from."""

import bisect
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gpuexp.model.account import INWARDS, Place, Span
from gpuexp.trace.events import Activity, HostEvent, Trace

ENGINE = "autograd::engine::evaluate_function: "
# Ranges around other operators, which are no work of their own.
_WRAPPERS = re.compile(r"Torch-Compiled Region|## Call CompiledFxGraph|CompiledFunction$")
_DTYPES = {
    "float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16",
    "long int": "int64", "long": "int64", "int": "int32", "short int": "int16", "signed char": "int8",
    "unsigned char": "uint8", "c10::complex<float>": "complex64", "c10::complex<double>": "complex128",
}  # fmt: skip
_MOST_OPERANDS = 6
_NOWHERE = Span()
_JSON = json.JSONEncoder(separators=(",", ":"))
# Beyond this many moves with no operator between them, those of one place are stored as one span.
_MOST_SINGLE_MOVES = 32


@dataclass(frozen=True)
class TimedCall:
    """One stage of a traced call. Its times are `perf_counter_ns`'s."""

    stage: str
    seq: int
    mark: int
    start_ns: int
    stop_ns: int
    # Each time that the calling thread moved to another line or library function.
    moves: list[tuple[int, Place]]
    # Readings of that clock inside the two anchors around the call.
    anchors_ns: tuple[int, int]


def _inputs(arguments: dict[str, Any]) -> str | None:
    types, shapes = (
        arguments.get("Input type", ()),
        arguments.get("Input Dims") or arguments.get("Input dims", ()),
    )
    strides = arguments.get("Input Strides") or [[]] * len(shapes)
    operands: list[tuple[str, list[int], list[int]]] = []
    for kind, shape, steps in zip(types, shapes, strides, strict=False):
        if kind == "TensorList":
            operands += [("", each, []) for each in shape[:_MOST_OPERANDS] if isinstance(each, list)]
        elif kind and not kind.startswith("Scalar") and kind != "GenericList":
            operands.append((_DTYPES.get(kind, kind.removeprefix("c10::").lower()), shape, steps))
    return _JSON.encode(operands[:_MOST_OPERANDS]) if operands else None


def host_events(trace: Trace) -> list[HostEvent]:
    """Operators and calls into CUDA, in order of time. An outer one comes ahead of those inside it."""
    operators = (each for each in trace.operators if not _WRAPPERS.match(each.name))
    return sorted([*operators, *trace.api_calls], key=lambda each: (each.start_us, -each.duration_us))


def host_spans(
    events: list[HostEvent], moves: list[tuple[float, Place]], origin_us: float, main_thread: int
) -> Iterator[Span]:
    """One span for each event. An outer one has the place of its middle, so that an error between clocks does not move it."""
    times_ns = [time_ns for time_ns, _ in moves]
    open_spans: dict[int, list[Span]] = defaultdict(list)
    threads, latest = {each.thread for each in events if not each.correlation}, main_thread
    for event in events:
        # CUDA can number a thread differently. Such a call is taken for one of the latest operator's thread.
        latest = event.thread if event.thread in threads else latest
        stack = open_spans[latest]
        start_ns, duration_ns = 1000 * (event.start_us - origin_us), 1000 * event.duration_us
        while stack and stack[-1].end_ns <= start_ns + min(duration_ns / 2, 100):
            stack.pop()
        name, outer = event.name.removeprefix(ENGINE), stack[-1] if stack else _NOWHERE
        # Python that runs inside an operator, as in a backward hook, has its own lines.
        at = max(0, bisect.bisect(times_ns, start_ns + min(duration_ns / 2, 500)) - 1)
        place: Place | Span = moves[at][1] if not stack or times_ns[at] > stack[0].start_ns + 500 else outer
        span = Span("", 0, "steady", "api", name, event.thread, start_ns, duration_ns, place.where, place.via)
        span.module = place.module
        if not event.correlation:
            top = stack[0].name if stack and stack[0].role == "operator" else name
            span.role, span.inputs = "operator", _inputs(event.arguments)
            span.operator = name if top == name else f"{top}{INWARDS}{name}"
            # An overload inside another, or a backward function inside the engine's range, is no further call.
            span.count = int(name != outer.name)
        else:
            span.operator, span.inputs, span.launch = outer.operator, outer.inputs, event.correlation
        stack.append(span)
        yield span


def device_span(activity: Activity, launch: Span, origin_us: float) -> Span:
    """It has the place and the operator of the call that launched it."""
    return replace(
        launch,
        role=activity.kind,
        name=activity.name,
        thread=activity.stream,
        start_ns=1000 * (activity.start_us - origin_us),
        duration_ns=1000 * activity.duration_us,
    )


class Joiner:
    """Makes the spans of one trace's calls. Their times are nanoseconds from `origin_us` on the profiler's clock."""

    def __init__(self, trace: Trace, origin_us: float) -> None:
        self._trace, self._origin_us = trace, origin_us
        self._host = host_events(trace)
        self._starts_us = [each.start_us for each in self._host]
        self._activities = trace.activities_by_mark()
        # What else the profiler knows of each span so far, by the span's id.
        self.arguments: dict[int, dict[str, Any]] = {}

    def _ns(self, time_us: float) -> float:
        return (time_us - self._origin_us) * 1000

    def window_us(self, call: TimedCall) -> tuple[float, float]:
        return self._time_us(call, call.start_ns), self._time_us(call, call.stop_ns)

    def _time_us(self, call: TimedCall, counter_ns: int) -> float:
        """The two clocks differ in origin, and a little in rate."""
        (early_us, late_us), (early_ns, late_ns) = self._trace.anchors_us[call.mark], call.anchors_ns
        return early_us + (counter_ns - early_ns) * (late_us - early_us) / (late_ns - early_ns)

    def spans(self, call: TimedCall) -> list[Span]:
        start_us, stop_us = self.window_us(call)
        moves = [(self._ns(self._time_us(call, time_ns)), place) for time_ns, place in call.moves]
        early_us, late_us = self._trace.anchors_us[call.mark]
        events = self._host[
            bisect.bisect(self._starts_us, early_us) : bisect.bisect(self._starts_us, late_us)
        ]
        thread = self._trace.main_thread
        host = list(host_spans(events, moves, self._origin_us, thread))
        self.arguments |= {id(span): event.arguments for span, event in zip(host, events, strict=True)}
        whole = Span(
            role="call",
            name="call",
            thread=thread,
            start_ns=moves[0][0],
            duration_ns=1000 * (stop_us - start_us),
        )
        busy_ns = [span.start_ns for span in host]
        lines = line_spans(moves, self._ns(stop_us), busy_ns, thread)
        found = [whole, *lines, *host, *self._device_spans(self._activities.get(call.mark, []), host)]
        for span in found:
            span.stage, span.seq = call.stage, call.seq
        return found

    def _device_spans(self, activities: list[Activity], host: list[Span]) -> Iterator[Span]:
        """One whose launch the profiler does not trace goes with the traced call before it."""
        launches = sorted((span for span in host if span.launch), key=lambda span: span.launch or 0)
        numbers = [span.launch or 0 for span in launches]
        for each in activities:
            at = bisect.bisect(numbers, each.correlation) - 1
            span = device_span(each, launches[at] if at >= 0 else Span(), self._origin_us)
            self.arguments[id(span)] = {"bytes": each.bytes}
            yield span


def line_spans(
    moves: list[tuple[float, Place]], stop_ns: float, busy_ns: list[float], thread: int
) -> Iterator[Span]:
    def span(place: Place, start_ns: float, duration_ns: float, count: int) -> Span:
        name = " via ".join(filter(None, place[:2])) or "Python"
        times_ns = start_ns, duration_ns
        return Span(
            "", 0, "steady", "line", name, thread, *times_ns, *place[:2], count=count, module=place.module
        )

    ends_ns = [*(time_ns for time_ns, _ in moves[1:]), stop_ns]
    visits = [(place, start, end - start) for (start, place), end in zip(moves, ends_ns, strict=True)]
    # Visits with an equal key have no operator in them or between them.
    keys = (
        (bisect.bisect(busy_ns, start), bisect.bisect(busy_ns, start + length)) for _, start, length in visits
    )
    for _, keyed in itertools.groupby(zip(keys, visits, strict=True), key=lambda each: each[0]):
        run = [visit for _, visit in keyed]
        if len(run) <= _MOST_SINGLE_MOVES:
            yield from (span(*visit, 1) for visit in run)
            continue
        lengths: dict[Place, list[float]] = defaultdict(list)
        for place, _, length in run:
            lengths[place].append(length)
        start_ns = run[0][1]
        for place, own in lengths.items():
            yield span(place, start_ns, sum(own), len(own))
            start_ns += sum(own)
