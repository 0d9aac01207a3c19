"""Verdicts on memory and tails, throughput, and the exports for a team's CI."""

import json
import shutil

import pytest
import torch
from helpers import REFERENCE, ROOT, SMALL, by, commit, git, plain

import gpuexp

LAYER = """
    import torch
    class Layer(torch.nn.Module):
        def forward(self, x):
            return x{}.sum()
"""
# Every twentieth call of the second one waits. The spinning is the same in both.
SERVICE = """
    import time
    def serve(i, wait):
        if wait and i % 20 == 7:
            time.sleep(wait)
        end = time.perf_counter() + 0.0002
        while time.perf_counter() < end: pass
"""


def test_the_example_test_fails_with_the_answer_when_a_layer_needs_more_memory(work):
    git(work, "init", "-qb", "main")
    commit(work, {"layer.py": LAYER.format(".relu()")})
    work.write("layer.py", LAYER.format(".repeat(4, 1)"))
    shutil.copy(ROOT / "examples/test_layer.py", work.path)
    text = (work.path / "test_layer.py").read_text()
    work.write("test_layer.py", text.replace('"rev=main,.",', '"rev=main,.", "processes=1", "budget=20ms",'))
    done = work.python("-m", "pytest", "-q", "-p", "no:cacheprovider", "test_layer.py")
    said = plain(done.stdout.replace("\nE ", " "))
    assert done.returncode == 1 and "GateFailed" in said
    assert (
        "FAILED: rev=. needs 4.0 times the peak memory of rev=main: 8.00 MiB against 2.00 MiB. aten::repeat allocates 8.00"
        in said
    )


def test_memory_is_judged_without_a_trace_and_is_news_where_the_time_is_not(work):
    variants = {
        "one": {"stmt": "torch.empty(2**20)"},
        "again": {"stmt": "torch.empty(2**20);"},
        "two": {"stmt": "torch.empty(2**21)"},
    }
    run = work.sweep(json.dumps({"variants": variants}), *SMALL, "trace=off")
    found = {
        each.candidate: (each.memory_verdict, round(each.memory_ratio, 3))
        for each in gpuexp.compare(run, by="variant")
    }
    assert found == {"again": ("same", 1), "two": ("more", 2)}
    assert "two needs 2.0 times the peak memory of one" in plain(run.printed)[:600]
    assert "needs 300 calls in each process and had 4" in gpuexp.compare(run, by="variant")[0].tail_reason
    work.cli("compare", "run", "--by", "variant", "--fail-on", "memory", status=3)
    work.cli("compare", "run", "--by", "variant=two", "--fail-on", "memory")


def test_memory_that_only_some_calls_need_is_found(work):
    variants = {"old": {"stmt": "torch.empty(8)"}, "new": {"stmt": "torch.empty(8 if i % 50 else 2**22)"}}
    run = work.sweep(json.dumps({"variants": variants}), "processes=1", "samples=120", "trace=off")
    assert gpuexp.compare(run, by="variant")[0].memory_verdict == "more"
    work.cli("compare", "run", "--by", "variant", "--fail-on", "tail,memory", status=3)


def test_a_gate_says_what_its_status_does(work):
    stages = {"old": {"first": "torch.empty(2**18).sum()"}, "new": {"first": "torch.empty(2**21).sum()"}}
    variants = {
        name: {"stages": own | {"second": "torch.empty(2**22).sum()"}} for name, own in stages.items()
    }
    text = json.dumps({"variants": variants})
    assert "PASSED" in work.sweep(text, *SMALL, "fail_on=memory").printed
    unsure = work.sweep(text, *SMALL, "fail_on=tail,inconclusive", out="unsure", status=3)
    assert "FAILED: new against old: the 99th percentile needs 300 calls" in plain(unsure.printed)


def test_a_side_that_no_longer_fits_fails_compare_as_it_does_the_sweep(work):
    variants = {"old": {"stmt": "torch.empty(8)"}, "new": {"stmt": "torch.empty(8 ** size)"}}
    content = {"grid": {"args.size": [1, 16], "items": 1}, "variants": variants}
    run = work.sweep(json.dumps(content), *SMALL, "trace=off", "fail_on=memory", status=3)
    assert "no longer fits in memory" in plain(run.printed)
    work.cli("compare", "run", "--by", "variant", "--fail-on", "memory", status=3)


@pytest.mark.gpu
def test_on_a_gpu_a_graph_has_no_peak(work):
    run = work.run("stmt=x + 1", "shape=4MiB", "flags.cuda_graph=false,true", *SMALL)
    assert run.points["peak_bytes"].to_pylist() == [2**22, None]


@pytest.mark.skipif(
    torch.version.cuda is not None, reason="only a CPU build's stand-in for a graph can be made so"
)
def test_a_call_that_replays_a_graph_has_no_peak(work):
    setup = "Graph = torch.cuda.CUDAGraph; Graph.__base__.replay = lambda graph: None; Graph.__del__ = lambda graph: None"
    setup += "; graph = object.__new__(Graph); graph._tracker = None; replay = graph.replay"
    variants = {
        "plain": {"stmt": "torch.empty(2**20)"},
        "graph": {"stmt": "replay()"},
    }
    run = work.sweep(json.dumps({"grid": {"setup": setup}, "variants": variants}), *SMALL, "fail_on=memory")
    assert by(run, "variant")["graph"]["peak_bytes"] is None
    assert "UNDECIDED: graph against plain: the peak memory cannot be read" in plain(run.printed)


