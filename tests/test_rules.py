"""Each cause's rule, and the arbiter between them, on made-up rows."""

import numpy as np
import pytest
from made_up import MS, Made, fault_ns, row, stored

import gpuexp
from gpuexp.analysis import controls
from gpuexp.analysis.causes import CAUSES
from gpuexp.analysis.diagnosis import diagnose

GPU = {"device": "cuda"}


@pytest.fixture
def found(tmp_path):
    """The findings of some made-up points."""
    return lambda *made, **settings: gpuexp.explain(stored(tmp_path / "run", *made, **settings))


def kinds(findings):
    return [(each.cause, each.symptom) for each in findings]


def test_a_cause_gives_way_only_to_causes_that_exist():
    assert {name for cause in CAUSES.values() for name in cause.symptom_of} <= set(CAUSES)


@pytest.mark.parametrize("seed", range(5))
def test_noise_alone_is_no_finding(found, seed):
    assert not found(Made({"variant": "a"}), Made({"variant": "b"}), noise=0.03, seed=seed)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({}, "unexplained"),
        ({"on": "asleep"}, "unexplained"),
        ({"on": "off", "runqueue_ns": 70 * MS}, "preempted"),
        ({"on": "off", "runqueue_ns": 70 * MS, "throttled_ns": 70 * MS}, "cpu_throttle"),
        ({"runqueue_ns": 10 * MS}, "unexplained"),
        ({"gc_ns": 70 * MS, "gc_generation": 2, "minor_faults": 90_000}, "gc"),
        ({"gc_ns": MS, "gc_generation": 0}, "unexplained"),
        ({"minor_faults": 90_000}, "page_faults"),
        ({"minor_faults": 100}, "unexplained"),
        ({"minor_faults": 8000, "system_cpu_ns": 4 * MS}, "unexplained"),
        ({"minor_faults": 8000, "system_cpu_ns": 68 * MS}, "page_faults"),
        ({"on": "asleep", "minor_faults": 3000}, "unexplained"),
        ({"device_mallocs": 1, "allocator_retries": 1}, "allocator"),
        ({"on": "asleep", "device_mallocs": 1}, "unexplained"),
        ({"compilations": 1, "device_mallocs": 1, "gc_ns": 50 * MS, "gc_generation": 2}, "compile"),
        ({"file_bytes": 2**26}, "io"),
        ({"on": "gpu", "busy_at_start": 1}, "queued_work"),
        ({"on": "asleep", "stack": {"wait": "data"}}, "data_wait"),
        ({"on": "asleep", "stack": {"wait": "thread"}}, "thread_wait"),
        ({"on": "asleep", "stack": {"wait": "gil", "detail": "other.py:3"}}, "gil"),
        ({"stack": {"wait": "gil"}}, "unexplained"),
        ({"stack": {"wait": "import", "detail": "pandas"}}, "first_use"),
    ],
    ids=str,
)
def test_a_76_ms_spike_goes_to_the_evidence_that_covers_it(found, how, cause):
    def edit(calls):
        calls.set(True, busy_at_start=0)
        calls.slow((calls.i == 16) & (calls.process == 0), 76 * MS, **how)

    (finding,) = found(Made(GPU, 0.3 * MS, edit))
    assert (finding.cause, finding.symptom, finding.rank) == (cause, "spikes", "stall")
    assert finding.lost_ns == pytest.approx(76 * MS, rel=0.01)


def test_spikes_with_different_causes_are_told_apart_and_ordered_by_their_cost(found):
    def edit(calls):
        calls.slow(calls.i % 50 == 10, 30 * MS, gc_ns=30 * MS, gc_generation=2)
        calls.slow(calls.i % 50 == 30, 60 * MS, on="asleep", stack={"where": "stmt:2"})

    sleep, collection = found(Made(edit=edit))
    assert (sleep.cause, sleep.where, sleep.check, sleep.covered) == ("unexplained", "stmt:2", [], None)
    assert (collection.cause, collection.check) == ("gc", ["gc=frozen"]) and collection.covered > 0.99
    assert (sleep.lost_ns, collection.lost_ns) == pytest.approx((1200 * MS, 600 * MS), rel=0.01)


def test_small_hiccups_are_no_finding_until_they_add_up(tmp_path):
    def every(period):
        edit = lambda calls: calls.slow(calls.i % period == 7, 4 * MS)  # noqa: E731
        return kinds(gpuexp.explain(stored(tmp_path / str(period), Made(edit=edit))))

    assert (every(100), every(10)) == ([], [("unexplained", "spikes")])


