"""Times a callable in the calling process, for notebooks. Only for this does the parent import torch."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.overrides import get_testing_overrides

from gpuexp.config import overrides
from gpuexp.config.catalog import Catalog
from gpuexp.config.experiment import merge
from gpuexp.config.interpolation import resolved
from gpuexp.config.layers import Layer
from gpuexp.config.own import GROUPS
from gpuexp.config.project import Project
from gpuexp.model import axes
from gpuexp.model.errors import BadInput
from gpuexp.model.point import CODE_AXES
from gpuexp.model.samples import CLOCKS
from gpuexp.model.tasks import FindFunctions, Functions, Task
from gpuexp.model.wire import Heartbeat
from gpuexp.plan.planning import make_plan
from gpuexp.runner import local
from gpuexp.runner.callables import op_name
from gpuexp.runner.interpreter import Reply, Watch
from gpuexp.runner.progress import Progress
from gpuexp.runner.spec import WorkerSpec
from gpuexp.worker.backends.cuda import callers_state_kept
from gpuexp.worker.dispatch import perform
from gpuexp.worker.subject.context import Context

_NEEDS_WORKERS = (
    "processes",
    "precision",
    "max_time",
    "fail_on",
    "isolation",
    "timeout",
    "trace",
    "parallel",
    "shards",
    "dry_run",
)
# With one process, rounds are all that a verdict has to go by.
_ROUNDS_TO_COMPARE = 20
_SLOWING_CLOCKS = [name for name, clock in CLOCKS.items() if clock.own_processes]


class _InlineWorkers:
    """Does each task here, with the caller's function as every point's op."""

    def __init__(self, functions: dict[str | None, Callable[..., Any]], given: dict[str, Any]) -> None:
        self.log: Callable[[str], None] = lambda line: None
        # By variant.
        self._functions = {
            name: (function, *_parameters(function, given)) for name, function in functions.items()
        }

    def start_method(self, spec: WorkerSpec) -> str:
        return "inline"

    def prepare(self, needed: list[WorkerSpec], later: list[WorkerSpec]) -> None:
        pass

    def ask(self, spec: WorkerSpec, task: Task, timeout_s: float, watch: Watch | None = None) -> Reply:
        if isinstance(task, FindFunctions):
            return Reply(Functions())
        heartbeat = Heartbeat()
        with callers_state_kept():
            value = perform(task, heartbeat, self._op)
        return Reply(value, heartbeat.cells[Heartbeat.POINT])

    def _op(self, context: Context) -> Callable[[], Any]:
        def value(name: str) -> Any:
            return getattr(context, name) if name in ("x", "host") else context.namespace[name]

        function, by_position, by_name = self._functions[context.variant]
        given, named = [value(name) for name in by_position], {name: value(name) for name in by_name}
        return functools.partial(function, *given, **named) if given or named else function

    def close(self) -> None:
        pass


_INPUTS = ("x", "host", "shape", "dtype", "device")


def _parameters(function: Callable[..., Any], given: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The names whose values are passed by position, and by keyword. A first one of another name gets x."""
    arguments = [key.removeprefix("args.") for key in given if key.startswith("args.")]
    try:
        parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except ValueError:  # one of torch's built-in functions
        return ["x"] * ("shape" in given or function in get_testing_overrides()), arguments
    positional, named = [], []
    for each in parameters:
        is_required = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        is_known = each.name in (*_INPUTS, *arguments)
        if is_required and not is_known and each is not parameters[0]:
            raise BadInput(
                f"the callable's parameter '{each.name}' has no value. Pass it in args, or give it a default."
            )
        if is_required and each.kind is not each.KEYWORD_ONLY:
            positional.append(each.name if is_known else "x")
        elif is_required or each.name in arguments:
            named.append(each.name)
    return positional, named


def _text(key: str, value: Any) -> str:
    """A list enumerates values, and a tuple is one value."""
    if isinstance(value, list | range) and key != "clocks":
        if (
            key == "shape"
            and isinstance(value, list)
            and len(value) > 1
            and all(type(each) is int for each in value)
        ):
            raise BadInput(
                f"shape={value} is ambiguous. Write {tuple(value)} for one shape, or a list of tuples."
            )
        return ",".join(_text(key, each) for each in value)
    if key.startswith("args.") and isinstance(value, tuple):
        return f"[{','.join(_text(key, each) for each in value)}]"
    if key.startswith("args.") and value is None:
        return "null"
    if key.startswith("args.") and not isinstance(value, bool | int | float | str):
        raise BadInput(
            f"{key} is stored with the run, so it must be a number or text. Close over other objects."
        )
    if isinstance(value, str) and key.startswith("args."):
        return f'"{value}"' if "'" in value else f"'{value}'"
    return os.fspath(value) if isinstance(value, os.PathLike) else axes.text("", value)


def _by_variant(timed: Any) -> dict[str | None, Callable[..., Any]]:
    functions = dict(timed) if isinstance(timed, Mapping) else {None: timed}
    if isinstance(timed, Mapping) and not (timed and all(name and isinstance(name, str) for name in timed)):
        raise BadInput('measure needs a name for each callable, as in {"old": f, "new": g}.')
    for function in functions.values():
        if not callable(function):
            raise BadInput(f"measure needs a callable, and got {type(function).__name__}. Pass lambda: ...")
    return functions


def measure(
    timed: Callable[..., Any] | Mapping[str, Callable[..., Any]], given: dict[str, Any], progress: Progress
) -> Path:
    functions = _by_variant(timed)
    for family in axes.FAMILIES:
        given |= {f"{family}.{name}": value for name, value in given.pop(family, {}).items()}
    for key, value in given.items():
        needs_own_process = key in _NEEDS_WORKERS or (axes.is_per_process(key) and key != "device")
        if needs_own_process or (key == "clocks" and any(name in value for name in _SLOWING_CLOCKS)):
            raise BadInput(f"{key} needs processes of its own, and measure runs in yours. Use gpuexp.run.")
        if key in (*axes.SUBJECT_AXES, *GROUPS):
            raise BadInput(f"{key}: measure times the callable that it is given. Use gpuexp.run.")
    workers = _InlineWorkers(functions, given)
    texts = {key: _text(key, value) for key, value in given.items()}
    # Python's own values are meant as they are.
    words = [f"{key}={text if key in CODE_AXES else axes.escaped(text)}" for key, text in texts.items()]
    grids = {name: {"op": [op_name(function)]} for name, function in functions.items()}
    layer = Layer(grid=grids.get(None, {}), variants={name: grid for name, grid in grids.items() if name})
    if len(functions) > 1 and "samples" not in given:
        layer.settings["rounds"] = _ROUNDS_TO_COMPARE
    experiment = resolved(
        merge([layer], [], overrides.parse(["processes=1", "trace=off", *words]), Project(Catalog()))
    )
    plan = replace(make_plan(experiment, Catalog()), is_inline=True)
    return local.start(plan, experiment.to_yaml(omit=("out", "dry_run")), progress, workers)
