"""One reading for many short calls must never give a call another's evidence."""

import numpy as np
import pytest

from gpuexp.plan.point import Point
from gpuexp.runner.tasks import Heartbeat
from gpuexp.store.columns import NULL, STEADY
from gpuexp.timing import meter
from gpuexp.timing.devices import Cpu
from gpuexp.timing.recording import AT
from gpuexp.timing.sampler import Sampler
from gpuexp.timing.stretch_clock import wall_clock_for
from gpuexp.timing.subject import Subject

SETUP = "import mmap, time\npages = mmap.mmap(-1, 4096 * 4000)\npages.madvise(mmap.MADV_NOHUGEPAGE)"
TOUCH = "pages[4096 * i] = 1"


def rows_of(stmt, **more):
    device = Cpu()
    subject = Subject(Point({"device": "cpu", "setup": SETUP, "stmt": stmt, **more}), device, 0)
    clock = wall_clock_for(device, evidence=True)
    try:
        return Sampler(device, Heartbeat()).take(subject, clock, 4000, STEADY)[:, 0]
    finally:
        clock.close()


@pytest.mark.parametrize(("more", "is_rare"), [({}, True), ({"before": "pass"}, False)])
def test_readings_are_rare_only_where_nothing_runs_between_calls(monkeypatch, more, is_rare):
    readings, read = [], meter.getrusage
    monkeypatch.setattr(meter, "getrusage", lambda who: readings.append(who) or read(who))
    rows = rows_of("pass", **more)
    assert (len(readings) < len(rows)) == is_rare
    known = rows[rows[:, AT.involuntary_switches] == 0]
    assert len(known) > 3000 and (known[:, AT.thread_cpu_ns] > 0).all()


def test_a_slow_call_keeps_its_own_evidence():
    rows = rows_of("if i % 200 == 199: time.sleep(0.001)")
    slept = rows[:, AT.voluntary_switches] > 0
    assert slept[199::200].sum() >= 18 and slept.sum() == slept[199::200].sum()
    assert (rows[199::200, AT.counters_span_ns] > 0).all()


def test_a_fault_in_an_ordinary_call_is_its_own_or_null_and_never_zero():
    faults = rows_of(f"if i % 200 == 199: {TOUCH}")[:, AT.minor_faults]
    assert set(faults[199::200]) <= {1, NULL} and np.mean(faults == 0) > 0.75


@pytest.mark.parametrize("period", [1, 50])
def test_code_that_faults_often_is_read_call_by_call(period):
    faults = rows_of(f"if i % {period} == 0: {TOUCH}")[1000:, AT.minor_faults]
    assert np.mean(faults[::period] >= 1) > 0.9


def test_storing_the_rows_does_not_push_the_op_onto_fresh_pages(work):
    run = work.run("stmt=x.sin().cos() + x", "shape=4096", "threads=1", "rounds=60", "samples=6000")
    steady = run.samples.to_pandas().query("phase == 'steady'")
    assert steady[steady.minor_faults > 0]["round"].nunique() < 30