@pytest.mark.parametrize(
    ("is_slow", "period"),
    [
        (lambda i: i % 20 == 15, 20),
        (lambda i: i % 2 == 1, 2),
        (lambda i: (i > 20) & (i < 30), None),
        (lambda i: np.isin(i, (20, 40)), None),
        (lambda i: np.isin(i, (9, 20, 70, 75, 140, 190)), None),
    ],
    ids=["regular", "alternating", "in a row", "too few", "irregular"],
)
def test_the_period_of_stalls(tmp_path, is_slow, period):
    def edit(calls):
        calls.slow(is_slow(calls.i), 50 * MS)
        calls.slow((calls.i % 17 == 3) & (period == 20), 2 * MS)

    first = diagnose(stored(tmp_path / "run", Made(edit=edit)).only()).conclusions[0]
    assert first.claim.symptom.period == (period and (period, None))


@pytest.mark.parametrize(
    ("how", "cause", "rank"),
    [
        ({"context_inits": 1, "device_mallocs": 1, "minor_faults": 90_000}, "context_init", "start"),
        ({"compilations": 1, "imports": 800}, "compile", "start"),
        ({"imports": 3}, "first_use", "remark"),
        ({"minor_faults": 2000}, "first_use", "remark"),
        ({"on": "asleep"}, "unexplained", "start"),
        ({"gc_ns": 190 * MS, "gc_generation": 2}, "gc", "start"),
    ],
    ids=str,
)
def test_being_first_is_no_evidence_by_itself(found, how, cause, rank):
    (finding,) = found(Made(GPU, MS, lambda calls: calls.slow(calls.i == 0, 200 * MS, **how)))
    assert (finding.cause, finding.symptom, finding.rank) == (cause, "first_call", rank)


def test_a_first_call_has_its_own_cause_in_each_process(found):
    def edit(calls):
        how = {"on": "asleep"} if calls.process else {"gc_ns": 100 * MS, "gc_generation": 2}
        calls.slow(calls.i == 0, 100 * MS, **how)

    assert kinds(found(Made(edit=edit))) == [("unexplained", "first_call"), ("gc", "first_call")]


