"""Times a call on the device alone.

The stream is made to wait on a flag in pinned memory. The host queues an event, the call and another event
behind that wait, and only then sets the flag, so no gap between launches falls between the events.
"""

from collections.abc import Callable
from ctypes import byref, c_float, c_uint32, c_uint64, c_void_p
from typing import Any

import torch

from gpuexp.system.driver import CONTEXT_EVENTS, FAILURES, library
from gpuexp.worker.backends.alarm import make_alarm

_PORTABLE_AND_MAPPED = 0x01 | 0x02  # CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_DEVICEMAP
# A spin ahead of the first event, during which the card can fetch the launches that follow.
_LEAD_IN_CYCLES = 20_000
_AT_LEAST = 0  # CU_STREAM_WAIT_VALUE_GEQ


class GateUnavailable(Exception):
    """The driver cannot hold a stream."""


class Gate:
    """Holds the current stream while a call is queued. The last call's times are its attributes."""

    def __init__(self, device_index: int) -> None:
        self._device_index = device_index
        self._host_flag, self._device_flag, self._context = c_void_p(), c_uint64(), c_void_p()
        self._start, self._stop, self._all_stop = c_void_p(), c_void_p(), c_void_p()
        self._milliseconds = c_float()
        try:
            self._cuda = cuda = library()
            cuda.cuCtxGetCurrent(byref(self._context))
            cuda.cuMemHostAlloc(byref(self._host_flag), 8, _PORTABLE_AND_MAPPED)
            cuda.cuMemHostGetDevicePointer_v2(byref(self._device_flag), self._host_flag, 0)
            for event in (self._start, self._stop, self._all_stop):
                cuda.cuEventCreate(byref(event), 0)
            self._flag = c_uint32.from_address(self._host_flag.value or 0)
            self._flag.value = 1
            cuda.cuStreamWaitValue32_v2(self.stream(), self._device_flag, 1, _AT_LEAST)
            cuda.cuCtxSynchronize()
        except FAILURES as error:
            raise GateUnavailable(f"the driver cannot gate a stream ({error})") from None
        self.sees_every_stream = all(hasattr(cuda, name) for name in CONTEXT_EVENTS)
        self._alarm = make_alarm(self._host_flag.value or 0)
        # The last call's time, or None if the gate had to be opened early.
        self.elapsed_ns: int | None = None
        # With `every_stream`: how long other streams went on after the closing event.
        self.overhang_ns = 0

    def stream(self) -> int:
        return torch._C._cuda_getCurrentRawStream(self._device_index)

    def run(
        self, call: Callable[[], Any], timeout_ns: int, *, every_stream: bool = False, lead_in: bool = False
    ) -> Any:
        cuda, stream = self._cuda, self.stream()
        every_stream = every_stream and self.sees_every_stream
        self._flag.value = 0
        try:
            self._alarm.arm(timeout_ns)
            cuda.cuStreamWaitValue32_v2(stream, self._device_flag, 1, _AT_LEAST)
            if lead_in:
                torch.cuda._sleep(_LEAD_IN_CYCLES)
            cuda.cuEventRecord(self._start, stream)
            if every_stream:
                cuda.cuCtxWaitEvent(self._context, self._start)
            value = call()
            cuda.cuEventRecord(self._stop, stream)
            if every_stream:
                cuda.cuCtxRecordEvent(self._context, self._all_stop)
        finally:
            # The flag itself says whether the gate held, so no race with the alarm can pass a wrong time.
            held = not self._flag.value
            self._flag.value = 1
            self._alarm.disarm()
            if not held:
                self._alarm.recover()
        cuda.cuCtxSynchronize()
        self.elapsed_ns = self._since_start(self._stop) if held else None
        self.overhang_ns = 0
        if every_stream and self.elapsed_ns is not None:
            self.overhang_ns = self._since_start(self._all_stop) - self.elapsed_ns
        return value

    def _since_start(self, event: c_void_p) -> int:
        self._cuda.cuEventElapsedTime(byref(self._milliseconds), self._start, event)
        return max(0, round(self._milliseconds.value * 1e6))

    def close(self) -> None:
        self._alarm.close()
        for event in (self._start, self._stop, self._all_stop):
            self._cuda.cuEventDestroy_v2(event)
        self._cuda.cuMemFreeHost(self._host_flag)
