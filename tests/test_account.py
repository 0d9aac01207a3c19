"""The account and its causes, on real kernels: measured now if there is a GPU, and as an H200 once gave them."""

import dataclasses
import shutil
from collections import Counter

import pytest
from helpers import DATA, by

import gpuexp
from gpuexp.analysis.arbiter import Conclusion
from gpuexp.model.account import Span
from gpuexp.reporting.sentences import finding_of
from gpuexp.reporting.survey import survey
from gpuexp.store import accounts
from gpuexp.trace import difference
from gpuexp.trace.account import Untraced, entries_of
from gpuexp.trace.kernels import short_name
from gpuexp.worker import tracing
from gpuexp.worker.trace.tracer import TracedCall

SWEEP = """
grid:
  shape: 1024
  args.case: [unaligned, items, launches, graph, triton, backward, hidden]
  setup: |
    import os, time, triton, triton.language as tl
    def rand(*size, dtype=torch.bfloat16): return torch.randn(size, device=device, dtype=dtype)
    rows, even, odd, square = rand(4096, 512), rand(8192, 512), rand(8189, 512), rand(4096, 4096)
    parts, weight = [x.clone() for _ in range(200)], rand(4096, 4096).requires_grad_()
    @triton.jit
    def doubled(data):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(data + at, tl.load(data + at) * 2)
    def captured(count):
        square @ square
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(count): square @ square
        return graph.replay
    zeros = torch.zeros(2**28, device=device) if case == "triton" else None
    few, many = (captured(2), captured(6)) if case == "graph" else (None, None)
    def busy(): square @ square @ square @ square
    fast = dict(
        unaligned=lambda: rows @ even.T,
        items=lambda: torch.stack(parts[:50]).sum(1).cpu(),
        launches=lambda: torch._foreach_mul_(parts, 1.0),
        graph=lambda: few(),
        triton=lambda: x + x,
        backward=lambda: (square @ weight).sum(),
        hidden=lambda: busy(),
    )[case]
    slow = dict(
        unaligned=lambda: rows @ odd.T,
        items=lambda: [part[0].item() for part in parts[:50]],
        launches=lambda: [part.mul_(1.0) for part in parts],
        graph=lambda: many(),
        triton=lambda: doubled[(2**18,)](zeros),
        backward=lambda: (square @ weight @ square).sum().backward(),
        hidden=lambda: (busy(), sum(range(10_000)), busy()),
    )[case]
variants:
  fast: {stmt: fast()}
  slow: {stmt: slow()}
processes: 2
samples: 30
trace: all
"""


def accounted_again(path):
    """From the recorded traces, by today's code."""
    run = gpuexp.load(shutil.copytree(DATA / "account", path)).only()
    traced, spans = (
        accounts.read_traced(run.folder.account_file(0)),
        accounts.read_spans(run.folder.trace_file(0)),
    )
    planned, points = {point.id: point for point in run.folder.read_plan()[1].points}, []
    for result in run.measured:
        own = spans[result.key[:2]]
        entries = entries_of(own, {"": Untraced(result.call_ns, result.wall_ns)}, closing_sync=True)
        points.append(accounts.PointTrace(planned[result.point_id], traced[result.point_id], own, entries))
    accounts.write(run.folder, run.header.run_id, 0, points)
    return gpuexp.load(path)


@pytest.fixture(scope="module", params=["recorded", pytest.param("measured", marks=pytest.mark.gpu)])
def run(request, new_workspace):
    if request.param == "recorded":
        return accounted_again(new_workspace("account").path / "run")
    return new_workspace("account", gpu=True).sweep(SWEEP)


@pytest.fixture(scope="module")
def findings(run):
    """For each case: why its slow variant is slower than its fast one."""
    found = survey(run.only())
    own = ((each, claim) for each, claim in found.diagnosis.explained.items() if each.pair.axis == "variant")
    return {
        each.points[0]["args.case"]: finding_of(Conclusion(claim, "difference", each), [])
        for each, claim in own
    }


@pytest.mark.parametrize(
    ("case", "cause", "where", "said"),
    [
        ("unaligned", "kernel_choice", "setup:27", "8189 is no multiple of 8"),
        ("items", "implicit_sync", "setup:28", "50 times"),
        ("launches", "launch_bound", "setup:29", "200 kernels"),
        ("graph", "extra_work", "setup:30", "6 times a call, against 2"),
        ("triton", "extra_work", "setup:31", "doubled"),
        ("backward", "extra_work", "setup:32", "aten::mm"),
        ("hidden", "extra_work", "setup:16", "6 times a call, against 3"),
    ],
)
def test_a_difference_gets_its_cause_and_line(findings, case, cause, where, said):
    finding = findings[case]
    assert (finding.cause, finding.where) == (cause, where) and said in finding.evidence
    assert sum(row["wall_ns"] for row in finding.account) == pytest.approx(finding.gap_ns, rel=0.25)


def rows_of(run, case):
    point = by(run, "variant", "args.case")["slow", case]
    rows = run.account.to_pandas()
    return point, rows[(rows.point_id == point["point_id"]) & (rows.kind == "steady")]


def test_python_behind_a_busy_device_costs_nothing(run):
    _, rows = rows_of(run, "hidden")
    line = rows[(rows["where"] == "setup:33") & rows.operator.isna()]
    assert line.host_ns.sum() > 5e4 and line.wall_ns.sum() < line.host_ns.sum() / 5


