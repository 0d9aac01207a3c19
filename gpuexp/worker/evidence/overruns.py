"""Samples the Python stack of a timed call that takes much longer than usual.

A thread waits for a kernel timer, which the measuring thread keeps pushing ahead between calls. As long as no
call overruns, the timer never fires, and the thread never asks for the GIL.
"""

import contextlib
import gc
import threading
from collections import Counter
from time import perf_counter_ns
from types import CodeType
from typing import NamedTuple

from gpuexp.model.account import Stack
from gpuexp.system.timer import KernelTimer
from gpuexp.worker.evidence import waits
from gpuexp.worker.evidence.stacks import LATE_NS, Seen, StackSampler

# The timer is pushed ahead at most this often.
_PUSH_NS = 2_000_000
# A call overruns once it has taken half again its usual time, and this much more.
_PATIENCE_NS = 3_000_000
# Samples of a long stall get rarer, so that they stay a small part of it.
_SAMPLE_NS, _SAMPLE_SHARE = 4_000_000, 0.1


class _Sample(NamedTuple):
    # When it was due, which is within the call.
    time_ns: int
    # The time since the sample before, or since the timer was pushed.
    weight_ns: int
    seen: Seen
    is_late: bool = False


class Overruns:
    """Serves the thread that makes it. Where there is no kernel timer, it takes no samples."""

    def __init__(self, timed: CodeType) -> None:
        """Only what happens below a frame of `timed` is part of a call."""
        self._timed, self.samples = timed, list[_Sample]()
        # Whether to sample ordinary calls too. That disturbs them, so only a process that stores no times does it.
        self.samples_all = False
        self._pushed_ns = self._begun_ns = self._sampled_ns = self._due_ns = 0
        self._timer: KernelTimer | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._sampler, self._closing = StackSampler(self._thread), False
        with contextlib.suppress(OSError):
            self._timer = KernelTimer()
            self._thread.start()

    @property
    def is_due(self) -> bool:
        """Whether it is time for the next `push`."""
        return perf_counter_ns() - self._pushed_ns > _PUSH_NS

    def push(self, usual_ns: int, idle_ns: int = 0) -> None:
        """`idle_ns` pass before the call begins."""
        allowed_ns = usual_ns // 3 + 1 if self.samples_all else _PUSH_NS + usual_ns * 3 // 2 + _PATIENCE_NS
        self._set(idle_ns + allowed_ns)
        self._sampled_ns += idle_ns
        self._begun_ns += idle_ns

    def rest(self) -> None:
        if self._due_ns:
            self._set(0)

    def _set(self, delay_ns: int) -> None:
        # What this allocates must not set off a collection that was due inside the user's call.
        if collecting := gc.isenabled():
            gc.disable()
        now_ns = perf_counter_ns()
        busy = self._sampler.busy_thread(now_ns - self._sampled_ns)
        if busy and self._due_ns and now_ns - self._due_ns > LATE_NS:
            # The call has ended before the sampling thread got the GIL.
            self.samples.append(
                _Sample(self._due_ns, now_ns - self._sampled_ns, Seen(wait="gil", detail=busy))
            )
        self._begun_ns = self._sampled_ns = now_ns
        self._pushed_ns = now_ns if delay_ns and not self.samples_all else 0
        if self._timer:
            self._due_ns = delay_ns and now_ns + delay_ns
            self._timer.set(delay_ns)
        if collecting:
            gc.enable()

    def _run(self) -> None:
        assert self._timer
        while not self._closing:
            self._timer.wait()
            now_ns, due_ns = perf_counter_ns(), self._due_ns
            if (
                0 < due_ns <= now_ns
                and self._sample(now_ns, due_ns)
                and self._due_ns == due_ns
                and not self._closing
            ):
                delay_ns = max(_SAMPLE_NS, int(_SAMPLE_SHARE * (now_ns - self._begun_ns)))
                self._due_ns = perf_counter_ns() + delay_ns
                self._timer.set(delay_ns)

    def _sample(self, now_ns: int, due_ns: int) -> bool:
        """Returns whether a call was running."""
        weight_ns, samples = now_ns - self._sampled_ns, self.samples
        if not (taken := self._sampler.take(weight_ns, now_ns - due_ns, self._timed)):
            return False
        self._sampled_ns, seen, at = now_ns, taken[0], len(samples)
        # Asking for a file's name lets the call go on, and it may end, so the sample is kept first.
        samples.append(_Sample(due_ns, weight_ns, seen, now_ns - due_ns > LATE_NS))
        if not seen.wait and (file := waits.file_of_thread(self._sampler.task)):
            samples[at] = samples[at]._replace(seen=seen._replace(wait="io", detail=file))
        return True

    def stack(self, stage: str, seq: int, start_ns: int, stop_ns: int) -> Stack | None:
        """Sums up the samples of a call that ran between these readings of `perf_counter_ns`."""
        if not (samples := [each for each in self.samples if start_ns <= each.time_ns <= stop_ns]):
            return None
        weights_ns = Counter[Seen]()
        for each in samples:
            weights_ns[each.seen] += each.weight_ns
        wait = max(
            weights_ns, key=lambda seen: sum(ns for each, ns in weights_ns.items() if each.wait == seen.wait)
        ).wait
        top, *others = (seen for seen, _ in weights_ns.most_common() if seen.wait == wait)
        detail = next((each.detail for each in (top, *others) if each.detail), None)
        is_late = all(each.is_late for each in samples if each.seen[:2] == top[:2])
        return Stack(stage, seq, top.where, top.via, wait, detail, is_late)

    def forget(self) -> None:
        self.samples = []

    def close(self) -> None:
        if self._timer:
            self._closing = True
            self._timer.set(1)
            self._thread.join()
            self._timer.close()
