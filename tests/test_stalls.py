"""A call that overruns gets its place, and a cause where its stack shows one."""

import re

import pytest
from helpers import SMALL

import gpuexp

HOG = """\
import random, threading
numbers, go = [random.random() for _ in range(200_000)], threading.Event()
def work():
    while go.wait():
        go.clear(); sorted(numbers)
threading.Thread(target=work, daemon=True).start()
"""
LOADER = """\
import time
class Items(torch.utils.data.Dataset):
    def __len__(self): return 1000
    def __getitem__(self, at): return time.sleep(0.04 * (at % 20 == 15)) or at
batches = iter(torch.utils.data.DataLoader(Items()))
"""
PIPE = """\
import os, subprocess
os.mkfifo(name := f"pipe{os.getpid()}")
writer = subprocess.Popen(["sh", "-c", f"while sleep 0.1 && echo; do :; done > {name}"])
pipe = open(name, "rb", 0)
"""
SOMETIMES = "x @ x\nif i % 20 == 15: "


def own_findings(run):
    """Other tests run meanwhile, and really do take the CPU away."""
    return [each for each in gpuexp.explain(run) if each.cause != "preempted"]


def first_finding(work, setup, stmt, *words):
    few = ("shape=128x128", "threads=1", "processes=2", "samples=80", "warmup=2")
    return own_findings(work.run(f"setup={setup}", f"stmt={stmt}", *few, *words))[0]


@pytest.mark.parametrize(
    ("setup", "stmt", "cause", "where", "said"),
    [
        ("import time", f"{SOMETIMES}time.sleep(0.04)", "unexplained", "stmt:2", "was asleep"),
        (
            "def spin():\n    sum(range(3_000_000))",
            f"{SOMETIMES}spin()",
            "unexplained",
            "setup:2",
            "was busy on its CPU",
        ),
        (LOADER, "next(batches)", "data_wait", "setup:4", "every 20 calls"),
        (HOG, "if i % 20 == 15: go.set()\nx @ x @ x @ x", "gil", None, "held it was at setup:5"),
        (
            "big = torch.ones(2**23)",
            f"{SOMETIMES}torch.save(big, 'saved')",
            "io",
            "stmt:2",
            r"torch/serialization\.py",
        ),
        (PIPE, f"{SOMETIMES}pipe.read(1)", "io", "stmt:2", "The file is .*pipe"),
        ("import gc", f"{SOMETIMES}gc.collect()", "gc", "stmt:2", "full collection"),
        ("seen = []", "seen += [0] * 5000\nsum(seen)\nx @ x", "drift", "stmt:2", "rises gradually"),
    ],
    ids=["sleep", "spin", "loader", "gil", "save", "pipe", "gc", "drift"],
)
def test_a_stall_gets_its_line_and_cause(work, setup, stmt, cause, where, said):
    finding = first_finding(work, setup, stmt)
    assert (finding.cause, finding.rank) == (cause, "stall") and re.search(said, finding.evidence)
    assert finding.where == where or not where


def test_a_sleep_beside_a_busy_thread_is_no_wait_for_the_gil(work):
    setup = "import threading, time\ndef work():\n    while True: pass\nbusy = threading.Thread(target=work, daemon=True)"
    stmt = "if i == 0: busy.start()\nif i % 20 == 15: time.sleep(0.1)"
    assert first_finding(work, setup, stmt).cause == "unexplained"


def test_a_recompilation_names_its_guard(work):
    setup = "scale = torch.compile(lambda t, name: t * len(name), backend='eager')"
    run = work.run(
        f"setup={setup}",
        "stmt=scale(x, 'a' * (1 + min(i // 5, 3)))",
        "processes=1",
        "threads=1",
        "samples=40",
        "warmup=0",
    )
    finding = next(each for each in own_findings(run) if each.symptom == "spikes")
    assert (finding.cause, finding.where) == ("compile", "stmt:1") and "name" in finding.evidence


