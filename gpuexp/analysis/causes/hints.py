"""The practical reason for a row of a difference, where its operator's inputs show one, and what to do about it."""

import math
import re
from typing import NamedTuple

from gpuexp.analysis import thresholds
from gpuexp.analysis.account.operands import PRODUCTS, Pair, plain_name
from gpuexp.analysis.words import amount
from gpuexp.model.account import Entry, Operand

_LOW_PRECISION = ("float16", "bfloat16")
_ALIGNMENT, _WIDEST_FUSED_HEAD = 8, 256

# By the library's frame, where the cause's usual advice would not help.
_REMEDIES_IN = {
    r"torch/utils/data/(sampler|distributed)\.py": (
        "The sampler shuffles all indices for each epoch in the main process, so more workers will not help. "
        "Make the epochs longer, or use a sampler that draws indices as it goes."
    ),
    r"_?save in torch/serialization\.py": (
        "Save less often, or from another thread. torch.save writes the whole storage of a view, "
        "so clone() any slice first."
    ),
}


class Hint(NamedTuple):
    """Either can be empty."""

    reason: str = ""
    remedy: str = ""


def remedy_in(via: str | None) -> str:
    return next((remedy for frame, remedy in _REMEDIES_IN.items() if re.search(frame, via or "")), "")


def inputs_text(entry: Entry) -> str:
    return ", ".join(each.text for each in entry.operands if each.shape) or "scalars"


def of_copy(entry: Entry) -> Hint:
    operands, outer = entry.operands, entry.outermost
    if entry.kernel and entry.kernel.startswith("Memcpy") and "DtoD" not in entry.kernel:
        return Hint("It crosses between the host and the device.", "Keep the data on one device.")
    if len(operands) < 2 or plain_name(entry.innermost) != "copy_":
        return Hint()
    target, source = operands[:2]
    who = "It" if plain_name(outer) in ("to", "copy_", "contiguous", "clone") else "The operator first"
    if target.dtype != source.dtype:
        return Hint(
            f"{who} casts {source.text} to {target.dtype}.",
            f"Keep the data in {target.dtype}, or use an operator that takes {source.dtype} as it is.",
        )
    if source.is_expanded:
        return Hint(
            f"{who} writes out a broadcast operand in full, as {target.text}.",
            "Arrange the dimensions so that the smaller operand need not be repeated.",
        )
    if source.strides != target.strides:
        return Hint(
            f"{who} changes the layout of {source.text}, from strides {source.strides} to {target.strides}.",
            "Keep the tensor in the layout that the operator wants, or convert it once ahead of the loop.",
        )
    return Hint(f"{who} copies {source.text}.")


def _unaligned(entry: Entry) -> list[int]:
    """The sizes that a tensor core's loads go by: a product's last two, and a convolution's channels."""
    operands = [each for each in entry.operands if len(each.shape) > 1]
    if not operands or operands[0].dtype not in _LOW_PRECISION or not entry.kernel:
        return []
    if plain_name(entry.innermost) in PRODUCTS:
        sizes = [size for each in operands for size in each.shape[-2:]]
    else:
        sizes = operands[1].shape[:2] if "conv" in plain_name(entry.innermost) and len(operands) > 1 else []
    return [size for size in dict.fromkeys(sizes) if size % _ALIGNMENT and size > 1]


def of_attention(ours: Entry, theirs: Entry | None, *, on_gpu: bool) -> Hint:
    """For the outer operator, when its plain fallback ran."""
    if not (operands := ours.operands):
        return Hint()
    query, reasons = operands[0], []
    if len(query.shape) != 4:
        reasons.append(f"its inputs have {len(query.shape)} dimensions and not 4")
    if query.dtype == "float64" and on_gpu:
        reasons.append("its inputs are float64")
    if any(each.strides[-1:] not in ([], [1]) for each in operands[:3]):
        reasons.append("the last dimension of its inputs is not contiguous")
    head = query.shape[-1]
    if on_gpu and (head % _ALIGNMENT or head > _WIDEST_FUSED_HEAD):
        reasons.append(f"its head size is {head}")
    if len(operands) > 2 and operands[2].shape[-1] != head and not on_gpu:
        reasons.append("its values have another head size than its queries")
    if len(operands) > 3 and len(theirs.operands if theirs else ()) == 3 and not reasons:
        reasons.append("it has a mask")
    why = f": {' and '.join(reasons)}" if reasons else ""
    remedy = "Under torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION), torch lists all that stands in the way."
    return Hint(f"Attention falls back from a fused kernel to plain products{why}.", remedy)


def is_from_size(pair: Pair, time_ratio: float) -> bool:
    factor = pair.growth
    return factor > 1 and math.log(factor) >= thresholds.COVERED_SHARE * math.log(max(time_ratio, 1))


def of_inputs(sides: Pair, time_ratio: float) -> Hint:
    """For one operator on both sides."""
    ours, theirs = sides.ours, sides.theirs
    mine, other = ours.operands, theirs.operands
    if is_from_size(sides, time_ratio):
        example = f"{', as in' if sides.varies else ':'} {inputs_text(ours)}, against {inputs_text(theirs)}"
        return Hint(
            f"It has {amount(sides.growth, 'time')} the work{example * (ours.inputs != theirs.inputs)}."
        )
    if sizes := [size for size in _unaligned(ours) if size not in _unaligned(theirs)]:
        size = max(sizes)
        return Hint(
            f"{size} is no multiple of {_ALIGNMENT}, which the fast {mine[0].dtype} kernels need.",
            f"Pad that dimension to {-(-size // _ALIGNMENT) * _ALIGNMENT}, or to a multiple of 64.",
        )
    pairs = list(zip(mine, other, strict=False))
    if pair := next((each for each in pairs if each[0].dtype != each[1].dtype), None):
        return Hint(
            f"It runs in {pair[0].dtype}, against {pair[1].dtype}.",
            f"Compute in {pair[1].dtype} on this device.",
        )
    if [each.shape for each in mine] != [each.shape for each in other]:
        return Hint(f"Its inputs are {inputs_text(ours)}, against {inputs_text(theirs)}.")
    if pair := next((each for each in pairs if each[0].strides != each[1].strides), None):
        return _of_layout(*pair)
    return Hint()


def _of_layout(ours: Operand, theirs: Operand) -> Hint:
    return Hint(
        f"Its {ours.text} has strides {ours.strides}, against {theirs.strides}.",
        "Keep the tensor in the other layout, or convert it once ahead of the loop.",
    )
