"""Nothing that differs by chance is shared by a whole side, and no side can hold another up."""

import json
import math
import time

import psutil
import pytest
from helpers import SMALL

import gpuexp
from gpuexp.analysis.compare import ratios
from gpuexp.model.point import Point
from gpuexp.model.result import Result

WORDS = (*SMALL, "trace=off")


def logged(work, expression, *words):
    """What the expression gives in each worker, in the order of their start."""
    setup = f"import ctypes, json; print(json.dumps({expression}), file=open('log', 'a', 1))"
    work.run(f"setup={setup}", "stmt=pass", *WORDS, *words)
    return list(map(json.loads, (work.path / "log").read_text().splitlines()))


def test_each_worker_has_another_heap_and_the_sides_start_first_in_turn(work):
    # One block alone often lands in the same place, so these are of many sizes.
    addresses = "sum(map(ctypes.CDLL(None).malloc, range(24, 400, 16))), sum(map(id, [*map(bytes, range(24, 400, 16))]))"
    found = logged(work, f"[n, {addresses}]", "args.n=1,2", "processes=4")
    sides, in_c, in_python = zip(*found, strict=True)
    assert sides == (1, 2, 2, 1) * 2 and len(set(in_c)) > 6 and len(set(in_python)) > 6


@pytest.mark.fresh
@pytest.mark.fresh
def test_sides_with_interpreters_of_their_own_get_a_new_one_for_each_process(work):
    assert len(set(logged(work, "hash('seed')", "env.SIDE=a,b", "processes=2"))) == 4


def side(times_of):
    """Eight processes of ten rounds. A time over 2 ms stands for one with page faults."""
    medians = {("", p, r): times_of(p, r) * (1 + (p * r % 3) / 500) for p in range(8) for r in range(10)}
    faulting = frozenset(key for key, time_ns in medians.items() if time_ns > 2e6)
    return ratios.Rounds(Result(Point({}), processes=8), medians, faulting)


@pytest.mark.parametrize("factor", [1, 1.3])
def test_page_faults_that_come_and_go_do_not_hide_the_ratio(factor):
    baseline = side(lambda process, turn: 4e6 if process % 2 and turn < 7 else 1e6)
    candidate = side(lambda process, turn: factor * (4e6 if process % 4 == 0 and turn < 8 else 1e6))
    estimate = ratios.paired(baseline, candidate, "wall")
    assert math.exp(estimate.log_ratio) == pytest.approx(factor) and estimate.error < 0.01
    assert estimate.without_faults and estimate.baseline_ns == pytest.approx(1e6, rel=0.01)


@pytest.mark.parametrize("faulting_rounds", [9, 10])
def test_a_side_that_nearly_always_faults_pays_for_it(faulting_rounds):
    candidate = side(lambda process, turn: 4e6 if turn < faulting_rounds else 1e6)
    estimate = ratios.paired(side(lambda process, turn: 1e6), candidate, "wall")
    assert math.exp(estimate.log_ratio) == pytest.approx(4, rel=0.01) and not estimate.without_faults


def test_a_stopped_worker_that_holds_a_lock_does_not_cost_the_other_its_time(work):
    setup = """\
import fcntl, threading, time
def locked(seconds):
    with open("shared.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX); time.sleep(seconds)
def hog():
    while True: locked(0.05); time.sleep(0.001)
threading.Thread(target=hog, daemon=True).start()
"""
    run = work.run(f"setup={setup}", "stmt=locked(0)", "args.n=1,2", *WORDS, "processes=2")
    found = [(each["status"], each["processes"], each["in_turns"]) for each in run.points.to_pylist()]
    assert found == [("ok", 2, False)] * 2 and max(run.samples["wall_ns"].to_pylist()) < 2e9


def test_what_a_setup_has_started_ends_with_a_parent_that_is_killed(work):
    setup = "import subprocess, time; print(subprocess.Popen(['sleep', '100']).pid, file=open('pid', 'w', 1))"
    process = work.start(f"setup={setup}", "stmt=time.sleep(100)", *WORDS)
    while not (work.path / "pid").exists() or not (pid := (work.path / "pid").read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    child = psutil.Process(int(pid))
    process.kill()
    process.communicate()
    deadline = time.monotonic() + 10
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if child.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(child.pid)
            time.sleep(0.05)


def test_a_gate_that_fails_raises_in_python_with_its_answer_and_its_run(work):
    work.write(
        "conf/sweep/mine.yaml", "variants: {old: {stmt: 'sum(range(1000))'}, new: {stmt: 'sum(range(4000))'}}"
    )
    with pytest.raises(AssertionError, match="FAILED") as raised:
        gpuexp.run("+sweep=mine fail_on=slower trace=off processes=5 budget=20ms")
    assert isinstance(raised.value, gpuexp.GateFailed) and len(raised.value.run.points) == 2


@pytest.mark.parametrize(
    ("word", "precision"), [("seed=0", "10%"), ("processes=5", "auto"), ("precision=2%", "2%")]
)
def test_a_gate_measures_until_it_is_within_a_tenth_unless_its_effort_is_given(work, word, precision):
    printed = work.cli("stmt=1", "rev=main,.", "fail_on=slower", word, "--cfg", "job").stdout
    assert f"precision: {precision}\n" in printed
