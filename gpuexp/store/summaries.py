"""points.parquet and kernels.parquet, which follow from the plan and the files in samples/."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pyarrow as pa

from gpuexp.model import work
from gpuexp.model.account import Traced, Work
from gpuexp.model.machine import Calibration
from gpuexp.model.outcome import Kernel, Outcome
from gpuexp.model.plan import Plan
from gpuexp.model.point import Point
from gpuexp.model.reasons import NOT_TAKEN, ON_THE_CPU, OTHER_STREAM, Reason
from gpuexp.model.result import ABOVE_CEILING, TAIL_CALLS, Result, Timing
from gpuexp.model.samples import CLOCK_COLUMNS, CLOCKS, FIRST, STEADY, Sample
from gpuexp.model.settings import Settings
from gpuexp.model.sink import Origin
from gpuexp.store import accounts, results, schema, stats
from gpuexp.store.folder import Folder
from gpuexp.store.samples import GroupSamples, Samples

# On a driver with no events over every stream, a closing sync that waits this much longer than the events saw
# shows work on another stream.
_UNSEEN_FACTOR, _UNSEEN_NS = 1.5, 50_000


@dataclass(frozen=True)
class _GroupTables:
    files: list[Path]
    is_traced: bool
    # For each row of `points`, its point's place in the plan.
    places: list[int]
    points: pa.Table
    kernels: pa.Table


class Summaries:
    """Remembers each group's rows, so that rewriting the tables during a sweep reads only what is new."""

    def __init__(self, folder: Folder, run_id: str, plan: Plan) -> None:
        self._folder, self._run_id, self._plan = folder, run_id, plan
        self._groups: dict[int, _GroupTables] = {}

    def build(self, files: dict[int, list[Path]]) -> tuple[pa.Table, pa.Table]:
        for group, own in files.items():
            known, account = self._groups.get(group), self._folder.account_file(group)
            if not known or (known.files, known.is_traced) != (own, account.exists()):
                self._groups[group] = self._summarize(group, GroupSamples(own), accounts.read_traced(account))
        parts = [self._groups[group] for group in files]
        points = pa.concat_tables([schema.POINTS.empty_table(), *(part.points for part in parts)])
        kernels = pa.concat_tables([schema.KERNELS.empty_table(), *(part.kernels for part in parts)])
        places = np.array([index for part in parts for index in part.places], dtype=np.int64)
        return points.take(np.argsort(places, kind="stable")), kernels

    def _summarize(self, group: int, samples: GroupSamples, traced: dict[str, Traced]) -> _GroupTables:
        places, found, kernels = [], [], []
        origin = samples.footers[0].origin
        profiled = {trial.process for trial in self._plan.trials_of(group) if trial.profiled}
        origins, provenance = [footer.origin for footer in samples.footers], origin.provenance
        in_turns = (
            False
            if any(each.is_crowded for each in origins)
            else any(each.cohort for each in origins) or None
        )
        for index in self._plan.groups[group]:
            point = self._plan.points[index]
            by_process, own_trace = samples.outcomes(index), traced.get(point.id, Traced())
            # The profiled ones last.
            outcomes = [by_process[at] for at in sorted(by_process, key=profiled.__contains__)]
            worst = next((outcome for outcome in outcomes if outcome.status != "ok"), outcomes[0])
            for stage in max((outcome.stages for outcome in outcomes), key=lambda stages: stages != [""]):
                result = replace(
                    planned(self._run_id, self._plan, point),
                    stage=stage,
                    group=group,
                    status=worst.status,
                    reason=worst.reason,
                    hardware=origin.hardware,
                    start_method=origin.start_method,
                    in_turns=in_turns,
                    packages=json.dumps(provenance.packages) if provenance else None,
                    imported_from=json.dumps(provenance.imported_from) if provenance else None,
                )
                # In a search for the best size, that is an answer.
                is_a_size = point.items or (point.program and point.family("args"))
                if is_a_size and worst.reason and worst.reason.code == "out_of_memory":
                    result = replace(
                        result, status="skipped", reason=Reason("out_of_memory", "it does not fit in memory")
                    )
                if result.status == "ok":
                    result = replace(result, processes=len(by_process.keys() - profiled))
                    own = samples.of(point.id, stage)
                    result = _with_tail(_with_times(result, own, outcomes, self._plan.settings), own)
                    result = _with_work(result, outcomes, origin)
                    result = _with_bound(_with_trace(result, own_trace), own_trace.work, origin)
                    result = _with_items(_with_memory(result, outcomes), outcomes)
                    keys = {"run_id": self._run_id, "point_id": point.id, "device": point.device}
                    kernels += [keys | vars(kernel) for kernel in _kernels(stage, outcomes)]
                places.append(index)
                found.append(result)
        return _GroupTables(
            samples.files,
            bool(traced),
            places,
            results.to_table(found),
            pa.Table.from_pylist(kernels, schema.KERNELS),
        )


