"""Runs that the releases stored open whole, and the format can grow."""

import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import DATA, SMALL, by

import gpuexp
from gpuexp.model.machine import Hardware
from gpuexp.model.outcome import Outcome
from gpuexp.model.plan import Trial
from gpuexp.model.samples import NULL, WIDTH, Sample
from gpuexp.model.sink import Origin, PointSamples
from gpuexp.store import schema
from gpuexp.store.folder import Folder
from gpuexp.store.summaries import Summaries
from gpuexp.store.trials import FolderSink, read_footer

FORMAT_1 = DATA / "format_1"
FORMAT_2 = DATA / "format_2"
WHOLE = [FORMAT_1 / name for name in ("complete", "kernels", "controls", "measure", "gpu")]
WHOLE += [FORMAT_2 / "sweep", FORMAT_2 / "watched"]


def contents(folder):
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()
    }


def copy_of(work, name):
    return shutil.copytree(FORMAT_1 / name, work.path / name)


def as_if_made_here(folder, here):
    """`resume` and `--confirm` refuse another CPU or torch, and the tests run on many."""
    machine = json.loads((folder / "machine.json").read_text())
    machine["host"]["cpu_name"], machine["software"]["torch"] = (
        here["host"]["cpu_name"],
        here["software"]["torch"],
    )
    (folder / "machine.json").write_text(json.dumps(machine))


def without_column(file, name):
    table, metadata = pq.read_table(file), pq.read_metadata(file).metadata
    del metadata[b"ARROW:schema"]
    pq.write_table(table.drop_columns([name]).replace_schema_metadata(metadata), file)


@pytest.fixture(scope="module")
def new_run(new_workspace):
    return new_workspace("new").run("op=add", "shape=64", *SMALL)


@pytest.mark.parametrize("path", WHOLE, ids=lambda path: path.parent.name + "-" + path.name)
def test_every_cell_of_a_released_run_is_read_and_follows_from_its_samples(path):
    run = gpuexp.load(path)
    assert pq.read_schema(path / "points.parquet").metadata[b"gpuexp_format"] == path.parent.name[-1].encode()
    assert not run.partial
    for name in ("points", "kernels", "samples", *["account"] * (path.parent == FORMAT_2)):
        stored = pq.read_table(path / name if (path / name).is_dir() else path / f"{name}.parquet")
        assert getattr(run, name).select(stored.column_names).equals(stored)
    folder = Folder(path)
    for name, rebuilt in zip(
        ("points", "kernels"), Summaries(folder, *folder.read_plan()).build(folder.trial_files()), strict=True
    ):
        stored = pq.read_table(path / f"{name}.parquet")
        assert rebuilt.select(stored.column_names).to_pylist() == [
            pytest.approx(row) for row in stored.to_pylist()
        ]


@pytest.mark.parametrize(
    ("name", "points", "samples", "wall_ns"),
    [("killed_sweep", 4, 40, 4_747_775), ("killed_watch", 6, 714, 3_861_198_068)],
)
def test_an_unfinished_run_of_format_2_gives_what_its_release_read_and_can_be_finished(
    work, new_run, name, points, samples, wall_ns
):
    folder = shutil.copytree(FORMAT_2 / name, work.path / name)
    run = gpuexp.load(folder)
    assert run.partial and (len(run.points), len(run.samples)) == (points, samples)
    assert sum(run.samples["wall_ns"].to_pylist()) == wall_ns
    if name == "killed_sweep":
        as_if_made_here(folder, new_run.machine)
    else:
        os.utime(folder / "journal/rank00000.bin", (0, 0))
    work.cli("resume", folder)
    after = gpuexp.load(folder)
    assert not after.partial and set(run.samples["start_ns"].to_pylist()) <= set(
        after.samples["start_ns"].to_pylist()
    )


def test_runs_of_format_2_keep_their_answers_and_their_traces(work):
    sweep, watched = (gpuexp.explain(FORMAT_2 / name) for name in ("sweep", "watched"))
    assert (sweep[0].cause, sweep[0].where) == ("extra_copy", "stmt:1")
    assert ("spikes", "train.py:11") in [(each.symptom, each.where) for each in watched]
    work.cli("report", FORMAT_2 / "sweep", "-o", "trace.json")
    assert "aten::copy_" in (work.path / "trace.json").read_text()
    work.cli("report", FORMAT_2, "-o", "all.md")


def test_a_reason_of_format_1_gets_its_code():
    points = by(gpuexp.load(FORMAT_1 / "kernels"), "variant", "stage")
    assert {key: point["device_reason_code"] for key, point in points.items() if point["device_reason"]} == {
        ("item", ""): "blocks",
        ("side", ""): "other_stream",
        ("staged", "read"): "blocks",
        ("staged", "total"): "blocks",
    }
    assert points["chain", ""]["device_stream"] == "quickest"
    assert ("item", "implicit_sync") in {
        (each.variant, each.cause) for each in gpuexp.explain(FORMAT_1 / "kernels")
    }


def test_a_run_of_controls_keeps_its_verdicts():
    first = gpuexp.explain(FORMAT_1 / "controls")[0]
    assert (first.cause, first.status, first.check) == ("gc", "confirmed", ["gc=frozen"])


