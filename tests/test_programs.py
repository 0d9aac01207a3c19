"""A program as the subject of a sweep: its verdict, its results, its axes and its errors."""

import json
import operator
from collections import defaultdict
from dataclasses import replace

import pytest
from helpers import ROOT, by, commit, git, plain

import gpuexp
from gpuexp.analysis.compare import results
from gpuexp.model.point import Point
from gpuexp.model.trial import steady_steps
from gpuexp.runner.views import preload_for

BRIEF = ("processes=1", "samples=3", "warmup=4", "trace=off")
LOOP = """
    import os, sys, time
    import torch
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr={rate})
    for step in range(10**6):
        time.sleep({sleep})
        optimizer.zero_grad()
        model(torch.ones(2, 4)).square().sum().backward()
        optimizer.step()
"""


def loop(sleep=0, rate=0.01):
    return LOOP.format(sleep=sleep, rate=rate)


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


def test_edits_that_break_the_training_are_different_and_sound_ones_are_not(work):
    text = (ROOT / "benchmarks/programs/breakable.py").read_text()
    edits = json.loads((ROOT / "benchmarks/programs/breakable_edits.json").read_text())
    unjudged = {
        "other_batch": ("32", "16"),
        "other_stream": ("model.train()", "inputs = torch.randn_like(inputs)"),
    }
    halves = "for x, y in zip(inputs[batch].chunk(2), labels[batch].chunk(2)):"
    whole = text[text.index("    loss = ") : text.index("    optimizer.step")]
    parts = f"    optimizer.zero_grad()\n    {halves}\n        nn.functional.cross_entropy(model(x), y).backward()\n"
    edits["breaking"] |= {
        "sums_twice": (whole, parts),
        "stale_statistics": ("BatchNorm2d(8)", "BatchNorm2d(8, momentum=0.0)"),
    }
    every = {"base": ("", "")} | edits["breaking"] | edits["sound"] | unjudged
    for name, (old, new) in every.items():
        assert old in text
        work.write(f"{name}.py", text.replace(old, new))
    run = work.run("program=" + ",".join(f"{name}.py" for name in every), *BRIEF)
    found = {each.candidate.removesuffix(".py"): each for each in gpuexp.compare(run, by="program")}
    assert {found[name].results for name in edits["breaking"]} == {"different"}
    assert {found[name].results for name in edits["sound"]} <= {"identical", "close"}
    assert {found[name].results for name in unjudged} == {None}
    # On a GPU, convolutions get the wider limits of TF32.
    stored = run.only()
    prints = {
        each.point.program[:-3]: replace(stored.outcomes_of(each)[0].trial.fingerprint, is_low_precision=True)
        for each in stored.results
    }
    assert {results.judge(prints["base"], None, prints[name]).verdict for name in edits["breaking"]} == {
        "different"
    }
    assert "shape" in found["other_batch"].results_reason and "random" in found["other_stream"].results_reason


EVALUATES_FIRST = """
    import sys, time, torch
    model, (when, rate, sleep) = torch.nn.Linear(4, 4), sys.argv[1:]
    def evaluate():
        with torch.no_grad():
            for _ in range(200):
                model(torch.ones(64, 4))
    when == "early" and evaluate()
    optimizer = torch.optim.SGD(model.parameters(), lr=float(rate))
    when == "late" and evaluate()
    while when != "only":
        time.sleep(float(sleep))
        model(torch.ones(2, 4)).square().sum().backward()
        optimizer.step()
    evaluate()
"""


@pytest.mark.parametrize(
    "words", [["args.when=early"], ["args.when=late"], ["args.when=late", "step=train.py:11"]]
)
def test_an_evaluation_ahead_of_the_training_is_neither_timed_nor_compared(work, words):
    work.write("train.py", EVALUATES_FIRST)
    programs = "program=train.py ${args.when} 0.01 0.002,train.py ${args.when} 0.02 0.02"
    run = work.run(programs, *words, *BRIEF, "processes=2")
    assert gpuexp.compare(run, by="program")[0].results == "different"
    assert run.points["call_items"].to_pylist() == [2, 2] and set(run.points["n"].to_pylist()) == {6}
    assert all(map(operator.gt, run.points["wall_median_ns"].to_pylist(), [2e6, 20e6]))


