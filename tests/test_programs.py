"""A program as the subject of a sweep: its verdict, its memory, its axes and its errors."""

from collections import defaultdict

import pytest
from helpers import BRIEF, by, commit, git, loop, plain

import gpuexp
from gpuexp.model.point import Point
from gpuexp.runner.views import preload_for


def test_a_faster_program_is_named_with_its_results_and_the_line_behind_the_difference(work):
    for name, text in {"old": loop(0.02), "new": loop(0.001), "wrong": loop(0.001, rate=0.02)}.items():
        work.write(f"{name}.py", text)
    run = work.run("program=old.py,new.py,wrong.py", "processes=3", "samples=9", "fail_on=slower")
    found = {each.candidate: each for each in gpuexp.compare(run, by="program")}
    assert {name: (each.verdict, each.results) for name, each in found.items()} == {
        "new.py": ("faster", "identical"),
        "wrong.py": ("faster", "different"),
    }
    assert found["new.py"].account[0]["where"] == "old.py:7"
    assert found["new.py"].startup_ns and found["new.py"].peak_bytes is not None
    sentence = next(each for each in plain(run.printed).split(". ") if "wrong.py is" in each)
    assert "but its results are different" in sentence
    assert set(run.points["in_turns"].to_pylist()) == {True}
    for words in ([], ["--markdown"]):
        compared = plain(work.cli("compare", "run", "--by", "program", *words).stdout)
        assert "wrong.py gives different results" in compared.partition("times")[0]
        assert "new.py gives identical results" in compared
    work.cli("report", "run", "-o", "page.md")
    assert "its results are different" in (work.path / "page.md").read_text()


def test_the_line_behind_a_difference_is_named_whether_it_costs_in_each_step_or_in_few(work):
    lines = {"base": "pass", "fills": "torch.ones(2**23)", "naps": "step % 6 or time.sleep(0.0025)"}
    for name, line in lines.items():
        work.write(f"{name}.py", loop() + f"        {line}\n")
    for name in ("fills", "naps"):
        words = ("processes=6", "samples=300") if name == "naps" else ("processes=3", "samples=30")
        run = work.run(f"program=base.py,{name}.py", *words, "threads=1", out=name)
        assert f"{name}.py loses time to base.py at {name}.py:11." in plain(run.printed)


def test_a_program_that_does_not_fit_is_named(work):
    work.write("a.py", "import sys, torch\ntorch.empty(2 ** int(sys.argv[1]))\n")
    run = work.run("program=a.py ${args.power}", "args.power=1,50", *BRIEF)
    assert "args.power=50 does not fit in memory" in plain(run.printed) and "Warning" not in run.printed