def test_runs_of_two_formats_load_and_compare_together_and_reading_changes_no_file(work, new_run):
    old = shutil.copytree(FORMAT_1, work.path / "old")
    before = contents(old)
    both = gpuexp.load(old, new_run.path)
    assert len(both.points["run_id"].unique()) == len(both.samples["run_id"].unique()) == 7
    assert (
        both.partial and len(both.kernels) == pq.read_metadata(old / "kernels/kernels.parquet").num_rows > 0
    )
    assert pq.read_schema(new_run.path / "points.parquet").metadata[b"gpuexp_format"] == b"3"
    new = work.run("op=add,sum", "shape=64", "threads=1", "gap=40ms", *SMALL)
    assert len(gpuexp.compare(old / "killed", new)) == 2
    for words in (["show"], ["explain"], ["report", "-o", "all.md"]):
        work.cli(*words, old, new_run.path)
    assert contents(old) == before


@pytest.mark.parametrize("lacks", [None, "pstate"])
def test_a_killed_run_of_format_1_resumes_into_files_of_one_schema(work, new_run, lacks):
    folder = copy_of(work, "killed")
    as_if_made_here(folder, new_run.machine)
    for file in folder.glob("samples/*") if lacks else ():
        without_column(file, lacks)
    earlier = gpuexp.load(folder)
    starts = set(earlier.samples["start_ns"].to_pylist())
    assert earlier.partial and sorted(earlier.points["n"].to_pylist()) == [8, 8, 16, 16]
    work.cli("resume", folder)
    run = gpuexp.load(folder)
    assert not run.partial and run.points["n"].to_pylist() == [24] * 4
    assert starts < set(run.samples["start_ns"].to_pylist())
    assert all(pq.read_schema(file).equals(schema.SAMPLES) for file in folder.glob("samples/*"))


def test_a_group_that_the_first_release_began_under_autocast_starts_again(work, new_run):
    as_if_made_here(folder := copy_of(work, "killed"), new_run.machine)
    plan = json.loads((folder / "plan.json").read_text())
    for index in plan["groups"][0]:
        plan["points"][index][0]["flags.autocast"] = "bfloat16"
    (folder / "plan.json").write_text(json.dumps(plan))
    shutil.copytree(folder, folder.parent / "twin")
    assert "left out the casting of weights" in " ".join(work.cli("show", folder).stdout.split())
    assert "casting of weights" in " ".join(
        work.cli("compare", folder, folder.parent / "twin").stdout.split()
    )
    assert "left out" not in work.cli("resume", folder).stdout
    assert [file.name for file in folder.glob("superseded/*")] == ["g00000-p000.parquet"]


def test_the_findings_of_a_format_1_run_can_be_confirmed(work, new_run):
    as_if_made_here(folder := copy_of(work, "complete"), new_run.machine)
    assert any(each.effect for each in gpuexp.explain(folder, confirm=True))


def test_a_run_from_before_an_axis_a_clock_or_a_counter_existed_gets_defaults_and_nulls(work):
    folder = copy_of(work, "killed")
    for file in folder.glob("samples/*"):
        without_column(file, "kernel_ns")
        without_column(file, "gc_ns")
    assert gpuexp.load(folder).samples["gc_ns"].null_count == len(gpuexp.load(FORMAT_1 / "killed").samples)
    work.cli("explain", folder)
    folder = copy_of(work, "complete")
    for name in ("cache", "env", "host_loop_ns"):
        without_column(folder / "points.parquet", name)
    point = gpuexp.load(folder).points.to_pylist()[0]
    assert (point["cache"], point["env"], point["host_loop_ns"]) == ("warm", "{}", None)
    assert gpuexp.compare(folder, FORMAT_1 / "complete")[0].ratio == 1


@pytest.mark.parametrize("file", ["plan.json", "samples/g00000-p000.parquet"])
def test_a_partial_run_that_a_newer_release_has_touched_asks_for_an_upgrade(work, file):
    file = copy_of(work, "killed") / file
    if file.suffix == ".json":
        file.write_text(file.read_text().replace('"format": 1', '"format": 9'))
    else:
        pq.write_table(pq.read_table(file).replace_schema_metadata({"gpuexp_format": "9"}), file)
    assert "Upgrade gpuexp" in work.cli("show", "killed", status=2).stderr


def test_a_sink_stores_rows_without_a_plan(work):
    (folder := Folder(work.path)).samples.mkdir()
    calls = np.full((2, WIDTH), NULL)
    calls[:, Sample.phase], calls[:, Sample.wall_ns] = (0, 2), (900, 300)
    share = PointSamples(0, "step", "cpu", Outcome(stages=["forward"]), {"forward": calls})
    FolderSink(folder, "mine").add(
        Trial(0, 3), [share], origin := Origin(Hardware(cpu_name="here"), "inline")
    )
    (file,) = folder.samples.iterdir()
    table = pq.read_table(file, columns=["run_id", "stage", "process", "phase", "wall_ns", "gc_ns"])
    assert [list(row.values()) for row in table.to_pylist()] == [
        ["mine", "forward", 3, "first", 900, None],
        ["mine", "forward", 3, "steady", 300, None],
    ]
    assert read_footer(file).origin == origin
