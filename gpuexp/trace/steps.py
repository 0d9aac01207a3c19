"""Cuts the trace of a whole program into its steps, as spans."""

import bisect
import itertools
from collections import Counter
from dataclasses import dataclass, field

from gpuexp.model.account import Place, Span
from gpuexp.trace.events import OPTIMIZER_RANGE, STEP_RANGE, Activity, HostEvent, Trace
from gpuexp.trace.spans import ENGINE, device_span, host_events, host_spans, line_spans
from gpuexp.trace.stacks import moves_of


@dataclass
class Step:
    """The CPU's spans from one border to the next, and the GPU's work that was launched in that time."""

    start_ns: float
    stop_ns: float
    # Those of the loop's own thread and of the backward pass. Other threads count only where the loop waits for them.
    on_host: list[Span] = field(default_factory=list)
    on_device: list[Span] = field(default_factory=list)


@dataclass(frozen=True)
class Steps:
    steps: list[Step]
    # What marks them: profiler, optimizer, or nothing, in which case the whole trace is the one step.
    source: str
    # Whether the trace began with the first step, which then holds whatever the program does only once.
    has_first: bool
    # The GPU's work that was launched ahead of the first step. It keeps the GPU busy, but is no step's cost.
    backlog: list[Span]


def _borders(trace: Trace, events: list[HostEvent]) -> tuple[list[float], list[HostEvent], str]:
    """The start of each step and the end of the last, the ranges that mark them, and their source."""
    ranges = sorted(trace.ranges, key=lambda each: each.start_us)
    everything: list[HostEvent | Activity] = [*events, *trace.activities, *ranges]
    start_us = min(each.start_us for each in everything)
    # Leaving the profiler ends a step that has only just begun.
    last_us = max(each.start_us for each in trace.operators or trace.activities)
    if marks := [each for each in ranges if each.name.startswith(STEP_RANGE) and each.start_us <= last_us]:
        return [*(each.start_us for each in marks), marks[-1].stop_us], marks, "profiler"
    names = Counter(each.name for each in ranges if each.name.startswith(OPTIMIZER_RANGE))
    for name, count in names.most_common(1):
        if count > 1:
            marks = [each for each in ranges if each.name == name]
            return [start_us, *sorted(each.stop_us for each in marks)], marks, "optimizer"
    return [start_us, max(each.start_us + each.duration_us for each in everything)], [], "nothing"


def _to_forward_places(events: list[HostEvent], spans: list[Span]) -> None:
    """Gives each part of the backward pass the place of the forward operator that it belongs to.

    Operators share a sequence number until one of them adds a node to the graph, so the last of them is that one.
    """
    forward: dict[int, Span] = {}
    # By thread: when its present node ends, and that node's forward operator.
    nodes: dict[int, tuple[float, Span | None]] = {}
    for event, span in zip(events, spans, strict=True):
        number = event.arguments.get("Sequence number")
        if event.name.startswith(ENGINE):
            nodes[event.thread] = event.stop_us, forward.get(number)  # type: ignore[arg-type]
        stop_us, origin = nodes.get(event.thread, (event.start_us, None))
        if event.start_us >= stop_us:
            if number is not None:
                forward[number] = span
        elif origin:
            span.where, span.via, span.module = origin.where, origin.via, origin.module


def _lines(moves: list[tuple[float, Place]], times_ns: list[float], step: Step, thread: int) -> list[Span]:
    first, last = bisect.bisect(times_ns, step.start_ns), bisect.bisect_left(times_ns, step.stop_ns)
    own = [(step.start_ns, moves[first - 1][1]), *moves[first:last]]
    return list(line_spans(own, step.stop_ns, [span.start_ns for span in step.on_host], thread))


def steps_of(trace: Trace) -> Steps:
    events = host_events(trace)
    borders_us, marks, source = _borders(trace, events)
    backward = {each.thread for each in trace.operators if each.name.startswith(ENGINE)}
    busy = Counter(each.thread for each in trace.operators or events)
    main = marks[0].thread if marks else max(busy, key=lambda at: (at not in backward, busy[at]), default=0)
    origin_us = borders_us[0]
    functions, ranges = (
        [each for each in own if each.thread == main] for own in (trace.functions, trace.ranges)
    )
    moves = moves_of(functions, ranges, origin_us)
    spans = list(host_spans(events, moves, origin_us, main))
    _to_forward_places(events, spans)

    borders_ns = [1000 * (each - origin_us) for each in borders_us]
    steps = list(itertools.starmap(Step, itertools.pairwise(borders_ns)))

    def step_at(time_ns: float) -> Step:
        at = bisect.bisect(borders_ns, time_ns) - 1
        return steps[at] if 0 <= at < len(steps) else Step(0, 0)

    # Old traces number a thread differently in CUDA's calls, so only a thread with operators is known to be another.
    others = busy.keys() - {main, *backward}
    for span in spans:
        if span.thread in others:
            span.where = span.via = span.module = None
        else:
            step_at(span.start_ns).on_host.append(span)
    launches = {span.launch: span for span in spans if span.launch}
    # CUDA numbers its calls in order, which places work whose launch is not in the trace.
    first_number = min((number for number, span in launches.items() if span.start_ns >= 0), default=0)
    backlog: list[Span] = []
    for activity in trace.activities:
        launch = launches.get(activity.correlation)
        span = device_span(activity, launch or Span(), origin_us)
        is_earlier = source == "profiler" and 0 < activity.correlation < first_number
        (backlog if is_earlier else step_at((launch or span).start_ns).on_device).append(span)
    times_ns = [time_ns for time_ns, _ in moves]
    for step in steps:
        whole = Span(
            role="call", thread=main, start_ns=step.start_ns, duration_ns=step.stop_ns - step.start_ns
        )
        step.on_host = [whole, *_lines(moves, times_ns, step, main), *step.on_host]
    has_first = source == "optimizer" or any(each.name == f"{STEP_RANGE}0" for each in marks)
    return Steps(steps, source, has_first and len(steps) > 1, backlog)
