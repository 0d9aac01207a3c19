"""The steps of a watched program, and what is said of them."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import EditableSamples, line_of, plain, watched

import gpuexp
from gpuexp.analysis.causes.watched import MEMORY_GROWTH
from gpuexp.analysis.series import series_of
from gpuexp.model.samples import Sample

TRAINING = """\
import gc, sys, time, torch
torch.set_num_threads(1)
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 240
    def __getitem__(self, at):
        if at % 60 == 30:
            time.sleep(0.2)  # data
        return torch.ones(16)
class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(float(sys.argv[1]))  # forward
        return super().forward(x)
model, kept, garbage = Model(16, 2), [], [[] for _ in range(700_000)]
optimizer, state = torch.optim.SGD(model.parameters(), 0.01), torch.ones(2**25)
for step, x in enumerate(torch.utils.data.DataLoader(Data())):
    model(x).sum().backward()
    optimizer.step()
    kept.append(torch.ones(2**18))
    if step % 60 == 10:
        torch.save(state, "model.pt")  # checkpoint
    if step % 60 == 20:
        gc.collect()  # collection
    if step % 60 == 40:
        time.sleep(0.2)  # sleep
    if step % 60 == 50:
        with torch.no_grad():
            for _ in range(20):
                model(x)
"""


@pytest.fixture(scope="module")
def trained(new_workspace):
    work = new_workspace("watched")
    work.first = watched(work, TRAINING, "label=before", arguments=["0.004"])
    return work


def test_the_answer_opens_with_a_typical_step_and_every_step_is_kept(trained):
    run = trained.first
    assert (
        "A typical step takes" in run.printed[:90]
        and "240 steps, each ending with the optimizer" in run.printed
    )
    walls = run.steps.pivot(index="seq", columns="stage", values="wall_ns")
    assert set(walls) == {"data", "forward", "backward", "optimizer", "validation", "other", "total"}
    assert len(walls) == 240 and (walls.drop(columns="total").sum(axis=1) == walls.total).all()
    assert walls.forward.min() > 4e6 and run.steps.device_ns.isna().all()


@pytest.mark.parametrize(
    ("name", "cause", "stage"),
    [("data", "data_wait", "data"), ("collection", "gc", "other"), ("sleep", "unexplained", "other")],
)
def test_each_kind_of_slow_step_has_its_count_period_line_and_cause(trained, name, cause, stage):
    found = [each for each in gpuexp.explain(trained.first) if each.where == line_of(TRAINING, name)]
    assert [(each.cause, each.stage) for each in found] == [(cause, stage)]
    assert re.match(r"[34] of 23\d steps", found[0].evidence) and "every 60 steps" in found[0].evidence


def test_validation_checkpoints_and_growing_memory_are_called_what_they_are(trained):
    found = {each.cause: each for each in reversed(gpuexp.explain(trained.first))}
    assert re.match(r"[34] of 23\d steps", found["validation"].evidence)
    assert found["io"].where == line_of(TRAINING, "checkpoint") and "was a checkpoint" in found["io"].evidence
    assert re.match(
        r"CPU memory grows by (1\.\d\d MiB|[\d,]{3,5} KiB) a step", found["memory_growth"].evidence
    )


@pytest.mark.parametrize(("full_at", "grows"), [(240, True), (110, False)])
def test_growth_is_judged_by_steps_however_the_readings_crowd(trained, full_at, grows):
    series = next(each for each in series_of(trained.first.only()) if each.result.stage == "total")
    series.samples = rows = EditableSamples(series.samples)
    steps = rows[Sample.seq]
    is_read = (steps % 20 == 0) | ((steps > 90) & (steps < 130))
    rows[Sample.host_bytes] = np.where(is_read, 2**20 * (500 + np.minimum(steps, full_at)), np.nan)
    assert bool(MEMORY_GROWTH.steps(series)) == grows


def test_a_cached_file_a_recompilation_and_a_held_gil_are_told_apart_from_what_each_step_does(work):
    script = """\
import time, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
scaled = torch.compile(lambda x, name: x.sin() * len(name), backend="aot_eager")
scaled(torch.ones(2), "")
for step in range(240):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    time.sleep(0.004)
    if step % 60 == 10:
        open("/dev/urandom", "rb", 0).read(2**25)  # file
    if step % 60 == 25:
        scaled(torch.ones(2), "a" * step)  # compile
    if step % 60 == 40:
        sum(range(10**7))  # held
    if step % 60 == 55:
        time.sleep(0.1)  # sleep
    open("/dev/zero", "rb", 0).read(2**22)
