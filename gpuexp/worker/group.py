"""One group of points in one process: set-up, first calls, shuffled rounds on each clock, checks."""

import contextlib
import json
import time
from collections.abc import Iterator

from gpuexp.model.errors import Unsupported
from gpuexp.model.outcome import Outcome
from gpuexp.model.reasons import Reason
from gpuexp.model.samples import CLOCKS, NULL
from gpuexp.model.tasks import Measure, Measured, Poisoned, StateLeaks
from gpuexp.model.turns import Pace, Paused, evened
from gpuexp.model.wire import Heartbeat
from gpuexp.worker import backends, imports
from gpuexp.worker.all_clocks import clock_class
from gpuexp.worker.clocks import pacing
from gpuexp.worker.clocks.clock import Clock, ClockUnavailable
from gpuexp.worker.clocks.sampler import Sampler
from gpuexp.worker.evidence.memory import MemoryWatch
from gpuexp.worker.order import Order
from gpuexp.worker.pause import Exchange, Pauses
from gpuexp.worker.sharing import Guard, SetupImports
from gpuexp.worker.subject import failures, process_state, snippets
from gpuexp.worker.subject.subject import Op, Subject
from gpuexp.worker.subject.verify import verify
from gpuexp.worker.trace.profiler import Profiler

# How far along the trial is once its points are warm, and once the wall clock's rounds are over.
_WARM, _WALL_DONE = 0.25, 0.9
# Of a point's budget: how long its memory is watched, unless a gate rests on that.
_MEMORY_SHARE = 0.2


class _Abandon(Exception):
    def __init__(self, reply: Poisoned | StateLeaks) -> None:
        self.reply = reply


def measure_group(
    task: Measure, heartbeat: Heartbeat, op: Op | None = None, exchange: Exchange | None = None
) -> Measured | Poisoned | StateLeaks:
    """`op` stands in for the points' own, for a callable that has no name to import it by."""
    any_point = next(iter(task.points.values()))
    try:
        process_state.apply(any_point)
    except Unsupported as error:
        return Measured({index: failures.outcome_of(error, any_point) for index in task.points})
    backend = backends.open_backend(any_point.device)
    if not task.isolated:
        backend.start()
    try:
        return _Group(task, backend, heartbeat, op, exchange if task.in_turns else None).measure()
    except _Abandon as abandoned:
        return abandoned.reply


