"""Stores a run of made-up rows, through the same writer as a measured one."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from helpers import REFERENCE

import gpuexp
from gpuexp.model.account import Entry, Stack, Traced
from gpuexp.model.outcome import Outcome
from gpuexp.model.plan import Plan, Trial
from gpuexp.model.point import Point
from gpuexp.model.samples import FIRST, NULL, STEADY, WARMUP, WIDTH, Sample
from gpuexp.model.settings import Settings
from gpuexp.model.sink import Origin, PointSamples
from gpuexp.store import accounts, writer
from gpuexp.store.trials import FolderSink

MS = 1_000_000
ROUNDS, WARM_UP_CALLS = 5, 2
QUIET = "gc_ns runqueue_ns minor_faults major_faults voluntary_switches involuntary_switches system_cpu_ns"


class Calls:
    """One process's rows of one point. At first each call runs on its CPU for the usual time, and nothing happens."""

    def __init__(self, process, count, usual_ns, burst, scatter):
        self.process, self.i, self.stacks = process, np.arange(count), []
        self.rows = np.full((count, WIDTH), NULL, np.int64)
        steady = self.i - 1 - WARM_UP_CALLS
        self.position = np.where(steady >= 0, steady % burst, NULL)
        self.set(True, seq=self.i, position=self.position, **dict.fromkeys(QUIET.split(), 0))
        self.set(True, phase=np.where(steady >= 0, STEADY, np.where(self.i, WARMUP, FIRST)))
        self.set(True, round=np.where(steady >= 0, steady * ROUNDS // (steady[-1] + 1), NULL))
        self.set(True, **dict.fromkeys(("call_ns", "wall_ns", "thread_cpu_ns"), usual_ns * scatter))

    def set(self, where, **columns):
        for name, values in columns.items():
            column = self.rows[:, getattr(Sample, name)]
            column[:] = np.where(where, values, column)

    def slow(self, where, extra_ns, *, on="cpu", stack=None, **evidence):
        """The extra time passes on the `cpu`, `asleep`, `off` the CPU against the thread's will, or on the `gpu`."""
        for column in ["wall_ns", *{"cpu": ["call_ns", "thread_cpu_ns"], "gpu": []}.get(on, ["call_ns"])]:
            self.rows[:, getattr(Sample, column)] += np.where(where, extra_ns, np.zeros(len(self.i))).astype(
                int
            )
        self.set(where, **{"voluntary_switches": int(on == "asleep")} | evidence)
        if stack:
            self.stacks += [Stack("", int(seq), **stack) for seq in self.i[where]]


@dataclass
class Made:
    """A point: its axes, its usual time, what happens in its calls, and its account."""

    axes: dict = field(default_factory=dict)
    usual_ns: float = MS
    edit: Callable[[Calls], object] = lambda calls: None
    account: list = field(default_factory=list)
    state: dict = field(default_factory=dict)
    outcome: dict = field(default_factory=dict)


def row(operator, time_ns, count=1, where="stmt:1", **more):
    """A row of an account. With a `kernel`, its time is the GPU's."""
    times = {"device_ns" if "kernel" in more else "host_ns": time_ns, "wall_ns": time_ns}
    if "inputs" in more:
        more["inputs"] = json.dumps([[dtype, shape, []] for dtype, shape in more["inputs"]])
    return Entry(**{"kind": "steady", "where": where, "operator": operator, "count": count} | times | more)


@functools.cache
def _machine():
    return gpuexp.load(REFERENCE / "idle_gap/H200").only().machine


def fault_ns():
    """What a page fault costs on the made-up machine."""
    return _machine().hardware("cpu").page_fault_ns


def stored(path, *made, processes=5, calls=200, noise=0.01, seed=0, **settings):
    """`noise` is the scatter of single calls and of whole processes. The points are compared with the first."""
    points, generator = [], np.random.default_rng(seed)
    for each in made:
        values = {"op": "snippet", "stmt": "work()", "device": "cpu"} | each.axes
        points.append(Point(values, values.pop("variant", None)))
    baselines = {name: points[0][name] for each in made for name in each.axes}
    variant_axes = [name for name in baselines if "variant" in baselines and name != "variant"]
    plan = Plan(
        "made_up",
        "",
        points,
        Settings(processes=processes, **settings),
        [],
        [list(range(len(made)))],
        variant_axes,
        baselines,
    )
    written = writer.create(path, plan, "", _machine())
    for process in range(processes):
        shares = []
        for at, (each, point) in enumerate(zip(made, points, strict=True)):
            count = 1 + WARM_UP_CALLS + calls
            scatter = np.exp(generator.normal(0, noise) + generator.normal(0, noise, count))
            own = Calls(process, count, each.usual_ns, point.burst, scatter)
            each.edit(own)
            own.set(True, start_ns=np.cumsum(own.rows[:, Sample.wall_ns]))
            state = json.dumps({"threads": 1, "cpus": 2} | each.state)
            outcome = Outcome(stacks=own.stacks, process_state=state, **each.outcome)
            shares.append(PointSamples(at, point.id, point.device, outcome, {"": own.rows}))
        origin = Origin(_machine().hardware(points[0].device), "fork")
        FolderSink(written.folder, written.run_id).add(Trial(0, process), shares, origin)
    traces = [
        accounts.PointTrace(point, Traced(), [], each.account)
        for each, point in zip(made, points, strict=True)
    ]
    if traces := [each for each in traces if each.entries]:
        accounts.write(written.folder, written.run_id, 0, traces)
    written.write_tables()
    return gpuexp.load(path)


def kinds(findings):
    return [(each.cause, each.symptom) for each in findings]
