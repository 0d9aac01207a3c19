"""Says why a part of a step costs what it does, and what to change: one function for each cause that has more to say."""

from collections.abc import Callable

from gpuexp.analysis.causes import differences, memory, operators, queue, startup, waits
from gpuexp.analysis.causes.cause import Cause, Claim
from gpuexp.analysis.symptoms.costs import Cost, is_backward, is_python
from gpuexp.reporting import costs
from gpuexp.reporting.evidence import SEARCH, Words
from gpuexp.reporting.words import amount, factor_text, time_text
from gpuexp.trace.difference import costliest, rows_by, total_ns

_Reason = Callable[[Cost], Words]
_REASONS: dict[Cause, _Reason] = {}
# A part of a cost is named from this share of it.
_NAMED_SHARE = 0.2


def _for(cause: Cause) -> Callable[[_Reason], _Reason]:
    return lambda reason: _REASONS.setdefault(cause, reason)


def _joined(*texts: str) -> str:
    return " ".join(filter(None, texts))


def _described(cost: Cost) -> str:
    return _joined(costs.backward_part(cost), costs.work(cost), costs.inside(cost), costs.where(cost))


def reason_for(claim: Claim) -> Words:
    cost, cause = claim.cost, claim.cause
    if cost.result.is_trace_file:
        texts = costs.work(cost), costs.counts(cost), costs.inside(cost), costs.where(cost)
        return Words(_joined(*texts, cause.meaning * bool(cause.cost)))
    if cause in _REASONS:
        return _REASONS[cause](cost)
    return Words(_joined(cause.meaning * bool(cause.cost or cause.wait), _described(cost)))


def _set_at(cost: Cost, switch: str) -> str:
    found = cost.step.program.switches.get(switch)
    return f" ({found.where})" if found and found.where else ""


@_for(operators.DEBUG_MODE)
def _(cost: Cost) -> Words:
    if cost.step.is_on("anomaly_detection"):
        return Words(
            "Anomaly detection is on. It saves a Python traceback for each operator, and checks each gradient for NaN. "
            "Tables show that time under the lines that it slows.",
            "Remove set_detect_anomaly(True), detect_anomaly() or Lightning's detect_anomaly=True, unless you are "
            "hunting a NaN.",
        )
    return Words(
        f"CUDA_LAUNCH_BLOCKING=1 is set, so the CPU waits for each of {amount(round(cost.launches), 'kernel')}.",
        "Unset it, unless you are hunting a CUDA error.",
    )


@_for(operators.DETERMINISTIC)
def _(cost: Cost) -> Words:
    return Words(
        _joined(operators.DETERMINISTIC.meaning, f"The most is at {cost.top.where}.", costs.work(cost))
    )


@_for(operators.UNUSED_GRADIENTS)
def _(cost: Cost) -> Words:
    module = min(
        (each.module for each in cost.entries if each.module), key=lambda name: (name.count("."), name)
    )
    return Words(
        f"That is the backward pass of modules such as {module}, whose parameters are in no optimizer."
    )


@_for(operators.DENSE_GRADIENT)
def _(cost: Cost) -> Words:
    table = max(
        (each for entry in cost.entries for each in entry.operands),
        key=lambda each: each.elements,
        default=None,
    )
    whole = f"all of {table.text}" if table else "the whole tensor"
    text = f"Its backward pass writes a gradient for {whole}, however few rows the step has read."
    if "Embedding" in (cost.top.outermost or ""):
        advice = "Pass sparse=True to the embedding. SGD, Adagrad and SparseAdam then update only those rows."
        return Words(f"{text} Updating and clearing that gradient cost more on other lines.", advice)
    return Words(
        _joined(text, costs.work(cost)),
        "Index once for all of the rows, or take them with unbind() or split().",
    )


