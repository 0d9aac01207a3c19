"""A watchdog that opens the gate when the host is stuck behind it."""

import contextlib
import ctypes
import threading

from gpuexp.system.timer import KernelTimer


class KernelAlarm:
    """Needs no Python to fire, so it also frees a call that blocks while it holds the GIL.

    A thread sits in read() on a timerfd, with the gate's flag as the buffer. When the timer expires, the
    kernel writes the count of expiries there, and that opens the gate.
    """

    def __init__(self, flag_address: int) -> None:
        self._timer = KernelTimer()
        self._closing = False
        self._listening = threading.Event()
        self._thread = threading.Thread(target=self._listen, args=(flag_address,), daemon=True)
        self._thread.start()
        self.recover()

    def _listen(self, flag_address: int) -> None:
        while not self._closing:
            self._listening.set()
            self._timer.wait(flag_address)

    def arm(self, timeout_ns: int) -> None:
        self._timer.set(timeout_ns)

    def disarm(self) -> None:
        self._timer.set(0)

    def recover(self) -> None:
        """After firing, the thread needs the GIL once to get back into read()."""
        self._listening.wait(1)
        self._listening.clear()

    def close(self) -> None:
        self._closing = True
        self.arm(1)
        self._thread.join()
        self._timer.close()


class ThreadAlarm:
    """An alarm for systems without timerfd. torch releases the GIL when it blocks, so a Python timer can run."""

    def __init__(self, flag_address: int) -> None:
        self._flag = ctypes.c_uint32.from_address(flag_address)
        self._timer: threading.Timer | None = None

    def arm(self, timeout_ns: int) -> None:
        self._timer = threading.Timer(timeout_ns / 1e9, setattr, (self._flag, "value", 1))
        self._timer.start()

    def disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def recover(self) -> None:
        pass

    def close(self) -> None:
        self.disarm()


def make_alarm(flag_address: int) -> KernelAlarm | ThreadAlarm:
    with contextlib.suppress(OSError):
        return KernelAlarm(flag_address)
    return ThreadAlarm(flag_address)
