"""Times a callable in the calling process, for notebooks. The one place where the parent imports torch."""

import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuexp.errors import BadInput
from gpuexp.plan import axes, overrides
from gpuexp.plan.catalog import Catalog
from gpuexp.plan.experiment import merge
from gpuexp.plan.schedule import make_plan
from gpuexp.runner import local
from gpuexp.runner.tasks import FindFunctions, Heartbeat, Measure
from gpuexp.runner.workers import Kind, Reply, Watch

_NEEDS_WORKERS = ("processes", "isolation", "timeout", "parallel", "shards", "dry_run")


class _InlineWorkers:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.log: Callable[[str], None] = lambda line: None
        self._function = function

    def start_method(self, kind: Kind) -> str:
        return "inline"

    def prepare(self, upcoming: list[Kind]) -> None:
        pass

    def ask(self, kind: Kind, task: Any, timeout_s: float, watch: Watch | None = None) -> Reply:
        import torch

        from gpuexp.timing.dispatch import perform
        from gpuexp.timing.group import measure_group

        if isinstance(task, FindFunctions):
            return Reply({})
        heartbeat = Heartbeat()
        cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        # The caller gets its generators and its current card back as they were.
        with torch.random.fork_rng(cards), torch.cuda.device(torch.cuda.current_device() if cards else -1):
            value = (
                measure_group(task, heartbeat, self._op)
                if isinstance(task, Measure)
                else perform(task, heartbeat)
            )
        return Reply(value, heartbeat.cells[Heartbeat.POINT])

    def _op(self, context: Any) -> Callable[[], Any]:
        function, names = self._function, _parameters(self._function, vars(context.args))
        if not names:
            return function
        given = [
            getattr(context, name) if name in ("x", "host") else context.namespace[name] for name in names
        ]
        if list(_signature(function))[: len(names)] == names:
            return lambda: function(*given)
        named = dict(zip(names, given, strict=True))
        return lambda: function(**named)

    def close(self) -> None:
        pass


def _signature(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # a built-in with no signature
        return {}


def _parameters(function: Callable[..., Any], arguments: Any) -> list[str]:
    """The parameters that get a value: those without a default, and those named by an argument."""
    return [
        name
        for name, each in _signature(function).items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and (each.default is each.empty or name in arguments)
    ]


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
    if isinstance(value, str) and key.startswith("args."):
        return f'"{value}"' if "'" in value else f"'{value}'"
    return os.fspath(value) if isinstance(value, os.PathLike) else axes.text("", value)


def measure(function: Callable[..., Any], given: dict[str, Any]) -> Path:
    if not callable(function):
        raise BadInput(f"measure needs a callable, and got {type(function).__name__}. Pass lambda: ...")
    for family in axes.FAMILIES:
        given |= {f"{family}.{name}": value for name, value in given.pop(family, {}).items()}
    for key, value in given.items():
        needs_own_process = key in _NEEDS_WORKERS or (axes.is_per_process(key) and key != "device")
        if needs_own_process or (key == "clocks" and "kernel" in value):
            raise BadInput(f"{key} needs processes of its own, and measure runs in yours. Use gpuexp.run.")
        if key in (*axes.SUBJECT_AXES, *overrides.GROUPS):
            raise BadInput(f"{key}: measure times the callable that it is given. Use gpuexp.run.")
    arguments = [key.removeprefix("args.") for key in given if key.startswith("args.")]
    for name in _parameters(function, arguments):
        if name not in ("x", "host", "shape", "dtype", "device", *arguments):
            raise BadInput(
                f"the callable's parameter '{name}' has no value. Name it x or host, or pass it in args."
            )
    label = re.sub(r"\W|^(?=\d)", "", getattr(function, "__name__", "callable"))
    words = [
        f"op=measure:{label}",
        "processes=1",
        *(f"{key}={_text(key, value)}" for key, value in given.items()),
    ]
    experiment = merge([], [], overrides.parse(words))
    plan = make_plan(experiment, Catalog())
    return local.start(plan, experiment.to_yaml(omit=("out", "dry_run")), _InlineWorkers(function))
