"""What a thread is waiting for, as far as its Python stack and Linux tell."""

import contextlib
import os
import platform
import sys
import threading
import time
from pathlib import Path
from types import CodeType

from gpuexp.model.account import CHECKPOINT, LOADER_START, Wait, wait_below
from gpuexp.model.privacy import anonymous
from gpuexp.system import tasks
from gpuexp.system.host import thread_state
from gpuexp.worker.places import file_of, is_users

# By processor: the numbers of futex and ioctl, and those of read, write, pread, pwrite, fsync and fdatasync.
_SYSTEM_CALLS = {"x86_64": ("202", "16", "0 1 17 18 74 75"), "aarch64": ("98", "29", "63 64 67 68 82 83")}
_FUTEX, _IOCTL, _ON_A_FILE = _SYSTEM_CALLS.get(platform.machine(), ("", "", ""))
_SAVING = {"save", "save_file"}
_EXCHANGING = ("torch/distributed/distributed_c10d.py", "torch/nn/parallel/distributed.py")
_BROADCASTS = ("_distributed_broadcast_coalesced", "_pre_forward")


def of_code(codes: list[CodeType]) -> tuple[Wait | None, str | None]:
    """What a call waits for, given its frames, innermost first. With none, it has returned and its closing sync waits."""
    files = [code.co_filename.replace(os.sep, "/") for code in codes]
    importing = [at for at, file in enumerate(files) if file.startswith("<frozen importlib")]
    # Importing the compiler is no compilation, so only the frames outside an import count.
    if wait := wait_below(files[max(importing, default=0) :]):
        names = {code.co_name for code, file in zip(codes, files, strict=True) if "numpy" not in file}
        is_forking = "_get_iterator" in names and any("/multiprocessing/" in file for file in files)
        if wait == "data" and (is_forking or "_shutdown_workers" in names):
            return wait, LOADER_START
        return wait, CHECKPOINT if wait == "io" and names & _SAVING else None
    if files and (
        files[0].endswith(_EXCHANGING[0])
        or (files[0].endswith(_EXCHANGING[1]) and codes[0].co_name in _BROADCASTS)
    ):
        return "ranks", None
    if importing:
        # The outermost module inside the import. The script itself is a module too, but outside it.
        modules = [code.co_filename for code in codes[: max(importing)] if code.co_name == "<module>"]
        return "import", _module_name(modules[-1]) if modules else None
    return None if codes else "device", None


def _module_name(file: str) -> str:
    path = Path(file_of(file)[1]).with_suffix("")
    parts = path.parts[:-1] if path.name == "__init__" else path.parts
    return parts[-1] if is_users(file) else ".".join(parts)


def _system_call(task: int) -> list[str]:
    return tasks.beginning(task, "syscall").split()


def file_of_thread(task: int) -> str | None:
    """The file that the thread is reading or writing. Linux does not say which for one that a disk holds up."""
    words = _system_call(task)
    if words and words[0] in _ON_A_FILE.split():
        with contextlib.suppress(OSError):
            return anonymous(str(Path("/proc/self/fd", str(int(words[1], 16))).readlink()))
    is_held_up = tasks.beginning(task, "stat").rpartition(") ")[2].startswith("D")
    # A page fault and a call into the GPU's driver can put it into that state too.
    return "a disk" if is_held_up and words[:1] not in (["-1"], [_IOCTL]) else None


def is_asleep(task: int) -> bool:
    """This reading gives up the GIL, so that a thread which only waited for that is awake."""
    return thread_state(task) == "S"


def may_want_the_gil(task: int, codes: list[CodeType]) -> bool:
    """Not if it sleeps in another way, or waits for one of Python's own locks."""
    is_on_a_lock = bool(codes) and codes[0].co_filename == threading.__file__
    return not is_on_a_lock and _system_call(task)[:1] in ([], ["running"], [_FUTEX])


def cpu_ns(thread: threading.Thread) -> int:
    """A thread's CPU time, by Linux's own clock id. pthread_getcpuclockid can crash if the thread has just ended."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and thread.native_id:
            return time.clock_gettime_ns(~thread.native_id << 3 | 6)
    return 0