@pytest.mark.parametrize(("stays_slow", "cause"), [(False, "new_shape"), (True, "unexplained")])
def test_a_new_size_is_blamed_only_if_later_calls_of_that_size_are_quick(found, stays_slow, cause):
    def edit(calls):
        is_slow = calls.i % 20 == 10
        calls.set(True, result_numel=np.where(is_slow, 7, 1) if stays_slow else (calls.i + 10) // 20)
        calls.slow(is_slow, 30 * MS)

    assert kinds(found(Made(edit=edit))) == [(cause, "spikes")]


@pytest.mark.parametrize(
    ("extra_ns", "how", "cause"),
    [
        (0.2 * MS, {}, "idle_host"),
        (20 * MS, {"on": "asleep"}, "unexplained"),
        (20 * MS, {"gc_ns": 20 * MS, "gc_generation": 2}, "gc"),
        (0.5 * MS, {"minor_faults": 600}, "page_faults"),
        (MS, {"on": "gpu", "sm_clock_mhz": 345}, "idle_device"),
        (MS, {"on": "gpu"}, "unexplained"),
    ],
    ids=str,
)
def test_the_cost_of_a_pause(found, extra_ns, how, cause):
    def edit(calls):
        calls.set(True, sm_clock_mhz=1980)
        calls.slow(True, 10_000, on="gpu")
        calls.slow(calls.position == 0, extra_ns, **how)

    (finding,) = found(Made(GPU | {"gap": 0.1, "burst": 10}, 20_000, edit))
    assert (finding.cause, finding.symptom) == (cause, "gap")
    assert finding.excess_ns == pytest.approx(extra_ns, rel=0.02)


@pytest.mark.parametrize(
    ("axes", "edit", "expected"),
    [
        ({}, lambda calls: calls.slow(True, calls.i * 5000), ["drift"]),
        ({}, lambda calls: calls.slow(calls.i < 80, MS), ["drift"]),
        ({"gap": 0.001}, lambda calls: calls.slow(True, calls.i * 20_000), ["drift"]),
        ({}, lambda calls: calls.slow(calls.i > 130, MS, gc_ns=MS, gc_generation=2), ["gc"]),
        ({}, lambda calls: calls.slow((calls.i > 70) & (calls.i < 130), 0.3 * MS), []),
        ({}, lambda calls: calls.slow((calls.i > 100) & (calls.process == 0), MS), []),
    ],
    ids=["rises", "falls", "with pauses", "with a counter", "comes back", "in one process"],
)
def test_a_lasting_change(found, axes, edit, expected):
    findings = found(Made(axes, MS, edit))
    assert [each.cause for each in findings if each.symptom in ("shift", "gap")] == expected


def test_a_drift_is_neither_hidden_by_waits_for_the_cpu_nor_put_down_to_them(found):
    def edit(calls):
        calls.slow(True, calls.i * 20_000)
        calls.slow(calls.i > 100, 8 * MS, on="off", runqueue_ns=8 * MS)

    assert [each.cause for each in found(Made(edit=edit)) if each.symptom == "shift"] == ["drift"]


@pytest.mark.parametrize(
    ("axes", "how", "expected"),
    [
        ({}, {"minor_faults": 1024, "system_cpu_ns": MS}, ("page_faults", "level")),
        ({}, {"gc_ns": MS, "gc_generation": 0}, ("gc", "level")),
        ({}, {"on": "off", "runqueue_ns": MS}, ("preempted", "level")),
        (
            GPU | {"sync": "after", "backlog": 0.001},
            {"on": "gpu", "busy_at_start": 1},
            ("queued_work", "level"),
        ),
        (GPU | {"sync": "none"}, {"busy_at_stop": 1}, ("unsynchronized", "unseen")),
        ({}, {"minor_faults": 20}, None),
    ],
    ids=str,
)
def test_a_cost_in_every_call(found, axes, how, expected):
    findings = found(Made(axes, 0.5 * MS, lambda calls: calls.slow(True, MS, **how)))
    assert kinds(findings) == [expected] * bool(expected)


def test_a_lowered_gpu_clock_is_read_once_it_has_settled_in_each_round(found):
    def edit(calls):
        calls.slow(True, 10 * MS, on="gpu", throttle_reasons=4, sm_clock_mhz=1980)
        calls.set((calls.i - 2) % 40 == 0, sm_clock_mhz=1500)

    assert kinds(found(Made(GPU, 20_000, edit))) == [("gpu_throttle", "level")]


def loop_of(count, each_ns=10_000, python_ns=30_000, where="stmt:1"):
    return [row("aten::mm", count * each_ns, count, where), row(None, count * python_ns, 0, where)]


def product(time_ns, size=64, dtype="float32", **more):
    return row("aten::mm", time_ns, inputs=[(dtype, [size, 64]), (dtype, [64, 64])], **more)


def upload(kind, time_ns):
    return row("aten::to > aten::copy_", time_ns, kernel=f"Memcpy HtoD ({kind} -> Device)")


def convolution(inner, time_ns):
    return [row("aten::conv2d", 1000), row(f"aten::conv2d > {inner}", time_ns)]


def launching(count):
    return [
        row("aten::add", count * 5000, count),
        row("aten::add", count * 1000, count, kernel="add", wall_ns=0),
    ]


def difference(found, ours, theirs, axes=None, **slower):
    times_ns = [sum(each.wall_ns for each in side) for side in (theirs, ours)]
    fast = Made({"variant": "fast"} | (axes or {}), times_ns[0], account=theirs)
    slow = Made({"variant": "slow"} | (axes or {}), times_ns[1], **{"account": ours} | slower)
    return [each for each in found(fast, slow, noise=0.001, threshold=0.01) if each.baseline]


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (loop_of(51, python_ns=0), loop_of(50, python_ns=0), "extra_work"),
        (loop_of(21, 9700, 30_100), loop_of(20), "extra_work"),
        (loop_of(51, 12_000, python_ns=0), loop_of(50, python_ns=0), "slower_op"),
        (loop_of(21, python_ns=40_000), loop_of(20), "python"),
        ([product(MS), row("aten::sort", MS)], [product(MS)], "extra_work"),
        (
            [row("aten::sum > aten::copy_", 9 * MS), row("aten::sum", MS)],
            [row("aten::sum", MS)],
            "extra_copy",
        ),
        ([product(3 * MS, dtype="float16")], [product(MS)], "slower_op"),
        ([product(3 * MS, kernel="align1")], [product(MS, kernel="align8")], "kernel_choice"),
        (
            convolution("aten::slow_conv2d", 3 * MS),
            convolution("aten::mkldnn_convolution", MS),
            "kernel_choice",
        ),
        ([upload("Pageable", 5 * MS)], [upload("Pinned", MS)], "slow_copy"),
        (
            [upload("Pinned", MS), row("aten::contiguous > aten::copy_", 5 * MS)],
            [upload("Pinned", MS)],
            "extra_copy",
        ),
        ([product(MS), row("aten::item", MS, 50, syncs=50, sync_ns=MS)], [product(MS)], "implicit_sync"),
        (launching(200), launching(4), "launch_bound"),
        ([product(29 * MS, size=29 * 64)], [product(MS)], None),
        (
            [product(29 * MS, size=29 * 64), row("aten::sort", 3 * MS)],
            [product(MS), row("aten::sort", 3 * MS)],
            "slower_op",
        ),
    ],
)
def test_the_difference_between_two_accounts_gets_its_name(found, ours, theirs, cause):
    assert [each.cause for each in difference(found, ours, theirs)] == [cause] * bool(cause)


