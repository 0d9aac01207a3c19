"""Nothing leaks between points, and workers that are kept apart still take turns."""

import itertools
import json
import os
import subprocess
import sys

import pytest
from helpers import SMALL, by, plain, script_cards, small_environment

import gpuexp
from gpuexp.model.harmless import is_harmless

SPINNER = """\
import os, subprocess, threading, time
def spin():
    with open("spins", "a", 1) as file:
        while True: print(time.time_ns(), file=file); time.sleep(0.001)
threading.Thread(target=spin, daemon=True).start()
subprocess.Popen(["sh", "-c", "while sleep 0.001; do date +%s%N >> spins; done"])
"""
CHECK = "assert (os.environ.get('FAST'), os.path.basename(os.getcwd()), torch.mm.__name__) == expected"


@pytest.fixture(scope="module")
def apart(new_workspace):
    work = new_workspace("apart")
    work.write("inner/file", "")
    here = work.path.name
    variants = {
        "plain": {"setup": f"import os; expected = None, {here!r}, 'mm'"},
        "variable": {"setup": f"import os; os.environ['FAST'] = '1'; expected = '1', {here!r}, 'mm'"},
        "folder": {"setup": "import os; os.chdir('inner'); expected = None, 'inner', 'mm'"},
        "patch": {"setup": f"import os; torch.mm = torch.add; expected = None, {here!r}, 'add'"},
        "threads": {"setup": f"{SPINNER}expected = None, {here!r}, 'mm'"},
    }
    grid = {"stmt": f"{CHECK}\nend = time.perf_counter() + 0.004\nwhile time.perf_counter() < end: pass"}
    for variant in variants.values():
        variant["setup"] += "\nimport time"
    content = json.dumps({"grid": grid, "variants": variants})
    return work, work.sweep(content, "processes=3", "rounds=4", "samples=16", "trace=off")


def turns_of(run):
    """The start and end of each round of each point, in order of time."""
    steady = (
        run.samples.to_pandas().query("phase == 'steady'").assign(end_ns=lambda t: t.start_ns + t.wall_ns)
    )
    turns = steady.groupby(["process", "round", "point_id"]).agg({"start_ns": "min", "end_ns": "max"})
    return turns.reset_index().sort_values("start_ns")


def test_a_variable_a_folder_and_a_patch_stay_with_their_variant(apart):
    assert {point["status"] for point in by(apart[1], "variant").values()} == {"ok"}


def test_the_workers_take_turns_round_by_round_in_shuffled_order_and_are_paired(apart):
    turns = turns_of(apart[1])
    places = list(zip(turns.process, turns["round"], strict=True))
    assert places == sorted(places) and (turns.start_ns.to_numpy()[1:] > turns.end_ns.to_numpy()[:-1]).all()
    assert len({tuple(own.point_id) for _, own in turns.groupby(["process", "round"])}) > 6
    assert all(each.paired for each in gpuexp.compare(apart[1], by="variant"))
    assert set(apart[1].points["in_turns"].to_pylist()) == {True}


def test_a_waiting_workers_threads_and_children_are_held_still(apart):
    work, run = apart
    spins = [int(line) for line in (work.path / "spins").read_text().split()]
    turns, own = turns_of(run), by(run, "variant")["threads"]["point_id"]
    during = {
        is_own: sum(turn.start_ns < at < turn.end_ns for turn in each.itertuples() for at in spins)
        for is_own, each in turns.groupby(turns.point_id == own)
    }
    assert during[True] > 12 and during[False] == 0


@pytest.mark.parametrize(
    ("start", "moves", "held"),
    [
        ("pass", [1, 1], False),
        ("threading.Thread(target=spin, daemon=True).start()", [1, 1], False),
        ("_thread.start_new_thread(spin, ())  # unknown to threading, as a pool's are", [], True),
        ("_thread.start_new_thread(work_and_sleep, ())", [1], True),
    ],
)
def test_a_pools_threads_keep_their_cpus_over_a_pause_and_a_lone_one_is_moved(start, moves, held):
    script = f"""
import _thread, hashlib, json, os, threading, time
from gpuexp.model.turns import Go, Paused
from gpuexp.worker import pause
pause.host.move_to, counts = (moves := []).append, []
def count(paused=None):
    counts.append(sum(len(os.sched_getaffinity(int(each))) for each in os.listdir("/proc/self/task")))
    return Go(cpu=1)
spin = lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", 10**8)
work_and_sleep = lambda: (hashlib.pbkdf2_hmac("sha256", b"", b"", 10**5), time.sleep(60))
{start}
time.sleep(1)
pauses = pause.Pauses(count)
count(), pauses.wait_for_turn(Paused()), pauses.wait_for_turn(Paused()), count()
print(json.dumps([moves, counts]))
"""
    made, (before, during, _, after) = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert made == moves and before == after
    assert (during < before) == (held and len(os.sched_getaffinity(0)) > 1)


def test_one_setup_with_two_arguments_imports_each_ones_package(work):
    for name in ("main", "pr"):
        work.write(f"{name}/mypkg.py", f"NAME = {name!r}")
    setup = "setup=import sys; sys.path.insert(0, src); import mypkg"
    points = by(work.run(setup, "stmt=assert mypkg.NAME == src", "args.src=main,pr", *SMALL), "args.src")
    assert json.loads(points["pr"]["imported_from"]) == {"mypkg": "pr/mypkg.py"}


