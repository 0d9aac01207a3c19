"""Made-up accounts of a step, and the findings that they give."""

import json

import pytest

from gpuexp.analysis import blame
from gpuexp.analysis.symptoms.costs import Step
from gpuexp.model.account import Account, Entry, LineTime, Traced
from gpuexp.model.point import program_point
from gpuexp.model.program import Program, Switch
from gpuexp.model.result import WATCHED, Result, Timing
from gpuexp.trace import anchoring

MS = 1e6


def row(line, operator=None, ms=0.0, *, kernel=None, count=1, stage="forward", on=(), **more):
    inputs = json.dumps([[dtype, shape, []] for dtype, shape in on]) if on else None
    times = {"wall_ns": ms * MS, "device_ns" if kernel else "host_ns": ms * MS}
    count *= bool(operator or kernel)
    return Entry(
        stage,
        "steady",
        where=f"a.py:{line}",
        operator=operator,
        kernel=kernel,
        inputs=inputs,
        count=count,
        **times,
        **more,
    )


def launch(line, operator, gpu_ms, cpu_ms=0.0, *, kernel="kernel", syncs=0, sync_ns=0, **more):
    return [
        row(line, operator, cpu_ms, syncs=syncs, sync_ns=sync_ns, **more),
        row(line, operator, gpu_ms, kernel=kernel, **more),
    ]


def found(entries, *, untrained=(), shapes=0, **switches):
    """The cause, line and milliseconds of each cost of a tenth of the step or more."""
    wall_ns = sum(each.wall_ns for each in entries)
    times = {"wall": Timing(median_ns=wall_ns)}
    result = Result(program_point("a", on_gpu=True), times, stage="total", n=50, start_method=WATCHED)
    program = Program(True, switches={name: Switch(1, f"a.py:{at}") for name, at in switches.items()})
    program.untrained = list(untrained)
    claims = blame.claims_of(Step(result, Account(entries, Traced()), program, (9, 0), shapes))
    claims = sorted((each for each in claims if each.cost.share > 0.1), key=lambda each: -each.covered_ns)
    return [(each.cause.name, int(each.place.where[5:]), round(each.covered_ns / MS, 1)) for each in claims]


HALF = [("bfloat16", [512, 512])] * 2
FULL = [("float32", [512, 512])] * 2
MODEL = launch(10, "aten::mm", 10, kernel="nvjet", on=HALF)
WEIGHTS = [("float32", [8, 4, 512, 512])]


def test_products_that_keep_the_gpu_busy_are_the_programs_own_work_and_a_wait_for_them_is_nothing():
    assert found([*MODEL, *launch(12, "aten::item", 0.002, 0.02, kernel="DtoH", syncs=1)]) == [
        ("own_work", 10, 10)
    ]


@pytest.mark.parametrize(
    ("entries", "switches", "expected"),
    [
        (launch(20, "aten::mm", 30, kernel="sgemm", on=FULL), {}, ("full_precision", 20, 30)),
        (launch(20, "aten::mm", 30, kernel="gemm_tf32", on=FULL), {"tf32": 3}, ("own_work", 20, 30)),
        (launch(20, "aten::mm", 30, kernel="cutlass_align1", on=HALF), {}, ("kernel_choice", 20, 30)),
        (launch(20, "aten::sum", 30, count=144), {}, ("extra_work", 20, 30)),
        (launch(20, "aten::sum", 30, count=144, module="layers.*"), {}, ("hot_spot", 20, 30)),
        (launch(20, "aten::add", 2, 28, count=1000), {}, ("launch_bound", 20, 30)),
        (launch(20, "aten::add", 2, 28, count=1000), {"launch_blocking": 1}, ("debug_mode", 1, 30)),
        (launch(20, "aten::conv2d > aten::_slow_conv2d_forward", 30), {}, ("without_cudnn", 20, 30)),
        (launch(20, "aten::conv2d > aten::cudnn_convolution", 30), {}, ("own_work", 20, 30)),
        ([row(20, "aten::randn", 30)], {}, ("cpu_operator", 20, 30)),
        ([row(20, ms=30)], {}, ("python", 20, 30)),
        ([row(20, ms=30, stage="data")], {}, ("data_wait", 20, 30)),
        ([row(20, ms=30)], {"anomaly_detection": 2, "deterministic": 3}, ("python", 20, 30)),
        ([row(20, ms=30, via="walk_stack in traceback.py")], {"anomaly_detection": 2}, ("debug_mode", 2, 30)),
        (
            launch(20, "aten::index_add_", 30, kernel="RadixSort"),
            {"deterministic": 3},
            ("deterministic", 3, 30),
        ),
        (launch(20, "aten::index_add_", 30, kernel="RadixSort"), {}, ("hot_spot", 20, 30)),
        (launch(20, "aten::to > aten::copy_", 30, kernel="HtoD (Pageable)"), {}, ("slow_copy", 20, 30)),
        ([row(20, "cudaFree", 10), row(10, "aten::mm > cudaMalloc", 20)], {}, ("allocator", 20, 30)),
        (
            launch(20, "EmbeddingBackward0 > aten::fill_", 30, stage="backward"),
            {},
            ("dense_gradient", 20, 30),
        ),
    ],
)
def test_a_cost_gets_its_cause_and_a_switch_is_named_only_where_it_costs(entries, switches, expected):
    assert found([*MODEL, *entries], **switches)[0] == expected