def test_a_cuda_graph_saves_the_launches_of_the_same_kernels(found):
    kernels = row("aten::add", 200_000, 200, kernel="add")
    graph = Made(GPU | {"flags.cuda_graph": True}, 200_000, account=[kernels])
    (finding,) = found(graph, Made(GPU | {"flags.cuda_graph": False}, MS, account=launching(200)))
    assert (finding.cause, finding.where, finding.operator) == ("launch_bound", "stmt:1", None)


@pytest.mark.parametrize(
    ("waited_ns", "expected"), [(0.01 * MS, []), (0.6 * MS, [("implicit_sync", "blocks")])]
)
def test_a_sync_is_a_finding_only_if_it_takes_time(found, waited_ns, expected):
    account = [product(MS - waited_ns), row("aten::item", 0, syncs=1, sync_ns=waited_ns, wall_ns=waited_ns)]
    assert kinds(found(Made(GPU, MS, account=account))) == expected


def test_a_sync_is_not_charged_with_the_earlier_work_that_it_waits_for(found):
    account = [product(0.2 * MS), row("aten::item", 0, syncs=1, sync_ns=4 * MS, wall_ns=4 * MS)]
    behind = Made(GPU | {"sync": "after"}, 20 * MS, lambda calls: calls.set(True, busy_at_start=1), account)
    findings = found(Made(GPU | {"sync": "both"}, MS), behind)
    assert (findings[0].cause, findings[0].operator) == ("queued_work", "aten::item")
    assert [each.excess_ns for each in findings[1:]] == [pytest.approx(MS, rel=0.2)]


def test_first_calls_that_differ_are_given_as_a_range(found):
    def edit(calls):
        calls.slow(calls.i == 0, (900 if calls.process == 0 else 200) * MS, context_inits=1)

    assert "The first call took 201 to 901 ms" in found(Made(GPU, MS, edit))[0].evidence


def test_a_difference_that_the_traces_do_not_show_is_not_put_on_their_rows(found):
    (finding,) = difference(found, [product(3 * MS)], [product(MS)], account=[product(1.1 * MS)])
    assert (finding.cause, finding.operator) == ("unexplained", None)
    assert sum(each["wall_ns"] for each in finding.account) == pytest.approx(0.1 * MS, rel=0.05)


def test_a_hidden_copy_is_blamed_and_not_the_page_faults_that_it_brings(found):
    ours, faults = [row("aten::sum > aten::copy_", 9 * MS), row("aten::sum", MS)], {"minor_faults": 20_000}
    findings = difference(found, ours, [row("aten::sum", MS)], edit=lambda calls: calls.set(True, **faults))
    assert [each.cause for each in findings] == ["extra_copy"]


@pytest.mark.parametrize(("where", "first"), [("stmt:1", "extra_copy"), ("stmt:7", "page_faults")])
def test_spikes_of_page_faults_rank_below_the_copy_on_their_line(found, where, first):
    def edit(calls):
        calls.slow(calls.i % 7 == 6, 9 * MS, minor_faults=20_000, stack={"where": where})

    ours, theirs = (
        [row("aten::sum > aten::copy_", MS / 2), row("aten::sum", MS / 10)],
        [row("aten::sum", MS / 10)],
    )
    findings = found(
        Made({"variant": "fast"}, 0.1 * MS, account=theirs), Made({"variant": "slow"}, 0.6 * MS, edit, ours)
    )
    assert findings[0].cause == first and {each.cause for each in findings} == {"extra_copy", "page_faults"}