@_for(operators.FULL_PRECISION)
def _(cost: Cost) -> Words:
    example = f"The largest is {cost.top.innermost or cost.top.kernel} on {costs.inputs_of(cost.top)}."
    if any(each.dtype == "float64" for each in cost.top.operands):
        return Words(
            _joined(
                "The GPU works in float64, which is far slower than float32.", example, costs.where(cost)
            ),
            "Convert the data and the model to float32. NumPy's arrays are float64 unless you say otherwise.",
        )
    text = (
        f"That is matrix products in float32{_set_at(cost, 'tf32')}, which do not use the GPU's tensor cores."
    )
    advice = "Run the model under torch.autocast('cuda', torch.float16), with a GradScaler if it trains."
    if (cost.step.capability or operators.AMPERE) >= operators.AMPERE:
        advice = (
            "Call torch.set_float32_matmul_precision('high'), or use torch.autocast('cuda', torch.bfloat16)."
        )
    return Words(
        _joined(text, example, costs.where(cost)), f"{advice} It rounds more, so check your results."
    )


@_for(operators.HOT_SPOT)
def _(cost: Cost) -> Words:
    advice = ""
    if cost.top.stage == "optimizer":
        advice = "Pass fused=True to the optimizer, if it takes that."
    elif cost.launches > 2 * len(cost.lines) and len(rows_by(costs.name_of, cost.entries, [])) > 2:
        advice = "torch.compile can fuse such operators, so that they go through memory once."
    return Words(_described(cost), advice)


@_for(differences.KERNEL_CHOICE)
def _(cost: Cost) -> Words:
    text = f"{costs.name_of(cost.top)} on {costs.inputs_of(cost.top)} gets a slow kernel, since a size is no multiple of 8."
    return Words(_joined(text, costs.where(cost)), "Pad that size to a multiple of 64.")


@_for(differences.EXTRA_WORK)
def _(cost: Cost) -> Words:
    top = costliest(each for each in cost.entries if each.operator) or cost.top
    own = cost.step.cost(
        [each for each in cost.entries if (each.where, each.outermost) == (top.where, top.outermost)]
    )
    outer = next((each for each in own.entries if each.operator == each.outermost and not each.kernel), top)
    inputs = f", each time on {inputs}" if (inputs := costs.inputs_of(outer)) else ""
    text = f"It calls {costs.name_of(top)} {amount(round(own.calls), 'time')} a step{inputs}."
    return Words(
        _joined(text, costs.backward_part(cost), costs.counts(cost)), "Do the loop's work in one operation."
    )


def _library(cost: Cost) -> str:
    """The package that has much of its time outside operators."""
    rows = rows_by(lambda each: (each.via or "").partition(" in ")[2].split("/")[0], cost.entries, [])
    name = (rows[0].ours[0].via or "").partition(" in ")[2].split("/")[0].removesuffix(".py")
    return name if rows[0].gain_ns > 2 * _NAMED_SHARE * cost.excess_ns else ""


@_for(differences.PYTHON)
def _(cost: Cost) -> Words:
    asleep_ns = cost.step.program.asleep_ns.get(cost.top.stage, 0)
    stages_ns = total_ns(
        each for each in cost.step.account.steady if each.stage == cost.top.stage and is_python(each)
    )
    if asleep_ns > 0.7 * stages_ns and cost.top.stage != "backward":
        text = "The thread sleeps through that time: it waits for something, and does no work."
        return Words(
            _joined(text, costs.where(cost)), "Take the wait out of the loop, or do it in another thread."
        )
    name, where = _library(cost), costs.where(cost)
    library = (
        f", mostly in {name}" * (not where) if name else ": in Python, or in native code such as NumPy's"
    )
    idle = " The GPU is idle meanwhile." * cost.step.on_gpu
    advice = "Do that work on whole tensors, or once ahead of the loop, or less often."
    if name not in ("", "torch", "numpy", "pandas"):
        advice = f"Call {name} less often, with cheaper settings, or in another thread or process."
    return Words(_joined(f"The time is outside torch's operators{library}.{idle}", where), advice)


@_for(waits.DATA_WAIT)
def _(cost: Cost) -> Words:
    is_fetching = cost.top.where != _loop_line(cost) or cost.top.operator or "_utils/" in (cost.top.via or "")
    if not is_fetching or "_try_get_data" in (cost.top.via or ""):
        return Words("The loop waits for the DataLoader's workers, which cannot keep up.")
    library = f", mostly in {name}" if (name := _library(cost)) and name != "torch" else ""
    text = f"The DataLoader makes each batch in the loop's own process, and this is that work{library}."
    return Words(
        _joined(text, "" if library else costs.work(cost)),
        "Do that work once ahead of the loop, or for a whole batch at a time. Or spread it over more CPUs with "
        "num_workers, which the Trainer calls dataloader_num_workers.",
    )


