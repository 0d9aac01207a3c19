"""Why a program's own operators cost what they do: a switch, a dtype, or the way that they are written."""

import re

from gpuexp.analysis.causes.cause import ENOUGH, Basis, Cause
from gpuexp.analysis.symptoms.costs import Cost, Step, is_backward, is_cuda_call, is_python
from gpuexp.model.account import Entry
from gpuexp.trace.difference import total_ns
from gpuexp.trace.operands import PRODUCTS, plain_name

# What networks are made of. Much time in these is no sign of a fault.
_ORDINARY = re.compile(
    r"mm|linear|matmul|conv|attention|norm|softmax|relu|gelu|silu|pool|dropout|cross_?entropy|nll|lstm|gru|rnn|einsum"
    r"|transformer|compiled|triton|fused|embedding$",
    re.IGNORECASE,
)
_LOOKUPS = re.compile(r"(Embedding(Bag)?|Index(Select)?|Select|Slice|Gather)Backward")
# What anomaly detection runs on each gradient.
_NAN_CHECKS = r"aten::(isnan|ne|any|_is_any_true|item|_local_scalar_dense|is_nonzero)$|DtoH"
# The operators that have a slower form for deterministic mode.
_SCATTERS = re.compile(r"scatter|index_?(add|put|copy|select|backward)|gather|upsample", re.IGNORECASE)
# The first cards with TF32 and bfloat16.
AMPERE = (8, 0)
# Attention's weights are worth avoiding from this many keys.
_LEAST_KEYS = 128
# An operator is in a loop from this many calls a step at one place.
_LOOP_CALLS = 32
# An operator on the CPU that takes this long is at work, and not just dispatching.
_WORKING_NS = 150_000
# A backward convolution takes about twice as long as its forward one.
_SLOW_BACKWARD_FACTOR = 4


def is_product(entry: Entry) -> bool:
    return plain_name(entry.innermost) in (*PRODUCTS, "_addmm_activation")


def _dtypes(cost: Cost) -> set[str]:
    return {each.dtype for each in cost.top.operands if each.shape}


def _is_debugging(cost: Cost) -> bool:
    top = cost.top
    is_check = is_backward(top) and cost.time_in_ns(_NAN_CHECKS) > 0
    # The check comes on top of the node's own work, which a program that the CPU limits hardly shows.
    is_traceback = bool(re.search(r" in (traceback|linecache)\.py", top.via or ""))
    return cost.step.is_on("anomaly_detection") and (is_traceback or (is_check and not cost.is_work))


def _blocks_launches(cost: Cost) -> bool:
    return cost.step.is_on("launch_blocking") and bool(cost.launches) and not cost.is_work


DEBUG_MODE = Cause(
    "debug_mode",
    Basis.EVENT,
    "A debugging aid is on, such as anomaly detection or blocking launches.",
    "Turn it off, unless you are hunting a bug.",
    "in a debugging mode",
    cost=lambda cost: _is_debugging(cost) or _blocks_launches(cost),
    switches=("anomaly_detection", "launch_blocking"),
)


def _forward_ns(cost: Cost) -> float:
    top = cost.top
    alike = (
        each for each in cost.step.account.steady if (each.where, each.module) == (top.where, top.module)
    )
    return total_ns(each for each in alike if not is_backward(each))


def _is_deterministic(cost: Cost) -> bool:
    name = cost.top.outermost or ""
    if not (cost.step.is_on("deterministic") and cost.on_device):
        return False
    if "ConvolutionBackward" in name:
        return cost.excess_ns > _SLOW_BACKWARD_FACTOR * _forward_ns(cost)
    sorts = cost.time_in_ns("(?i)radix|sort|indexing_backward") > ENOUGH * cost.excess_ns
    return (bool(_SCATTERS.search(name)) and sorts) or name.startswith("aten::empty")


DETERMINISTIC = Cause(
    "deterministic",
    Basis.STATE,
    "Deterministic mode makes torch use slower kernels, which give the same result each time.",
    "Turn it off, unless you need runs that repeat bit for bit.",
    "in kernels for deterministic mode",
    cost=_is_deterministic,
    switches=("deterministic",),
)
UNUSED_GRADIENTS = Cause(
    "unused_gradients",
    Basis.STATE,
    "The backward pass computes gradients for parameters that no optimizer has.",
    "Call requires_grad_(False) on that module, or run it under torch.no_grad(). If it is trained later on, undo that then.",
    "computing gradients that no optimizer uses",
    cost=lambda cost: is_backward(cost.top) and cost.top.module in cost.step.program.untrained,
    is_one_finding=True,
)
DENSE_GRADIENT = Cause(
    "dense_gradient",
    Basis.STATE,
    "The backward pass of a lookup writes a gradient for the whole table, however few rows were read.",
    "For an embedding, pass sparse=True, with an optimizer that takes it. Otherwise index once, or use unbind() or split().",
    "writing a gradient for a whole table",
    cost=lambda cost: (
        bool(_LOOKUPS.match(cost.top.outermost or ""))
        and cost.is_work
        and cost.time_in_ns("aten::(fill_|zero_|add_?)$") > ENOUGH * cost.excess_ns
    ),
)


