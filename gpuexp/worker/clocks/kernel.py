"""`kernel_ns` and the kernels by name. The profiler slows a process for good, so this has one to itself."""

import functools
from collections import defaultdict
from typing import Any

from gpuexp.model.outcome import Kernel
from gpuexp.model.reasons import INCOMPLETE_TRACE, NO_PROFILER
from gpuexp.model.samples import FIRST, NULL, STEADY, WARMUP, Sample
from gpuexp.model.tasks import Calls, Measure
from gpuexp.trace.events import Activity
from gpuexp.worker.backends.backend import Backend, Call
from gpuexp.worker.clocks import pacing
from gpuexp.worker.clocks.clock import Clock
from gpuexp.worker.clocks.sampler import Sampler
from gpuexp.worker.subject.subject import Subject
from gpuexp.worker.trace import profiler

_CALLS = 20
_WARM_UP_CALLS = 3


class KernelClock(Clock):
    """Traces some calls of each subject, and sums what each one launched."""

    rounds = 1

    def __init__(self, sampler: Sampler, task: Measure) -> None:
        super().__init__(sampler, task)
        self._profiler = profiler.Profiler(self.backend)

    def prepare(self, block: Calls) -> None:
        self._block, self._marks = block, 0

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        self.approach(subject, stage, cells, row)
        value = profiler.marked(self.backend, self._marks, subject.calls[stage])
        if subject.closing_sync:
            self.backend.drain()
        self._marks += 1
        return value

    def take_turn(self, subject: Subject, turn: int, round_index: int) -> None:
        warmup = self.task.settings.warmup
        self.backend.start()
        # The first calls may compile or tune, which would flood the profiler.
        self.sampler.take(subject, self, 1, FIRST)
        self.sampler.take(subject, self, _WARM_UP_CALLS if warmup is None else warmup, WARMUP)
        self.load_the_card(subject, round_index)
        if calls := min(pacing.all_wall_calls(subject, self.task), max(_CALLS, subject.point.burst)):
            self._trace(subject, calls, round_index)

    def _trace(self, subject: Subject, calls: int, round_index: int) -> None:
        take = functools.partial(self.sampler.take, subject, self, calls, STEADY, round_index)
        for trace in self._profiler.tries(take):
            if trace:
                self._store(subject, trace.activities_by_mark())
                return
            # The calls were made, so they keep their rows.
            self._block[:, :, Sample.phase], self._block[:, :, Sample.position] = WARMUP, NULL
        subject.go_without("kernel", INCOMPLETE_TRACE if self._profiler.has_seen_device else NO_PROFILER)

    def _store(self, subject: Subject, by_mark: dict[int, list[Activity]]) -> None:
        for stage, name in enumerate(subject.stage_names):
            per_call = [
                by_mark.get(call * len(subject.calls) + stage, []) for call in range(len(self._block))
            ]
            self._block[:, stage, Sample.kernel_ns] = [round(_time_ns(each)) for each in per_call]
            subject.outcome.kernels += _by_name(name, per_call)

    @staticmethod
    def least_call(backend: Backend) -> Call:
        return lambda: backend.queue_spin(0)


def _time_ns(activities: list[Activity]) -> float:
    return 1000 * sum(each.duration_us for each in activities)


def _by_name(stage: str, per_call: list[list[Activity]]) -> list[Kernel]:
    named = defaultdict(list)
    for activity in (activity for call in per_call for activity in call):
        named[activity.name, activity.kind].append(activity)
    calls = len(per_call)
    return [
        Kernel(
            stage,
            name,
            kind,
            count=len(same) / calls,
            time_ns=_time_ns(same) / calls,
            bytes=None if kind == "kernel" else sum(each.bytes for each in same) / calls,
        )
        for (name, kind), same in named.items()
    ]
