"""The program's signal handlers, which Python runs in the middle of whatever the main thread is doing."""

import contextlib
import inspect
import itertools
import signal
import traceback
from collections.abc import Iterator


def raised_by_handler(error: BaseException) -> bool:
    """Such an exception is the program's, and must reach it even from within our code."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in itertools.pairwise(frames):
        # A handler is given the frame that it interrupts.
        names, rest, _, values = inspect.getargvalues(frame)
        given = [*map(values.get, names), *values.get(rest or "", ())]
        if frame.f_code in handlers or any(each is interrupted for each in given):
            return True
    return False


@contextlib.contextmanager
def all_blocked() -> Iterator[None]:
    """A thread that starts inside inherits this, and so never takes a signal that the program has blocked."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
