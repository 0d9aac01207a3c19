"""Takes a fingerprint of what a program computes in its first steps."""

import contextlib
import functools
import hashlib
import itertools
import operator
import pickle
import random
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuexp.model.trial import Fingerprint
from gpuexp.trial.census import Census

# Rounding differences grow from step to step, so only so many count.
STEPS = 4
_MOST_CALLS, _CALL_ELEMENTS, _WEIGHT_ELEMENTS, _LEAST_ELEMENTS = 32, 64, 2048, 4
# A prime, so that the elements do not all lie in one row or column.
_STRIDE = 1_000_003


def _tensors(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        for each in itertools.islice(value.values() if isinstance(value, Mapping) else value, 8):
            yield from _tensors(each, depth - 1)


def _sample(tensor: torch.Tensor | None, count: int) -> list[float]:
    """The same elements, whatever the tensor's layout and device. Nothing for a kind of tensor that has none to take.

    It makes no copy of the whole tensor, which would count as the program's memory.
    """
    with contextlib.suppress(RuntimeError, TypeError, NotImplementedError), torch.no_grad():
        if tensor is not None and (size := tensor.numel()):
            tensor, places = tensor.detach(), torch.arange(min(count, size), device=tensor.device)
            index = places * _STRIDE % size
            if tensor.is_sparse:
                width = size // len(tensor)
                tensor, index = (
                    tensor.index_select(0, index // width).to_dense(),
                    places * width + index % width,
                )
            picked: list[float] = tensor.take(index).cpu().double().tolist()
            return picked
    return []


def _torch_random_state() -> list[list[int]]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [each.tolist() for each in states]


class _Loader(NamedTuple):
    """What is kept of a loader. The loader itself would keep its workers alive."""

    workers: int
    prefetched: int
    batch: int | None
    shuffles: bool
    # 0 where it does not say.
    batches: int

    @classmethod
    def of(cls, loader: Any) -> "_Loader":
        return cls(
            loader.num_workers,
            loader.num_workers * (loader.prefetch_factor or 0),
            loader.batch_size or getattr(loader.batch_sampler, "batch_size", None),
            "Sequential" not in type(loader.sampler).__name__,
            operator.length_hint(loader),
        )


class Observer:
    """watching/hooks.py calls it while `is_on`. The census goes on for the whole program."""

    def __init__(self, census: Census | None, on_first_backward: Callable[[], None]) -> None:
        self.census, self._on_first_backward, self.has_trained = census, on_first_backward, False
        self._formats: set[str] = set()
        self._is_scaled = False
        # The loaders so far, the latest last; and an optimizer whose step is under way, as with a closure.
        self._loaders: list[_Loader] = []
        self._stepping: Any = None
        self.begin()

        # A model may enter autocast itself and cast its output back, as under Accelerate.
        @functools.wraps(original := torch.autocast.__enter__)
        def enter(context: Any) -> Any:
            if not torch.compiler.is_compiling() and self.is_on and context._enabled:
                self._formats.add(str(context.fast_dtype))
            return original(context)

        torch.autocast.__enter__ = enter  # type: ignore[method-assign]

    def begin(self, *, by_last_loader: bool = False) -> None:
        """Also anew, where what it has seen turns out to have come ahead of the real steps."""
        self.fingerprint, self.is_on = Fingerprint(), True
        # The batches of the loader that the steps take theirs from, and how many its workers prepare ahead.
        self.epoch_batches: int | None = None
        self.prefetched = 0
        self._loader_batch: int | None = None
        # The rows of each module's inputs in this step, by whether it had gradients; and the main one's in each step.
        self._rows: dict[tuple[bool, int], int] = {}
        self._step_rows: list[int] = []
        # Those fetched after the first step, which may hold a validation or a look ahead.
        self._batches = self._ended = 0
        self._parameters: dict[int, tuple[torch.Tensor, int]] = {}
        self._modules: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._first_random_state: list[list[int]] | None = None
        if self.census:
            self.census.count_from_here()
        for loader in self._loaders[::-1][: 1 if by_last_loader else None]:
            self._take(loader)
        if self._stepping is not None:
            self.see_step(self._stepping)

    def see_loader(self, loader: Any) -> None:
        if self.census:
            self.census.see_loader(loader)
        seen = _Loader.of(loader)
        self._loaders = [*(each for each in self._loaders[-_MOST_CALLS:] if each != seen), seen]
        if self.is_on:
            self._take(seen)

    def _take(self, loader: _Loader) -> None:
        self.fingerprint.workers = max(self.fingerprint.workers, loader.workers)
        self.prefetched = max(self.prefetched, loader.prefetched)
        # Validation may come first, and have larger batches. Training shuffles.
        if loader.batch and (not self._loader_batch or loader.shuffles):
            self._loader_batch = loader.batch
        self.epoch_batches = max(self.epoch_batches or 0, loader.batches) or None

    def see_call(self, module: Any, arguments: Any, value: Any, has_gradients: bool) -> None:
        if self.census:
            self.census.see_call(
                module, next(_tensors(arguments), None), list(_tensors(value)), value, has_gradients
            )
        if self.is_on and (first := next(_tensors(arguments), None)) is not None and not first.is_nested:
            key = has_gradients, id(module)
            # A vector of floats is one item's features, and one of integers is a batch of ids.
            is_batch = first.ndim > first.is_floating_point()
            self._rows[key] = self._rows.get(key, 0) + (len(first) if is_batch else 1)
        found = self.fingerprint
        if not self.is_on or len(found.outputs) >= _MOST_CALLS:
            return
        given, made = (
            next(_tensors(arguments), None),
            [each for each in _tensors(value) if each.dtype.is_floating_point],
        )
        self._modules[module] = None
        found.inputs.append(_sample(given, _CALL_ELEMENTS))
        found.input_shapes.append([] if given is None or given.is_nested else list(given.shape))
        found.outputs.append(_sample(made[0] if made else next(_tensors(value), None), _CALL_ELEMENTS))
        parameters = list(module.parameters())
        tensors, kernels = [*made, *parameters[:1]], [each for each in parameters if each.ndim > 2]
        self._formats.update(str(each.dtype) for each in tensors)
        self._formats.update("channels last" for each in kernels if not each.is_contiguous())
        # cuDNN's convolutions use TF32 unless they are told not to.
        uses_tf32 = bool(kernels) or torch.get_float32_matmul_precision() != "highest"
        found.is_low_precision |= uses_tf32 and any(each.is_cuda for each in tensors)

    def see_batch(self) -> None:
        self._batches += self.is_on and self._ended > 0

    def items(self) -> tuple[int | None, str | None]:
        """The items in a step, and what tells that. A step may add up the gradients of several batches."""
        steps, rows = self.fingerprint.steps, self.fingerprint.rows
        if batch := self._loader_batch:
            return batch * max(1, round(self._batches / max(steps - 1, 1))), "loader"
        return (rows, "input") if rows else (None, None)

    def see_backward(self, roots: Any) -> None:
        if not self.has_trained:
            self.has_trained = True
            self._on_first_backward()
        if self.is_on and len(self.fingerprint.losses) < _MOST_CALLS:
            self.fingerprint.losses += _sample(next(_tensors(roots), None), 1)

    def see_end_of_step(self) -> None:
        self._stepping = None

    def see_scaler(self, scaler: Any) -> None:
        self._is_scaled |= scaler.is_enabled()

    def see_step(self, optimizer: Any) -> None:
        """Is called before the optimizer changes anything."""
        if self.census:
            self.census.optimizers.add(optimizer)
        self._stepping = optimizer
        if not self.is_on:
            return
        found, own = self.fingerprint, [each for group in optimizer.param_groups for each in group["params"]]
        count = max(_LEAST_ELEMENTS, _WEIGHT_ELEMENTS // max(len(own), 1))
        for each in own:
            if id(each) not in self._parameters:
                self._parameters[id(each)] = each, len(found.weights)
                found.shapes.append(list(each.shape))
                found.weights.append(_sample(each, count))
                found.gradients.append([])
            found.gradients[self._parameters[id(each)][1]] = _sample(each.grad, count)

    def _main_rows(self) -> int:
        """Of the first module that was called with gradients, or else of the first at all."""
        return next((self._rows[key] for key in sorted(self._rows, key=lambda key: not key[0])), 0)

    def between_steps(self, ended: int) -> None:
        self._ended = ended
        if self.census:
            self.census.between_steps(ended)
        if self.is_on and ended > 0:
            self._step_rows.append(self._main_rows())
            self._rows.clear()
        if self.is_on and ended == 1:
            self._first_random_state = _torch_random_state()
        if self.is_on and ended >= STEPS:
            self.finish(ended)

    def finish(self, steps: int) -> None:
        if not self.is_on:
            return
        found, self.is_on = self.fingerprint, False
        found.steps = steps
        rows = self._step_rows[1:] or self._step_rows or [self._main_rows()]
        found.rows = sum(rows) // len(rows)
        running = (
            each for module in self._modules for name, each in module.named_buffers() if "running_" in name
        )
        found.buffers = [
            value
            for each in itertools.islice(running, _MOST_CALLS)
            for value in _sample(each, _LEAST_ELEMENTS)
        ]
        self._modules.clear()
        for (parameter, _), before in zip(self._parameters.values(), found.weights, strict=True):
            now = _sample(parameter, len(before))
            found.updates.append([later - earlier for earlier, later in zip(before, now, strict=False)])
        if self._is_scaled:  # both hold the scaler's factor
            found.losses, found.gradients = [], []
        self._parameters.clear()
        found.formats = sorted(self._formats)
        found.is_low_precision |= any(re.search("float(16|8)", each) for each in self._formats)
        states = [random.getstate(), np.random.get_state(), _torch_random_state()]
        found.random_state = hashlib.sha256(pickle.dumps(states)).hexdigest()[:16]
        found.draws = self._first_random_state not in (None, states[-1])
