"""The order of one call, on a scripted device."""

import ctypes
import gc
import time
from types import SimpleNamespace

import numpy as np
import pytest
from scripted import ScriptedDevice

from gpuexp.model.point import Point
from gpuexp.model.reasons import BLOCKS, OTHER_STREAM
from gpuexp.model.samples import NULL, STEADY, WARMUP, Sample
from gpuexp.model.settings import Settings
from gpuexp.model.tasks import Measure
from gpuexp.model.turns import Pace, evened
from gpuexp.model.wire import Heartbeat
from gpuexp.trace.events import parse
from gpuexp.worker.backends import alarm
from gpuexp.worker.backends.cpu import Cpu
from gpuexp.worker.clocks import pacing, sampler, wall
from gpuexp.worker.clocks.device import DeviceClock
from gpuexp.worker.clocks.sampler import Sampler
from gpuexp.worker.clocks.stretches import StretchClock
from gpuexp.worker.clocks.wall import WallClock, WitnessedWallClock
from gpuexp.worker.evidence import overruns, stacks
from gpuexp.worker.evidence.device import CardClocks
from gpuexp.worker.subject.subject import Subject


def opened(clock_type, device):
    taker = Sampler(device, Heartbeat())
    return taker, clock_type(taker, Measure({}, Settings(), 0.01))


def order(monkeypatch, clock_type, calls, **values):
    events = []
    device = ScriptedDevice(events)
    code = {name: f"note('{name}')" for name in ("before", "stmt", "after")}
    subject = Subject(Point({"device": "cpu", **code, **values}), device, 0)
    subject.namespace["note"] = events.append
    monkeypatch.setattr(wall, "perf_counter_ns", lambda: events.append("t") or len(events))
    monkeypatch.setattr(sampler.time, "sleep", lambda seconds: events.append("gap") if seconds > 1 else None)
    taker, clock = opened(clock_type, device)
    taker.take(subject, clock, calls, STEADY)
    clock.close()
    assert events.pop() == "sync", "a round ends drained"
    return " ".join(events)


@pytest.mark.parametrize("clock", [WallClock, WitnessedWallClock])
@pytest.mark.parametrize(
    ("sync", "expected"),
    [
        ("both", "before sync t stmt t sync t after"),
        ("before", "before sync t stmt t after"),
        ("after", "before t stmt t sync t after"),
        ("none", "before t stmt t after"),
    ],
)
def test_each_sync_policy(monkeypatch, clock, sync, expected):
    assert order(monkeypatch, clock, 2, sync=sync) == f"{expected} {expected}"


@pytest.mark.parametrize("clock", [WallClock, WitnessedWallClock])
def test_flush_gap_and_backlog_come_in_order_and_the_gap_once_a_burst(monkeypatch, clock):
    call = "sync backlog t stmt t sync t after"
    burst = f"before flush sync gap {call} before flush {call}"
    assert order(monkeypatch, clock, 4, gap=9.0, burst=2, cache="cold", backlog=0.001) == f"{burst} {burst}"


@pytest.mark.parametrize("clock_type", [WitnessedWallClock, StretchClock])
def test_the_loop_makes_no_garbage_and_never_takes_the_users_collection(monkeypatch, clock_type):
    monkeypatch.setattr(overruns, "_PATIENCE_NS", 10**10)  # a busy machine makes calls overrun
    monkeypatch.setattr(stacks, "_thread", SimpleNamespace(_count=lambda: 1))  # pytest has threads
    device = Cpu()
    subject = Subject(Point({"device": "cpu", "setup": "kept = []", "stmt": "pass"}), device, 0)
    taker, clock = opened(clock_type, device)
    taker.take(subject, clock, 10, STEADY)
    gc.collect()
    taker.take(subject, clock, 20_000, STEADY)
    assert gc.get_count()[0] < 100 and gc.get_count()[1:] == (0, 0)

    subject = Subject(
        Point({"device": "cpu", "setup": "kept = []", "stmt": "kept.append([]); len(kept)"}), device, 0
    )
    gc.collect()
    before = sum(each["collections"] for each in gc.get_stats())
    rows = taker.take(subject, clock, 20_000, STEADY)
    collections = sum(each["collections"] for each in gc.get_stats()) - before
    clock.close()
    assert collections > 5 and (rows[:, 0, Sample.gc_generation] != NULL).sum() >= collections - 1


class ScriptedGate:
    sees_every_stream = True

    def __init__(self, stalls=(), overhang_ns=0, idle_overhang_ns=0):
        self.stalls, self.overhang_ns, self.later_overhang_ns = stalls, idle_overhang_ns, overhang_ns
        self.calls = -3  # the clock begins with empty ones

    def stream(self):
        return 0

    def run(self, call, timeout_ns, **options):
        self.elapsed_ns = None if self.calls in self.stalls else 5000
        self.overhang_ns = self.overhang_ns if self.calls < 0 else self.later_overhang_ns
        self.calls += 1
        return call()


