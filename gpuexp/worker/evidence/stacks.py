"""Samples a thread's Python stack from another thread. Sweeps and watched programs differ only in when they do that."""

import _thread
import threading
from types import CodeType
from typing import NamedTuple

from gpuexp.model.account import Wait
from gpuexp.worker.evidence import waits
from gpuexp.worker.places import stack_of

# A sample that comes this late had to wait for the GIL.
LATE_NS = 3_000_000
# Two threads that take turns with the GIL each run for half of the time.
_BUSY_SHARE = 0.3
_MOST_CACHED = 2000


class Seen(NamedTuple):
    """One sample: the user's line, the library function below it, and what the thread waits for."""

    where: str | None = None
    via: str | None = None
    wait: Wait | None = None
    detail: str | None = None


class StackSampler:
    """Samples the thread that has made it."""

    def __init__(self, sampling: threading.Thread | None = None) -> None:
        self._ident, self.task, self._sampling = threading.get_ident(), threading.get_native_id(), sampling
        self._cpu_ns: dict[threading.Thread, int] = {}
        # By the ids of a stack's code objects. Those are kept too, so that no id is reused.
        self._waits: dict[tuple[int, ...], tuple[list[CodeType], Wait | None, str | None]] = {}

    def take(
        self, since_ns: int, late_ns: int, below: CodeType | None = None
    ) -> tuple[Seen, list[CodeType]] | None:
        """Also returns the stack's code. With `below`, only frames below that one count, and it must be running."""
        place, codes = stack_of(self._ident)
        if below:
            if (depth := next((at for at, code in enumerate(codes) if code is below), None)) is None:
                return None
            del codes[depth:]
        if (key := tuple(map(id, codes))) not in self._waits:
            if len(self._waits) > _MOST_CACHED:
                self._waits.clear()
            self._waits[key] = codes, *(waits.of_code(codes) if codes or below else (None, None))
        _, wait, detail = self._waits[key]
        busy = self.busy_thread(since_ns)
        if not wait and busy and late_ns > LATE_NS and waits.may_want_the_gil(self.task, codes):
            wait, detail = "gil", busy
        # That it compiles or imports says more than any function inside does.
        return Seen(place.where, None if wait in ("compile", "import") else place.via, wait, detail), codes

    def busy_thread(self, since_ns: int) -> str | None:
        """The line of another Python thread that has run for much of the time since this was last asked."""
        if _thread._count() <= 1:
            return None
        others = (
            each for each in threading.enumerate() if each is not self._sampling and each.ident != self._ident
        )
        before, self._cpu_ns = self._cpu_ns, {each: waits.cpu_ns(each) for each in others}
        used_ns = {each: total - before.get(each, 0) for each, total in self._cpu_ns.items()}
        busiest = max(used_ns, key=used_ns.__getitem__, default=None)
        if busiest is None or used_ns[busiest] < _BUSY_SHARE * since_ns:
            return None
        place = stack_of(busiest.ident or 0)[0]
        return place.where or place.via or busiest.name
