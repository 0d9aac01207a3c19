"""Why one variant is slower than another, through the command line."""

import json

import pytest
from helpers import SMALL, by
from made_up import MS, Made, row, stored

import gpuexp
from gpuexp.analysis.requests import candidates
from gpuexp.model.account import Entry
from gpuexp.trace.operands import Operands

SETUP = """\
mask = torch.rand(1_000_000) < 0.5
floats, small, q = mask.float(), x[:32, :32].clone(), torch.rand(1, 4, 128, 16)
w = x.clone().requires_grad_()
import functools
attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
"""


def pair(work, fast, slow, *words, status=0):
    variants = {"fast": {"stmt": fast}, "slow": {"stmt": slow}}
    content = {"grid": {"setup": SETUP, "shape": "256x256", "threads": 1}, "variants": variants}
    return work.sweep(json.dumps(content), "processes=3", "samples=20", *words, status=status)


def flat(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def cast(new_workspace):
    work = new_workspace("cast")
    return work, pair(work, "floats.sum()", "pass\nmask.sum()", "processes=5")


def test_a_hidden_cast_is_the_first_finding_with_its_place_and_not_its_page_faults(cast):
    first, *others = gpuexp.explain(cast[1])
    assert (first.cause, first.variant, first.baseline, first.rank) == (
        "extra_copy",
        "slow",
        "fast",
        "difference",
    )
    assert (first.where, first.operator) == ("stmt:2", "aten::sum > aten::copy_")
    assert "casts bool[1000000] to int64" in first.evidence and "int64" in first.advice
    assert ("page_faults", "level") not in {(each.cause, each.symptom) for each in others}


def test_the_answer_comes_ahead_of_the_table_and_every_command_gives_the_rows(cast):
    work, run = cast
    assert flat(run.printed).index("casts bool") < flat(run.printed).index("95% interval")
    work.cli("report", "run", "-o", "page.md")
    texts = work.cli("explain", "run").stdout, work.cli("compare", "run", "--by", "variant").stdout
    for text in (run.printed, *texts, (work.path / "page.md").read_text()):
        assert "not explained by the trace" in text and "measured difference" in text and "estimate" in text


def test_time_that_passes_only_without_the_profiler_is_put_on_no_row(work):
    run = pair(work, "x @ x", "import sys, time\nx @ x\nif not sys.gettrace(): time.sleep(0.01)")
    (comparison,) = gpuexp.compare(run, by="variant")
    assert comparison.candidate_ns > 1e7 > 5 * sum(row["wall_ns"] for row in comparison.account)
    assert (
        comparison.account == gpuexp.explain(run)[0].account and gpuexp.explain(run)[0].cause == "unexplained"
    )


def test_a_call_of_very_many_operators_is_traced_within_a_limit_or_not_at_all(work):
    words = "stmt=for _ in range(n): x.add_(1)", "args.n=3000,30000", "shape=4", "trace=all"
    points = by(run := work.run(*words, "processes=1", "samples=2", "warmup=0"), "args.n")
    assert [points[n]["trace_reason_code"] for n in (3000, 30000)] == [None, "too_many_events"]
    rows = run.account.to_pandas().query("kind == 'steady' and operator == 'aten::add_'")
    assert rows["count"].tolist() == [3000]


def test_peak_memory_is_that_of_the_hidden_tensor(cast):
    points = by(cast[1], "variant")
    assert points["slow"]["peak_bytes"] == pytest.approx(8e6, abs=100) and points["fast"]["peak_bytes"] < 100
    assert gpuexp.compare(cast[1], by="variant")[0].peak_bytes == points["slow"]["peak_bytes"]
    assert "peak memory" in cast[1].printed


def test_the_account_is_a_table_and_the_trace_nests_for_perfetto(cast):
    work, run = cast
    rows = [row for row in run.account.to_pylist() if row["operator"] == "aten::sum > aten::copy_"]
    row = max((each for each in rows if each["kind"] == "steady"), key=lambda each: each["host_ns"])
    assert (row["where"], row["count"], row["device_ns"], row["syncs"]) == ("stmt:2", 1, 0, 0)
    assert json.loads(row["inputs"])[1] == ["bool", [1_000_000], [1]]
    work.cli("report", "run", "-o", "trace.json")
    events = json.loads((work.path / "trace.json").read_text())["traceEvents"]
    assert {each["args"]["name"] for each in events if each["name"] == "process_name"} == {"fast", "slow"}
    spans = [each for each in events if each["ph"] == "X"]
    for each in (each for each in spans if each["name"] == "aten::sum"):
        around = (o for o in spans if o["pid"] == each["pid"] and o["ts"] <= each["ts"] <= o["ts"] + o["dur"])
        assert {"call", "line"} <= {other["cat"] for other in around}


def test_two_runs_get_their_difference_too(tmp_path):
    old = stored(tmp_path / "old", Made(account=[row("aten::mm", MS)]))
    new = stored(tmp_path / "new", Made({}, 5 * MS, account=[row("aten::mm", MS), row("aten::sort", 3 * MS)]))
    (top,) = (each for each in gpuexp.compare(old, new)[0].account if each["wall_ns"] > 0.1 * MS)
    assert (top["operator"], top["count"], top["baseline_count"], top["wall_ns"]) == (
        "aten::sort",
        1,
        0,
        3 * MS,
    )


@pytest.mark.parametrize(
    ("fast", "slow", "cause", "where", "said"),
    [
        (
            "x @ x",
            "y = x @ x\nfor _ in range(3):\n    y = y @ x",
            "extra_work",
            "stmt:3",
            "4 times a call, against 1",
        ),
        (
            "for _ in range(40): sum(range(300)), small + 1",
            "for _ in range(120): sum(range(300)), small + 1",
            "extra_work",
            "stmt:1",
            "120 times a call, against 40",
        ),
        ("x + 1", "x + 1\nsum(range(100_000))", "python", "stmt:2", "Python at stmt:2"),
        ("attend(q, q, q)", "attend(q[0], q[0], q[0])", "kernel_choice", "stmt:1", "3 dimensions and not 4"),
        (
            "(w @ x).sum()",
            "y = (w @ x).sum()\nfor _ in range(4): y.backward(retain_graph=True)",
            "extra_work",
            "stmt:2",
            "MmBackward0 > aten::mm",
        ),
        # On a disk, the small file's own waits could hide the difference.
        (
            "torch.save(small, '/dev/null')",
            "torch.save(floats[:9], '/dev/null')",
            "io",
            "stmt:1",
            "reading or writing a file",
        ),
        (
            "(w + 1).relu()",
            "with torch.autograd.set_detect_anomaly(True): (w + 1).relu()",
            "python",
            "stmt:1",
            "traceback.py",
        ),
        ("x + 1", "import model\nmodel.forward(x)", "extra_work", "model.py:3", "aten::sort"),
    ],
)
def test_each_kind_of_difference_gets_its_cause_and_line(work, fast, slow, cause, where, said):
    work.write("model.py", "def forward(x):\n    y = x + 1\n    return y.sort()\n")
    first = gpuexp.explain(pair(work, fast, slow))[0]
    assert (first.cause, first.where, first.baseline) == (cause, where, "fast") and said in first.evidence


def test_python_that_a_switch_of_torch_brings_is_put_down_to_the_switch(work):
    setup = "setup=w = x.requires_grad_(); torch.autograd.set_detect_anomaly(on)"
    run = work.run(setup, "stmt=(w + 1).relu()", "shape=8", "args.on=false,true", "processes=1", "samples=20")
    first = gpuexp.explain(run)[0]
    assert first.cause == "python" and "detect_anomaly=true" in first.evidence
    assert "detect_anomaly" in first.advice


@pytest.mark.parametrize(
    ("wrong", "words", "said"),
    [("x * torch.nan", (), "gives only NaN"), ("x + 1", ("reference=x @ x",), "misses its reference")],
)
def test_a_wrong_variant_is_said_first_and_never_wins(work, wrong, words, said):
    run = pair(work, wrong, "x @ x", *words)
    first, *others = gpuexp.explain(run)
    assert (first.cause, first.variant) == ("wrong_result", "fast") and said in first.evidence
    assert not any(each.baseline for each in others)
    for baseline in ("fast", "slow"):
        (comparison,) = gpuexp.compare(run, by=f"variant={baseline}")
        assert comparison.verdict == "inconclusive" and f"fast {said}" in comparison.reason
    assert said in work.cli("compare", "run", "--by", "variant").stdout.splitlines()[1]


def test_tolerances_fail_a_point_and_need_a_reference(work):
    words = ("stmt=x + off", "reference=x", "args.off=0.001,0.1", "shape=8", *SMALL)
    run = work.run(*words, "atol=1e-2", status=1)
    assert run.points["reason_code"].to_pylist() == [None, "wrong_result"]
    assert "8 of 8 values miss" in flat(run.printed) and gpuexp.explain(run)[0].cause == "wrong_result"
    assert "need a `reference`" in work.cli("stmt=x", "rtol=0.1", status=2).stderr


def test_tracing_can_be_off_and_its_failure_costs_no_point(work):
    off = work.run("stmt=x + 1", *SMALL, "trace=off", out="off")
    assert not len(off.account) and off.points["peak_bytes"].null_count == 0
    assert "no point was traced" in work.cli("report", "off", "-o", "trace.json", status=2).stderr
    run = work.run("setup=import os, sys", "stmt=if sys.gettrace(): os._exit(7)", *SMALL)
    (point,) = run.points.to_pylist()
    assert (point["status"], point["trace_reason_code"]) == ("ok", "crash")


def test_a_long_path_leaves_each_row_its_numbers_on_one_line(work):
    work.write("a_rather_long_package/model.py", "def forward(x):\n    return (x + 1).sort()\n")
    pair(work, "x + 1", "from a_rather_long_package import model\nmodel.forward(x)")
    work.env["COLUMNS"] = "80"
    lines = work.cli("compare", "run", "--by", "variant").stdout.splitlines()
    rows = [each for each in lines if each.startswith(("a_rather_long_package/model.py:2 ", "not explained"))]
    assert len(rows) > 1 and all(each.endswith(("ms", "µs", "ns")) for each in rows[-2:])


def test_the_work_of_a_model_is_that_of_all_its_layers_and_an_example_is_of_one_layer(work):
    setup = "wide, tall = torch.ones(2048, 1024), torch.ones(4, 16384)"
    words = "stmt=x @ wide; x[:, :4] @ tall", "shape=1x2048,64x2048", "threads=1", "processes=3", "trace=all"
    run = work.run(f"setup={setup}", *words)
    assert not [each for each in gpuexp.explain(run) if each.baseline]
    printed = flat(work.cli("compare", "run", "--by", "shape").stdout)
    assert "It has 64 times the work, as in float32[64x2048]" in printed and "Cause: more_data" in printed
    products = run.account.to_pandas().query("operator == 'aten::matmul > aten::mm'")
    assert {len(json.loads(each)) for each in products.inputs_in_order} == {2}


def test_sides_whose_costliest_layers_differ_are_compared_layer_by_layer():
    def model(batch, costliest):
        layers = [json.dumps([["float32", [batch, n], []], ["float32", [n, n], []]]) for n in (8, 512)]
        return Entry(
            operator="aten::mm", inputs=layers[costliest], inputs_in_order=json.dumps(layers), count=2
        )

    large, small = model(64, 1), model(1, 0)
    sides = Operands(large, small, [large], [small])
    assert sides.growth == 64 and [each.shape for each in sides.theirs.operands] == [[1, 512], [512, 512]]


@pytest.mark.parametrize(
    ("value", "reference", "misses"),
    [
        ("x * 1000, torch.zeros(4)", "x * 1000, torch.ones(4)", True),
        ("1000.0, 0.0", "1000.0, 1.0", True),
        ("dict(a=x * 1000, b=[x, None])", "dict(b=[x + 1, None], a=x * 1000)", True),
        ("dict(a=x * 1000, b=[x, None])", "dict(b=[x, None], a=x * 1000)", False),
        ("x[:2]", "x[0].item(), x[1].item()", False),
        ("x.view(2, 2)", "x.view(2, 2).tolist()", False),
    ],
)
def test_each_part_of_a_result_is_held_to_its_own_reference(work, value, reference, misses):
    work.write(
        "conf/sweep/mine.yaml", json.dumps({"grid": {"stmt": value, "reference": reference, "shape": 4}})
    )
    assert work.run("+sweep=mine", *SMALL, "trace=off").points["misses_reference"].to_pylist() == [misses]


def beside_a_neighbor(path, other_ms):
    """Before any tracing, so that only the neighbour's 0.3 ms have a cause."""
    neighbor = Made({"variant": "neighbor", "before": "other()"}, 1.3 * MS)
    other = Made({"variant": "other", "stmt": "more()"}, other_ms * MS)
    return stored(path / "run", Made({"variant": "alone"}), neighbor, other)


@pytest.mark.parametrize(("other_ms", "needed"), [(1.8, {"alone", "other"}), (1.15, set())])
def test_the_largest_difference_is_traced_though_a_smaller_one_has_its_cause(tmp_path, other_ms, needed):
    run = beside_a_neighbor(tmp_path, other_ms).only()
    names = {each.key[:2]: each.point.variant for each in run.measured}
    assert {names[each.key] for each in candidates(run, {0}) if each.request.is_needed} - {
        "neighbor"
    } == needed


@pytest.mark.parametrize(("other_ms", "first"), [(1.8, "neighbor"), (4, "other")])
def test_a_far_larger_difference_leads_even_without_a_cause(tmp_path, other_ms, first):
    assert gpuexp.explain(beside_a_neighbor(tmp_path, other_ms))[0].variant == first
