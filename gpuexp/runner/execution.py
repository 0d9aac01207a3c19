"""Measures the units that a run still lacks, and stores each as it ends."""

import contextlib
import functools
import os
import threading
from collections.abc import Container
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace

from gpuexp.errors import Stopped
from gpuexp.plan.capability import Record, skip_reason
from gpuexp.plan.point import Point
from gpuexp.plan.schedule import Unit
from gpuexp.runner.locks import device_lock
from gpuexp.runner.log import RunLog
from gpuexp.runner.machine import hardware_columns, lock_name, say_waiting
from gpuexp.runner.progress import Reporter
from gpuexp.runner.tasks import Measure, Outcome
from gpuexp.runner.unit import measure_unit
from gpuexp.runner.workers import CAN_FORK, Kind, Pool, Workers
from gpuexp.store.units import read_footer, write_unit
from gpuexp.store.writer import Writer

_LOOK_AHEAD = 16


class Execution:
    def __init__(self, writer: Writer, machine: Record, workers: Workers, reporter: Reporter) -> None:
        self.writer, self.plan, self.folder = writer, writer.plan, writer.folder
        self.machine, self.workers, self.reporter = machine, workers, reporter
        self.log = workers.log = RunLog(self.folder)
        self._storing = threading.Lock()

    def run(self, groups: Container[int] | None = None) -> None:
        units = [unit for unit in self.plan.units() if groups is None or unit.group in groups]
        units = [unit for unit in units if not self.folder.unit_file(unit).exists()]
        self.log(f"run {self.writer.run_id}: {len(units)} units to measure")
        self.reporter.begin(self.plan.name, {unit: self.plan.unit_seconds(unit) for unit in units})
        try:
            self._measure_all(units)
            self.writer.write_tables()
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

    def _first_point(self, unit: Unit) -> Point:
        return self.plan.points[self.plan.groups[unit.group][0]]

    def _measure_all(self, units: list[Unit]) -> None:
        lanes: dict[int | None, list[Unit]] = {}
        for unit in units:
            lanes.setdefault(
                self._first_point(unit).gpu_index if self.plan.settings.parallel else None, []
            ).append(unit)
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

    def _kind(self, unit: Unit) -> Kind:
        point = self._first_point(unit)
        env = tuple((name, value) for name, value in point.family("env").items() if value is not None)
        return Kind(env, self.plan.is_spawned(point) or not CAN_FORK)

    def _measure(self, units: list[Unit], workers: Workers) -> None:
        workers.log = self.log
        for at, unit in enumerate(units):
            device, kind = self._first_point(unit)["device"], self._kind(unit)
            task, skipped = self._task(unit)
            if task.points:
                workers.prepare(
                    [self._kind(each) for each in units[at : at + _LOOK_AHEAD] if not self._is_skipped(each)]
                )
            with device_lock(
                lock_name(self.machine, device), functools.partial(say_waiting, self.reporter, device)
            ):
                measured = measure_unit(workers, kind, task, functools.partial(self._watch, unit))
            measured.outcomes |= skipped
            for index, outcome in measured.outcomes.items():
                if outcome.status == "failed":
                    self.log(f"point {self.plan.points[index].id} failed: {outcome.reason}")
            hardware = hardware_columns(self.machine, device) | {"start_method": workers.start_method(kind)}
            with self._storing:
                write_unit(self.folder, self.writer.run_id, self.plan, unit, measured, hardware)
                self.writer.write_tables_if_due()
            self.reporter.update(unit, 1)

    def _watch(self, unit: Unit, fraction: float) -> None:
        self.reporter.update(unit, min(fraction, 0.99))

    def _is_skipped(self, unit: Unit) -> bool:
        return all(
            skip_reason(self.plan.points[index], self.machine) for index in self.plan.groups[unit.group]
        )

    def _task(self, unit: Unit) -> tuple[Measure, dict[int, Outcome]]:
        """What is left to measure, given what the group's stored processes found; and what is skipped now."""
        known: dict[int, Outcome] = {}
        for earlier in self.plan.units_of(unit.group)[: unit.process]:
            for index, outcome in read_footer(self.folder.unit_file(earlier)).outcomes.items():
                first = known.setdefault(index, outcome)
                known[index] = replace(first, status=outcome.status)
                first.device_reasons.update(outcome.device_reasons)
        points, skipped = {}, {}
        for index in self.plan.groups[unit.group]:
            point = self.plan.points[index]
            if index in known and known[index].status != "ok":
                continue
            if reason := skip_reason(point, self.machine):
                skipped[index] = Outcome("skipped", reason)
            else:
                points[index] = point
        isolated = self.plan.is_isolated(self._first_point(unit))
        return Measure(
            points, self.plan.settings, self.plan.budget_s, unit.process, unit.profiled, isolated, known
        ), skipped
