"""Words the row in which two accounts differ, with the reason that its operator's inputs show."""

from dataclasses import replace

from gpuexp.analysis.causes.cause import Difference
from gpuexp.analysis.causes.differences import OtherWay
from gpuexp.analysis.compare.sides import state_differences
from gpuexp.model import axes
from gpuexp.model.account import Entry
from gpuexp.reporting.evidence import Words
from gpuexp.reporting.words import amount, factor_text, listed, place_text, time_text
from gpuexp.trace.difference import Row, calls_in, total_ns
from gpuexp.trace.operands import PRODUCTS, Operands, plain_name

_LOW_PRECISION = ("float16", "bfloat16")
_ALIGNMENT, _WIDEST_FUSED_HEAD = 8, 256


def of_row(row: Row, found: Difference, covered_ns: float) -> Words:
    """`covered_ns` is what the cause adds in all, of which this row is the largest part."""
    top, ours_ns = row.top, min(total_ns(row.ours), max(found.pair.times_ns))
    subject = f"Python {place_text(top)}" if row.change == "python" else place_text(top)
    against = (
        f"against {time_text(total_ns(row.theirs))}" if row.theirs else "and the faster side does not run it"
    )
    text, reason = f"{subject} takes {time_text(ours_ns)}, {against}.", Words()
    if row.change == "copy":
        reason = _of_copy(top)
    elif row.change == "python":  # a switch such as anomaly detection runs Python around every operator
        reason = _of_switches(found) or Words()
    elif row.theirs and calls_in(row.ours) > calls_in(row.theirs):
        reason = Words(
            f"It runs {amount(calls_in(row.ours), 'time')} a call, against {calls_in(row.theirs):,.0f}."
        )
    elif row.operands and row.change == "size":
        reason = Words(
            f"It has {factor_text(row.operands.growth)} times the work{_inputs_beside(row.operands)}."
        )
    elif row.operands:
        reason = _of_inputs(row.operands) or _of_settings(found)
        text += f" It runs the kernel {top.kernel}, not {row.operands.theirs.kernel}." * (
            row.change == "kernel"
        )
    in_all = f"That and others like it add {time_text(covered_ns)}." * (covered_ns > 2 * row.gain_ns)
    return Words(" ".join(filter(None, (text, reason.text, in_all))), reason.advice)


def of_other_way(way: OtherWay, found: Difference) -> Words:
    outer = place_text(replace(way.ours, operator=way.ours.outermost))
    text, row = (
        f"{outer} runs {way.ours.innermost}, where the faster side runs {way.theirs.innermost}.",
        way.outer,
    )
    reason = (row.operands and _of_inputs(row.operands)) or _of_settings(found)
    if "scaled_dot_product" in plain_name(way.ours.outermost) and "scaled_dot_product" not in plain_name(
        way.ours.innermost
    ):
        reason = _of_attention(row, on_gpu=found.points[0].on_gpu)
    return Words(f"{text} {reason.text}".strip(), reason.advice)


def _inputs_text(entry: Entry) -> str:
    return ", ".join(each.text for each in entry.operands if each.shape) or "scalars"


def _inputs_beside(sides: Operands) -> str:
    texts = _inputs_text(sides.ours), _inputs_text(sides.theirs)
    return f"{', as in' if sides.varies else ':'} {texts[0]}, against {texts[1]}" * (texts[0] != texts[1])


def _of_copy(entry: Entry) -> Words:
    if entry.kernel and entry.kernel.startswith("Memcpy") and "DtoD" not in entry.kernel:
        return Words("It copies between the CPU and the GPU.", "Keep the data on one device.")
    if len(entry.operands) < 2 or plain_name(entry.innermost) != "copy_":
        return Words()
    target, source = entry.operands[:2]
    who = (
        "It"
        if plain_name(entry.outermost) in ("to", "copy_", "contiguous", "clone")
        else "The operator first"
    )
    if target.dtype != source.dtype:
        advice = f"Keep the data in {target.dtype}, or use an operator that takes {source.dtype} as it is."
        return Words(f"{who} casts {source.text} to {target.dtype}.", advice)
    if source.is_expanded:
        advice = "Arrange the dimensions so that the smaller operand need not be repeated."
        return Words(f"{who} writes out a broadcast operand in full, as {target.text}.", advice)
    if source.strides != target.strides:
        advice = (
            "Keep the tensor in the layout that the operator wants, or convert it once ahead of the loop."
        )
        return Words(
            f"{who} changes the strides of {source.text} from {source.strides} to {target.strides}.", advice
        )
    return Words(f"{who} copies {source.text}.")


