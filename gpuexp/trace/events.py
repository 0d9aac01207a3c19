"""The profiler's events as typed values, and which marked call each belongs to."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gpuexp.model.account import Role

MARK, ANCHOR = "gpuexp:", "gpuexp@"
# The marks of two kernels of our own, ahead of all the calls and behind them.
OPENING, CLOSING = -1, -2
_KINDS: dict[str, Role] = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "memset"}
_DEVICE_TYPES = {0: "cpu", 1: "cuda"}
_KERNEL_LAUNCHES = ("LaunchKernel", "LaunchCooperativeKernel")


@dataclass(frozen=True)
class Mark:
    start_us: float
    stop_us: float
    number: int


@dataclass(frozen=True)
class HostEvent:
    """An operator, or a call into CUDA."""

    name: str
    start_us: float
    duration_us: float
    thread: int
    # CUDA numbers its calls. An operator has 0.
    correlation: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Activity:
    """A kernel, copy or memset on the device. It has the correlation number of the call that launched it."""

    name: str
    kind: Role
    start_us: float
    stream: int
    duration_us: float
    bytes: int
    correlation: int


@dataclass(frozen=True)
class Trace:
    """The marks in order of time, the host's calls in order of number, and the device's activities."""

    marks: list[Mark]
    api_calls: list[HostEvent]
    activities: list[Activity]
    operators: list[HostEvent]
    # By mark: the middle of each anchor.
    anchors_us: dict[int, list[float]]
    main_thread: int
    # By kind of device: the time of each allocation and release, and its change in bytes.
    memory: dict[str, list[tuple[float, int]]]

    def peak_bytes(self, device: str, start_us: float, stop_us: float) -> int:
        changes = self.memory.get(device, [])
        own = changes[bisect.bisect(changes, (start_us,)) : bisect.bisect(changes, (stop_us,))]
        return max(itertools.accumulate((size for _, size in own), initial=0))

    def api_calls_by_mark(self) -> dict[int, list[HostEvent]]:
        """On whatever thread."""
        starts, by_mark = [mark.start_us for mark in self.marks], defaultdict(list)
        for call in self.api_calls:
            at = bisect.bisect_right(starts, call.start_us) - 1
            if at >= 0 and call.start_us <= self.marks[at].stop_us:
                by_mark[self.marks[at].number].append(call)
        return by_mark

    def activities_by_mark(self) -> dict[int, list[Activity]]:
        """On whatever stream, and also those whose launch the profiler does not trace."""
        brackets = [
            (calls[0].correlation, calls[-1].correlation, mark)
            for mark, calls in self.api_calls_by_mark().items()
        ]
        firsts, by_mark = [bracket[0] for bracket in brackets], defaultdict(list)
        for activity in self.activities:
            at = bisect.bisect_right(firsts, activity.correlation) - 1
            if at >= 0 and activity.correlation <= brackets[at][1]:
                by_mark[brackets[at][2]].append(activity)
        return by_mark

    def is_complete(self, *, is_first: bool) -> bool:
        """Whether all that the marked calls launched is here, and with the right call.

        Kineto drops activities whose time seems to lie outside the trace, which cuts it at either end. In a
        process's later traces, CUPTI before 13.1 Update 1 can give a graph's launch and kernels wrong numbers.
        """
        calls, activities = self.api_calls_by_mark(), self.activities_by_mark()
        if OPENING not in activities or CLOSING not in activities or len(calls) < len(self.marks):
            return False
        numbers = [call.correlation for mark in self.marks for call in calls[mark.number]]
        found = {activity.correlation for activity in self.activities}
        if numbers != sorted(numbers) or min(found) < numbers[0] or max(found) > numbers[-1]:
            return False
        # An empty graph has no activity either, and only a first trace tells it from a misnumbered one.
        launches = _KERNEL_LAUNCHES if is_first else (*_KERNEL_LAUNCHES, "GraphLaunch")
        marked = (call for mark in self.marks for call in calls[mark.number])
        return all(
            call.correlation in found
            for call in _executed(marked)
            if any(part in call.name for part in launches)
        )


def _executed(calls: Iterable[HostEvent]) -> Iterator[HostEvent]:
    """Leaves out the launches that are only recorded into a graph."""
    capturing = False
    for call in calls:
        capturing = "BeginCapture" in call.name or (capturing and "EndCapture" not in call.name)
        if not capturing:
            yield call


def parse(events: list[dict[str, Any]]) -> Trace:
    """Reads events in Chrome's trace format."""
    marks, api_calls, activities, operators, main_thread = [], [], [], [], 0
    anchors_us, memory = defaultdict(list), defaultdict(list)
    for event in events:
        category, name, arguments = event.get("cat"), event.get("name", ""), event.get("args", {})
        start_us, duration_us, thread = event.get("ts", 0), event.get("dur", 0), event.get("tid", 0)
        if category == "cpu_op" and not name.startswith("gpuexp"):
            operators.append(HostEvent(name, start_us, duration_us, thread, 0, arguments))
        elif category in ("cuda_runtime", "cuda_driver"):
            api_calls.append(HostEvent(name, start_us, duration_us, thread, arguments["correlation"]))
        elif category in _KINDS:
            size, number = arguments.get("bytes", 0), arguments["correlation"]
            activities.append(Activity(name, _KINDS[category], start_us, thread, duration_us, size, number))
        elif name == "[memory]":
            memory[_DEVICE_TYPES.get(arguments["Device Type"], "")].append((start_us, arguments["Bytes"]))
        elif category == "user_annotation" and name.startswith(MARK):
            marks.append(Mark(start_us, start_us + duration_us, int(name.removeprefix(MARK))))
            main_thread = thread
        elif category == "cpu_op" and name.startswith(ANCHOR):
            anchors_us[int(name.removeprefix(ANCHOR))].append(start_us + duration_us / 2)
    return Trace(
        sorted(marks, key=lambda mark: mark.start_us),
        sorted(api_calls, key=lambda call: call.correlation),
        activities,
        operators,
        {mark: sorted(times) for mark, times in anchors_us.items()},
        main_thread,
        {device: sorted(changes) for device, changes in memory.items()},
    )
