"""Sweeps that each produce one cause for real. `trial` varies their sizes and periods."""

from dataclasses import dataclass, field

SPIN = "import time\ndef spin(seconds):\n    end = time.perf_counter() + seconds\n    while time.perf_counter() < end: pass\n"


@dataclass(frozen=True)
class Planted:
    cause: str | None
    how: str
    variant: dict
    settings: dict = field(default_factory=dict)
    # Causes that the planted code really has as well, so that naming them is no error.
    also: tuple[str, ...] = ()
    beside: dict | None = None
    # Whether it is planted in the first call, so that even a remark about that call must be right.
    is_first: bool = False


_NEIGHBOR = """
import os, subprocess, sys
cpu = min(os.sched_getaffinity(0))
os.sched_setaffinity(0, {cpu})
busy = "import os\\nparent = os.getppid()\\nprint(flush=True)\\nwhile os.getppid() == parent: pass"
subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE).stdout.readline()
"""

_PRODUCER = """
import queue, threading, time
asked, items = queue.Queue(), queue.Queue()
def produce():
    while True: items.put(asked.get() % (40 + trial) == 30 and time.sleep(0.03))
threading.Thread(target=produce, daemon=True).start()
"""
_SORTER = """
import threading
numbers, go = np.random.rand(200_000).tolist(), threading.Event()
def work():
    while go.wait(): go.clear(); sorted(numbers)
threading.Thread(target=work, daemon=True).start()
"""
_CHECKPOINT = "import tempfile\nfile, state = tempfile.TemporaryFile(), torch.ones(2**23)"

ON_THE_HOST = [
    Planted(
        "gc",
        "lists that are kept, for the collector to walk",
        {"setup": "kept = []", "stmt": "kept.append([[] for _ in range(150 + 10 * trial)])"},
        {"samples": 1500},
        also=("page_faults",),
    ),
    Planted(
        "preempted",
        "a busy process on the same core",
        {"setup": _NEIGHBOR, "stmt": "sum(range(3000 + 500 * trial))"},
        {"samples": 2000},
    ),
    Planted(
        "cpu_throttle",
        "a cgroup quota of a third of a core",
        {"stmt": "sum(range(5000 + 500 * trial))"},
        {"samples": 1200},
    ),
    Planted(
        "page_faults",
        "fresh pages in one call of every few dozen",
        {"stmt": "torch.ones(10_000_000 if i % (40 + trial) == 39 else 100).sum()", "threads": 1},
        {"samples": 200},
    ),
    Planted(
        "page_faults",
        "fresh pages in every call",
        {"stmt": "torch.ones(9_000_000 + 100_000 * trial)", "threads": 1},
        {"samples": 10},
    ),
    Planted(
        "new_shape",
        "a convolution whose input changes size",
        {
            "setup": "conv = torch.nn.Conv2d(4, 4, 3).requires_grad_(False)\n"
            "inputs = [torch.rand(2, 4, 10, 10 + n) for n in range(60)]\nconv(torch.rand(2, 4, 9, 9))",
            "stmt": "conv(inputs[i // (8 + trial % 3)])",
            "threads": 1,
        },
        {"samples": 400, "warmup": 0},
    ),
    Planted(
        "first_use",
        "a module that is imported on first use",
        {"stmt": "import sqlite3"},
        is_first=True,
    ),
    Planted(
        "unexplained",
        "a sleep in the first call alone",
        {"setup": "import time", "stmt": "if not i: time.sleep(0.02 + 0.01 * trial)"},
        is_first=True,
    ),
    Planted(
        "input_changed",
        "a sort in place",
        {"setup": "a = np.random.rand(50_000 + 5000 * trial)", "stmt": "a.sort(kind='stable')"},
        is_first=True,
    ),
    Planted(
        "thread_wait",
        "a queue that another thread fills late",
        {"setup": _PRODUCER, "stmt": "asked.put(i); items.get()"},
        {"samples": 200},
    ),
    Planted(
        "gil",
        "another thread that sorts a list now and then",
        {
            "setup": _SORTER,
            "stmt": "if i % (40 + trial) == 30: go.set()\nx @ x",
            "shape": "256x256",
            "threads": 1,
        },
        {"samples": 200},
    ),
    Planted(
        "io",
        "a checkpoint every few dozen calls",
        {"setup": _CHECKPOINT, "stmt": "if i % (40 + trial) == 30: file.seek(0); torch.save(state, file)"},
        {"samples": 100},
    ),
    Planted(
        "compile",
        "a compiled function that meets a new constant",
        {
            "setup": "f = torch.compile(lambda t, name: t + len(name), backend='eager')\nf(x, 'a')",
            "stmt": "f(x, 'a' * (1 + i // (50 + trial)))",
            "shape": "64",
        },
        {"samples": 200, "processes": 1},
    ),
    Planted(
        "idle_host",
        "a sleep before each burst",
        {"op": "index", "gap": "30ms", "burst": 5, "prime": "call"},
        {"samples": 50},
    ),
    Planted(
        "neighbor",
        "an untimed pass over 32 MiB, which evicts the op's data",
        {
            "setup": "big = torch.zeros(2**23)",
            "before": "big.add_(1)",
            "stmt": "x.sum()",
            "shape": "64KiB",
            "threads": 1,
        },
        {"samples": 100},
        beside={"before": None},
    ),
    Planted(
        "drift",
        "a list that grows with each call",
        {"setup": "seen = []", "stmt": "seen.extend([0] * (10 + trial)); total = sum(seen)"},
        {"samples": 1000},
    ),
    Planted(
        "unexplained",
        "a sleep, which leaves no evidence",
        {"setup": "import time", "stmt": "if i % (90 + trial) == 50: time.sleep(0.03)"},
        {"samples": 300},
    ),
    Planted(
        "unexplained",
        "a busy wait, which leaves none either",
        {"setup": SPIN, "stmt": "if i % (90 + trial) == 50: spin(0.03)"},
        {"samples": 300},
    ),
    Planted(None, "nothing: a plain op", {"stmt": "x + trial", "shape": "4096"}, {"samples": 2000}),
]

