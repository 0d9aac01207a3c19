"""Marks where torch's loaders, modules, backward passes and optimizers begin and end.

A module's own hooks would be copied and saved with it, and a global one slows every layer. So `__call__` is wrapped.
Each wrapper first asks whether torch.compile is tracing it, and is then nothing but the call.
"""

import contextlib
import functools
import importlib
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from types import FunctionType
from typing import Any, Protocol

from gpuexp.model.journal import PART, Flag, Part
from gpuexp.watching.recorder import Recorder
from gpuexp.watching.switches import Switches

_FORWARD, _EVALUATING, _OPTIMIZER = int(Part.FORWARD), int(Part.EVALUATING), int(Part.OPTIMIZER)
_FETCH, _OPTIMIZED = int(Part.FETCH), int(Flag.OPTIMIZED)
_MOST_OPTIMIZERS = 64
_NONE_YET = type(None), 0
_OPTIMIZER_FILE = f"optim{os.sep}optimizer.py"


def _is_relay(call: Callable[..., Any]) -> bool:
    """Whether it is torch's own `Module.__call__`, which only picks one of two methods.

    For an inner layer the wrapper then takes its place, since one more Python call would cost each layer a microsecond.
    """
    return isinstance(call, FunctionType) and call.__code__.co_names == ("_compiled_call_impl", "_call_impl")


def _optimizer_steps() -> int:
    """How many calls of an optimizer's `step` are on the stack. One optimizer may wrap another."""
    count, frame = 0, sys._getframe().f_back
    while frame:
        count += frame.f_code.co_name == "wrapper" and frame.f_code.co_filename.endswith(_OPTIMIZER_FILE)
        frame = frame.f_back
    return count


class Observer(Protocol):
    """Is shown what a program under test computes."""

    def see_call(self, module: Any, arguments: Any, value: Any, has_gradients: bool) -> None: ...

    def see_backward(self, roots: Any) -> None: ...

    def see_batch(self) -> None: ...

    def see_loader(self, loader: Any) -> None: ...

    def see_step(self, optimizer: Any) -> None: ...

    def see_scaler(self, scaler: Any) -> None: ...


