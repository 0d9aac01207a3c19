"""What a program that follows the released docs may rely on. A name leaves only with a step in CHANGELOG.md."""

import dataclasses
import inspect
import json
import pkgutil

import pytest
import yaml
from helpers import DATA, ROOT, SMALL, planned

import gpuexp
from gpuexp.cli.main import main

RELEASED = yaml.safe_load((DATA / "released.yaml").read_text())
KERNELS = str(DATA / "format_1/kernels")
COMPLETE = str(DATA / "format_1/complete")

OP = """
import torch
from gpuexp.errors import Unsupported

def make(ctx):
    if ctx.args.skip:
        raise Unsupported("as asked")
    assert ctx.x.equal(ctx.host) and ctx.namespace["x"] is ctx.x
    assert (ctx.device, ctx.dtype, ctx.shape) == (torch.device("cpu"), torch.float16, (2, 3))
    assert (ctx.pinned, ctx.layout, ctx.fill, ctx.seed, ctx.i) == (False, "transposed", "ones", 7, 0)
    assert ctx.laid_out(ctx.filled((2, 3))).stride() == ctx.strides == (1, 2)
    assert ctx.empty((4,), on_host=True).shape == (4,)
    ctx.bytes, ctx.flops, ctx.path = 12, 6, "copy"
    ctx.check = lambda: open("checked", "w").close()
    return {"one": lambda: ctx.i, "two": lambda: None}
"""


@pytest.fixture(scope="module")
def fresh(new_workspace):
    work = new_workspace("released")
    work.write("mine.py", OP)
    axes = ("args.skip=false,true", "shape=2x3", "dtype=half", "layout=transposed", "fill=ones")
    return work, work.run("op=mine:make", *axes, *SMALL, "seed=7")


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_function_takes_its_released_arguments(name):
    then = inspect.signature(eval(f"lambda {RELEASED['functions'][name][1:-1]}: None")).parameters
    now = inspect.signature(pkgutil.resolve_name(name)).parameters
    for at, parameter in enumerate(then.values()):
        assert (now[parameter.name].kind, now[parameter.name].default) == (parameter.kind, parameter.default)
        assert parameter.kind != parameter.POSITIONAL_OR_KEYWORD or list(now)[at] == parameter.name
    assert all(now[added].default is not inspect.Parameter.empty for added in now.keys() - then.keys())


def test_the_classes_keep_their_fields_and_bases():
    for name in ("Finding", "Comparison"):
        fields, released = dataclasses.fields(getattr(gpuexp, name)), RELEASED["fields"][name]
        assert [field.name for field in fields][: len(released)] == released
        assert all(field.default is not field.default_factory for field in fields[len(released) :]), (
            "needs a default"
        )
    assert issubclass(gpuexp.BadInput, ValueError)
    assert gpuexp.Stopped("why", "where").folder == "where"
    assert isinstance(gpuexp.__version__, str)


def test_a_run_and_a_comparison_keep_their_attributes(fresh):
    work, run = fresh
    assert isinstance(run, gpuexp.Run) and run.paths == [run.path] == [work.path / "run"] and not run.partial
    results = gpuexp.compare(KERNELS, by="variant", clock="device", threshold=0.1)
    assert isinstance(results, list) and isinstance(results[0], gpuexp.Comparison)
    assert set(vars(results.skipped[0])) >= set(RELEASED["fields"]["LeftOut"])
    assert results.unmatched == [] and results.skipped
    assert 0 < results.geometric_means["upload"] < 1


def test_an_op_sees_the_released_context(fresh):
    work, run = fresh
    *stages, skipped = run.points.to_pylist()
    assert [(row["stage"], row["status"]) for row in stages] == [
        ("one", "ok"),
        ("two", "ok"),
        ("total", "ok"),
    ]
    assert [stages[-1][name] for name in ("bytes", "flops", "path")] == [12, 6, "copy"]
    assert (skipped["status"], skipped["reason"]) == ("skipped", "as asked")
    assert (work.path / "checked").exists()


@pytest.mark.parametrize("table", ["points", "samples", "kernels"])
def test_a_new_run_has_every_released_column_with_its_type(fresh, table):
    schema = getattr(fresh[1], table).schema
    for kind, names in RELEASED["columns"][table].items():
        assert {name: str(schema.field(name).type) for name in names} == dict.fromkeys(names, kind)