def _loop_line(cost: Cost) -> str | None:
    """The line that asks the loader for its batches."""
    own = (
        each
        for each in cost.step.account.steady
        if each.stage == "data" and "dataloader.py" in (each.via or "")
    )
    return next((each.where for each in own), cost.top.where)


@_for(memory.SLOW_COPY)
def _(cost: Cost) -> Words:
    copies = [each for each in cost.entries if "Pageable" in (each.kernel or "")]
    top = costliest(copies) or cost.top
    what = f" of {top.operands[0].text}" if top.operands else ""
    if "DtoH" in (top.kernel or ""):
        return Words(
            f"That is a download{what} into pageable memory, which goes through a pinned buffer first.",
            "Keep the data on the GPU, or copy it into a pinned tensor that you reuse.",
        )
    gathering = (
        each for each in cost.entries if not each.kernel and any(one.is_strided for one in each.operands)
    )
    if gather_ns := total_ns(gathering):
        text = f"The source of the upload{what} is strided, so the CPU gathers it first, which takes {time_text(gather_ns)}."
        factor = cost.excess_ns / max(cost.excess_ns - gather_ns, 1)
        return Words(
            text
            + f" So it takes {factor_text(factor)} times as long as from a contiguous one."
            * (1.2 < factor < 20),
            "Lay the data out so that each piece is contiguous, or upload all of it once and slice it on the GPU.",
        )
    return Words(
        f"That is an upload{what} from pageable memory, which the CPU first copies into a pinned buffer.",
        "Pin it, as with pin_memory=True in the DataLoader, and pass non_blocking=True. Or keep it on the GPU.",
    )


@_for(memory.ALLOCATOR)
def _(cost: Cost) -> Words:
    frees, mallocs = (
        sum(each.count for each in cost.entries if name in (each.innermost or ""))
        for name in ("Free", "Malloc")
    )
    text = f"Each step calls cudaFree {amount(frees, 'time')} and cudaMalloc {amount(mallocs, 'time')}"
    if any(each.operator == "cudaFree" for each in cost.entries):
        return Words(
            f"{text}, since it gives torch's cached memory back.",
            "Remove torch.cuda.empty_cache() from the loop.",
        )
    return Words(f"{text}, since torch's cache has no block that fits.")


@_for(queue.IMPLICIT_SYNC)
def _(cost: Cost) -> Words:
    top = max(cost.entries, key=lambda each: each.syncs)
    kernels = " ".join(each.kernel or "" for each in cost.step.account.steady if each.where == top.where)
    where = f", most often in {costs.name_of(top)}" * bool(top.operator)
    text = f"It makes the CPU wait for the GPU {amount(round(cost.syncs), 'time')} a step{where}."
    text = _joined(text, "After each wait the GPU has nothing queued, and idles.", costs.where(cost))
    if not top.operator:
        return Words(text, "Remove that synchronize(), unless a timer needs it.")
    if "HtoD" in kernels and "DtoH" not in kernels:
        return Words(
            text, "Each of those is an upload. Create the tensors on the GPU, or upload them together."
        )
    return Words(text)


@_for(queue.LAUNCH_BOUND)
def _(cost: Cost) -> Words:
    busy_ns = sum(each.device_ns for each in cost.entries)
    text = f"The CPU launches {amount(round(cost.launches), 'kernel')}, which the GPU runs in {time_text(busy_ns)}."
    advice = ""
    if cost.step.is_on("gradients") and not any(map(is_backward, cost.step.account.steady)):
        text += f" It also records gradients that no backward pass uses{_set_at(cost, 'gradients')}."
        advice = f"Run the model under torch.inference_mode(). {queue.LAUNCH_BOUND.advice}"
    elif 2 * total_ns(each for each in cost.entries if each.stage == "optimizer") > cost.excess_ns:
        advice = (
            "Pass fused=True or foreach=True to the optimizer, so that one kernel serves many parameters."
        )
    return Words(_joined(text, costs.where(cost)), advice)


@_for(startup.NEW_SHAPE)
def _(cost: Cost) -> Words:
    if cost.step.is_on("cudnn_benchmark"):
        return SEARCH
    return Words(
        _joined("Most steps bring a new input shape, and cuDNN plans its work for each.", costs.work(cost))
    )
