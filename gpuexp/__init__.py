"""Declared, controlled and explained timing experiments for PyTorch on GPUs."""

from typing import TYPE_CHECKING, Any

from gpuexp.model.version import VERSION

if TYPE_CHECKING:
    from gpuexp.api import (
        BadInput,
        Comparison,
        Finding,
        GateFailed,
        Run,
        Stopped,
        compare,
        explain,
        load,
        measure,
        report,
        run,
        show,
    )
    from gpuexp.watching.session import watch

__version__ = VERSION
__all__ = [
    "BadInput",
    "Comparison",
    "Finding",
    "GateFailed",
    "Run",
    "Stopped",
    "compare",
    "explain",
    "load",
    "measure",
    "report",
    "run",
    "show",
    "watch",
]


def __getattr__(name: str) -> Any:
    # Workers import this package too. They must not gain Arrow's threads or Hydra's objects by it.
    if name == "watch":
        from gpuexp.watching.session import watch

        return watch
    if name in __all__:
        from gpuexp import api

        return getattr(api, name)
    raise AttributeError(f"module 'gpuexp' has no attribute {name!r}")