@pytest.mark.parametrize(
    ("ours", "cause"),
    [
        (convolution("aten::slow_conv2d", 5 * MS), "kernel_choice"),
        (
            [*convolution("aten::mkldnn_convolution", MS), row("aten::sum > aten::copy_", 4 * MS)],
            "extra_copy",
        ),
        ([*convolution("aten::mkldnn_convolution", MS), row("aten::empty", MS / 50)], "page_faults"),
    ],
)
def test_page_faults_that_the_traced_process_did_not_have_hide_only_a_small_row(found, ours, cause):
    theirs, faults_ns = convolution("aten::mkldnn_convolution", MS), 6 * MS

    def edit(calls):
        calls.slow(True, faults_ns, minor_faults=faults_ns // fault_ns())

    fast = Made({"variant": "fast"}, sum(each.wall_ns for each in theirs), account=theirs)
    slow = Made({"variant": "slow"}, sum(each.wall_ns for each in ours), edit, ours)
    assert found(fast, slow)[0].cause == cause


def test_page_faults_are_blamed_where_the_operator_is_the_same(found):
    faults = {"minor_faults": 1024, "system_cpu_ns": MS}
    findings = difference(
        found, [product(2 * MS)], [product(MS)], edit=lambda calls: calls.set(True, **faults)
    )
    assert [each.cause for each in findings] == ["page_faults"]


def test_more_threads_than_cpus_are_the_cause_and_the_operator_is_the_place(found):
    (finding,) = difference(found, [product(9 * MS)], [product(MS)], state={"threads": 16})
    assert (finding.cause, finding.operator, finding.check) == ("preempted", "aten::mm", ["threads=1"])


def test_a_long_call_that_always_waits_for_its_cpu_is_still_slower_for_its_work(found):
    ours, waits = [product(MS), row("aten::sort", 19 * MS)], {"runqueue_ns": 12 * MS}
    findings = difference(found, ours, [product(MS)], edit=lambda calls: calls.set(True, **waits))
    assert [each.cause for each in findings] == ["extra_work"]


def test_untimed_code_around_the_call_is_blamed_whatever_the_rows_say(found):
    alone = Made({"variant": "alone"}, MS, account=[product(MS)])
    (finding,) = found(
        alone, Made({"variant": "after", "before": "other()"}, 2 * MS, account=[product(2 * MS)])
    )
    assert (finding.cause, finding.check, finding.account) == ("neighbor", ["before="], [])


@pytest.mark.parametrize(
    ("how", "rank"),
    [
        ({"gc_ns": 100 * MS, "gc_generation": 2}, "difference"),
        ({"on": "off", "runqueue_ns": 100 * MS}, "stall"),
    ],
    ids=["its own", "from outside"],
)
def test_stalls_that_one_side_lacks_are_the_difference_unless_they_come_from_outside(found, how, rank):
    stalling = Made({"variant": "b"}, MS, lambda calls: calls.slow(calls.i % 20 == 9, 100 * MS, **how))
    (finding,) = found(Made({"variant": "a"}), stalling)
    assert (finding.variant, finding.symptom, finding.rank) == ("b", "spikes", rank)


def test_a_partner_with_somewhat_shorter_stalls_is_not_said_to_lack_them(found):
    def collecting(name, time_ns):
        return Made(
            {"variant": name},
            MS,
            lambda calls: calls.slow(calls.i % 20 == 9, time_ns, gc_ns=time_ns, gc_generation=2),
        )

    assert [each.baseline for each in found(collecting("a", 50 * MS), collecting("b", 100 * MS))] == [
        None,
        None,
    ]


def test_a_wrong_result_comes_first_and_its_speed_is_no_finding(found):
    wrong = Made({"variant": "quick"}, 0.1 * MS, outcome={"nan_share": 1.0})
    assert kinds(found(Made({"variant": "right"}), wrong)) == [("wrong_result", "result")]


@pytest.mark.parametrize(
    ("other_ns", "control", "expected"),
    [
        (0, {"gc": 0, "other": 0}, ("confirmed", None)),
        (0, {"gc": 0, "other": 50}, ("ruled_out", None)),
        (0, {"gc": 50, "other": 0}, ("observed", "persists")),
        (500, {"gc": 0, "other": 1000}, ("observed", "drowned")),
    ],
)
def test_what_a_control_experiment_shows(tmp_path, other_ns, control, expected):
    def point(name, gc, other):
        def edit(calls):
            calls.slow(calls.i % 20 == 9, gc * MS, gc_ns=gc * MS, gc_generation=2)
            calls.slow(calls.i % 20 == 15, other * MS)

        return Made({"variant": name}, MS, edit)

    sides = []
    run = stored(tmp_path / "run", point("rerun", 50, other_ns), point("control", **control)).only()
    diagnosis = diagnose(run, lambda series, profile: sides.append(controls.side_of(series, profile)))
    conclusion = next(each for each in diagnosis.conclusions if each.claim.cause.name == "gc")
    tested = controls.judge(conclusion, *sides)
    assert (tested.status, tested.doubt) == expected
