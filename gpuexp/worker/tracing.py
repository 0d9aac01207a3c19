"""Traces chosen calls of some points, in a process that takes no samples."""

import math
import statistics
import time
from typing import Any

from gpuexp.model.account import ON_DEVICE, CallKind, Request, Span, Traced
from gpuexp.model.reasons import INCOMPLETE_TRACE, OUT_OF_TIME, Reason
from gpuexp.model.samples import STEADY, WARMUP, Sample
from gpuexp.model.tasks import Measure, TraceCalls, Traces
from gpuexp.model.wire import Heartbeat
from gpuexp.worker import backends
from gpuexp.worker.clocks.clock import Clock
from gpuexp.worker.clocks.sampler import Sampler
from gpuexp.worker.clocks.wall import WitnessedWallClock
from gpuexp.worker.subject import inputs, process_state, snippets
from gpuexp.worker.subject.subject import Subject
from gpuexp.worker.trace import profiler, work
from gpuexp.worker.trace.tracer import TracedCall, Tracer

# A traced call is slow beyond this factor on an ordinary one, and this time. The profiler has hiccups of its own.
_SLOW_FACTOR, _SLOW_NS = 1.5, 200_000
_LEAST_SLOW_SHARE = 0.05
# A wait for a CPU lands in whichever operator was running. Beyond this share of a call it could misplace the rows.
_WAITED_SHARE = 0.05
# The profiler takes about 3 KiB for each event. Long calls get a trace of about this many events, and none gets more.
_USUAL_EVENTS, _MOST_EVENTS = 50_000, 150_000
# A call's events are counted over this many of its lines. A trace of first or slow calls is cut off after this many.
_COUNTED_MOVES, _MOST_MOVES = 2500, 20_000
# Calls with stack samples and no profiler, for a point whose thread sleeps.
_WATCHED_CALLS = 4
# Any one call can be slow by chance, though seldom by this much.
_RESTORED_CALLS, _BEYOND_CHANCE_NS = 3, 200_000_000


class _TracingClock(Clock):
    """It fills no column: what it learns goes to its tracer."""

    tracer: Tracer

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        self.approach(subject, stage, cells, row)
        call, name = subject.calls[stage], subject.stage_names[stage]
        return self.tracer.follow(call, name, subject.seq, closing_sync=subject.closing_sync)


