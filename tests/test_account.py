"""The account and its causes, on real kernels: measured now if there is a GPU, and as an H200 once gave them."""

import dataclasses
import shutil
from dataclasses import replace

import pytest
from helpers import DATA, by

import gpuexp
from gpuexp.trace import difference
from gpuexp.trace.account import entries_of
from gpuexp.trace.kernels import short_name
from gpuexp.trace.replay import Replay
from gpuexp.trace.timeline import Step
from gpuexp.analysis.causes.differences import diagnose
from gpuexp.model.account import Account, Entry, Span, Traced
from gpuexp.store import accounts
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
        entries = entries_of(own, {"": result.call_ns}, closing_sync=True)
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
    own = [each for each in gpuexp.explain(run) if each.variant == "slow" and each.baseline]
    return {each.point.partition("=")[2]: each for each in own if each.baseline.startswith("fast")}


@pytest.mark.parametrize(
    ("case", "cause", "where", "said"),
    [
        ("unaligned", "kernel_choice", "setup:27", "8189 is no multiple of 8"),
        ("items", "implicit_sync", "setup:28", "50 times"),
        ("launches", "launch_bound", "setup:29", "200 kernels"),
        ("graph", "extra_work", "setup:30", "6 times, against 2"),
        ("triton", "extra_work", "setup:31", "doubled"),
        ("backward", "extra_work", "setup:32", "aten::mm"),
        ("hidden", "extra_work", "setup:16", "6 times, against 3"),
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
    assert "slow has clocks that conflict" in compared().reason and compared().host_part_ns is None


def test_a_narrow_terminal_keeps_a_rows_numbers_beside_its_place_and_the_kernels_tile(work):
    work.env["COLUMNS"] = "80"
    lines = work.cli("explain", accounted_again(work.path / "run").path).stdout.splitlines()
    rows = [each for each in lines if each.startswith("setup:")]
    assert rows and all(each.endswith(("ms", "µs", "ns")) for each in rows) and max(map(len, lines)) <= 80
    name = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x64x8_stage3_warpsize2x2x1_ffma_aligna4_alignc4"
    assert short_name(f"{name}_execute_kernel__5x_cublas") == (
        "sm80_gemm_f32f32_f32f32_f32_tn_n_128x64x8_stage3_ffma_aligna4_alignc4"
    )


def test_a_call_that_waits_is_fitted_to_a_host_twice_as_quick_as_the_traced_one():
    def span(role, duration_ns):
        return Span("", 1, "steady", role, role, 0, 0, duration_ns, None, None, None, None, None)

    launch = Step(span("api", 0), 0, launched=[span("kernel", 5e6)], waits=True)
    replay = Replay([launch, Step(span("line", 10e6), 10e6)])
    host_ns = replay.host_ns(replay.fitted(10e6))
    assert replay.wall_ns(host_ns, closing_sync=True, with_waits=True) == pytest.approx(10e6, rel=0.025)


def test_a_pageable_copy_is_blamed_only_where_the_other_side_has_it_pinned():
    def copy(where, outer, kernel, time_ns):
        return Entry(
            "", "steady", where, None, f"{outer} > aten::copy_", kernel, None, None, 1, 0, time_ns, time_ns
        )

    def cause(*own):
        theirs = [pinned, copy("stmt:3", "aten::to", "Memcpy DtoH (Device -> Pageable)", 3e3)]
        ours = [*own, theirs[1]]
        accounts = (Account(each, Traced()) for each in (ours, theirs))
        return diagnose(*accounts, difference.rows_of(ours, theirs), 5e6, on_gpu=True).cause.name

    pinned = copy("stmt:1", "aten::to", "Memcpy HtoD (Pinned -> Device)", 2e4)
    assert cause(pinned, copy("stmt:2", "aten::contiguous", "direct_copy", 5e6)) == "extra_copy"
    staging = replace(copy("stmt:1", "aten::to", None, 5e6), device_ns=0)
    assert cause(staging, replace(pinned, kernel="Memcpy HtoD (Pageable -> Device)")) == "slow_copy"


def test_calls_that_waited_for_a_cpu_stay_out_of_the_account():
    def window(*waits_ms):
        return [
            TracedCall(seq, int((10 + ms) * 1e6), int(ms * 1e6)) for seq, ms in enumerate(waits_ms, start=4)
        ]

    mixed, crowded = window(0, 4, 0, 4), window(0, 4, 4, 4)
    assert tracing._kinds(mixed, mixed) == {6: "steady"} and not tracing._is_worth_repeating(mixed)
    assert tracing._is_worth_repeating(crowded) and set(tracing._kinds(crowded, crowded)) == {5, 6, 7}
