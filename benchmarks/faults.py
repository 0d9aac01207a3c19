"""Kills a sweep at random moments, resumes it, and checks that no finished row is lost or doubled."""

import contextlib
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

import gpuexp

SWEEP = (
    "op=add,sum",
    "shape=64,4096",
    "threads=1,2",
    "gap=0,2ms",
    "processes=4",
    "samples=20",
    "warmup=2",
    "device=cpu",
)
FAULTS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGKILL of a worker")
KEY = ["point_id", "stage", "process", "round", "seq", "phase"]


def start(*words: object) -> psutil.Popen:
    command = [sys.executable, "-m", "gpuexp", *map(str, words)]
    # A shell's background job ignores SIGINT, and so would everything that it starts.
    reset = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    return psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=reset
    )


def rows(folder: Path, columns: list[str]) -> Counter:
    return Counter(zip(*gpuexp.load(folder).samples.select(columns).to_pydict().values(), strict=True))


def until_stored(process: psutil.Popen, folder: Path) -> None:
    while not folder.exists() and process.poll() is None:
        time.sleep(0.005)


def unbroken(folder: Path) -> tuple[Counter, float]:
    """The rows that every trial must end with, and how long the run lasts once its folder exists."""
    process = start(*SWEEP, f"out={folder}")
    until_stored(process, folder)
    begun = time.monotonic()
    assert process.wait() == 0, process.stderr.read()
    return rows(folder, KEY), time.monotonic() - begun


def resumed(folder: Path) -> subprocess.CompletedProcess:
    return subprocess.run([sys.executable, "-m", "gpuexp", "resume", folder], capture_output=True, text=True)


def trial(folder: Path, fault: str, delay_s: float, expected: Counter, resume: Callable = resumed) -> Counter:
    process = start(*SWEEP, f"out={folder}")
    until_stored(process, folder)
    time.sleep(delay_s)
    workers = process.children(recursive=True) if process.poll() is None else []
    with contextlib.suppress(psutil.NoSuchProcess):
        if fault != "SIGKILL of a worker":
            process.send_signal(getattr(signal, fault))
        elif workers:
            workers[-1].kill()
    errors = process.communicate()[1]
    time.sleep(0.3)
    left = 0
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            left += worker.status() != psutil.STATUS_ZOMBIE

    timed = [*KEY, "start_ns", "wall_ns"]
    partial, finished = gpuexp.load(folder).partial, rows(folder, timed)
    done = resume(folder)
    errors += done.stderr
    final = rows(folder, KEY)
    return Counter(
        kills=1,
        partial=int(partial),
        kept=finished.total(),
        lost=(finished - rows(folder, timed)).total() + (expected - final).total(),
        doubled=(final - expected).total(),
        left=left,
        errors=int(done.returncode != 0 or "Traceback" in errors or gpuexp.load(folder).partial),
    )


def main() -> None:
    from common import fresh_path, met, table

    expected, seconds = unbroken(fresh_path())
    moments, totals = random.Random(0), {fault: Counter() for fault in FAULTS}
    for number in range(50):
        fault = FAULTS[number % len(FAULTS)]
        totals[fault].update(trial(fresh_path(), fault, moments.uniform(0, 0.85 * seconds), expected))
    names = ("kills", "partial", "kept", "lost", "doubled", "left", "errors")
    headers = (
        "Kills",
        "Left the run partial",
        "Rows stored by then",
        "Rows lost",
        "Rows doubled",
        "Workers left",
        "Errors",
    )
    with table("Fault", *headers) as row:
        for fault, counts in totals.items():
            row(fault, *(f"{counts[name]:,}" for name in names))
    print(met(not any(counts[name] for counts in totals.values() for name in names[3:])))


if __name__ == "__main__":
    main()
