"""A watched program is the same program: each of these gives the same output, status and files, plain and watched."""

import os
import signal
import subprocess
import time
from dataclasses import dataclass
from unittest.mock import Mock

import pytest
from helpers import plain

import gpuexp
from gpuexp.watching.events import Cuda

MODEL = """\
import torch
torch.manual_seed(0), torch.set_num_threads(1)
model, x = torch.nn.Linear(8, 8), torch.ones(4, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def train():
    model(x).sum().backward()
    optimizer.step()
"""
GRAPHS = """\
import torch
graphs, w = [], torch.ones(8, 8, requires_grad=True)
def backend(module, inputs):
    graphs.append([str(node.target) for node in module.graph.nodes if node.op == "call_method"])
    return module.forward
"""


@dataclass
class Program:
    text: str
    step: str = "auto"
    steps: int | None = None
    prints: str = ""


PROGRAMS = {
    "a signal during a collection": Program(
        """\
import gc, signal, sys, time
signal.signal(signal.SIGALRM, lambda *_: sys.exit(3))
held = [[] for _ in range(10**6)]
signal.setitimer(signal.ITIMER_REAL, 0.002); gc.collect(); time.sleep(5)
print("still running")
"""
    ),
    "signals during steps": Program(
        MODEL
        + """\
import functools, gc, signal, time
def stop(kind, number, frame):
    raise kind("time limit")
def forgetful(number, frame):
    del number, frame
    raise TimeoutError
handlers = functools.partial(stop, TimeoutError), functools.partial(stop, EOFError), forgetful
for _ in range(5): train()
for trial in range(600):
    signal.signal(signal.SIGALRM, handlers[trial % 3])
    torch.set_grad_enabled(True)  # an optimizer that is interrupted can leave it off
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        end = time.time() + 2
        while time.time() < end: train()
        print("lost", trial); break
    except (TimeoutError, EOFError): pass
print("arrived", gc.isenabled())
""",
        prints="arrived True\n",
    ),
    "a signal that is blocked and waited for": Program(
        """\
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1); time.sleep(0.1)
print(signal.sigwait([signal.SIGUSR1]) == signal.SIGUSR1)
""",
        prints="True\n",
    ),
    "descriptors that are closed and used again": Program(
        """\
import os, time
def step(): time.sleep(0.005)
print(os.open(os.devnull, os.O_RDONLY), flush=True)
for _ in range(20): step()
os.closerange(2, 4096)
files = [open(f"own{at}.txt", "w") for at in range(8)]
for _ in range(250): step()
for file in files: print(file.fileno(), file=file, flush=True)
""",
        "step",
        270,
    ),
    "a step that is pickled by value": Program(
        """\
import cloudpickle, subprocess, sys
def fit(n):
    for _ in range(2):
        if n: return 2 * n
print(fit(0), fit(1), flush=True)
code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(4))"
subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps(fit), check=True)
""",
        "fit",
        2,
        "None 2\n8\n",
    ),
    "a step that raises and calls itself": Program(
        """\
def step(n, depth=2):
    if n % 3 == 1: raise KeyError(n)
    return step(n, depth - 1) if depth else n
for n in range(9):
    try: print(step(n))
    except KeyError: pass
""",
        "step",
        9,
    ),
    "a step that is compiled": Program(
        GRAPHS
        + """\
@torch.compile(backend=backend)
def train_step(x):
    loss = (x @ w).sin().mean()
    loss.backward()
    return loss.detach().cos()
for _ in range(3): train_step(torch.ones(4, 8))
print(graphs)
""",
        "train_step",
        prints="[['sin', 'mean'], ['detach', 'cos']]\n",
    ),
    "a loop in a compiled function": Program(
        GRAPHS
        + """\
def twice(x):
    for _ in range(2): x = x.sin()
    return x
print(torch.compile(twice, backend=backend, fullgraph=True)(w).sum().item(), graphs)
""",
        "main.py:7",
    ),
    "a compiled optimizer and a copied model": Program(
        GRAPHS
        + MODEL
        + """\
import copy, pickle
step = torch.compile(optimizer.step, backend=backend)
for _ in range(4):
    model(x).sum().backward(); step()
print(graphs, pickle.loads(pickle.dumps(copy.deepcopy(model)))(x).sum().item())
"""
    ),
    "exceptions in every hooked call": Program(
        MODEL
        + """\
import time
def fail(*_): raise KeyError("mine")
class Failing(torch.nn.Module): forward = fail
class Data(torch.utils.data.Dataset): __getitem__, __len__ = fail, lambda self: 2
class Stream(torch.utils.data.IterableDataset): __iter__ = fail
def backward(): (y := model(x)).register_hook(fail); y.sum().backward()
loader = torch.utils.data.DataLoader
calls = Failing(), backward, lambda: optimizer.step(fail), lambda: next(iter(loader(Data())))
for call in (*calls, lambda: iter(loader(Stream()))):
    try: call()
    except KeyError as error: print(error)
for _ in range(30): train(); time.sleep(0.01)
""",
        steps=30,
        prints="'mine'\n" * 5,
    ),
    "a GradScaler that skips steps": Program(
        MODEL
        + """\
scaler = torch.amp.GradScaler("cpu")
for at in range(40):
    optimizer.zero_grad()
    scaler.scale(model(x).sum() * (torch.inf if at % 10 == 9 else 1)).backward()
    scaler.step(optimizer); scaler.update()
print(scaler.get_scale())
""",
        steps=40,
        prints="4096.0\n",
    ),
    "an iterable dataset with no length": Program(
        """\
import sys, torch
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self): return iter(range(12))
loader = torch.utils.data.DataLoader(Stream())
watching = sys.modules.get("gpuexp.watching.session")
print(sum(watching.Watch._active.steps(loader) if watching else loader))
""",
        steps=12,
        prints="tensor([66])\n",
    ),
    "a file named like a module of Python's": Program(
        "import platform; print(platform.OWN)",
        prints="1\n",
    ),
}