def test_the_same_code_on_several_shapes_shares_a_worker_only_if_it_leaves_no_mark(work):
    work.write("mypkg.py", "class Options: size = None\nOPTIONS = Options()")
    variants = {
        "clean": {"setup": "import mypkg; torch.set_grad_enabled(False)", "stmt": "x + 1"},
        "module": {
            "setup": "import mypkg; mypkg.OPTIONS.size = shape",
            "stmt": "assert mypkg.OPTIONS.size == shape",
        },
        "variable": {
            "setup": "import os; os.environ['N'] = str(shape)",
            "stmt": "assert os.environ['N'] == str(shape)",
        },
        "thread": {
            "setup": "import threading as t; t.Thread(target=t.Event().wait, name='mine', daemon=True).start()",
            "stmt": "assert [each.name for each in t.enumerate()].count('mine') == 1",
        },
    }
    run = work.sweep(
        json.dumps({"grid": {"shape": "range(1,4)"}, "variants": variants}), *SMALL, "processes=2"
    )
    firsts = (
        run.samples.to_pandas()
        .merge(run.points.to_pandas(), on="point_id")
        .groupby("variant")
        .first_in_process
    )
    assert firsts.sum().to_dict() == {"clean": 2, "module": 6, "variable": 6, "thread": 6}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "import torch.nn.functional as F; w = torch.nn.Linear(4, 4).to(device); F.relu(w(x)).sum().backward()",
            True,
        ),
        (
            "class Net(torch.nn.Module):\n def __init__(self): super().__init__(); self.w = np.random.rand(3)",
            True,
        ),
        ("with torch.no_grad(): x.grad = None; x[0] = len(range(3)); torch.cuda.synchronize()", True),
        ("nn = torch.nn; F = torch.nn.functional; F.relu(nn.Linear(4, 4)(x))", True),
        ("nn = torch.nn; nn.modules.module.register_module_forward_hook(print)", False),
        ("nn = torch.nn; other = [nn]", False),
        ("import torch as m; m.cuda.init(); import math as m; m.load(1)", False),
        ("import mypkg", False),
        ("from . import helpers", False),
        ("torch.set_num_threads(1)", False),
        ("from torch import set_default_dtype as f", False),
        ("torch.backends.cuda.enable_flash_sdp(False)", False),
        ("b = torch.backends; b.cuda.enable_flash_sdp(False)", False),
        ("t = torch; t.set_num_threads(1)", False),
        ("torch.mm = torch.add", False),
        ("np.seterr(all='raise')", False),
        ("torch.no_grad().__enter__()", False),
        ("exec(open('f').read())", False),
        ("f = torch.compile(lambda t: t)", False),
    ],
)
def test_only_code_that_just_computes_counts_as_harmless(code, expected):
    assert is_harmless((code,)) is expected


def test_workers_that_do_not_fit_together_go_one_after_another_and_say_so(work):
    setup = """\
import fcntl
try: fcntl.flock(memory := open("memory", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: raise MemoryError("out of memory")
"""
    run = work.run(f"setup={setup}", "stmt=n", "args.n=1,2", *SMALL, "processes=3", "trace=off")
    assert [(each["status"], each["processes"], each["in_turns"]) for each in run.points.to_pylist()] == [
        ("ok", 3, False)
    ] * 2
    assert "one after another" in plain(run.printed) and not gpuexp.compare(run, by="args.n")[0].paired


def test_a_library_that_the_setup_imports_is_loaded_once_for_later_workers_unless_that_would_differ(work):
    log = "print(name, 'sympy' in sys.modules, file=open('log', 'a', 1)); import sympy; time.sleep(0.3)"
    variants = {
        "plain": {"setup": f"import sys, time; name = 'plain'; {log}"},
        "variable": {"setup": f"import os, sys, time; name = os.environ['SYMPY_USE_CACHE'] = 'no'; {log}"},
    }
    grid = {"stmt": "pass", "flags.grad": False}
    work.sweep(json.dumps({"grid": grid, "variants": variants}), *SMALL, "processes=2", "trace=off")
    lines = sorted(line.split() for line in (work.path / "log").read_text().splitlines())
    found = {name: [line[1] for line in own] for name, own in itertools.groupby(lines, lambda line: line[0])}
    assert found == {"plain": ["False", "True"], "no": ["False", "False"]}


def test_a_working_folder_on_pythonpath_still_wins_over_an_installed_package(work):
    work.write("iniconfig.py", "IS_OWN = True")
    work.import_from(work.path)
    run = work.run("setup=import yaml, iniconfig", "stmt=assert iniconfig.IS_OWN", *SMALL, "trace=off")
    assert run.points["status"].to_pylist() == ["ok"]


def test_the_timeout_covers_a_library_that_hangs_in_its_import(work):
    work.write(small_environment(work, "venv") / "hanging.py", "import time; time.sleep(300)")
    run = work.run("setup=import hanging", "stmt=pass", "python=venv", "timeout=2s", *SMALL, status=1)
    assert run.points["reason_code"].to_pylist() == ["timeout"]


@pytest.mark.parametrize("axis", ["env.A=1,2", "env.A=1"])
def test_a_card_that_admits_one_process_gets_them_one_after_another(work, axis):
    script_cards(work, "L40", SCRIPTED_EXCLUSIVE="card", SCRIPTED_FREE_GIB="40")
    run = work.run("stmt=pass", axis, *SMALL, "processes=5", "trace=off", "clocks=wall")
    assert {(each["status"], each["processes"]) for each in run.points.to_pylist()} == {("ok", 5)}


@pytest.mark.parametrize(("more", "tracers"), [("", 1), ("; os.environ['N'] = str(shape)", 2)])
def test_points_are_traced_in_one_worker_only_if_they_were_measured_in_one(work, more, tracers):
    stmt = "stmt=if sys.gettrace(): print(os.getpid(), file=open('log', 'a', 1))"
    work.run(f"setup=import os, sys{more}", stmt, "shape=1,2", *SMALL, "trace=all", "device=cpu")
    assert len(set((work.path / "log").read_text().split())) == tracers
