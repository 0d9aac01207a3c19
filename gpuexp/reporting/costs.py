"""Words a part of a step: what it is, where it is, and what it launches."""

from gpuexp.analysis.causes.cause import Claim
from gpuexp.analysis.symptoms.costs import Cost, work_of
from gpuexp.model.account import Entry
from gpuexp.reporting.blocks import clipped
from gpuexp.reporting.words import amount, listed, time_text
from gpuexp.trace.difference import rows_by, total_ns

_MOST_NAMED, _LONGEST_NAME = 3, 80
# An operator or a kernel is named from this share of the cost.
_NAMED_SHARE, _ALL_SHARE = 0.1, 0.95


def place_of(entry: Entry) -> str:
    """A trace file knows the function that a line is in, and not the line."""
    parts = (
        entry.where and f"the function at {entry.where}",
        entry.module and f"module {entry.module}",
        None
        if entry.operator and (entry.via or "").endswith("()")
        else entry.via,  # the operator's own function
    )
    return ", ".join(clipped(each, _LONGEST_NAME) for each in parts if each)


def _name(entry: Entry) -> str:
    return clipped(entry.outermost or entry.kernel or "", _LONGEST_NAME)


def title(claim: Claim, cost: Cost) -> str:
    what = claim.cause.doing or _name(cost.top) or "time outside torch's operators"
    what = what if what == _name(cost.top) else what[0].upper() + what[1:]
    share = cost.excess_ns / cost.step_ns
    return f"{what}: {time_text(cost.excess_ns)}{' a step' * (cost.count > 1)} ({share:.0%})."


def _work(cost: Cost) -> str:
    rows = [row for row in rows_by(work_of, cost.entries, []) if _name(row.top)]
    if len(rows) > 1:
        named = [row for row in rows[:_MOST_NAMED] if row.gain_ns >= _NAMED_SHARE * cost.excess_ns]
        texts = [f"{_name(row.top)} ({time_text(row.gain_ns)})" for row in named]
        return f"The largest {'parts are' if len(texts) > 1 else 'part is'} {listed(texts)}." * bool(texts)
    calls = sum(
        each.count
        for each in cost.entries
        if each.operator and each.operator == each.outermost and not each.kernel
    )
    return f"It runs {amount(calls, 'time')}{' a step' * (cost.count > 1)}." * (calls > 1)


def _inside(cost: Cost) -> str:
    """The kernel or the innermost operator that has the most of its time, and the inputs of that."""
    row = rows_by(lambda each: each.kernel or each.innermost, cost.entries, [])[0]
    top = max(row.ours, key=lambda each: each.wall_ns)
    if not (name := top.kernel or top.innermost) or row.gain_ns < _NAMED_SHARE * cost.excess_ns:
        return ""
    inputs = listed([each.text for each in top.operands if each.shape][:_MOST_NAMED])
    inputs = f"{'inputs such as ' * (len(row.ours) > 1 or top.count > 1)}{inputs}" * bool(inputs)
    if name == _name(cost.top) and row.gain_ns > _ALL_SHARE * cost.excess_ns:
        return f"It works on {inputs}." * bool(inputs)
    part = "Nearly all" if row.gain_ns > _ALL_SHARE * cost.excess_ns else time_text(row.gain_ns)
    side = ("on the GPU, " if top.kernel else "on the CPU, ") * cost.result.point.on_gpu
    return f"{part} of it is {side}in {clipped(name, _LONGEST_NAME)}{f', on {inputs}' * bool(inputs)}."


def _where(cost: Cost) -> str:
    place = place_of(cost.top)
    there_ns = total_ns(each for each in cost.entries if place_of(each) == place)
    part = f" ({time_text(there_ns)} of it)" * (there_ns < _ALL_SHARE * cost.excess_ns)
    return f"Where: {place}{part}." * bool(place)


def details(claim: Claim, cost: Cost) -> str:
    counts = [f"launches {amount(round(cost.launches), 'kernel')}"] * (cost.launches > 1.5)
    counts += [f"waits for the GPU {amount(round(cost.syncs), 'time')}"] * (cost.syncs > 0.5)
    texts = [
        _work(cost),
        f"It {listed(counts)}." * bool(counts),
        _inside(cost),
        _where(cost),
        claim.cause.meaning * bool(claim.cause.cost),
    ]
    return " ".join(filter(None, texts))
