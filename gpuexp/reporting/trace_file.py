"""A file of torch.profiler: how long a step takes, its largest costs, and what the file cannot tell."""

from collections.abc import Callable

from gpuexp.analysis.causes.cause import Claim
from gpuexp.analysis.symptoms.costs import Cost, busy_share, step_ns
from gpuexp.model.account import Account, Entry, Part
from gpuexp.model.finding import Finding
from gpuexp.model.result import Result
from gpuexp.reporting import accounts, costs, findings
from gpuexp.reporting.blocks import Block, Heading, Item, Note, Table, clipped
from gpuexp.reporting.compared import Comparisons
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import change_against, counted, time_text
from gpuexp.store.run import StoredRun
from gpuexp.trace.difference import Row, rows_by, total_ns

_MOST_COSTS, _MOST_ROWS, _LONGEST_NAME = 5, 8, 50
_SOURCES = {"profiler": "as the profiler marked them", "optimizer": "each ending with the optimizer's step"}
_GROUPINGS: dict[str, Callable[[Entry], str | None]] = {
    "function": lambda each: each.where,
    "module": lambda each: each.module,
    "operator": lambda each: each.outermost,
}
_OUTSIDE = "outside any operator"
# A program is called healthy if this much of a step is the GPU's work, or without a GPU that of torch's operators.
_HEALTHY_SHARE = 0.7
_ONE_TRACE = (
    "One trace a side gives no confidence interval, so there is no verdict. "
    "The profiler slows the CPU, so counts and GPU times say more than CPU times."
)
_INFLATED = "The profiler slows the CPU, so CPU times are too long here"


def opening(found: Survey, *, everything: bool = False) -> list[Block]:
    run, whole = found.run, found.run.measured[0]
    account = run.accounts[whole.key]
    blocks: list[Block] = [Note(" ".join(filter(None, (_step(found, account), _kernels(found)))))]
    ranked = list(zip(found.diagnosis.conclusions, found.findings, strict=True))
    for number, (conclusion, finding) in enumerate(ranked[: None if everything else _MOST_COSTS], 1):
        title, text = _words(found, conclusion.claim, finding)
        blocks.append(Item(f"{number}. {title}", [*[text] * bool(text), *findings.advice(finding.advice)]))
    working = [each for each in account.steady if (each.kernel if whole.point.on_gpu else each.operator)]
    is_working = total_ns(working) > _HEALTHY_SHARE * step_ns(whole, account)
    if is_working and all(each.rank == "remark" for each in found.findings):
        blocks.insert(
            1,
            Note("The trace shows no fault: the time goes into torch's operators, and little into waiting."),
        )
    return [*blocks, Note(_limits(run, account))]


def _words(found: Survey, claim: Claim, finding: Finding) -> tuple[str, str]:
    if isinstance(claim.symptom, Cost):
        return costs.title(claim, claim.symptom), costs.details(claim, claim.symptom)
    what = "The first step" if finding.symptom == "first_call" else "Slow steps"
    share = _percent(finding.lost_ns / found.figures.total_ns[""])
    return f"{what}: {time_text(finding.lost_ns)} more than usual ({share} of the trace).", finding.evidence


def _step(found: Survey, account: Account) -> str:
    whole, source = found.run.measured[0], found.figures.outcome.steps_from or ""
    busy = f"the GPU is busy for {_percent(busy_share(whole, account))} of it"
    gpu = busy if whole.point.on_gpu else "the trace has nothing on a GPU"
    if source not in _SOURCES:
        return f"The trace covers {time_text(whole.wall_ns)}, and {gpu}. It has no steps, so all of it counts as one."
    first = f" The first took {time_text(whole.first_ns)}, and is left out." * bool(whole.first_ns)
    steps = f"There {'is' if found.figures.steps == 1 else 'are'} {counted(found.figures.steps, 'step')}"
    return f"A step takes {time_text(whole.wall_ns)}, and {gpu}. {steps}, {_SOURCES[source]}.{first}"


def _percent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"


