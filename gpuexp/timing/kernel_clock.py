"""`kernel_ns` and the kernels by name. The profiler slows a process for good, so this has one to itself."""

import bisect
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

# torch.profiler wraps this one, and its first use imports Inductor, which takes 6 s.
from torch.autograd.profiler import profile, record_function

from gpuexp.store.columns import FIRST, STEADY, WARMUP
from gpuexp.timing.devices import Device
from gpuexp.timing.recording import AT
from gpuexp.timing.sampler import EPOCH_NS, Clock, Sampler
from gpuexp.timing.subject import Call, Subject

_MARK = "gpuexp:"
_KINDS = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "memset"}
_NO_PROFILER = "the profiler saw no device activity: CUPTI is missing, or another profiler has it"

Event = dict[str, Any]


def _marked(mark: int, call: Call) -> Any:
    """CUDA numbers its calls in order, traced or not. Two that are traced bracket the call's numbers."""
    with record_function(f"{_MARK}{mark}"):
        torch.cuda.is_current_stream_capturing()
        value = call()
        torch.cuda.is_current_stream_capturing()
    return value


class KernelClock(Clock):
    def __init__(self, device: Device) -> None:
        self._device = device
        self._marks = 0

    def time(self, subject: Subject, stage: int, cells: memoryview, row: int, after_gap: bool) -> Any:
        sync = self._device.sync
        if subject.opening_sync and sync:
            sync()
        if subject.backlog_s and not stage:
            self._device.queue_backlog(subject.backlog_s)
        start = perf_counter_ns()
        value = _marked(self._marks, subject.calls[stage])
        if subject.closing_sync and sync:
            sync()
        self._marks += 1
        cells[row + AT.start_ns] = start + EPOCH_NS
        return value


def profile_subject(subject: Subject, sampler: Sampler, warmup: int, calls: int) -> None:
    sampler.device.start()
    # The first calls may compile or tune, which would flood the profiler.
    sampler.take(subject, KernelClock(sampler.device), 1, FIRST)
    sampler.take(subject, KernelClock(sampler.device), warmup, WARMUP)
    if not calls:
        return
    with profile(use_device="cuda", use_kineto=True) as profiler:
        block = sampler.take(subject, KernelClock(sampler.device), calls, STEADY, 0)
        # If this kernel is missing from the trace, a call with no kernels means nothing.
        _marked(calls * len(subject.calls), lambda: torch.cuda._sleep(1))
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]
    by_mark = activities_by_mark(events)
    if not by_mark.get(calls * len(subject.calls)):
        subject.outcome.kernel_reason = _NO_PROFILER
        return
    for stage, name in enumerate(subject.stage_names):
        per_call = [by_mark.get(call * len(subject.calls) + stage, []) for call in range(calls)]
        block[:, stage, AT.kernel_ns] = [
            round(1000 * sum(event["dur"] for event in each)) for each in per_call
        ]
        subject.outcome.kernels += _by_name(name, per_call)


def activities_by_mark(events: list[Event]) -> dict[int, list[Event]]:
    """Device activities, by the marked call that launched them, on whatever thread or stream."""
    marks = sorted(
        (event["ts"], event["ts"] + event["dur"], int(event["name"].removeprefix(_MARK)))
        for event in events
        if event.get("cat") == "user_annotation" and event["name"].startswith(_MARK)
    )
    starts = [mark[0] for mark in marks]
    numbers = defaultdict(list)
    for event in events:
        if event.get("cat") in ("cuda_runtime", "cuda_driver"):
            at = bisect.bisect_right(starts, event["ts"]) - 1
            if at >= 0 and event["ts"] <= marks[at][1]:
                numbers[marks[at][2]].append(event["args"]["correlation"])
    brackets = sorted((min(own), max(own), mark) for mark, own in numbers.items())
    firsts = [bracket[0] for bracket in brackets]
    by_mark = defaultdict(list)
    for event in events:
        if event.get("cat") in _KINDS:
            at = bisect.bisect_right(firsts, number := event["args"]["correlation"]) - 1
            if at >= 0 and number <= brackets[at][1]:
                by_mark[brackets[at][2]].append(event)
    return by_mark


def _by_name(stage: str, per_call: list[list[Event]]) -> list[dict[str, Any]]:
    named = defaultdict(list)
    for event in (event for call in per_call for event in call):
        named[event["name"], _KINDS[event["cat"]]].append(event)
    calls = len(per_call)
    return [
        {
            "stage": stage,
            "name": name,
            "kind": kind,
            "count": len(events) / calls,
            "time_ns": 1000 * sum(event["dur"] for event in events) / calls,
            "bytes": None
            if kind == "kernel"
            else sum(event["args"].get("bytes", 0) for event in events) / calls,
        }
        for (name, kind), events in named.items()
    ]
