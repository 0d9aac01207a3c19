import importlib.util
import itertools
import json
import random
import resource
import signal
import time
from functools import partial

import pytest
from helpers import ROOT, script_cards, spans_of

import gpuexp
from gpuexp.store.folder import Folder
from gpuexp.store.writer import Writer

spec = importlib.util.spec_from_file_location("faults", ROOT / "benchmarks" / "faults.py")
faults = importlib.util.module_from_spec(spec)
spec.loader.exec_module(faults)

SLOW = ("op=noop", "gap=50ms", "samples=10", "warmup=0", "processes=4", "trace=off")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_a_trial(work):
    return lambda: any(work.path.glob("run/samples/*"))


def test_seeded_kills_lose_and_double_nothing(work, monkeypatch):
    monkeypatch.setattr(faults, "SWEEP", (*faults.SWEEP, "op=add", "shape=64", "trace=off"))
    expected, seconds = faults.unbroken(work.path / "whole")
    moments, left_partial = random.Random(1), 0
    for number, fault in enumerate(("SIGKILL", "SIGINT", "SIGKILL of a worker")):  # the next test has SIGTERM
        delay_s = moments.uniform(0.1, 0.4) * seconds
        counts = faults.trial(work.path / str(number), fault, delay_s, expected, partial(work.cli, "resume"))
        assert [counts[name] for name in ("lost", "doubled", "left", "errors")] == [0, 0, 0, 0], fault
        left_partial += counts["partial"]
    assert left_partial, "no kill came before the run's end"


def test_an_interrupted_run_says_so_and_resume_guards_it(work):
    module = work.write("mine.py", "def make(ctx):\n    return lambda: 1\n")
    process = work.start(*SLOW, "op=mine:make", "out=run")
    wait_for(has_a_trial(work))
    process.send_signal(signal.SIGSTOP)
    assert "still being written" in work.cli("resume", "run", status=2).stderr
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGCONT)
    assert "gpuexp resume run" in process.communicate()[1] and process.returncode == 130
    assert "This run is partial" in work.cli("show", "run").stdout

    machine = work.path / "run" / "machine.json"
    original = machine.read_text()
    machine.write_text(original.replace(json.loads(original)["host"]["cpu_name"], "Another CPU"))
    assert "cpu_name was Another CPU" in work.cli("resume", "run", status=2).stderr
    machine.write_text(original)
    source = module.read_text()
    module.write_text(source.replace("1", "22"))
    assert "'mine.py' has changed" in work.cli("resume", "run", status=2).stderr
    module.write_text(source)

    assert "partial" not in work.cli("resume", "run").stdout
    assert gpuexp.load("run").points["n"].to_pylist() == [40]


def test_a_write_that_fails_keeps_what_was_finished(work):
    # A limit on file size fails a write halfway, as a full disk does.
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    work.write(
        "conf/sweep/mine.yaml",
        "variants: {few: {op: noop, gap: 10ms, threads: 1}, many: {op: noop, burst: 50000}}",
    )
    process = work.start(
        "+sweep=mine", "processes=2", "rounds=2", "budget=20ms", "seed=0", "out=run", preexec_fn=limit
    )
    errors = process.communicate()[1]
    assert process.returncode == 130 and "File too large" in errors and "Traceback" not in errors
    assert gpuexp.load("run").partial and not list(work.path.glob("run/.work/*.tmp"))
    work.cli("resume", "run")
    assert gpuexp.load("run").points["processes"].to_pylist() == [2, 2]


def test_shards_make_one_run_and_never_share_a_device(work):
    script_cards(work, "L40")
    run = work.run(
        *SLOW, "processes=2", "threads=1,2", "shards=2", "hydra/launcher=submitit_local", out="à l'écart"
    )
    assert run.points["n"].to_pylist() == [20, 20] and set(run.machine["shards"]) == {"0", "1"}
    assert run.points["gpu_name"].to_pylist() == ["NVIDIA L40"] * 2
    spans = spans_of(run, "point_id")
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(spans))


def test_a_requeued_shard_goes_on_and_redoes_only_a_group_begun_on_other_hardware(work):
    script_cards(work, "L20")
    work.run(*SLOW, "gap=0", "processes=2", "threads=1,2", "hydra/launcher=submitit_local")
    kept = {file: file.read_bytes() for file in work.path.glob("run/samples/g00000-*")}
    # What a job that was killed just before its last trial leaves behind.
    (work.path / "run/samples/g00001-p001.parquet").unlink()
    folder = Folder(work.path / "run")
    Writer(folder, *folder.read_plan()).write_tables()

    script_cards(work, "L40")
    work.cli("resume", "run", "hydra/launcher=submitit_local")
    run = gpuexp.load("run")
    assert run.points["gpu_name"].to_pylist() == ["NVIDIA L20", "NVIDIA L40"] and run.points[
        "n"
    ].to_pylist() == [20, 20]
    assert all(file.read_bytes() == content for file, content in kept.items())


@pytest.mark.parametrize("parallel", [False, True])
def test_shards_on_different_cards_of_one_host_take_turns_unless_asked(work, parallel):
    script_cards(work, "L20,L40")
    words = ("device=cuda:0,cuda:1", "samples=40", "processes=1", "shards=2", f"parallel={parallel}")
    if parallel:  # one shard may start much later than the other
        meet = "import glob, os, time\nopen(f'{os.getpid()}.here', 'w').close()\n"
        meet += "while len(glob.glob('*.here')) < 2: time.sleep(0.05)"
        words += (f"setup={meet}", "stmt=pass")
    first, second = spans_of(work.run(*SLOW[parallel:], *words, "hydra/launcher=submitit_local"), "device")
    assert (second[0] < first[1]) == parallel
