"""points.parquet and kernels.parquet, which follow from the plan and the files in samples/."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pyarrow as pa

from gpuexp.analysis import stats
from gpuexp.plan.axes import AXES, FAMILIES
from gpuexp.plan.point import Point
from gpuexp.plan.schedule import Plan
from gpuexp.runner.tasks import Outcome
from gpuexp.store import schema
from gpuexp.store.columns import CLOCKS, FIRST, NOT_A_GPU, OTHER_STREAM, STEADY
from gpuexp.store.units import GroupRows, Rows
from gpuexp.system.privacy import without_home

Row = dict[str, Any]


class Tables:
    """Remembers each group's rows, so that rewriting the tables during a sweep reads only what is new."""

    def __init__(self, run_id: str, plan: Plan) -> None:
        self._run_id, self._plan = run_id, plan
        self._groups: dict[int, tuple[list[Path], list[int], pa.Table, pa.Table]] = {}

    def build(self, files: dict[int, list[Path]]) -> tuple[pa.Table, pa.Table]:
        for group, group_files in files.items():
            if group not in self._groups or self._groups[group][0] != group_files:
                self._groups[group] = (group_files, *self._summarize(group, GroupRows(group_files)))
        parts = [self._groups[group] for group in files]
        points = pa.concat_tables([schema.POINTS.empty_table(), *(part[2] for part in parts)])
        kernels = pa.concat_tables([schema.KERNELS.empty_table(), *(part[3] for part in parts)])
        places = np.array([index for part in parts for index in part[1]], dtype=np.int64)
        return points.take(np.argsort(places, kind="stable")), kernels

    def _summarize(self, group: int, samples: GroupRows) -> tuple[list[int], pa.Table, pa.Table]:
        places, points, kernels = [], [], []
        machine = samples.footers[0].machine
        for index in self._plan.groups[group]:
            point = self._plan.points[index]
            outcomes = [footer.outcomes[index] for footer in samples.footers if index in footer.outcomes]
            declared = declared_row(self._run_id, self._plan, point) | machine | {"group": group}
            for stage in max((outcome.stages for outcome in outcomes), key=lambda stages: stages != [""]):
                row = declared | {"stage": stage} | _status(outcomes)
                if row["status"] == "ok":
                    row["processes"] = min(len(outcomes), self._plan.settings.processes)
                    row |= _times(samples.of(point.id, stage))
                    loops_ns = [outcome.host_loop_ns for outcome in outcomes if outcome.host_loop_ns]
                    row["host_loop_ns"] = geometric_mean(loops_ns) if loops_ns else None
                    row |= _work(row, outcomes[0], machine) | _device_time(row, outcomes)
                    kernels += _kernels(row, outcomes)
                places.append(index)
                points.append(row)
        return (
            places,
            pa.Table.from_pylist(points, schema.POINTS),
            pa.Table.from_pylist(kernels, schema.KERNELS),
        )


def declared_row(run_id: str, plan: Plan, point: Point) -> Row:
    row = {axis.column: point[name] for name, axis in AXES.items()}
    row |= {family: json.dumps(point.family(family), ensure_ascii=False) for family in FAMILIES}
    row |= {"run_id": run_id, "point_id": point.id, "sweep": plan.name, "label": plan.settings.label}
    row |= {
        "variant": point.variant,
        "stage": "",
        "isolation": "point" if plan.is_isolated(point) else "shared",
    }
    return {name: without_home(value) if isinstance(value, str) else value for name, value in row.items()}


def _status(outcomes: list[Outcome]) -> Row:
    worst = next((outcome for outcome in outcomes if outcome.status != "ok"), outcomes[0])
    return {"status": worst.status, "reason": worst.reason, "n": 0, "processes": 0}


def _times(rows: Rows) -> Row:
    phase, process = rows["phase"], rows["process"]
    first = stats.known(rows["wall_ns"][phase == FIRST])
    times: Row = {"first_ns": stats.median(first) if len(first) else None, "n": 0}
    for clock in CLOCKS:
        values = rows[f"{clock}_ns"]
        taken = (phase == STEADY) & ~np.isnan(values)
        values = values[taken]
        times |= stats.summarize(clock, values, process[taken])
        times["n"] = times["n"] or len(values)
        if clock == "wall" and len(values):
            times |= {"wall_p99_ns": float(np.percentile(values, 99)), "wall_max_ns": float(values.max())}
    return times


def _work(row: Row, outcome: Outcome, machine: Row) -> Row:
    work: Row = {
        "strides": outcome.strides and json.dumps(outcome.strides),
        "process_state": outcome.process_state,
    }
    if row["stage"] not in ("", "total"):
        return work
    work |= {
        name: getattr(outcome, name) for name in ("bytes", "flops", "path", "max_abs_error", "max_rel_error")
    }
    work["ceiling_gbps"] = machine["ceilings_gbps"].get(outcome.path)
    # Without a closing sync the clock stops before the work does, and a rate would be fiction.
    if (wall := row.get("wall_median_ns")) and (row["device"] == "cpu" or row["sync"] in ("both", "after")):
        work["gbps"] = outcome.bytes and outcome.bytes / wall
        work["tflops"] = outcome.flops and outcome.flops / wall / 1000
    return work


def _device_time(row: Row, outcomes: list[Outcome]) -> Row:
    """A reason that any process found voids the clock: the calls that it did time are a biased few."""
    if row["device"] == "cpu":
        return {"device_reason": NOT_A_GPU, "kernel_reason": NOT_A_GPU}
    found = (
        reason
        for o in outcomes
        for stage, reason in o.device_reasons.items()
        if row["stage"] in (stage, "total")
    )
    reasons = {
        "device": next(found, None) or (OTHER_STREAM if _waits_for_unseen_work(row, outcomes[0]) else None),
        "kernel": next((outcome.kernel_reason for outcome in outcomes if outcome.kernel_reason), None),
    }
    voided: Row = {}
    for clock, reason in reasons.items():
        if reason:
            voided |= {name: None for name in row if name.startswith(f"{clock}_") and "floor" not in name}
        voided[f"{clock}_reason"] = reason or (
            None if row.get(f"{clock}_median_ns") is not None else "not taken"
        )
    if voided["device_reason"] is None:
        voided["device_stream"] = "quickest" if all(each.on_quickest_stream for each in outcomes) else "own"
    return voided


def _waits_for_unseen_work(row: Row, outcome: Outcome) -> bool:
    """On a driver with no events over every stream: the closing sync waits far longer than the events saw."""
    if outcome.saw_every_stream or row["sync"] != "both" or row["backlog_s"] or row["gap_s"]:
        return False
    wall, call, device = (row.get(f"{clock}_median_ns") for clock in ("wall", "call", "device"))
    return bool(wall and call and device is not None and wall - call > 1.5 * device + 50_000)


def _kernels(row: Row, outcomes: list[Outcome]) -> list[Row]:
    profiled = [outcome for outcome in outcomes if outcome.kernels]
    sums: dict[tuple[str, str], Row] = defaultdict(lambda: defaultdict(float))
    for kernel in (
        kernel for outcome in profiled for kernel in outcome.kernels if kernel["stage"] == row["stage"]
    ):
        for name in ("count", "time_ns", "bytes"):
            if kernel[name] is not None:
                sums[kernel["name"], kernel["kind"]][name] += kernel[name]
    keys = {name: row[name] for name in ("run_id", "point_id", "device", "stage")}
    return [
        keys
        | {"name": name, "kind": kind}
        | {field: total / len(profiled) for field, total in totals.items()}
        for (name, kind), totals in sums.items()
    ]
