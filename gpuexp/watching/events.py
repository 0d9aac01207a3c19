"""CUDA events at the segments' ends, read once they have passed. Nothing here synchronizes or starts CUDA."""

import time
from array import array
from collections import deque
from typing import Any

from gpuexp.model.machine import Gpu
from gpuexp.worker.evidence.counters import Counters

# A program that is further ahead of its device than this gets no more events until that has caught up.
_MOST_PENDING = 4096
# Once the program has ended, its last events get this long to pass.
_LAST_S, _POLL_S = 1, 0.005


class Cuda:
    """The little that is asked of torch."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._inner = torch, torch._C
        self._streams: dict[tuple[int, int], Any] = {}

    def stream(self) -> tuple[int, Any] | None:
        """The current card and its stream, if an event may be recorded there, and an earlier one be asked."""
        if not self._torch.cuda.is_initialized():
            return None
        # An event would make a context on a card that the program has not used.
        is_used = self._inner._cuda_hasPrimaryContext
        if is_used(card := self._inner._cuda_getDevice()):
            if self._inner._cuda_isCurrentStreamCapturing():
                return None
        # As with .to("cuda:1") and no set_device.
        elif (card := next(filter(is_used, range(self._inner._cuda_getDeviceCount())), None)) is None:
            return None
        if (key := (card, self._inner._cuda_getCurrentRawStream(card))) not in self._streams:
            self._streams[key] = self._torch.cuda.current_stream(card)
        return card, self._streams[key]

    def event(self) -> Any:
        return self._torch.cuda.Event(enable_timing=True)

    def open(self, card: int) -> tuple[Gpu, Counters | None]:
        from gpuexp.worker.backends import cuda
        from gpuexp.worker.evidence import device

        backend = cuda.Cuda(card)
        found = backend.card()
        probes = (device.CardClocks, device.Allocator, device.DeviceMemory)
        return found.completing(backend.gpu) if found else backend.gpu, Counters(backend, probes)


class Events:
    """The CUDA events that time a watched program's segments, on one card at a time."""

    def __init__(self, cuda: Cuda) -> None:
        self._cuda = cuda
        self.gpu: Gpu | None = None
        self.counters: Counters | None = None
        self.stamps = array("q")
        self._card: int | None = None
        self._pending = deque[tuple[int, Any]]()
        self._spare: list[Any] = []
        self._last: Any = None

    def stamp(self, segment: int) -> None:
        if not (found := self._cuda.stream()):
            return
        card, stream = found
        if card != self._card:
            self._card, self._last, self._spare = card, None, []
            self._pending.clear()
            if self.gpu is None:
                self.gpu, self.counters = self._cuda.open(card)
        if is_free := len(self._pending) < _MOST_PENDING:
            event = self._spare.pop() if self._spare else self._cuda.event()
            event.record(stream)
        self._collect()
        if is_free:
            self._pending.append((segment, event))

    def _collect(self) -> None:
        pending = self._pending
        while pending and pending[0][1].query():
            segment, event = pending.popleft()
            since_ns = round(self._last.elapsed_time(event) * 1e6) if self._last else -1
            # On another stream it may have come sooner than the one before, and says nothing of that one's work.
            if self._last and since_ns < 0:
                self.stamps.extend((segment, 0))
                self._spare.append(event)
                continue
            self.stamps.extend((segment, since_ns))
            if self._last:
                self._spare.append(self._last)
            self._last = event

    def finish(self) -> bool:
        """Returns whether the device has got to the end."""
        until = time.monotonic() + _LAST_S
        while self._pending and self._cuda.stream() and time.monotonic() < until:
            time.sleep(_POLL_S)
            self._collect()
        return not self._pending
