"""`device_ns`, and finding out when it cannot be right."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from gpuexp.model.reasons import BLOCKS, OTHER_STREAM, Reason
from gpuexp.model.samples import STEADY, WARMUP, Sample
from gpuexp.model.tasks import Measure
from gpuexp.worker.backends.backend import Call
from gpuexp.worker.backends.gate import GateUnavailable
from gpuexp.worker.clocks import pacing
from gpuexp.worker.clocks.clock import Clock, ClockUnavailable
from gpuexp.worker.clocks.sampler import Sampler
from gpuexp.worker.subject.subject import Subject

# The event that waits for every stream trails the current stream's by up to 8 µs on Hopper with no other work.
# A slower card is allowed a multiple of what its own trails by.
_OVERHANG_NS, _OVERHANG_FACTOR = 15_000, 2
# How long the gate stays shut beyond the call's usual time. A host that is merely slow must not pass for a
# blocked one, so each try waits longer.
_PATIENCE_NS = (3_000_000, 10_000_000, 30_000_000)
_TRIES = len(_PATIENCE_NS)
_LONGEST_CALL_NS = 10**9
# A collection or a preemption stalls a call now and then. Code that blocks does so this often, and in one call of as many.
_OFTEN = 5
# Fetching launches through a cold L2 adds most of a microsecond, which only device work under this feels.
_SHORT_NS = 50_000


def timeout_ns(subject: Subject, stage: int, stalls: int) -> int:
    return min(subject.call_ns[stage] * 3 // 2, _LONGEST_CALL_NS) + _PATIENCE_NS[stalls]


@dataclass
class Audit:
    """What the gate has shown of one stage."""

    calls: int = 0
    stalls: int = 0
    stalls_in_a_row: int = 0
    overhangs: int = 0
    # The time of the call that showed it to stay on its stream behind the gate: a little over the truth.
    cleared_ns: int | None = None


class DeviceClock(Clock):
    """CUDA events around the call, behind the gate. Each stage is audited before its times count."""

    def __init__(self, sampler: Sampler, task: Measure) -> None:
        super().__init__(sampler, task)
        try:
            self.gate = self.backend.gate()
        except GateUnavailable as error:
            raise ClockUnavailable(Reason("no_gate", str(error))) from None
        self.tick_ns = task.tick_ns.get("device", 0)
        self._most_overhang_ns = max(_OVERHANG_NS, _OVERHANG_FACTOR * self._idle_overhang_ns())
        self._audits: dict[tuple[int, int], Audit] = defaultdict(Audit)

    def _idle_overhang_ns(self) -> int:
        overhangs = []
        for _ in range(_TRIES):
            self.gate.run(lambda: None, _PATIENCE_NS[-1], every_stream=True)
            overhangs.append(self.gate.overhang_ns)
        return min(overhangs)

    def audit_of(self, subject: Subject, stage: int) -> Audit:
        return self._audits[id(subject), stage]

    def take_turn(self, subject: Subject, turn: int, round_index: int) -> None:
        self.settle(subject, round_index)
        if not subject.can_be_timed("device"):
            return
        shortest_ns = min(
            self.audit_of(subject, stage).cleared_ns or 0 for stage in range(len(subject.calls))
        )
        wanted = pacing.calls_to_resolve(shortest_ns, self.tick_ns, self.task.settings.processes)
        if calls := pacing.later_calls(subject, self.task, turn, wanted):
            self.load_the_card(subject, round_index)
            self.sampler.take(subject, self, calls, STEADY, round_index)

    def settle(self, subject: Subject, round_index: int) -> None:
        """Warm-up calls, until each stage is known either to stay on its stream behind the gate, or not to."""
        has_others = len(self.task.points) > 1
        if self._is_decided(subject) and has_others and pacing.lead_in_calls(subject, self.task):
            self.sampler.take(subject, self, 1, WARMUP, round_index)
        while not self._is_decided(subject):
            self.sampler.take(subject, self, 1, WARMUP, round_index)

    def _is_decided(self, subject: Subject) -> bool:
        reasons = subject.outcome.reasons("device")
        return all(
            name in reasons or self.audit_of(subject, stage).cleared_ns is not None
            for stage, name in enumerate(subject.stage_names)
        )

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        gate, call, audit = self.gate, subject.calls[stage], self.audit_of(subject, stage)
        reasons, name = subject.outcome.reasons("device"), subject.stage_names[stage]
        self.approach(subject, stage, cells, row)
        if name in reasons:  # a stage that only has to run, for the stages after it
            return call()
        subject.outcome.saw_every_stream = gate.sees_every_stream
        auditing = audit.cleared_ns is None
        watch = _StreamWatch(call, gate.stream) if auditing and not audit.stalls else None
        lead_in = (
            subject.point.cache == "cold" and subject.wall_ns[stage] - subject.call_ns[stage] < _SHORT_NS
        )
        timeout = timeout_ns(subject, stage, audit.stalls_in_a_row)
        value = gate.run(watch or call, timeout, every_stream=auditing, lead_in=lead_in)
        if reason := (OTHER_STREAM if watch and watch.switched else self._judge(audit)):
            reasons[name] = reason
        elif gate.elapsed_ns is not None and not auditing:
            cells[row + Sample.device_ns] = gate.elapsed_ns
        return value

    def _judge(self, audit: Audit) -> Reason | None:
        audit.calls += 1
        if self.gate.elapsed_ns is None:
            audit.stalls += 1
            audit.stalls_in_a_row += 1
            is_often = audit.stalls >= max(_OFTEN, audit.calls // _OFTEN)
            return BLOCKS if is_often or audit.stalls_in_a_row == _TRIES else None
        audit.stalls_in_a_row = 0
        if self.gate.overhang_ns > self._most_overhang_ns:
            audit.overhangs += 1
            return OTHER_STREAM if audit.overhangs == _TRIES else None
        if audit.cleared_ns is None:
            audit.cleared_ns = self.gate.elapsed_ns
        return None

    def close(self) -> None:
        self.gate.close()


class _StreamWatch:
    """Makes a call, and notices if torch's current stream changes in it, however little work goes there."""

    def __init__(self, call: Call, current_stream: Call) -> None:
        self._call, self._current_stream = call, current_stream
        self._home = current_stream()
        self.switched = False

    def _look(self, *event: Any) -> None:
        self.switched = self.switched or self._current_stream() != self._home

    def __call__(self) -> Any:
        # torch.compile would trace the hook. The events over every stream still apply there.
        if "torch._dynamo" in sys.modules or sys.getprofile():
            return self._call()
        sys.setprofile(self._look)
        try:
            return self._call()
        finally:
            sys.setprofile(None)
