"""A small process that keeps NVIDIA's driver open, with no context, so that each worker starts and ends sooner."""

import contextlib
import subprocess
import sys
from collections.abc import Iterable, Iterator

from gpuexp.model.plan import Plan

# It ends with its input, and so with a parent that is killed.
_CODE = "import ctypes, sys; ctypes.CDLL('libcuda.so.1').cuInit(0); sys.stdin.read()"
_keepers: list[subprocess.Popen[bytes]] = []


def _gains(plans: Iterable[Plan]) -> bool:
    """An isolated point's first call may be meant to pay for the driver's start."""
    points = [(plan, point) for plan in plans for point in plan.points]
    if any(plan.is_inline or plan.is_isolated(point) for plan, point in points):
        return False
    return any(point.device != "cpu" for _, point in points)


@contextlib.contextmanager
def driver_kept_open(plans: Iterable[Plan]) -> Iterator[None]:
    if _gains(plans):
        command, nothing = [sys.executable, "-ISc", _CODE], subprocess.DEVNULL
        _keepers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing))
    try:
        yield
    finally:
        let_go()


def let_go() -> None:
    """For any thread."""
    with contextlib.suppress(IndexError), _keepers.pop() as process:
        process.kill()
