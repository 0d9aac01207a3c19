"""Who does the parent's tasks."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from gpuexp.model.errors import Stopped
from gpuexp.model.processes import Enter
from gpuexp.model.tasks import Task
from gpuexp.runner.interpreter import Forked, Interpreter, Reply, Spawned, Watch
from gpuexp.runner.janitor import Janitor
from gpuexp.runner.spec import WorkerSpec
from gpuexp.system.host import usable_cpus

_MOST_IDLE = 8


class Workers(Protocol):
    """Other processes for a sweep, and the caller's own for `measure`."""

    log: Callable[[str], None]

    def start_method(self, spec: WorkerSpec) -> str: ...

    def prepare(self, needed: list[WorkerSpec], later: list[WorkerSpec]) -> None: ...

    def ask(self, spec: WorkerSpec, task: Task, timeout_s: float, watch: Watch | None = None) -> Reply: ...

    def close(self) -> None: ...


class Pool:
    """Interpreters that have imported torch and wait, and the workers that come from them."""

    def __init__(self) -> None:
        self.log: Callable[[str], None] = lambda line: None
        self._idle: list[tuple[WorkerSpec, Interpreter]] = []
        self._at_work: list[Interpreter] = []
        # The specs whose libraries cannot be loaded ahead of a fork.
        self._refused: set[WorkerSpec] = set()
        self._closed = False
        self._janitor = Janitor()

    def _log(self, line: str) -> None:
        self.log(line)

    def start_method(self, spec: WorkerSpec) -> str:
        return spec.start_method

    def _waiting(self, spec: WorkerSpec) -> Interpreter | None:
        return next((each for own, each in self._idle if own == spec and each.is_alive), None)

    def prepare(self, needed: list[WorkerSpec], later: list[WorkerSpec]) -> None:
        """Starts the next workers' interpreters together, and returns when none is importing any more."""
        self.check_open()
        if self._lacking(needed):
            wanted = self._lacking([*needed, *later])[
                : max(len(self._lacking(needed)), min(_MOST_IDLE, len(usable_cpus())))
            ]
            in_use = {spec.interpreter for spec in (*needed, *later)}
            self._retire([each for spec, each in self._idle if spec.interpreter not in in_use], len(wanted))
            self._idle += [(spec, Spawned(spec, self._log, self._janitor)) for spec in wanted]
        for _, interpreter in self._idle:
            interpreter.wait_until_ready()

    def _lacking(self, specs: list[WorkerSpec]) -> list[WorkerSpec]:
        there, lacking = [spec for spec, each in self._idle if each.is_alive], []
        for spec in (each.interpreter for each in specs):
            if spec not in there:
                lacking.append(spec)
                there.append(spec)
            if spec.spawn:
                there.remove(spec)
        return lacking

    def _retire(self, spare: list[Interpreter], coming: int) -> None:
        ended = [each for _, each in self._idle if not each.is_alive]
        if not self._at_work:  # a worker dies with the interpreter that it was forked from
            ended += spare[: max(0, len(self._idle) + coming - _MOST_IDLE - 1)]
        for each in ended:
            each.close()
        self._idle = [(spec, each) for spec, each in self._idle if each not in ended]

    def _server(self, spec: WorkerSpec) -> Interpreter:
        self.prepare([spec], [])
        # One that failed to start says why to whoever asks it.
        plain = (
            self._waiting(spec.interpreter)
            or [each for own, each in self._idle if own == spec.interpreter][-1]
        )
        loaded = replace(spec.interpreter, preload=spec.preload)
        if spec.spawn or not spec.preload or loaded in self._refused:
            return plain
        if not (server := self._waiting(loaded)):
            self._retire([each for own, each in self._idle if own.preload], 1)
            if (server := Forked(plain)).ask(spec.preload, spec.preload.timeout_s).value is not True:
                server.close()
                self._refused.add(loaded)
                return plain
            self._idle.append((loaded, server))
        return server

    @contextlib.contextmanager
    def worker(self, spec: WorkerSpec) -> Iterator[Interpreter]:
        """A process that is ready for one task."""
        worker = self._server(spec)
        if spec.spawn or not worker.is_alive:
            self._idle = [(own, each) for own, each in self._idle if each is not worker]
        else:
            worker = Forked(worker)
        self._at_work.append(worker)
        try:
            worker.ask(Enter(spec.import_path, spec.checkout))
            yield worker
        except BaseException:
            self.close()  # an interpreter may be in the middle of an answer
            raise
        finally:
            worker.close()
            self._at_work.remove(worker)

    def ask(self, spec: WorkerSpec, task: Task, timeout_s: float, watch: Watch | None = None) -> Reply:
        with self.worker(spec) as worker:
            reply = worker.ask(task, timeout_s, watch)
        self.check_open()
        return reply

    def check_open(self) -> None:
        if self._closed:
            raise Stopped("interrupted")

    def close(self) -> None:
        self._closed = True
        for interpreter in (*self._at_work, *(each for _, each in self._idle)):
            interpreter.kill()
        for _, interpreter in list(self._idle):
            if isinstance(interpreter, Spawned):
                interpreter.close()
        self._janitor.close()
