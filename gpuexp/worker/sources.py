"""Notes each file of the user's own as the worker loads it, wherever it lies and however it is found."""

import builtins
import contextlib
import ctypes
import io
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from typing import Any

from gpuexp.model.privacy import without_home
from gpuexp.model.processes import SOURCE_SUFFIXES
from gpuexp.model.sources import Source, digest_of
from gpuexp.worker import imports
from gpuexp.worker.places import is_users
from gpuexp.worker.revision import Revision

# A file's time comes from a coarser clock than `time.time`, and can seem this much older than it is.
_FILE_CLOCK_S = 0.02
# A function that loads code, by its owner and name, and what is shown its arguments first.
_Way = tuple[Any, str, Callable[..., None]]


class Sources:
    """The user's source files, by names that hold on another machine: relative to the working folder if they lie in it."""

    def __init__(self) -> None:
        self.found: dict[str, Source] = {}
        self._begun, self._folder = time.time() - _FILE_CLOCK_S, Path.cwd()

    def note(self, path: str) -> None:
        file = Path(os.path.abspath(path))  # noqa: PTH100 (a link stays a link, since it can be pointed elsewhere)
        name = without_home(
            (file.relative_to(self._folder) if file.is_relative_to(self._folder) else file).as_posix()
        )
        with contextlib.suppress(OSError):  # whoever loads it says so
            if name not in self.found:
                self.found[name] = Source(digest_of(file), self._begun <= file.stat().st_mtime <= time.time())

    def _loading(self, loader_or_path: Any) -> None:
        path = str(getattr(loader_or_path, "path", loader_or_path))
        if is_users(path) and not imports.is_checked_out(path):  # a commit cannot change
            if imports.revision:
                imports.revision.check_file(path)
            self.note(path)

    @contextlib.contextmanager
    def watching_imports(self) -> Iterator[None]:
        """At the moment of the import: a file that is looked at later may have been edited in between."""
        # runpy reads a script with open_code. An audit hook would see more, but slows every `id()` for good.
        ways: list[_Way] = [
            (SourceFileLoader, "get_code", lambda loader, *_: self._loading(loader)),
            (ExtensionFileLoader, "create_module", lambda loader, *_: self._loading(loader)),
            (io, "open_code", self._loading),
            *(_other_ways(imports.revision) if imports.revision else ()),
        ]
        with contextlib.ExitStack() as undo:
            for owner, name, see in ways:
                undo.callback(setattr, owner, name, original := getattr(owner, name))
                setattr(owner, name, _seen_by(see, original))
            yield


def _seen_by(see: Callable[..., None], original: Callable[..., Any]) -> Callable[..., Any]:
    def seen(*args: Any, **kwargs: Any) -> Any:
        see(*args, **kwargs)
        return original(*args, **kwargs)

    return seen


def _other_ways(revision: Revision) -> list[_Way]:
    """Code that is not imported: read for `exec` or a compiler, loaded as a library, or run by a child process."""

    def opening(file: Any = None, mode: str = "r", *more: Any, **options: Any) -> None:
        if (
            isinstance(file, str | os.PathLike)
            and str(file).endswith(SOURCE_SUFFIXES)
            and mode in ("r", "rt", "rb")
        ):
            revision.check_file(os.fspath(file))

    def linking(library: Any, name: Any = None, *more: Any, **options: Any) -> None:
        if os.sep in str(name):
            revision.check_file(str(name))

    def starting(process: Any, args: Any = (), *more: Any, **options: Any) -> None:
        revision.check_command(" ".join(map(str, args)) if isinstance(args, list | tuple) else str(args))

    return [
        (builtins, "open", opening),
        (io, "open", opening),
        (ctypes.CDLL, "__init__", linking),
        (subprocess.Popen, "__init__", starting),
        (os, "system", lambda command: starting(None, command)),
    ]
