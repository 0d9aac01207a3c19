"""Watches a program under test: lets it warm up, pauses it between its turns, and ends it when it has given enough steps."""

import contextlib
import copy
import linecache
import math
import re
import statistics
import sys
from collections.abc import Callable
from typing import NoReturn

import torch

from gpuexp.model import journal
from gpuexp.model.tasks import Measure
from gpuexp.model.trial import steady_steps
from gpuexp.model.turns import Memory, Pace, Paused
from gpuexp.model.wire import Heartbeat
from gpuexp.system.clock import perf_counter_ns
from gpuexp.trial import cards
from gpuexp.trial.census import Census
from gpuexp.trial.observer import STEPS, Observer
from gpuexp.watching.counting import BY_NAME, BY_OPTIMIZER
from gpuexp.watching.schedule import FIRST_BORDER
from gpuexp.watching.session import Options, Watch
from gpuexp.worker.evidence.memory import MemoryWatch
from gpuexp.worker.pause import Pauses
from gpuexp.worker.places import users_frames

# The warm-up holds the fingerprint's steps and the traced ones. Slow steps get no more, and quick ones twice as many.
_WARM_UP_STEPS, _QUICK_WARM_UP_NS = 9, 200_000_000
# A turn has at least this many steps, and this much of the slowest side's time. Its first step starts cold.
_TURN_STEPS, _TURN_S = 3, 0.1
# A program that evaluates first gets this long to begin its training, if its code looks as if it trains.
_PATIENCE_S = 30
_TRAINS = re.compile(r"\.backward\(|\boptim\.|Trainer\(")
_UNTRAINED = (
    f"the program had not begun to train after {_PATIENCE_S} s, so the steps that were timed only evaluate. "
    "To time a loop that comes later, add step=FILE:LINE."
)