def planned(run_id: str, plan: Plan, point: Point) -> Result:
    isolation = "point" if plan.is_isolated(point) else "shared"
    return Result(
        point,
        run_id=run_id,
        point_id=point.id,
        sweep=plan.name,
        label=plan.settings.label,
        isolation=isolation,
        commit=plan.commits.get(point.rev or ""),
    )


def _with_times(result: Result, samples: Samples, outcomes: list[Outcome], settings: Settings) -> Result:
    phase, times, steady = samples[Sample.phase], {}, {}
    for clock, column in CLOCK_COLUMNS.items():
        taken = (phase == STEADY) & ~np.isnan(samples[column])
        steady[clock] = samples[column][taken]
        if reason := _reason(result, clock, outcomes) or (None if taken.any() else NOT_TAKEN):
            times[clock] = Timing(reason=reason)
        else:
            values, units = steady[clock], samples[Sample.process][taken]
            if result.is_program:  # a cost that recurs counts by its share
                runs = stats.runs_of(units)
                values, units = np.array([values[run].mean() for run in runs]), np.arange(len(runs)) * 1.0
            elif result.is_watched:
                values = values[np.argsort(samples[Sample.seq][taken], kind="stable")]
                units = np.arange(len(values)) * replace(result, n=len(values)).units // len(values) * 1.0
            times[clock] = stats.summarize(
                values,
                units,
                None if result.is_program else result.hardware.tick_ns.get(clock),
                is_adaptive=settings.is_adaptive,
            )
    if _waits_for_unseen_work(result.point, times, outcomes[0]):
        times["device"] = Timing(reason=OTHER_STREAM)
    first, wall = stats.known(samples[Sample.wall_ns][phase == FIRST]), steady["wall"]
    streams = {outcome.device_stream for outcome in outcomes[: result.processes]}
    return replace(
        result,
        times=times,
        n=next((len(values) for values in steady.values() if len(values)), 0),
        first_ns=stats.median(first) if len(first) else None,
        wall_p99_ns=float(np.percentile(wall, 99)) if len(wall) else None,
        wall_max_ns=float(wall.max()) if len(wall) else None,
        device_stream=None if times["device"].reason else streams.pop() if len(streams) == 1 else "own",
    )


def _reason(result: Result, clock: str, outcomes: list[Outcome]) -> Reason | None:
    """A reason that any process found voids the clock: the calls that it did time are a biased few."""
    if CLOCKS[clock].needs_gpu and not result.point.on_gpu:
        return ON_THE_CPU
    found = (each for outcome in outcomes for each in outcome.untimed.get(clock, {}).items())
    return next((reason for stage, reason in found if result.stage in (stage, "total")), None)


def _waits_for_unseen_work(point: Point, times: dict[str, Timing], outcome: Outcome) -> bool:
    if outcome.saw_every_stream or point.sync != "both" or point.backlog_s or point.gap_s:
        return False
    wall, call, device = (times[clock].median_ns for clock in ("wall", "call", "device"))
    return bool(wall and call and device is not None and wall - call > _UNSEEN_FACTOR * device + _UNSEEN_NS)


def _with_work(result: Result, outcomes: list[Outcome], origin: Origin) -> Result:
    first = outcomes[0]
    loops_ns = [outcome.host_loop_ns for outcome in outcomes if outcome.host_loop_ns]
    result = replace(
        result,
        strides=json.dumps(first.strides) if first.strides else None,
        process_state=first.process_state,
        warning=first.warning,
        host_loop_ns=geometric_mean(loops_ns) if loops_ns else None,
    )
    if result.stage not in ("", "total"):
        return result
    result = _with_rates(result, first.bytes, first.flops)
    return replace(
        result,
        path=first.path,
        max_abs_error=first.max_abs_error,
        max_rel_error=first.max_rel_error,
        misses_reference=first.misses_reference,
        nan_share=first.nan_share,
        ceiling_gbps=_ceiling_gbps(result.point, first, result.gbps, origin),
    )


def _with_trace(result: Result, traced: Traced) -> Result:
    if traced.reason:
        return replace(result, trace_reason=traced.reason.text, trace_reason_code=traced.reason.code)
    return replace(result, peak_bytes=traced.peak_bytes.get(result.stage))


def _log_spread(values: list[float]) -> float | None:
    return float(np.log(np.maximum(values, 1)).std(ddof=1)) if len(values) > 1 else None


