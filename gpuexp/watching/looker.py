"""A thread beside the watched one. It takes that one's stack, and writes the journal."""

import _thread
import json
import os
import threading
from array import array
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns, sleep
from types import CodeType
from typing import Any

from gpuexp.model import journal
from gpuexp.model.account import Place, Wait
from gpuexp.model.journal import COLUMNS, Record
from gpuexp.system import host, signals
from gpuexp.system.descriptors import KeptFile
from gpuexp.watching.recorder import Recorder
from gpuexp.worker.evidence import waits
from gpuexp.worker.evidence.rivals import LATE_NS, Rivals
from gpuexp.worker.places import stack_of

_LOOK_NS, _WRITE_NS = 10_000_000, 1_000_000_000
# A thread that waits for the GIL wakes every 5 ms to ask for it. One that is this late without waking was not running.
_SUSPENDED_NS, _SUSPENDED_WAKINGS = 300_000_000, 8
_MOST_PLACES, _MOST_STACKS = 10_000, 2_000
_Seen = tuple[str | None, str | None, Wait | None, str | None]


class Journal:
    """Either thread may write."""

    def __init__(self, file: Path) -> None:
        self._file = KeptFile(file, os.O_WRONLY | os.O_APPEND)
        self._lock, self._written = threading.Lock(), 0
        self.looks, self.places = array("q"), dict[_Seen, int]()
        self._places_written = 0

    def _add(self, kind: Record, payload: bytes | memoryview) -> None:
        self._file.write(journal.packed(kind, payload))

    def note(self, **facts: Any) -> None:
        with self._lock:
            self._add(Record.FACTS, json.dumps(facts).encode())

    def write(self, recorder: Recorder) -> None:
        with self._lock:
            count = recorder.count
            while self._written < count:
                self._add(Record.SEGMENTS, rows := recorder.unwritten(self._written))
                self._written += len(rows) // len(COLUMNS)
            looks = len(self.looks)
            if places := list(self.places)[self._places_written :]:
                self._places_written += len(places)
                self._add(Record.FACTS, json.dumps({"places": places}).encode())
            stamps = recorder.events.stamps if recorder.events else array("q")
            for kind, values, size in (
                (Record.LOOKS, self.looks, looks),
                (Record.STAMPS, stamps, len(stamps)),
            ):
                if size:
                    self._add(kind, values[:size].tobytes())
                    del values[:size]

    def close(self) -> None:
        self._file.close()


class Looker:
    """Its thread is unknown to `threading`, so the program neither sees it nor waits for it."""

    def __init__(
        self,
        recorder: Recorder,
        written: Journal,
        now_and_then: Callable[[], None],
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._recorder, self._journal, self._now_and_then, self._on_fault = (
            recorder,
            written,
            now_and_then,
            on_fault,
        )
        self._ident, self._task = threading.get_ident(), threading.get_native_id()
        self._rivals, self._running = Rivals(self._ident), threading.Lock()
        # By the ids of a stack's code. The code is kept, so that its id stays its own.
        self._waits: dict[tuple[int, ...], tuple[list[CodeType], tuple[Wait | None, str | None]]] = {}
        self._running.acquire()
        with signals.all_blocked():
            _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        try:
            looked_ns = written_ns = perf_counter_ns()
            while self._recorder.ident is not None:
                due_ns = perf_counter_ns() + _LOOK_NS
                wakings = host.own_wakings()
                sleep(_LOOK_NS / 1e9)
                now_ns = perf_counter_ns()
                late_ns = now_ns - due_ns
                was_suspended = late_ns > _SUSPENDED_NS and host.own_wakings() - wakings < _SUSPENDED_WAKINGS
                self._look(due_ns, now_ns, now_ns - looked_ns, was_suspended=was_suspended)
                looked_ns = now_ns
                if now_ns - written_ns > _WRITE_NS or len(self._recorder.blocks) > 2:
                    written_ns = now_ns
                    self._now_and_then()
                    self._journal.write(self._recorder)
        except Exception as error:
            self._on_fault(error)
        finally:
            self._running.release()

    def _look(self, due_ns: int, now_ns: int, weight_ns: int, *, was_suspended: bool) -> None:
        recorder = self._recorder
        place, codes = stack_of(self._ident)
        if (key := tuple(map(id, codes))) not in self._waits:
            if len(self._waits) > _MOST_STACKS:
                self._waits.clear()
            self._waits[key] = codes, waits.of_code(codes) if codes else (None, None)
        wait, detail = self._waits[key][1]
        rival = self._rivals.busiest(weight_ns) if _thread._count() > 1 else None
        if was_suspended:
            wait, detail, now_ns = (
                "suspended",
                None,
                (due_ns + now_ns) // 2,
            )  # the loop may have gone on since
        elif wait in ("compile", "import"):  # which says more than any function inside
            place = Place(place.where)
        elif not wait and rival and now_ns - due_ns > LATE_NS and waits.may_want_the_gil(self._task, codes):
            wait, detail = "gil", rival.where or rival.via
        elif not wait and self._waits_for_ranks(codes):
            wait = "ranks"
        elif not wait and now_ns > recorder.overruns_at_ns:
            if recorder.counting_bytes_in != (segment := recorder.count):
                recorder.file_bytes.changes()
                recorder.counting_bytes_in = segment
            if detail := waits.file_of_thread(self._task):
                wait = "io"
        places, seen = self._journal.places, (*place, wait, detail)
        if seen not in places and len(places) >= _MOST_PLACES:
            seen = (None, None, wait, None)
        self._journal.looks.extend(
            (now_ns + recorder.epoch_ns, weight_ns, places.setdefault(seen, len(places)))
        )

    def _waits_for_ranks(self, codes: list[CodeType]) -> bool:
        """On the CPU, a backward pass sleeps only while its gradients are exchanged."""
        if (
            not codes
            or codes[0].co_name != "_engine_run_backward"
            or (self._recorder.events and self._recorder.events.gpu)
        ):
            return False
        return int(os.environ.get("WORLD_SIZE", 1)) > 1 and waits.is_asleep(self._task)

    def join(self) -> None:
        self._running.acquire()
