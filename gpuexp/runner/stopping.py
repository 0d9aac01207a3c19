"""`precision` and `max_time`: adds processes for the points whose intervals are still too wide."""

import time
from collections.abc import Callable, Container

from gpuexp.analysis.compare import gate
from gpuexp.model.plan import Trial
from gpuexp.plan import schedule
from gpuexp.runner.progress import Progress
from gpuexp.store.folder import process_of
from gpuexp.store.reader import open_run
from gpuexp.store.writer import Writer

# One process of some groups, each with the places of the points that it is to measure, or None for all.
Step = dict[Trial, list[int] | None]
# Without `max_time`, measuring ends after this long, or after this many times what the planned processes took.
_LEAST_S, _FACTOR = 45, 4
_MOST_PROCESSES = 999


def measure_until_known(
    writer: Writer, groups: Container[int], begun: float, measure: Callable[[Step], None], progress: Progress
) -> None:
    plan, folder = writer.plan, writer.folder
    own = set(filter(groups.__contains__, range(len(plan.groups)))) - folder.settled_groups()
    planned_s = time.monotonic() - begun
    deadline = begun + (plan.settings.max_time or max(_LEAST_S, _FACTOR * planned_s))
    cohorts = [
        mine for cohort in schedule.cohorts(plan) if (mine := [each for each in cohort if each in own])
    ]
    places = {(point.id, point.device): index for index, point in enumerate(plan.points)}
    took_s = dict.fromkeys(range(len(cohorts)), planned_s / plan.settings.processes / max(1, len(cohorts)))
    is_on = bool(cohorts)
    while is_on:
        run, is_on = open_run(folder.path), False
        more = {places[key]: count for key, count in gate.processes_to_add(run).items()}
        numbers = [1 + max(process_of(run.files[group][-1]) for group in cohort) for cohort in cohorts]
        if more:
            progress.adding_processes(len(more))
        # Cohort by cohort for each process, so that all have gained some when the time is up.
        for turn in range(max(more.values(), default=0)):
            for at, cohort in enumerate(cohorts):
                step: Step = {
                    Trial(group, numbers[at] + turn): wanted
                    for group in cohort
                    if (wanted := [index for index in plan.groups[group] if more.get(index, 0) > turn])
                }
                if (
                    step
                    and (now := time.monotonic()) + took_s[at] < deadline
                    and numbers[at] + turn < _MOST_PROCESSES
                ):
                    measure(step)
                    took_s[at], is_on = time.monotonic() - now, True
    writer.settle(own)