def test_a_program_that_makes_an_optimizer_and_only_evaluates_is_measured(work):
    work.write("train.py", EVALUATES_FIRST.replace("200", "40"))
    run = work.run("program=train.py only 0.01 0", "processes=2")
    assert run.points["call_items"].to_pylist() == [64] and "aten::linear" in str(run.account["operator"])


def test_an_evaluation_ahead_changes_neither_the_results_nor_the_batch_of_a_step_with_a_closure(work):
    text = """
        import sys, torch
        from torch.utils.data import DataLoader
        model = torch.nn.Linear(4, 4)
        optimizer, batches = torch.optim.SGD(model.parameters(), lr=0.01), iter(DataLoader(torch.ones(999, 4), 2, True))
        with torch.no_grad(), torch.random.fork_rng([]):
            for batch in DataLoader(torch.ones(int(sys.argv[1]), 4), 16):
                model(batch)
        for batch in batches:
            optimizer.step(lambda: (optimizer.zero_grad(), model(batch).square().sum().backward()))
        """
    work.write("a.py", text)
    run = work.run("program=a.py 0,a.py 32,a.py 320", *BRIEF)
    assert [each.results for each in gpuexp.compare(run, by="program")] == ["identical"] * 2
    assert run.points["call_items"].to_pylist() == [2] * 3


def test_the_order_of_parameters_and_a_sparse_gradient_change_nothing_and_a_far_smaller_update_does(work):
    text = """
        import sys, torch
        from torch import nn
        model = nn.Sequential(nn.Embedding(300000, 64, sparse="sparse" in sys.argv), nn.Linear(64, 64), nn.Linear(64, 64))
        parameters = list(model.parameters())
        parameters[1:] = parameters[3:] + parameters[1:3] if "turned" in sys.argv else parameters[1:]
        optimizer = torch.optim.SGD(parameters, lr=1e-4 if "timid" in sys.argv else 1e-2)
        "timid" in sys.argv and torch.rand(1)
        while True:
            optimizer.zero_grad()
            model(torch.randint(8, (32,))).square().mean().backward()
            optimizer.step()
        """
    work.write("a.py", text)
    run = work.run("program=a.py,a.py turned,a.py sparse,a.py timid", *BRIEF)
    found = {each.candidate.split()[1]: each for each in gpuexp.compare(run, by="program")}
    assert (found["turned"].results, found["timid"].results) == ("identical", "different")
    assert found["sparse"].results in ("identical", "close")
    # The dense gradient takes 73 MiB.
    assert found["sparse"].peak_bytes < found["sparse"].baseline_peak_bytes - 50 * 2**20


def test_one_backward_pass_at_the_end_leaves_the_evaluation_as_the_steps(work):
    text = """
        import torch
        model = torch.nn.Linear(4, 4)
        for n in range(40):
            y = model(torch.ones(2, 4))
        y.sum().backward()
        """
    work.write("a.py", text)
    work.write("b.py", text.replace("ones(2, 4)", "ones(2, 4) + (n == 1)"))
    run = work.run("program=a.py,b.py", *BRIEF)
    assert gpuexp.compare(run, by="program")[0].results == "different"


def test_the_line_behind_a_difference_is_named_whether_it_costs_in_each_step_or_in_few(work):
    lines = {"base": "pass", "fills": "torch.ones(2**23)", "naps": "step % 6 or time.sleep(0.0025)"}
    for name, line in lines.items():
        work.write(f"{name}.py", loop() + f"        {line}\n")
    for name in ("fills", "naps"):
        words = ("processes=6", "samples=300") if name == "naps" else ("processes=3", "samples=30")
        run = work.run(f"program=base.py,{name}.py", *words, "threads=1", out=name)
        assert f"{name}.py loses time to base.py at {name}.py:11." in plain(run.printed)


