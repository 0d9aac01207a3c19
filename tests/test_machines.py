"""Cards, links and hosts told apart, in the reference runs and in runs on scripted cards."""

import re

import numpy as np
import pytest
from helpers import REFERENCE, SMALL, by, plain, samples_of, script_cards, without_traces

import gpuexp
from gpuexp.analysis.compare import fits


def test_the_link_and_the_host_are_not_credited_to_the_card(work):
    printed = plain(work.cli("compare", REFERENCE / "h2d_copy").stdout)
    assert printed.startswith(
        "h2d_copy: H200 against H100 The PCIe link: against H100, H200 is 1.18 to 1.25 times as fast at large"
    )
    assert (
        "calls take 0.99 times as long on the machine with H200" in printed
        and "The GPU's own time:" not in printed
    )
    found = {each.point: each for each in gpuexp.compare(REFERENCE / "h2d_copy")}
    large = [each for each in found.values() if each.axes["shape"] == "256MiB" and each.axes["pinned"]]
    assert {(each.bound, each.device_work, each.device_verdict) for each in large} == {
        ("link", "link", "faster")
    }
    assert {each.bound for each in found.values() if each.axes["shape"] == "4KiB"} == {"host"}


def test_the_card_sweep_tells_the_faster_memory_from_the_equal_arithmetic(work):
    printed = plain(work.cli("compare", REFERENCE / "card").stdout)
    assert printed.startswith(
        "card: H200 against H100 The GPU's own time: against H100, H200 is 1.41 to 1.42 times as fast at memory"
    )
    found = gpuexp.compare(REFERENCE / "card")
    assert {each.device_verdict for each in found if each.bound == "compute" and "matmul" in each.point} == {
        "same"
    }
    assert sum(each.device_verdict != "inconclusive" for each in found) >= 0.8 * len(found)


def test_an_effect_that_differs_in_host_bound_code_is_not_put_down_to_the_cards(work):
    printed = plain(work.cli("compare", REFERENCE / "h2d_spikes").stdout)
    assert "contiguous over layout=strided" in printed and "it is the CPUs that differ" in printed
    assert "CPUs that differ" not in plain(work.cli("compare", REFERENCE / "async_sum").stdout)


def test_blocking_points_without_a_trace_are_counted_with_the_remedy(work):
    untraced = without_traces(REFERENCE / "async_sum/H200", work.path / "run")
    printed = work.cli("compare", REFERENCE / "async_sum/H100", untraced).stdout
    assert "8 points whose code waits for the GPU. Run with trace=all" in plain(printed)


def test_a_device_verdict_stands_where_the_wall_time_has_none():
    alone = [each for each in gpuexp.compare(REFERENCE / "async_sum") if each.device_verdict == "faster"]
    assert alone and all(each.device_low < each.device_ratio < each.device_high < 1 for each in alone)
    assert {each.device_work for each in alone} == {"card"}
    assert {each.verdict for each in alone if each.axes["variant"] == "alone"} == {"inconclusive"}


def test_an_effect_is_a_ratio_within_each_run(work):
    printed = plain(work.cli("compare", REFERENCE / "h2d_copy").stdout)
    wanted = {"shape": "4KiB", "dtype": "float32", "pinned": False, "args.non_blocking": False}
    row = re.search(r"gap=10ms over gap=0 \(shape=4KiB.*?\) ([0-9.]+) \(.*?\) ([0-9.]+) ", printed)
    for card, said in zip(("H100", "H200"), row.groups(), strict=True):
        run = gpuexp.load(REFERENCE / "h2d_copy" / card)
        hot, paused = (
            np.log(samples_of(run, each, phase="steady").groupby(["process", "round"]).wall_ns.median())
            for each in sorted(run.points.to_pylist(), key=lambda each: each["gap_s"])
            if wanted.items() <= each.items()
        )
        assert float(said) == pytest.approx(
            np.exp((paused - hot).groupby("process").median().mean()), rel=0.01
        )


def test_latency_and_rate_are_fitted_only_where_they_describe_the_times():
    (run,) = gpuexp.load(REFERENCE / "h2d_copy/H100").stored
    found = {
        (own[0].point.pinned, own[0].point["args.non_blocking"]): (fits.fitted(own), own)
        for own in fits.ladders(run.results).values()
    }
    fit, ladder = found[True, False]
    assert fit.latency_ns == pytest.approx(ladder[0].wall_ns, rel=0.05) and not fit.is_poor
    assert fit.rate == pytest.approx(ladder[-1].bytes / ladder[-1].wall_ns, rel=0.02)
    assert found[False, False][0].is_poor
    slow_start, slow_rate = (fits.Fit(*terms, 0, (1, 1e9)) for terms in ((20_000, 50), (10_000, 25)))
    assert (
        slow_start.crossing(slow_rate) == pytest.approx(500_000) and slow_start.crossing(slow_start) is None
    )


def test_a_folder_of_many_sweeps_is_grouped(work):
    results = work.json("compare", REFERENCE)
    assert {each["sweep"] for each in results} == {each.name for each in REFERENCE.iterdir()}
    own = [each["ratio"] for each in results if each["sweep"] == "h2d_copy"]
    assert own == [each.ratio for each in gpuexp.compare(REFERENCE / "h2d_copy")]


