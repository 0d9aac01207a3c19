"""Ordinary code and input that could get a wrong number, or no word, without anything being wrong with them."""

import functools
import json
import os

import pytest
import torch
import yaml
from helpers import SMALL, by, planned

import gpuexp
from gpuexp.cli.main import main

OPS = """
import asyncio, contextlib
def manager(ctx): return contextlib.contextmanager(generator(ctx))
def asynchronous(ctx):
    async def body(): yield 1; yield 2
    return body
def advance(lazy):
    with contextlib.suppress(StopIteration): lazy.asend(None).send(None)
def generator(ctx):
    def body(): yield ctx.x + 1
    return body
def coroutine(ctx):
    async def body(): return ctx.x + 1
    return body
def in_a_stage(ctx): return {"first": lambda: generator(ctx)(), "second": lambda: None}
def awaited(ctx): return lambda body=coroutine(ctx): asyncio.run(body())
def total(ctx): return {"part": lambda: 1, "total": lambda: 2}
i = 5000
def not_callable(ctx): return {"part": 1}
def odd_name(ctx): return {"caf\\udce9": lambda: 1}
"""
CODE = """
grid: {shape: 4}
variants:
  generator: {op: "ops:generator"}
  coroutine: {op: "ops:coroutine"}
  in_a_stage: {op: "ops:in_a_stage"}
  expression: {stmt: (x + 1 for _ in range(9))}
  awaited: {op: "ops:awaited"}
  consumed: {stages: {make: lazy = (x + 1 for _ in range(9)), use: list(lazy)}}
  mapped: {stmt: "map(torch.sin, [x])"}
  mapped_later: {stages: {make: "lazy = map(torch.sin, [x])", use: list(lazy)}}
  several: {stmt: "[(x + 1 for _ in range(9)) for _ in range(2)]"}
  manager: {op: "ops:manager"}
  asynchronous: {op: "ops:asynchronous"}
  advanced: {setup: import ops, stages: {make: lazy = ops.asynchronous(0)(), use: ops.advance(lazy)}}
  total: {op: "ops:total"}
  not_callable: {op: "ops:not_callable"}
  odd_name: {op: "ops:odd_name"}
  odd_error: {setup: import os, stmt: "raise OSError(os.fsdecode('no café.txt'.encode('latin-1')))"}
  odd_skip: {setup: "from gpuexp.errors import Unsupported; raise Unsupported('caf' + chr(0xdce9))", stmt: pass}
  assigns_i: {setup: i = 5000, stmt: sum(range(i))}
  function_reads_i: {setup: "i = 5000\\ndef f(): return range(i)", stmt: f()}
  loops: {setup: "for i in range(3): pass", stmt: sum(range(i))}
  loops_over_text: {setup: "for i in 'ab': pass", stmt: sum(range(i))}
  own_loop: {setup: i = 5000, stmt: "for i in range(2): x + i"}
  comprehension: {setup: i = 5000, stmt: "[i for i in range(2)]"}
  imports_i: {setup: from ops import *, stmt: sum(range(i))}
  global_i: {setup: "def f():\\n  global i; i = 5\\nf()", stmt: sum(range(i))}
  loops_to_i: {setup: i = 5000, stmt: "for i in range(i): pass"}
  replaces_n: {setup: n = 10, stmt: range(n), args.n: 5}
  uses_n: {setup: n = 2 * n, stmt: range(n), args.n: 5}
  replaces_x: {setup: x = torch.ones(8), stmt: x + 1}
  uses_x: {setup: x = x.half(), stmt: x + 1}
  uses_shape: {setup: x = torch.ones(shape), stmt: x + 1}
  operand: {op: add, setup: y = 5}
  none: {stmt: "assert (bias, text, word) == (None, 'None', 'none')", args: {bias: None, text: "None", word: none}}
"""


@pytest.fixture(scope="module")
def code(new_workspace):
    work = new_workspace("ordinary")
    work.write("ops.py", OPS)
    run = work.sweep(CODE, *SMALL, "processes=2", status=1)
    return run, {row["variant"]: row for row in run.points.to_pylist()}


