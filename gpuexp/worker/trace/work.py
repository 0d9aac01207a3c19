"""Counts a traced call's arithmetic and bytes, from its operators' inputs.

torch's own FLOP counter would run the call once more under a dispatch mode, whose first use imports the compiler.
"""

import ast
import contextlib
import functools
import json
import math
from collections import defaultdict
from typing import Any

import torch

from gpuexp.model import dtypes
from gpuexp.model.account import ON_DEVICE, Operand, Span, Work

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_ALLOCATING = ("empty", "empty_strided", "empty_like", "resize_", "_to_copy", "clone", "_unsafe_view")
_REDUCING = ("sum", "mean", "amax", "amin", "argmax", "argmin", "any", "all", "prod", "linalg_vector_norm")
_COMPARING = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf")
_LINKS = {"HtoD": "h2d", "DtoH": "d2h"}


@functools.cache
def _kind(name: str) -> str | None:
    """An operator's kind, by torch's own record of it."""
    if name in _ALLOCATING:
        return "passing"
    if not (packet := getattr(torch.ops.aten, name, None)):
        return None
    overloads = [getattr(packet, each) for each in packet.overloads()]
    if any(torch.Tag.pointwise in each.tags for each in overloads) and name not in ("max", "min", "where"):
        return "pointwise"
    with contextlib.suppress(RuntimeError):
        if overloads[0].is_view or overloads[0].has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        ):
            return "passing"
    return None


@functools.cache
def _has_out(name: str, arguments: int) -> bool:
    """Whether the last of this many arguments can only be the tensor that takes the result."""
    packet = getattr(torch.ops.aten, name)
    schemas = (getattr(packet, each)._schema.arguments for each in packet.overloads())
    return {own[-1].is_out for own in schemas if len(own) == arguments} == {True}


def _size(operand: Operand) -> int:
    stored = (
        size for size, step in zip(operand.shape, operand.strides or operand.shape, strict=False) if step
    )
    return math.prod(stored) * dtypes.ITEMSIZE[operand.dtype]


def _bytes(name: str, operands: list[Operand]) -> float | None:
    """None for an operator that is not counted whole."""
    read = sum(map(_size, operands))
    if name == "copy_" or name in ("fill_", "zero_"):
        return read
    if name in _REDUCING:
        return _size(operands[0])
    if name in _PRODUCTS:
        *_, left, right = operands[: 2 + (name in ("addmm", "baddbmm"))]
        return (
            _size(left)
            + _size(right)
            + left.elements / left.shape[-1] * right.shape[-1] * dtypes.ITEMSIZE[left.dtype]
        )
    if name in ("_softmax", "_log_softmax"):
        return 2 * _size(operands[0])
    if _kind(name) == "pointwise":
        largest = max(operands, key=lambda each: each.elements)
        shapes = (each.shape[::-1] + [1] * 16 for each in operands)
        elements = math.prod(map(max, zip(*shapes, strict=False)))
        return read + elements * (1 if name in _COMPARING else dtypes.ITEMSIZE[largest.dtype])
    return None


def _attention_flops(
    query: Operand, key: Operand, value: Operand, *, is_causal: bool, is_backward: bool
) -> int:
    *heads, queries, width = query.shape
    keys, value_width = key.shape[-2], value.shape[-1]
    # The causal mask starts at the upper left: query i sees the first i + 1 keys.
    diagonal = min(queries, keys)
    pairs = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys if is_causal else queries * keys
    # The backward pass computes the scores again, and then four gradients.
    widths = 3 * width + 2 * value_width if is_backward else width + value_width
    return 2 * math.prod(heads) * pairs * widths


