"""Installed copies, run outside the checkout. They borrow this environment's dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT

import gpuexp

TINY = ["+sweep=h2d_copy", "shape=4KiB", "processes=1", "samples=2", "trace=off"]


def test_the_main_sweep_runs_from_an_install(work, tmp_path):
    """pip builds a wheel of what git tracks, so this covers both ways to install."""
    copy = tmp_path / "copy"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "outputs", "__pycache__"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "copy"]):
        subprocess.run(["git", *command], cwd=copy, check=True)
    target = f"git+{copy.as_uri()}"
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", "--no-compile", target], check=True)
    shutil.rmtree(copy)
    # A folder named in a .pth file is not searched for more of them, so the editable install stays out.
    (site,) = (tmp_path / "env/lib").glob("*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for words in ([*TINY, "out=run"], ["report", "run", "-o", "run.html"]):
        subprocess.run([tmp_path / "env/bin/gpuexp", *words], check=True, env=env, capture_output=True)
    assert "ok" in gpuexp.load("run").points["status"].to_pylist()
    assert subprocess.check_output(
        [python, "-c", "import gpuexp; print(gpuexp.__file__)"], env=env, text=True
    ).startswith(str(site))


@pytest.mark.fresh
def test_a_system_without_linuxs_calls_runs_with_null_evidence(work):
    hook = """
        import os, sys
        if "gpuexp" in " ".join(sys.orig_argv):
            import filelock, pandas, psutil, pyarrow.compute, scipy.special, torch  # these go by the real system
            sys.platform = "elsewhere"
            for name in ("fork", "sched_getaffinity", "killpg"):
                delattr(os, name)
            real_open = os.open
            def open_outside_proc(path, *rest, **more):
                return real_open("/absent" if str(path).startswith(("/proc", "/sys")) else path, *rest, **more)
            os.open = open_outside_proc
        """
    work.env["PYTHONPATH"] = str(work.write("hooks/sitecustomize.py", hook).parent)
    run = work.run(*TINY)
    assert set(run.points["start_method"].to_pylist()) == {"spawn"} and run.samples["wall_ns"].null_count == 0
    assert run.samples["minor_faults"].null_count == len(run.samples) > 0
