"""Evidence that is read around every call.

No CPU-time clock is read here. On Linux, reading one makes the scheduler check the thread's time slice, so
a preemption that was due in the call would land in the reading and vanish from the samples.
"""

import ctypes
import gc
import os
import sys
import time

from gpuexp.store.columns import NULL
from gpuexp.timing.counters import open_kernel_file, runqueue_ns
from gpuexp.timing.recording import AT

_RUSAGE_THREAD = 1
_LONGEST_TICK_NS = 10_000_000
# struct rusage, as 64-bit words.
_USER_S, _USER_US, _SYSTEM_S, _SYSTEM_US = range(4)
_MINOR, _MAJOR, _VOLUNTARY, _INVOLUNTARY = 8, 9, 16, 17


class Meter:
    def __init__(self) -> None:
        self._gc_started = self._gc_ns = 0
        self._gc_generation = NULL
        gc.callbacks.append(self._on_collection)
        # resource.getrusage would allocate an object that the collector counts.
        self._opened, self._closed = (ctypes.c_int64 * 18)(), (ctypes.c_int64 * 18)()
        self._before, self._after = (
            memoryview(each).cast("B").cast("q") for each in (self._opened, self._closed)
        )
        self._getrusage = (
            ctypes.PyDLL(None).getrusage if sys.platform == "linux" and sys.maxsize > 2**32 else None
        )
        self._schedstat = open_kernel_file("/proc/thread-self/schedstat")
        self._switches = self._waited_ns = -1

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._gc_started = time.perf_counter_ns()
        else:
            self._gc_ns += time.perf_counter_ns() - self._gc_started
            self._gc_generation = max(self._gc_generation, info["generation"])

    def _new_wait_ns(self, usage: memoryview) -> int:
        """A thread waits in the run queue only after a switch, so most calls need no reading."""
        if self._schedstat is None:
            return NULL
        switches = usage[_VOLUNTARY] + usage[_INVOLUNTARY]
        if switches == self._switches:
            return 0
        before, self._waited_ns, self._switches = self._waited_ns, runqueue_ns(self._schedstat), switches
        return self._waited_ns - before

    def open(self) -> None:
        if self._getrusage:
            self._getrusage(_RUSAGE_THREAD, self._opened)
            self._new_wait_ns(self._before)
        self._gc_ns = 0
        self._gc_generation = NULL

    def store(self, cells: memoryview, row: int, wall_ns: int, after_gap: bool) -> None:
        cells[row + AT.gc_ns] = self._gc_ns
        cells[row + AT.gc_generation] = self._gc_generation
        if not self._getrusage:
            return
        self._getrusage(_RUSAGE_THREAD, self._closed)
        before, after = self._before, self._after
        cells[row + AT.minor_faults] = after[_MINOR] - before[_MINOR]
        cells[row + AT.major_faults] = after[_MAJOR] - before[_MAJOR]
        if after_gap:  # opened ahead of the gap, so the scheduler's counts are the gap's
            return
        cells[row + AT.voluntary_switches] = voluntary = after[_VOLUNTARY] - before[_VOLUNTARY]
        cells[row + AT.involuntary_switches] = involuntary = after[_INVOLUNTARY] - before[_INVOLUNTARY]
        cells[row + AT.runqueue_ns] = waited = min(self._new_wait_ns(after), wall_ns)
        system = (after[_SYSTEM_S] - before[_SYSTEM_S]) * 10**9 + (
            after[_SYSTEM_US] - before[_SYSTEM_US]
        ) * 1000
        used = (
            (after[_USER_S] - before[_USER_S]) * 10**9 + (after[_USER_US] - before[_USER_US]) * 1000 + system
        )
        # These counters move at ticks and switches. A thread that was never switched out ran all the time,
        # unless they fall short by more than a tick: then a hypervisor had the CPU.
        if not voluntary and not involuntary and used + _LONGEST_TICK_NS >= wall_ns:
            used = wall_ns
        cells[row + AT.thread_cpu_ns] = used = min(used, wall_ns - max(waited, 0))
        cells[row + AT.system_cpu_ns] = min(system, used)

    def close(self) -> None:
        gc.callbacks.remove(self._on_collection)
        if self._schedstat is not None:
            os.close(self._schedstat)
