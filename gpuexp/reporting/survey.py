"""A run's findings, and the few figures that its tables need from the samples."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuexp.analysis.causes.cause import Claim, Profile
from gpuexp.analysis.diagnosis import Diagnosis, Visitor, diagnose
from gpuexp.analysis.noise import WIDE_FACTOR
from gpuexp.analysis.series import Series
from gpuexp.analysis.symptoms.kinds import Stalls
from gpuexp.model import cases
from gpuexp.model.finding import Finding
from gpuexp.model.outcome import Outcome
from gpuexp.model.result import Key
from gpuexp.model.samples import Sample
from gpuexp.reporting.sentences import finding_of
from gpuexp.store import stats
from gpuexp.store.run import StoredRun

_SHOWN_POSITIONS = 8


@dataclass(frozen=True)
class Spikes:
    """How many of a point's calls were spikes, and the slowest one's time and claim."""

    count: int
    slowest_ns: float
    claim: Claim


@dataclass
class Figures:
    """What `diagnose` lets a table keep of each result."""

    # The steady calls of all points.
    calls: int = 0
    has_warm_up: bool = False
    # The median wall time at each of a burst's first positions.
    positions: dict[Key, list[float]] = field(default_factory=dict)
    spikes: dict[Key, Spikes] = field(default_factory=dict)
    # Each process's median, where they differ too much for an interval to mean anything.
    disagreeing: dict[Key, list[float]] = field(default_factory=dict)
    # For a watched program, by stage: the time of all steady steps, and of those that left the GPU busy.
    total_ns: dict[str, float] = field(default_factory=dict)
    queued_ns: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    outcome: Outcome = field(default_factory=Outcome)

    def see(self, series: Series, profile: Profile) -> None:
        result, steady = series.result, series.steady
        self.has_warm_up |= len(series.first) + len(steady) < len(series.wall) or not len(steady)
        self.calls += len(steady) * (result.stage != "total")
        spikes = {each: each.symptom.wall_ns for each in profile.claims if isinstance(each.symptom, Stalls)}
        if spikes := {each: own for each, own in spikes.items() if each.symptom.kind == "spikes"}:
            top = max(spikes, key=lambda each: spikes[each].max())
            self.spikes[result.key] = Spikes(sum(map(len, spikes.values())), float(spikes[top].max()), top)
        if series.point.burst > 1:
            position, shown = series[Sample.position], np.arange(min(series.point.burst, _SHOWN_POSITIONS))
            self.positions[result.key] = [stats.median(series.wall[position == at]) for at in shown]
        if result.wall.low_ns and (result.wall.high_ns or 0) > WIDE_FACTOR * result.wall.low_ns:
            self.disagreeing[result.key] = sorted(series.process_medians(steady).tolist())
        if series.is_watched:
            self.total_ns[result.stage] = float(series.wall[steady].sum())
            self.queued_ns[result.stage] = float(
                series.wall[steady] @ series.count_at(Sample.busy_at_stop, steady)
            )
            self.steps, self.outcome = len(series.wall) // len(series.outcomes), series.outcomes[0]


@dataclass
class Survey:
    diagnosis: Diagnosis
    findings: list[Finding]
    figures: Figures

    @property
    def run(self) -> StoredRun:
        return self.diagnosis.run

    @cached_property
    def names(self) -> list[str]:
        return cases.varying([result.point for result in self.run.results])

    @property
    def has_one_question(self) -> bool:
        """False if the variants are separate jobs. No one finding is then the answer."""
        return self.run.header.compare_variants or not any(each.point.variant for each in self.run.measured)


def survey(run: StoredRun, *visitors: Visitor) -> Survey:
    """A run of control experiments has the findings that it tested."""
    figures = Figures()
    found = Survey(diagnose(run, figures.see, *visitors), [], figures)
    found.findings = run.folder.read_findings() or [
        finding_of(each, found.names) for each in found.diagnosis.conclusions
    ]
    return found