def install(
    torch: Any,
    recorder: Recorder,
    switches: Switches,
    trained: dict[int, set[int]],
    observer: Observer | None,
    undo: contextlib.ExitStack,
) -> list[Callable[..., Any]]:
    """Returns the functions that may run inside a compiled one. `trained` gets the ids of each optimizer's parameters."""
    is_tracing, is_grad_enabled = torch.compiler.is_dynamo_compiling, torch.is_grad_enabled
    compilation = importlib.import_module("torch._guards").CompileContext.try_get
    graph = importlib.import_module("torch.fx").GraphModule
    loaders = importlib.import_module("torch.utils.data.dataloader")
    optimizers = importlib.import_module("torch.optim.optimizer")

    # The part that an optimizer's step returns to, and how many steps have ended.
    around, steps = int(Part.OTHER), 0
    # The steps that have begun and not ended. More than one means a wrapped optimizer, or one that has raised.
    depth = 0
    # By the id of each optimizer that has stepped: its number, and the optimizer.
    places: dict[int, tuple[int, Callable[[], Any]]] = {}

    tensor, with_gradients = torch.Tensor, set[tuple[int, bool]]()

    # For each class of outermost module: the one that was last called, and its number as a segment's owner.
    by_class: dict[int, tuple[Callable[[], Any], int]] = {}

    def shape_in(values: Any, depth: int = 2) -> Any:
        """The shape of the first plain tensor, also inside a list or a dict."""
        for value in values:
            if type(value) is tensor:
                return None if value.is_nested else value.shape
            inner = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
            if depth and inner and (shape := shape_in(itertools.islice(inner, 4), depth - 1)) is not None:
                return shape
        return None

    def see_gradients(module: Any, is_training: bool) -> None:
        if (id(type(module)), is_training) in with_gradients:
            return
        with_gradients.add((id(type(module)), is_training))
        if "_parameters" in vars(module) and any(each.requires_grad for each in module.parameters()):
            switches.see_gradients(in_training_mode=is_training)

    def marking(original: Callable[..., Any], part: int) -> Callable[..., Any]:
        is_relay = _is_relay(original)

        def marked(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing():
                return original(first, *args, **kwargs)
            if recorder.is_busy or get_ident() != recorder.ident or compilation():
                if is_relay and first._compiled_call_impl is None:
                    return first._call_impl(*args, **kwargs)
                return original(first, *args, **kwargs)
            if recorder.base == _OPTIMIZER and not _optimizer_steps():
                leave_failed_step()
            try:
                recorder.is_busy = True
                if part == _FORWARD:
                    # A compiled forward pass runs its graph without gradients, also in training.
                    has_gradients = is_grad_enabled() or isinstance(first, graph)
                    is_training = has_gradients and first.__dict__.get("training", True)
                    if has_gradients and recorder.is_detailed:
                        recorder.guarded(see_gradients, first, is_training)
                    latest, owner = by_class.get(id(type(first)), _NONE_YET)
                    if (
                        latest() is not first
                    ):  # a model that is built anew for each call is still the same one
                        owner = id(first) if latest() is not None or not owner else owner
                        by_class[id(type(first))] = weakref.ref(first), owner
                    shape = shape_in(args or kwargs.values())
                    recorder.mark(part if is_training else _EVALUATING, owner, 0, shape)
                    if observer:
                        value = original(first, *args, **kwargs)
                        recorder.guarded(observer.see_call, first, args or kwargs, value, has_gradients)
                        return value
                else:
                    recorder.mark(part, id(first.__dict__.get("_dataset") if part == _FETCH else None))
                    if observer and part == _FETCH:
                        observer.see_batch()
                    elif observer:
                        recorder.guarded(
                            observer.see_backward if part == Part.BACKWARD else observer.see_loader, first
                        )
                return original(first, *args, **kwargs)
            except StopIteration:
                if part == Part.FETCH:
                    recorder.relabel(PART, Part.LOADER_END)
                raise
            finally:
                recorder.is_busy = False
                recorder.mark(recorder.base)

        return functools.wraps(original)(marked)

    wrappers = []
    for owner, name, part in (
        (torch.nn.Module, "__call__", Part.FORWARD),
        (torch.autograd, "_engine_run_backward", Part.BACKWARD),
        (loaders._BaseDataLoaderIter, "__next__", Part.FETCH),
        (loaders.DataLoader, "__iter__", Part.LOADER_START),
    ):
        undo.callback(setattr, owner, name, getattr(owner, name))
        wrappers.append(marking(getattr(owner, name), int(part)))
        setattr(owner, name, wrappers[-1])

    def is_ours() -> bool:
        return not is_tracing() and get_ident() == recorder.ident

    def leave_failed_step() -> None:
        """torch runs no hook after a step that raises."""
        if recorder.part == _OPTIMIZER:
            recorder.relabel(PART, around)
        recorder.base = around

    def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        nonlocal around, depth
        if is_tracing() or get_ident() != recorder.ident:
            return
        depth = _optimizer_steps() if depth else 1
        if observer and depth == 1:
            recorder.guarded(observer.see_step, optimizer)
        if depth == 1 and not recorder.is_busy:
            if recorder.base == _OPTIMIZER:
                leave_failed_step()
            around, recorder.base = recorder.base, _OPTIMIZER
            recorder.mark(_OPTIMIZER)

    def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        nonlocal depth
        if is_tracing() or get_ident() != recorder.ident:
            return
        if not (depth := (1 if depth == 1 else _optimizer_steps()) - 1):
            end_step(optimizer)

    def end_step(optimizer: Any) -> None:
        nonlocal steps
        steps += 1
        place, known = places.get(id(optimizer), (0, None))
        if known is None or known() is not optimizer:
            # One that is made anew, as for each fold, takes the place of one that is gone.
            for key in [key for key, (_, each) in places.items() if each() is None]:
                del places[key]
            place = min(set(range(len(places) + 1)) - {taken for taken, _ in places.values()})
            places[id(optimizer)] = place, weakref.ref(optimizer)
            trained[min(place, _MOST_OPTIMIZERS)] = {
                id(each) for group in optimizer.param_groups for each in group["params"]
            }
        if recorder.base == _OPTIMIZER:
            recorder.base = around
        recorder.mark(recorder.part if recorder.is_busy else recorder.base, place + 1, _OPTIMIZED)

    scaler_step = torch.amp.GradScaler.step

    @functools.wraps(scaler_step)
    def scaled_step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """A GradScaler skips the optimizer after an overflow, and the step is over all the same."""
        if not is_ours():
            return scaler_step(self, optimizer, *args, **kwargs)
        before = steps
        if observer:
            observer.see_scaler(self)
        value = scaler_step(self, optimizer, *args, **kwargs)
        if steps == before and isinstance(optimizer, optimizers.Optimizer):
            end_step(optimizer)
        return value

    set_up = optimizers.Optimizer.__init__

    @functools.wraps(set_up)
    def announced(self: Any, *args: Any, **kwargs: Any) -> None:
        recorder.steps.has_optimizer = True
        set_up(self, *args, **kwargs)

    undo.callback(setattr, optimizers.Optimizer, "__init__", set_up)
    optimizers.Optimizer.__init__ = announced
    undo.callback(setattr, torch.amp.GradScaler, "step", scaler_step)
    torch.amp.GradScaler.step = scaled_step
    undo.callback(optimizers.register_optimizer_step_pre_hook(before_step).remove)
    undo.callback(optimizers.register_optimizer_step_post_hook(after_step).remove)
    return [
        wrappers[0],
        shape_in,
        is_ours,
        leave_failed_step,
        before_step,
        after_step,
        end_step,
        scaled_step,
        _optimizer_steps,
    ]
