"""The few thousand numbers that a run's charts need, gathered in the one pass over its samples."""

import heapq
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuexp.analysis.causes.cause import Profile
from gpuexp.analysis.series import Series
from gpuexp.analysis.symptoms.kinds import Stalls
from gpuexp.model import labels
from gpuexp.model.result import Key
from gpuexp.model.samples import Sample
from gpuexp.reporting.blocks import clipped, printable

MOST_POINTS = 60
_MOST_TRACES = 6
_ORDINARY_CALLS = 700
_MOST_SPIKES, _MOST_STRETCHES = 1000, 300
ORDINARY, FIRST_CALL, AFTER_GAP = "ordinary call", "first call", "after the gap"

Record = dict[str, Any]


def caption(text: str) -> str:
    return clipped(printable(text).replace("\n", " "), 80)


@dataclass
class ChartData:
    # The axes that vary in the run.
    names: list[str]
    # By point: the quantiles of its steady calls.
    spreads: dict[Key, Record] = field(default_factory=dict)
    # A watched program's mean time for each stage, in each stretch of steps.
    timeline: list[Record] = field(default_factory=list)
    # A heap of the points with the most to show: their interest, their place, their name and their calls.
    _traces: list[tuple[float, int, str, list[Record]]] = field(default_factory=list)
    _places: "itertools.count[int]" = field(default_factory=itertools.count)

    def visit(self, series: Series, profile: Profile) -> None:
        name = caption(labels.label(series.point, self.names, series.result.stage))
        stalls = ((each.cause.name, each.symptom) for each in profile.claims)
        spikes = [
            (cause, each) for cause, each in stalls if isinstance(each, Stalls) and each.kind == "spikes"
        ]
        if len(series.steady) and len(self.spreads) < MOST_POINTS:
            quantiles = np.percentile(series.wall[series.steady], [1, 25, 50, 75, 99, 100]).clip(1).tolist()
            names = ("p1", "p25", "median", "p75", "p99", "slowest")
            self.spreads[series.result.key] = {
                "point": name,
                **dict(zip(names, quantiles, strict=True)),
            }
        if series.is_watched and series.result.stage not in ("", "total"):
            self.timeline += _stretches(series)
        if series.result.stage == "total" or not len(series.wall):
            return
        worst = max((float(each.each_excess_ns.max()) for _, each in spikes), default=0.0)
        # A spike is what this chart is for. Failing that, a slow first call.
        interest = worst + float(series.wall[series.first].max(initial=0)) / 1000
        if len(self._traces) < _MOST_TRACES or interest > self._traces[0][0]:
            push = heapq.heappush if len(self._traces) < _MOST_TRACES else heapq.heappushpop
            push(self._traces, (interest, next(self._places), name, _calls(series, spikes)))

    @property
    def traces(self) -> list[tuple[str, list[Record]]]:
        return [(name, calls) for _, _, name, calls in sorted(self._traces, key=lambda trace: trace[1])]


def _stretches(series: Series) -> list[Record]:
    """Without the first step, which would dwarf the others."""
    seq = series.at(Sample.seq, series.steady).astype(np.int64)
    size = int(seq.max(initial=0)) // _MOST_STRETCHES + 1
    counts, sums_ns = np.bincount(seq // size), np.bincount(seq // size, series.wall[series.steady])
    return [
        {
            "step": at * size,
            "until": (at + 1) * size,
            "part": caption(series.result.stage),
            "ns": float(sums_ns[at] / counts[at]),
        }
        for at in np.flatnonzero(counts).tolist()
    ]


def _calls(series: Series, spikes: list[tuple[str, Stalls]]) -> list[Record]:
    """Ordinary calls are thinned. Spikes are not, short of a thousand for one cause: then its largest stay."""
    # An odd step, so that thinning does not fall into step with a burst.
    kinds = dict.fromkeys(range(0, len(series.wall), len(series.wall) // _ORDINARY_CALLS | 1), ORDINARY)
    kinds |= dict.fromkeys(series.after_gap[:: len(series.after_gap) // 200 + 1].tolist(), AFTER_GAP)
    kinds |= dict.fromkeys(series.first.tolist(), FIRST_CALL)
    for cause, each in spikes:
        kinds |= dict.fromkeys(each.calls[np.argsort(-each.each_excess_ns)[:_MOST_SPIKES]].tolist(), cause)
    calls = np.fromiter(kinds, np.intp)
    columns = (
        series.at(name, calls).astype(np.int64).tolist()
        for name in (Sample.wall_ns, Sample.process, Sample.seq)
    )
    return [
        {"call": call, "kind": kind, "ns": max(ns, 1), "process": process, "seq": seq}
        for (call, kind), ns, process, seq in zip(kinds.items(), *columns, strict=True)
    ]
