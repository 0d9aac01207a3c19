"""What an exception from a point's code means for the point."""

import re

from gpuexp.model import axes
from gpuexp.model.errors import Unsupported
from gpuexp.model.outcome import Outcome
from gpuexp.model.point import Point
from gpuexp.model.reasons import Reason
from gpuexp.worker.subject import snippets

_LACKS_DTYPE = re.compile(r"not implemented for '|does not support \w+ dtypes|[Uu]nsupported (input )?dtype")
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|can't allocate memory|ALLOC_FAILED", re.IGNORECASE)


def outcome_of(error: BaseException, point: Point) -> Outcome:
    if isinstance(error, Unsupported):
        return Outcome("skipped", Reason("unsupported", str(error)))
    text = snippets.describe(error)
    if point.rev and isinstance(error, ModuleNotFoundError) and "." in (error.name or ""):
        text += "\nIf that module is compiled or generated, install each version in an environment, and use python=..."
    if _lacks_dtype(error, point):
        return Outcome("skipped", Reason("dtype", f"torch lacks this dtype here: {text}"))
    return Outcome("failed", Reason("out_of_memory" if is_out_of_memory(error) else "error", text))


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's GPU allocator has a class for that. The CPU's, cuBLAS and the driver raise a RuntimeError."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def _lacks_dtype(error: BaseException, point: Point) -> bool:
    """Whether the error means an unsupported dtype. In the user's code it must be the point's own; otherwise it is a bug."""
    is_suspect = point.is_built_in or point.dtype != axes.default("dtype") or point.autocast
    return isinstance(error, RuntimeError) and bool(is_suspect and _LACKS_DTYPE.search(str(error)))