def _convolves_without_cudnn(step: Step) -> bool:
    operators = " ".join({each.operator or "" for each in step.account.steady if each.kernel})
    return "slow_conv" in operators and "cudnn" not in operators


WITHOUT_CUDNN = Cause(
    "without_cudnn",
    Basis.STATE,
    "Convolutions run on the GPU without cuDNN, in torch's slow fallback.",
    "Look for torch.backends.cudnn.enabled = False, and remove it.",
    "in convolutions without cuDNN",
    cost=lambda cost: (
        bool(re.search(r"::conv|^ConvolutionBackward", cost.top.outermost or ""))
        and cost.step.remembered(_convolves_without_cudnn)
    ),
    is_one_finding=True,
)


def _attention_sizes(step: Step) -> set[tuple[int, ...]]:
    """The last two sizes of each softmax over a batch of large matrices that a batched product then reads."""
    ends = {
        name: {
            tuple(operand.shape[-2:])
            for each in step.account.steady
            if name in (each.innermost or "")
            for operand in each.operands
            if len(operand.shape) > 2 and min(operand.shape[-2:]) >= _LEAST_KEYS
        }
        for name in ("aten::_softmax", "aten::bmm")
    }
    return ends["aten::_softmax"] & ends["aten::bmm"]


def _is_written_attention(cost: Cost) -> bool:
    if not (sizes := cost.step.remembered(_attention_sizes)) or not cost.is_work:
        return False
    shapes = [each.shape for each in cost.top.operands if len(each.shape) > 2]
    made = [(shapes[0][-2], shapes[1][-1])] if len(shapes) > 1 and is_product(cost.top) else []
    return not sizes.isdisjoint([*(tuple(each[-2:]) for each in shapes), *made])


UNFUSED_ATTENTION = Cause(
    "unfused_attention",
    Basis.STATE,
    "Attention writes its whole matrix of weights to memory, and reads it back several times.",
    "Use torch.nn.functional.scaled_dot_product_attention, with float16 or bfloat16 inputs if you can.",
    "in attention that is not fused",
    cost=_is_written_attention,
    is_one_finding=True,
    least_share=0.25,
)


def _is_in_full_precision(cost: Cost) -> bool:
    if not (cost.on_device and cost.is_work):
        return False
    top = cost.top
    uses_tensor_cores = re.search("tf32|tensorop|nvjet", top.kernel or "") or cost.step.is_on("tf32")
    is_plain = is_product(top) and _dtypes(cost) == {"float32"} and not uses_tensor_cores
    return is_plain or "float64" in _dtypes(cost)


FULL_PRECISION = Cause(
    "full_precision",
    Basis.STATE,
    "The GPU multiplies matrices in float32, or works in float64. Its tensor cores are several times as fast.",
    "Use torch.autocast, or TF32 where the card has it. Both round more, so check your results.",
    "computing in full precision",
    cost=_is_in_full_precision,
    is_one_finding=True,
    least_share=0.3,
)


def is_unaligned(cost: Cost) -> bool:
    """Whether a product of 16-bit matrices runs a kernel for sizes that are no multiple of 8."""
    top = cost.top
    is_half = bool(_dtypes(cost) & {"float16", "bfloat16"})
    return cost.is_work and is_product(top) and is_half and bool(re.search(r"align[124]\b", top.kernel or ""))


def is_in_a_loop(cost: Cost) -> bool:
    """Whether the user's line runs the same few operators over and over. A stack of layers is no such loop."""
    top, place = cost.top, cost.place
    if top.via or "*" in (top.module or "") or not top.where or cost.result.is_trace_file:
        return False
    calls = max(
        (
            each.count
            for each in place.entries
            if each.operator and each.operator == each.outermost and not each.kernel
        ),
        default=0,
    )
    is_ordinary = _ORDINARY.search(place.top.outermost or "") and place.excess_ns > _WORKING_NS * calls
    return calls >= _LOOP_CALLS and not is_ordinary and (place.is_work or not cost.step.on_gpu)


def _runs_on_the_cpu(cost: Cost) -> bool:
    top = cost.top
    is_operator = not (is_python(top) or is_cuda_call(top) or cost.on_device or cost.syncs)
    return cost.step.on_gpu and is_operator and cost.excess_ns > _WORKING_NS * cost.calls


CPU_OPERATOR = Cause(
    "cpu_operator",
    Basis.ACCOUNT,
    "An operator runs on the CPU, and the GPU waits for it.",
    "Create the tensor on the GPU with device=, or move it there before this line.",
    "in operators that run on the CPU",
    cost=_runs_on_the_cpu,
)
HOT_SPOT = Cause(
    "hot_spot",
    Basis.NONE,
    "One place takes much of a step, in operators other than products, convolutions and their like. No rule says why.",
    "",
    cost=lambda cost: (
        cost.is_work and bool(cost.top.outermost) and not _ORDINARY.search(cost.top.outermost or "")
    ),
    least_share=0.3,
    symptom_of=("cuda_calls",),
)
