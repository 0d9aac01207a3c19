"""A watched program that runs ahead of its device: on a scripted queue, and on a real one."""

import sys
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest
from helpers import ROOT, line_of, plain, watched

import gpuexp
from gpuexp.watching import session
from gpuexp.watching.events import Cuda, Events

SCRIPTED = """\
import sys, time
from scripted_queue import launch, left_s
import torch
"""
REAL = """\
import sys, time, torch
begun, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
for _ in range(2):
    begun.record(); torch.cuda._sleep(10**8); ended.record(); ended.synchronize()
launch = lambda ms, cycles=10**8 / begun.elapsed_time(ended): torch.cuda._sleep(int(ms * cycles))  # launch
"""
LOOP = """\
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 90
    def __getitem__(self, at):
        time.sleep(0.01)
        return torch.ones(4)
class Model(torch.nn.Linear):
    def forward(self, x):
        launch(600 if step == 45 else 60)
        return super().forward(x)
model = Model(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
launch(1)
for step, x in enumerate(torch.utils.data.DataLoader(Data())):
    model(x).sum().backward()
    optimizer.step()
    if (step + 1) % int(sys.argv[1]) == 0:
        {wait}  # wait
"""


@pytest.fixture(params=["scripted", pytest.param("real", marks=pytest.mark.gpu)])
def script(request, work):
    if request.param == "real":
        return REAL + LOOP.format(wait="torch.cuda.synchronize()")
    work.is_fresh = True
    work.env["PYTHONPATH"] = str(ROOT / "tests")
    return SCRIPTED + LOOP.format(wait="time.sleep(left_s())")


def medians_ms(run, column):
    return run.steps.groupby("stage")[column].median() / 1e6


def test_queued_work_belongs_to_the_part_that_launched_it_and_hides_the_wait_for_data(work, script):
    run = watched(work, script, arguments=["15"])
    wall, host = medians_ms(run, "wall_ns"), medians_ms(run, "call_ns")
    assert wall.forward == pytest.approx(60, rel=0.1) and host.forward < 10
    assert wall.data < 1 and host.data > 10
    assert set(run.points["device"].to_pylist()) == {"cuda"}
    if script.startswith(REAL):
        assert "the GPU is busy for 100% of it" in run.printed and line_of(script, "launch") in run.printed
    else:
        # The scripted queue leaves no kernels in a trace.
        assert "The GPU is the bottleneck" in run.printed and "queued on the device forward" in run.printed
    spikes = [each for each in gpuexp.explain(run) if each.symptom == "spikes"]
    assert spikes[0].stage == "forward" and "the time passed on the GPU" in spikes[0].evidence
    assert not [each for each in spikes if each.where == line_of(script, "wait") and each.lost_ns > 3e8]


def test_a_wait_for_data_counts_where_it_leaves_the_device_idle(work, script):
    wall = medians_ms(watched(work, script, arguments=["1"]), "wall_ns")
    assert wall.data > 9 and wall.forward == pytest.approx(60, rel=0.1) and wall.other < 10


def test_steps_that_are_still_queued_at_the_end_are_left_out(work, script):
    run = watched(work, script, arguments=["1000"])
    forward = run.steps.query("stage == 'forward'").wall_ns
    assert 10 < len(forward) < 90 and forward.median() == pytest.approx(60e6, rel=0.1) and forward.min() > 3e7
    assert f"had not finished the last {90 - len(forward)} of its steps" in plain(run.printed)


def test_an_event_that_passes_early_on_another_stream_adds_no_time(monkeypatch):
    monkeypatch.setattr(session, "Cuda", session.Cuda)
    from scripted_queue import Queue

    events, start = Events(Queue(None)), time.perf_counter()
    for segment, seconds in enumerate((0.5, 0.4, 0.55)):
        monkeypatch.setattr(Queue, "free_at", start + seconds)
        events.stamp(segment, time.perf_counter_ns())
    assert events.finish() and sum(events.stamps[3::2]) == pytest.approx(50e6, abs=1e3)


def test_events_go_to_the_card_in_use_where_that_is_not_the_current_one():
    torch = Mock()
    torch._C._cuda_getDevice.return_value, torch._C._cuda_getDeviceCount.return_value = 0, 2
    torch._C._cuda_hasPrimaryContext = lambda card: card == 1
    assert Cuda(torch).stream()[0] == 1
    torch._C._cuda_isCurrentStreamCapturing.assert_not_called()


@pytest.mark.gpu
def test_cuda_starts_only_when_the_program_starts_it_and_a_graph_can_be_captured(work):
    script = """
    import time, torch
    model = torch.nn.Linear(64, 64)
    for _ in range(30):
        model(torch.ones(64)), time.sleep(0.01)
    assert not torch.cuda.is_initialized()
    model, x, graph = model.cuda(), torch.ones(8, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(30):
            model(x), time.sleep(0.001)
        with torch.cuda.graph(graph):
            for _ in range(30):
                y = model(x)
                time.sleep(0.05)
        graph.replay()
        print(torch.equal(y, model(x)))
    """
    run = watched(work, script)
    assert "It ran 91 steps" in run.printed and "recording has stopped" not in run.printed
    assert replace(work, program=(sys.executable,)).cli("train.py").stdout == run.output == "True\n"
