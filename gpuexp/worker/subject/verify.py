"""After the timing: the op's own check, and the comparison with the user's reference."""

import contextlib
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch

from gpuexp.model.outcome import Outcome
from gpuexp.model.reasons import Reason
from gpuexp.model.settings import Settings
from gpuexp.worker.backends.cuda import drain_if_started
from gpuexp.worker.subject import process_state
from gpuexp.worker.subject.subject import Subject

# With no tolerance given, a value misses if it is off by this share of the reference's largest: more than
# rounding to bfloat16 or TF32 explains.
_GROSS_SHARE = 0.1

# A value's tensors, by their index or key within it: "[0]['loss']".
_Parts = dict[str, torch.Tensor]


def verify(subject: Subject, settings: Settings) -> None:
    if subject.context.check:
        with process_state.autocast(subject.point):
            subject.context.check()
    if reference := subject.reference:
        expected: _Parts = {}
        got: _Parts = {}

        # Ahead of the call, which may change its inputs in place.
        def evaluate() -> None:
            with _full_precision(subject):
                expected.update(_parts(reference()))

        subject.call_untimed(evaluate, lambda value: got.update(_parts(value)))
        _judge(subject.outcome, got, expected, settings)


@contextlib.contextmanager
def _full_precision(subject: Subject) -> Iterator[None]:
    """A reference that shared the flag under test would report that the flag costs no accuracy."""
    with contextlib.ExitStack() as stack:
        if subject.point.tf32:
            process_state.set_tf32(False)
            stack.callback(process_state.set_tf32, True)
        yield


def _is_array(value: Any) -> bool:
    """Whether it is a list of numbers, or of such lists, as `tolist` gives."""
    return isinstance(value, list) and all(isinstance(each, Number) or _is_array(each) for each in value)


def _parts(value: Any, path: str = "") -> _Parts:
    """Copies each tensor, array, number or list of numbers that the value holds to the CPU."""
    if isinstance(value, Mapping | tuple | list) and not _is_array(value):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {name: part for key, each in items for name, part in _parts(each, f"{path}[{key!r}]").items()}
    if value is None:
        return {}
    drain_if_started()  # a non-blocking download may still be filling the value
    tensor = (value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))).detach().cpu()
    return {path: tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)}


def _paired(got: _Parts, expected: _Parts) -> list[tuple[torch.Tensor, torch.Tensor]]:
    if not got or not expected:
        raise ValueError("reference: there is no value to compare. End the code with an expression")
    shapes, wanted = ({path: tuple(each.shape) for path, each in own.items()} for own in (got, expected))
    if shapes == wanted:
        return [(got[path], expected[path]) for path in expected]
    # A tuple of numbers stands for a vector too.
    ours, theirs = (torch.cat([each.reshape(-1) for each in own.values()]) for own in (got, expected))
    if {"": (len(ours),)} in (shapes, wanted) and len(ours) == len(theirs) == max(len(got), len(expected)):
        return [(ours, theirs)]
    has, needs = (
        ", ".join(f"{path} {shape}".strip() for path, shape in own.items()) for own in (shapes, wanted)
    )
    raise ValueError(f"reference: the call's value has shape {has}, and the reference {needs}")


def _judge(outcome: Outcome, values: _Parts, expected: _Parts, settings: Settings) -> None:
    pairs = [(got.reshape(-1), want.reshape(-1)) for got, want in _paired(values, expected)]
    got, want = (torch.cat(own) for own in zip(*pairs, strict=True))
    agree = (got == want) | (got.isnan() & want.isnan())
    difference = torch.where(agree, 0.0, (got - want).abs().nan_to_num(torch.inf, torch.inf))
    relative = torch.where(agree, 0.0, (difference / want.abs()).nan_to_num(torch.inf, torch.inf))[want != 0]
    outcome.max_abs_error = difference.max().item() if len(got) else 0.0
    outcome.max_rel_error = relative.max().item() if len(relative) else None
    size = want.abs().nan_to_num(0, 0)
    if settings.rtol is None and settings.atol is None:
        # Part by part, or one tensor's large values would hide another's errors.
        lengths = [len(each) for each, _ in pairs]
        parts = zip(difference.split(lengths), size.split(lengths), strict=True)
        outcome.misses_reference = any(
            len(own) and own.max() > _GROSS_SHARE * scale.max() for own, scale in parts
        )
        return
    rtol, atol = settings.rtol or 0, settings.atol or 0
    outcome.misses_reference = bool(misses := int((difference > atol + rtol * size).sum()))
    if misses:
        text = f"{misses:,} of {len(got):,} values miss the reference by more than rtol={rtol:g} and atol={atol:g} allow"
        outcome.status = "failed"
        outcome.reason = Reason("wrong_result", f"{text}, by up to {outcome.max_abs_error:.3g}")
