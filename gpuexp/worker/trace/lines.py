"""Follows the calling thread through the user's lines and through libraries, and notes when it moves on."""

import sys
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from gpuexp.model.account import Place
from gpuexp.worker.backends.backend import Call
from gpuexp.worker.places import Owner, file_of, place

# Following a line takes many times as long as running it. After this many, the rest of a call has no line.
_MOST_MOVES = 200_000

_Line = tuple[CodeType, int]


class LineLog:
    """Follows one call. `on_move` is called at each move."""

    def __init__(self, on_move: Call) -> None:
        self._on_move = on_move
        self._moves: list[tuple[int, _Line | None, CodeType | None]] = []
        self._stack: list[tuple[_Line | None, CodeType | None]] = [(None, None)]
        self.start_ns = self.stop_ns = 0
        self._is_importing = False

    def follow(self, call: Call) -> Any:
        if dynamo := sys.modules.get("torch._dynamo.eval_frame"):  # or it would compile the callbacks
            for function in (self._enter, self._step, self._import, self._on_move):
                dynamo.skip_code(function.__code__)
        previous = sys.gettrace()
        sys.settrace(self._enter)
        self.start_ns = perf_counter_ns()
        try:
            return call()
        finally:
            self.stop_ns = perf_counter_ns()
            sys.settrace(previous)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._is_importing:
            return None
        if frame.f_code.co_name == "_find_and_load":  # an import can run millions of lines, and counts as one
            self._is_importing = True
            return self._import
        owner = file_of(frame.f_code.co_filename)[0]
        if owner is Owner.NOBODY or (owner is Owner.PYTHON and self._stack[-1][1]):
            return None
        if owner is Owner.USER:
            self._stack.append(((frame.f_code, frame.f_lineno), None))
        else:
            frame.f_trace_lines = False
            self._stack.append((self._stack[-1][0], frame.f_code))
        return self._step(frame, event, argument)

    def _import(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._is_importing = event != "return"
        return self._import

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            self._stack[-1] = (frame.f_code, frame.f_lineno), None
        elif event == "return" and len(self._stack) > 1:
            self._stack.pop()
        self._on_move()
        if len(self._moves) >= _MOST_MOVES:
            self._stack[-1] = None, None
            sys.settrace(None)
        self._moves.append((perf_counter_ns(), *self._stack[-1]))
        return self._step

    def moves(self) -> list[tuple[int, Place]]:
        """Each change of line, timed from the call's start. Entering and leaving count as the user's first and last line."""
        places: dict[tuple[_Line | None, CodeType | None], Place] = {}
        found = []
        for time_ns, line, library in self._moves:
            if (line, library) not in places:
                places[line, library] = place(line, library)
            found.append((time_ns, places[line, library]))
        if len(found) < _MOST_MOVES and found and found[-1][1] == Place():
            found.pop()
        return [(self.start_ns, found[0][1] if found else Place()), *found[1:]]
