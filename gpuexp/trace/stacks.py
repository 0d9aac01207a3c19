"""Follows a thread through the Python functions and the named ranges of a trace file."""

import functools
import re
import sys
from collections.abc import Iterable

from gpuexp.model.account import Place, wait_below
from gpuexp.trace.events import LOADER_RANGE, STEP_RANGE, HostEvent

# The profiler gives a function's first line, and a path from the entry of sys.path that it was found under.
_FUNCTION = re.compile(r"(?P<file>.+)\((?P<line>[0-9]+)\): (?P<name>.+)")
_BUILT_IN = re.compile(r"<built-in (?:function|method) (\w+)")
_MODULE = re.compile(r"nn\.Module: (.+?)(?:_[0-9]+)?")
_NEVER_THE_USERS = {"torch", "numpy", *sys.stdlib_module_names}
_LOADER = "__next__ in torch/utils/data/dataloader.py"
# These only pass a call on to a module, an operator or another function.
_RELAYS = (
    "torch/nn/modules/",
    "torch/nn/functional",
    "torch/_compile.py",
    "torch/_dynamo/eval_frame",
    "torch/_tensor.py",
)


@functools.lru_cache(maxsize=2**16)
def _inside_function(outer: Place, name: str) -> Place:
    """`where` is the innermost function outside torch, NumPy and Python, and `via` is what that one called.

    A loader and the compiler keep their `via`, so that a dataset's own code still counts as loading.
    """
    if module := _MODULE.fullmatch(name):
        return outer._replace(module=f"{outer.module}.{module[1]}" if outer.module else module[1])
    waits_for = wait_below([outer.via or ""])
    wait = outer.via if waits_for else None
    if not (function := _FUNCTION.fullmatch(name)):
        built_in = _BUILT_IN.match(name)
        return outer._replace(via=outer.via or (f"{built_in[1]}()" if built_in else None))
    file = function["file"].replace("\\", "/").rpartition("-packages/")[2]
    top = re.split("[/.]", re.sub(r".*/lib/python3[.0-9]*/", "", file))[0]
    if top not in _NEVER_THE_USERS and not file.startswith("<") and "/torchinductor_" not in file:
        return Place(
            f"{file}:{function['line']}",
            wait if waits_for in ("data", "compile") else None,
            module=outer.module,
        )
    via = None if file.startswith(_RELAYS) else f"{function['name']} in {file}"
    return outer._replace(via=wait or (via if wait_below([via or ""]) else outer.via or via))


def _inside_range(outer: Place, name: str) -> Place:
    if name.startswith(STEP_RANGE) or wait_below([outer.via or ""]):
        return outer
    return outer._replace(via=_LOADER if name.startswith(LOADER_RANGE) else name)


def moves_of(
    functions: Iterable[HostEvent], ranges: Iterable[HostEvent], origin_us: float
) -> list[tuple[float, Place]]:
    """Each change of one thread's place, in nanoseconds from the origin.

    A range begins inside a function that ends before it does, so the two kinds do not nest. Where there are
    functions, they say more.
    """
    events = list(functions)
    inside = _inside_function if events else _inside_range
    moves: list[tuple[float, Place]] = [(float("-inf"), Place())]
    stack: list[tuple[float, Place]] = [(float("inf"), Place())]

    def move(time_us: float) -> None:
        if stack[-1][1] != moves[-1][1]:
            moves.append((1000 * (time_us - origin_us), stack[-1][1]))

    for event in sorted(events or ranges, key=lambda each: (each.start_us, -each.duration_us)):
        while stack[-1][0] <= event.start_us:
            move(stack.pop()[0])
        stack.append((min(event.stop_us, stack[-1][0]), inside(stack[-1][1], event.name)))
        move(event.start_us)
    while len(stack) > 1:
        move(stack.pop()[0])
    return moves