def _kernels(found: Survey) -> str:
    whole = found.run.measured[0]
    kernels = [each for each in found.run.kernels_by_result().get(whole.key, []) if each.kind == "kernel"]
    count, time_ns = (whole.n * sum(getattr(each, name) for each in kernels) for name in ("count", "time_ns"))
    later = "After that, " if whole.first_ns else "In all, "
    return f"{later}the GPU runs {counted(round(count), 'kernel')} for {time_text(time_ns)}." * bool(kernels)


def _limits(run: StoredRun, account: Account) -> str:
    texts = [
        _INFLATED + ", and the GPU is idle more than it would be."
        if run.measured[0].point.on_gpu
        else f"{_INFLATED}."
    ]
    lacking = ["with_stack=True for your functions and modules"] * (
        not any(each.where for each in account.steady)
    )
    lacking += ["record_shapes=True for the inputs"] * (not any(each.inputs for each in account.steady))
    texts += ["A trace names each function by one line, which need not be the line that costs."] * any(
        each.where for each in account.steady
    )
    texts += [f"To see more, give the profiler {', and '.join(lacking)}."] * bool(lacking)
    return " ".join(texts)


def tables(found: Survey, *, everything: bool = False) -> list[Block]:
    whole = found.run.measured[0]
    account, most = found.run.accounts[whole.key], None if everything else _MOST_ROWS
    per_step = " in an average step" * (whole.n > 1)
    blocks: list[Block] = []
    for name, key in _GROUPINGS.items():
        rows = [row for row in rows_by(key, account.steady, []) if row.gain_ns > 0]
        if any(key(row.ours[0]) for row in rows):
            headers = [name, *(["on the GPU", "GPU idle"] if whole.point.on_gpu else ["time"]), "share"]
            cells = [
                [
                    clipped(key(row.ours[0]) or f"outside any {name}", _LONGEST_NAME),
                    *_times(row, whole, account),
                ]
                for row in rows[:most]
            ]
            blocks += [Heading(f"Time by {name}{per_step}", 3), Table(headers, cells)]
    if kernels := _kernel_rows([each for each in account.steady if each.kernel]):
        blocks += [
            Heading(f"Kernels and copies{per_step}", 3),
            Table(["kernel", "count", "time"], kernels[:most]),
        ]
    return blocks


def _times(row: Row, whole: Result, account: Account) -> list[str]:
    on_gpu_ns = total_ns(each for each in row.ours if each.kernel)
    times_ns = [on_gpu_ns] * whole.point.on_gpu + [row.gain_ns - on_gpu_ns]
    return [*map(time_text, times_ns), f"{row.gain_ns / step_ns(whole, account):.0%}"]


def _kernel_rows(entries: list[Entry]) -> list[list[str]]:
    """Their own times, including the part in which other kernels run too."""
    sums = [
        (
            sum(each.device_ns for each in row.ours),
            sum(each.count for each in row.ours),
            row.ours[0].kernel or "",
        )
        for row in rows_by(lambda each: each.kernel, entries, [])
    ]
    return [
        [clipped(name, _LONGEST_NAME), f"{round(count, 1):,g}", time_text(time_ns)]
        for time_ns, count, name in sorted(sums, reverse=True)
    ]


def change(result: Comparisons) -> list[Block]:
    """For each later trace: how a step has changed, and the rows that make up the difference."""
    blocks: list[Block] = []
    for each in result:
        ours, theirs = each.candidate, each.baseline
        times = f"{time_text(each.candidate_ns)} against {time_text(each.baseline_ns)}"
        is_even = abs(each.ratio - 1) < 0.005
        change = f"as long as in {theirs}" if is_even else change_against(each.ratio, f"in {theirs}")
        # These times are as traced, so none is marked as an estimate.
        parts: list[Part] = [
            {**part, "host_ns": 0, "operator": part["operator"] or (None if part["kernel"] else _OUTSIDE)}
            for part in each.account
        ]
        blocks.append(Note(f"A step in {ours} is {change}: {times}. {_ONE_TRACE}"))
        if parts:
            blocks.append(Heading(f"What {ours} spends beyond {theirs}", 3))
            blocks += accounts.difference_table(parts, each.candidate_ns - each.baseline_ns, _MOST_ROWS)
    return blocks
