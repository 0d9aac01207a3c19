"""Watches the program once, in its sandbox, and gathers what the edits are chosen by."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from gpuexp.analysis.symptoms.costs import Step
from gpuexp.edits.evidence import Evidence
from gpuexp.edits.source import Project
from gpuexp.model.errors import ProgramFailed
from gpuexp.model.machine import Machine
from gpuexp.model.plan import Plan
from gpuexp.model.trial import LONG_TRIAL_S, Command, steady_steps
from gpuexp.model.tuning import ORIGINAL, Lead, Tuning
from gpuexp.reporting import ranking
from gpuexp.reporting.survey import Survey, survey
from gpuexp.runner.environments import Environments
from gpuexp.runner.growing import GrowingRun
from gpuexp.runner.progress import Progress
from gpuexp.runner.workers import Workers
from gpuexp.store.reader import open_run
from gpuexp.store.watched import building

# It is watched for this long, and at most for this share of `max_time`, to meet what comes only now and then.
_WATCH_S, _WATCH_SHARE = 12, 0.15
# Slow steps that take this share of the time are worth longer trials.
_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Discovery:
    project: Project
    evidence: Evidence
    tuning: Tuning
    step_ns: float
    # The steps of each trial, where a short one would miss costs that come now and then.
    samples: int | None
    trains: bool


def _lead(found: Survey, step: Step | None) -> Lead | None:
    """In a library's loop, the module or the function says more than the user's one line."""
    for group in ranking.grouped(found):
        first = group[0][1]
        where = first.module or first.via if step and first.where == step.outer_line else first.where
        if (
            where
            and first.rank not in ("start", "remark")
            and first.symptom != "first_call"
            and first.cause != "unexplained"
        ):
            share = ranking.share_of(found, sum(each.lost_ns for _, each in group), first)
            evidence = " ".join(ranking.described(found, group)[:2]).strip()
            return Lead(where, first.cause, share, evidence, first.advice)
    return None


def _main_file(command: Command, names: list[str]) -> str | None:
    if not command.is_module:
        return command.target
    stem = command.target.replace(".", "/")
    return next(
        (each for each in names if f"/{each}".endswith((f"/{stem}.py", f"/{stem}/__main__.py"))), None
    )


def _has_rare_costs(found: Survey) -> bool:
    return any(
        each.symptom == "spikes" and ranking.share_of(found, each.lost_ns, each) > _RARE_SHARE
        for each in found.findings
    )


def discover(
    plan: Plan,
    machine: Machine,
    environments: Environments,
    workers: Workers,
    progress: Progress,
    scratch: Path,
) -> Discovery:
    """Leaves the watched run in `scratch`/watch."""
    point, watch_s = plan.points[0], min(_WATCH_S, _WATCH_SHARE * (plan.settings.max_time or math.inf))
    watching = replace(plan, settings=replace(plan.settings, budget=watch_s, max_time=None, steps=None))
    command = Command.parse(str(point.program))
    growing = GrowingRun(scratch / "trial", watching, "", machine, environments, workers, progress)
    run = growing.measure([ORIGINAL], f"watching {command.name}", scratch / "watch")
    if (result := run.results[0]).reason:
        raise ProgramFailed(f"{result.reason.text}.")
    building.close(scratch / "watch")
    found, facts = survey(open_run(scratch / "watch")), run.outcomes_of(result)[0].trial
    assert facts
    whole, figures = found.run.measured[-1], found.figures
    step, total_ns = found.step(whole), figures.total_ns[whole.stage] or result.wall_ns
    budget_s = LONG_TRIAL_S if _has_rare_costs(found) else None
    count = plan.settings.steps or steady_steps(result.wall_ns / 1e9, budget_s, facts.epoch_batches)
    gpu, host = machine.gpu(point.device), machine.host
    evidence = Evidence(
        frozenset(each.cause for each in found.findings if each.rank != "start"),
        figures.program.switches,
        step.account.steady if step else [],
        {stage: each / total_ns for stage, each in figures.total_ns.items()},
        [each for each in facts.calls if each.step <= count],
        [each for each in facts.loaders if each.step <= count],
        [each for each in facts.lines if each.step <= count],
        gpu.capability if gpu and whole.point.on_gpu else None,
        min(host.cpus, math.ceil(host.cpu_quota_cores or host.cpus)),
        facts.input_shapes > 2 + figures.steps / 50,
        facts.has_ended,
    )
    tuning = Tuning(str(point.program), facts.all_steps, lead=_lead(found, step), warning=result.warning)
    main = _main_file(command, facts.files)
    project = Project({*facts.files, *filter(None, [main])}, main)
    return Discovery(
        project,
        evidence,
        tuning,
        result.wall_ns,
        count if budget_s and not plan.settings.steps else None,
        facts.has_trained,
    )