@pytest.fixture(scope="module")
def outcomes(new_workspace):
    found = {}

    def of(name):
        program = PROGRAMS[name]
        for words in (
            () if name in found else ((), ("-m", "gpuexp", "watch", "out=../run", f"step={program.step}"))
        ):
            work = new_workspace(
                "program", fresh="import torch" not in program.text and "sys, torch" not in program.text
            )
            work.path = work.write("inside/main.py", program.text).parent
            if "platform" in program.text:
                work.write("platform.py", "OWN = 1")
            done = work.python(*words, "main.py", with_compiler=True)
            files = {each.name: each.read_bytes() for each in work.path.iterdir() if each.is_file()}
            found.setdefault(name, []).append((done, files, work.path.parent / "run"))
        return found[name]

    return of


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_the_same_output_status_and_files(outcomes, name):
    (own, own_files, _), (watched, files, run) = outcomes(name)
    assert (watched.stdout, watched.returncode, files) == (own.stdout, own.returncode, own_files), (
        watched.stderr
    )
    assert "Traceback" not in own.stderr + watched.stderr and "recording has stopped" not in watched.stderr
    assert own.stdout == PROGRAMS[name].prints or not PROGRAMS[name].prints
    if PROGRAMS[name].steps:
        assert len(gpuexp.load(run).samples.to_pandas().seq.unique()) == PROGRAMS[name].steps


def test_after_an_optimizer_has_raised_the_loops_time_is_still_its_own(outcomes):
    steps = gpuexp.load(outcomes("exceptions in every hooked call")[1][2]).samples.to_pandas()
    medians_ns = steps.groupby("stage").wall_ns.median()
    assert medians_ns.other > 10e6 > medians_ns.optimizer


def test_with_standard_error_closed_from_the_start_every_step_is_kept(work):
    work.write(
        "main.py",
        "import ctypes\ndef step(): ctypes.CDLL(None).perror(b'a C library warns')\nfor _ in range(50): step()",
    )
    subprocess.run(["sh", "-c", '"$@" watch out=run step=step main.py 2>&-', "sh", *work.program], check=True)
    assert gpuexp.load("run").samples["seq"].to_pandas().nunique() == 50


def test_a_fault_of_gpuexps_own_stops_only_the_recording(work):
    fault = "import gpuexp.worker.evidence.meter as meter\nmeter.Meter.store_and_open = lambda *_: 1 / 0\n"
    work.write("main.py", f"{MODEL}train()\n{fault}for _ in range(3): train()\nprint('done')")
    done = work.cli("watch", "out=run", "main.py")
    assert done.stdout == "done\n" and "the recording has stopped (ZeroDivisionError" in done.stderr


def test_reading_a_second_card_does_not_make_it_the_current_one(monkeypatch):
    from gpuexp.worker.backends import cuda

    monkeypatch.setattr(cuda, "torch", torch := Mock())
    torch.cuda._lazy_call = lambda call: call()
    monkeypatch.setattr(cuda.Cuda, "card", lambda self: None)
    monkeypatch.setattr(cuda.Cuda, "allocator_counts", lambda self: None)
    Cuda(torch).open(1)
    torch.cuda.set_device.assert_not_called()


def test_a_program_that_raises_at_once_or_lacks_its_other_rank_is_told_so(work):
    work.write("main.py", "raise KeyError('mine')")
    printed = plain(work.python("-m", "gpuexp", "watch", "out=run", "main.py").stderr)
    assert "ended with KeyError" in printed and "step=" not in printed
    work.write("main.py", "pass")
    work.env |= {"RANK": "0", "WORLD_SIZE": "2"}
    assert "only 1 of 2 ranks have started" in work.cli("watch", "out=ranks", "main.py").stderr


def test_a_suspended_program_is_not_said_to_have_slept(work):
    text = "import time\ndef step(n): time.sleep(0.005); n == 50 and print(flush=True)\nfor n in range(300): step(n)"
    work.write("main.py", text)
    process = work.start("watch", "out=run", "step=step", "main.py")
    process.stdout.readline()
    for number in (signal.SIGSTOP, signal.SIGCONT):
        os.kill(process.pid, number)
        time.sleep(0.6)
    process.communicate()
    assert gpuexp.explain("run")[0].cause == "suspended"
