"""The traced steps of a watched program: which they are, what they show, and that they do no harm."""

import json
import re
import shutil

import pytest
from helpers import line_of, plain, watched

import gpuexp
from gpuexp.watching.schedule import Schedule

TAGGER = """\
import sys, torch
torch.set_num_threads(1)
torch.backends.cudnn.benchmark = True
class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(200_000, 64)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(2))
    def forward(self, ids):
        x = self.words(ids)  # lookup
        for layer in self.layers:
            x = layer(x) if "</pre><script>" else x  # layer
        return x
model, unused = Tagger(), "a secret"
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(10**9):
    loss = model(torch.randint(200_000, (2048,))).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def tagged(new_workspace):
    work = new_workspace("account")
    work.run = watched(work, TAGGER, "steps=12")
    return work


def test_the_backward_pass_goes_to_its_forward_line_which_is_quoted_with_its_cause(tagged):
    first = gpuexp.explain(tagged.run)[0]
    assert (first.cause, first.where, first.module) == ("dense_gradient", line_of(TAGGER, "lookup"), "words")
    assert "x = self.words(ids) # lookup" in tagged.run.printed and "benchmark" not in tagged.run.printed


def test_the_account_has_modules_and_inputs_and_adds_up_to_a_typical_step(tagged):
    account = tagged.run.account.to_pandas().query("kind == 'steady'")
    layers = account[account.module == "layers.*"]
    assert set(layers.stage) == {"forward", "backward"} and set(layers["where"]) == {line_of(TAGGER, "layer")}
    assert any("[2048,64]" in each for each in layers.inputs.dropna())
    steady = tagged.run.steps.query("stage == 'total' and phase == 'steady'")
    assert account.wall_ns.sum() == pytest.approx(steady.wall_ns.median(), rel=0.01)


def test_steps_ends_the_program_and_traced_steps_stay_out_of_the_statistics(tagged):
    phases = tagged.run.steps.query("stage == 'total'").phase
    assert len(phases) == 12 and 2 <= (phases == "traced").sum() <= 4
    assert tagged.run.points["n"].to_pylist()[-1] == (phases == "steady").sum()


def test_the_page_shows_the_lines_that_cost_as_text_and_the_run_holds_no_source(tagged):
    tagged.cli("report", "run", "-o", "page.html")
    page = (tagged.path / "page.html").read_text()
    assert "self.words(ids)" in page and "&lt;/pre&gt;&lt;script&gt;" in page and "a secret" not in page
    stored = b"".join(each.read_bytes() for each in (tagged.path / "run").rglob("*") if each.is_file())
    assert b"self.words" not in stored and str(tagged.path).encode() not in stored


def test_the_traced_steps_open_in_perfetto(tagged):
    tagged.cli("report", "run", "-o", "steps.json")
    events = json.loads((tagged.path / "steps.json").read_text())["traceEvents"]
    assert {"call", "line", "operator"} <= {each.get("cat") for each in events}


def test_a_line_is_not_quoted_once_its_file_has_changed(tagged, work):
    shutil.copytree(tagged.path / "run", work.path / "run")
    work.write("train.py", TAGGER)
    assert "self.words(ids)" in work.cli("show", "run").stdout
    work.write("train.py", "\n" + TAGGER)
    printed = work.cli("show", "run").stdout
    assert line_of(TAGGER, "lookup") in printed and "self." not in printed


def test_a_switch_is_named_by_the_line_that_set_it_and_trace_off_traces_nothing(work):
    script = """\
import torch
torch.autograd.set_detect_anomaly(True)  # switch
model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(20)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(12):
    model(torch.ones(8)).sum().backward()
    optimizer.step()
