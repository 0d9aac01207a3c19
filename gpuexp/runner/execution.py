"""Measures the trials that a run still lacks, and stores each as it ends."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Container
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from gpuexp.model.account import Traced
from gpuexp.model.errors import Stopped
from gpuexp.model.machine import Calibration, Machine
from gpuexp.model.outcome import Outcome
from gpuexp.model.plan import Trial
from gpuexp.model.reasons import Reason
from gpuexp.model.samples import NULL, STEADY, Sample
from gpuexp.model.sink import Origin, PointSamples, SampleSink
from gpuexp.model.tasks import Calls, Measure, Measured
from gpuexp.plan import cost, schedule
from gpuexp.plan.capability import skip_reason
from gpuexp.runner import sources, stopping, turns
from gpuexp.runner.attempts import Attempt, measure_trials
from gpuexp.runner.environments import Environments, machine_for
from gpuexp.runner.interpreter import CAN_HOLD
from gpuexp.runner.log import RunLog
from gpuexp.runner.machine import locked_device
from gpuexp.runner.progress import Progress
from gpuexp.runner.spec import WorkerSpec
from gpuexp.runner.tracing import Tracing
from gpuexp.runner.workers import Pool, Workers
from gpuexp.store import accounts
from gpuexp.store.trials import FolderSink, conform, read_footer
from gpuexp.store.watched import trial as journals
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
        progress: Progress,
    ) -> None:
        self.writer, self.plan, self.folder = writer, writer.plan, writer.folder
        self.machine, self.environments, self.workers, self.progress = (
            machine,
            environments,
            workers,
            progress,
        )
        self.sink: SampleSink = FolderSink(self.folder, writer.run_id)
        self.log = workers.log = RunLog(self.folder)
        self._storing = threading.Lock()
        # Where to keep a program's journal, which is then recorded as `gpuexp watch` would.
        self.watched_run: Path | None = None
        # Whether the program trains, if another run has shown that.
        self.trains: bool | None = None
        # The groups whose workers cannot be alive beside the others': for lack of memory, or as one waits for another.
        self._crowded: set[int] = set()
        # For a sweep of one point: each process's time so far.
        self._typical_ns: list[float] = []

    def run(self, groups: Container[int] | None = None) -> None:
        groups = range(len(self.plan.groups)) if groups is None else groups
        steps = [
            left
            for step in schedule.steps(self.plan)
            if (
                left := [
                    each
                    for each in step
                    if each.group in groups and not self.folder.trial_file(each).exists()
                ]
            )
        ]
        self.log(f"run {self.writer.run_id}: {sum(map(len, steps))} trials to measure")
        seconds = cost.trial_seconds(self.plan)
        self.progress.begin(self.plan.name, {trial: seconds[trial.group] for step in steps for trial in step})
        try:
            with shared_files_lock(self.folder):
                conform(self.folder)
            begun = time.monotonic()
            self._measure_all(steps)
            if self.plan.settings.is_adaptive:
                stopping.measure_until_known(self.writer, groups, begun, self.add, self.progress)
            self.writer.write_tables()
            measured_s = time.monotonic() - begun if steps else 0
            Tracing(self.writer, self.machine, self.environments, self.workers, self.progress).run(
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
            self.progress.end()

    def _measure_all(self, steps: list[list[Trial]]) -> None:
        lanes: dict[int | None, list[list[Trial]]] = {}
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

    def _spec(self, trial: Trial) -> WorkerSpec:
        return self.environments.spec(self.plan.first_of(trial.group), may_spawn=True)

    def _measure(self, steps: list[list[Trial]], workers: Workers) -> None:
        workers.log = self.log
        for at, step in enumerate(steps):
            coming = (each for later in steps[at + 1 : at + _LOOK_AHEAD] for each in later)
            self._start_step(
                dict.fromkeys(step),
                workers,
                [self._spec(each) for each in coming if not self._is_skipped(each)],
            )

    def add(self, step: stopping.Step) -> None:
        """Measures one more process of some groups."""
        self._start_step(step, self.workers, [])

    def _start_step(self, step: stopping.Step, workers: Workers, later: list[WorkerSpec]) -> None:
        if needed := [self._spec(each) for each, only in step.items() if self._task(each, only)[0].points]:
            workers.prepare(needed, later)
        with locked_device(self.machine, self.plan.first_of(next(iter(step)).group).device, self.progress):
            self._measure_step(_rotated(step), workers)

    def _measure_step(self, step: stopping.Step, workers: Workers) -> None:
        tasks = {trial: self._task(trial, only) for trial, only in step.items()}
        jobs = [
            turns.Job(self._spec(trial), task, functools.partial(self._watch, trial))
            for trial, (task, _) in tasks.items()
        ]
        in_turns, memory_bytes = None, self.machine.host.memory_bytes
        if isinstance(workers, Pool) and CAN_HOLD and not any(trial.group in self._crowded for trial in step):
            in_turns = functools.partial(turns.in_turns, workers, memory_bytes=memory_bytes)
        attempts = measure_trials(workers, jobs, in_turns)
        if any(attempt.was_crowded for attempt in attempts):
            self._crowded.update(trial.group for trial in step)
        for attempt in attempts:
            sources.admit(self.folder, attempt.result.sources)
        for (trial, (_, skipped)), job, attempt in zip(tasks.items(), jobs, attempts, strict=True):
            attempt.result.outcomes |= skipped
            self._store(trial, attempt, workers.start_method(job.spec))
            self.progress.update(trial, 1)

    def _store(self, trial: Trial, attempt: Attempt, start_method: str) -> None:
        first, measured = self.plan.first_of(trial.group), attempt.result
        if measured.preload:
            self.environments.learn(first, measured.preload)
        found = self.machine.devices.get(first.device, Calibration())
        origin = Origin(
            machine_for(self.machine, first).hardware(first.device),
            start_method,
            found.ceilings_gbps,
            found.cache_bytes,
            attempt.cohort,
            trial.group in self._crowded,
            measured.provenance,
            found.ceilings_tflops,
        )
        shares = []
        if measured.journal:
            self._read_journal(trial, measured)
        for index, outcome in measured.outcomes.items():
            point = self.plan.points[index]
            shares.append(PointSamples(index, point.id, point.device, outcome, measured.calls.get(index, {})))
            if outcome.warning:
                self.progress.warning(outcome.warning)
            if outcome.status == "failed" and outcome.reason:
                self.log(f"point {point.id} failed: {outcome.reason.text}")
        with self._storing:
            self.sink.add(trial, shares, origin)
            self.writer.write_tables_if_due()
        if len(self.plan.points) == 1 and (stages := measured.calls.get(0)):
            self._estimate(list(stages.values())[-1])

    def _estimate(self, calls: Calls) -> None:
        wall_ns = calls[
            (calls[:, Sample.phase] == STEADY) & (calls[:, Sample.wall_ns] != NULL), Sample.wall_ns
        ]
        if len(wall_ns):
            self._typical_ns.append(
                float(wall_ns.mean() if self.plan.points[0].program else np.median(wall_ns))
            )
            self.progress.estimate(float(np.median(self._typical_ns)), len(self._typical_ns))

    def _read_journal(self, trial: Trial, measured: Measured) -> None:
        """A program's first process gives its account too."""
        ((index, outcome),) = measured.outcomes.items()
        if self.watched_run:
            journals.write_journal(measured.journal, self.watched_run)
        if outcome.status != "ok" or not (process := journals.read(measured.journal, outcome)):
            return
        measured.calls[index] = {"": process.calls}
        if self.plan.settings.trace != "off" and not self.folder.account_file(trial.group).exists():
            traced = accounts.PointTrace(self.plan.points[index], Traced(), process.spans, process.entries)
            accounts.write(self.folder, self.writer.run_id, trial.group, [traced])

    def _watch(self, trial: Trial, fraction: float) -> None:
        self.progress.update(trial, min(fraction, 0.99))

    def _skip_reason(self, index: int) -> Reason | None:
        point = self.plan.points[index]
        return skip_reason(point, machine_for(self.machine, point))

    def _is_skipped(self, trial: Trial) -> bool:
        return all(map(self._skip_reason, self.plan.groups[trial.group]))

    def _known(self, trial: Trial) -> dict[int, Outcome]:
        """The group's first process's outcomes, with the last one's status and every reason since."""
        known: dict[int, Outcome] = {}
        planned = map(self.folder.trial_file, self.plan.trials_of(trial.group)[: trial.process])
        files = [each for each in planned if each.exists()]
        if trial.process and not files:  # a variant that has joined the run later
            files = self.folder.trial_files().get(trial.group, [])[:1]
        for file in files:
            for index, outcome in read_footer(file).outcomes.items():
                first = known.setdefault(index, outcome)
                first.status = outcome.status
                for clock, reasons in outcome.untimed.items():
                    first.reasons(clock).update(reasons)
        return known

    def _task(self, trial: Trial, only: list[int] | None) -> tuple[Measure, dict[int, Outcome]]:
        """What is left to measure, given what the group's stored processes found; and what is skipped now."""
        plan, known = self.plan, self._known(trial)
        points, skipped = {}, {}
        for index in only or plan.groups[trial.group]:
            if index in known and known[index].status != "ok":
                continue
            if reason := self._skip_reason(index):
                skipped[index] = Outcome("skipped", reason)
            else:
                points[index] = plan.points[index]
        first = plan.first_of(trial.group)
        tick_ns = self.machine.hardware(first.device).tick_ns
        task = Measure(
            points,
            plan.settings,
            plan.budget_s,
            trial.process,
            trial.profiled,
            plan.is_isolated(first),
            known,
            tick_ns,
            view=self.environments.views.of(first) if first.program else None,
            is_watched=bool(self.watched_run),
            trains=next((each.trial.has_trained for each in known.values() if each.trial), self.trains),
        )
        return task, skipped
