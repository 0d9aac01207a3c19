"""Starts or resumes a run on this machine."""

import contextlib
from pathlib import Path

from gpuexp.errors import BadInput
from gpuexp.plan.capability import Record, gpu_of
from gpuexp.plan.schedule import Plan
from gpuexp.runner.execution import Execution
from gpuexp.runner.locks import sole_writer
from gpuexp.runner.machine import (
    calibrate,
    changes,
    devices_of,
    hardware_columns,
    probe,
    refuse_changed_sources,
    settle,
)
from gpuexp.runner.progress import Reporter
from gpuexp.runner.workers import Pool, Workers
from gpuexp.store import writer
from gpuexp.store.folder import Folder


def start(plan: Plan, config: str, workers: Workers | None = None, *, like: Record | None = None) -> Path:
    """With `like`, refuses a machine that differs from that record."""
    if plan.settings.out:
        writer.check_free(plan.settings.out)
    reporter = Reporter()
    with contextlib.closing(workers or Pool()) as workers:
        machine = probe(workers)
        _refuse_changes(like or {}, machine)
        plan = settle(plan, machine, workers, reporter)
        refuse_changed_sources(like or {}, machine)
        calibrate(machine, devices_of(plan), workers, reporter, kernel="kernel" in plan.settings.clocks)
        created = writer.create(writer.new_path(plan, _hardware(plan, machine)), plan, config, machine)
        with sole_writer(created.folder):
            Execution(created, machine, workers, reporter).run()
    return created.folder.path


def _hardware(plan: Plan, machine: Record) -> str:
    cards = (
        gpu["name"].removeprefix("NVIDIA ") for device in devices_of(plan) if (gpu := gpu_of(machine, device))
    )
    return "+".join(dict.fromkeys(cards)) or "cpu"


def _refuse_changes(stored: Record, machine: Record) -> None:
    for device in stored.get("devices", ()):
        if differences := changes(hardware_columns(stored, device), hardware_columns(machine, device)):
            raise BadInput(
                f"the run was measured on other hardware or software: {'; '.join(differences)}. "
                "Go on with it there, or start a new run here and compare the two."
            )


def resume(folder: Folder) -> None:
    reporter = Reporter()
    with sole_writer(folder), contextlib.closing(Pool()) as workers:
        run_id, stored_plan = folder.read_plan()
        stored, machine = folder.read_json(folder.machine), probe(workers)
        _refuse_changes(stored, machine)
        plan = settle(stored_plan, machine, workers, reporter)
        refuse_changed_sources(stored, machine)
        if stored_plan.groups:
            machine["devices"] = stored["devices"]
        else:  # sent to a cluster, where no shard ever started
            calibrate(machine, devices_of(plan), workers, reporter, kernel="kernel" in plan.settings.clocks)
            folder.write_json(folder.machine, machine)
            folder.write_plan(run_id, plan)
        for draft in folder.scratch.glob("*.tmp"):
            draft.unlink()
        Execution(writer.Writer(folder, run_id, plan), machine, workers, reporter).run()
