"""Why one variant is slower than another, through the command line."""

import json

import pytest
from helpers import SMALL, by

import gpuexp
from gpuexp.trace import difference
from gpuexp.trace.operands import Pair
from gpuexp.analysis.causes import differences
from gpuexp.model.account import Account, Entry, Traced

SETUP = """\
mask = torch.rand(1_000_000) < 0.5
floats, small, q = mask.float(), x[:32, :32].clone(), torch.rand(1, 4, 512, 16)
w = x.clone().requires_grad_()
attend = torch.nn.functional.scaled_dot_product_attention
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
    assert run.printed.index("casts bool") < run.printed.index("95% interval")
    work.cli("report", "run", "-o", "page.md")
    texts = work.cli("explain", "run").stdout, work.cli("compare", "run", "--by", "variant").stdout
    for text in (run.printed, *texts, (work.path / "page.md").read_text()):
        assert "The difference: slow less fast" in text and "remainder" in text and "estimate" in text


def test_the_rows_come_to_the_unprofiled_gap(cast):
    (comparison,) = cast[0].json("compare", "run", "--by", "variant")
    gap_ns = comparison["candidate_ns"] - comparison["baseline_ns"]
    assert sum(row["wall_ns"] for row in comparison["account"]) == pytest.approx(gap_ns, rel=0.05)
    assert comparison["account"] == gpuexp.explain(cast[1])[0].account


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


def test_two_runs_get_their_difference_too(cast):
    """The sort is far longer than a time slice, which a busy machine can put into the matmul."""
    work, _ = cast
    for name, stmt in (("old", "x @ x"), ("new", "(x @ x).repeat(16, 1).sort()")):
        work.run(f"stmt={stmt}", "shape=256x256", "threads=1", "samples=10", "processes=1", out=name)
    top = gpuexp.compare(work.path / "old", work.path / "new")[0].account[0]
    assert (top["operator"], top["count"], top["baseline_count"]) == ("aten::sort", 1, 0)


@pytest.mark.parametrize(
    ("fast", "slow", "cause", "where", "said"),
    [
        (
            "x @ x",
            "y = x @ x\nfor _ in range(3):\n    y = y @ x",
            "extra_work",
            "stmt:3",
            "4 times, against 1",
        ),
        (
            "for _ in range(40): sum(range(300)), small + 1",
            "for _ in range(120): sum(range(300)), small + 1",
            "extra_work",
            "stmt:1",
            "120 times, against 40",
        ),
        ("x + 1", "x + 1\nsum(range(100_000))", "python", "stmt:2", "outside any operator"),
        ("torch.mm(small, small)", "x @ x", "slower_op", "stmt:1", "512 times the work"),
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
            "It moves 3.82 MiB",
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
    assert "without that setting" in first.advice


def test_equal_variants_have_no_difference(work):
    run = pair(work, "x @ x", "x @ x")
    assert not any(each.baseline for each in gpuexp.explain(run)) and "No point is clearly" in run.printed


def test_an_axis_without_effect_does_not_deny_that_of_the_shape(work):
    printed = work.run("stmt=x + 1", "shape=4,4MiB", "args.unused=1,2", "threads=1", "processes=3").printed
    assert "No point is clearly" not in printed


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
    assert not len(off.account) and off.points["peak_bytes"].null_count == 1
    assert "no point was traced" in work.cli("report", "off", "-o", "trace.json", status=2).stderr
    run = work.run("setup=import os, sys", "stmt=if sys.gettrace(): os._exit(7)", *SMALL)
    (point,) = run.points.to_pylist()
    assert (point["status"], point["trace_reason_code"]) == ("ok", "crash")


def loop_of(count, each_ns=100, python_ns=300, where="stmt:1"):
    return [
        Entry(kind="steady", where=where, operator="aten::mm", count=count, wall_ns=count * each_ns),
        Entry(kind="steady", where=where, wall_ns=count * python_ns),
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (loop_of(51, python_ns=0), loop_of(50, python_ns=0), "extra_work"),
        (loop_of(21, 97, 301), loop_of(20), "extra_work"),
        (loop_of(51, 120, python_ns=0), loop_of(50, python_ns=0), "slower_op"),
        (loop_of(21, python_ns=400), loop_of(20), "python"),
        (
            loop_of(20, python_ns=330) + loop_of(10, where="stmt:2"),
            loop_of(10) + loop_of(20, where="stmt:2"),
            "python",
        ),
    ],
)
def test_one_more_round_of_a_loop_is_extra_work_where_it_covers_the_gap(ours, theirs, cause):
    rows = difference.rows_of(ours, theirs)
    gap_ns = sum(row.gain_ns for row in rows)
    found = differences.diagnose(
        *(Account(each, Traced()) for each in (ours, theirs)), rows, gap_ns, on_gpu=False
    )
    assert found.cause.name == cause


def test_a_long_path_leaves_each_row_its_numbers_on_one_line(work):
    work.write("a_rather_long_package/model.py", "def forward(x):\n    return (x + 1).sort()\n")
    pair(work, "x + 1", "from a_rather_long_package import model\nmodel.forward(x)")
    work.env["COLUMNS"] = "80"
    lines = work.cli("compare", "run", "--by", "variant").stdout.splitlines()
    rows = [each for each in lines if each.startswith(("a_rather_long_package/model.py:2 ", "remainder"))]
    assert len(rows) > 1 and all(each.endswith(("ms", "µs", "ns")) for each in rows[-2:])


def test_the_work_of_a_model_is_that_of_all_its_layers_and_an_example_is_of_one_layer(work):
    setup = "wide, tall = torch.ones(2048, 1024), torch.ones(4, 16384)"
    words = "stmt=x @ wide; x[:, :4] @ tall", "shape=1x2048,64x2048", "threads=1", "processes=3", "trace=all"
    run = work.run(f"setup={setup}", *words)
    assert "It has 64 times the work, as in float32[64x2048]" in gpuexp.explain(run)[0].evidence
    products = run.account.to_pandas().query("operator == 'aten::matmul > aten::mm'")
    assert {len(json.loads(each)) for each in products.inputs_in_order} == {2}


def test_sides_whose_costliest_layers_differ_are_compared_layer_by_layer():
    def model(batch, costliest):
        layers = [json.dumps([["float32", [batch, n], []], ["float32", [n, n], []]]) for n in (8, 512)]
        return Entry(
            operator="aten::mm", inputs=layers[costliest], inputs_in_order=json.dumps(layers), count=2
        )

    large, small = model(64, 1), model(1, 0)
    sides = Pair(large, small, [large], [small])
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
