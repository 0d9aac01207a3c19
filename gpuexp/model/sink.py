"""Where samples go. A sink knows no plan, so whatever takes samples can store them alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gpuexp.model.machine import Hardware
from gpuexp.model.outcome import Outcome
from gpuexp.model.plan import Trial
from gpuexp.model.sources import Provenance
from gpuexp.model.tasks import Calls


@dataclass(frozen=True)
class PointSamples:
    """One point's share of a trial."""

    # Its place among the run's points.
    index: int
    point_id: str
    device: str
    outcome: Outcome
    by_stage: dict[str, Calls]


@dataclass(frozen=True)
class Origin:
    """Where and how a trial was measured."""

    hardware: Hardware
    start_method: str
    ceilings_gbps: dict[str, float] = field(default_factory=dict)
    cache_bytes: int | None = None
    # Equal for trials whose workers took turns with each other.
    cohort: str | None = None
    # Whether workers that were to take turns could not be alive together.
    is_crowded: bool = False
    # Only a group's first process has this.
    provenance: Provenance | None = None
    ceilings_tflops: dict[str, float] = field(default_factory=dict)


class SampleSink(Protocol):
    def add(self, trial: Trial, points: Sequence[PointSamples], origin: Origin) -> None:
        """Stores the trial whole, or raises and stores none of it."""
