"""The worker's side of lock-step: how it ends a turn and begins the next."""

import threading
from collections.abc import Callable
from dataclasses import replace

from gpuexp.model.turns import Go, Paused
from gpuexp.system import heap, host

# Tells the parent that the turn is over, and returns when this worker has the next.
Exchange = Callable[[Paused], Go]
# A thread that ran this long in a turn was at work. Being stopped and continued costs one far less.
_AT_WORK_NS = 1_000_000


class Pauses:
    """A pool's threads spin between calls. Two that wake on one CPU stall the next calls for milliseconds.

    So a worker with several threads at work goes on where each of them was, and only a lone thread is moved.
    A pool that has fallen asleep counts too, since its threads wake where they last ran.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._ran_ns: dict[int, int] = {}
        self._scatter = heap.Scatter()

    def wait_for_turn(self, paused: Paused) -> Go:
        # So that two workers meet in each state of the heap, and can be compared in the same one.
        self._scatter.redraw()
        at_work = self._at_work()
        paused = replace(paused, cpu=host.current_cpu())
        if len(at_work) > 1:
            with host.kept_on(at_work):
                return self._exchange(paused)
        go = self._exchange(paused)
        host.move_to(go.cpu)
        return go

    def _at_work(self) -> dict[int, int]:
        """The CPU of each thread that worked in this turn, by its id."""
        # Python's other threads are left alone, since whatever they start meanwhile would inherit their one CPU.
        pythons = {each.native_id for each in threading.enumerate()} - {threading.get_native_id()}
        threads = [each for each in host.own_threads() if each.id not in pythons]
        before_ns, self._ran_ns = self._ran_ns, {each.id: each.ran_ns for each in threads}
        return {
            each.id: each.cpu
            for each in threads
            if each.is_running or each.ran_ns - before_ns.get(each.id, 0) > _AT_WORK_NS
        }
