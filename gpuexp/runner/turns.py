"""Lock-step: workers that are alive together, and take their rounds in turn while the others are suspended."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

import psutil

from gpuexp.model.axes import INPUT_AXES
from gpuexp.model.tasks import Hung, Measure, TraceCalls
from gpuexp.model.turns import CONTEXT_BYTES, Go, Memory, Pace, Paused, evened
from gpuexp.runner.interpreter import Interpreter, Reply, Watch
from gpuexp.runner.spec import WorkerSpec
from gpuexp.runner.workers import Pool

# Another worker starts only if this many times the largest one's memory is free.
_MEMORY_FACTOR = 1.25
# A worker is stuck if it does nothing for this long, plus _PATIENCE_TURNS times the longest turn so far.
_PATIENCE_S, _PATIENCE_TURNS = 3, 2


@dataclass(frozen=True, eq=False)
class Job:
    spec: WorkerSpec
    task: Measure
    watch: Watch


def _longest_pause_s(task: Measure | TraceCalls) -> float:
    return max((point.gap_s + point.backlog_s for point in task.points.values()), default=0)


def timeout_of(task: Measure | TraceCalls) -> float:
    """A task's timeout in seconds, with room for the pauses that its points ask for."""
    return task.settings.timeout + _longest_pause_s(task)


def _fits_another(workers: list[Memory], limit_bytes: int) -> bool:
    """Whether one more worker, as large as the largest so far, fits in CPU and GPU memory."""
    if not workers:
        return True
    last, held = workers[-1], [each.host_bytes for each in workers]
    if last.device_free_bytes is not None and last.device_free_bytes <= last.device_bytes + CONTEXT_BYTES:
        return False
    # In a container, the machine's free memory says nothing of the limit.
    return min(psutil.virtual_memory().available, limit_bytes - sum(held)) > _MEMORY_FACTOR * max(held)


class _Stuck(Exception):
    """The worker whose turn it is makes no progress, probably because a suspended one holds a lock that it needs."""


def in_turns(pool: Pool, jobs: list[Job], memory_bytes: int) -> dict[Job, Reply] | None:
    """The replies of as many jobs as fit in memory together, which is at least one. They start in this order.

    Returns None if a worker got stuck behind a suspended one. The jobs then have to run one after another.
    """
    first = jobs[0].task
    shuffler = random.Random(f"{first.settings.seed} {first.process}")
    replies: dict[Job, Reply] = {}
    waiting: dict[Job, tuple[Interpreter, Paused]] = {}
    longest_s = 0.0

    def turn(job: Job, worker: Interpreter, message: Measure | Go) -> None:
        nonlocal longest_s
        has_others, begun = bool(waiting.keys() - {job}), time.monotonic()
        patience_s = _PATIENCE_S + _PATIENCE_TURNS * longest_s + _longest_pause_s(job.task)

        def watch(fraction: float) -> None:
            job.watch(fraction)
            if has_others and worker.idle_s() > patience_s:
                raise _Stuck

        worker.release()
        reply = worker.ask(message, timeout_of(job.task), watch)
        pool.check_open()
        longest_s = max(longest_s, time.monotonic() - begun)
        if isinstance(reply.value, Hung) and has_others:
            raise _Stuck
        if isinstance(reply.value, Paused):
            worker.hold()
            waiting[job] = worker, reply.value
            job.watch(worker.progress)
        else:
            worker.close()
            waiting.pop(job, None)
            replies[job] = reply

    with contextlib.ExitStack() as alive, contextlib.suppress(_Stuck):
        for job in jobs:
            if not _fits_another([paused.memory for _, paused in waiting.values()], memory_bytes):
                break
            turn(job, alive.enter_context(pool.worker(job.spec)), replace(job.task, in_turns=True))
        go = _paced_alike({job: paused for job, (_, paused) in waiting.items()})
        cpu = None
        while waiting:
            for job in shuffler.sample(list(waiting), len(waiting)):
                turn(job, waiting[job][0], replace(go, cpu=cpu))
                cpu = waiting[job][1].cpu if job in waiting else cpu
            go = Go()
        return replies
    return None


def _paced_alike(waiting: dict[Job, Paused]) -> Go:
    """Evens out the paces of points that have equal inputs, across the workers."""
    alike: dict[Hashable, dict[int, Pace]] = defaultdict(dict)
    for job, paused in waiting.items():
        for index, pace in paused.paces.items():
            alike[tuple(job.task.points[index][name] for name in INPUT_AXES)][index] = pace
    return Go({index: pace for paces in alike.values() for index, pace in evened(paces).items()})
