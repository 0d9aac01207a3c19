"""Words a part of a step: where it is, what it costs, and what runs in it."""

from gpuexp.analysis.causes.cause import Claim
from gpuexp.analysis.symptoms.costs import Cost, by_neighbors, is_backward, line_of, work_of
from gpuexp.model.account import Entry
from gpuexp.reporting.blocks import clipped
from gpuexp.reporting.words import amount, listed, time_text
from gpuexp.trace.difference import rows_by, total_ns

_MOST_NAMED, _MOST_LINES, _LONGEST_NAME = 3, 5, 80
# An operator, a kernel or a line is named from this share of the cost.
_NAMED_SHARE, _MOST_SHARE, _ALL_SHARE = 0.1, 0.8, 0.95
# A share of all time is named as such if it is this far below the share of a typical step.
_ALIKE_SHARES = 0.03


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


def name_of(entry: Entry) -> str:
    return clipped(entry.outermost or entry.kernel or "", _LONGEST_NAME)


def is_switch(claim: Claim) -> bool:
    """Whether its place is the line that has set a switch."""
    return not isinstance(claim.place, Entry)


def lines_of(claim: Claim) -> list[str]:
    """The lines to name: the claim's own, and those of its neighbours that cost much too."""
    cost, where = claim.cost, claim.place and claim.place.where
    if not where or is_switch(claim):
        return [where] if where else []
    least_ns = _NAMED_SHARE * total_ns(cost.entries) / 2
    large = [
        each for each in cost.entries if each.where == where or cost.lines.get(each.where or "", 0) > least_ns
    ]
    group = next(own for own in by_neighbors(large) if any(each.where == where for each in own))
    return [each for each in cost.lines if any(entry.where == each for entry in group)][:_MOST_LINES]


def lines_text(wheres: list[str]) -> str:
    (file, first), (_, last) = line_of(min(wheres, key=line_of)), line_of(max(wheres, key=line_of))
    return f"{file}:{first}" + f"-{last}" * (last != first)


def title(claim: Claim, share: float | None = None) -> str:
    """`share` is of the whole run, where that is known."""
    cost = claim.cost
    unit = " a pass" if cost.result.is_timer else " a step" * (cost.count > 1)
    portion = f"{cost.share if share is None else share:.0%}"
    portion += " of all time" * (share is not None and cost.share - share > _ALIKE_SHARES)
    size = f"{time_text(cost.excess_ns)}{unit} ({portion})"
    lines = [] if cost.result.is_trace_file else lines_of(claim)
    is_there = is_switch(claim) or sum(cost.lines.get(each, 0) for each in lines) > _MOST_SHARE * total_ns(
        cost.entries
    )
    if lines and is_there and lines != [cost.step.outer_line]:
        return f"{lines_text(lines)} {'costs' if is_switch(claim) else 'takes'} {size}."
    doing = claim.cause.doing
    if cost.result.is_trace_file or doing:
        what = doing or name_of(cost.top) or "time outside torch's operators"
        what = what if not doing and name_of(cost.top) else ("Time " * doing.startswith("in ") + what)
        what = what if what == name_of(cost.top) else what[0].upper() + what[1:]
    else:
        what = name_of(cost.top) or "Time outside torch's operators"
        is_spread = len({work_of(each) for each in cost.entries}) > 1
        what = f"Module {cost.top.module}" if is_spread and cost.top.module and name_of(cost.top) else what
    most = f", most of all at {lines_text(lines)}" if lines and lines != [cost.step.outer_line] else ""
    return f"{what}: {size}{most}."


def work(cost: Cost) -> str:
    rows = [row for row in rows_by(work_of, cost.entries, []) if name_of(row.top)]
    if len(rows) > 1 and rows[0].gain_ns < _ALL_SHARE * total_ns(cost.entries):
        named = [row for row in rows[:_MOST_NAMED] if row.gain_ns >= _NAMED_SHARE * cost.excess_ns]
        texts = [f"{name_of(row.top)} ({time_text(row.gain_ns)})" for row in named]
        return f"The largest {'parts are' if len(texts) > 1 else 'part is'} {listed(texts)}." * bool(texts)
    calls = cost.step.cost(rows[0].ours).calls if rows else 0
    subject = "It" if cost.result.is_trace_file or not rows else name_of(rows[0].top)
    return f"{subject} runs {amount(calls, 'time')}{' a step' * (cost.count > 1)}." * (calls > 1)


def inputs_of(entry: Entry) -> str:
    return listed([each.text for each in entry.operands if each.shape][:_MOST_NAMED])


def inside(cost: Cost) -> str:
    """The kernel or the innermost operator that has the most of its time, and the inputs of that."""
    row = rows_by(lambda each: each.kernel or each.innermost, cost.entries, [])[0]
    top = max(row.ours, key=lambda each: each.wall_ns)
    if not (name := top.kernel or top.innermost) or row.gain_ns < _NAMED_SHARE * cost.excess_ns:
        return ""
    inputs = inputs_of(top)
    inputs = f"{'inputs such as ' * (len(row.ours) > 1 or top.count > 1)}{inputs}" * bool(inputs)
    if name == name_of(cost.top) and row.gain_ns > _ALL_SHARE * cost.excess_ns and cost.result.is_trace_file:
        return f"It works on {inputs}." * bool(inputs)
    part = "Nearly all" if row.gain_ns > _ALL_SHARE * cost.excess_ns else time_text(row.gain_ns)
    side = ("on the GPU, " if top.kernel else "on the CPU, ") * cost.step.on_gpu
    return f"{part} of it is {side}in {clipped(name, _LONGEST_NAME)}{f', on {inputs}' * bool(inputs)}."


def backward_part(cost: Cost) -> str:
    backward_ns = total_ns(filter(is_backward, cost.entries))
    if cost.result.is_trace_file or backward_ns < _NAMED_SHARE * cost.excess_ns:
        return ""
    is_all = backward_ns > _ALL_SHARE * total_ns(cost.entries)
    return "That is its backward pass." if is_all else f"{time_text(backward_ns)} of it is the backward pass."


def _most_in(cost: Cost, name: str) -> str | None:
    """The module or the library function that has most of its time, or in a library's loop the largest part."""
    row = rows_by(lambda each: getattr(each, name), cost.entries, [])[0]
    least = _NAMED_SHARE if cost.top.where == cost.step.outer_line else 0.5
    value = getattr(row.ours[0], name)
    return clipped(value, _LONGEST_NAME) if value and row.gain_ns > least * total_ns(cost.entries) else None


def where(cost: Cost) -> str:
    if not cost.result.is_trace_file:
        module, via = _most_in(cost, "module"), _most_in(cost, "via")
        parts = [f"module {module}"] * bool(module) + [str(via)] * bool(via)
        return f"Mostly in {', '.join(parts)}." * bool(parts)
    place = place_of(cost.top)
    there_ns = total_ns(each for each in cost.entries if place_of(each) == place)
    part = f" ({time_text(there_ns)} of it)" * (there_ns < _ALL_SHARE * cost.excess_ns)
    return f"Where: {place}{part}." * bool(place)


def counts(cost: Cost) -> str:
    texts = [f"launches {amount(round(cost.launches), 'kernel')}"] * (cost.launches > 1.5)
    texts += [f"waits for the GPU {amount(round(cost.syncs), 'time')}"] * (cost.syncs > 0.5)
    return f"It {listed(texts)}." * bool(texts)
