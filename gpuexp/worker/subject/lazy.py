"""Calls that only make a generator or the like. Timing one would measure none of the work that it stands for."""

import contextlib
import dis
import inspect
from typing import Any

_MOST_ITEMS = 100


def _has_yielded(generator: Any) -> bool:
    """Whether an asynchronous generator has begun. Python gives its state only from 3.12 on."""
    if hasattr(generator, "ag_suspended") or not (frame := generator.ag_frame):
        return not generator.ag_frame or generator.ag_suspended
    return frame.f_lasti >= 0 and dis.opname[frame.f_code.co_code[frame.f_lasti]] != "RETURN_GENERATOR"


def _kind(value: Any) -> tuple[str, str] | None:
    """What kind of lazy value this is, if its body has not begun, and how to run it."""
    if inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED:
        return "a generator", "list(...)"
    if inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED:
        return "a coroutine", "asyncio.run(...)"
    if inspect.isasyncgen(value) and not _has_yielded(value):
        return "an asynchronous generator", "async for"
    if isinstance(value, contextlib._GeneratorContextManager) and _kind(value.gen):
        return "a context manager", "with"
    return (f"a {type(value).__name__}", "list(...)") if isinstance(value, map | filter) else None


def not_yet_run(value: Any, *, is_dropped: bool) -> list[Any]:
    """A map does not show whether it has run, so it counts only if no later code could run it."""
    items = value[:_MOST_ITEMS] if type(value) in (list, tuple) else [value]
    found = [each for each in items if _kind(each) and (is_dropped or not isinstance(each, map | filter))]
    return found if len(found) == len(items) else []


def refuse_if_never_run(value: Any) -> None:
    if kind := _kind(value):
        if inspect.iscoroutine(value):
            value.close()  # or Python warns of it too
        raise TypeError(
            f"the call only made {kind[0]}, whose body never ran. Run it within the call, as {kind[1]} does"
        )
