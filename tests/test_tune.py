"""`gpuexp tune` from end to end."""

import signal
import subprocess
import time

from helpers import by, plain

import gpuexp

# It sleeps where the real costs would be, which keeps the gains clear on a busy machine.
PROGRAM = """
    import gc, sys, time
    import torch
    assert sys.argv[1:] == ["--name", "a,b ${c}"]
    gc.callbacks.append(lambda phase, info: info["generation"] == 2 and time.sleep(0.01))
    gc.freeze()
    torch.autograd.set_detect_anomaly(True)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(30):
        optimizer.zero_grad(set_to_none=False)
        if step and model.weight.grad is None:
            raise ValueError("no gradient")
        time.sleep(0.004 + 0.02 * torch.is_anomaly_enabled())
        model(torch.ones(2, 4)).square().sum().backward()
        optimizer.step()
        gc.collect()
    def once(): gc.collect(2)
    once()
    torch.save(model, "model.pt")
"""
WORDS = ("train.py", "--name", "a,b ${c}")


def test_the_patch_holds_the_edits_that_help_and_is_what_was_measured(work):
    script = work.write("train.py", PROGRAM)
    before = script.read_text()
    printed = plain(work.cli("tune", "out=run", "steps=24", *WORDS).stdout)
    assert script.read_text() == before and sorted(each.name for each in work.path.iterdir()) == [
        "run",
        "train.py",
    ]
    assert (
        "2 edits make a step" in printed
        and "with identical results. All 30 steps, with the slow first ones, go from about" in printed
    )
    assert "Apply them: git apply run/tune.patch" in printed
    assert "not kept: it fails" in printed and "train.py:13: ValueError: no gradient" in printed
    assert "Compile the model: not tried, since the steps now take" in printed
    run = gpuexp.load("run")
    points = by(run, "variant")
    assert points["best"]["processes"] >= 3
    assert {"original", "anomaly_off", "no_collect", "gradients_to_none"} < points.keys()
    assert (work.path / points["best"]["patch"]).read_bytes() == (work.path / "run/tune.patch").read_bytes()
    assert plain(work.cli("show", "run").stdout) == printed
    assert "train.py:14" in work.cli("show", "run/watch").stdout
    subprocess.run(["git", "apply", "run/tune.patch"], check=True)
    assert script.read_text() == before.replace("(True)", "(False)").replace("    gc.collect()\n", "")


def test_ctrl_c_gives_what_it_has(work):
    work.write("train.py", PROGRAM)
    process = work.start("tune", "out=run", "steps=16", *WORDS)
    next(line for line in process.stderr if line.startswith("Combining"))
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    printed = plain(process.communicate(timeout=60)[0])
    assert process.returncode == 130 and "not measured afresh" in printed
    subprocess.run(["git", "apply", "run/tune.patch"], check=True)
    assert not gpuexp.load("run").partial


def test_without_an_edit_it_gives_the_line_the_most_to_gain_and_the_command(work):
    text = "import time, torch\nmodel = torch.nn.ReLU()\nfor _ in range(40):\n    model(torch.ones(2))\n    time.sleep(0.01)\n"
    work.write("serve.py", text)
    # With more threads, a busy machine would be a reason to try one.
    work.env["OMP_NUM_THREADS"], work.is_fresh = "1", True
    printed = plain(lines := work.cli("tune", "out=run", "serve.py").stdout)
    assert "None of the edits" in printed and "all of this cost at serve.py:5" in printed
    assert "gpuexp program=serve.py,serve_new.py\n" in lines
    assert not (work.path / "run/tune.patch").exists()


def test_the_census_sees_which_datasets_change_between_epochs(work):
    text = """
        import numpy, torch
        from torch.utils.data import DataLoader, Subset
        from gpuexp.trial.census import Census
        from gpuexp.model.trial import TrialFacts
        class Set:
            def __init__(self): self.noise, self.order, self.x, self.steps = 1.0, numpy.arange(9), torch.ones(9), [Step()]
        class Step:
            def __init__(self): self.size = 8
        changes = "pass", "data.noise /= 2", "data.order[0] = 5", "data.x.mul_(2)", "data.steps[0].size = 16"
        for change in changes:
            census, data = Census(), Set()
            census.see_loader(loader := DataLoader(Subset(data, [0, 1])))
            exec(change)
            census.see_loader(loader)
            census.complete(facts := TrialFacts())
            print(facts.loaders[0].is_settled)
        """
    work.write("a.py", text)
    assert work.python("a.py").stdout.split() == ["True"] + ["False"] * 4
