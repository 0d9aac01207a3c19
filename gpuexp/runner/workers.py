"""Worker processes as the parent sees them: starting, asking, watching and ending them."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import gpuexp
from gpuexp.errors import Stopped
from gpuexp.runner.tasks import Died, Heartbeat, Hung, packed, receive, send
from gpuexp.store.columns import NULL
from gpuexp.system.host import usable_cpus

# The parent wakes this seldom, since on a small machine each waking takes a core from the worker.
_POLL_SECONDS = 0.5
_START_SECONDS = 600
_MOST_IDLE = 8
CAN_FORK = sys.platform == "linux"
# The package's folder goes last on the path: it only has to be found where gpuexp is not installed.
_BOOT = (
    "import sys; sys.path.append(sys.argv.pop(1)); from gpuexp.timing.server import main; main(*sys.argv[1:])"
)


@dataclass(frozen=True)
class Kind:
    """What two tasks must agree on to come from the same interpreter."""

    env: tuple[tuple[str, str], ...] = ()
    spawn: bool = not CAN_FORK


@dataclass(frozen=True)
class Reply:
    value: Any
    # The point that the worker was busy with at the end, if any.
    point: int | None = None


Watch = Callable[[float], None]


class Workers(Protocol):
    log: Callable[[str], None]

    def start_method(self, kind: Kind) -> str: ...
    def prepare(self, upcoming: list[Kind]) -> None: ...
    def ask(self, kind: Kind, task: object, timeout_s: float, watch: Watch | None = None) -> Reply: ...
    def close(self) -> None: ...


class _Interpreter:
    def __init__(self, kind: Kind, log: Callable[[str], None]) -> None:
        self.kind = kind
        self._ready = False
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._output: deque[str] = deque(maxlen=30)
        shared_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with tempfile.NamedTemporaryFile(prefix="gpuexp-", dir=shared_memory, delete=False) as file:
            file.write(bytes(Heartbeat.SIZE))
            file.flush()
            self._cells, self._heartbeat_file = Heartbeat(file.file).cells, Path(file.name)
        arguments = [
            str(Path(gpuexp.__file__).parents[1]),
            file.name,
            str(os.getpid()),
            "spawn" if kind.spawn else "fork",
        ]
        # In a session of its own, so that Ctrl-C reaches the parent alone and one signal ends all of it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, *arguments],
            env=os.environ | dict(kind.env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        threading.Thread(target=self._read_replies, daemon=True).start()
        self._output_reader = threading.Thread(target=self._read_output, args=(log,), daemon=True)
        self._output_reader.start()

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            while reply := receive(stream):
                self._replies.put(reply)
        self._replies.put(None)

    def _read_output(self, log: Callable[[str], None]) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while line := stream.readline(4096):
                self._output.append(text := line.decode(errors="replace").rstrip())
                log(text)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> Died | Hung | None:
        if not self._ready:
            reply = self._next_reply(_START_SECONDS, None)
            self._remove_heartbeat_file()
            if isinstance(reply, Died | Hung):
                return reply
            self._ready = True
        return None

    def ask(self, task: object, timeout_s: float, watch: Watch | None) -> Reply:
        if failure := self.wait_until_ready():
            return Reply(failure)
        self._cells[Heartbeat.POINT], self._cells[Heartbeat.PER_MILLE] = NULL, 0
        self._output.clear()
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # a worker that has died says so in its reply
            send(self._process.stdin, packed(task))
        value = self._next_reply(timeout_s, watch)
        point = self._cells[Heartbeat.POINT]
        return Reply(value, None if point == NULL else point)

    def _next_reply(self, timeout_s: float, watch: Watch | None) -> Any:
        beats, quiet_s = NULL, 0.0
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
                break
            except queue.Empty:
                # Counted in polls, so that time spent suspended is not taken for a hang.
                quiet_s = quiet_s + _POLL_SECONDS if self._cells[Heartbeat.BEATS] == beats else 0
                beats = self._cells[Heartbeat.BEATS]
                if quiet_s >= (_START_SECONDS if self._cells[Heartbeat.POINT] == NULL else timeout_s):
                    self.close()
                    return Hung()
                if watch:
                    watch(self._cells[Heartbeat.PER_MILLE] / 1000)
        if reply is None:
            self._replies.put(None)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.close()
        value = Died(self._process.returncode) if reply is None else pickle.loads(reply)
        if isinstance(value, Died):
            self._output_reader.join(0.1)
            return Died(value.exit_code, "\n".join(list(self._output)))
        return value

    def _remove_heartbeat_file(self) -> None:
        with contextlib.suppress(OSError):
            self._heartbeat_file.unlink()

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                if hasattr(os, "killpg"):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.kill()
            self._process.wait()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._remove_heartbeat_file()


class Pool:
    """Interpreters that have imported torch and wait. At most one of them works at a time."""

    def __init__(self) -> None:
        self.log: Callable[[str], None] = lambda line: None
        self._interpreters: list[_Interpreter] = []
        self._closed = False

    def start_method(self, kind: Kind) -> str:
        return "spawn" if kind.spawn else "fork"

    def prepare(self, upcoming: list[Kind]) -> None:
        """Starts the interpreters of the next tasks together, and returns when none is importing any more."""
        if self._closed:
            raise Stopped("interrupted")
        for ended in [each for each in self._interpreters if not each.is_alive]:
            self._remove(ended)
        if any(each.kind == upcoming[0] for each in self._interpreters):
            return
        wanted: list[Kind] = []
        for kind in upcoming:
            if len(wanted) < min(_MOST_IDLE, len(usable_cpus())) and (kind.spawn or kind not in wanted):
                wanted.append(kind)
        spare = []
        for interpreter in self._interpreters:
            wanted.remove(interpreter.kind) if interpreter.kind in wanted else spare.append(interpreter)
        for interpreter in spare[: max(0, len(self._interpreters) + len(wanted) - _MOST_IDLE - 1)]:
            self._remove(interpreter)
        for kind in wanted:
            self._interpreters.append(_Interpreter(kind, lambda line: self.log(line)))
        for interpreter in self._interpreters:
            interpreter.wait_until_ready()

    def ask(self, kind: Kind, task: object, timeout_s: float, watch: Watch | None = None) -> Reply:
        interpreter = next((each for each in self._interpreters if each.kind == kind and each.is_alive), None)
        if interpreter is None:
            self.prepare([kind])
            interpreter = next(each for each in self._interpreters if each.kind == kind)
        reply = interpreter.ask(task, timeout_s, watch)
        if self._closed:
            raise Stopped("interrupted")
        if kind.spawn:
            self._remove(interpreter)
        return reply

    def _remove(self, interpreter: _Interpreter) -> None:
        interpreter.close()
        self._interpreters.remove(interpreter)

    def close(self) -> None:
        self._closed = True
        for interpreter in list(self._interpreters):
            interpreter.close()
