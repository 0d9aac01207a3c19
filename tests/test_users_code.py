"""The user's code behaves as it would in a script, and one point's code does not reach another's."""

import json
import os

import pytest
from helpers import SMALL, by, samples_of

import gpuexp
from gpuexp.store.folder import Folder
from gpuexp.store.writer import Writer

CLASSES = """
from __future__ import annotations
import dataclasses, inspect, pickle
@dataclasses.dataclass
class Scale:
    factor: int = 2
class Layer(torch.nn.Module):
    def forward(self, tensor):
        return tensor.relu() * scale.factor
scale = pickle.loads(pickle.dumps(Scale()))
assert "relu" in inspect.getsource(Layer.forward)
model = torch.compile(torch.nn.Sequential(Layer(), Layer()), backend="eager", fullgraph=True)
"""


def test_classes_of_the_setup_can_be_compiled_pickled_and_annotated(work):
    run = work.run(f"setup={CLASSES}", "stmt=model(x)", "reference=x.relu() * 4", "shape=8", *SMALL)
    assert run.points["max_abs_error"].to_pylist() == [0]


def test_a_failure_inside_the_standard_library_shows_the_users_line(work):
    run = work.run("setup=import json", "stmt=json.loads('{')", *SMALL, status=1)
    assert run.points["reason"][0].as_py().endswith("stmt, line 1: json.loads('{')")


@pytest.mark.parametrize(
    ("change", "key"), [("gc.set_threshold(10**6)", "gc_thresholds"), ("gc.freeze()", "gc")]
)
def test_a_change_to_the_collector_stays_with_its_variant(work, change, key):
    check = "assert (gc.get_threshold()[0] == 10**6 or gc.get_freeze_count() > 10_000) == changed"
    run = work.sweep(
        f"""
        grid: {{stmt: "{check}"}}
        variants:
          plain: {{setup: import gc; changed = False}}
          changed: {{setup: "import gc; changed = True; {change}"}}
        """,
        *SMALL,
    )
    states = [json.loads(point["process_state"])[key] for point in by(run, "variant").values()]
    assert states[0] != states[1]


def test_variants_of_a_similar_cost_get_equal_counts(work):
    run = work.sweep(
        """
        grid: {setup: import time}
        variants:
          a: {stmt: time.sleep(0.005)}
          b: {stmt: time.sleep(0.015)}
          slow: {stmt: time.sleep(0.2)}
        """,
        "processes=1",
        "rounds=2",
        "budget=400ms",
    )
    counts = {name: point["n"] for name, point in by(run, "variant").items()}
    assert counts["a"] == counts["b"] > 4 * counts["slow"]


def test_warm_up_calls_open_each_round_even_of_a_lone_point(work):
    run = work.run("stmt=pass", "samples=10", "processes=1")
    rounds = samples_of(run, by(run, "op")["snippet"]).groupby("round").phase.apply(list)
    assert rounds.tolist() == [["warmup"] * 4 + ["steady"]] * 10


@pytest.mark.parametrize(("words", "rounds"), [((), 2), (("rounds=5",), 5)])
def test_without_them_a_round_has_ten_calls_unless_told_otherwise(work, words, rounds):
    run = work.run("stmt=pass", "samples=20", "warmup=0", "processes=1", *words)
    assert samples_of(run, by(run, "op")["snippet"])["round"].nunique() == rounds


@pytest.mark.parametrize("words", [("op=ops:make",), ("setup=import ops", "stmt=pass")])
def test_resume_refuses_a_changed_module_that_the_code_imports(work, words):
    work.write("ops.py", "from tools import pause\ndef make(ctx): return pause.wait\n")
    work.write("tools/pause.py", "from .sizes import SECONDS\ndef wait(): return SECONDS\n")
    work.write("tools/sizes.py", "SECONDS = 1\n")
    work.run(*words, *SMALL, "processes=2")
    folder = Folder(work.path / "run")
    folder.trial_files()[0][1].unlink()
    Writer(folder, *folder.read_plan()).write_tables()
    work.write("tools/sizes.py", "SECONDS = 2\n")
    assert "'tools/sizes.py' has changed" in work.cli("resume", "run", status=2).stderr


@pytest.mark.parametrize("place", ["src", "../elsewhere"])
def test_a_module_that_is_edited_during_a_sweep_stops_it_wherever_it_lies(work, place):
    model = work.write(f"{place}/model.py", "SECONDS = 1\n")
    os.utime(model, (0, 0))
    edit = "if i == 2 and not os.path.exists('edited'):\n"
    edit += f"    open('edited', 'w'); open({str(model)!r}, 'w').write('SECONDS = 22')"
    words = (
        f"setup=import os, sys; sys.path.insert(0, {place!r}); import model",
        f"stmt={edit}",
        *SMALL,
        "processes=3",
    )
    assert "model.py' has changed" in work.cli(*words, "out=run", status=130).stderr
    assert gpuexp.load("run").points["processes"].to_pylist() == [1]
    assert "model.py' has changed" in work.cli("resume", "run", status=2).stderr
    model.write_text("SECONDS = 1\n")
    work.cli("resume", "run")
    assert gpuexp.load("run").points["processes"].to_pylist() == [3]


def test_a_module_that_the_setup_writes_may_differ_each_time(work):
    setup = "import os; open('made.py', 'w').write(f'PID = {os.getpid()}'); import made"
    assert work.run(f"setup={setup}", "stmt=pass", *SMALL, "processes=3").points["processes"].to_pylist() == [
        3
    ]


@pytest.mark.parametrize(
    "setup", ["sys.path.insert(0, 'src'); import model", "runpy.run_path('src/model.py')"]
)
def test_resume_refuses_a_file_that_has_made_way_for_another(work, setup):
    os.utime(model := work.write("src/model.py", "N = 1\n"), (0, 0))
    work.run(f"setup=import runpy, sys; {setup}", "stmt=pass", *SMALL, "processes=2")
    folder = Folder(work.path / "run")
    folder.trial_files()[0][1].unlink()
    Writer(folder, *folder.read_plan()).write_tables()
    model.rename(work.write("src/model/__init__.py", ""))
    assert "'src/model.py' is missing" in work.cli("resume", "run", status=2).stderr
