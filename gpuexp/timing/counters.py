"""Evidence that costs too much to read around every call. Each reading gives the change since the last."""

import contextlib
import gc
import os
import sys
import threading
import time
from pathlib import Path

from gpuexp.store.columns import NULL
from gpuexp.system import cgroup
from gpuexp.timing.devices import Device
from gpuexp.timing.recording import AT

_TASKS = "/proc/self/task"


def open_kernel_file(path: str | Path) -> int | None:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:
        return None


def runqueue_ns(schedstat: int) -> int:
    return int(os.pread(schedstat, 128, 0).split()[1])


class _OtherThreads:
    """The run-queue waits of torch's pool. A call waits for its slowest thread."""

    def __init__(self) -> None:
        own = str(threading.get_native_id())
        self._seen = {own}
        self._threads: dict[str, tuple[int, int]] = {}
        self._available = Path(_TASKS, own, "schedstat").exists()

    def _follow(self, name: str) -> None:
        # A thread that Python started is no part of the pool, and the call may have nothing to do with it.
        if len(self._threads) >= 256 or any(str(each.native_id) == name for each in threading.enumerate()):
            return
        if (file := open_kernel_file(f"{_TASKS}/{name}/schedstat")) is not None:
            self._threads[name] = (file, 0)

    def longest_wait_ns(self) -> int:
        if not self._available:
            return NULL
        for name in os.listdir(_TASKS):  # noqa: PTH208 (a third of the cost of Path.iterdir)
            if name not in self._seen:
                self._seen.add(name)
                self._follow(name)
        longest = 0
        for name, (file, before) in list(self._threads.items()):
            try:
                now = runqueue_ns(file)
            except (OSError, IndexError):  # the thread has ended
                os.close(self._threads.pop(name)[0])
                continue
            self._threads[name] = (file, now)
            longest = max(longest, now - before)
        return longest

    def close(self) -> None:
        for file, _ in self._threads.values():
            os.close(file)


def _compilations() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    return counters["stats"]["unique_graphs"] if counters else 0


class Counters:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._threads = _OtherThreads()
        files = map(open_kernel_file, cgroup.cpu_limits().stat_files)
        self._cpu_stats = [file for file in files if file is not None]
        self._throttled = [0] * len(self._cpu_stats)
        self._totals: dict[int, int] = {}
        self.read(None, 0)

    def read(self, cells: memoryview | None, row: int) -> None:
        """Stores the changes in a row, or with no cells only begins a new span."""
        # What a reading allocates must not set off a collection that was due inside the user's call.
        collecting = gc.isenabled()
        gc.disable()
        try:
            self._read(cells, row)
        finally:
            if collecting:
                gc.enable()

    def _read(self, cells: memoryview | None, row: int) -> None:
        if cells is not None:
            self.read_clocks(cells, row)
        totals = {
            AT.counters_span_ns: time.perf_counter_ns(),
            AT.process_cpu_ns: time.process_time_ns(),
            AT.compilations: _compilations(),
        }
        if counts := self._device.allocator_counts():
            totals[AT.device_mallocs], totals[AT.device_frees], totals[AT.allocator_retries] = counts
        if self._device.sync:
            totals[AT.context_inits] = int(self._device.is_started())
        throttled, pool_wait = self._throttled_ns(), self._threads.longest_wait_ns()
        if cells is not None:
            for column, total in totals.items():
                cells[row + column] = max(0, total - self._totals.get(column, 0))
            cells[row + AT.throttled_ns] = throttled
            cells[row + AT.pool_runqueue_ns] = pool_wait
        self._totals = totals

    def age_ns(self) -> int:
        return time.perf_counter_ns() - self._totals[AT.counters_span_ns]

    def read_clocks(self, cells: memoryview, row: int) -> None:
        if card := self._device.card():
            for column, value in enumerate(card.clocks(), AT.sm_clock_mhz):
                cells[row + column] = NULL if value is None else value

    def _throttled_ns(self) -> int:
        """Of nested limits, the one that held the process back longest."""
        before = self._throttled
        with contextlib.suppress(OSError):
            self._throttled = [cgroup.throttled_ns(os.pread(file, 1024, 0)) for file in self._cpu_stats]
            return max((now - then for now, then in zip(self._throttled, before, strict=True)), default=NULL)
        return NULL

    def close(self) -> None:
        self._threads.close()
        for file in self._cpu_stats:
            os.close(file)
