"""One process of a program under test: its sandbox, its seeds, its run, and the reply that the parent gets."""

import contextlib
import errno
import functools
import os
import random
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from gpuexp.model import journal
from gpuexp.model.errors import BadInput, Unsupported
from gpuexp.model.outcome import Outcome
from gpuexp.model.point import Point
from gpuexp.model.privacy import anonymous
from gpuexp.model.processes import Checkout, Enter
from gpuexp.model.reasons import Reason
from gpuexp.model.sources import Source, digest_of
from gpuexp.model.tasks import Measure, Measured
from gpuexp.model.trial import ONE_RANK, Command, TrialFacts, View
from gpuexp.model.turns import Memory
from gpuexp.model.wire import Heartbeat
from gpuexp.system import host, sandbox
from gpuexp.trial.cards import Peaks
from gpuexp.trial.turns import Trial
from gpuexp.watching import program
from gpuexp.watching.session import Options
from gpuexp.worker import imports, provenance
from gpuexp.worker.pause import Pauses
from gpuexp.worker.places import USERS_FILES, Owner, file_of
from gpuexp.worker.subject import failures, process_state

# A trial must leave no runs at a tracking service.
_OFFLINE = {
    "WANDB_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
}
_LONGEST_ERROR = 300
_DENIED = re.compile(r"Read-only file system|Permission denied|File .* cannot be opened|open file failed")


class _SeveralRanks(BaseException):
    """No Exception, so that the program does not catch it."""


def _refuse_ranks() -> None:
    def refused(original: Callable[..., Any], is_several: Callable[..., bool]) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_several(*args, **kwargs):
                raise _SeveralRanks
            return original(*args, **kwargs)

        return wrapper

    def has_ranks(
        backend: Any = None, method: Any = None, timeout: Any = None, world_size: int = -1, **_: Any
    ) -> bool:
        return max(world_size, int(os.environ.get("WORLD_SIZE") or 1)) > 1

    def spawns(function: Any, args: Any = (), nprocs: int = 1, *more: Any, **_: Any) -> bool:
        return nprocs > 1

    if torch.distributed.is_available():
        torch.distributed.init_process_group = refused(torch.distributed.init_process_group, has_ranks)
    for name in ("spawn", "start_processes"):
        setattr(torch.multiprocessing, name, refused(getattr(torch.multiprocessing, name), spawns))


def _seed(seed: int) -> None:
    """Also for NumPy's generators that are made without one."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    make, seeds = np.random.default_rng, np.random.SeedSequence(seed)
    np.random.default_rng = lambda seed=None: make(seeds.spawn(1)[0] if seed is None else seed)


def _show_only(device: str) -> None:
    """A program picks its device itself, so the point's is made the only one, or the first."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif index := int(device.partition(":")[2] or 0):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)


def _prepare(point: Point, view: View, seed: int) -> Path:
    """Returns where the project's files are."""
    root = sandbox.enter(view)
    if str(root) != view.root:  # an installed project would still come from the real one
        names = frozenset(each.relative_to(root).as_posix() for each in root.rglob("*.py"))
        imports.enter(Enter((), Checkout(view.root, str(root), names, names)))
    os.environ.update(_OFFLINE, MLFLOW_TRACKING_URI=Path(tempfile.mkdtemp()).as_uri())
    _show_only(point.device)
    _refuse_ranks()
    _seed(seed)
    process_state.apply(point)
    sys.path.insert(0, "")  # the program's own folder takes this place
    return root


def _memory(peaks: Peaks) -> Memory:
    if not torch.cuda.is_initialized():
        return Memory(host.peak_bytes())
    return Memory(host.peak_bytes(), peaks.total("reserved_bytes") or 0, torch.cuda.mem_get_info()[0])


def _overridden(point: Point) -> str | None:
    """Names an axis that the program has undone."""
    found = process_state.found()
    names = {"threads": "threads", "flags.tf32": "tf32_matmul"} | {
        f"flags.{each}": each for each in ("cudnn_benchmark", "deterministic")
    }
    undone = (
        axis
        for axis, name in names.items()
        if point.values.get(axis) not in (None, found[name]) and axis not in point.implied
    )
    return next((f"the program sets {axis} itself, so that axis has no effect." for axis in undone), None)