def test_neighbouring_lines_with_one_cause_are_one_finding_and_distant_ones_are_two():
    python = [row(20, ms=8), row(21, ms=9), row(40, ms=7)]
    assert found([*MODEL, *python]) == [("python", 21, 17), ("own_work", 10, 10), ("python", 40, 7)]


def test_small_launches_beside_a_line_that_syncs_belong_to_that_finding():
    syncs = launch(20, "aten::item", 1, 19, kernel="DtoH", count=900, syncs=900)
    assert found([*MODEL, *syncs, *launch(21, "aten::add_", 1, 7, count=400)])[0] == ("implicit_sync", 20, 28)


def test_a_sync_is_charged_with_the_launches_that_it_exposes():
    sync = launch(20, "aten::item", 0.01, 0.04, kernel="DtoH", count=8, syncs=8, sync_ns=5 * MS)
    causes = found([*MODEL, *sync, *launch(30, "aten::add", 0.5, 5.5, count=300)])
    assert ("implicit_sync", 20, 5) in causes and "launch_bound" not in [each[0] for each in causes]


def test_attention_that_is_written_out_is_one_finding_over_its_lines():
    attention = [
        *launch(20, "aten::bmm", 5, on=[("float32", [32, 512, 64]), ("float32", [32, 64, 512])]),
        *launch(21, "aten::softmax > aten::_softmax", 20, on=WEIGHTS),
        *launch(22, "aten::bmm", 5, on=[("float32", [32, 512, 512]), ("float32", [32, 512, 64])]),
    ]
    assert found([*MODEL, *attention])[0] == ("unfused_attention", 21, 30)


def test_the_backward_pass_of_a_module_that_no_optimizer_has_is_unused():
    backward = launch(10, "MmBackward0", 20, kernel="nvjet", stage="backward", module="backbone")
    assert found([*MODEL, *backward], untrained=["backbone"])[0] == ("unused_gradients", 10, 20)
    assert found([*MODEL, *backward], untrained=["head"]) == [("own_work", 10, 30)]


def test_a_search_in_every_step_is_laid_to_cudnn_benchmark_only_where_shapes_are_new():
    search = launch(20, "aten::conv2d > aten::cudnn_convolution", 25, 5, syncs=40)
    assert found([*MODEL, *search], shapes=0.9, cudnn_benchmark=4)[0] == ("new_shape", 4, 30)
    assert found([*MODEL, *search], shapes=0, cudnn_benchmark=4)[0][0] == "own_work"


def fitted(rows, typical_ms, sampled=()):
    typical_ns = {stage: ms * MS for stage, ms in typical_ms.items()}
    entries = anchoring.fitted(
        [(each, each.wall_ns * (1 if each.kernel else 0.5)) for each in rows], typical_ns, sampled
    )
    return [(each.where, round(each.wall_ns / MS, 3)) for each in entries if each.wall_ns]


def test_kernels_keep_their_times_and_the_cpus_rows_share_what_is_left_of_the_untraced_step():
    rows = [row(1, "aten::mm", 4, kernel="gemm"), row(2, "aten::add", 12), row(3, ms=4)]
    assert fitted(rows, {"forward": 8}) == [("a.py:2", 3), ("a.py:3", 1), ("a.py:1", 4)]
    assert fitted(rows, {"forward": 4}) == [("a.py:1", 4)]


def test_a_wait_that_the_trace_lacks_goes_to_the_line_that_the_stack_samples_have():
    sampled = [LineTime("other", f"a.py:{line}", None, False, ms * MS) for line, ms in ((2, 5), (7, 15))]
    assert fitted([row(2, ms=5, stage="other")], {"other": 20}, sampled) == [("a.py:2", 5), ("a.py:7", 15)]
