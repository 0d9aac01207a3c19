"""Hands a run's shards to a Hydra launcher, once for each partition."""

import copy
import functools
import queue
import threading
from dataclasses import replace
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.errors import InstantiationException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from gpuexp.model.errors import BadInput, Stopped
from gpuexp.model.plan import Plan
from gpuexp.plan.planning import settled
from gpuexp.plan.schedule import waves
from gpuexp.runner.locks import sole_writer
from gpuexp.runner.progress import Progress
from gpuexp.runner.shard import path_word, run_shard
from gpuexp.store import writer
from gpuexp.store.folder import Folder
from gpuexp.store.reader import open_run

_MOST_AUTOMATIC_SHARDS = 16


def create(plan: Plan, text: str, partitions: list[str]) -> dict[Path, str | None]:
    """A run for each partition, with nothing measured yet."""
    out = plan.settings.out and writer.check_free(plan.settings.out)
    targets: dict[Path, str | None] = {}
    for partition in partitions or [None]:  # type: ignore[list-item]
        settings = plan.settings
        if len(partitions) > 1:
            label = " ".join(filter(None, (settings.label, partition)))
            settings = replace(settings, label=label, out=str(out / writer.slug(partition)) if out else None)
        path = writer.new_path(replace(plan, settings=settings), partition or "cluster")
        writer.create(path, replace(plan, settings=settings), text, None)
        targets[path] = partition
    return targets


def launch(
    context: HydraContext, config: DictConfig, plan: Plan, targets: dict[Path, str | None], progress: Progress
) -> None:
    likely = plan if plan.groups else settled(plan, "cuda")
    count = min(plan.settings.shards or min(len(waves(likely)), _MOST_AUTOMATIC_SHARDS), len(likely.groups))
    results: queue.SimpleQueue[tuple[Path, Exception | None]] = queue.SimpleQueue()
    for path, partition in targets.items():
        launcher = _launcher(context, config, Folder(path), partition, progress)
        # A launcher waits for its jobs, and partitions must not wait for each other.
        threading.Thread(
            target=_wait_for, args=(launcher, Folder(path), next(iter(targets)), count, results), daemon=True
        ).start()
        progress.launching(count, partition, path)
    try:
        errors = dict(results.get() for _ in targets)
    except (KeyboardInterrupt, Stopped):
        raise Stopped(
            "stopped waiting; jobs that a cluster has accepted go on", next(iter(targets))
        ) from None
    for path, error in errors.items():
        if isinstance(error, BadInput):
            raise error
        if open_run(path).partial:
            cause = str(error).strip().partition("\n")[0] if error else "a shard ended early"
            raise Stopped(f"{cause} (the jobs' logs are in {Folder(path).scratch})", path)


def _launcher(
    context: HydraContext, config: DictConfig, folder: Folder, partition: str | None, progress: Progress
) -> Launcher:
    config = copy.deepcopy(config)
    jobs = str(folder.scratch.absolute() / "jobs")
    with open_dict(config):
        config.hydra.sweep.dir = jobs
        # A job composes its config again, from these.
        config.hydra.overrides.hydra.append("hydra.sweep.dir='{}'".format(jobs.replace("'", r"\'")))
        if partition:
            config.hydra.launcher.partition = partition
    try:
        return Plugins.instance().instantiate_launcher(
            context, functools.partial(run_shard, type(progress)), config
        )
    except InstantiationException as error:
        raise BadInput(f"hydra/launcher: {str(error).strip().splitlines()[0]}") from None


def _wait_for(
    launcher: Launcher,
    folder: Folder,
    first_run: Path,
    count: int,
    results: "queue.SimpleQueue[tuple[Path, Exception | None]]",
) -> None:
    places = [f"+shard.folder={path_word(folder.path)}", f"+shard.first_run={path_word(first_run)}"]
    try:
        with sole_writer(folder):
            for job in launcher.launch(
                [[*places, f"+shard.index={at}", f"+shard.count={count}"] for at in range(count)], 0
            ):
                _ = job.return_value  # raises what the job raised
    except Exception as error:
        results.put((folder.path, error))
    else:
        results.put((folder.path, None))
