"""Checks what `gpuexp tune` was given, and runs it within its time."""

import contextlib
import math
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from gpuexp.model.errors import BadInput, Stopped
from gpuexp.model.plan import Plan
from gpuexp.model.trial import Command
from gpuexp.model.tuning import ORIGINAL, TIME_WAS_UP
from gpuexp.runner import local
from gpuexp.runner.environments import Environments
from gpuexp.runner.growing import GrowingRun
from gpuexp.runner.progress import Progress
from gpuexp.runner.sweep import plan_of
from gpuexp.runner.workers import Pool
from gpuexp.store import writer
from gpuexp.tuning.discovery import discover
from gpuexp.tuning.search import Search


def _plan(keys: Sequence[str], words: Sequence[str], progress: Progress) -> Plan:
    """The program's words go past the config, which would read their commas and dollar signs."""
    command = Command.parse(text := shlex.join(words))
    if not command.is_module and not Path(command.target).resolve().is_relative_to(Path.cwd().resolve()):
        raise BadInput(
            f"tune edits files in the working folder only. Run it from a folder that holds '{command.target[:200]}'."
        )
    plan = plan_of([*keys, "program=script.py", "processes=1"], progress)
    if len(plan.points) > 1:
        raise BadInput("tune takes one value for each key.")
    point = replace(plan.points[0].changed({"program": text}), variant=ORIGINAL)
    return replace(plan, name="tune", points=[point], variant_axes=["patch"], baselines={"variant": ORIGINAL})


@contextlib.contextmanager
def _within(seconds: float | None) -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise Stopped(TIME_WAS_UP)

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def tune(keys: Sequence[str], words: Sequence[str], progress: Progress) -> Path:
    plan = _plan(keys, words, progress)
    settings, name = plan.settings, Command.parse(shlex.join(words)).name
    deadline = time.monotonic() + (settings.max_time or math.inf)
    if settings.out:
        writer.check_free(settings.out)
    with contextlib.ExitStack() as held:
        environments = held.enter_context(contextlib.closing(Environments(plan)))
        workers = held.enter_context(contextlib.closing(Pool()))
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="gpuexp-tune-")))
        with _within(settings.max_time):
            plan, machine = local.checked(plan, None, environments, workers, progress)
            found = discover(plan, machine, environments, workers, progress, scratch)
        # The watched run has the account, so the variants are spared the tracing.
        plan = replace(
            plan, settings=replace(plan.settings, samples=found.samples, max_time=None, trace="off")
        )
        config = yaml.safe_dump({"tune": list(words), "keys": list(keys)}, width=2**30)
        growing = GrowingRun(
            writer.new_path(plan, name), plan, config, machine, environments, workers, progress
        )
        shutil.move(scratch / "watch", growing.folder.path)
        growing.trains = found.trains
        search = Search(growing, found, deadline)
        with growing.held():
            try:
                with _within(settings.max_time and max(deadline - time.monotonic(), 0.001)):
                    search.run()
            except (Stopped, KeyboardInterrupt) as stop:
                search.tuning.stopped = str(stop) or "it was interrupted"
                workers.close()
            search.finish()
    return growing.folder.path
