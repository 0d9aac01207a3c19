"""One worker process as the parent sees it: starting, asking, watching, holding and ending it."""

import contextlib
import os
import pickle
import queue
import shutil
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from gpuexp.model.processes import HEARTBEAT, REPLIES, REQUESTS, Fork, Reap
from gpuexp.model.samples import NULL
from gpuexp.model.tasks import Died, Hung
from gpuexp.model.wire import Heartbeat, packed, receive, send
from gpuexp.runner.janitor import Janitor
from gpuexp.runner.launch import launch, new_folder
from gpuexp.runner.spec import WorkerSpec

# The parent wakes this seldom, since on a small machine each waking takes a core from the worker.
_POLL_SECONDS = 0.5
START_SECONDS = 600
# Polling a lock, or a logger's thread, takes less of a CPU than this.
_IDLE_CPU_SHARE = 0.1
CAN_HOLD = hasattr(signal, "SIGSTOP")
_STOP_SECONDS, _STOP_POLL_SECONDS = 0.05, 0.0001
_STILL = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)

# Is told how far along a task is, from 0 to 1.
Watch = Callable[[float], None]


@dataclass(frozen=True)
class Reply:
    value: Any
    # The point that the worker was busy with at the end, if any.
    point: int | None = None


class Output:
    """What an interpreter and its forks print."""

    def __init__(self, stream: IO[bytes], log: Callable[[str], None]) -> None:
        self.log, self.lines = log, deque[str](maxlen=30)
        self.reader = threading.Thread(target=self._read, args=(stream,), daemon=True)
        self.reader.start()

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(4096):
                self.lines.append(text := line.decode(errors="replace").rstrip())
                self.log(text)


