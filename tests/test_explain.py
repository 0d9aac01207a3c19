"""Causes that are planted for real, through the command line."""

import pytest
from helpers import by, causes_of, samples_of

import gpuexp

PLANTED = """
grid: {threads: 1, shape: 64}
variants:
  gc: {setup: import gc, stmt: "if i % 50 == 25: gc.collect()"}
  asleep: {setup: import time, stmt: "if i % 50 == 25: time.sleep(0.05)"}
  pages: {stmt: "torch.ones(10_000_000 if i % 50 == 25 else 10).sum()"}
  pause: {op: index, gap: 5ms, burst: 20}
  import: {stmt: "import slow_to_load"}
  grows: {setup: "seen = []", stmt: "seen += [0] * 100; sum(seen)"}
processes: 3
samples: 200
warmup: 2
"""


@pytest.fixture(scope="module")
def planted(new_workspace):
    work = new_workspace("planted")
    work.write("slow_to_load.py", "import time\ntime.sleep(0.1)\n")
    run = work.sweep(PLANTED)
    return work, run, by(run, "variant"), gpuexp.explain(run)


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("gc", "gc"),
        ("pages", "page_faults"),
        ("pause", "idle_host"),
        ("import", "first_use"),
        ("grows", "drift"),
    ],
)
def test_a_planted_cause_is_named(planted, variant, cause):
    _, _, points, findings = planted
    assert cause in causes_of(findings, points[variant])


def test_a_stall_without_evidence_is_unexplained(planted):
    _, _, points, findings = planted
    (finding,) = (each for each in findings if each.variant == "asleep" and each.lost_ns > 3e8)
    assert (finding.cause, finding.check, finding.covered) == ("unexplained", [], None)
    assert "asleep" in finding.evidence and "gc" not in causes_of(findings, points["asleep"])


def test_a_finding_gives_the_count_the_period_the_share_and_the_test(planted):
    work, run, _, findings = planted
    finding = next(each for each in findings if each.cause == "gc")
    assert finding.evidence.startswith("12 of 606 calls took") and "every 50 calls" in finding.evidence
    assert (
        "a full collection" in finding.evidence and finding.covered > 0.9 and finding.check == ["gc=frozen"]
    )
    assert work.json("explain", "run") == [vars(each) for each in findings]
    assert f"1. {findings[0].cause}:" in run.printed and "What to do:" in work.cli("explain", "run").stdout


def test_evidence_is_stored_with_its_sample(planted):
    _, run, points, _ = planted
    calls = samples_of(run, points["asleep"], phase="steady")
    stalls = calls[calls.seq % 50 == 25]
    # A reading is null where a pause between two calls may have caused it.
    known = stalls.dropna(subset="voluntary_switches")
    assert len(stalls) == 12 and len(known) >= 10
    assert (known.voluntary_switches >= 1).all() and (known.thread_cpu_ns < known.wall_ns / 2).all()
    assert stalls.process_cpu_ns.notna().all() and calls.sm_clock_mhz.isna().all()
    assert samples_of(run, points["pages"]).minor_faults.max() > 15


def test_evidence_does_not_hide_a_busy_neighbour(work):
    neighbor = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"
    setup = (
        "import os, subprocess, sys; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}); "
        f"subprocess.Popen([sys.executable, '-c', {neighbor!r}], stdout=subprocess.PIPE).stdout.readline()"
    )
    # A virtual machine can stand still for 100 ms, and the neighbour must cost more than that.
    run = work.run(f"setup={setup}", "stmt=sum(range(3000))", "samples=30000", "processes=1")
    steady = run.samples.to_pandas().query("phase == 'steady'")
    assert steady.runqueue_ns.sum() > 0.25 * steady.wall_ns.sum()
    assert gpuexp.explain(run)[0].cause == "preempted"


def test_confirm_runs_the_control_and_stores_its_verdicts(work):
    work.run("setup=import gc", "stmt=if i % 20 == 10: gc.collect()", "samples=60", "warmup=0", "processes=1")
    findings = work.json("explain", "run", "--confirm", "--out", "controls")
    assert (findings[0]["cause"], findings[0]["status"]) == (
        "gc",
        "confirmed",
    ) and "with gc=frozen" in findings[0]["effect"]
    assert work.json("explain", "controls") == findings
    assert {"enabled", "frozen"} == set(gpuexp.load("controls").points["gc"].to_pylist())


def test_a_control_that_changes_nothing_rules_the_cause_out(work):
    # The op claims to be a copy, and is slow whatever its layout.
    work.write(
        "slow.py",
        "import time\ndef make(ctx):\n    ctx.bytes, ctx.path = 1000, 'copy'\n    return lambda: time.sleep(0.005)\n",
    )
    work.run("op=slow:make", "layout=strided", "samples=10", "processes=3")
    statuses = {each.cause: each.status for each in gpuexp.explain("run", confirm=True)}
    assert statuses["slow_copy"] == "ruled_out"


def test_a_slow_call_keeps_its_evidence_where_values_are_slow_to_free(work):
    setup = "import mmap; values = torch.rand(8000)"
    stmt = "if i % 400 == 399: mmap.mmap(-1, 2**24).write(bytes(2**24))\nvalues.tolist()"
    run = work.run(f"setup={setup}", f"stmt={stmt}", "processes=1", "warmup=2", "samples=4000", "trace=off")
    stalls = samples_of(run, by(run, "op")["snippet"]).query("seq % 400 == 399")
    assert (stalls.minor_faults > 0).mean() >= 0.7


def test_the_waits_of_unrelated_threads_are_not_the_calls(work):
    setup = """setup=import hashlib, os, threading, time
def work():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    while True: hashlib.sha256(bytes(2**23)).digest()
for _ in range(3): threading.Thread(target=work, daemon=True).start()"""
    words = (
        "stmt=if i % 50 == 25: time.sleep(0.1)",
        "threads=1",
        "processes=2",
        "warmup=2",
        "samples=100",
        "trace=off",
    )
    assert gpuexp.explain(work.run(setup, *words))[0].cause == "unexplained"


def test_more_threads_than_cpus_are_named(work):
    setup = "setup=import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
    words = "stmt=for _ in range(20): x + x", "shape=256KiB", "threads=1,8", "processes=3", "samples=10"
    first = gpuexp.explain(work.run(setup, *words))[0]
    assert (first.cause, first.where, first.check) == ("preempted", "stmt:1", ["threads=1"])
