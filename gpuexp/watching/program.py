"""Runs a script or a module as `python` would, in this very process."""

import atexit
import builtins
import functools
import importlib.machinery
import itertools
import os
import runpy
import sys
import traceback
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType, ModuleType, TracebackType

from gpuexp.model.errors import BadInput
from gpuexp.model.trial import Command
from gpuexp.watching.session import Options, Watch

_HERE = str(Path(__file__).parents[1])
# Modules stand in the order in which their imports ended, and `site` is the last of Python's own start.
_LOADED_BY_PYTHON = set(itertools.takewhile("site".__ne__, sys.modules))


def prepared(command: Command, options: Options) -> Callable[[], None]:
    if not command.is_module and not os.access(command.target, os.R_OK):
        raise BadInput(f"cannot open '{command.target}'. Write: gpuexp watch [key=value ...] SCRIPT ARGS...")
    name = command.name if command.is_module else Path(command.target).absolute().stem
    return functools.partial(_run, command, Watch(name, options).__enter__())


def _run(command: Command, watch: Watch) -> None:
    """Ends as the program does: by returning, or with its exception."""
    ending: list[type[BaseException] | None] = [None]
    # The first to be registered runs last: after the program's threads, and its own handlers.
    atexit.register(lambda: watch.__exit__(ending[0]))
    try:
        execute(command, watch)
    except SystemExit:
        raise
    except BaseException as error:
        ending[0] = type(error)
        sys.excepthook(
            type(error), error.with_traceback(_the_programs(error.__traceback__)), error.__traceback__
        )
        sys.excepthook = lambda *printed: None
        raise


def _end_stacks_at(bottom: FrameType) -> None:
    """Anomaly detection saves a traceback for each operator. With our frames in it, that would cost up to twice as much."""

    @functools.wraps(original := traceback.walk_stack)
    def walk_stack(f: FrameType | None) -> Iterator[tuple[FrameType, int]]:
        return itertools.takewhile(lambda each: each[0] is not bottom, original(f))

    traceback.walk_stack = walk_stack


def execute(command: Command, watch: Watch) -> None:
    _end_stacks_at(sys._getframe())
    program, is_module, main = command.target, command.is_module, ModuleType("__main__")
    (names := vars(main)).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"], sys.argv[:] = main, ["-m" if is_module else program, *command.arguments]
    is_folder = not is_module and (Path(program).is_dir() or zipfile.is_zipfile(program))
    first = (
        Path.cwd() if is_module else Path(program).absolute() if is_folder else Path(program).resolve().parent
    )
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(first)
        _forget_shadowed(first)
    if is_module or is_folder:
        runpy._run_module_as_main(program if is_module else "__main__", alter_argv=is_module)  # type: ignore[attr-defined]
        return
    path, source = str(Path(program).absolute()), Path(program).read_bytes()
    names.update(
        __file__=path, __cached__=None, __loader__=importlib.machinery.SourceFileLoader("__main__", path)
    )
    changed = watch.step_code and watch.step_code.compiled(source, path)
    exec(changed or compile(source, path, "exec", dont_inherit=True), names)


def _forget_shadowed(folder: Path) -> None:
    """A file of the program's that is named like a module which only gpuexp has loaded must still be imported."""
    for name in sys.modules.keys() - _LOADED_BY_PYTHON:
        top = name.partition(".")[0]
        if top != "gpuexp" and ((folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()):
            del sys.modules[name]


def _the_programs(entry: TracebackType | None) -> TracebackType | None:
    """Without our own frames."""
    kept = []
    while entry:
        kept += [entry] * (not entry.tb_frame.f_code.co_filename.startswith(_HERE + os.sep))
        entry = entry.tb_next
    for each, following in zip(kept, [*kept[1:], None], strict=False):
        each.tb_next = following
    return next(iter(kept), None)
