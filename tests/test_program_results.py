"""Whether two programs compute the same."""

import json
from dataclasses import replace

from helpers import BRIEF, ROOT

import gpuexp
from gpuexp.analysis.compare import results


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
