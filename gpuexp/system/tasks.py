"""Reads what Linux says of one of this process's threads, and keeps the GIL meanwhile.

Python's own reading gives up the GIL at every system call. Beside a busy thread each one then takes 5 ms, and the
answer is of a later moment than the stack that it belongs to.
"""

import ctypes
import os
import sys

_LIBC = ctypes.PyDLL(None) if sys.platform == "linux" else None
_MOST_BYTES = 256


def beginning(task: int, name: str) -> str:
    """The start of the thread's /proc file of that name, or '' where it cannot be read."""
    path = f"/proc/self/task/{task}/{name}".encode()
    if _LIBC is None or (file := _LIBC.open(path, os.O_RDONLY | os.O_CLOEXEC)) < 0:
        return ""
    text = ctypes.create_string_buffer(_MOST_BYTES)
    _LIBC.read(file, text, ctypes.c_size_t(_MOST_BYTES))
    _LIBC.close(file)
    return text.value.decode(errors="replace")
