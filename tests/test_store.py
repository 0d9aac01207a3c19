"""Reading stored runs, and what a damaged one gets."""

import re
import shutil
import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import REFERENCE, SMALL, stored_text

import gpuexp
from gpuexp.cli.main import main

RUNS = sorted(path.parent for path in REFERENCE.glob("*/*/points.parquet"))


def test_the_reference_runs_are_small_and_name_no_machine():
    files = [file for file in REFERENCE.rglob("*") if file.is_file()]
    cards = sum(file.stat().st_size for file in files if file.is_relative_to(REFERENCE / "card"))
    assert len(RUNS) == 14 and cards < 4e6 and sum(file.stat().st_size for file in files) - cards < 10**7
    assert not [file for file in files if file.suffix == ".log"]
    assert not re.search("/(tmp|home|root)/", stored_text(REFERENCE))


def test_pandas_polars_and_duckdb_read_across_sweeps_machines_and_formats(work):
    work.run("stmt=n", "args.n=1,2", "gap=1ms", *SMALL, out="runs/snippet")
    shutil.copytree(REFERENCE / "cold_start/H200", "runs/cold")
    whole = gpuexp.load("runs")
    for table, pattern in (
        (whole.points, "runs/*/points.parquet"),
        (whole.samples, "runs/*/samples/*.parquet"),
    ):
        files = sorted(map(str, work.path.glob(pattern)))
        assert (
            len(pd.read_parquet(files))
            == len(pl.concat(map(pl.read_parquet, files), how="diagonal"))
            == len(duckdb.read_parquet(pattern, union_by_name=True))
            == len(table)
        )
    assert len(pd.read_parquet("runs/snippet/samples")) == len(pl.read_parquet("runs/snippet/samples")) == 12
    assert duckdb.sql("select max(gap_s) from 'runs/*/points.parquet'").fetchall() == [(0.001,)]


def truncate(file):
    file.write_bytes(file.read_bytes()[:200])


def newer(run):
    table = pq.read_table(run / "points.parquet")
    pq.write_table(
        table.replace_schema_metadata(table.schema.metadata | {b"gpuexp_format": b"4"}),
        run / "points.parquet",
    )


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda run: shutil.rmtree(run) or run.mkdir(), "not a gpuexp run"),
        (lambda run: pq.write_table(pa.table({"a": [1]}), run / "points.parquet"), "another program"),
        (lambda run: truncate(run / "points.parquet"), "points.parquet' is truncated"),
        (lambda run: truncate(next(run.glob("samples/*"))), "is truncated"),
        (lambda run: next(run.glob("samples/*")).unlink(), "is missing"),
        (lambda run: truncate(run / "machine.json"), "machine.json' is truncated"),
        (newer, "has format 4, and this one reads up to 3. Upgrade gpuexp"),
    ],
)
def test_a_run_that_cannot_be_read_is_bad_input_to_every_command(work, capsys, damage, expected):
    damage(shutil.copytree(REFERENCE / "cold_start/H200", work.path / "run"))
    for words in (
        ["show"],
        ["explain"],
        ["resume"],
        ["report", "-o", "r.md"],
        ["compare", str(REFERENCE / "cold_start/H100")],
    ):
        assert main([*words, "run"]) == 2
        assert expected in capsys.readouterr().err


@pytest.mark.parametrize("words", [["show"], ["explain"], ["compare"], ["report", "-o", "r.html"]])
def test_reading_runs_never_imports_torch(work, words):
    command = [sys.executable, "-X", "importtime", "-m", "gpuexp", *words, REFERENCE / "cold_start"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "torch" not in {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }


def test_a_stray_copy_of_a_samples_file_is_not_counted(work):
    folder = shutil.copytree(REFERENCE / "cold_start/H200", work.path / "run")
    shutil.copy(folder / "samples/g00000-p000.parquet", folder / "samples/g00000-p000 (1).parquet")
    assert len(gpuexp.load(folder).samples) == len(gpuexp.load(REFERENCE / "cold_start/H200").samples)
