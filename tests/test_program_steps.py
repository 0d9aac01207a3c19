"""Which steps of a program under test are timed, and what counts as the same work."""

import operator

import pytest
from helpers import BRIEF, by, loop, plain

import gpuexp
from gpuexp.model.trial import steady_steps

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


@pytest.mark.parametrize(
    ("step_s", "epoch", "steps"),
    [(0.01, None, 150), (0.01, 128, 128), (0.3, 7, 14), (0.1, 1000, 15), (2, 3, 10)],
)
def test_a_trial_is_whole_epochs_where_those_are_short(step_s, epoch, steps):
    assert steady_steps(step_s, None, epoch) == steps
