"""One recording, from its start to its answer. This is also what `gpuexp.watch` gives."""

import builtins
import contextlib
import functools
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from gpuexp.model import journal, privacy
from gpuexp.model.errors import BadInput
from gpuexp.model.journal import FLAG, Flag, Part
from gpuexp.model.machine import Software
from gpuexp.model.program import TIMER, Switch
from gpuexp.model.records import to_json
from gpuexp.model.version import FORMAT_VERSION, VERSION
from gpuexp.system import host
from gpuexp.system.signals import raised_by_handler
from gpuexp.watching import clocks, folder, hooks, importing, named
from gpuexp.watching.background import Background, Journal
from gpuexp.watching.events import Cuda, Events
from gpuexp.watching.recorder import Recorder, skip_in_compiler
from gpuexp.watching.sources import Sources
from gpuexp.watching.switches import Switches
from gpuexp.watching.terminal import Terminal
from gpuexp.worker.places import code_folders

if TYPE_CHECKING:
    from gpuexp.watching.windows import Windows

T = TypeVar("T")
_MOST_REGIONS = 32
# The switches are read at this border between steps, by when a library such as Lightning has set its own.
_SWITCHES_STEP = 2
# Finds this gpuexp even where it is not installed, and nothing of the user's in its place.
_FINISH = "import sys; sys.path[0] = sys.argv.pop(1); import gpuexp; del sys.path[0]\n"
_FINISH += "from gpuexp.cli import watch; watch.finish()"


@dataclass(frozen=True)
class Options:
    """The keys of `gpuexp watch`."""

    out: str | None = None
    label: str | None = None
    step: str = "auto"
    trace: str = "auto"
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.trace not in ("auto", "off"):
            raise BadInput(f"trace: '{str(self.trace)[:80]}' is neither auto nor off.")


def _is_recursive(frame: FrameType) -> bool:
    outer = frame.f_back
    while outer and outer.f_code is not frame.f_code:
        outer = outer.f_back
    return outer is not None


