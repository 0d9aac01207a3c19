"""The program: picks the command, and turns what happens into an exit status."""

import contextlib
import os
import re
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager

from gpuexp.cli import watch
from gpuexp.cli.arguments import BAD_INPUT, INTERRUPTED, parse
from gpuexp.cli.streams import use_any_character
from gpuexp.model.errors import BadInput, Stopped
from gpuexp.reporting.blocks import printable

_RUNS_NOTHING_HERE = re.compile(r"\+*(dry_run|hydra/launcher)=")


def _terminate(number: int, frame: object) -> None:
    raise Stopped(f"ended by {signal.Signals(number).name}")


def _complain(message: str) -> None:
    print(printable(f"gpuexp: {message}"), file=sys.stderr)


def _head_start(arguments: Namespace) -> AbstractContextManager[None]:
    if arguments.handler != "sweep" or any(map(_RUNS_NOTHING_HERE.match, arguments.overrides)):
        return contextlib.nullcontext()
    from gpuexp.runner.launch import head_start

    return head_start()


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["watch"]:  # the streams and the signals are the program's
        try:
            started = watch.prepared(argv[1:])
        except BadInput as error:
            _complain(str(error))
            return BAD_INPUT
        started()
        return 0
    use_any_character()
    for name in ("SIGTERM", "SIGHUP"):
        # nohup has SIGHUP ignored, and it stays so.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _terminate)
    try:
        arguments = parse(argv)
        with _head_start(arguments):
            from gpuexp.cli import commands

            status = getattr(commands, arguments.handler)(arguments)
        sys.stdout.flush()
    except BadInput as error:
        _complain(str(error))
        return BAD_INPUT
    except (Stopped, KeyboardInterrupt) as stop:
        _complain(f"{str(stop) or 'interrupted'}.")
        if folder := getattr(stop, "folder", None):
            print(
                printable(f"Finished work is stored. Go on with: gpuexp resume {shlex.quote(str(folder))}"),
                file=sys.stderr,
            )
        return INTERRUPTED
    except BrokenPipeError:  # as from `| head`
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