def test_a_new_shape_is_found_by_the_operators_inputs(work):
    setup = """\
import time
seen = set()
@torch.library.custom_op("mine::plan", mutates_args=())
def plan(t: torch.Tensor) -> None:
    if len(t) not in seen: seen.add(len(t)); time.sleep(0.03)
"""
    finding = first_finding(work, setup, "plan(x[: 1 + i // 6 % 4])")
    assert (finding.cause, finding.symptom) == ("new_shape", "spikes")
    # Its first call imports the compiler, and compiles nothing.
    assert "compile" not in {each.cause for each in gpuexp.explain("run")}


def test_new_shapes_beyond_the_traced_calls_are_found_by_their_results(work):
    setup = "conv = torch.nn.Conv2d(4, 4, 3); inputs = [torch.rand(2, 4, 10, 10 + n) for n in range(60)]"
    words = ("samples=400", "warmup=0", "flags.grad=false", "threads=1", "processes=2")
    findings = gpuexp.explain(work.run(f"setup={setup}", "stmt=conv(inputs[i // 8])", *words))
    # Of 98 calls with a new shape. A trace has six of a process at most, and a busy machine takes some.
    (finding,) = (each for each in findings if (each.cause, each.symptom) == ("new_shape", "spikes"))
    assert finding.lost_ns / finding.excess_ns > 40


def test_a_first_call_that_merely_sleeps_is_no_first_use(work):
    finding = first_finding(work, "import time", "if i == 0: time.sleep(0.2)")
    assert (finding.cause, finding.symptom, finding.where, finding.check) == (
        "unexplained",
        "first_call",
        "stmt:1",
        [],
    )


def test_a_first_call_that_changes_its_input_is_said_first(work):
    run = work.run("setup=a = x.numpy()", "stmt=a.sort(kind='stable')", "shape=100000", *SMALL)
    finding = gpuexp.explain(run)[0]
    assert finding.cause == "input_changed" and "changed x and a." in finding.evidence


def test_an_output_buffer_is_no_changed_input_and_an_ordinary_first_call_is_a_remark(work):
    words = ("setup=out = torch.empty(shape)", "stmt=torch.mm(x, x, out=out)", "shape=64x64", "threads=1")
    run = work.run(*words, "processes=3", "samples=20")
    assert {each.rank for each in gpuexp.explain(run) if each.symptom == "first_call"} == {"remark"}
    assert "first call took up to" in run.printed and "first_use" not in run.printed


def test_one_call_that_is_slow_by_chance_after_the_data_is_put_back_proves_nothing(work):
    setup = "setup=import time; out, fresh = torch.zeros(4), []"
    stmt = "stmt=if not out.any() and len(fresh) < 2: fresh.append(time.sleep(0.05))\nout += 1"
    run = work.run(setup, stmt, *SMALL)
    assert run.only().accounts and {each.cause for each in own_findings(run)} == {"unexplained"}


def test_a_stall_in_the_sampler_is_not_told_to_use_more_workers(work):
    setup = "loader = torch.utils.data.DataLoader(range(1_000_000), shuffle=True)"
    finding = first_finding(work, setup, f"{SOMETIMES}next(iter(loader))")
    assert finding.cause == "data_wait" and "more workers will not help" in finding.advice


@pytest.mark.parametrize(
    ("setup", "stmt", "cause", "advice"),
    [
        (
            "import concurrent.futures as f, time; pool = f.ThreadPoolExecutor()",
            "pool.submit(time.sleep, 0.04).result()",
            "thread_wait",
            "that it waits for",
        ),
        (
            "loader = torch.utils.data.DataLoader(range(4), num_workers=2)",
            "list(loader)",
            "data_wait",
            "persistent_workers=True",
        ),
    ],
    ids=["future", "new workers"],
)
def test_the_advice_fits_what_was_waited_for(work, setup, stmt, cause, advice):
    finding = first_finding(work, setup, SOMETIMES + stmt)
    assert finding.cause == cause and advice in finding.advice
