"""Something that cost a point time, and why."""

from dataclasses import dataclass, field
from typing import Literal

from gpuexp.model.account import Part
from gpuexp.model.result import Key

Symptom = Literal["first_call", "spikes", "gap", "shift", "level", "blocks", "unseen", "difference", "result"]
Status = Literal["observed", "confirmed", "ruled_out"]
# What a finding is to the sweep's question, from the most telling to the least.
Rank = Literal["result", "difference", "stall", "level", "start", "remark"]


@dataclass(frozen=True)
class Finding:
    """One cause of one symptom at one point, with its evidence and the experiment that would test it."""

    run_id: str
    point_id: str
    variant: str | None
    device: str
    stage: str
    # The axes that tell the point from the run's others.
    point: str
    cause: str
    symptom: Symptom
    evidence: str
    advice: str
    # The overrides of the control experiment.
    check: list[str]
    # Over the whole run, and for each call that it affects.
    lost_ns: float
    excess_ns: float
    # The share of the excess that measured evidence accounts for. None where it is a count or a state.
    covered: float | None
    status: Status = "observed"
    # What the control experiment measured.
    effect: str | None = None
    rank: Rank = "level"
    # The place, as in the account.
    where: str | None = None
    via: str | None = None
    operator: str | None = None
    kernel: str | None = None
    # For a difference: the point that it is measured against, and the rows that make up the gap to it.
    baseline: str | None = None
    baseline_point_id: str | None = None
    baseline_device: str | None = None
    gap_ns: float | None = None
    account: list[Part] = field(default_factory=list)
    module: str | None = None

    @property
    def key(self) -> Key:
        return self.point_id, self.device, self.stage
