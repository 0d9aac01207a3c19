"""What holds for every run, made up or recorded: the commands agree, and no figure contradicts another."""

import contextlib
import math
import re
import tempfile
from pathlib import Path

import pytest
from helpers import DATA, REFERENCE, ROOT, plain
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import MS, Made, row, stored

import gpuexp
from gpuexp.analysis.diagnosis import explain
from gpuexp.reporting import summary, terminal
from gpuexp.reporting.comparisons import comparison_blocks
from gpuexp.reporting.survey import survey

RECORDED = sorted(
    file.parent for top in (REFERENCE, DATA, ROOT / "docs/runs") for file in top.rglob("plan.json")
)
UNITS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
TIME = r"([\d,.]+) (ns|µs|ms|s)\b"
CLAIM = re.compile(
    rf"is ([\d,.]+)(% slower| times slower| times as fast) (?:than|as) [^:]{{1,120}}?: {TIME} against {TIME}"
)


def number(text):
    return float(text.replace(",", ""))


def check_sentences(text):
    """A ratio is that of the two times beside it, and no share is over the whole."""
    for size, kind, *times in CLAIM.findall(plain(text)):
        said = {"% slower": 1 + number(size) / 100, " times slower": number(size)}.get(kind, 1 / number(size))
        ours, theirs = (number(value) * UNITS[unit] for value, unit in (times[:2], times[2:]))
        assert ours / theirs == pytest.approx(said, rel=0.08), text
    shares = re.findall(r"(\d+)% (?:of|in) |(?:link|memory|compute) (\d+)%", plain(text))
    assert all(int(each) <= 100 for both in shares for each in both if each), text


def check_parts(found):
    run, walls_ns = found.run, {each.key: each.wall_ns for each in found.run.measured}
    for key, account in run.accounts.items():
        if not run.is_watched and not math.isnan(walls_ns.get(key, math.nan)):
            assert sum(each.wall_ns for each in account.steady) <= walls_ns[key] * 1.000001
    for finding in found.findings:
        assert finding.covered is None or 0 <= finding.covered <= 1
        assert all(each["wall_ns"] <= walls_ns[finding.key] * 1.000001 for each in finding.account)
        assert not (
            finding.symptom in ("level", "blocks") and finding.excess_ns > walls_ns[finding.key] * 1.000001
        )


def check_comparisons(found):
    """`compare` has the ratio, the verdict and the cause that `explain` has."""
    causes = {each.pair: claim.cause for each, claim in found.diagnosis.explained.items()}
    own = {(pair.axis, pair.baseline.key, pair.candidate.key): pair for pair in found.diagnosis.pairs}
    for axis in found.names:
        with contextlib.suppress(gpuexp.BadInput):
            result = gpuexp.compare(found.run.folder.path, by=axis, threshold=found.run.header.threshold)
            check_sentences(terminal.as_text(comparison_blocks(result, most_rows=40)))
            for at, (each, pair) in enumerate(zip(result, result.pairs, strict=True)):
                if each.verdict in ("faster", "slower"):
                    assert (
                        (each.candidate_ns > each.baseline_ns)
                        == (each.ratio > 1)
                        == (each.verdict == "slower")
                    )
                if axis != "shape" and (twin := own.get((axis, pair.baseline.key, pair.candidate.key))):
                    assert (twin.ratio.value, twin.verdict) == (each.ratio, each.verdict)
                    assert at % 5 or twin not in causes or explain(pair)[1].cause is causes[twin]


def check(run):
    found = survey(run.only())
    check_parts(found)
    check_comparisons(found)
    for blocks in (summary.summary(found), summary.explanation(found, everything=True)):
        check_sentences(terminal.as_text(blocks))


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_recorded_run(path):
    check(gpuexp.load(path))


EVIDENCE = (
    lambda ns: {},
    lambda ns: {"on": "asleep"},
    lambda ns: {"on": "gpu", "busy_at_start": 1},
    lambda ns: {"on": "off", "runqueue_ns": ns},
    lambda ns: {"gc_ns": ns, "gc_generation": 2},
    lambda ns: {"minor_faults": ns // 500},
)
WHEN = (
    lambda calls: calls.i >= 0,
    lambda calls: calls.i == 0,
    lambda calls: calls.i % 10 == 5,
    lambda calls: calls.i > 30,
    lambda calls: calls.position == 0,
    lambda calls: (calls.i >= 0) & (calls.process % 2 == 0),
)
TIMES_NS = st.integers(10_000, 20 * MS)
EFFECTS = st.lists(st.tuples(st.sampled_from(WHEN), TIMES_NS, st.sampled_from(EVIDENCE)), max_size=2)
OPERATORS = st.sampled_from([None, "aten::mm", "aten::sum > aten::copy_", "aten::sort"])
ROWS = st.lists(st.builds(row, OPERATORS, TIMES_NS, st.integers(1, 40)), max_size=3)
AXES = st.sampled_from([{}, {}, {"gap": 0.01, "burst": 5}, {"before": "other()"}, {"sync": "after"}])


@settings(max_examples=25)
@given(
    st.lists(st.tuples(AXES, TIMES_NS, EFFECTS, ROWS), min_size=2, max_size=3),
    st.sampled_from(["cpu", "cuda"]),
    st.sampled_from([1, 3, 5]),
    st.sampled_from([0.01, 0.3]),
)
def test_a_made_up_run(points, device, processes, noise):
    def edit_of(effects):
        return lambda calls: [calls.slow(when(calls), ns, **evidence(ns)) for when, ns, evidence in effects]

    made = [
        Made(axes | {"variant": f"v{at}", "device": device}, usual_ns, edit_of(effects), rows)
        for at, (axes, usual_ns, effects, rows) in enumerate(points)
    ]
    with tempfile.TemporaryDirectory() as folder:
        check(stored(Path(folder, "run"), *made, processes=processes, calls=60, noise=noise))


@pytest.mark.parametrize(
    "text",
    [
        "b is 1.52 times as fast as a: 445 µs against 332 µs.",
        "b is 67 times slower than a: 78.8 ms against 1.00 ms.",
    ],
)
def test_these_checks_catch_a_contradiction(text):
    with pytest.raises(AssertionError):
        check_sentences(text)


@pytest.mark.parametrize(
    ("sweep", "axis", "cause"), [("async_sum", "variant", "queued_work"), ("idle_gap", "gap", "idle_host")]
)
def test_compare_prints_the_cause_that_explain_does(work, sweep, axis, cause):
    for words in (["explain"], ["show"], ["compare", "--by", axis]):
        assert re.search(r"Cause: (\w+)", work.cli(*words, REFERENCE / sweep / "H200").stdout)[1] == cause


@pytest.mark.fresh
def test_an_answer_does_not_depend_on_the_hash_seed(work):
    def answer(seed):
        work.env["PYTHONHASHSEED"] = seed
        return work.cli("compare", REFERENCE / "card/H200", "--by", "variant", "--json").stdout

    assert answer("1") == answer("2")