@pytest.mark.parametrize(
    "words",
    [("compare", "."), ("compare", "h2d_copy"), ("compare", "h2d_copy", "--all"), ("show", "h2d_copy/H200")],
)
def test_all_fits_80_columns_and_no_number_is_split(work, words):
    work.env["COLUMNS"] = "80"
    command, folder, *more = words
    lines = work.cli(command, REFERENCE / folder, *more).stdout.splitlines()
    assert max(len(each) for each in lines if not each.startswith("Run: ")) <= 80
    assert not [each for each in lines if each.split()[:1] in (["µs"], ["ms"], ["GB/s"], ["MiB"])]


def test_what_is_folded_is_behind_all(work):
    folded, whole = (work.cli("compare", REFERENCE / "h2d_copy", *more).stdout for more in ((), ("--all",)))
    assert " any " in folded and "30 more rows" in plain(folded)
    rows = {each for each in whole.splitlines() if each.split()[1:2] in (["float16"], ["float32"])}
    assert len(rows) == 50


@pytest.fixture(scope="module")
def fleet(new_workspace):
    """Four machines, of which one has run twice and one lacks bfloat16."""
    work = new_workspace("fleet")
    for out, card in (("a", "L40"), ("b", "V100"), ("c", "3090"), ("d", "L20"), ("e", "L20")):
        script_cards(work, card)
        words = ("op=matmul", "shape=16x16", "dtype=float32,bfloat16", "processes=3", "rounds=2", "trace=off")
        work.cli(*words, "samples=10", f"label={card}", f"out=runs/{out}")
    return work


def test_four_machines_stay_readable_with_a_point_that_one_has_skipped(fleet):
    lines = fleet.cli("compare", "runs").stdout.splitlines()
    assert max(map(len, lines)) <= 80 and "bfloat16" in plain(" ".join(lines)).partition("kipped")[2]
    assert any(all(card in line for card in ("V100", "3090", "L20")) for line in lines)
    found = gpuexp.compare(fleet.path / "runs")
    assert sorted(each.candidate for each in found) == ["3090", "3090", "L20", "L20", "V100"]


def test_runs_of_one_machine_are_pooled(fleet):
    def ratio(*runs):
        found = gpuexp.compare([fleet.path / "runs" / each for each in runs])
        return next(each.ratio for each in found if each.axes["dtype"] == "float32")

    assert ratio("a", "d", "e") == pytest.approx((ratio("a", "d") * ratio("a", "e")) ** 0.5)


def test_the_card_sweep_skips_what_the_machine_lacks_and_opens_with_its_rates(work):
    run = work.run("+sweep=card", *SMALL, "trace=off")
    rows = run.points.to_pylist()
    assert {each["variant"] for each in rows if each["status"] == "skipped"} == {"upload", "download"}
    assert {each["status"] for each in rows} == {"ok", "skipped"}
    assert "The best rate" in run.printed and "TFLOP/s in float32" in plain(run.printed)


def test_a_snippets_work_is_counted_and_gives_its_bound(work):
    sweep = """
    grid:
      setup: w = torch.rand(384, 384); big = torch.rand(2**25); into = torch.zeros(2**25)
    variants:
      product: {stmt: x @ w, shape: 384x384}
      stream: {stmt: 'torch.neg(big, out=into)', shape: 1}
      cast: {stmt: 'torch.mm(x, w)', shape: 384x384, flags.autocast: bf16}
      causal: {stmt: 'torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)', shape: 1x2x64x8}
    """
    points = by(work.sweep(sweep, *SMALL, "samples=20", "threads=1", "trace=all"), "variant")
    assert (points["product"]["flops"], points["stream"]["bytes"]) == (2 * 384**3, 2 * 4 * 2**25)
    assert points["product"]["bound"] in ("compute", None) and points["stream"]["bound"] in ("memory", None)
    assert points["product"]["bound"] or points["stream"]["bound"]
    # By itself and with many calls: the first few after such large ones find the caches cold.
    tiny = work.run("stmt=x.neg()", "shape=1", "processes=3", "samples=500", "trace=all", out="tiny")
    assert tiny.points["bound"].to_pylist() == ["host"]
    # Two casts from 4 bytes to 2, and a product of three matrices of 2 bytes.
    assert (points["cast"]["flops"], points["cast"]["bytes"]) == (2 * 384**3, (2 * 6 + 3 * 2) * 384**2)
    assert points["causal"]["flops"] == 2 * 2 * (64 * 65 // 2) * (8 + 8)


@pytest.mark.parametrize(("queries", "keys"), [(128, 4096), (64, 16), (32, 32)])
def test_attention_counts_the_pairs_that_its_mask_leaves_and_each_heads_own_size(queries, keys):
    import torch

    from gpuexp.model.account import Operand
    from gpuexp.worker.trace.work import _attention_flops

    shapes = [2, 3, queries, 192], [2, 3, keys, 192], [2, 3, keys, 128]
    flops = _attention_flops(
        *(Operand("float16", each, []) for each in shapes), is_causal=True, is_backward=False
    )
    assert flops == 2 * 6 * int(torch.ones(queries, keys).tril().sum()) * (192 + 128)
