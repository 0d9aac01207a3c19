"""The rules for a difference between two points, and which finding comes first, on made-up rows."""

import pytest
from made_up import MS, Made, fault_ns, kinds, row

GPU = {"device": "cuda"}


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