def _with_memory(result: Result, outcomes: list[Outcome]) -> Result:
    if any(each.replays_graph for each in outcomes):
        return replace(result, peak_bytes=None)
    peaks: list[float] = [
        each.peak_bytes for each in outcomes if each.peak_bytes is not None and result.is_whole
    ]
    if trials := [each.trial for each in outcomes if each.trial]:
        # Without a GPU it is the process's memory, and the first one has the profiler's too.
        counted = trials[len(trials) > 1 and not result.point.on_gpu :]
        peaks = [each.peak_bytes for each in counted if each.peak_bytes is not None]
        result = replace(result, startup_ns=median(each.startup_ns for each in trials))
    return (
        replace(result, peak_bytes=round(median(peaks)), peak_spread=_log_spread(peaks)) if peaks else result
    )


def _with_items(result: Result, outcomes: list[Outcome]) -> Result:
    point, trial = result.point, outcomes[0].trial
    items, source = (point.items, "axis") if point.items or not trial else (trial.items, trial.items_from)
    source = "call" if source == "input" and outcomes[0].steps_from == "module" else source
    if not items or not result.is_whole:
        return result
    wall_ns = result.wall.median_ns if point.closing_sync or not point.on_gpu else None
    return replace(
        result, call_items=items, items_from=source, items_per_s=items / wall_ns * 1e9 if wall_ns else None
    )


def _with_tail(result: Result, samples: Samples) -> Result:
    taken = (samples[Sample.phase] == STEADY) & ~np.isnan(samples[Sample.wall_ns])
    values = samples[Sample.wall_ns][taken]
    own = [values[run] for run in stats.runs_of(samples[Sample.process][taken])]
    if not own or min(map(len, own)) < TAIL_CALLS:
        return result
    tails = [max(float(np.percentile(each, 99)), 1) for each in own]
    return replace(result, tail_ns=geometric_mean(tails), tail_spread=_log_spread(tails))


def _with_bound(result: Result, traced: Work | None, origin: Origin) -> Result:
    """What an op says of its own work comes before what a trace has counted."""
    if result.stage not in ("", "total") or result.is_watched:
        return result
    counted = work.declared(result)
    if traced:
        result = replace(result, traced_ns=traced.device_ns, traced_link_ns=traced.link_ns)
        if (result.bytes is None and result.flops is None) or result.point.autocast:
            counted = traced
        if result.bytes is None and result.flops is None:
            moved = sum(traced.link_bytes.values()) if result.is_link_work else traced.bytes
            result = _with_rates(
                result, round(moved) if moved else None, round(sum(traced.flops.values())) or None
            )
    limits = Calibration(
        ceilings_gbps=origin.ceilings_gbps,
        cache_bytes=origin.cache_bytes,
        ceilings_tflops=origin.ceilings_tflops,
    )
    return work.with_bound(result, counted, limits)


def _with_rates(result: Result, moved: int | None, flops: int | None) -> Result:
    # Without a closing sync the clock stops before the work does, and a rate would be fiction.
    wall_ns = result.wall.median_ns if result.point.closing_sync or not result.point.on_gpu else None
    return replace(
        result,
        bytes=moved,
        flops=flops,
        gbps=moved / wall_ns if wall_ns and moved is not None else None,
        tflops=flops / wall_ns / 1000 if wall_ns and flops is not None else None,
    )


def _ceiling_gbps(point: Point, outcome: Outcome, gbps: float | None, origin: Origin) -> float | None:
    """A memory's ceiling is measured beyond its cache, and is no limit for data that stays in there."""
    ceiling = origin.ceilings_gbps.get(outcome.path or "")
    # A copy's bytes are its payload, which it holds twice.
    held = (outcome.bytes or 0) * {"copy": 2, "memory": 1}.get(outcome.path or "", 0)
    is_cached = 0 < held <= (origin.cache_bytes or 0) and point.cache == "warm"
    return None if is_cached or not ceiling or (gbps or 0) > ABOVE_CEILING * ceiling else ceiling


def _kernels(stage: str, outcomes: list[Outcome]) -> list[Kernel]:
    """The mean over the processes that traced any."""
    traced = [outcome.kernels for outcome in outcomes if outcome.kernels]
    named = defaultdict(list)
    for kernel in (kernel for kernels in traced for kernel in kernels if kernel.stage == stage):
        named[kernel.name, kernel.kind].append(kernel)
    return [
        replace(
            same[0],
            count=sum(each.count for each in same) / len(traced),
            time_ns=sum(each.time_ns for each in same) / len(traced),
            bytes=None if same[0].bytes is None else sum(each.bytes or 0 for each in same) / len(traced),
        )
        for same in named.values()
    ]