class Interpreter:
    """A Python process that has imported torch. It leads a process group, which ends with it."""

    output: Output
    _pid: int | None = None
    _idle_s = _cpu_s = 0.0

    def __init__(self, folder: Path, requests: IO[bytes], replies: IO[bytes], janitor: Janitor) -> None:
        self._folder, self._requests, self.janitor = folder, requests, janitor
        with (folder / HEARTBEAT).open("r+b") as file:
            self._cells = Heartbeat(file).cells
        self._cells[Heartbeat.POINT] = NULL
        self._ready = self._has_ended = False
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._exit_code: int | None = None
        threading.Thread(target=self._read_replies, args=(replies,), daemon=True).start()

    def _read_replies(self, stream: IO[bytes]) -> None:
        with stream:
            while reply := receive(stream):
                self._replies.put(reply)
        self._has_ended = True
        self._replies.put(None)

    @property
    def is_alive(self) -> bool:
        return self._pid is not None and not self._has_ended

    def wait_until_ready(self) -> Died | Hung | None:
        if not self._ready:
            reply = self._next_reply(START_SECONDS, None)
            shutil.rmtree(self._folder, ignore_errors=True)
            if isinstance(reply, Died | Hung):
                return reply
            self._ready = True
        return None

    def ask(self, message: object, timeout_s: float = START_SECONDS, watch: Watch | None = None) -> Reply:
        if failure := self.wait_until_ready():
            return Reply(failure)
        if not isinstance(message, Reap):  # what the child printed last may say why it died
            self.output.lines.clear()
        with contextlib.suppress(OSError, ValueError):  # a worker that has died says so in its reply
            send(self._requests, packed(message))
        value = self._next_reply(timeout_s, watch)
        point = self._cells[Heartbeat.POINT]
        return Reply(value, None if point == NULL else point)

    def _next_reply(self, timeout_s: float, watch: Watch | None) -> Any:
        beats, quiet_s = NULL, 0.0
        self._idle_s = 0.0
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
                break
            except queue.Empty:
                # Counted in polls, so that time spent suspended is not taken for a hang.
                quiet_s = quiet_s + _POLL_SECONDS if self._cells[Heartbeat.BEATS] == beats else 0
                beats = self._cells[Heartbeat.BEATS]
                self._idle_s = self._idle_s + _POLL_SECONDS if quiet_s and not self._has_worked() else 0
                if quiet_s >= (START_SECONDS if self._cells[Heartbeat.POINT] == NULL else timeout_s):
                    self.close()
                    return Hung()
                if watch:
                    watch(self.progress)
        if reply is not None:
            return pickle.loads(reply)
        self._replies.put(None)
        self.close()
        self.output.reader.join(0.1)
        return Died(self._exit_code, "\n".join(list(self.output.lines)))

    def _has_worked(self) -> bool:
        """Whether it or its children have used a CPU since the last time that this was asked."""
        before_s = self._cpu_s
        with contextlib.suppress(psutil.Error):
            own = psutil.Process(self._pid)
            self._cpu_s = sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))
        return abs(self._cpu_s - before_s) > _IDLE_CPU_SHARE * _POLL_SECONDS

    def idle_s(self) -> float:
        """How long it has neither finished a call nor used a CPU, while it is being asked."""
        return self._idle_s

    @property
    def progress(self) -> float:
        return self._cells[Heartbeat.PER_MILLE] / 1000

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            if (pid := self._pid) is not None:
                getattr(os, "killpg", os.kill)(pid, number)

    def hold(self) -> None:
        """Stops all its threads and child processes, which would otherwise run beside another worker's turn."""
        self._signal(signal.SIGSTOP)
        # Its other threads run on until the one that the signal has woken gets a CPU.
        deadline = time.monotonic() + _STOP_SECONDS
        with contextlib.suppress(psutil.Error):
            while (
                self._pid and psutil.Process(self._pid).status() not in _STILL and time.monotonic() < deadline
            ):
                time.sleep(_STOP_POLL_SECONDS)

    def release(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        """For any thread. The one that is asking then gets `Died`."""
        self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))

    def _reap(self, pid: int) -> int | None:
        raise NotImplementedError

    def close(self) -> None:
        """Returns when the process has given its memory back."""
        self.kill()
        pid, self._pid = self._pid, None
        if pid is not None:
            self.janitor.forget_group(pid)
            self._exit_code = self._reap(pid)
        with contextlib.suppress(OSError):
            self._requests.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class Spawned(Interpreter):
    def __init__(self, spec: WorkerSpec, log: Callable[[str], None], janitor: Janitor) -> None:
        process, folder = launch(spec)
        self._process = process
        assert process.stdin and process.stdout and process.stderr
        self._pid, self.output = process.pid, Output(process.stderr, log)
        janitor.note_group(process.pid)
        super().__init__(folder, process.stdin, process.stdout, janitor)

    def _reap(self, pid: int) -> int | None:
        return self._process.wait()


class Forked(Interpreter):
    def __init__(self, server: Interpreter) -> None:
        self._server, self.output, folder = server, server.output, new_folder()
        for name in (REQUESTS, REPLIES):
            os.mkfifo(folder / name)
        # With these flags, opening a pipe does not wait for its other end.
        requests = os.open(folder / REQUESTS, os.O_RDWR)
        replies = os.open(folder / REPLIES, os.O_RDONLY | os.O_NONBLOCK)
        try:
            answer = server.ask(Fork(str(folder))).value
            os.set_blocking(replies, True)
            # Write-only from here on, or a long task sent to a dead worker would wait for a reader for ever.
            super().__init__(folder, (folder / REQUESTS).open("wb"), os.fdopen(replies, "rb"), server.janitor)
        finally:
            os.close(requests)
            shutil.rmtree(folder)
        if isinstance(answer, int):
            self._pid = answer
            self.janitor.note_group(answer)
        else:
            self._exit_code = getattr(answer, "exit_code", None)

    def _reap(self, pid: int) -> int | None:
        answer = self._server.ask(Reap(pid)).value
        return answer if isinstance(answer, int) else getattr(answer, "exit_code", None)
