"""One job of a cluster run: whole groups, written straight into the run's shared folder."""

import contextlib
from pathlib import Path

from omegaconf import DictConfig

from gpuexp.plan.capability import Record
from gpuexp.plan.schedule import Plan
from gpuexp.runner.execution import Execution
from gpuexp.runner.locks import writer_lock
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
from gpuexp.runner.workers import Pool
from gpuexp.store.folder import Folder
from gpuexp.store.units import read_footer
from gpuexp.store.writer import Writer, shared_files_lock


def groups_of(plan: Plan, index: int, count: int) -> set[int]:
    """Groups that take turns stay together, unless there are more shards than such waves."""
    waves = plan.waves()
    if len(waves) < count:
        return set(range(index, len(plan.groups), count))
    return {group for wave in waves[index::count] for group in wave}


def run_shard(config: DictConfig) -> None:
    """Hydra's task function. A requeued job calls it again, and it goes on where that one stopped."""
    folder, index = Folder(Path(bytes.fromhex(config.shard.folder[1:]).decode())), config.shard.index
    reporter = Reporter()
    with writer_lock(folder, f"shard{index}"), contextlib.closing(Pool()) as workers:
        machine = probe(workers)
        plan = settle(folder.read_plan()[1], machine, workers, reporter)
        calibrate(machine, devices_of(plan), workers, reporter, kernel="kernel" in plan.settings.clocks)
        with shared_files_lock(folder):
            run_id, stored_plan = folder.read_plan()
            recorded = folder.read_json(folder.machine) if stored_plan.groups else machine
            refuse_changed_sources(recorded, machine)
            shards = recorded.get("shards", {}) | {str(index): machine}
            folder.write_json(folder.machine, recorded | {"shards": shards})
            if stored_plan.groups:  # the first shard to get here decided what `auto` means
                plan = settle(stored_plan, machine, workers, reporter)
            else:
                folder.write_plan(run_id, plan)
        groups = groups_of(plan, index, config.shard.count)
        _set_aside_foreign_work(folder, plan, groups, machine)
        Execution(Writer(folder, run_id, plan), machine, workers, reporter).run(groups)


def _set_aside_foreign_work(folder: Folder, plan: Plan, groups: set[int], machine: Record) -> None:
    """A group begun on other hardware starts again, so that no point pools two kinds of machine."""
    for group, files in folder.unit_files().items():
        if group in groups and len(files) < len(plan.units_of(group)):
            here = hardware_columns(machine, plan.points[plan.groups[group][0]]["device"])
            if changes(read_footer(files[0]).machine, here):
                (aside := folder.path / "superseded").mkdir(exist_ok=True)
                with shared_files_lock(folder):
                    for file in reversed(files):
                        file.replace(aside / file.name)