class Trial(Watch):
    """`end` is called once the steps are enough."""

    def __init__(
        self,
        name: str,
        options: Options,
        task: Measure,
        heartbeat: Heartbeat,
        pauses: Pauses | None,
        memory: Callable[[], Memory],
        end: Callable[[], NoReturn],
    ) -> None:
        super().__init__(name, options, Observer(Census() if task.is_watched else None, self._meet_training))
        self._task, self._cells, self._pauses, self._memory, self._end = (
            task,
            heartbeat.cells,
            pauses,
            memory,
            end,
        )
        self._rank_of_steps = 0
        # Of the warm-up, without the steps that tracing has slowed.
        self._lengths_ns: list[int] = []
        self._begun_ns = perf_counter_ns()
        # The steps at which the steady ones begin and end, and the length of a turn.
        self._steady: range | None = None
        # After the steady steps, a first process runs one more, to learn which operators take the memory.
        self.memory: MemoryWatch | None = None
        self.warning: str | None = None
        self._waiting_since_ns: int | None = None
        # As it was ahead of the first backward pass.
        self._first_observer: Observer | None = None

    def _start(self) -> None:
        self._recorder.steps.may_accumulate = False
        super()._start()

    @property
    def observer(self) -> Observer:
        assert isinstance(self._observer, Observer)
        return self._observer

    def _warm_up_steps(self) -> int:
        """A loader's workers have filled their queues during the start-up, and the loop has to use that lead up."""
        settings, observer = self._task.settings, self.observer
        if settings.warmup is not None:
            return settings.warmup + 1
        is_quick = sum(self._lengths_ns[-2:]) < _QUICK_WARM_UP_NS / _WARM_UP_STEPS
        steps = _WARM_UP_STEPS * (1 + is_quick) + min(
            2 * observer.prefetched, observer.epoch_batches or 10**9
        )
        return min(steps, max(settings.steps // 2, STEPS)) if settings.steps else steps

    def _meet_training(self) -> None:
        """The first backward pass shows that the steps so far were of something else, such as a first validation."""
        steps = self._recorder.steps
        steps.may_accumulate = True
        if steps.rank < BY_OPTIMIZER and steps.at_rank > 1 and not self.memory:
            steps.at_rank, self._first_observer = 1, copy.copy(self.observer)
            self.observer.begin()
            self._warm_up_anew()

    def _warm_up_anew(self) -> None:
        self._steady, self._lengths_ns, self.warning = None, [], None
        self._note_steady()

    def _note_steady(self) -> None:
        self._journal.note(steady_from_ns=self._recorder.since_ns + self._recorder.epoch_ns)

    def _may_train_later(self) -> bool:
        steps = self._recorder.steps
        if steps.rank >= BY_OPTIMIZER or self.observer.has_trained:
            return False
        if self._task.trains is not None:
            return self._task.trains
        if self._waiting_since_ns or steps.has_optimizer:
            return True
        files = {each.f_code.co_filename for each in users_frames(sys._getframe())}
        return any(_TRAINS.search(line) for each in files for line in linecache.getlines(each))

    def _waits_for_other_steps(self) -> bool:
        """Is asked once the warm-up is over. The steps go on counting, in case that the program ends first."""
        if not (self._recorder.steps.rank < BY_NAME if self.step_code else self._may_train_later()):
            return False
        if not self._waiting_since_ns:
            self._waiting_since_ns = perf_counter_ns()
            self._note_steady()
        patience_s = self._task.settings.timeout if self.step_code or self._task.trains else _PATIENCE_S
        if perf_counter_ns() - self._waiting_since_ns < patience_s * 1e9:
            return True
        self.warning = None if self.step_code else _UNTRAINED
        return False

    def _may_trace(self) -> bool:
        """A window opens at the third border that it is shown. By then the observer's own work has to be over."""
        is_open = self._windows and self._windows.is_open
        return bool(is_open or not self.observer.is_on or self._recorder.steps.ended > STEPS - FIRST_BORDER)

    def _between_steps(self) -> bool:
        steps = self._recorder.steps
        self._cells[Heartbeat.BEATS] += 1
        length_ns = perf_counter_ns() - self._begun_ns
        if self.memory:
            if self._steady and steps.ended <= self._steady.stop:
                return True
            self._end()
        if steps.rank >= BY_OPTIMIZER:
            self.observer.see_end_of_step()
        if steps.rank > self._rank_of_steps:  # what came before, such as a first validation, had other steps
            self._rank_of_steps = steps.rank
            if steps.rank == BY_NAME or not self.observer.is_on:
                self.observer.begin(by_last_loader=steps.rank == BY_NAME)
            self._warm_up_anew()
        self.observer.between_steps(steps.ended)
        is_traced = bool(self._windows and self._windows.is_open)
        if self._steady is None or is_traced or self._task.is_watched:
            super()._between_steps()
        if self._steady is None:
            self._lengths_ns += [length_ns] * (not is_traced)
            self._begun_ns = perf_counter_ns()
            is_warm = steps.ended >= self._warm_up_steps() and not (self._windows and self._windows.is_open)
            if is_warm and self._lengths_ns and not self._waits_for_other_steps():
                self._begin_steady_steps()
        elif steps.ended >= self._steady.stop:
            self._finish_steady_steps(self._steady.stop - self._steady.start)
        elif steps.ended in self._steady:
            self._cells[Heartbeat.PER_MILLE] = 300 + 700 * self._steady.index(steps.ended) // len(
                self._steady
            )
            if self._pauses:
                self._pause(Paused())
        return True

    def _finish_steady_steps(self, count: int) -> None:
        if self._task.known or self._task.is_watched or self._task.settings.trace == "off":
            self._end()
        self._pause_recording()
        self.memory = MemoryWatch(on_gpu=torch.cuda.is_initialized())
        self.memory.start()
        self._recorder.set_apart(journal.RESUMED)
        self._journal.note(steady_steps=count)

    def _pause_recording(self) -> None:
        self._recorder.set_apart(journal.PAUSED)
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            cards.synchronize()

    def _pause(self, paused: Paused) -> dict[int, Pace]:
        """The GPU first finishes this side's work. Its loader's workers are stopped with it, so they gain no lead."""
        self._pause_recording()
        paces = self._pauses.wait_for_turn(paused).paces if self._pauses else {}
        self._recorder.set_apart(journal.RESUMED)
        return paces

    def _begin_steady_steps(self) -> None:
        task, settings, first = self._task, self._task.settings, self._recorder.steps.ended
        (index,) = task.points
        # The first holds the start-up, and any other may be a slow one.
        lengths_ns = sorted(self._lengths_ns[1:][-_TURN_STEPS * 2 :] or self._lengths_ns)
        cost_s = statistics.mean(lengths_ns[:-1] or lengths_ns) / 1e9
        cost_s = self._pause(Paused({index: Pace(cost_s)}, self._memory())).get(index, Pace(cost_s)).cost_s
        count = settings.samples or steady_steps(cost_s, settings.budget, self.observer.epoch_batches)
        count = max(1, settings.steps - first, settings.steps // 2) if settings.steps else count
        turn = max(_TURN_STEPS, math.ceil(count / settings.rounds), round(_TURN_S / cost_s))
        self._steady = range(first, first + count, turn)
        self._note_steady()

    def close(self, error: type[BaseException] | None) -> None:
        """Ends the recording, and leaves the journal. Only the start of the next step shows that one is whole."""
        steps, first = self._recorder.steps, self._first_observer
        if first and not first.is_on and self.observer.is_on and steps.rank < BY_OPTIMIZER:
            # No training has followed that pass, so the steps ahead of it are the ones that count.
            self._observer, first.has_trained = first, False
        self._drops_last_step = steps.ended > 1
        with contextlib.suppress(RuntimeError):  # as after an error on the GPU
            if self.memory:
                self.memory.stop()
            self.observer.finish(self._recorder.steps.ended)
            self._recorder.set_apart(journal.PAUSED) if self._steady else None
            cards.synchronize()
        self.__exit__(error)

    def _answer(self) -> None:
        return