"""
    found = {each.where: each for each in reversed(gpuexp.explain(watched(work, script)))}
    file, compiled, held, sleep = (
        found[line_of(script, name)] for name in ("file", "compile", "held", "sleep")
    )
    assert [each.cause for each in (file, compiled, sleep)] == ["io", "compile", "unexplained"]
    assert "or just before it" not in sleep.evidence
    assert "or just before it" in held.evidence or held.cause == "preempted"
    assert "validation" not in {each.cause for each in found.values()}


def test_the_page_has_a_timeline(trained):
    trained.cli("report", "run", "-o", "page.md")
    page = (trained.path / "page.md").read_text()
    assert page.index("A typical step takes") < page.index("![") and "Each step" in page


def test_compare_names_the_part_that_changed(trained):
    watched(trained, TRAINING, "label=after", arguments=["0.016"], out="second")
    printed = plain(trained.cli("compare", "run", "second").stdout)
    assert f"Python at {line_of(TRAINING, 'forward')}" in printed and "changed most is forward" in printed


def test_one_long_stall_does_not_hide_the_part_that_changed_in_every_step(work):
    script = """
    import sys, time, gpuexp
    out, each_s, once_s = sys.argv[1], *map(float, sys.argv[2:])
    with gpuexp.watch(out=out) as watch:
        for at in watch.steps(range(100)):
            with watch.region("augment"):
                time.sleep(each_s)
            with watch.region("log"):
                time.sleep(once_s if at == 50 else 0.005)
    """
    python = replace(work, program=(sys.executable, work.write("train.py", script)))
    python.cli("before", 0.002, 0), python.cli("after", 0.014, 2)
    printed = plain(work.cli("compare", "before", "after").stdout)
    assert "changed most is augment" in printed and "The largest change is +2" in printed


def test_without_an_optimizer_the_loader_gives_the_steps_and_its_workers_record_nothing(work):
    script = """
    import torch
    model = torch.nn.Linear(4, 4).eval()
    class Data(torch.utils.data.TensorDataset):
        def __getitem__(self, at):
            return model(super().__getitem__(at)[0]).detach()
    loader = torch.utils.data.DataLoader(Data(torch.ones(40, 4)), batch_size=2, num_workers=2)
    for epoch in range(2):
        for x in loader:
            model(x)
    """
    run = watched(work, script)
    assert "40 steps, one for each batch" in run.printed and run.printed.count("Run: ") == 1


def test_without_either_the_outermost_module_does(work):
    script = """
    import os
    os.environ["CUDA_VISIBLE_DEVICES"] = "5"
    import torch
    model, loss = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8))), torch.nn.Identity()
    with torch.inference_mode():
        for _ in range(25):
            loss(loss(model(torch.ones(64, 256))))
    """
    assert "25 steps, one for each call of the model" in watched(work, script).printed


def test_a_function_in_another_file_can_be_the_step(work):
    library = "import time\ndef upload(at):\n    time.sleep(0.076 if at == 15 else 0.0003)\n"
    work.write("library.py", library)
    run = watched(work, "from library import upload\nfor at in range(18):\n    upload(at)", "step=upload")
    (spike,) = (each for each in gpuexp.explain(run) if each.where == "library.py:3")
    assert re.match(r"1 of 1[37] steps spent", spike.evidence) and "was asleep" in spike.evidence


def test_the_python_form_has_steps_and_regions(work):
    script = """
    import time, gpuexp
    def slowly():
        for at in range(30):
            time.sleep(0.02)
            yield at
    with gpuexp.watch(out="run") as watch:
        for at in watch.steps(slowly()):
            with watch.region("augment"):
                time.sleep(0.002)
        time.sleep(0.2)
    """
    work.write("train.py", script)
    printed = plain(replace(work, program=(sys.executable,)).cli("train.py").stderr)
    walls = gpuexp.load("run").samples.to_pandas().groupby("stage").wall_ns
    assert set(walls.count()) == {30} and walls.min()["data"] > 2e7 > walls.median()["augment"] > 2e6
    assert walls.max()["total"] < 2e8 and "Waiting for data is the bottleneck" in printed


def test_ranks_write_one_run_which_names_the_slow_one_and_its_line(work):
    script = """\
import os, time, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(60):
    if os.environ["RANK"] == "1":
        time.sleep(0.04)  # slow
    model(torch.ones(8)).sum().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
"""
    work.write("train.py", script)
    torchrun = replace(work, program=(sys.executable, "-m", "torch.distributed.run"))
    torchrun.env["GLOO_SOCKET_IFNAME"] = "lo"
    words = (
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    printed = plain(torchrun.cli(*words, "-m", "gpuexp", "watch", "out=run", "train.py").stderr)
    finding = gpuexp.explain("run")[0]
    assert (finding.cause, finding.where) == ("rank_wait", line_of(script, "slow"))
    assert printed.count("Rank 1 keeps the others waiting") == 1 and "60 steps on each of 2 ranks" in printed


def test_validation_has_its_share_and_its_change_and_a_late_import_its_name(work):
    script = """
    import sys, time, torch
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(200):
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        time.sleep(0.004)
        if step == 50:
            import slow_to_load
        if step % 20 == 9:
            with torch.no_grad():
                for _ in range(int(sys.argv[1])):
                    model(torch.ones(4)), time.sleep(0.01), model(torch.ones(4))
    """
    work.write("slow_to_load.py", "import time\ntime.sleep(0.1)")
    run = watched(work, script, arguments=["5"])
    found = {each.cause: each for each in reversed(gpuexp.explain(run))}
    assert (
        re.search(r"Validation takes .{5,40} \([234]\d%\)", run.printed)
        and "imported slow_to_load" in found["first_use"].evidence
    )
    watched(work, script, arguments=["20"], out="more")
    change = next(each for each in gpuexp.compare("run", "more") if each.stage == "validation")
    assert change.verdict == "slower" and change.ratio == pytest.approx(4, rel=0.3)


def test_a_loop_that_waits_for_requests_is_not_told_to_use_more_workers(work):
    script = """
    import queue, threading, time, gpuexp
    requests = queue.Queue()
    threading.Thread(target=lambda: [time.sleep(0.02) or requests.put(at) for at in range(41)]).start()
    with gpuexp.watch(out="run") as watch:
        for request in watch.steps(iter(requests.get, 40)):
            time.sleep(0.002)
    """
    printed = plain(replace(work, program=(sys.executable, work.write("serve.py", script))).cli().stderr)
    assert gpuexp.explain("run")[0].cause == "thread_wait" and "workers" not in printed


@pytest.mark.parametrize(("keeps", "steps"), [("", 5), ("kept.append(optimizer)", 20)])
def test_each_folds_optimizer_goes_on_with_the_steps(work, keeps, steps):
    script = f"""
    import torch
    kept = []
    for fold in range(4):
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        {keeps}
        for step in range({steps}):
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
    """
    assert f"It ran {4 * steps} steps" in watched(work, script).printed
