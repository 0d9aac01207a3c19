"""Revisions and interpreters as axes, measuring until it is known, and the gate."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
from helpers import ROOT, SMALL, by, commit, git, plain, samples_of, small_environment

import gpuexp
from gpuexp.reporting.words import time_text

PACKAGE = """\
import time
def f(x):
    end = time.perf_counter() + {}
    while time.perf_counter() < end: pass
"""
SWEEP = "grid: {setup: import mypkg, stmt: mypkg.f(x), shape: 4}\nbudget: 40ms\n"


def state_of(work):
    return {file: file.read_bytes() for file in (work.path / ".git").rglob("*") if file.is_file()}


def recipe(title):
    section = (ROOT / "docs/gate.md").read_text().partition(f"## {title}")[2]
    return re.search(r"```bash\n(.*?)```", section, re.DOTALL)[1]


def shell(work, script, **more):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
    env = os.environ | work.env | {"PATH": path} | more
    return subprocess.run(["bash", "-ec", script], cwd=work.path, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def history(new_workspace):
    """The second of three commits is the slow one."""
    work = new_workspace("history")
    git(work, "init", "-qb", "main")
    files = {".gitignore": "outputs\nrun*\nsummary.md\n__pycache__\n", "conf/sweep/mine.yaml": SWEEP}
    commits = [commit(work, files | {"src/mypkg/__init__.py": PACKAGE.format(0.0005)})]
    git(work, "update-ref", "refs/remotes/origin/main", "main")
    git(work, "tag", "v1.0")
    git(work, "checkout", "-qb", "mine")
    commits += [commit(work, {"src/mypkg/__init__.py": PACKAGE.format(0.001)}), commit(work, {"notes": ""})]
    return work, commits


def test_the_ci_recipe_fails_with_the_line_and_leaves_the_repository_alone(history):
    work, commits = history
    work.write("notes", "changed")
    before = state_of(work)
    done = shell(work, recipe("In a CI job"), GITHUB_STEP_SUMMARY="summary.md")
    assert done.returncode == 3 and state_of(work) == before, done.stderr
    git(work, "checkout", "notes")
    assert (
        done.stdout.splitlines()[1].startswith("FAILED: rev=. is")
        and "Where rev=. loses time to" in done.stdout
    )
    assert "src/mypkg/__init__.py:4" in done.stdout and "| slower |" in (work.path / "summary.md").read_text()
    points = by(gpuexp.load(work.path / "run"), "rev")
    assert [each["commit"] for each in points.values()] == [commits[0], f"{commits[2]}+changes"]
    assert [json.loads(each["imported_from"])["mypkg"] for each in points.values()] == [
        "checkout:src/mypkg/__init__.py",
        "src/mypkg/__init__.py",
    ]


def test_the_bisect_recipe_finds_the_commit(history):
    work, commits = history
    done = shell(work, recipe("Finding the commit"))
    assert f"{commits[1]} is the first bad commit" in done.stdout, done.stdout + done.stderr


def test_equal_revisions_pass_and_an_undecided_result_is_said_loudly(history):
    work, _ = history
    words = ("+sweep=mine", "rev=HEAD~,HEAD", "fail_on=slower", "trace=off")
    assert work.run(*words, "precision=2%", out="run_same").printed.splitlines()[1].startswith("PASSED: ")
    printed = " ".join(work.run(*words, "processes=2", out="run_few").printed.split())
    assert "UNDECIDED: rev=HEAD against rev=HEAD~" in printed and "needs processes=3" in printed


def test_a_checkout_is_removed_after_a_kill_and_resume_keeps_to_its_commit(work):
    git(work, "init", "-qb", "main")
    first = commit(work, {"mypkg.py": "N = 1", ".gitignore": "scratch\nrun\n"})
    work.env["TMPDIR"] = str(work.write("scratch/file", "").parent)
    stmt = "stmt=assert mypkg.N == 1\nif not os.path.exists('begun'): open('begun', 'w'); time.sleep(60)"
    process = work.start("setup=import mypkg, os, time", stmt, "rev=main", *SMALL, "out=run")
    while not (work.path / "begun").exists():
        assert process.poll() is None
        time.sleep(0.05)
    assert list(work.path.glob("scratch/gpuexp-*/*/mypkg.py"))
    process.kill()
    process.communicate()
    commit(work, {"mypkg.py": "N = 22"})
    work.cli("resume", "run")
    assert not list(work.path.glob("scratch/gpuexp-*"))
    assert gpuexp.load("run").points["commit"].to_pylist() == [first]


def test_the_upgrade_recipe_names_the_versions_that_differ(work):
    site = small_environment(work, "old-venv")
    info = next(site.glob("numpy-*.dist-info"))
    version = info.stem.partition("-")[2]
    info.rename(site / "numpy-1.0.dist-info")
    work.write(site / "gpuexp/__init__.py", "raise SystemExit('another gpuexp')")
    work.write(
        "conf/sweep/mine.yaml",
        "grid: {stmt: x + 1, shape: 4}\nbudget: 10ms\nprocesses: 2\nmax_time: 1s\ntrace: off",
    )
    done = shell(work, recipe("Did the upgrade slow us down?"))
    assert f"numpy_version 1.0 → {version}" in done.stdout, done.stdout + done.stderr
    assert gpuexp.compare("run", by="python")[0].paired


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("rev=mian", "no commit 'mian'. Its latest branches and tags: main"),
        ("rev=--all", "no commit '--all'"),
        ("python=nowhere", "neither an interpreter nor"),
        ("python=bare", "No module named 'torch'"),
        ("fail_on=slower", "needs something to compare"),
        ("precision=2", "Write it like 5%"),
    ],
)
def test_a_bad_revision_or_interpreter_is_bad_input(work, words, said):
    git(work, "init", "-qb", "main")
    commit(work, {"a": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    assert said in work.cli("stmt=1", words, status=2).stderr and not (work.path / "outputs").exists()


def test_only_the_points_that_need_them_get_more_processes_and_disagreement_is_said(work):
    setup = "import os, time; open('count', 'a').write('x' * noisy); wait = 1e-4 * 30 ** (os.path.getsize('count') % 2 * noisy)"
    stmt = "end = time.perf_counter() + wait\nwhile time.perf_counter() < end: pass"
    words = (f"setup={setup}", f"stmt={stmt}", "args.noisy=0,1", "samples=10", "warmup=1", "trace=off")
    run = work.run(*words, "precision=20%", "max_time=5s")
    steady, noisy = run.points["processes"].to_pylist()
    assert steady == 5 < noisy and not run.partial and "time was up before precision=20%" in run.printed
    two = work.run(*words, "processes=2", out="two")
    calls = samples_of(two, by(two, "args.noisy")[1], phase="steady")
    low, high = sorted(calls.groupby("process").wall_ns.median())
    said = f"*{time_text(low)}–{time_text(high)}"
    assert said in plain(two.printed) and low < 1e6 < 3e6 <= high


def test_measure_compares_callables_and_a_notebook_shows_it(work, capsys):
    run = gpuexp.measure({"<short>": lambda: sum(range(1000)), "long": lambda: sum(range(5000))})
    (comparison,) = results = gpuexp.compare(run, by="variant")
    assert (comparison.verdict, comparison.paired) == (
        "slower",
        True,
    ) and "from one process" in comparison.reason
    for html in (run._repr_html_(), results._repr_html_()):
        assert "<table>" in html and "&lt;short&gt;" in html and "<short>" not in html
        assert ">slower<" in html and "from one process" in html
    gpuexp.show(run)
    assert "long" in capsys.readouterr().out and "long" in gpuexp.report(run, "page.md").read_text()
