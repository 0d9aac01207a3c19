"""What an op is given: the point's axes, and its inputs, which are built only when asked for."""

import builtins
import functools
import itertools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from gpuexp.model.errors import Unsupported
from gpuexp.model.point import Point

# Random values repeat after this many, a prime so that no two rows of a matrix are alike. Drawing
# 256 MiB afresh would cost each point a second in every process.
_PERIOD = 1_048_573
_NUMBERS = itertools.count()


@functools.lru_cache(maxsize=16)
def _random(count: int, dtype: torch.dtype, seed: int, stream: int) -> torch.Tensor:
    """Draws from NumPy, so that the values are the same on every device and torch's generator is left to the user."""
    generator = np.random.default_rng((seed, stream))
    values: Any
    if dtype.is_complex:
        values = generator.standard_normal(2 * count).view(np.complex128)
    elif dtype.is_floating_point:
        values = generator.standard_normal(count, dtype=np.float64 if dtype == torch.float64 else np.float32)
    else:
        values = generator.integers(0, 2 if dtype == torch.bool else 100, count)
    return torch.from_numpy(values).to(dtype)


class Context:
    """An op's `ctx`. Users' ops rely on its public names, so they stay."""

    def __init__(self, point: Point, device: torch.device, seed: int) -> None:
        self.device = device
        if not hasattr(torch, point.dtype or "float32"):
            raise Unsupported(f"torch {torch.__version__} has no dtype {point.dtype}")
        self.dtype: torch.dtype = getattr(torch, point.dtype or "float32")
        self.shape: tuple[int, ...] = point.dimensions or ()
        self.pinned = bool(point.pinned)
        self.layout: str = point.layout or "contiguous"
        self.fill: str = point.fill or "random"
        self.args = SimpleNamespace(**point.family("args"))
        self.seed, self.variant = seed, point.variant
        # The user's own, as in `ctx.configs.model`.
        self.configs: Any = None
        # The names that the point's code sees and sets. torch.compile, dataclasses and pickle look for them
        # in sys.modules.
        self._module_name = f"__gpuexp_{next(_NUMBERS)}__"
        sys.modules[self._module_name] = module = ModuleType(self._module_name)
        self.namespace: dict[str, Any] = vars(module)
        self.namespace |= {"torch": torch, "np": np, "i": 0}
        self.namespace["__builtins__"] = vars(builtins)  # torch's C code imports through the caller's globals
        self.namespace |= {"device": device, "dtype": self.dtype, "shape": self.shape, **vars(self.args)}
        # An op may set these.
        self.bytes: int | None = None
        self.flops: int | None = None
        self.path: str | None = "memory"
        self.check: Callable[[], None] | None = None
        self.strides: tuple[int, ...] | None = None

    def close(self) -> None:
        """The namespace's functions refer back to it, which would keep its tensors alive."""
        sys.modules.pop(self._module_name, None)
        self.namespace.clear()

    @property
    def i(self) -> int:
        """The point's calls so far in this process."""
        return self.namespace["i"]

    @property
    def x(self) -> torch.Tensor:
        """The input, on the device."""
        return self._input("x", on_host=False)

    @property
    def host(self) -> torch.Tensor:
        """The same values on the CPU, pinned if the point says so."""
        return self._input("host", on_host=True)

    def _input(self, name: str, *, on_host: bool) -> torch.Tensor:
        if name not in self.namespace:
            tensor = self.filled(self.shape, on_host=on_host, stream=0)
            self.namespace[name] = self.laid_out(tensor)
            self.strides = self.strides or self.namespace[name].stride()
        return self.namespace[name]

    def filled(
        self,
        shape: tuple[int, ...],
        *,
        on_host: bool = False,
        stream: int = 1,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """A contiguous tensor that follows `fill`. Each `stream` has other random values."""
        tensor = self.empty(shape, on_host=on_host, dtype=dtype)
        flat = tensor.view(-1)
        values = self._values(min(flat.numel(), _PERIOD), tensor.dtype, stream)
        # Copies only: a fill kernel launched here would take its loading out of the op's first call.
        for start in range(0, flat.numel(), values.numel()):
            part = flat[start : start + values.numel()]
            part.copy_(values[: part.numel()])
        return tensor

    def _values(self, count: int, dtype: torch.dtype, stream: int) -> torch.Tensor:
        if self.fill in ("zeros", "ones"):
            return torch.full((count,), int(self.fill == "ones"), dtype=dtype)
        if self.fill != "random" and stream == 0:
            array = np.load(Path(self.fill).expanduser(), allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")).ravel()).to(dtype)
        return _random(1 << (count - 1).bit_length() if count < 2**19 else _PERIOD, dtype, self.seed, stream)

    def empty(
        self, shape: tuple[int, ...], *, on_host: bool, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        device = "cpu" if on_host else self.device
        return torch.empty(
            shape, dtype=dtype or self.dtype, device=device, pin_memory=on_host and self.pinned
        )

    def laid_out(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same values and shape, in the point's layout."""
        if self.layout == "contiguous":
            return tensor
        order = list(range(tensor.dim()))
        if self.layout == "transposed":
            order[-2:] = order[-1], order[-2]
        elif self.layout == "channels_last":
            order.append(order.pop(1))
        step = 2 if self.layout == "strided" else 1
        strides = [
            step * math.prod(tensor.shape[d] for d in order[order.index(dim) + 1 :]) for dim in sorted(order)
        ]
        pinned = self.pinned and tensor.is_cpu and tensor.is_pinned()
        storage = torch.empty(
            step * tensor.numel(), dtype=tensor.dtype, device=tensor.device, pin_memory=pinned
        )
        return storage.as_strided(tensor.shape, strides).copy_(tensor)
