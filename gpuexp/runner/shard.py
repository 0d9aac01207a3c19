"""One job of a cluster run: whole groups, written straight into the run's shared folder."""

import contextlib
import os
from pathlib import Path

from omegaconf import DictConfig

from gpuexp.model.plan import Plan
from gpuexp.plan.schedule import cohorts, waves
from gpuexp.runner import sources, superseding
from gpuexp.runner.environments import Environments
from gpuexp.runner.execution import Execution
from gpuexp.runner.locks import host_lock, writer_lock
from gpuexp.runner.machine import calibrated, describe, settle, with_sources
from gpuexp.runner.progress import Progress
from gpuexp.runner.workers import Pool
from gpuexp.store.folder import Folder
from gpuexp.store.writer import Writer, shared_files_lock


def groups_of(plan: Plan, index: int, count: int) -> set[int]:
    """Groups that take turns stay together, unless there are more shards than that allows."""
    ways = [[group for cohort in wave for group in cohort] for wave in waves(plan)], cohorts(plan)
    together = next(
        (parts for parts in ways if len(parts) >= count), [[group] for group in range(len(plan.groups))]
    )
    return {group for part in together[index::count] for group in part}


def path_word(path: Path) -> str:
    """Writes a path in hexadecimal, since Hydra's grammar cannot carry every path."""
    return f"x{os.fsencode(path.absolute()).hex()}"


def _folder(word: str) -> Folder:
    return Folder(Path(os.fsdecode(bytes.fromhex(word[1:]))))


def run_shard(kind: type[Progress], config: DictConfig) -> None:
    """Hydra's task function. A requeued job calls it again, and it goes on where that one stopped."""
    folder, index = _folder(config.shard.folder), config.shard.index
    progress = kind()
    with contextlib.ExitStack() as held:
        held.enter_context(writer_lock(folder, f"shard{index}"))
        if not folder.read_plan()[1].settings.parallel:
            # Ahead of the import of torch, which would disturb a shard that is measuring.
            held.enter_context(host_lock(_folder(config.shard.first_run)))
        plan = folder.read_plan()[1]
        environments = held.enter_context(contextlib.closing(Environments(plan)))
        workers = held.enter_context(contextlib.closing(Pool()))
        machine = describe(workers, plan.points)
        plan = settle(folder.read_plan()[1], machine, progress)
        machine = with_sources(machine, plan, environments, workers)
        machine = calibrated(machine, plan.points, plan.settings, workers, progress)
        with shared_files_lock(folder):
            (run_id, stored_plan), stored = folder.read_plan(), folder.read_machine()
            if stored and stored_plan.groups:  # the first shard to get here decided what `auto` means
                sources.refuse_changes(stored, machine)
                plan = settle(stored_plan, machine, progress)
            else:
                folder.write_machine(machine)
                folder.write_plan(run_id, plan)
            folder.add_shard(index, machine)
        groups = groups_of(plan, index, config.shard.count)
        superseding.set_aside_begun_groups(folder, plan, groups, machine)
        Execution(Writer(folder, run_id, plan), machine, environments, workers, progress).run(groups)
