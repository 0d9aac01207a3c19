"""Runs each finding's point again beside its control, as a run of its own."""

import dataclasses
from dataclasses import replace
from pathlib import Path

import yaml

from gpuexp.analysis import controls
from gpuexp.analysis.findings import Claim, Finding
from gpuexp.analysis.series import Series
from gpuexp.analysis.stats import Floats
from gpuexp.analysis.survey import Key, key_of, survey
from gpuexp.errors import BadInput
from gpuexp.plan import overrides
from gpuexp.plan.point import Point
from gpuexp.plan.schedule import Plan
from gpuexp.runner import local
from gpuexp.store.reader import StoredRun, open_run


def _control(point: Point, check: list[str]) -> Point:
    changes = {key: values[0] for key, values in overrides.parse(check).layer.grid.items()}
    return replace(point, values=point.values | changes, implied=tuple(set(point.implied) - set(changes)))


def confirm(run: StoredRun, out: str | None = None) -> tuple[list[Finding], Path | None]:
    """The findings with their verdicts, and the new run's folder if any finding had a control."""
    findings, plan = survey(run).findings, run.folder.read_plan()[1]
    if any(row["start_method"] == "inline" for row in run.rows):
        raise BadInput(
            "this run timed a callable through gpuexp.measure, which only its own process can call."
        )
    by_key = {(point.id, point["device"]): point for point in plan.points}
    pairs = {
        at: (point, _control(point, finding.check))
        for at, finding in enumerate(findings)
        if finding.check and (point := by_key.get((finding.point_id, finding.device)))
    }
    if not pairs:
        return findings, None
    points = list({point.key: point for pair in pairs.values() for point in pair}.values())
    settings = replace(plan.settings, out=out, label=None)
    rerun = Plan(
        f"{plan.name}_confirm", f"Control experiments for run {run.header['run_id']}.", points, settings
    )
    tests = [{"point_id": pair[0].id, "check": findings[at].check} for at, pair in pairs.items()]
    config = yaml.safe_dump({"confirms": run.header["run_id"], "controls": tests}, sort_keys=False)
    stored = open_run(local.start(rerun, config, like=run.machine))

    sides = _sides(stored)
    medians = {key_of(row): row["wall_median_ns"] for row in run.rows}
    problems = {
        (row["point_id"], row["device"]): row["reason"] for row in stored.rows if row["status"] != "ok"
    }
    for at, pair in pairs.items():
        keys = [(point.id, point["device"], findings[at].stage) for point in pair]
        if problem := next((problems[key[:2]] for key in keys if key[:2] in problems), None):
            findings[at] = replace(findings[at], effect=f"The control could not run: {problem}")
        else:
            findings[at] = controls.judge(findings[at], medians[keys[0]], sides[keys[0]], sides[keys[1]])
    stored.folder.write_json(stored.folder.findings, [dataclasses.asdict(finding) for finding in findings])
    return findings, stored.folder.path


def _sides(run: StoredRun) -> dict[Key, controls.Side]:
    measured: dict[Key, tuple[dict[str, Floats], int]] = {}

    def visit(series: Series, spikes: list[Claim]) -> None:
        measured[key_of(series.point)] = controls.measures_of(series, spikes), len(series.wall)

    found: dict[Key, list[Finding]] = {}
    for finding in survey(run, visit).findings:
        found.setdefault(key_of(vars(finding)), []).append(finding)
    return {
        key: controls.Side(measures, found.get(key, []), calls) for key, (measures, calls) in measured.items()
    }