def _flops(name: str, operands: list[Operand], scalars: list[Any]) -> float | None:
    if name in _PRODUCTS:
        *_, left, right = operands[: 2 + (name in ("addmm", "baddbmm"))]
        return 2 * left.elements * right.shape[-1]
    if name == "convolution":
        (image, weight), (stride, padding, dilation, is_transposed) = operands[:2], scalars[3:7]
        steps = (each * len(image.shape) for each in (stride, padding, dilation))
        sides = zip(image.shape[2:], weight.shape[2:], *steps, strict=False)
        lengths = [
            (size + 2 * pad - apart * (kernel - 1) - 1) // step + 1
            for size, kernel, step, pad, apart in sides
        ]
        return 2 * image.shape[0] * math.prod(image.shape[2:] if is_transposed else lengths) * weight.elements
    if name == "convolution_backward":
        gradient, image, weight = operands[:3]
        positions = math.prod((image if scalars[7] else gradient).shape[2:])
        return 2 * image.shape[0] * positions * weight.elements * sum(scalars[-1][:2])
    if name.startswith("_scaled_dot_product_") and "math" not in name:
        is_backward = "backward" in name
        query, key, value = operands[is_backward : is_backward + 3]
        arguments = getattr(torch.ops.aten, name).default._schema.arguments
        is_causal = scalars[[each.name for each in arguments].index("is_causal")]
        return _attention_flops(query, key, value, is_causal=is_causal, is_backward=is_backward)
    return None


def _precision(name: str, operand: Operand, state: dict[str, Any], on_gpu: bool) -> str:
    uses_tf32 = on_gpu and state.get("tf32_cudnn" if "convolution" in name else "tf32_matmul")
    return "tf32" if uses_tf32 and operand.dtype == "float32" else operand.dtype


def _operators(spans: list[Span]) -> list[Span]:
    """Under autocast a product appears twice: with the inputs as they were given, and inside that as it ran."""
    operators = [each for each in spans if each.role == "operator" and each.name.startswith("aten::")]
    last: dict[tuple[int, str], Span] = {}
    wrappers = set()
    for span in (
        each for each in operators if each.name.removeprefix("aten::") in (*_PRODUCTS, "convolution")
    ):
        outer = last.get((span.thread, span.name))
        if outer and span.start_ns < outer.start_ns + outer.duration_ns:
            wrappers.add(id(outer))
        last[span.thread, span.name] = span
    return [each for each in operators if id(each) not in wrappers]


def counted(
    spans: list[Span], arguments: dict[int, dict[str, Any]], state: dict[str, Any], *, on_gpu: bool
) -> Work:
    """Counts one call's work. `arguments` has what the profiler knows of each span, by the span's id."""
    flops, link_bytes = defaultdict[str, float](float), defaultdict[str, float](float)
    moved: float | None = 0
    # For each thread, the end of the last operator that was counted whole, with all that is inside it.
    flops_until: dict[int, float] = {}
    bytes_until: dict[int, float] = {}
    for span in _operators(spans):
        name, end_ns = span.name.removeprefix("aten::"), span.start_ns + span.duration_ns
        operands = [Operand(*each) for each in json.loads(span.inputs or "[]")]
        # Another torch may give an operator other arguments. Its work is then not known.
        with contextlib.suppress(
            AttributeError, LookupError, TypeError, ValueError, SyntaxError, ZeroDivisionError
        ):
            if span.start_ns >= flops_until.get(span.thread, -math.inf):
                is_plain = "convolution" not in name and "dot_product" not in name
                texts = () if is_plain else arguments[id(span)]["Concrete Inputs"]
                if count := _flops(name, operands, [ast.literal_eval(each or "None") for each in texts]):
                    flops[_precision(name, operands[-1 if is_plain else 0], state, on_gpu)] += count
                    flops_until[span.thread] = end_ns
        if moved is not None and span.start_ns >= bytes_until.get(span.thread, -math.inf):
            own = None
            with contextlib.suppress(LookupError, ValueError, ZeroDivisionError):
                has_out = _kind(name) == "pointwise" and _has_out(
                    name, len(arguments[id(span)]["Input type"])
                )
                own = _bytes(name, operands[: len(operands) - has_out])
            # A reduction can cast its input first, and that copy is work too.
            if own is not None and name not in _REDUCING:
                bytes_until[span.thread] = end_ns
            moved = moved + (own or 0) if own is not None or _kind(name) == "passing" else None
    activities = [each for each in spans if each.role in ON_DEVICE]
    crossing = [(path, each) for each in activities for word, path in _LINKS.items() if word in each.name]
    for path, span in crossing:
        link_bytes[path] += arguments[id(span)]["bytes"]
    is_foreign = any(
        not (each.operator or "").startswith("aten::")
        for each in spans
        if each.role in ("operator", *ON_DEVICE)
    )
    return Work(
        dict(flops),
        None if is_foreign else moved or None,
        dict(link_bytes),
        sum(each.duration_ns for each in activities) if on_gpu else None,
        sum(each.duration_ns for _, each in crossing) if on_gpu else None,
    )