@pytest.mark.parametrize(
    ("gate", "reason"),
    [
        (ScriptedGate(), None),
        (ScriptedGate(stalls=(0, 1, 30, 60, 90)), None),
        (ScriptedGate(stalls=range(100)), BLOCKS),
        (ScriptedGate(stalls=range(1, 100, 2)), BLOCKS),
        (ScriptedGate(overhang_ns=100_000), OTHER_STREAM),
        (ScriptedGate(overhang_ns=25_000, idle_overhang_ns=20_000), None),
    ],
)
def test_the_device_clock_tells_blocking_code_from_a_stalled_host(gate, reason):
    device = ScriptedDevice()
    device.gate = lambda: gate
    subject = Subject(Point({"device": "cpu", "stmt": "pass"}), device, 0)
    taker, clock = opened(DeviceClock, device)
    rows = taker.take(subject, clock, 100, STEADY)
    assert subject.outcome.reasons("device").get("") == reason
    assert rows[-1, 0, Sample.device_ns] == (NULL if reason else 5000)


def test_the_kernel_alarm_opens_the_gate_while_the_gil_is_held():
    flag = ctypes.c_uint64()
    watchdog = alarm.KernelAlarm(ctypes.addressof(flag))
    for _ in range(2):
        flag.value = 0
        time.sleep(0.02)
        watchdog.arm(1_000_000)
        ctypes.PyDLL(None).usleep(200_000)  # keeps the GIL
        assert flag.value == 1
        watchdog.recover()
    watchdog.close()


def test_the_thread_alarm_fires_unless_disarmed():
    flag = ctypes.c_uint64()
    watchdog = alarm.ThreadAlarm(ctypes.addressof(flag))
    watchdog.arm(200_000_000)
    watchdog.disarm()
    time.sleep(0.4)
    assert flag.value == 0
    watchdog.arm(1000)
    time.sleep(0.3)
    assert flag.value == 1


def test_a_launch_that_the_profiler_does_not_trace_still_counts_for_its_call():
    def event(cat, number, ts=0):
        return {"cat": cat, "name": cat, "ts": ts, "dur": 1, "args": {"correlation": number}}

    mark = {"cat": "user_annotation", "name": "gpuexp:0", "ts": 10, "dur": 10}
    inside, flush = event("gpu_memset", 6), event("kernel", 2)
    trace = [
        mark,
        event("cuda_runtime", 2, 5),
        event("cuda_runtime", 5, 11),
        event("cuda_runtime", 7, 19),
        inside,
        flush,
    ]
    (found,) = parse(trace).activities_by_mark()[0]
    assert (found.kind, found.correlation) == ("memset", 6)


def test_lead_in_calls_have_no_gap_and_are_stored_as_warm_up(monkeypatch):
    events = []
    device = ScriptedDevice(events)
    subject = Subject(Point({"device": "cpu", "stmt": "note(i)", "gap": 9.0, "burst": 2}), device, 0)
    subject.namespace["note"] = events.append
    monkeypatch.setattr(sampler.time, "sleep", lambda seconds: events.append("gap") if seconds > 1 else None)
    taker, clock = opened(WitnessedWallClock, device)
    steady = taker.take(subject, clock, 4, STEADY, 0, lead_in=2)
    clock.close()
    assert [event for event in events if event != "sync"] == [0, 1, "gap", 2, 3, "gap", 4, 5]
    assert steady[:, 0, Sample.seq].tolist() == [2, 3, 4, 5]
    rows = subject.recording.by_stage([""])[""]
    assert rows[:, Sample.phase].tolist() == [WARMUP] * 2 + [STEADY] * 4
    assert rows[:, Sample.position].tolist() == [NULL, NULL, 0, 1, 0, 1]


class TouchyDevice(ScriptedDevice):
    """On a clock of its own. A call takes 70 µs, and 150 µs just after a reading of the costly counters."""

    def __init__(self, monkeypatch, excess_ns, mallocs=lambda i: 0):
        super().__init__()
        self.now_ns = self.mallocs = 0
        self.was_read = False
        self.excess_ns, self.mallocs_in = excess_ns, mallocs
        monkeypatch.setattr(wall, "perf_counter_ns", lambda: self.now_ns)

    def allocator_counts(self):
        self.was_read = True
        return self.mallocs, 0, 0

    def call(self, i):
        self.now_ns += 70_000 + 80_000 * self.was_read + self.excess_ns(i)
        self.mallocs += self.mallocs_in(i)
        self.was_read = False

    def rounds(self, count, calls, lead_in=4, warmup=10):
        subject = Subject(Point({"device": "cpu", "stmt": "call(i)"}), self, 0)
        subject.namespace["call"] = self.call
        taker, clock = opened(WitnessedWallClock, self)
        if warmup:
            taker.take(subject, clock, warmup, WARMUP)
        blocks = [taker.take(subject, clock, calls, STEADY, at, lead_in) for at in range(count)]
        clock.close()
        return np.concatenate(blocks)[:, 0]