def test_a_new_run_has_the_released_files_and_machine_keys(fresh):
    run = fresh[1]
    files = {
        "points.parquet",
        "kernels.parquet",
        "samples",
        "config.yaml",
        "plan.json",
        "machine.json",
        "run.log",
    }
    assert {file.name for file in run.path.iterdir()} >= files
    on_a_card = (
        "gpus.",
        "devices.cuda.pcie",
        "devices.cuda.ceilings_gbps.h2d",
        "devices.cuda.ceilings_gbps.d2h",
    )
    for record, without in ((run.machine, on_a_card), (gpuexp.load(KERNELS).machine, ())):
        for path in (path for path in RELEASED["machine"] if not path.startswith(without)):
            value = record
            for key in path.replace("devices.cuda", f"devices.{next(iter(record['devices']))}").split("."):
                value = value[0] if isinstance(value, list) else value
                assert key in value, path
                value = value[key]


@pytest.mark.parametrize("words", RELEASED["point_ids"])
def test_a_point_keeps_its_id(work, words):
    assert [row["point_id"] for row in planned(*words.split())] == RELEASED["point_ids"][words]


def test_every_axis_keeps_its_default(work):
    (plain,) = planned("stmt=x")
    for name, default in RELEASED["axes"].items():
        if name not in ("op", "stmt"):
            (typed,) = planned("stmt=x", f"{name}={'' if default is None else default}")
            assert typed["point_id"] == plain["point_id"], name


def test_every_setting_is_read_and_keeps_its_default(work, capsys):
    def merged(*words):
        assert main(["op=noop", *words, "--cfg", "job"]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    assert merged(*(f"{name}={text}" for name, text in RELEASED["settings"].items())) == merged()


def test_a_removed_setting_is_an_error_with_its_step_in_the_changelog(work):
    assert "quickest_stream" in work.cli("op=noop", "quickest_stream=true", status=2).stderr
    assert "quickest_stream" in (ROOT / "CHANGELOG.md").read_text()


def test_every_key_of_a_sweep_file_and_an_op_file_is_read(work):
    op = {"description": "d", "function": "a:b", "uses": ["shape"], "computes": False}
    work.write(
        "conf/ops/own.yaml", json.dumps(op | {"grid": {"args.k": "x"}, "choices": {"args.k": ["x", "y"]}})
    )
    sweep = {"defaults": [{"/shapes": "small"}], "description": "d", "hydra": {"verbose": False}}
    sweep |= {
        "grid": {"op": "own"},
        "variants": {"a": {}, "b": {"args": {"k": "y"}}},
        "exclude": [{"shape": "1MiB"}],
    }
    work.write("conf/sweep/mine.yaml", json.dumps(sweep))
    assert [(row["shape"], row["args.k"]) for row in planned("+sweep=mine", "variant=b")] == [
        ("4KiB", "y"),
        ("64KiB", "y"),
    ]
    assert len(planned("+sweep=mine", "~exclude")) == 6


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("op=noop dry_run=true -m --multirun --resolve -cd . --config-dir .", 0),
        ("op=noop -c job", 0),
        ("op=noop --cfg hydra", 0),
        ("op=noop --cfg all", 0),
        ("list -cd . --config-dir .", 0),
        ("show RUN --all", 0),
        ("explain RUN --all", 0),
        ("compare RUN --by variant=upload --clock kernel --threshold 2% --all", 0),
        ("compare RUN RUN --clock call --threshold 0.02", 0),
        ("compare RUN --by variant --clock wall --fail-on faster --fail-on inconclusive", 3),
        ("compare RUN --by variant --clock device --fail-on slower", 1),
        ("report RUN --output a.md", 0),
        ("report RUN -o a.html", 0),
        ("resume RUN hydra/launcher=basic", 1),
        ("explain RUN --out elsewhere", 2),
    ],
)
def test_each_flag_is_taken_and_gives_its_exit_status(work, words, status):
    assert main([KERNELS if word == "RUN" else word for word in words.split()]) == status


def test_the_json_outputs_keep_their_fields(work):
    fields, columns = RELEASED["fields"], RELEASED["columns"]["points"]
    assert set(work.json("show", COMPLETE)[0]) >= {name for names in columns.values() for name in names}
    assert set(work.json("explain", KERNELS)[0]) >= set(fields["Finding"])
    assert set(work.json("compare", COMPLETE, "--by", "shape")[0]) >= set(fields["Comparison"])
    assert set(work.json("doctor")[0]) >= set(fields["Check"])
    assert work.cli("--version").stdout.startswith("gpuexp ")


def test_every_cause_keeps_its_name():
    from gpuexp.analysis.causes import CAUSES

    assert set(CAUSES) >= set(RELEASED["causes"])
