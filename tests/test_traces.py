"""A trace is complete, or taken again, or gives no time. The trace here is a real one, with faults edited in."""

import json
from dataclasses import replace

import pytest
from helpers import DATA
from scripted import ScriptedDevice

from gpuexp.model.point import Point
from gpuexp.model.samples import NULL, STEADY, Sample
from gpuexp.model.settings import Settings
from gpuexp.model.tasks import Measure
from gpuexp.model.wire import Heartbeat
from gpuexp.runner.attempts import measure_trials
from gpuexp.runner.interpreter import Reply
from gpuexp.runner.spec import WorkerSpec
from gpuexp.runner.turns import Job
from gpuexp.trace.events import parse
from gpuexp.worker import backends
from gpuexp.worker.group import measure_group
from gpuexp.worker.trace import profiler

WHOLE = parse(json.loads((DATA / "graph_trace.json").read_text()))
ACTIVITIES = sorted(WHOLE.activities, key=lambda each: each.correlation)
OF_A_GRAPH = WHOLE.activities_by_mark()[1]


def renumbered(correlation):
    return [replace(each, correlation=correlation) if each in OF_A_GRAPH else each for each in ACTIVITIES]


FAULTS = {
    "the first kernels": ACTIVITIES[3:],
    "the last kernel": ACTIVITIES[:-1],
    "a whole launch": [each for each in ACTIVITIES if each not in OF_A_GRAPH],
    "a number from an earlier trace": renumbered(1),
    "another launch's number": renumbered(WHOLE.activities_by_mark()[0][0].correlation),
}


def test_a_whole_trace_gives_each_launch_its_kernels():
    assert WHOLE.is_complete(is_first=False)
    assert [len(WHOLE.activities_by_mark()[call]) for call in range(3)] == [5, 5, 5]


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_noticed(fault):
    assert not replace(WHOLE, activities=FAULTS[fault]).is_complete(is_first=False)


def test_a_lost_kernel_in_the_middle_is_noticed_and_a_launch_into_a_capture_is_none():
    def with_calls(*names):
        first = WHOLE.api_calls_by_mark()[1][0]
        added = [replace(first, name=name) for name in names]
        return replace(WHOLE, api_calls=sorted(WHOLE.api_calls + added, key=lambda each: each.correlation))

    assert not with_calls("cudaLaunchKernel").is_complete(is_first=True)
    assert with_calls("cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture").is_complete(
        is_first=True
    )


class Workers:
    """Each task is a new process, whose profiler gives these traces in turn and then keeps to the last."""

    def __init__(self, monkeypatch, *traces):
        self.monkeypatch, self.traces, self.tasks = monkeypatch, traces, 0

    log = print

    def ask(self, spec, task, timeout_s, watch):
        self.tasks += 1
        waiting = [replace(WHOLE, activities=each) for each in self.traces]

        def read(recorded):
            return waiting.pop(0) if len(waiting) > 1 else waiting[0]

        device = ScriptedDevice()
        device.leave_mark = lambda: None
        self.monkeypatch.setattr(profiler, "_read", read)
        self.monkeypatch.setattr(profiler.Profiler, "_record", lambda self, calls, *_, **__: calls())
        self.monkeypatch.setattr(backends, "open_backend", lambda name: device)
        return Reply(measure_group(task, Heartbeat()))

    def measured(self, count):
        points = {
            at: Point({"op": "snippet", "stmt": "pass", "device": "cuda", "args.n": at})
            for at in range(count)
        }
        task = Measure(points, Settings(samples=3, warmup=0, clocks=("kernel",)), 0.01, profiled=True)
        return measure_trials(self, [Job(WorkerSpec(), task, None)])[0].result


def test_a_cut_trace_is_taken_again_and_only_the_whole_one_counts(monkeypatch):
    measured = Workers(monkeypatch, ACTIVITIES[3:], ACTIVITIES).measured(1)
    rows = measured.calls[0][""]
    assert rows[:, Sample.seq].tolist() == list(range(7))
    assert (
        (rows[:, Sample.phase] == STEADY).tolist()
        == (rows[:, Sample.kernel_ns] != NULL).tolist()
        == [False] * 4 + [True] * 3
    )
    assert [kernel.count for kernel in measured.outcomes[0].kernels] == [5]


def test_a_point_whose_later_traces_are_wrong_gets_a_process_of_its_own(monkeypatch):
    workers = Workers(monkeypatch, ACTIVITIES, FAULTS["another launch's number"])
    outcomes = workers.measured(2).outcomes.values()
    assert workers.tasks == 2 and [[each.count for each in outcome.kernels] for outcome in outcomes] == [
        [5],
        [5],
    ]


@pytest.mark.parametrize(("activities", "code"), [(ACTIVITIES[3:], "incomplete_trace"), ([], "no_profiler")])
def test_without_a_whole_trace_there_is_a_reason_and_no_time(monkeypatch, activities, code):
    measured = Workers(monkeypatch, activities).measured(1)
    assert measured.outcomes[0].reasons("kernel")[""].code == code and not measured.outcomes[0].kernels
    assert set(measured.calls[0][""][:, Sample.kernel_ns]) == {NULL}
