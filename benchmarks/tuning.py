"""Whether programs get the right verdicts, and whether `gpuexp tune` keeps its promise.

usage: tuning.py pairs FOLDER [NAME...]   each NAME.py against its NAME_fixed.py, and against itself
       tuning.py breaking                 ten edits that break a training, and three that do not
       tuning.py tune FOLDER [NAME...]    tunes each NAME.py, applies the patch, and runs the whole script plainly

For `tune`, a script prints `RESULT` and the seconds that its loop took.
"""

import json
import multiprocessing
import operator
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

from common import fresh_path, hardware, run_command, table

import gpuexp
from gpuexp.analysis.compare import edits

PROGRAMS = Path(__file__).parent.resolve() / "programs"


def enter_copy(folder: Path, names: list[str]) -> list[str]:
    os.chdir(shutil.copytree(folder, fresh_path(), ignore=shutil.ignore_patterns("outputs")))
    return names or sorted(each.name.removesuffix("_fixed.py") for each in Path().glob("*_fixed.py"))


def pairs(folder: str, *chosen: str) -> None:
    with table("script", "fixed", "speed", "results", "itself", "speed", "results", "seconds") as row:
        for name in enter_copy(Path(folder), list(chosen)):
            shutil.copy(f"{name}.py", f"{name}_again.py")
            run, seconds = run_command(f"program={name}.py,{name}_fixed.py,{name}_again.py", "processes=3")
            found = {each.candidate: each for each in gpuexp.compare(run, by="program")}
            sides = found[f"{name}_fixed.py"], found[f"{name}_again.py"]
            cells = (
                (each.verdict, f"{1 / each.ratio:.2f}", each.results or each.results_reason) for each in sides
            )
            row(name, *(cell for own in cells for cell in own), f"{seconds:.0f}")
    print(hardware(run))


def breaking() -> None:
    enter_copy(PROGRAMS, [])
    text, kinds = Path("breakable.py").read_text(), json.loads(Path("breakable_edits.json").read_text())
    every = kinds["breaking"] | kinds["sound"]
    for name, (old, new) in every.items():
        Path(f"{name}.py").write_text(text.replace(old, new))
    run, _ = run_command(
        "program=breakable.py," + ",".join(f"{name}.py" for name in every),
        "processes=1",
        "samples=5",
        "trace=off",
    )
    with table("edit", "breaks it", "results", "why") as row:
        for each in gpuexp.compare(run, by="program"):
            row(
                each.candidate,
                each.candidate.removesuffix(".py") in kinds["breaking"],
                each.results,
                each.results_reason,
            )
    print(hardware(run))


def _run(script: str, log: Path) -> None:
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")


def plain_seconds(script: str) -> float:
    """Of its loop, in a fork of a process that has imported torch. NaN if it fails."""
    process = multiprocessing.get_context("fork").Process(target=_run, args=(script, log := fresh_path()))
    process.start()
    process.join()
    found = re.findall(r"RESULT ([0-9.]+)", log.read_text())
    return float(found[-1] if found and not process.exitcode else "nan")


def tune(folder: str, *chosen: str) -> None:
    import torch  # noqa: F401

    kept = Path(os.environ.get("KEEP") or fresh_path()).resolve()
    with table(
        "script", "seconds", "patch", "edits", "a step", "all steps", "plain run", "the thread's fix"
    ) as row:
        for name in enter_copy(Path(folder), list(chosen)):
            begun, script, out = time.monotonic(), f"{name}.py", kept / name
            done = subprocess.run(
                [sys.executable, "-m", "gpuexp", "tune", f"out={out}", script], capture_output=True, text=True
            )
            seconds = f"{time.monotonic() - begun:.0f}"
            if done.returncode:
                row(name, seconds, "failed", " ".join(done.stderr.split())[-600:])
                continue
            run = gpuexp.load(out).only()
            tuning = run.folder.read_tuning()
            patches = [
                each
                for each in (("tune", tuning.best), ("lower_precision", tuning.lower_precision))
                if each[1]
            ]
            if not patches:
                row(name, seconds, "none", ", ".join(f"{each.name}: {each.fate}" for each in tuning.edits))
                continue
            before_s, fixed = plain_seconds(script), f"{name}_fixed.py"
            fix = f"{before_s / plain_seconds(fixed):.2f}" if Path(fixed).exists() else None
            for patch, variant in patches:
                subprocess.run(["git", "apply", out / f"{patch}.patch"], check=True)
                names = [
                    each.name
                    for each in tuning.edits
                    if each.fate == "kept" and each.lowers_precision == (patch != "tune")
                ]
                effect = edits.effect_of(run, variant)
                whole = tuning.steps and f"{operator.truediv(*effect.loop_ns(tuning.steps)):.2f}"
                plain = f"{before_s / plain_seconds(script):.2f}"
                row(name, seconds, patch, ", ".join(names), f"{effect.speed:.2f}", whole, plain, fix)


if __name__ == "__main__":
    {"pairs": pairs, "breaking": breaking, "tune": tune}[sys.argv[1]](*sys.argv[2:])
