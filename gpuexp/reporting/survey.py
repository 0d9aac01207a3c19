"""A run's findings, and the few figures that its tables need from the samples."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuexp.analysis.causes.cause import Claim, Profile
from gpuexp.analysis.compare import gate
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.diagnosis import Diagnosis, Visitor, diagnose
from gpuexp.analysis.noise import WIDE_FACTOR
from gpuexp.analysis.series import Series
from gpuexp.analysis.symptoms.costs import Step
from gpuexp.analysis.symptoms.kinds import Stalls
from gpuexp.model import cases
from gpuexp.model.finding import Finding
from gpuexp.model.outcome import Outcome
from gpuexp.model.program import Program
from gpuexp.model.result import Key, Result
from gpuexp.model.samples import Sample
from gpuexp.reporting.sentences import finding_of
from gpuexp.reporting.source import Quoter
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
    program: Program = field(default_factory=Program)
    # For each of its timers: its passes, and the median cost of its code.
    passes: dict[str, int] = field(default_factory=dict)
    own_ns: dict[str, float] = field(default_factory=dict)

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
        if result.is_watched:
            self._see_program(series)

    def _see_program(self, series: Series) -> None:
        stage, steady, count = series.result.stage, series.steady, len(series.samples[Sample.wall_ns])
        if series.result.is_timer:
            self.total_ns[stage], self.passes[stage] = float(series.wall.sum()), count
            own_ns = stats.known(series.at(Sample.device_ns, steady if len(steady) else series.first))
            self.own_ns[stage] = stats.median(own_ns)
            return
        self.total_ns[stage] = float(series.wall[steady].sum())
        self.queued_ns[stage] = float(series.wall[steady] @ series.count_at(Sample.busy_at_stop, steady))
        self.steps, self.outcome, self.program = (
            count // len(series.outcomes),
            series.outcomes[0],
            series.program,
        )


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

    @cached_property
    def to_baselines(self) -> list[Pair]:
        """Along its revisions, interpreters and variants."""
        return gate.pairs_of(self.run)

    @cached_property
    def quoter(self) -> Quoter:
        return Quoter(self.run.folder.path, self.figures.program.sources)

    def step(self, result: Result) -> Step | None:
        account = self.run.accounts.get(result.key)
        return Step(result, account, self.figures.program) if account and account.steady else None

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
