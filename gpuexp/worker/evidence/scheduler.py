"""What Linux's scheduler did to the process: waits for a CPU, and a container's quota."""

import os
import threading
import time
from pathlib import Path

from gpuexp.model.samples import Sample
from gpuexp.system import cgroup
from gpuexp.system.cgroup import failed_system_call
from gpuexp.system.descriptors import KeptFile
from gpuexp.system.host import usable_cpus
from gpuexp.worker.evidence.probe import MaybeBackend, Probe, Reading, Totals

_TASKS = "/proc/self/task"
# Each thread that is followed keeps a file open.
_MOST_THREADS = 256


def open_kernel_file(path: str | Path) -> KeptFile | None:
    with failed_system_call():
        return KeptFile(path)
    return None


def runqueue_ns(schedstat: KeptFile) -> int:
    return int(schedstat.read(128).split()[1])


class PoolWaits(Probe):
    """The run-queue waits of torch's pool. A call waits for its slowest thread."""

    columns = (Sample.pool_runqueue_ns,)

    def __init__(self, backend: MaybeBackend) -> None:
        super().__init__(backend)
        own = str(threading.get_native_id())
        self._seen = {own}
        self._threads: dict[str, tuple[KeptFile, int]] = {}
        self._available = Path(_TASKS, own, "schedstat").exists()

    def _follow(self, name: str) -> None:
        # A thread that Python started is no part of the pool, and the call may have nothing to do with it.
        if len(self._threads) >= _MOST_THREADS or any(
            str(each.native_id) == name for each in threading.enumerate()
        ):
            return
        if (file := open_kernel_file(f"{_TASKS}/{name}/schedstat")) is not None:
            self._threads[name] = (file, 0)

    def read(self) -> Reading:
        if not self._available:
            return None
        for name in os.listdir(_TASKS):  # noqa: PTH208 (a third of the cost of Path.iterdir)
            if name not in self._seen:
                self._seen.add(name)
                self._follow(name)
        longest = 0
        for name, (file, before) in list(self._threads.items()):
            with failed_system_call():
                now = runqueue_ns(file)
                self._threads[name], longest = (file, now), max(longest, now - before)
                continue
            self._threads.pop(name)[0].close()  # the thread has ended
        return [longest]

    def close(self) -> None:
        for file, _ in self._threads.values():
            file.close()


class Throttling(Totals):
    """The time stopped by a CPU quota. Of nested quotas, it takes the one that held the process back longest."""

    columns = (Sample.throttled_ns,)

    def __init__(self, backend: MaybeBackend) -> None:
        super().__init__(backend)
        files = {level: open_kernel_file(level.stat_file) for level in cgroup.cpu_limits().levels}
        self._stat_files = {level: file for level, file in files.items() if file is not None}
        self._cpus = len(usable_cpus())

    def totals(self) -> list[int] | None:
        counts = []
        with failed_system_call():
            counts = [
                each for file in self._stat_files.values() for each in cgroup.throttling(file.read(1024))
            ]
        return [time.process_time_ns(), time.thread_time_ns(), *counts] if counts else None

    def read(self) -> Reading:
        if not (changes := self.changes()):
            return None
        process_ns, thread_ns, *counts = changes
        # While this thread ran, this many ran in all.
        busy_cpus = min(self._cpus, process_ns / max(thread_ns, 1))
        levels = zip(self._stat_files, counts[::2], counts[1::2], strict=True)
        return [
            max(
                cgroup.stopped_ns(level, periods, summed_ns, busy_cpus)
                for level, periods, summed_ns in levels
            )
        ]

    def close(self) -> None:
        for file in self._stat_files.values():
            file.close()
