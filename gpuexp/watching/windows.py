"""Traces a few of a program's steps, with their lines, operators and kernels, and writes them beside the journal."""

import contextlib
import functools
import os
import sys
import threading
from array import array
from collections.abc import Callable

import torch

from gpuexp.model.journal import MOVES_ENDING, TRACE_ENDING
from gpuexp.model.program import Window
from gpuexp.model.records import to_json
from gpuexp.system import collector
from gpuexp.system.clock import perf_counter_ns
from gpuexp.watching.background import Journal
from gpuexp.watching.counting import BY_MODULE, BY_TIMER
from gpuexp.watching.events import Cuda
from gpuexp.watching.profiling import Profiler
from gpuexp.watching.recorder import Recorder
from gpuexp.watching.schedule import Schedule
from gpuexp.worker.trace import profiler
from gpuexp.worker.trace.lines import LineLog
from gpuexp.worker.trace.modules import Modules

_MOST_MOVES = 600_000
# Writing a trace can take a second. It waits for the program's end, or until that is a small part of the run.
_WRITTEN_AFTER_NS = 30_000_000_000


class Windows:
    def __init__(
        self,
        recorder: Recorder,
        journal: Journal,
        trained: dict[int, set[int]],
        undo: contextlib.ExitStack,
        *,
        has_ranks: bool,
    ) -> None:
        """`trained` has the ids of each optimizer's parameters."""
        self._recorder, self._file, self._note, self._trained = recorder, journal.path, journal.note, trained
        self._schedule, self._thread = Schedule(only_once=has_ranks), recorder.ident
        self._profiler = Profiler(Cuda(torch), self._make_way, undo)
        self._modules = Modules()
        self._lines: LineLog | None = None
        # That of a window which ended inside a step, where its frames cannot be released.
        self._cut: LineLog | None = None
        self._unwritten: Callable[[], None] | None = None
        self._number = self._start_ns = self._stop_ns = self._anchor_ns = self._moves = 0
        self._is_final = self._was_far_ahead = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_in_child)

    @property
    def is_open(self) -> bool:
        return self._lines is not None

    def between_steps(self) -> bool:
        """Opens or closes a window if that is due. Returns whether it must be called at the next step too."""
        recorder, schedule, lines = self._recorder, self._schedule, self._lines
        step, rank = recorder.steps.count, recorder.steps.rank
        if self._cut:
            self._cut.release(sys._getframe())
            self._cut = None
        if lines:
            moves, self._moves = lines.count - self._moves, lines.count
            if lines.stop_ns or schedule.closes(step, recorder.since_ns, moves):
                self.close()
                lines.release(sys._getframe())
            return True
        if self._unwritten and recorder.since_ns > self._stop_ns + _WRITTEN_AFTER_NS:
            self._interrupt()
            self.write()
            self._resume()
            return True
        if self._profiler.obstacle:
            if not self._is_final:
                self._note(untraced=self._profiler.obstacle)
            self._is_final = True
            return False
        context = rank, recorder.steps_timer() * (rank <= BY_MODULE), torch.cuda.is_initialized()
        has_waited, self._was_far_ahead = (
            self._was_far_ahead,
            bool(recorder.events and recorder.events.is_far_behind),
        )
        timed_ns = recorder.timed_ns if rank == BY_TIMER else None
        if schedule.opens(step, recorder.since_ns, context, timed_ns=timed_ns, has_waited=has_waited):
            self._open()
        return schedule.is_eager

    def _open(self) -> None:
        if sys.gettrace():
            self._profiler.obstacle = "a debugger or a coverage tool follows the program's lines"
        elif not self._profiler.can_switch():
            self._schedule.closed(self._recorder.steps.count, is_final=False)
        else:
            self._moves, self._is_final = 0, False
            self._interrupt()
            self.write()
            self._lines = lines = LineLog(self._count_move, self._modules, self.cut_short, _MOST_MOVES)
            try:
                self._profiler.start()
                self._anchor_ns = profiler.anchor(0)
                self._schedule.resume(self._recorder.steps.count, perf_counter_ns())
                lines.start(sys._getframe())
            finally:
                if not lines.start_ns:  # as when a signal's handler has raised
                    self.close()

    def _count_move(self) -> None:
        if self._lines and self._lines.count == _MOST_MOVES - 1:
            self._is_final = True
            self._note(untraced=f"a step runs over {_MOST_MOVES:,} lines and functions")
            self.cut_short()

    def _make_way(self) -> None:
        self.cut_short()
        if threading.get_ident() == self._thread:
            self._recorder.guarded(self.write)

    def cut_short(self) -> None:
        """Ends a window in the middle of a step."""
        if self._lines and threading.get_ident() == self._thread:
            self._cut = self._lines
            self._recorder.guarded(self.close)

    def close(self) -> None:
        """Where the profiler cannot be stopped now, it is stopped after the next step."""
        if not (lines := self._lines):
            return
        lines.stop()
        if not self._profiler.can_switch():
            return
        self._schedule.closed(self._recorder.steps.count, is_final=self._is_final)
        self._is_final = False
        try:
            if torch.autograd._profiler_enabled():
                anchors_ns, save = [self._anchor_ns, profiler.anchor(0)], self._profiler.stop()
                if lines.start_ns:
                    self._unwritten = functools.partial(self._write, save, lines, anchors_ns, self._start_ns)
        finally:
            if not torch.autograd._profiler_enabled():
                self._lines = None
                self._resume()

    def _interrupt(self) -> None:
        self._start_ns = perf_counter_ns()
        self._note(tracing_from=[self._start_ns + self._recorder.epoch_ns])

    def _resume(self) -> None:
        self._stop_ns = perf_counter_ns()
        self._note(tracing_until=[self._stop_ns + self._recorder.epoch_ns])
        self._schedule.resume(self._recorder.steps.count, self._stop_ns)

    def write(self) -> None:
        """Writes the last window, if that is still to be done."""
        unwritten, self._unwritten = self._unwritten, None
        if unwritten:
            with collector.paused():
                unwritten()

    def _write(
        self, save: Callable[[str], None], lines: LineLog, anchors_ns: list[int], start_ns: int
    ) -> None:
        self._number, epoch_ns = self._number + 1, self._recorder.epoch_ns
        stem = f"{self._file.stem}-{self._number}"
        save(str(self._file.with_name(stem + TRACE_ENDING)))
        numbers, moves = dict[tuple[str | None, ...], int](), array("q")
        for time_ns, place in lines.moves():
            moves.extend((time_ns + epoch_ns, numbers.setdefault((*place[:2], place.module), len(numbers))))
        self._file.with_name(stem + MOVES_ENDING).write_bytes(moves)
        times_ns = [each + epoch_ns for each in (start_ns, lines.start_ns, lines.stop_ns, *anchors_ns)]
        window = Window(stem, times_ns[0], times_ns[1], times_ns[2], times_ns[3:], list(map(list, numbers)))
        trained = set[int]().union(*self._trained.values())
        self._note(windows=[to_json(window)], untrained=self._modules.untrained(trained) if trained else [])

    def _leave_in_child(self) -> None:
        if self._lines:
            self._lines.stop()
            self._lines = None
            self._profiler.leave_in_child()