"""
    first = gpuexp.explain(watched(work, script))[0]
    assert (first.cause, first.where) == ("debug_mode", line_of(script, "switch"))
    run = watched(work, script, "trace=off", out="untraced")
    assert "traced" not in set(run.steps.phase) and run.account["operator"].null_count == len(run.account)


def test_a_healthy_program_is_told_so_and_a_step_with_larger_inputs_says_that(work):
    script = """
    import torch
    torch.set_num_threads(1)
    model, small, large = torch.nn.Linear(1024, 1024), torch.ones(256, 1024), torch.ones(2048, 1024)
    with torch.no_grad():
        for step in range(30):
            model(large if step == 20 else small)
    """
    run = watched(work, script)
    larger = [each for each in gpuexp.explain(run) if each.cause == "more_data"]
    assert [each.rank for each in larger] == ["remark"] and "8.0 times as large" in larger[0].evidence
    assert not [each for each in gpuexp.explain(run) if each.symptom == "level" and each.rank != "remark"]
    has_stalled = any(each.rank == "stall" for each in gpuexp.explain(run))  # as a shared machine may
    assert re.search(r"aten::linear \(\d\d%\)|preempted", run.printed) or has_stalled


def test_a_requests_latency_leaves_out_the_idle_time_between_requests(work):
    script = """
    import time
    def handle():
        time.sleep(0.002)
    for _ in range(20):
        time.sleep(0.03)
        handle()
    """
    run = watched(work, script, "step=handle")
    assert run.steps.query("stage == 'total'").wall_ns.median() < 15e6 and "idle between them" in run.printed


def test_a_model_that_is_built_anew_for_each_call_still_gives_the_steps(work):
    script = """
    import torch
    kept = []
    def predict():
        kept.append([object() for _ in range(50)])
        return torch.nn.Linear(4, 4)(torch.ones(4)).tolist()
    for _ in range(20):
        predict()
    """
    assert "It ran 20 steps" in watched(work, script).printed


def test_a_window_keeps_no_tensor_alive_and_gives_way_to_the_programs_own_profiler(work):
    script = """
    import gc, sys, weakref, torch
    class Loop(torch.nn.Linear):
        def run(self):
            optimizer, seen = torch.optim.SGD(self.parameters(), 0.01), []
            for step in range(12):
                out = self(torch.ones(4))
                seen.append(weakref.ref(out))
                out.sum().backward()
                optimizer.step()
                if step == int(sys.argv[1]):
                    with torch.profiler.profile() as profile:
                        torch.ones(4).sin()
                    print([each.name for each in profile.events() if "sin" in each.name])
            del out
            print(sum(each() is not None for each in seen), sys.gettrace(), torch.autograd._profiler_enabled())
    Loop(4, 4).run()
    """
    assert watched(work, script, arguments=["3"]).output == "['aten::sin']\n0 None False\n"
    assert watched(work, script, arguments=["-1"], out="alone").output == "0 None False\n"


def traced_steps(walls_ms):
    """The steps that a schedule traces in a program with these steps."""
    schedule, now_ns, is_open, traced = Schedule(only_once=False), 0, False, []
    for step, wall_ms in enumerate(walls_ms, 1):
        now_ns += int(wall_ms * 1e6)
        traced += [step - 1] * is_open
        if not is_open:
            is_open = schedule.opens(step, now_ns, "loop", timed_ns=None, has_waited=False)
        elif schedule.closes(step, now_ns, 100):
            schedule.closed(step, is_final=False)
            is_open = False
    return traced


def test_an_even_run_gets_one_window_however_long_it_is():
    assert traced_steps([5] * 5000) == [3, 4, 5]


def test_a_slow_step_is_traced_once_it_has_recurred_and_a_changed_pace_gets_a_window():
    assert traced_steps([200 if step % 50 == 20 else 5 for step in range(1000)]) == [3, 4, 5, 219, 220]
    assert traced_steps([200 if step == 20 else 5 for step in range(1000)]) == [3, 4, 5]
    later = traced_steps([5] * 100 + [20] * 900)[3:]
    assert len(later) == 3 and later[0] > 100


ON_A_GPU = """\
import time, torch
model = torch.nn.Linear(256, 256).cuda()
x, cells = torch.ones(8, 256, device="cuda"), torch.randint(64, (2**24,), device="cuda")
counts, batch = torch.zeros(64, device="cuda"), torch.ones(1024)
with torch.no_grad():
    for step in range(40):
        start = time.time()  # start
        batch.cuda()
        took = time.time() - start
        model(x)
        for cell in range(64):
            counts[cell] += (cells == cell).sum()  # loop
with torch.profiler.profile() as profile:
    x + 1  # a call of the model would make a step that holds the start of the profiler
print(any(each.device_type.name == "CUDA" for each in profile.events()))
"""


@pytest.mark.gpu
def test_on_a_gpu_the_line_that_launches_is_blamed_and_the_timer_that_waits_misleads(work):
    run = watched(work, ON_A_GPU)
    loop, timer = gpuexp.explain(run)[:2]
    assert (loop.cause, loop.where) == ("extra_work", line_of(ON_A_GPU, "loop")) and loop.kernel
    assert (timer.cause, timer.where) == ("misleading_timer", line_of(ON_A_GPU, "start"))
    assert line_of(ON_A_GPU, "loop") in plain(timer.evidence) and run.output == "True\n"


def test_inputs_that_grow_are_no_finding_without_a_trace(work):
    text = (
        "import torch\nmodel = torch.nn.Linear(8, 8)\nfor n in range(50, 90):\n    model(torch.ones(n, 8))\n"
    )
    run = watched(work, text, "trace=off")
    assert "It ran 40 steps" in run.printed and "no_cache" not in run.printed