def _unaligned(entry: Entry) -> list[int]:
    """Tensor cores need a multiple of 8 in a product's last two sizes, and in a convolution's channels."""
    operands = [each for each in entry.operands if len(each.shape) > 1]
    if not operands or operands[0].dtype not in _LOW_PRECISION or not entry.kernel:
        return []
    if plain_name(entry.innermost) in PRODUCTS:
        sizes = [size for each in operands for size in each.shape[-2:]]
    else:
        sizes = operands[1].shape[:2] if "conv" in plain_name(entry.innermost) and len(operands) > 1 else []
    return [size for size in sizes if size % _ALIGNMENT and size > 1]


def _of_attention(outer: Row, *, on_gpu: bool) -> Words:
    """Says what keeps scaled_dot_product_attention from its fused kernels."""
    reasons = []
    if operands := outer.ours[0].operands:
        query, head = operands[0], operands[0].shape[-1]
        reasons += [f"its inputs have {len(query.shape)} dimensions and not 4"] * (len(query.shape) != 4)
        reasons += ["its inputs are float64"] * (on_gpu and query.dtype == "float64")
        reasons += ["their last dimension is not contiguous"] * any(
            each.strides[-1] != 1 for each in operands[:3]
        )
        reasons += [f"its head size is {head}"] * bool(
            on_gpu and (head % _ALIGNMENT or head > _WIDEST_FUSED_HEAD)
        )
    advice = "Run it under torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION), and torch lists what is in the way."
    return Words(f"It cannot use a fused attention kernel{f': {listed(reasons)}' * bool(reasons)}.", advice)


def _of_inputs(sides: Operands) -> Words | None:
    """The first difference between the inputs that one operator gets on the two sides."""
    pairs = list(zip(sides.ours.operands, sides.theirs.operands, strict=False))
    if size := max(set(_unaligned(sides.ours)) - set(_unaligned(sides.theirs)), default=0):
        advice = f"Pad that dimension to {size + -size % _ALIGNMENT}, or to a multiple of 64."
        return Words(
            f"{size} is no multiple of {_ALIGNMENT}, which the fast {pairs[0][0].dtype} kernels need.", advice
        )
    for ours, theirs in (each for each in pairs if each[0].dtype != each[1].dtype):
        return Words(
            f"It runs in {ours.dtype}, against {theirs.dtype}.", f"Compute in {theirs.dtype} on this device."
        )
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        return Words(f"Its inputs are {_inputs_text(sides.ours)}, against {_inputs_text(sides.theirs)}.")
    for ours, theirs in (each for each in pairs if each[0].strides != each[1].strides):
        advice = "Keep the tensor in the faster side's layout, or convert it once ahead of the loop."
        return Words(f"Its {ours.text} has strides {ours.strides}, against {theirs.strides}.", advice)
    return None


def _of_settings(found: Difference) -> Words:
    """Where the inputs are alike: the device, or one of torch's global switches."""
    slow, fast = found.slow.result, found.fast.result
    if slow.point.on_gpu != fast.point.on_gpu:
        small = "Work this small costs more to launch than to do. Batch it, or keep it on the CPU."
        advice = small if slow.point.on_gpu and slow.bound == "host" else f"Run it on {fast.point.device}."
        return Words(
            f"Here it runs on {slow.point.device}, and on the faster side on {fast.point.device}.", advice
        )
    if switch := _of_switches(found):
        return switch
    if (slow.hardware.gpu_name, slow.hardware.cpu_name) != (fast.hardware.gpu_name, fast.hardware.cpu_name):
        return Words("It is the same work on other hardware.")
    return Words("Its inputs have the same shapes, dtypes and strides.")


def _of_switches(found: Difference) -> Words | None:
    states = found.slow.result.process_state, found.fast.result.process_state
    for name, (ours, theirs) in state_differences(*states).items():
        text = f"The slower side has {name}={axes.text(name, ours)}, against {axes.text(name, theirs)}."
        return Words(text, f"Set {name} to {axes.text(name, theirs)}.")
    return None
