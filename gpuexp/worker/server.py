"""A worker's entry point: imports torch, then does one task itself or forks workers that do.

multiprocessing's forkserver would import the user's main script again, and cannot differ in its environment.
"""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path
from typing import IO, Any, NoReturn

from gpuexp.model.processes import (
    HEARTBEAT,
    REPLIES,
    REQUESTS,
    Arrangement,
    Enter,
    Fork,
    Preload,
    Reap,
)
from gpuexp.model.samples import NULL
from gpuexp.model.wire import Heartbeat, packed, receive, send
from gpuexp.system import heap
from gpuexp.worker import imports
from gpuexp.worker.dispatch import perform
from gpuexp.worker.places import code_folders

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """A killed parent must not leave a worker holding the GPU."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        return

    def watch() -> None:
        import psutil

        while psutil.pid_exists(parent):
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Server:
    """This process's end of its pipes to the parent."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes], folder: str) -> None:
        self._requests, self._replies = requests, replies
        with Path(folder, HEARTBEAT).open("r+b") as file:
            self._heartbeat = Heartbeat(file)

    def serve(self) -> NoReturn:
        status = 1
        try:
            message = self._exchange(None)
            while isinstance(message, Arrangement):
                message = self._exchange(self._arrange(message))
            if hasattr(os, "register_at_fork"):
                # A process that the user's code forks must not hold the pipe open after this one has died.
                os.register_at_fork(after_in_child=self._replies.close)
            reply = packed(perform(message, self._heartbeat, exchange=self._exchange))
            sys.stdout.flush()
            send(self._replies, reply)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _exchange(self, reply: object) -> Any:
        send(self._replies, packed(reply))
        return pickle.loads(receive(self._requests) or os._exit(0))

    def _arrange(self, message: Arrangement) -> object:
        match message:
            case Fork():
                return self._fork(message.folder)
            case Reap():
                return os.waitstatus_to_exitcode(os.waitpid(message.pid, 0)[1])
            case Preload():
                self._heartbeat.cells[Heartbeat.POINT] = 0  # so that a hang counts as a point's would
                is_loaded = imports.preload(message)
                self._heartbeat.cells[Heartbeat.POINT] = NULL
                return is_loaded
            case Enter():
                heap.Scatter().redraw()
                imports.enter(message)
                return None

    def _fork(self, folder: str) -> int:
        server = os.getpid()
        # Opened here, so that the parent can remove the folder as soon as it has the child's id.
        with Path(folder, REQUESTS).open("rb") as requests, Path(folder, REPLIES).open("wb") as replies:
            child = _Server(requests, replies, folder)
            with warnings.catch_warnings():
                # NumPy's BLAS has started threads by now, and restarts them after a fork.
                warnings.simplefilter("ignore", DeprecationWarning)
                pid = os.fork()
            # In a group of its own, so that one signal reaches the worker and all that its code has started.
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)
            if not pid:
                die_with(server)
                self._requests.close()
                self._replies.close()
                child.serve()
        return pid


def main(requests: int, replies: int, folder: str, parent: str) -> None:
    die_with(int(parent))
    faulthandler.enable(all_threads=False)
    code_folders()  # once, and not in every fork
    _Server(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"), folder).serve()