def test_a_revision_keeps_its_links_and_its_empty_submodules(work, tmp_path):
    (tmp_path / "n.txt").write_text("1")
    (work.path / "data").symlink_to(tmp_path)
    (work.path / "sub").mkdir()
    git(work, "init", "-qb", "main")
    git(work, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    commit(work, {"a.py": "open('data/n.txt')\n"})
    run = work.run("program=a.py", "rev=main,.", *BRIEF)
    assert run.points["status"].to_pylist() == ["ok", "ok"]


def test_the_peak_is_of_all_cards_and_outlasts_the_programs_resets(monkeypatch):
    import torch

    from gpuexp.trial.cards import Peaks

    held = [0, 700, 50]
    fakes = {
        "is_initialized": lambda: True,
        "get_allocator_backend": lambda: "native",
        "device_count": lambda: len(held),
        "memory_stats_as_nested_dict": lambda card: defaultdict(lambda: {"all": {"peak": held[card]}}),
        "reset_peak_memory_stats": lambda: held.__setitem__(1, 10),
    }
    for owner in filter(None, (torch.cuda.memory, getattr(torch, "accelerator", None))):
        monkeypatch.setattr(owner, "reset_peak_memory_stats", None, raising=False)
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    peaks = Peaks()
    torch.cuda.reset_peak_memory_stats()
    assert (held, peaks.total("allocated_bytes")) == ([0, 10, 50], 750)


@pytest.mark.gpu
def test_on_a_gpu_a_program_that_resets_the_peak_keeps_it(work):
    text = """
        import torch
        model = torch.nn.ReLU()
        while True:
            model(torch.ones(2**26, device="cuda"))
            torch.cuda.reset_peak_memory_stats()
        """
    work.write("a.py", text)
    assert work.run("program=a.py", *BRIEF).points["peak_bytes"][0].as_py() == pytest.approx(2**29, rel=0.01)


def test_axes_reach_the_program(work):
    work.write("pack/__init__.py", "")
    work.write("pack/size.py", "N = 1\n")
    work.write(
        "pack/main.py",
        """
        import os, sys, torch
        from pack.size import N
        torch.backends.cudnn.benchmark = False
        with open("seen/log", "a") as log:
            print(N, sys.argv[1], os.environ["MODE"], torch.get_num_threads(), os.environ["WANDB_MODE"], file=log)
        """,
    )
    git(work, "init", "-qb", "main")
    commit(work, {".gitignore": "run\n__pycache__\n"})
    work.write("pack/size.py", "N = 2\n")
    work.write(
        "more.patch",
        "--- a/pack/__init__.py\n+++ b/pack/__init__.py\n@@ -0,0 +1 @@\n+import sys; sys.argv[1] += '!'\n",
    )
    (work.path / "seen").mkdir()
    axes = (
        "args.word=hi",
        "env.MODE=m",
        "threads=1",
        "rev=main,.",
        "patch=none,more.patch",
        "flags.cudnn_benchmark=true",
    )
    run = work.run("program=-m pack.main ${args.word}", *axes, "writable=seen", "processes=1")
    seen = sorted((work.path / "seen/log").read_text().splitlines())
    assert seen == [f"{size} {word} m 1 offline" for size in (1, 2) for word in ("hi", "hi!")]
    assert (work.path / "pack/__init__.py").read_text() == ""
    assert "timed whole" in plain(run.printed)
    assert "sets flags.cudnn_benchmark itself" in plain(run.printed)


def test_a_program_that_cannot_run_gets_its_own_error(work):
    texts = {
        "good": loop(),
        "crashes": "import torch\n{}['key']\n",
        "exits": "raise SystemExit(3)",
        "ranks": "import torch\ntorch.multiprocessing.spawn(print, nprocs=2)",
        "typo": "def f(:\n",
    }
    for name, text in texts.items():
        work.write(f"{name}.py", text)
    run = work.run("program=" + ",".join(f"{name}.py" for name in texts), *BRIEF, status=1)
    reasons = {name: row["reason"] for name, row in by(run, "program").items()}
    assert reasons["good.py"] is None
    assert "crashes.py:2: KeyError" in reasons["crashes.py"]
    assert "exited with 3" in reasons["exits.py"] and "several ranks" in reasons["ranks.py"]
    assert "SyntaxError" in reasons["typo.py"]
    assert plain(run.printed).index("KeyError") < plain(run.printed).index("good.py")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["program=absent.py"], "cannot open 'absent.py'"),
        (["program=a.py", "patch=absent.patch"], "cannot open 'absent.patch'"),
        (["program=a.py", "patch=stale.patch"], "does not apply"),
        (["program=torchrun --nproc-per-node 2 a.py"], "several ranks"),
        (["program=python a.py"], "no interpreter"),
        (["program=a.py", "shape=4x4"], "shape does not apply to a program"),
        (["program=a.py", "args.batch=2"], "Put ${args.batch} into its command"),
        (["program=a.py", "writable=absent"], "is not a folder"),
        (["stmt=x + 1,x * 0", "python=default,python3", "fail_on=results"], "needs a `reference`"),
        (["program=a.py", "items=64,256"], "several amounts of work"),
        (["program=a.py", "items=batch"], "write items='${args.batch}'"),
        (["op=sum", "writable=."], "needs program=SCRIPT"),
        (["tune", "absent.py"], "cannot open 'absent.py'"),
        (["tune", "shape=4", "a.py"], "The program's own arguments go behind its name"),
        (["tune", "../a.py"], "working folder only"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(work, words, message):
    work.write("a.py", "x = 1\n")
    work.write("stale.patch", "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 2\n+x = 3\n")
    assert message in plain(work.cli(*words, status=2).stderr)
    assert not (work.path / "outputs").exists()


def test_slow_imports_are_loaded_once_unless_the_project_has_its_own(work):
    def statements():
        found = preload_for(Point({"program": "timm_demo.py"}), 1)
        return found and found.statements

    work.write("timm_demo.py", "import timm\n")
    assert statements() == ("import timm",)
    work.write("timm.py", "")
    assert statements() is None
