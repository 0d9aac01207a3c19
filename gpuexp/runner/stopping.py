"""`precision` and `max_time`: adds processes for the points whose intervals are still too wide."""

import time
from collections.abc import Callable, Container

from gpuexp.analysis.compare import gate
from gpuexp.model.plan import Piece
from gpuexp.plan import schedule
from gpuexp.runner.progress import Progress
from gpuexp.store.folder import process_of
from gpuexp.store.reader import open_run
from gpuexp.store.writer import Writer

# One process of some groups, each with the places of the points that it is to measure, or None for all.
Step = dict[Piece, list[int] | None]
# Without `max_time`, measuring ends after this long, or after so many times what the planned processes took.
_LEAST_S, _FACTOR = 45, 4
_MOST_PROCESSES = 999


def measure_until_known(
    writer: Writer, groups: Container[int], begun: float, measure: Callable[[Step], None], progress: Progress
) -> None:
    plan, folder = writer.plan, writer.folder
    own = set(filter(groups.__contains__, range(len(plan.groups)))) - folder.settled_groups()
    planned_s = time.monotonic() - begun
    deadline = begun + (plan.settings.max_time or max(_LEAST_S, _FACTOR * planned_s))
    companies = [
        mine for company in schedule.companies(plan) if (mine := [each for each in company if each in own])
    ]
    places = {(point.id, point.device): index for index, point in enumerate(plan.points)}
    took_s = dict.fromkeys(
        range(len(companies)), planned_s / plan.settings.processes / max(1, len(companies))
    )
    is_on = bool(companies)
    while is_on:
        run, is_on = open_run(folder.path), False
        more = {places[key]: count for key, count in gate.processes_to_add(run).items()}
        numbers = [1 + max(process_of(run.files[group][-1]) for group in company) for company in companies]
        if more:
            progress.adding_processes(len(more))
        # Company by company for each process, so that all have gained some when the time is up.
        for turn in range(max(more.values(), default=0)):
            for at, company in enumerate(companies):
                step: Step = {
                    Piece(group, numbers[at] + turn): wanted
                    for group in company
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
