"""After the timing: the op's own check, and the comparison with the user's reference."""

from typing import Any

import torch

from gpuexp.timing.subject import Subject


def verify(subject: Subject) -> None:
    if subject.context.check:
        subject.context.check()
    if reference := subject.reference:
        expected: list[torch.Tensor] = []
        # Taken ahead of the call, which may change its inputs in place.
        value = subject.call_untimed(between=lambda: expected.extend(_tensors(reference())))
        subject.outcome.max_abs_error, subject.outcome.max_rel_error = _errors(_tensors(value), expected)


def _tensors(value: Any) -> list[torch.Tensor]:
    if value is None:
        raise ValueError("reference: there is no value to compare. End the code with an expression")
    if isinstance(value, tuple | list) and any(isinstance(each, torch.Tensor) for each in value):
        return [tensor for each in value for tensor in _tensors(each)]
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # a non-blocking download may still be filling the value
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None).detach().cpu()
    return [tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)]


def _errors(values: list[torch.Tensor], expected: list[torch.Tensor]) -> tuple[float, float | None]:
    shapes, wanted = ([tuple(tensor.shape) for tensor in tensors] for tensors in (values, expected))
    if shapes != wanted:
        raise ValueError(f"reference: the call's value has shape {shapes}, and the reference {wanted}")
    got, want = (torch.cat([tensor.reshape(-1) for tensor in tensors]) for tensors in (values, expected))
    agree = (got == want) | (got.isnan() & want.isnan())
    difference = torch.where(agree, 0.0, (got - want).abs().nan_to_num(torch.inf, torch.inf))
    relative = torch.where(agree, 0.0, (difference / want.abs()).nan_to_num(torch.inf, torch.inf))[want != 0]
    return difference.max().item() if len(got) else 0.0, relative.max().item() if len(relative) else None