class Watch:
    """A context manager. It watches the thread that enters it."""

    # Whether the step that is under way at the end is left out.
    _drops_last_step = False
    _active: "Watch | None" = None
    path: Path
    _recorder: Recorder
    _terminal: Terminal

    def __init__(self, name: str, options: Options, observer: hooks.Observer | None = None) -> None:
        """A program under test has an observer. Its timers are not recorded."""
        self._name, self._options, self._observer = name, options, observer
        self.step_code = None if options.step == "auto" else named.Step.parse(options.step)
        self._rank, self._undo = folder.Rank.from_environment(), contextlib.ExitStack()
        self._regions: dict[str, int] = {}
        self._is_outer = self._has_noted_gpu = False
        self._is_tracing: Callable[[], bool] = lambda: False
        self._fault: str | None = None
        self._windows: Windows | None = None
        self._noted_switches: dict[str, Switch] = {}
        self._sources = Sources()

    def __enter__(self) -> "Watch":
        if outer := Watch._active:
            outer._terminal.say(f"this program is being watched already, so all goes to {outer.path}.")
            return outer
        self._shown = folder.claim(self._name, self._options.out, self._rank)
        self.path, self._folder, self._pid = self._shown.absolute(), Path.cwd(), os.getpid()
        self._thread = threading.get_ident()
        self._environment, self._terminal = dict(os.environ), Terminal()
        self._journal = Journal(journal.file_of(self.path, self._rank.number))
        self._recorder = Recorder(self._stop_for, lambda: self._journal.write(self._recorder))
        self._switches = Switches(lambda: self._recorder.steps.count > 0, self._undo)
        self._recorder.between_steps = self._between_steps
        self._background: Background | None = None
        Watch._active, self._is_outer = self, True
        self._guarded(self._start)
        return self

    def _start(self) -> None:
        self._journal.note(
            format=FORMAT_VERSION,
            columns=journal.COLUMNS,
            name=self._name,
            label=self._options.label,
            step=self._options.step,
            trace=self._options.trace,
            most_steps=self._options.steps,
            ranks=self._rank.of,
            host=to_json(host.describe()),
            environment=privacy.recorded_environment(),
        )
        self._note_software()
        code_folders()  # now, and not from the other thread in the middle of an import
        # Files keep their names wherever the program moves to, as a Hydra application does.
        privacy.ASIDE[prefix := f"{self._folder}{os.sep}"] = ""
        self._undo.callback(privacy.ASIDE.pop, prefix)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._recorder.stop)
            os.register_at_fork(after_in_child=self._terminal.close)
        if self.step_code:
            setattr(builtins, named.CALLED, self._named_step())
            self.step_code.watch_imports(self._undo)
        self._clocks = clocks.Clocks(self._recorder, self._journal.note)
        if not self._observer:
            self._clocks.install(self._undo)
        importing.after_import("torch", functools.partial(self._guarded, self._meet_torch), self._undo)
        self._background = Background(self._recorder, self._journal, self._note_changes, self._stop_for)

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            if raised_by_handler(error):
                raise
            self._stop_for(error)

    def _stop_for(self, error: Exception) -> None:
        self._recorder.stop()
        if self._windows and threading.get_ident() == self._thread:
            with contextlib.suppress(Exception):
                self._windows.close()
        if not self._fault:
            self._fault = (
                error.strerror
                if isinstance(error, OSError) and error.strerror
                else f"{type(error).__name__}: {error}"
            )
            self._terminal.say(f"the recording has stopped ({self._fault}). The program goes on.")

    def _meet_torch(self) -> None:
        torch = sys.modules["torch"]
        self._is_tracing = torch.compiler.is_dynamo_compiling
        self._recorder.events = Events(cuda := Cuda(torch))
        cuda.prepare()
        self._switches.meet(torch)
        trained: dict[int, set[int]] = {}
        if self._options.trace == "auto":
            from gpuexp.watching.windows import Windows

            self._windows = Windows(
                self._recorder, self._journal, trained, self._undo, has_ranks=self._rank.of > 1
            )
            self._clocks.on_new_timer = self._windows.cut_short
        ours: list[Callable[..., Any]] = [
            *hooks.install(torch, self._recorder, self._switches, trained, self._observer, self._undo),
            *self._switches.wrappers,
            clocks.READ,
            self._clocks.meet(torch, self._undo),
            self._named_step(),
            _is_recursive,
            self.step,
            _Region.__enter__,
            _Region.__exit__,
            self.region,
        ]
        skip = functools.partial(skip_in_compiler, self._recorder, *ours)
        importing.after_import("torch._dynamo.eval_frame", functools.partial(self._guarded, skip), self._undo)
        self._note_software()

    def _note_software(self) -> None:
        torch, numpy = (
            str(getattr(sys.modules.get(name), "__version__", "none")) for name in ("torch", "numpy")
        )
        cuda = sys.modules["torch"].version.cuda if torch != "none" else None
        self._journal.note(
            software=to_json(Software(VERSION, platform.python_version(), torch, numpy, cuda, None, []))
        )

    def _between_steps(self) -> bool:
        """Returns whether it must be called at the next step too."""
        steps, most = self._recorder.steps, self._options.steps
        if most and steps.ended >= most:
            raise SystemExit
        if steps.at_rank == _SWITCHES_STEP:
            self._switches.look()
        is_eager = bool(self._windows and self._may_trace() and self._windows.between_steps())
        return is_eager or bool(most) or steps.at_rank < _SWITCHES_STEP

    def _may_trace(self) -> bool:
        return True

    def _note_changes(self) -> None:
        if not self._has_noted_gpu and (events := self._recorder.events) and events.gpu:
            self._has_noted_gpu = True
            self._journal.note(gpu=to_json(events.gpu))
        if (switches := dict(self._switches.in_force)) != self._noted_switches:
            self._noted_switches = switches
            self._journal.note(switches=to_json(switches))
        if self._sources.add_new(self.path):
            self._journal.note(sources=to_json(self._sources.found))

    def _is_ours(self) -> bool:
        return threading.get_ident() == self._recorder.ident

    def _part_of(self, name: str) -> int:
        if name not in self._regions:
            if name in ("", "total") or not isinstance(name, str) or name.startswith(TIMER):
                raise BadInput(f"a region needs a name of its own, and {name!r} is none.")
            if len(self._regions) >= _MOST_REGIONS:
                self._stop_for(BadInput(f"there are over {_MOST_REGIONS} names of regions"))
                return Part.OTHER
            self._regions[name] = len(Part) + len(self._regions)
            self._guarded(lambda: self._journal.note(regions=[name]))
        return self._regions[name]

    def _named_step(self) -> Callable[[int], None]:
        """What the user's code calls. A function's own time is a part, under its name."""
        recorder, is_open = self._recorder, False
        function = self.step_code and self.step_code.function
        inside = self._part_of(function.rpartition(".")[2] + "()") if function else int(Part.OTHER)

        def called(flag: int) -> None:
            nonlocal is_open
            if self._is_tracing() or threading.get_ident() != recorder.ident:
                return
            # Its start was compiled, or it has called itself. After an exception it is open, and starts anew.
            if function and (_is_recursive(sys._getframe(1)) if is_open else flag != Flag.OPENED):
                return
            is_open = flag == Flag.OPENED
            if not recorder.is_busy:
                recorder.base = inside if flag == Flag.OPENED else int(Part.OTHER)
            recorder.mark(recorder.part if recorder.is_busy else recorder.base, 0, flag)

        return called

    def step(self) -> None:
        """Begins a step. It lasts until the next one, or until the end of the watch."""
        if not self._is_tracing() and threading.get_ident() == self._recorder.ident:
            self._recorder.mark(self._recorder.part, 0, Flag.OPENED)

    def steps(self, items: Iterable[T]) -> Iterator[T]:
        """Each item is a step, and the time to get it is that step's `data`."""
        recorder, iterator = self._recorder, None
        if not self._is_ours():
            yield from items
            return
        try:
            while True:
                was_busy, around = recorder.is_busy, recorder.part
                try:
                    recorder.is_busy = True
                    recorder.mark(Part.FETCH, 0, Flag.OPENED)
                    item = next(iterator := iter(items) if iterator is None else iterator)
                except StopIteration:
                    recorder.relabel(FLAG, Flag.CLOSED)
                    return
                finally:
                    recorder.is_busy = was_busy
                    recorder.mark(around)
                yield item
                del item
        finally:
            if self._is_ours():
                recorder.mark(recorder.part, 0, Flag.CLOSED)

    def region(self, name: str) -> "_Region":
        """A part of a step, under a name of your own. All that runs inside counts as that part."""
        return _Region(self, name)

    def __exit__(self, kind: type[BaseException] | None = None, *more: object) -> None:
        if not self._is_outer or os.getpid() != self._pid:
            return
        self._is_outer, Watch._active, recorder = False, None, self._recorder
        recorder.between_steps = lambda: False
        recorder.mark(Part.OTHER)
        recorder.stop()
        with contextlib.suppress(Exception):
            if self._windows:
                self._windows.close()
                self._windows.write()
            if recorder.steps.at_rank < _SWITCHES_STEP:
                self._switches.look()
        if self._background:
            self._background.join()
        is_drained = False
        with contextlib.suppress(Exception):  # as after an error on the device
            is_drained = not recorder.events or recorder.events.finish()
        has_failed = kind is not None and kind is not SystemExit
        with contextlib.suppress(Exception):
            self._note_changes()
            self._journal.write(recorder)
            self._journal.note(
                ended=True,
                is_drained=is_drained,
                was_cut_short=has_failed or bool(self._fault) or self._drops_last_step,
                fault=self._fault,
                exception=kind.__name__ if kind and has_failed else None,
            )
        self._undo.close()
        recorder.close()
        self._journal.close()
        if folder.is_last_to_end(self.path, self._rank):
            self._answer()
        elif has_failed or (begun := folder.ranks_begun(self.path)) < self._rank.of:
            why = "" if has_failed else f"only {begun} of {self._rank.of} ranks have started. "
            self._terminal.say(f"{why}To see what has been recorded, run: gpuexp show {self._shown}")
        self._terminal.close()

    def _answer(self) -> None:
        """Prints the answer from another process, so that the program's own imports stay as they are."""
        command = [sys.executable, "-c", _FINISH, str(Path(__file__).parents[2]), str(self._shown)]
        with contextlib.suppress(OSError, ValueError, KeyboardInterrupt):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
        output = self._terminal.descriptor() or subprocess.DEVNULL
        with contextlib.suppress(OSError, KeyboardInterrupt):
            subprocess.run(
                command,
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )


class _Region:
    def __init__(self, watch: Watch, name: str) -> None:
        self._watch, self._name = watch, name
        self._around: tuple[int, bool] | None = None

    def __enter__(self) -> None:
        watch = self._watch
        if not watch._is_tracing() and threading.get_ident() == watch._recorder.ident:
            recorder, part = watch._recorder, watch._part_of(self._name)
            around = recorder.part, recorder.is_busy
            recorder.mark(part)
            self._around, recorder.is_busy = around, True

    def __exit__(self, *error: object) -> None:
        if self._around:
            part, self._watch._recorder.is_busy = self._around
            self._around = None
            self._watch._recorder.mark(part)


def watch(
    out: str | os.PathLike[str] | None = None, *, label: str | None = None, trace: str = "auto"
) -> Watch:
    """Records the steps of the loop inside a `with` block, and prints the answer at its end."""
    main: Any = sys.modules.get("__main__")
    name = Path(getattr(main, "__file__", None) or "watch").stem
    return Watch(name, Options(os.fspath(out) if out else None, label, trace=trace))
