"""One pass over a run's samples, for its findings and for what its table shows beyond points.parquet."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpuexp.analysis import detect, stats
from gpuexp.analysis.findings import Claim, Finding, attribute, findings_of, grouped
from gpuexp.analysis.labels import Row
from gpuexp.analysis.series import Series, series_of
from gpuexp.store.columns import STEADY
from gpuexp.store.folder import reading
from gpuexp.store.reader import StoredRun

Key = tuple[str, str, str]
Visitor = Callable[[Series, list[Claim]], None]
SHOWN_POSITIONS = 8


def key_of(row: Row) -> Key:
    return row["point_id"], row["device"], row["stage"]


@dataclass
class Survey:
    findings: list[Finding] = field(default_factory=list)
    # The median wall time at each of a burst's first positions.
    positions: dict[Key, list[float]] = field(default_factory=dict)
    # How many of the steady calls were spikes, and the slowest.
    spikes: dict[Key, tuple[int, float]] = field(default_factory=dict)


def survey(run: StoredRun, visit: Visitor | None = None) -> Survey:
    result = Survey()
    for series in series_of(run):
        stalls = detect.spikes(series)
        claims = attribute(series, stalls)
        result.findings += findings_of(series, claims)
        if len(steady := stalls.calls[series.at("phase", stalls.calls) == STEADY]):
            result.spikes[key_of(series.point)] = len(steady), float(series.wall[steady].max())
        if series.point["burst"] > 1:
            position, shown = series["position"], np.arange(min(series.point["burst"], SHOWN_POSITIONS))
            result.positions[key_of(series.point)] = [
                stats.median(series.wall[position == at]) for at in shown
            ]
        if visit:
            visit(series, claims)
    if run.folder.findings.exists():  # a control experiment's run keeps its verdicts
        with reading(run.folder.findings):
            result.findings = [Finding(**fields) for fields in run.folder.read_json(run.folder.findings)]
    result.findings = [finding for group in grouped(result.findings) for finding in group]
    return result