def test_sides_with_other_numbers_of_steps_say_so(work):
    for count in (12, 24):
        work.write(f"a{count}.py", loop().replace("10**6", str(count)))
    run = work.run("program=a12.py,a24.py", "processes=1", "trace=off")
    assert "That is for one step, and it has 24 against 12." in plain(run.printed)


def test_a_step_with_more_rows_gets_both_ratios_and_fails_no_gate_if_they_disagree(work):
    work.write("small.py", loop(0.004))
    work.write("large.py", loop(0.008).replace("ones(2, 4)", "ones(16, 4)"))
    run = work.run("program=small.py,large.py", *BRIEF, "processes=3", "samples=10", "fail_on=slower")
    assert "UNDECIDED" in run.printed
    assert "16 rows of input against 2, and for each row it is" in plain(run.printed)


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


def test_dropout_in_another_layout_is_another_random_stream_and_autocast_inside_a_model_is_seen(work):
    text = """
        import torch
        from torch import nn
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Dropout(0.5), nn.Conv2d(8, 8, 3))
        {edit}
        optimizer, inputs = torch.optim.SGD(model.parameters(), lr=0.1), torch.randn(4, 3, 8, 8)
        while True:
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
        """
    edits = {
        "base": "",
        "layout": "model.to(memory_format=torch.channels_last)",
        "cast": "inner = torch.autocast('cpu')(model.forward); model.forward = lambda x: inner(x).float()",
    }
    for name, edit in edits.items():
        work.write(f"{name}.py", text.format(edit=edit))
    run = work.run("program=base.py,layout.py,cast.py", *BRIEF)
    found = {each.candidate: each for each in gpuexp.compare(run, by="program")}
    # Older releases of torch draw the same mask in either layout.
    assert found["layout.py"].results == "close" or "random numbers" in found["layout.py"].results_reason
    assert found["cast.py"].results == "close"


def test_batching_the_calls_of_a_model_is_judged_for_each_row(work):
    text = "import time, torch\nmodel = torch.nn.ReLU()\nwhile True:\n    model(torch.ones({}, 2))\n    time.sleep({})\n"
    work.write("small.py", text.format(16, 0.01))
    work.write("large.py", text.format(128, 0.02))
    run = work.run("program=small.py,large.py", *BRIEF, "samples=20")
    assert gpuexp.compare(run, by="program")[0].ratio == pytest.approx(0.25, rel=0.6)
    assert "For each item, large.py" in plain(run.printed)


def test_only_whole_steps_count_and_the_program_has_no_more_modules_or_frames_than_it_would(work):
    text = """
        import sys, time, torch, traceback
        assert "torch._dynamo" not in sys.modules and len(traceback.extract_stack()) == 1
        model = torch.nn.ReLU()
        for _ in range({}):
            model(torch.ones(2))
            time.sleep(0.02)
        """
    work.write("cut.py", text.format(1000))
    work.write("ends.py", text.format(9))
    run = work.run("program=cut.py,ends.py", "processes=1", "samples=6", "warmup=4", "trace=off")
    assert {name: row["n"] for name, row in by(run, "program").items()} == {"cut.py": 6, "ends.py": 3}
    stored = run.only()
    assert [stored.outcomes_of(each)[0].trial.all_steps for each in stored.results] == [None, 9]
    assert min(run.samples["wall_ns"].to_pylist()) > 20e6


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


@pytest.mark.parametrize(
    ("step_s", "epoch", "steps"),
    [(0.01, None, 150), (0.01, 128, 128), (0.3, 7, 14), (0.1, 1000, 15), (2, 3, 10)],
)
def test_a_trial_is_whole_epochs_where_those_are_short(step_s, epoch, steps):
    assert steady_steps(step_s, None, epoch) == steps