class _NoAccount(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def trace_group(task: TraceCalls, heartbeat: Heartbeat) -> Traces:
    """Whatever goes wrong costs a point its account, and nothing else."""
    deadline, result = time.monotonic() + task.spare_s, Traces()
    any_point = next(iter(task.points.values()))
    process_state.apply(any_point)
    backend = backends.open_backend(any_point.device)
    backend.start()
    tracing = _Tracing(Sampler(backend, heartbeat), Measure(task.points, task.settings, 0))
    for index, point in task.points.items():
        if not task.requests[index].is_needed and time.monotonic() > deadline:
            result.traced[index] = Traced(OUT_OF_TIME)
            continue
        heartbeat.cells[Heartbeat.POINT] = index
        subject = None
        try:
            subject = Subject(point, backend, task.settings.seed)
            subject.get_ready(backend)
            result.traced[index], result.spans[index] = tracing.trace(subject, task.requests[index])
        except _NoAccount as error:
            result.traced[index] = Traced(error.reason)
        except (Exception, SystemExit) as error:
            result.traced[index] = Traced(Reason("error", snippets.describe(error)))
            break  # the device may be of no more use
        finally:
            if subject:
                subject.context.close()
    return result


class _Tracing:
    """One process's clocks, and the steps of tracing a point with them."""

    def __init__(self, sampler: Sampler, task: Measure) -> None:
        self._sampler, self._backend, self._task = sampler, sampler.backend, task
        self._clock, self._profiler = (
            _TracingClock(sampler, task),
            profiler.Profiler(self._backend, in_detail=True),
        )
        if any(point.cuda_graph for point in task.points.values()):
            self._profiler.start_once()
        self._origin_us: float | None = None

    def trace(self, subject: Subject, request: Request) -> tuple[Traced, list[Span]]:
        saved = inputs.Saved(subject.namespace) if request.tests_inputs else None
        calls: list[TracedCall] = []
        for window in request.windows:
            self._untraced(subject, window.start - subject.seq)
            count, is_steady = len(window), window is request.windows[-1]
            if is_steady and request.is_long:
                count = min(count, self._fitting_calls(subject))
            calls += (last := self._window(subject, count, is_steady=is_steady))
        kinds = _kinds(calls, last)
        traced = Traced(new_shape_calls=_new_shape_calls(calls, kinds))
        if request.late:
            self._untraced(subject, request.late.start - subject.seq)
            calls += (late := self._window(subject, len(request.late), is_steady=False)[1:])
            kinds.update((call.seq, "slow") for call in late)
        steady = [call for call in calls if kinds.get(call.seq) == "steady"]
        traced.peak_bytes = {
            name: max(call.peak_bytes[name] for call in steady) for name in last[0].peak_bytes
        }
        middle = sorted(steady, key=_device_ns)[len(steady) // 2]
        traced.work = work.counted(
            middle.spans, middle.arguments, process_state.found(), on_gpu=bool(self._backend.sync)
        )
        if request.sleeps:
            self._untraced(subject, _WATCHED_CALLS, samples_all=True)
            traced.stacks = [
                each for each in subject.outcome.stacks if each.seq >= subject.seq - _WATCHED_CALLS
            ]
        if saved and (names := saved.changed()):
            traced.changed_inputs, traced.restored_ns = names, self._restored_ns(subject, saved, names)
        for call in calls:
            for span in call.spans:
                span.kind = kinds.get(call.seq, "steady")
        return traced, [span for call in calls if call.seq in kinds for span in call.spans]

    def _restored_ns(self, subject: Subject, saved: inputs.Saved, names: list[str]) -> float | None:
        """A call's time on the data as it was, if that is slow each time, beside a call on the data as it is now."""
        restored_ns, ordinary_ns = math.inf, math.inf
        for _ in range(_RESTORED_CALLS):
            ordinary_ns = min(ordinary_ns, self._untraced(subject, 1))
            saved.restore(names)
            self._backend.drain()
            restored_ns = min(restored_ns, self._untraced(subject, 1))
            if restored_ns <= _SLOW_FACTOR * ordinary_ns:
                return None
            if restored_ns > _BEYOND_CHANCE_NS:
                break
        return restored_ns

    def _untraced(self, subject: Subject, calls: int, *, samples_all: bool = False) -> float:
        """Returns the last one's wall time."""
        if calls <= 0:
            return 0
        clock = WitnessedWallClock(self._sampler, self._task)
        clock.overruns.samples_all = samples_all
        try:
            return float(self._sampler.take(subject, clock, calls, WARMUP)[-1, :, Sample.wall_ns].sum())
        finally:
            clock.close()

    def _fitting_calls(self, subject: Subject) -> int:
        """How many steady calls a trace has room for."""
        self._clock.tracer = tracer = Tracer(self._backend, self._profiler, _COUNTED_MOVES)
        counted = self._profiler.count_events(lambda: self._sampler.take(subject, self._clock, 1, WARMUP))
        # Memory adds about one event for each of an operator's.
        if (events := 2 * counted * max(1, tracer.moves / _COUNTED_MOVES)) > _MOST_EVENTS:
            text = f"one call has more than the {_MOST_EVENTS:,} profiler events that a trace may hold"
            raise _NoAccount(Reason("too_many_events", text))
        return max(1, int(_USUAL_EVENTS / events))

    def _window(self, subject: Subject, calls: int, *, is_steady: bool) -> list[TracedCall]:
        """Only steady calls can be made again, if their trace is incomplete."""

        def take() -> None:
            self._clock.tracer = Tracer(self._backend, self._profiler, None if is_steady else _MOST_MOVES)
            self._sampler.take(subject, self._clock, calls, STEADY if is_steady else WARMUP)

        trace = next(filter(None, self._profiler.tries(take, can_repeat=is_steady)), None)
        if trace:
            self._origin_us = self._origin_us or trace.marks[0].start_us
            return self._clock.tracer.calls(trace, self._origin_us)
        if is_steady:
            raise _NoAccount(INCOMPLETE_TRACE)
        return []


def _device_ns(call: TracedCall) -> float:
    return sum(span.duration_ns for span in call.spans if span.role in ON_DEVICE)


def _waited_share(call: TracedCall) -> float:
    return call.runqueue_ns / max(call.wall_ns, 1)


def _warm(window: list[TracedCall]) -> list[TracedCall]:
    """A trace's first call warms the profiler up."""
    later = [call for call in window if call.seq]
    return later[len(later) > 2 :]


def _kinds(calls: list[TracedCall], last: list[TracedCall]) -> dict[int, CallKind]:
    """Each call's kind, by its number. A call that is neither first, steady nor slow is left out."""
    later = [call for call in last if call.seq]
    ordinary_ns = statistics.quantiles([call.wall_ns for call in later * 2], n=4)[0]
    most_ns = _SLOW_FACTOR * ordinary_ns + _SLOW_NS
    # The account of slow calls is their mean, which hiccups and waits for a CPU would water down.
    own_ns = {call.seq: call.wall_ns - call.runqueue_ns for call in calls if call.seq}
    ordinary_own_ns = statistics.median(own_ns[call.seq] for call in later if call.wall_ns <= most_ns)
    least_ns = max(_LEAST_SLOW_SHARE * max(own_ns.values()), _SLOW_FACTOR * ordinary_own_ns)
    kinds: dict[int, CallKind] = {}
    ordinary = [call for call in _warm(last) if call.wall_ns <= most_ns] or later[:1]
    most_waited = _WAITED_SHARE + min(map(_waited_share, ordinary))
    for call in calls:
        if not call.seq:
            kinds[0] = "first"
        elif call.wall_ns > most_ns and own_ns[call.seq] > least_ns:
            kinds[call.seq] = "slow"
    kinds.update((call.seq, "steady") for call in ordinary if _waited_share(call) <= most_waited)
    return kinds


def _new_shape_calls(calls: list[TracedCall], kinds: dict[int, CallKind]) -> list[int]:
    seen: set[frozenset[str | None]] = set()
    new: dict[frozenset[str | None], int] = {}
    is_quick_later = False
    for call in calls:
        # Work that is done once for a shape can add operators, so a later call has a part of the first one's.
        shapes, is_slow = call.shapes, kinds.get(call.seq) == "slow"
        is_known = any(shapes <= earlier for earlier in seen)
        if is_slow and seen and not is_known:
            new[shapes] = call.seq
        is_quick_later |= not is_slow and _meets_only(shapes, new, seen)
        seen.add(shapes)
    return list(new.values()) if is_quick_later else []


def _meets_only(
    shapes: frozenset[str | None], new: dict[frozenset[str | None], int], seen: set[frozenset[str | None]]
) -> bool:
    """Whether these shapes were first met in a slow call. Otherwise that call was slow for doing more."""
    return any(shapes <= each for each in new) and not any(shapes <= each for each in seen - new.keys())
