"""A small process that cleans up after the parent, even one that is killed. It learns of that end from its pipe."""

import contextlib
import subprocess
import sys

# A worker dies with its parent by itself, but the processes that the user's code has started do not.
_CODE = """\
import contextlib, os, shutil, sys
groups = set()
for change in map(int, sys.stdin):
    groups.add(change) if change > 0 else groups.discard(-change)
for group in groups:
    with contextlib.suppress(OSError, AttributeError):
        os.killpg(group, 9)
for folder in sys.argv[1:]:
    shutil.rmtree(folder, ignore_errors=True)
"""


class Janitor:
    """At the end it kills the process groups that it has been told of, and removes these folders."""

    def __init__(self, *folders: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-ISc", _CODE, *folders],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _tell(self, change: int) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # it has been closed
            self._process.stdin.write(f"{change}\n".encode())

    def note_group(self, pid: int) -> None:
        self._tell(pid)

    def forget_group(self, pid: int) -> None:
        """Ahead of reaping its leader, whose number may then go to another process."""
        self._tell(-pid)

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
