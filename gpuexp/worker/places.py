"""Whose code a file is, and what a Python frame is called in the user's terms."""

import enum
import functools
import gc
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType

from gpuexp.model.account import Place
from gpuexp.model.privacy import anonymous
from gpuexp.system.cgroup import read_text

_NEVER_THE_USERS = {"gpuexp", "torch", "numpy"}
_SNIPPET = re.compile(r"<(.*) #[0-9]+>")
# These only pass a call on to an operator, or are generated, so naming them would add nothing.
_PLUMBING = re.compile(
    r"torch/(nn/(modules/|functional)|autograd/|(functional|overrides|_tensor|_ops|_compile|_guards|_jit_internal|_utils_internal)\.py"
    r"|_?library|utils/_|fx/|_(dynamo|inductor|functorch|subclasses)/|amp/|compiler/|cuda/|__init__)|sympy/|typing_ext"
)
_CLOCKS = str(Path(__file__).with_name("clocks"))
_GENERATED = re.compile(r"/torchinductor_|/\.triton/")
# The user's files that have been met so far: the path for each short name.
USERS_FILES: dict[str, str] = {}


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    # Python's own library. It is named only where no other library has called it.
    PYTHON = enum.auto()
    # gpuexp, generated code, and torch's inner layers.
    NOBODY = enum.auto()


@functools.cache
def _torch_folder() -> str:
    """Without importing it: a watched program does that when it likes."""
    spec = importlib.util.find_spec("torch")
    return (
        str(Path(spec.origin).parent)
        if spec and spec.origin
        else str(Path(sysconfig.get_path("purelib"), "torch"))
    )


@functools.cache
def _packages() -> tuple[str, ...]:
    return (*site.getsitepackages(), site.getusersitepackages(), str(Path(_torch_folder()).parent))


@functools.cache
def code_folders() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The folders of code that is not the user's, and the places in them of what pip installed from a path or from git."""
    packages = _packages()[:-1]
    own = set()
    for origin in (file for folder in packages for file in Path(folder).glob("*.dist-info/direct_url.json")):
        if read_text(origin.with_name("INSTALLER")) != "conda":  # which builds every package from a path
            tops = {re.split("[/,]", line)[0] for line in read_text(origin.with_name("RECORD")).splitlines()}
            own |= {
                str(origin.parents[1] / top) + os.sep * ("." not in top) for top in tops - _NEVER_THE_USERS
            }
    others = [str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), *packages]
    return tuple(folder + os.sep for folder in (*others, _torch_folder())), tuple(own)


def is_installed(path: str) -> bool:
    return path.startswith(tuple(folder + os.sep for folder in _packages()))


def is_users(path: str) -> bool:
    others, own = code_folders()
    return not path.startswith(others) or path.startswith(own)


@functools.cache
def file_of(path: str) -> tuple[Owner, str]:
    """Whose file this is, and its short name."""
    if snippet := _SNIPPET.fullmatch(path):
        return Owner.USER, snippet[1]
    if path.startswith("<") or _GENERATED.search(path):
        return Owner.NOBODY, path
    inside = next((path[len(each) + 1 :] for each in _packages() if path.startswith(each + os.sep)), None)
    if is_users(path):
        name = anonymous(inside or os.path.abspath(path))  # noqa: PTH100
        USERS_FILES[name] = os.path.abspath(path)  # noqa: PTH100
        return Owner.USER, name
    if not inside and path.startswith(own := sysconfig.get_path("stdlib") + os.sep):
        return Owner.PYTHON, path.removeprefix(own)
    name = (inside or path).replace(os.sep, "/")
    is_library = inside and not name.startswith("gpuexp/") and not _PLUMBING.match(name)
    return Owner.LIBRARY if is_library else Owner.NOBODY, name


def place(line: tuple[CodeType, int] | None, library: CodeType | None) -> Place:
    where = f"{file_of(line[0].co_filename)[1]}:{line[1]}" if line else None
    if not library:
        return Place(where)
    function = getattr(library, "co_qualname", library.co_name).rpartition("<locals>.")[2]
    return Place(where, f"{function} in {file_of(library.co_filename)[1]}")


def _line_before(frame: FrameType) -> int:
    """Some instructions have no line, such as a jump back to a loop's head."""
    lines = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return lines[-1] if lines else frame.f_code.co_firstlineno


def _frames_of(thread: int) -> list[FrameType]:
    # Python 3.11 makes a frame's object on demand, which can set off a collection. That lets the other thread run
    # on and free the frame, and the process crashes or hangs.
    if pauses := sys.version_info[:2] == (3, 11) and gc.isenabled():
        gc.disable()
    try:
        frames, frame = [], sys._current_frames().get(thread)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        return frames
    finally:
        if pauses:
            gc.enable()


def _place_of(frames: list[FrameType]) -> Place:
    library = python = None
    for frame in frames:
        owner = file_of(frame.f_code.co_filename)[0]
        if owner is Owner.USER:
            return place((frame.f_code, frame.f_lineno or _line_before(frame)), library or python)
        if owner is Owner.LIBRARY:
            library = library or frame.f_code
        elif owner is Owner.PYTHON:
            python = frame.f_code
        elif frame.f_code.co_filename.startswith(_CLOCKS):
            break  # whatever called gpuexp is no part of the call
    return place(None, library)


def stack_of(thread: int) -> tuple[Place, list[CodeType]]:
    """Where another thread is, and its code, innermost first. No frame is given, since it would keep tensors alive."""
    frames = _frames_of(thread)
    return _place_of(frames), [frame.f_code for frame in frames]


def users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From this frame outwards."""
    while frame:
        if file_of(frame.f_code.co_filename)[0] is Owner.USER:
            yield frame
        frame = frame.f_back


def users_line(frame: FrameType | None) -> str | None:
    """The innermost line of the user's, from this frame outwards."""
    while frame and file_of(frame.f_code.co_filename)[0] is not Owner.USER:
        frame = frame.f_back
    return frame and place((frame.f_code, frame.f_lineno), None).where
