"""For `gpuexp tune`: which lines of a program call its models, make its loaders and optimizers, and clean up."""

import functools
import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from gpuexp.model.trial import LineRun, Loader, ModelCall, TrialFacts
from gpuexp.worker.places import Owner, file_of, users_frames, users_line

_MOST_CALLS, _MOST_SHAPES, _MOST_OBJECTS, _MOST_ITEMS = 32, 1000, 1000, 32
# An edit to a call of these could do harm in a part of the program that no trial reaches.
_NOTED = (
    (torch.optim.Optimizer, "__init__"),
    (torch.nn.Embedding, "__init__"),
    (torch.nn.EmbeddingBag, "__init__"),
    (torch.cuda, "empty_cache"),
    (torch.cuda.memory, "empty_cache"),
)


def _where() -> str:
    return users_line(sys._getframe()) or ""


def _names_of(module: Any, frame: FrameType) -> list[str]:
    own = frame.f_locals
    names = [name for name, value in (frame.f_globals | dict(own)).items() if value is module]
    holder = getattr(own.get("self"), "__dict__", {})
    return names + [
        f"self.{name}" for name, value in (holder | holder.get("_modules", {})).items() if value is module
    ]


def _untrained(module: torch.nn.Module, trained: set[int], path: str = "") -> Iterator[str]:
    own = [id(each) for each in module.parameters() if each.requires_grad]
    if own and trained.isdisjoint(own):
        yield path
    else:
        for name, child in module.named_children():
            yield from _untrained(child, trained, f"{path}.{name}".lstrip("."))


def _state_of(loader: Any) -> int:
    """A digest of what its workers get a copy of, as far as a quick look goes."""
    found, waiting = list[Hashable](), [loader.dataset, loader.collate_fn]
    for each in itertools.islice(waiting, _MOST_OBJECTS):
        if isinstance(each, int | float | str):
            found.append(repr(each)[:100])
        elif isinstance(each, np.ndarray):
            found.append((id(each), each.flat[:_MOST_ITEMS].tobytes()))
        elif isinstance(each, torch.Tensor):
            found.append((id(each), each.is_inference() or each._version))
        elif not isinstance(each, ModuleType):
            inner = each if isinstance(each, list | tuple | set | dict) else getattr(each, "__dict__", {})
            found.append((id(each), len(inner)))
            waiting += itertools.islice(inner.values() if isinstance(inner, dict) else inner, _MOST_ITEMS)
    return hash(tuple(found))


class Census:
    def __init__(self) -> None:
        self._step = 0
        self.optimizers = weakref.WeakSet[torch.optim.Optimizer]()
        self._calls: dict[tuple[int, str], tuple[ModelCall, weakref.ref[torch.nn.Module]]] = {}
        self._loaders: dict[str, Loader] = {}
        self._states: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._shapes: set[tuple[int, ...]] = set()
        self._made_at: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

        @functools.wraps(original := DataLoader.__init__)
        def make(loader: Any, *args: Any, **kwargs: Any) -> None:
            original(loader, *args, **kwargs)
            self._made_at[loader] = _where()

        DataLoader.__init__ = make  # type: ignore[method-assign, assignment]
        self._lines: dict[str, LineRun] = {}
        for owner, name in _NOTED:
            setattr(owner, name, self._noted(getattr(owner, name)))
        gc.callbacks.append(self._see_collection)

    def _see_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" and info["generation"] == 2:
            self._note()

    def _note(self) -> None:
        where = _where()
        self._lines.setdefault(where, LineRun(where, self._step)).count += 1

    def _noted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            self._note()
            return function(*args, **kwargs)

        return call

    def see_loader(self, loader: Any) -> None:
        facts = (
            loader.num_workers,
            loader.persistent_workers,
            loader.pin_memory,
            isinstance(loader.dataset, IterableDataset),
        )
        where = self._made_at.get(loader, "")
        seen, state = self._loaders.setdefault(where, Loader(where, self._step, *facts)), _state_of(loader)
        if loader in self._states:
            seen.is_settled = seen.is_settled is not False and state == self._states[loader]
        self._states[loader] = state

    def see_call(
        self,
        module: Any,
        given: torch.Tensor | None,
        made: list[torch.Tensor],
        value: Any,
        has_gradients: bool,
    ) -> None:
        if given is not None and given.ndim > 2 and not given.is_nested and len(self._shapes) < _MOST_SHAPES:
            self._shapes.add(tuple(given.shape))
        key = id(module), _where()
        if key not in self._calls and len(self._calls) < _MOST_CALLS:
            parameters = list(module.parameters())
            names = {
                users_line(frame) or "": _names_of(module, frame) for frame in users_frames(sys._getframe())
            }
            call = ModelCall(
                key[1],
                self._step,
                names,
                has_gradients,
                sum(each.numel() for each in parameters),
                any(each.ndim == 4 for each in parameters) and not any(each.ndim == 5 for each in parameters),
                all(each.dtype == torch.float32 for each in parameters)
                and not torch.is_autocast_enabled("cuda"),
                isinstance(value, torch.Tensor) and value.dtype == torch.float32,
                is_training=module.training,
                is_differentiated=not made,
            )
            self._calls[key] = call, weakref.ref(module)
        if key in self._calls and not (call := self._calls[key][0]).is_differentiated:
            for each in (each for each in made if each.grad_fn):
                each.register_hook(lambda _: setattr(call, "is_differentiated", True))

    def count_from_here(self) -> None:
        """All so far comes ahead of the first step."""
        seen: list[ModelCall | Loader | LineRun] = [call for call, _ in self._calls.values()]
        seen += [*self._loaders.values(), *self._lines.copy().values()]
        self._step = 0
        for each in seen:
            each.step = 0

    def between_steps(self, ended: int) -> None:
        """Looks now and then, since the models may be gone when the program ends."""
        self._step, optimizers = ended, self.optimizers if ended.bit_count() == 1 else ()
        trained = {
            id(each)
            for optimizer in optimizers
            for group in optimizer.param_groups
            for each in group["params"]
        }
        for call, reference in self._calls.values() if trained else ():
            if (module := reference()) is not None:
                call.untrained = list(_untrained(module, trained))

    def complete(self, facts: TrialFacts) -> None:
        facts.calls, facts.loaders = [call for call, _ in self._calls.values()], list(self._loaders.values())
        facts.lines = list(self._lines.copy().values())
        files = (
            vars(each).get("__file__") for each in list(sys.modules.values()) if hasattr(each, "__dict__")
        )
        owners = (file_of(each) for each in files if isinstance(each, str) and each.endswith(".py"))
        facts.files = sorted(
            {name for owner, name in owners if owner is Owner.USER and not name.startswith(("/", "~"))}
        )
        facts.input_shapes = len(self._shapes)