@pytest.mark.parametrize(
    ("variant", "status", "reason"),
    [
        ("generator", "failed", "only made a generator, whose body never ran"),
        ("coroutine", "failed", "only made a coroutine, whose body never ran"),
        ("in_a_stage", "failed", "whose body never ran"),
        ("expression", "failed", "whose body never ran"),
        *((variant, "failed", "never ran") for variant in ("mapped", "several", "manager", "asynchronous")),
        *((variant, "ok", "") for variant in ("mapped_later", "advanced")),
        ("total", "failed", "has a stage named 'total', which is the sum of the stages"),
        ("not_callable", "failed", "for its stage 'part'"),
        ("odd_error", "failed", "OSError: no caf\\udce9.txt"),
        ("odd_skip", "skipped", "caf\\udce9"),
        *((variant, "ok", "") for variant in ("awaited", "consumed", "odd_name", "none", "loops_over_text")),
    ],
)
def test_a_point_gets_its_true_status_and_reason(code, variant, status, reason):
    point = code[1][variant]
    assert point["status"] == status and reason in (point["reason"] or "")


def test_a_name_that_is_taken_from_the_user_gets_a_warning_and_a_loop_does_not(code):
    run, points = code
    warned = {name: point["warning"] for name, point in points.items() if point["warning"]}
    of_i = {"assigns_i", "function_reads_i", "imports_i", "global_i", "loops_to_i"}
    assert set(warned) == {*of_i, "operand", "replaces_n", "replaces_x"} and "args.n" in warned["replaces_n"]
    assert (
        "`i`" in warned["assigns_i"]
        and "`y`" in warned["operand"]
        and "Warning: setup assigns `i`" in run.printed
    )


def test_autocast_casts_the_weights_in_every_call_as_a_with_block_does(work):
    setup = "m = torch.nn.Linear(4, 4); m(x)\ndef plain():\n    with torch.autocast('cpu', torch.bfloat16): return m(x)"
    hooks = ("before=m(x); m.weight.data.add_(1)", "reference=plain()")
    run = work.run(f"setup={setup}", "stmt=m(x)", *hooks, "shape=1x4", "flags.autocast=bfloat16", *SMALL)
    (point,) = run.points.to_pylist()
    assert point["max_abs_error"] == 0 and json.loads(point["process_state"])["autocast"] == "bfloat16"


def test_values_that_python_calls_equal_are_told_apart(work):
    work.write("conf/ops/mine.yaml", "function: ops:make\ngrid: {args.n: 1.0}")
    work.write("ops.py", "def make(ctx): return lambda: None")
    run = work.run("op=mine", "args.n=1,1.0,true,'1',None", *SMALL)
    labels = ["1", "1.0", "true", "'1'", "None"]
    assert [line.split()[0] for line in run.printed.split("\n\n")[1].splitlines()[1:]] == labels
    assert run.points["args.n"].to_pylist() == ["1", "1.0", "true", '"1"', None]
    assert [each.candidate for each in gpuexp.compare(run, by="n=true")] == [
        f"args.n={each}" for each in labels if each != "true"
    ]
    work.write(
        "conf/sweep/some.yaml", "grid: {stmt: n, args.n: [1, 1.0, true, 2.0]}\nexclude: [{args.n: [1, 2]}]"
    )
    assert [row["args.n"] for row in planned("+sweep=some")] == ["1.0", "true"]


def test_text_that_looks_like_a_value_survives_the_printed_config(work, capsys):
    words = ("stmt=n", "args.n='None','1e3',None,[a,'1']")
    assert main([*words, "--cfg", "job"]) == 0
    work.write("conf/sweep/again.yaml", capsys.readouterr().out)
    assert [row["args"] for row in planned("+sweep=again")] == [row["args"] for row in planned(*words)]


