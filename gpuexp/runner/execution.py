"""Measures the pieces that a run still lacks, and stores each as it ends."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Collection, Container, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from gpuexp.model.errors import Stopped
from gpuexp.model.machine import Calibration, Machine
from gpuexp.model.outcome import Outcome
from gpuexp.model.plan import Piece
from gpuexp.model.reasons import Reason
from gpuexp.model.sink import Origin, PointSamples, SampleSink
from gpuexp.model.tasks import Measure
from gpuexp.plan import cost, schedule
from gpuexp.plan.capability import skip_reason
from gpuexp.reporting.progress import Reporter
from gpuexp.runner import room, sources, stopping, turns
from gpuexp.runner.environments import Environments, machine_for
from gpuexp.runner.interpreter import CAN_HOLD
from gpuexp.runner.log import RunLog
from gpuexp.runner.machine import turn_on
from gpuexp.runner.piece import Attempt, measure_pieces
from gpuexp.runner.spec import WorkerSpec
from gpuexp.runner.tracing import Tracing
from gpuexp.runner.workers import Pool, Workers
from gpuexp.store.pieces import FolderSink, conform, read_footer
from gpuexp.store.writer import Writer, shared_files_lock

# The steps whose interpreters may be started together.
_LOOK_AHEAD = 16


def _rotated(step: stopping.Step) -> stopping.Step:
    """Each group takes each place in the order of starting, process by process."""
    items = list(step.items())
    first = items[0][0].process % len(items)
    return dict(items[first:] + items[:first])


class Execution:
    """One process's work on a run: all of it, what a resume finds missing, or a shard's groups."""

    def __init__(
        self,
        writer: Writer,
        machine: Machine,
        environments: Environments,
        workers: Workers,
        reporter: Reporter,
    ) -> None:
        self.writer, self.plan, self.folder = writer, writer.plan, writer.folder
        self.machine, self.environments, self.workers, self.reporter = (
            machine,
            environments,
            workers,
            reporter,
        )
        self.sink: SampleSink = FolderSink(self.folder, writer.run_id)
        self.log = workers.log = RunLog(self.folder)
        self._storing = threading.Lock()
        # The groups whose workers cannot be alive beside the others': for lack of memory, or as one waits for another.
        self._crowded: set[int] = set()
        # By group: how many workers may wait with the card open while it is measured.
        self._room: dict[int, int] = {}

    def run(self, groups: Container[int] | None = None) -> None:
        groups = range(len(self.plan.groups)) if groups is None else groups
        steps = [
            left
            for step in schedule.steps(self.plan)
            if (
                left := [
                    each
                    for each in step
                    if each.group in groups and not self.folder.piece_file(each).exists()
                ]
            )
        ]
        self.log(f"run {self.writer.run_id}: {sum(map(len, steps))} pieces to measure")
        seconds = cost.piece_seconds(self.plan)
        self.reporter.begin(self.plan.name, {piece: seconds[piece.group] for step in steps for piece in step})
        try:
            with shared_files_lock(self.folder):
                conform(self.folder)
            begun = time.monotonic()
            self._measure_all(steps)
            if self.plan.settings.is_adaptive:
                stopping.measure_until_known(self.writer, groups, begun, self._add, self.reporter)
            self.writer.write_tables()
            measured_s = time.monotonic() - begun if steps else 0
            Tracing(self.writer, self.machine, self.environments, self.workers, self.reporter).run(
                groups, measured_s
            )
        except BaseException as error:
            self.workers.close()
            self.log(f"stopped: {error!r}")
            with contextlib.suppress(OSError):
                self.writer.write_tables()
            if isinstance(error, OSError):
                raise Stopped(f"cannot go on: {os.strerror(error.errno or 5)}", self.folder.path) from None
            if isinstance(error, KeyboardInterrupt | Stopped):
                raise Stopped(str(error) or "interrupted", self.folder.path) from None
            raise
        finally:
            self.reporter.end()

    def _measure_all(self, steps: list[list[Piece]]) -> None:
        lanes: dict[int | None, list[list[Piece]]] = {}
        for step in steps:
            card = self.plan.first_of(step[0].group).gpu_index
            lanes.setdefault(card if self.plan.settings.parallel else None, []).append(step)
        # The CPU is what the cards' workers run on, so it is never measured beside them.
        self._measure(lanes.pop(None, []), self.workers)
        if not lanes:
            return
        pools = [Pool() for _ in lanes]
        with ThreadPoolExecutor(len(lanes)) as threads:
            try:
                futures = [
                    threads.submit(self._measure, *lane) for lane in zip(lanes.values(), pools, strict=True)
                ]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                for pool in pools:
                    pool.close()

    def _spec(self, piece: Piece) -> WorkerSpec:
        return self.environments.spec(self.plan.first_of(piece.group), may_spawn=True)

    def _measure(self, steps: list[list[Piece]], workers: Workers) -> None:
        workers.log, at = self.log, 0
        while at < len(steps):
            coming = steps[at : at + _LOOK_AHEAD]
            count = max(1, self._may_start_together(coming))
            later = [self._spec(each) for step in coming[1:] for each in step if not self._is_skipped(each)]
            self._measure_steps([dict.fromkeys(step) for step in coming[:count]], workers, later)
            at += count

    def _add(self, step: stopping.Step) -> None:
        self._measure_steps([step], self.workers, [])

    def _may_start_together(self, steps: Sequence[Collection[Piece]]) -> int:
        """How many of the first steps. A group's first process goes alone, and shows what memory it leaves."""
        pieces: list[Piece] = []
        for count, step in enumerate(steps):
            pieces += step
            if (
                len(pieces)
                > min(schedule.COMPANY_GROUPS, *(self._room.get(each.group, 0) for each in pieces))
                or any(self._spec(each).spawn or each.group in self._crowded for each in step)
                or self._device(pieces[-1]) != self._device(pieces[0])
            ):
                return count
        return len(steps)

    def _device(self, piece: Piece) -> str:
        return self.plan.first_of(piece.group).device

    def _measure_steps(self, steps: list[stopping.Step], workers: Workers, later: list[WorkerSpec]) -> None:
        steps = list(map(_rotated, steps))
        pieces = [piece for step in steps for piece in step]
        if needed := [
            self._spec(each) for each, only in steps[0].items() if self._task(each, only)[0].points
        ]:
            workers.prepare(needed, later)
        with contextlib.ExitStack() as held:
            held.enter_context(turn_on(self.machine, self._device(pieces[0]), self.reporter))
            if isinstance(workers, Pool) and self._may_start_together(steps):
                specs = list(map(self._spec, pieces))
                held.enter_context(workers.started_together(specs, self._device(pieces[0])))
            for step in steps:
                self._measure_step(step, workers)

    def _measure_step(self, step: stopping.Step, workers: Workers) -> None:
        tasks = {piece: self._task(piece, only) for piece, only in step.items()}
        jobs = [
            turns.Job(self._spec(piece), task, functools.partial(self._watch, piece))
            for piece, (task, _) in tasks.items()
        ]
        in_turns, memory_bytes = None, self.machine.host.memory_bytes
        if isinstance(workers, Pool) and CAN_HOLD and not any(piece.group in self._crowded for piece in step):
            in_turns = functools.partial(turns.in_turns, workers, memory_bytes=memory_bytes)
        attempts = measure_pieces(workers, jobs, in_turns)
        if any(attempt.was_crowded for attempt in attempts):
            self._crowded.update(piece.group for piece in step)
        spare = room.idle_contexts([each for attempt in attempts for each in attempt.memory], memory_bytes)
        for attempt in attempts:
            sources.admit(self.folder, attempt.result.sources)
        for (piece, (_, skipped)), job, attempt in zip(tasks.items(), jobs, attempts, strict=True):
            goes_on = any(each.status == "ok" for each in attempt.result.outcomes.values())
            self._room.setdefault(piece.group, spare if goes_on else 0)
            attempt.result.outcomes |= skipped
            self._store(piece, attempt, workers.start_method(job.spec))
            self.reporter.update(piece, 1)

    def _store(self, piece: Piece, attempt: Attempt, start_method: str) -> None:
        first, measured = self.plan.first_of(piece.group), attempt.result
        if measured.preload:
            self.environments.learn(first, measured.preload)
        found = self.machine.devices.get(first.device, Calibration())
        origin = Origin(
            machine_for(self.machine, first).hardware(first.device),
            start_method,
            found.ceilings_gbps,
            found.cache_bytes,
            attempt.company,
            piece.group in self._crowded,
            measured.provenance,
            found.ceilings_tflops,
        )
        shares = []
        for index, outcome in measured.outcomes.items():
            point = self.plan.points[index]
            shares.append(PointSamples(index, point.id, point.device, outcome, measured.calls.get(index, {})))
            if outcome.warning:
                self.reporter.say(f"Warning: {outcome.warning}")
            if outcome.status == "failed" and outcome.reason:
                self.log(f"point {point.id} failed: {outcome.reason.text}")
        with self._storing:
            self.sink.add(piece, shares, origin)
            self.writer.write_tables_if_due()

    def _watch(self, piece: Piece, fraction: float) -> None:
        self.reporter.update(piece, min(fraction, 0.99))

    def _skip_reason(self, index: int) -> Reason | None:
        point = self.plan.points[index]
        return skip_reason(point, machine_for(self.machine, point))

    def _is_skipped(self, piece: Piece) -> bool:
        return all(map(self._skip_reason, self.plan.groups[piece.group]))

    def _known(self, piece: Piece) -> dict[int, Outcome]:
        """The group's first process's outcomes, with the last one's status and every reason since."""
        known: dict[int, Outcome] = {}
        for earlier in self.plan.pieces_of(piece.group)[: piece.process]:
            for index, outcome in read_footer(self.folder.piece_file(earlier)).outcomes.items():
                first = known.setdefault(index, outcome)
                first.status = outcome.status
                for clock, reasons in outcome.untimed.items():
                    first.reasons(clock).update(reasons)
        return known

    def _task(self, piece: Piece, only: list[int] | None) -> tuple[Measure, dict[int, Outcome]]:
        """What is left to measure, given what the group's stored processes found; and what is skipped now."""
        plan, known = self.plan, self._known(piece)
        points, skipped = {}, {}
        for index in only or plan.groups[piece.group]:
            if index in known and known[index].status != "ok":
                continue
            if reason := self._skip_reason(index):
                skipped[index] = Outcome("skipped", reason)
            else:
                points[index] = plan.points[index]
        first = plan.first_of(piece.group)
        tick_ns = self.machine.hardware(first.device).tick_ns
        task = Measure(
            points,
            plan.settings,
            plan.budget_s,
            piece.process,
            piece.profiled,
            plan.is_isolated(first),
            known,
            tick_ns,
        )
        return task, skipped