def test_the_backward_threads_kernels_have_their_operator_and_line(run):
    _, rows = rows_of(run, "backward")
    products = rows[rows.kernel.notna() & (rows.operator == "MmBackward0 > aten::mm")]
    assert set(products["where"]) == {"setup:32"} and products.device_ns.sum() > 0.3 * rows.device_ns.sum()


def test_peak_memory_is_that_of_the_result(run):
    point, _ = rows_of(run, "unaligned")
    assert point["peak_bytes"] == pytest.approx(4096 * 8189 * 2, rel=0.05)


def test_clocks_that_conflict_are_said_and_split_nothing():
    run = gpuexp.load(DATA / "account")
    (result,) = (
        each
        for each in run.only().results
        if (each.point.variant, each.point["args.case"]) == ("slow", "hidden")
    )

    def compared():
        return next(each for each in gpuexp.compare(run, by="variant") if "hidden" in each.point)

    before = compared()
    assert "conflict" not in before.reason and abs(before.host_part_ns) < before.device_part_ns / 10
    result.times["device"] = dataclasses.replace(result.device, median_ns=result.device.median_ns * 0.3)
    assert "slow has times that conflict" in compared().reason and compared().host_part_ns is None


def test_a_narrow_terminal_keeps_a_rows_numbers_beside_its_place_and_the_kernels_tile(work):
    work.env["COLUMNS"] = "80"
    lines = work.cli("explain", accounted_again(work.path / "run").path).stdout.splitlines()
    rows = [each for each in lines if each.startswith("setup:")]
    assert rows and all(each.endswith(("ms", "µs", "ns")) for each in rows) and max(map(len, lines)) <= 80
    name = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x64x8_stage3_warpsize2x2x1_ffma_aligna4_alignc4"
    assert short_name(f"{name}_execute_kernel__5x_cublas") == (
        "sm80_gemm_f32f32_f32f32_f32_tn_n_128x64x8_stage3_ffma_aligna4_alignc4"
    )


MS = 1e6


def span(role, name, start_ms, duration_ms, where="stmt:1", kind="steady", **more):
    fields = {"thread": 0, "operator": name if role == "operator" else None} | more
    return Span(
        seq=1,
        kind=kind,
        role=role,
        name=name,
        start_ns=start_ms * MS,
        duration_ns=duration_ms * MS,
        where=where,
        **fields,
    )


def launch(number, at_ms, kernel_ms, *, stream=7, starts_ms=None, **more):
    kernel = span(
        "kernel",
        f"kernel{number}",
        starts_ms or at_ms + 0.01,
        kernel_ms,
        launch=number,
        thread=stream,
        **more,
    )
    return [span("api", "cudaLaunchKernel", at_ms, 0.01, launch=number, **more), kernel]


def wall_by(name, entries):
    totals = Counter()
    for each in entries:
        totals[getattr(each, name)] += each.wall_ns / MS
    return totals


@pytest.mark.parametrize(("untraced_ms", "rows_ms"), [(40, 10), (10, 10), (5, 5)])
def test_the_rows_exceed_neither_their_traced_time_nor_the_measured_call(untraced_ms, rows_ms):
    spans = [
        span("call", "call", 0, 10),
        span("line", "stmt:1", 0, 10),
        span("operator", "aten::mm", 0.001, 9.99),
    ]
    entries = entries_of(spans, {"": Untraced(untraced_ms * MS, untraced_ms * MS)})
    assert wall_by("operator", entries)["aten::mm"] == pytest.approx(rows_ms, rel=0.01)


def test_a_sync_of_one_stream_does_not_wait_for_another():
    spans = [
        span("call", "call", 0, 20.1),
        span("line", "stmt:1", 0, 1.1),
        span("line", "stmt:2", 1.1, 19, "stmt:2"),
    ]
    spans += (
        launch(1, 0, 15, stream=8)
        + launch(2, 0.02, 1)
        + [span("api", "cudaStreamSynchronize", 0.04, 1, launch=3)]
    )
    entries = entries_of(spans, {})
    assert wall_by("kernel", entries) == pytest.approx({None: 19, "kernel1": 0, "kernel2": 1}, abs=0.1)


def test_loading_a_kernel_behind_queued_work_is_a_wait_for_that_work():
    first = {"kind": "first"}
    spans = [
        span("call", "call", 0, 51, **first),
        span("line", "stmt:1", 0, 51, **first),
        *launch(1, 0, 50, **first),
    ]
    spans += [
        span("api", "cudaLaunchKernel", 0.02, 50.5, launch=2, **first),
        span("kernel", "new", 50.5, 0.1, launch=2, **first),
    ]
    entries = entries_of(spans, {})
    assert (
        wall_by("kernel", entries)["kernel1"] == pytest.approx(50, abs=0.1)
        and sum(each.syncs for each in entries) == 1
    )


def test_python_that_is_spread_over_many_functions_is_not_put_on_one():
    lines = [span("line", "stmt:1", at, 1, via=f"f{at} in library.py") for at in range(9)]
    entries = entries_of([span("call", "call", 0, 9), *lines], {})
    assert max(wall_by("via", entries).values()) == pytest.approx(1, abs=0.02)
    assert difference.rows_of(entries, [])[0].top.via is None


def test_calls_that_waited_for_a_cpu_stay_out_of_the_account():
    def window(*waits_ms):
        return [
            TracedCall(seq, int((10 + ms) * 1e6), int(ms * 1e6)) for seq, ms in enumerate(waits_ms, start=4)
        ]

    mixed, crowded = window(0, 4, 0, 4), window(0, 4, 4, 4)
    assert tracing._kinds(mixed, mixed) == {6: "steady"}
    assert set(tracing._kinds(crowded, crowded)) == {5, 6, 7}
