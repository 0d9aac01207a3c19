"""Starts an interpreter's process. This imports little, so that torch's import can begin ahead of the parent's own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuexp.model.processes import HEARTBEAT
from gpuexp.model.wire import Heartbeat
from gpuexp.runner.spec import WorkerSpec


class Launched(NamedTuple):
    process: subprocess.Popen[bytes]
    folder: Path


_early: list[Launched] = []


def new_folder() -> Path:
    folder = Path(
        tempfile.mkdtemp(prefix="gpuexp-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    )
    (folder / HEARTBEAT).write_bytes(bytes(Heartbeat.SIZE))
    return folder


def launch(spec: WorkerSpec) -> Launched:
    if _early and spec == WorkerSpec():
        return _early.pop()
    folder, pipe = new_folder(), subprocess.PIPE
    try:
        # In a session of its own, so that Ctrl-C reaches the parent alone.
        process = subprocess.Popen(
            spec.command(folder),
            env=spec.environment(),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except BaseException:
        shutil.rmtree(folder)
        raise
    return Launched(process, folder)


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """Has torch imported while the parent loads its own libraries and plans. The next plain launch takes that process."""
    _early.append(launch(WorkerSpec()))
    try:
        yield
    finally:
        while _early:
            process, folder = _early.pop()
            with process:
                process.kill()
            shutil.rmtree(folder, ignore_errors=True)
