"""Asks a worker about this machine, and settles a plan on it before anything is written."""

import contextlib
import itertools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from gpuexp.model.axes import VERSION_AXES
from gpuexp.model.errors import BadInput
from gpuexp.model.machine import Machine, Python
from gpuexp.model.plan import Plan
from gpuexp.model.point import Point
from gpuexp.model.settings import CHOOSABLE_CLOCKS, Settings
from gpuexp.model.tasks import Calibrate, Describe, Died, FindFunctions, Functions, Hung, Task
from gpuexp.model.work import precisions
from gpuexp.plan.capability import check_devices, skip_reason
from gpuexp.plan.planning import settled
from gpuexp.runner import sources
from gpuexp.runner.attempts import describe_failure
from gpuexp.runner.environments import Environments, interpreter_of, machine_for
from gpuexp.runner.locks import device_lock
from gpuexp.runner.progress import Progress
from gpuexp.runner.spec import WorkerSpec
from gpuexp.runner.workers import Pool, Workers
from gpuexp.system import host
from gpuexp.system.builds import build_lacks

_TIMEOUT_S = 300


def _ask(workers: Workers, task: Task, purpose: str, spec: WorkerSpec | None = None) -> Any:
    for _ in range(2):  # the first may have been killed from outside
        value = workers.ask(spec or WorkerSpec(), task, _TIMEOUT_S).value
        if not isinstance(value, Died | Hung):
            return value
    raise BadInput(f"cannot {purpose}: {describe_failure(value, _TIMEOUT_S).text}")


def describe(workers: Workers, points: Iterable[Point] = ()) -> Machine:
    """Describes this machine, and what each other interpreter of these points finds on it."""
    specs = {
        name: WorkerSpec(interpreter_of(name))
        for name in dict.fromkeys(point.python for point in points)
        if name
    }
    try:
        workers.prepare([WorkerSpec(), *specs.values()], [])
    except OSError as error:
        raise BadInput(f"python: cannot start '{error.filename}': {error.strerror}.") from None
    task, pythons = Describe(host.describe()), {}
    for name, spec in specs.items():
        found: Machine = _ask(workers, task, f"start torch with python={name}", spec)
        pythons[name] = Python(found.software, found.gpus, found.gpu_problem)
    return replace(_ask(workers, task, "start torch"), pythons=pythons)


def settle(plan: Plan, machine: Machine, progress: Progress) -> Plan:
    """Resolves `device=auto`, and checks that the devices are there."""
    had_auto = "auto" in plan.devices
    if not plan.groups:
        plan = settled(plan, "cuda" if machine.gpus else "cpu")
    for name, device in dict.fromkeys((point.python, point.device) for point in plan.points):
        try:
            check_devices([device], machine_for(machine, Point({"python": name})))
        except BadInput as error:
            raise BadInput(f"with python={name}, {error}" if name else str(error)) from None
    if had_auto and not machine.gpus:
        progress.no_gpu(machine.gpu_problem)
    if not any(map(plan.settings.clocks_for, plan.points)):
        raise BadInput("clocks: the CPU has the wall clock only. Add wall to clocks.")
    return plan


def with_sources(machine: Machine, plan: Plan, environments: Environments, workers: Workers) -> Machine:
    """Checks that the plan's functions and files are there, and notes the digests of installed op modules."""
    sources.check_fill_files(plan.points)
    digests = {}
    wanted: dict[WorkerSpec, dict[str, Point]] = {}
    for point in plan.points:
        if point.function and not point.is_built_in:
            wanted.setdefault(environments.spec(point), {})[point.function] = point
    for spec, points in wanted.items():
        found: Functions = _ask(workers, FindFunctions(sorted(points)), "import the op's module", spec)
        for name, problem in found.problems.items():
            version = "".join(f" {axis}={points[name][axis]}" for axis in VERSION_AXES if points[name][axis])
            raise BadInput(f"op={name}{version}: {problem}")
        if spec == WorkerSpec():
            digests = sources.of_op_modules(found.files)
    return replace(machine, sources=digests)


def refuse_other_hardware(stored: Machine, machine: Machine) -> None:
    for device, name in itertools.product(
        stored.devices, [None, *stored.pythons.keys() & machine.pythons.keys()]
    ):
        then, now = (
            machine_for(each, Point({"python": name})).hardware(device) for each in (stored, machine)
        )
        if differences := then.changes_to(now):
            raise BadInput(
                f"the run was measured on other hardware or software: {'; '.join(differences)}. "
                "Go on with it there, or start a new run here and compare the two."
            )


def locked_device(machine: Machine, device: str, progress: Progress) -> AbstractContextManager[None]:
    """Held while a worker measures on the device."""
    gpu = machine.gpu(device)
    return device_lock(f"gpu-{gpu.uuid}" if gpu else "cpu", lambda: progress.waiting_for(device))


def calibrated(
    machine: Machine, points: list[Point], settings: Settings, workers: Workers, progress: Progress
) -> Machine:
    """Measures an empty call's time on each default clock, and on any other that is asked for."""
    wanted = Settings(
        clocks=tuple(name for name in CHOOSABLE_CLOCKS if name in (*Settings.clocks, *settings.clocks))
    )
    measured = {}
    for device in dict.fromkeys(point.device for point in points):
        own = [point for point in points if point.device == device and not skip_reason(point, machine)]
        task = Calibrate(device, tuple(wanted.clocks_for(Point({"device": device}))), precisions(own))
        with locked_device(machine, device, progress):
            measured[device] = _ask(workers, task, f"use device={device}")
    return replace(machine, devices=measured)


def inspected(progress: Progress) -> Machine:
    """The machine, for `doctor`. A link shows its speed only under load, which a card in someone else's use is spared."""
    with contextlib.closing(Pool()) as workers:
        machine = describe(workers)
        free = [
            Point({"device": f"cuda:{index}"}, function="gpuexp.ops.copies:noop")
            for index, gpu in enumerate(machine.gpus)
            if not gpu.other_users and not build_lacks(gpu, machine.software.architectures)
        ]
        return calibrated(machine, free, Settings(), workers, progress)