_MATRIX = "m = torch.randn(2048, 2048, device=device)\nm @ m\n"
ON_THE_GPU = [
    Planted(
        "context_init",
        "the first upload of a fresh process",
        {"stmt": "host.to(device)", "shape": "1024"},
        {"isolation": "point", "processes": 1, "samples": 20, "clocks": "wall"},
    ),
    Planted(
        "queued_work",
        "a matmul queued ahead, and no opening sync",
        {"setup": _MATRIX, "before": "m @ m", "stmt": "x + trial", "sync": "after", "prime": "call"},
    ),
    Planted("implicit_sync", "an .item()", {"stmt": "(x + trial).sum().item()", "prime": "call"}),
    Planted(
        "unsynchronized",
        "a matmul and no closing sync",
        {"setup": _MATRIX, "stmt": "m @ m", "sync": "before"},
    ),
    Planted(
        "other_stream",
        "a matmul on a side stream",
        {
            "setup": _MATRIX + "side = torch.cuda.Stream()",
            "stmt": "with torch.cuda.stream(side): m @ m",
            "prime": "call",
        },
    ),
    Planted(
        "launch_bound",
        "many small adds",
        {"stmt": "for _ in range(10 + trial): x + 1", "shape": "1024", "prime": "call"},
    ),
    Planted(
        "slow_copy",
        "a pageable upload",
        {"op": "h2d", "shape": "16MiB", "args.dest": "reused", "setup": "trial"},
    ),
    Planted(
        "allocator",
        "empty_cache() before each call",
        {"before": "torch.cuda.empty_cache()", "stmt": "torch.empty(2**24 + trial, device=device)"},
        {"samples": 20},
    ),
    Planted(
        "gpu_throttle",
        "large matmuls until the power limit bites",
        {"setup": "m = torch.randn(8192, 8192, device=device, dtype=torch.bfloat16)\nm @ m", "stmt": "m @ m"},
        {"samples": 500, "processes": 1, "clocks": "wall", "isolation": "point"},
    ),
    Planted(None, "nothing: a matmul", {"setup": _MATRIX, "stmt": "m @ m"}),
]
