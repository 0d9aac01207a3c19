"""Runs each finding's point again beside its control, as a run of its own."""

from dataclasses import replace

import yaml

from gpuexp.analysis import controls
from gpuexp.analysis.arbiter import Conclusion
from gpuexp.analysis.claims import profile_of
from gpuexp.analysis.diagnosis import Diagnosis
from gpuexp.analysis.series import series_of
from gpuexp.config import overrides
from gpuexp.model.errors import BadInput
from gpuexp.model.plan import Plan
from gpuexp.model.point import Point
from gpuexp.runner import local
from gpuexp.runner.progress import Progress
from gpuexp.store.folder import Folder
from gpuexp.store.reader import open_run


def _control(point: Point, check: list[str]) -> Point:
    return point.changed({key: values[0] for key, values in overrides.parse(check).layer.grid.items()})


def confirm(
    diagnosis: Diagnosis, out: str | None, progress: Progress
) -> tuple[dict[Conclusion, controls.Tested], Folder | None]:
    """What each control has shown, and the new run's folder if any finding had a control."""
    run = diagnosis.run
    if run.is_watched:
        raise BadInput(
            "this is a record of a program, which only you can run again. Test a cause with a sweep."
        )
    if any(result.start_method == "inline" for result in run.results):
        raise BadInput(
            "this run timed a callable through gpuexp.measure, which only its own process can call."
        )
    plan = run.folder.read_plan()[1]
    by_key = {(point.id, point.device): point for point in plan.points}
    pairs = {
        found: (point, _control(point, check))
        for found in diagnosis.conclusions
        if (check := controls.control_of(found)) and (point := by_key.get(found.claim.result.key[:2]))
    }
    if not pairs:
        return {}, None
    points = list({point.key: point for pair in pairs.values() for point in pair}.values())
    settings = replace(plan.settings, out=out, label=None, precision=None, max_time=None, fail_on=())
    description = f"Control experiments for run {run.header.run_id}."
    rerun = Plan(f"{plan.name}_confirm", description, points, settings, commits=plan.commits)
    tests = [{"point_id": pair[0].id, "check": controls.control_of(found)} for found, pair in pairs.items()]
    config = yaml.safe_dump({"confirms": run.header.run_id, "controls": tests}, sort_keys=False)
    stored = open_run(local.start(rerun, config, progress, like=run.machine))
    sides = {each.result.key: controls.side_of(each, profile_of(each)) for each in series_of(stored)}
    problems = {result.key[:2]: result.reason for result in stored.results}
    tested = {}
    for found, pair in pairs.items():
        keys = [(point.id, point.device, found.claim.result.stage) for point in pair]
        problem = next(filter(None, (problems.get(key[:2]) for key in keys)), None)
        tested[found] = (
            controls.Tested(doubt=problem)
            if problem
            else controls.judge(found, *map(sides.__getitem__, keys))
        )
    return tested, stored.folder
