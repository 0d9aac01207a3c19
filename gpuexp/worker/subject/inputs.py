"""Keeps a copy of the data in a point's namespace, to learn whether its calls change that data."""

from typing import Any

import numpy as np
import torch

_MOST_BYTES = 2**28


class Saved:
    """Copies of the plain tensors and arrays that have a name."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._copies: dict[str, tuple[Any, Any]] = {}
        left_bytes = _MOST_BYTES
        for name, value in namespace.items():
            is_tensor = type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested
            if (is_tensor or type(value) is np.ndarray) and value.nbytes <= left_bytes:
                left_bytes -= value.nbytes
                self._copies[name] = value, value.detach().clone() if is_tensor else value.copy()

    def changed(self) -> list[str]:
        return [name for name, pair in self._copies.items() if _differ(*pair)]

    def restore(self, names: list[str]) -> None:
        with torch.no_grad():
            for value, copy in map(self._copies.__getitem__, names):
                value[...] = copy


def _differ(value: Any, copy: Any) -> bool:
    return value.shape == copy.shape and bool(((value != copy) & (copy == copy)).any())
