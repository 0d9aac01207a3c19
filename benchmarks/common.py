"""What the benchmarks share: running gpuexp as a user does, and printing Markdown tables."""

import contextlib
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

import gpuexp
from gpuexp.analysis import noise
from gpuexp.reporting.progress import Reporter
from gpuexp.runner import local
from gpuexp.runner.sweep import run_overrides
from gpuexp.runner.workers import Pool

SCRATCH = tempfile.TemporaryDirectory(prefix="gpuexp-benchmark-")


def fresh_path() -> Path:
    return Path(SCRATCH.name, uuid.uuid4().hex[:8])


def sweep_words(content: dict[str, Any]) -> list[str]:
    """Writes a sweep file, and returns the words that select it."""
    (folder := fresh_path() / "sweep").mkdir(parents=True)
    (folder / "benchmark.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return ["+sweep=benchmark", "--config-dir", str(folder.parent)]


def timed_process(*command: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(
            f"{command} exited with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
        )
    return time.perf_counter() - start


def run_command(*words: str) -> tuple[gpuexp.Run, float]:
    """The run, and the seconds that its whole process took."""
    out = fresh_path()
    seconds = timed_process("-m", "gpuexp", *words, f"out={out}")
    return gpuexp.load(out), seconds


class KeptPool(Pool):
    """Saves each run the import of torch. Every worker is still a fresh fork."""

    def close(self) -> None:
        pass

    def end(self) -> None:
        super().close()


def run_in(pool: KeptPool, content: dict[str, Any]) -> gpuexp.Run:
    sweep, _, folder = sweep_words(content)
    plan = run_overrides([sweep, f"out={fresh_path()}", "dry_run=true"], Reporter(), [folder]).plans[0]
    return gpuexp.load(local.start(plan, "", Reporter(), pool))


def judged(estimate: noise.Estimate) -> noise.Ratio:
    """Alone, without the widening that a table of many comparisons gets."""
    return noise.judge([estimate], 0.05)[0]


def hardware(run: gpuexp.Run) -> str:
    machine = run.machine
    cards = [f"{gpu['name']} (driver {gpu.get('driver')})" for gpu in machine["gpus"]]
    host = f"{machine['host']['cpu_name']}, {machine['host']['cpus']} CPUs"
    return "; ".join([*cards, host, f"torch {machine['software']['torch']}"])


@contextlib.contextmanager
def table(*headers: str) -> Iterator[Any]:
    """Yields a function that prints a row, so that a long benchmark shows each result as it comes."""

    def row(*cells: object) -> None:
        print("| " + " | ".join("" if cell is None else str(cell) for cell in cells) + " |", flush=True)

    print()
    row(*headers)
    row(*["---"] * len(headers))
    yield row
    print()


def met(condition: bool) -> str:
    return "met" if condition else "MISSED"