def _written_path(error: BaseException) -> str | None:
    """Native writers, such as torch.save, leave the path out of their error. Their Python caller has it."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        own = (frame.f_locals.get(name) for name in frame.f_code.co_varnames[: frame.f_code.co_argcount])
        if path := next(
            (str(each) for each in own if isinstance(each, str | Path) and os.sep in str(each)), None
        ):
            return anonymous(path)[:200]
    return None


def _failure(error: BaseException) -> Reason | None:
    if isinstance(error, SystemExit):
        return (
            Reason("error", f"the program exited with {anonymous(str(error.code))[:300]}")
            if error.code
            else None
        )
    if isinstance(error, _SeveralRanks):
        return Reason("unsupported", ONE_RANK)
    own = [
        each for each in traceback.extract_tb(error.__traceback__) if file_of(each.filename)[0] is Owner.USER
    ]
    at = f" at {file_of(own[-1].filename)[1]}:{own[-1].lineno}" if own else ""
    lines = "".join(traceback.format_exception_only(error)).strip().splitlines()
    # A loader's worker passes its whole traceback on as the message.
    text = anonymous(lines[-1 if "Original Traceback" in str(error) or isinstance(error, SyntaxError) else 0])
    text = text[:_LONGEST_ERROR] + "…" * (len(text) > _LONGEST_ERROR)
    if failures.is_out_of_memory(error):
        return Reason("out_of_memory", f"the program ran out of memory{at}")
    if getattr(error, "errno", None) == errno.EROFS or _DENIED.search(str(error)):
        text += f" ({path})" if (path := _written_path(error)) and path not in text else ""
        advice = "If it may really write there, add writable=FOLDER"
        return Reason(
            "blocked_write", f"the program made a write that could not be diverted{at}: {text}. {advice}"
        )
    return Reason("error", f"the program failed{at}: {text}")


def measure(task: Measure, heartbeat: Heartbeat, exchange: Callable[[Any], Any]) -> NoReturn:
    """Sends the reply from wherever the program is, which then gets no chance to save or clean up."""
    ((index, point),), view, settings = task.points.items(), task.view, task.settings
    assert view and point.program
    heartbeat.cells[Heartbeat.POINT], command = index, Command.parse(point.program)
    try:
        root = _prepare(point, view, settings.seed)
    except (Unsupported, OSError) as error:
        exchange(
            Measured(
                {index: Outcome("failed", Reason("error", anonymous(f"it could not be set up: {error}")))}
            )
        )
        os._exit(0)
    start_bytes, peaks, folder = host.peak_bytes(), Peaks(), Path(tempfile.mkdtemp())

    def reply(error: BaseException | None = None, *, has_ended: bool = False) -> NoReturn:
        reason = _failure(error) if error and not trial.memory else None
        trial.close(type(error) if error and reason else None)
        observer, uses_gpu = trial.observer, torch.cuda.is_initialized()
        facts = TrialFacts(
            peaks.total("allocated_bytes") if uses_gpu else host.peak_bytes() - start_bytes,
            epoch_batches=observer.epoch_batches,
            has_ended=has_ended,
            has_trained=observer.has_trained,
            fingerprint=observer.fingerprint if task.process < 2 or not task.known else None,
        )
        facts.items, facts.items_from = observer.items()
        if observer.census:
            observer.census.complete(facts)
        outcome = Outcome("failed" if reason else "ok", reason, trial=facts)
        if trial.memory:
            outcome.peak_by_operator = trial.memory.by_operator
        outcome.warning = None if reason else _overridden(point) or trial.warning
        measured = Measured({index: outcome}, provenance=None if task.known else provenance.found())
        measured.journal = {each.name: each.read_bytes() for each in (folder / journal.FOLDER).glob("rank*")}
        measured.sources = {} if point.rev or point.patch else _sources()
        if str(root) != view.root:
            shutil.rmtree(root.parent, ignore_errors=True)
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        exchange(measured)
        os._exit(0)

    is_traced = settings.trace != "off" and not task.known
    options = Options(str(folder), step=settings.step, trace="auto" if is_traced else "off")
    pauses, pid = Pauses(exchange) if task.in_turns else None, os.getpid()
    try:
        trial = Trial(
            command.name, options, task, heartbeat, pauses, functools.partial(_memory, peaks), reply
        )
    except BadInput as error:
        exchange(Measured({index: Outcome("failed", Reason("error", str(error)))}))
        os._exit(0)
    trial.__enter__()
    try:
        program.execute(command, trial)
    except BaseException as error:
        if os.getpid() != pid:  # a child of the program's has come this far
            os._exit(0 if isinstance(error, SystemExit) and not error.code else 1)
        if not isinstance(error, SystemExit):
            traceback.print_exc()
        reply(error, has_ended=True)
    if os.getpid() != pid:
        os._exit(0)
    reply(has_ended=True)


def _sources() -> dict[str, Source]:
    """Those outside the project may be generated, in a new place each time."""
    files = {name: Path(path) for name, path in USERS_FILES.items() if not Path(name).is_absolute()}
    return {name: Source(digest_of(file)) for name, file in files.items() if file.is_file()}