class _Group:
    """The points of a trial while they are measured. One that goes wrong leaves `live`, and the others go on."""

    def __init__(
        self,
        task: Measure,
        backend: backends.Backend,
        heartbeat: Heartbeat,
        op: Op | None,
        exchange: Exchange | None,
    ) -> None:
        self.task, self.backend, self.op = task, backend, op
        self.pauses = Pauses(exchange) if exchange else None
        self.any_point = next(iter(task.points.values()))
        self.cells = heartbeat.cells
        self.sampler = Sampler(backend, heartbeat)
        self.order = Order(task)
        self.live: dict[int, Subject] = {}
        self.result = Measured()
        self.next_round = 0
        self.guard: Guard | None = None
        self.setup_imports = SetupImports() if not task.known and not op else None
        self.state_text = json.dumps(process_state.found_for(self.any_point))

    def measure(self) -> Measured:
        task = self.task
        names = task.settings.clocks_for(self.any_point)
        names = [name for name in names if CLOCKS[name].own_processes == task.profiled]
        if task.profiled:
            if self.any_point.cuda_graph:
                Profiler(self.backend).start_once()
            self._set_up_all(None)
            self._end_first_turn({})
        else:
            # The wall clock takes the first calls and the warm-up even where its own rounds are not asked for.
            with contextlib.closing(self._open("wall")) as wall:
                self._set_up_all(wall)
                self._pace()
                if "wall" in names:
                    self._rounds("wall", wall, _WARM, _WALL_DONE)
                self._check_sharing(None)
            self.next_round = wall.rounds
        for name in names:
            if name != "wall" and (task.profiled or task.settings.samples != 0):
                self._later_clock(name)
        for index in list(self.live):
            with self._charged_to(index):
                if not task.known and not task.profiled:
                    imports.check_revision()
                    verify(self.live[index], task.settings)
                if not task.profiled and task.settings.samples != 0:
                    self._measure_memory(self.live[index])
                self._retire(index, self.live[index].outcome)
        self.result.preload = self.setup_imports.preload() if self.setup_imports else None
        return self.result

    def _measure_memory(self, subject: Subject) -> None:
        """A point that is compared gets more calls, since only some may need much. Code with no call left keeps its times."""
        point, outcome, calls = subject.point, subject.outcome, subject.seq
        share = 1 if "memory" in self.task.settings.fail_on else _MEMORY_SHARE
        deadline = time.monotonic() + share * self.task.budget_s
        for _ in range(max(calls, 1) if point.variant or point.rev or point.python else 1):
            watch = MemoryWatch(on_gpu=point.on_gpu)
            try:
                subject.call_untimed(watch.start, watch.stop)
                self.backend.drain()
            except Exception:
                watch.stop()
                return
            outcome.replays_graph |= watch.has_replayed
            if watch.peak_bytes is not None and watch.peak_bytes > (outcome.peak_bytes or -1):
                outcome.peak_bytes, outcome.peak_by_operator = watch.peak_bytes, watch.by_operator
            if time.monotonic() > deadline:
                return

    def _open(self, clock: str) -> Clock:
        return clock_class(clock, self.task.settings, self.backend)(self.sampler, self.task)

    def _set_up_all(self, wall: Clock | None) -> None:
        if len(self.task.points) > 1 and not self.op:
            self.guard = Guard(self.task.points.values())
        for done, index in enumerate(self.order.shuffled(list(self.task.points))):
            self._progress(0, _WARM, done / len(self.task.points))
            with self._charged_to(index):
                subject = self._set_up(index)
                if wall:
                    is_first = not self._has_called(index)
                    pacing.warm_up(subject, self.sampler, wall, self.task, first_in_process=is_first)
                    self._check_state(index)

    def _set_up(self, index: int) -> Subject:
        point, known = self.task.points[index], self.task.known.get(index)
        begun_ns = time.perf_counter_ns()
        has_setup = point.setup or point.builds or not (point.is_built_in or point.op == "snippet")
        with (has_setup and self.setup_imports) or contextlib.nullcontext():
            self.live[index] = subject = Subject(point, self.backend, self.task.settings.seed, self.op, known)
        if has_setup:
            self._check_state(index)
            self.state_text = json.dumps(process_state.found_for(point))
        subject.outcome.process_state = self.state_text
        subject.get_ready(self.backend)
        subject.outcome.setup_ns = time.perf_counter_ns() - begun_ns
        return subject

    def _check_state(self, index: int) -> None:
        point = self.task.points[index]
        if not point.is_built_in or point.names:
            self.backend.check_current()
            self._check_sharing(index)

    def _check_sharing(self, index: int | None) -> None:
        """What one point's code does to the process must not be timed as part of another."""
        if self.guard and not self.guard.allows(index):
            raise _Abandon(StateLeaks())

    def _has_called(self, but: int) -> bool:
        others = any(subject.seq for index, subject in self.live.items() if index != but)
        return others or any(len(calls) for stages in self.result.calls.values() for calls in stages.values())

    def _pace(self) -> None:
        paces: dict[int, Pace] = {}
        for case in self.order.cases(list(self.live)):
            paces |= evened({index: pacing.pace_of(self.live[index]) for index in case})
        paces |= self._end_first_turn(paces)
        for index, subject in self.live.items():
            subject.cost_s = paces[index].cost_s
            subject.outcome.calls_per_round = pacing.calls_per_round(subject, self.task, paces[index].calls)

    def _end_first_turn(self, paces: dict[int, Pace]) -> dict[int, Pace]:
        """Returns the paces as evened out across the workers that take turns."""
        if not self.pauses:
            return {}
        self.cells[Heartbeat.POINT] = NULL
        return self.pauses.wait_for_turn(Paused(paces, self.backend.memory())).paces

    def _waiting_for(self, clock: str) -> list[int]:
        return [index for index, subject in self.live.items() if subject.can_be_timed(clock)]

    def _later_clock(self, name: str) -> None:
        if not self._waiting_for(name):
            return
        self.cells[Heartbeat.POINT] = NULL
        try:
            clock = self._open(name)
        except ClockUnavailable as error:
            for subject in self.live.values():
                subject.go_without(name, error.reason)
            return
        self._rounds(name, clock, _WARM if self.task.profiled else _WALL_DONE, 1)
        clock.close()

    def _rounds(self, name: str, clock: Clock, start: float, stop: float) -> None:
        for turn in range(clock.rounds):
            for done, index in enumerate(order := self.order.shuffled(self._waiting_for(name))):
                self._progress(start, stop, (turn + done / len(order)) / clock.rounds)
                with self._charged_to(index):
                    clock.take_turn(self.live[index], turn, self.next_round)
            self.next_round += 1
            if self.pauses:
                self.pauses.wait_for_turn(Paused())

    def _progress(self, start: float, stop: float, fraction: float) -> None:
        self.cells[Heartbeat.PER_MILLE] = int(1000 * (start + (stop - start) * fraction))

    @contextlib.contextmanager
    def _charged_to(self, index: int) -> Iterator[None]:
        """Whatever goes wrong inside, a crash or a hang included, costs this point alone."""
        self.cells[Heartbeat.POINT] = index
        self.cells[Heartbeat.BEATS] += 1
        try:
            yield
        except _Abandon:
            raise
        except (Exception, SystemExit) as error:
            try:
                self.backend.drain()
            except RuntimeError:
                raise _Abandon(Poisoned(Reason("error", snippets.describe(error)))) from None
            self._check_sharing(index)
            outcome = failures.outcome_of(error, self.task.points[index])
            if index in self.live:
                outcome.stages = self.live[index].outcome.stages
            self._retire(index, outcome)

    def _retire(self, index: int, outcome: Outcome) -> None:
        self.result.outcomes[index] = outcome
        if subject := self.live.pop(index, None):
            self.result.calls[index] = subject.recording.by_stage(subject.stage_names)
            subject.context.close()