def test_measure_tells_callables_apart_by_what_they_hold(work):
    def scaled(by):
        return lambda: by * 2

    def ids(*callables):
        return [gpuexp.measure(each, samples=1, warmup=0).points["point_id"][0].as_py() for each in callables]

    held = (1, 2, 1.0, torch.zeros(3), torch.ones(3), torch.ones(4))
    others = [functools.partial(pow, 2, 3), functools.partial(pow, 2, 4), *(lambda n=n: n for n in (1, 2))]
    nets = [torch.nn.Identity(), torch.nn.Identity()]
    nets[1].repeats = 100
    others += [torch.ones(2).sum, torch.ones(3).sum, *(lambda net=net: net for net in nets)]
    odd = (torch.nn.LazyLinear(4), torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]))
    others += [lambda each=each: each for each in (*odd, *(type("Config", (), {"n": n}) for n in (1, 2)))]
    found = ids(*map(scaled, held), *others)
    assert len(set(ids(*(scaled(torch.randn(64, 64)) for _ in range(2))))) == 1
    assert len(set(found)) == len(found) and ids(scaled(2), scaled(torch.ones(3))) == [found[1], found[4]]


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        (
            {"grid": {"stmt": "bias", "args.bias": [1, 2]}, "exclude": [{"args.bais": True}]},
            "'args.bais'. Did you mean 'args.bias'?",
        ),
        (
            {"grid": {"op": "add", "shape": "4x4"}, "exclude": [{"shape": "4x5"}]},
            "shape=4x5, which no point has",
        ),
        ({"grid": {"op": "absent.ops:make"}}, "there is no module 'absent.ops'"),
        ({"grid": {"op": "here.absent:make"}}, "there is no module 'here.absent'"),
        ({"grid": {"op": "here.ops:mkae"}}, "has no function 'mkae'"),
        ({"grid": {"setup": "i = 5", "stmt": "range(i)"}}, "setup assigns `i`"),
        ({"grid": {"op": "here.ops:make"}}, None),
    ],
)
def test_a_dry_run_names_what_cannot_be_meant_and_runs_no_code(work, capsys, sweep, expected):
    work.write("here/__init__.py", "raise SystemExit('this must not run')")
    work.write("here/ops.py", "def make(ctx): pass")
    work.write("conf/sweep/mine.yaml", yaml.safe_dump(sweep))
    assert main(["+sweep=mine", "dry_run=true"]) == 0
    said = capsys.readouterr().err
    assert expected in said if expected else not said


@pytest.mark.parametrize("word", ["+sweep=Loud", "+sweep=Loud.YAML"])
def test_a_suffix_in_capitals_is_found(work, word):
    work.write("conf/sweep/Loud.YAML", "defaults: [/shapes: odd]\ngrid: {op: add}")
    work.write("conf/shapes/odd.Yml", "grid: {shape: 3x3}")
    assert [row["shape"] for row in planned(word)] == ["3x3"]


@pytest.mark.parametrize(
    "variants",
    [
        "{a: {stmt: x + 1, shape: [1x1, 2x2, 3x3]}, b: {stmt: x + 2, shape: [3x3, 1x1, 2x2]}}",
        "{a1: {shape: 1x1}, a2: {shape: 2x2}, a3: {shape: 3x3}, b1: {shape: 1x1}, b2: {shape: 2x2}, b3: {shape: 3x3}}",
        "{a1: {args.n: 1}, a2: {args.n: 2}, a3: {args.n: 3}, b1: {args.n: 1}, b2: {args.n: 2}, b3: {args.n: 3}}",
    ],
)
def test_variants_with_equal_axes_take_their_turns_side_by_side(work, variants):
    run = work.sweep(f"grid: {{stmt: x}}\nvariants: {variants}", *SMALL, "rounds=4")
    calls = run.samples.to_pandas().merge(run.points.to_pandas()[["point_id", "shape", "args"]])
    axes = calls[calls.phase == "steady"].sort_values("start_ns")[["shape", "args"]].to_numpy().tolist()
    assert len(axes) == 24 and axes[::2] == axes[1::2]


@pytest.mark.fresh
def test_the_warning_of_too_many_threads_goes_by_those_that_were_used(work):
    work.env |= {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)) + 1), "MKL_DYNAMIC": "FALSE"}
    assert "set threads=" in work.run("op=noop", *SMALL, out="default").printed
    assert "set threads=" not in work.run("op=noop", "threads=1", *SMALL).printed


def test_a_copy_that_fits_a_cache_has_no_ceiling_and_none_is_far_above_its_own(work):
    run = work.run("+sweep=h2d_copy", "shape=512x384,256MiB", "dtype=fp32", "gap=0", "pinned=false", *SMALL)
    for (shape, _), point in by(run, "shape", "args.non_blocking").items():
        ceiling = point["ceiling_gbps"]
        assert ceiling is None if shape == "512x384" else ceiling is None or point["gbps"] < 1.1 * ceiling
    assert run.machine["devices"]["cpu"]["ceilings_gbps"]["copy"] > 0
