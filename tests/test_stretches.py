"""One reading for many short calls must never give a call another's evidence."""

import numpy as np
import pytest

from gpuexp.model.point import Point
from gpuexp.model.samples import NULL, STEADY, Sample
from gpuexp.model.settings import Settings
from gpuexp.model.tasks import Measure
from gpuexp.model.wire import Heartbeat
from gpuexp.worker.all_clocks import clock_class
from gpuexp.worker.backends.cpu import Cpu
from gpuexp.worker.clocks.sampler import Sampler
from gpuexp.worker.evidence import meter
from gpuexp.worker.subject.subject import Subject

SETUP = "import mmap, time\npages = mmap.mmap(-1, 4096 * 4000)\npages.madvise(mmap.MADV_NOHUGEPAGE)"
TOUCH = "pages[4096 * i] = 1"


def rows_of(stmt, **more):
    device = Cpu()
    subject = Subject(Point({"device": "cpu", "setup": SETUP, "stmt": stmt, **more}), device, 0)
    sampler = Sampler(device, Heartbeat())
    clock = clock_class("wall", Settings(), device)(sampler, Measure({}, Settings(), 0.01))
    try:
        return sampler.take(subject, clock, 4000, STEADY)[:, 0]
    finally:
        clock.close()


@pytest.mark.parametrize(("more", "is_rare"), [({}, True), ({"before": "pass"}, False)])
def test_readings_are_rare_only_where_nothing_runs_between_calls(monkeypatch, more, is_rare):
    readings, read = [], meter.getrusage
    monkeypatch.setattr(meter, "getrusage", lambda who: readings.append(who) or read(who))
    rows = rows_of("pass", **more)
    assert (len(readings) < len(rows)) == is_rare
    # A virtual machine's host can pause a call without a switch, and it then has no CPU time.
    known = rows[(rows[:, Sample.involuntary_switches] == 0) & (rows[:, Sample.wall_ns] < 1_000_000)]
    assert len(known) > 3000 and (known[:, Sample.thread_cpu_ns] > 0).all()


def test_a_slow_call_keeps_its_own_evidence():
    rows = rows_of("if i % 200 == 199: time.sleep(0.001)")
    slept = rows[:, Sample.voluntary_switches] > 0
    assert slept[199::200].sum() >= 18 and slept.sum() == slept[199::200].sum()
    assert (rows[199::200, Sample.counters_span_ns] > 0).all()


def test_a_fault_in_an_ordinary_call_is_its_own_or_null_and_never_zero():
    faults = rows_of(f"if i % 200 == 199: {TOUCH}")[:, Sample.minor_faults]
    assert set(faults[199::200]) <= {1, NULL} and np.mean(faults == 0) > 0.75


@pytest.mark.parametrize("period", [1, 50])
def test_code_that_faults_often_is_read_call_by_call(period):
    faults = rows_of(f"if i % {period} == 0: {TOUCH}")[1000:, Sample.minor_faults]
    assert np.mean(faults[::period] >= 1) > 0.9