def test_a_tail_fails_the_gate_with_its_line_though_the_median_is_the_same(work):
    work.write("service.py", SERVICE)
    variants = {"old": {"stmt": "serve(i, 0)"}, "new": {"stmt": "serve(i, 0.03)"}}
    content = {"grid": {"setup": "from service import serve"}, "variants": variants}
    run = work.sweep(json.dumps(content), "fail_on=tail", "processes=4", "samples=300", status=3)
    (found,) = gpuexp.compare(run, by="variant")
    assert (found.tail_verdict, found.ratio) == ("slower", pytest.approx(1, abs=0.2))
    first = plain(run.printed).partition("FAILED: ")[2][:220]
    assert first.startswith("At its 99th percentile, new is") and "service.py:5" in first


def test_the_best_setting_is_named_and_one_that_does_not_fit_is_a_result(work):
    # A call takes 4 ms whatever its batch, and then 2 ms for each item beyond 16.
    code = "import time\ndef call(n):\n    if n > 500: raise torch.cuda.OutOfMemoryError('full')"
    code += "\n    time.sleep(0.004 + 0.002 * max(n - 16, 0))"
    grid = {"setup": code, "stmt": "call(batch)", "args.batch": [2, 16, 32, 512], "items": "${args.batch}"}
    run = work.sweep(
        json.dumps({"grid": grid}), "processes=3", "rounds=2", "samples=6", "warmup=1", "trace=off"
    )
    points = by(run, "items")
    assert points[16]["items_per_s"] == pytest.approx(16e9 / points[16]["wall_median_ns"])
    assert (points[512]["status"], points[512]["reason_code"]) == ("skipped", "out_of_memory")
    said = plain(run.printed)
    assert (
        "The best setting is args.batch=16, with" in said and "args.batch=512 does not fit in memory." in said
    )
    found = {each.candidate: each for each in gpuexp.compare(run, by="args.batch")}
    assert found["args.batch=16"].verdict == "faster" and found["args.batch=16"].ratio == pytest.approx(
        1 / 8, rel=0.3
    )
    shutil.copytree("run", "other")
    assert "each at its own best setting" in plain(work.cli("compare", "run", "other").stdout)
    work.cli("report", "run", "-o", "page.html")
    assert "Items a second" in (work.path / "page.html").read_text()


def test_a_programs_items_are_its_batch_and_its_memory_has_an_operator(work):
    work.write(
        "train.py",
        """
        import sys, time, torch
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for at, batch in enumerate(torch.utils.data.DataLoader(torch.ones(10**5, 4), int(sys.argv[1]))):
            time.sleep(0.003)
            model(batch).sum().backward()
            torch.ones(int(sys.argv[2]))
            if at % 2:
                optimizer.step()
        """,
    )
    words = "program=train.py 8 1,train.py 32 1,train.py 8 30000000", "processes=2", "samples=4", "warmup=5"
    run = work.run(*words)
    assert run.points["call_items"].to_pylist() == [16, 64, 16]
    larger, heavier = gpuexp.compare(run, by="program")
    assert larger.ratio == pytest.approx(larger.candidate_ns / larger.baseline_ns / 4, rel=0.3)
    assert (
        heavier.memory_ratio > 2
        and run.only().outcomes_of(run.only().results[2])[0].peak_by_operator["aten::ones"] == 120_000_000
    )
    assert set(run.points["n"].to_pylist()) == {8}


def test_the_exports_have_the_shapes_that_their_services_document(work):
    folder = next((REFERENCE / "async_sum").iterdir())
    medians = [each for each in gpuexp.load(folder).points["wall_median_ns"].to_pylist() if each]
    for name in ("github-benchmark", "bencher"):
        work.cli("report", folder, "--format", name, "-o", f"{name}.json")
    listed, bencher = (
        json.loads((work.path / f"{name}.json").read_text("utf-8"))
        for name in ("github-benchmark", "bencher")
    )
    types = {"name": str, "unit": str, "value": int | float, "range": str, "extra": str}
    assert all(
        {"name", "unit", "value"} <= each.keys() and all(isinstance(each[key], types[key]) for key in each)
        for each in listed
    )
    assert [each["value"] for each in listed if "extra" in each] == medians
    assert [each["latency"]["value"] for each in bencher.values()] == medians
    for metric in (each for measures in bencher.values() for each in measures.values()):
        assert metric.keys() <= {"value", "lower_value", "upper_value"}
        assert metric.get("lower_value", 0) <= metric["value"] <= metric.get("upper_value", metric["value"])
    assert (
        "would both be named"
        in work.cli("report", folder, folder, "--format", "bencher", "-o", "x.json", status=2).stderr
    )


def test_the_first_process_gives_a_number_at_once(work):
    done = work.cli("stmt=time.sleep(0.002)", "setup=import time", "processes=2", "samples=4", "trace=off")
    assert " ms so far, 50%" in done.stderr