def test_a_cool_start_sets_off_no_readings_that_would_slow_the_round(monkeypatch):
    device = TouchyDevice(monkeypatch, lambda i: 90_000 * ((i - 10) % 7 in (0, 3)))
    assert set(device.rounds(20, 3)[:, Sample.wall_ns]) == {70_000}


def test_with_a_short_warm_up_steady_calls_are_read_on_both_sides_only_while_they_allocate(monkeypatch):
    rows = TouchyDevice(monkeypatch, lambda i: 0).rounds(1, 5, lead_in=0, warmup=1)
    assert rows[1:, Sample.wall_ns].tolist() == [70_000] * 4
    rows = TouchyDevice(monkeypatch, lambda i: 0, lambda i: 1).rounds(1, 5, lead_in=0, warmup=1)
    assert rows[:3, [Sample.counters_exact, Sample.device_mallocs]].tolist() == [[1, 1]] * 3


def test_a_hiccup_is_not_read_and_a_stall_costs_one_reading(monkeypatch):
    device = TouchyDevice(monkeypatch, lambda i: 60_000 * (i % 10 == 0) + 10**7 * (i % 333 == 0))
    rows = device.rounds(1, 3000)[:-1]
    is_stall = rows[:, Sample.wall_ns] > 10**7
    assert is_stall.sum() == 9 and ((rows[:, Sample.counters_span_ns] != NULL) == is_stall).all()


def test_each_malloc_is_stored_with_its_own_call_in_the_lead_in_and_in_pairs_too(monkeypatch):
    def mallocs(i):
        return int(i % 20 in (11, 18, 19))

    rows = TouchyDevice(monkeypatch, lambda i: 300_000 * mallocs(i), mallocs).rounds(1, 300)
    assert np.maximum(rows[:, Sample.device_mallocs], 0).tolist() == list(map(mallocs, rows[:, Sample.seq]))


def test_variants_of_a_similar_cost_get_the_same_lead_in_and_count():
    task = SimpleNamespace(budget_s=0.01, settings=Settings())
    point = Point({"device": "cpu", "stmt": "pass"})
    even = evened(dict(enumerate(map(Pace, (4e-5, 2.5e-4, 1e-5)))))
    variants = [SimpleNamespace(cost_s=even[at].cost_s, point=point, known=None) for at in range(3)]
    paces = [(pacing.lead_in_calls(each, task), pacing.calls_per_round(each, task)) for each in variants]
    assert paces[0] == paces[1] == (2, 4) and paces[2][1] > 90


def test_a_stall_in_the_first_process_does_not_leave_two_sides_with_different_counts():
    paces = {"stalled": Pace(1e-4, 10), "other": Pace(6e-4, 204), "with a gap": Pace(1e-4, 1, (0.01, 1))}
    paces["far cheaper"] = Pace(1e-6, 1000)
    assert {name: each.calls for name, each in evened(paces).items()} == {
        "stalled": 10,
        "other": 10,
        "with a gap": 1,
        "far cheaper": 1000,
    }


def test_each_call_has_its_own_faults_and_switches():
    setup = "import mmap, time\npages = mmap.mmap(-1, 4096 * 2000)\npages.madvise(mmap.MADV_NOHUGEPAGE)"
    stmt = "if i % 200 == 99: pages[4096 * i] = 1\nif i % 200 == 199: time.sleep(0.001)"
    subject = Subject(Point({"device": "cpu", "setup": setup, "stmt": stmt}), Cpu(), 0)
    taker, clock = opened(WitnessedWallClock, Cpu())
    rows = taker.take(subject, clock, 2000, STEADY)[:, 0]
    clock.close()
    assert (rows[99::200, Sample.minor_faults] >= 1).all() and np.mean(
        rows[:, Sample.minor_faults] == 0
    ) > 0.95
    assert np.flatnonzero(rows[:, Sample.voluntary_switches]).tolist() == list(range(199, 2000, 200))


def test_storing_the_rows_does_not_push_the_op_onto_fresh_pages(work):
    run = work.run("stmt=x.sin().cos() + x", "shape=4096", "threads=1", "rounds=60", "samples=6000")
    steady = run.samples.to_pandas().query("phase == 'steady'")
    assert steady[steady.minor_faults > 0]["round"].nunique() < 30


@pytest.mark.parametrize(("query_s", "is_always_read"), [(0, True), (0.005, False)])
def test_a_driver_that_is_slow_to_answer_is_asked_seldom(query_s, is_always_read):
    device = ScriptedDevice()
    device.card = lambda: SimpleNamespace(clocks=lambda: (query_s and time.sleep(query_s)) or (1, 2, 3, 4))
    probe = CardClocks(device)
    readings = [probe.read() for _ in range(10)]
    assert readings[0] == (1, 2, 3, 4) and all(readings) == is_always_read
