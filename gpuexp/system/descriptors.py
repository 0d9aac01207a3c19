"""Files that gpuexp keeps open inside a user's process, which may close any descriptor and reuse its number."""

import contextlib
import errno
import os
import sys
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# A program gets the lowest free number, so it reaches this one only with hundreds of files open.
_HIGH = 512


def moved_high(number: int) -> int:
    """A second descriptor for the same file, out of the way of those that the program opens or has closed."""
    for least in (_HIGH, _HIGH // 4, 3) if sys.platform != "win32" else ():
        with contextlib.suppress(OSError):  # beyond the process's limit
            return fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, least)
    return os.dup(number)


def identity(number: int) -> tuple[int, int] | None:
    """Equal for descriptors of one file. None for one that is closed."""
    try:
        status = os.fstat(number)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        return None
    return status.st_dev, status.st_ino


class KeptFile:
    """It is opened again if the program has closed it."""

    def __init__(self, path: str | Path, flags: int = os.O_RDONLY) -> None:
        # /proc/thread-self must stay the thread that asked first.
        self._path, self._flags = os.path.realpath(path), flags | getattr(os, "O_BINARY", 0)
        self._open()

    def _open(self) -> None:
        low = os.open(self._path, self._flags)
        try:
            self._number, self._identity = moved_high(low), identity(low)
        finally:
            os.close(low)

    def _checked(self) -> int:
        if identity(self._number) != self._identity:
            self._open()
        return self._number

    def read(self, size: int) -> bytes:
        """Reads from the start of the file."""
        return os.pread(self._checked(), size, 0)

    def write(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(self._checked(), rest) :]

    def close(self) -> None:
        if identity(self._number) == self._identity:
            os.close(self._number)
