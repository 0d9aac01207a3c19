"""`device_ns`, and finding out when it cannot be right."""

import sys
from collections import Counter
from time import perf_counter_ns
from typing import Any

from gpuexp.store.columns import BLOCKS, OTHER_STREAM
from gpuexp.timing.devices import Device
from gpuexp.timing.recording import AT
from gpuexp.timing.sampler import EPOCH_NS, Clock
from gpuexp.timing.subject import Call, Subject

# The event that waits for every stream trails the current stream's by up to 8 µs with no other work.
_OVERHANG_NS = 15_000
_PATIENCE_NS = (3_000_000, 10_000_000, 30_000_000)
_TRIES = len(_PATIENCE_NS)

Key = tuple[int, int]


def timeout_ns(subject: Subject, stage: int, stalls: int) -> int:
    """A host that is merely slow must not pass for a blocked one, so each try waits longer."""
    return min(subject.call_ns[stage] * 3 // 2, 10**9) + _PATIENCE_NS[stalls]


class DeviceClock(Clock):
    def __init__(self, device: Device) -> None:
        self._device = device
        self.gate = device.gate()
        self._stalls: Counter[Key] = Counter()
        self._stalls_in_a_row: Counter[Key] = Counter()
        self._calls: Counter[Key] = Counter()
        self._overhangs: Counter[Key] = Counter()
        self._cleared: dict[Key, int] = {}

    def is_decided(self, subject: Subject) -> bool:
        """Whether each stage is known either to stay on its stream behind the gate, or not to."""
        reasons = subject.outcome.device_reasons
        return all(
            name in reasons or (id(subject), at) in self._cleared
            for at, name in enumerate(subject.stage_names)
        )

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        device, gate, call = self._device, self.gate, subject.calls[stage]
        reasons, name, key = subject.outcome.device_reasons, subject.stage_names[stage], (id(subject), stage)
        if subject.opening_sync and device.sync:
            device.sync()
        if subject.backlog_s and not stage:
            device.queue_backlog(subject.backlog_s)
        start = perf_counter_ns()
        if name in reasons:  # a stage that only has to run, for the stages after it
            value = call()
        else:
            timeout = timeout_ns(subject, stage, self._stalls_in_a_row[key])
            subject.outcome.saw_every_stream = gate.sees_every_stream
            auditing = key not in self._cleared
            watch = _StreamWatch(call, gate.stream) if auditing and not self._stalls[key] else None
            # Fetching launches through a cold L2 adds most of a microsecond, which only a short call feels.
            is_short = subject.wall_ns[stage] - subject.call_ns[stage] < 50_000
            lead_in = is_short and subject.point["cache"] == "cold"
            value = gate.run(watch or call, timeout, every_stream=auditing, lead_in=lead_in)
            if reason := self._judge(key, switched=watch is not None and watch.switched):
                reasons[name] = reason
            elif gate.elapsed_ns is not None and not auditing:
                cells[row + AT.device_ns] = gate.elapsed_ns
        cells[row + AT.start_ns] = start + EPOCH_NS
        return value

    def _judge(self, key: Key, *, switched: bool) -> str | None:
        if switched:
            return OTHER_STREAM
        self._calls[key] += 1
        if self.gate.elapsed_ns is None:
            self._stalls[key] += 1
            self._stalls_in_a_row[key] += 1
            # A collection or a preemption stalls a call now and then. Code that blocks does so often.
            often = self._stalls[key] >= max(5, self._calls[key] // 5)
            return BLOCKS if often or self._stalls_in_a_row[key] == _TRIES else None
        self._stalls_in_a_row[key] = 0
        if self.gate.overhang_ns > _OVERHANG_NS:
            self._overhangs[key] += 1
            return OTHER_STREAM if self._overhangs[key] == _TRIES else None
        self._cleared.setdefault(key, self.gate.elapsed_ns)
        return None

    def audited_ns(self, subject: Subject) -> list[int]:
        """Each stage's time in the call that cleared it: a little over the truth."""
        return [self._cleared[id(subject), stage] for stage in range(len(subject.calls))]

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
