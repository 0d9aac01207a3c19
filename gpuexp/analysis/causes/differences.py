"""Names for the difference between two accounts. The rows say where it is, and a name adds what kind it is."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuexp.analysis.causes.cause import ENOUGH, Basis, Cause, Difference, Mask, Support
from gpuexp.analysis.causes.operators import is_in_a_loop, is_unaligned
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.symptoms.costs import Cost, is_backward, is_python
from gpuexp.analysis.symptoms.kinds import Stalls
from gpuexp.model.account import IN_PYTHON, Entry
from gpuexp.model.axes import COMPARED_AXES
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats
from gpuexp.trace import difference
from gpuexp.trace.difference import COPIES, Change, Row, calls_in, costliest, total_ns

# What the CPU waits for costs time in whichever row it falls, and so do these.
_IN_ANY_ROW = ("implicit_sync", "launch_bound", "allocator")
_LARGER_FACTOR = 1.2
# Calling an operator takes at most this much Python. torch's own functions count as Python only from the longer time.
_DISPATCH_NS, _SHORT_NS = 50_000, 1_000_000
# A line that only calls on, as to a module or a loader, is allowed as much as this many operators.
_LEAST_CALLS = 5


@dataclass(frozen=True)
class OtherWay:
    """One outer operator on both sides, which does its work through another inner one."""

    outer: Row
    ours: Entry
    theirs: Entry


@dataclass(frozen=True)
class LargerInputs:
    # Their elements, over those of a typical step.
    factor: float


def _has_operators(found: Difference) -> bool:
    if not found.accounts:
        return False
    return not found.result.is_watched or all(each.has_operators for each in found.accounts)


def _rows_with(*changes: Change) -> Callable[[Difference], Support | None]:
    """A rule that claims the rows with one of these changes. Its evidence is the largest."""

    def rule(found: Difference) -> Support | None:
        rows = (
            [row for row in found.rows if row.gain_ns > 0 and row.change in changes]
            if _has_operators(found)
            else []
        )
        return Support(sum(row.gain_ns for row in rows), rows[0], rows[0].top) if rows else None

    return rule


def _all_has_grown(found: Difference) -> bool:
    """Whether the user has asked for more data: along an axis, or with larger inputs for most of the call's work."""
    operators = [row for row in found.rows if row.change != "python"]
    grown_ns = sum(total_ns(row.theirs) for row in operators if row.operands and row.operands.growth > 1)
    is_other_code = found.pair.axis in ("variant", *COMPARED_AXES)
    return not is_other_code or grown_ns > ENOUGH * sum(total_ns(row.theirs) for row in operators)


def _more_calls(found: Difference) -> Support | None:
    """Counts are exact, where the traced times of a loop that has one more round are not. Its Python grows with it."""
    by_time, operators = _rows_with("count")(found), [row for row in found.rows if row.change != "python"]
    more = [row for row in operators if row.theirs and row.more_calls_ns > 0 and row.change != "copy"]
    if not found.accounts or not more:
        return by_time
    growth = sum(max(0, row.more_calls_ns) for row in operators if row.theirs) / max(
        sum(total_ns(row.theirs) for row in operators), 1
    )
    cost_ns, top = growth * total_ns(found.accounts[1].steady), max(more, key=lambda row: row.more_calls_ns)
    return by_time if by_time and by_time.covered_ns >= cost_ns else Support(cost_ns, top, top.top)


def _other_way(found: Difference) -> Support | None:
    if not found.accounts:
        return None
    row = difference.rows_by(
        lambda entry: entry.outermost, found.accounts[0].steady, found.accounts[1].steady
    )[0]
    outer = Row(
        *([each for each in side if each.operator == each.outermost] for side in (row.ours, row.theirs))
    )
    other = costliest(row.theirs)
    if not (other and other.operator and outer.ours and outer.theirs) or calls_in(outer.ours) > calls_in(
        outer.theirs
    ):
        return None
    known = {*(each.innermost for each in row.theirs), *COPIES, IN_PYTHON}
    new = [each for each in row.ours if each.innermost not in known]
    is_replaced = other.innermost not in {each.innermost for each in row.ours}
    if is_replaced and (top := costliest(new)) and row.gain_ns >= ENOUGH * found.excess_ns:
        return Support(row.gain_ns, OtherWay(outer, top, other), top)
    return None


def _input_factors(series: Series, calls: Indices) -> Floats:
    return series.at(Sample.input_numel, calls) / max(series.typical(Sample.input_numel), 1)


def _had_larger_inputs(series: Series, stalls: Stalls) -> Mask:
    """The work can grow with the square of an input's size, as attention's does."""
    factors, usual_ns = _input_factors(series, stalls.calls), stalls.wall_ns - stalls.each_excess_ns
    fits = (factors > _LARGER_FACTOR) & (usual_ns * (factors**2 - 1) > ENOUGH * stalls.each_excess_ns)
    return fits & (stalls.kind == "spikes")


def _input_growth(series: Series, calls: Indices) -> LargerInputs:
    return LargerInputs(stats.median(_input_factors(series, calls)))


def _is_own_python(cost: Cost) -> bool:
    """Each operator brings a little Python with it, and the backward pass's is the autograd engine."""
    top, place = cost.top, cost.place
    if not is_python(top) or (is_backward(top) and not top.operator) or cost.result.is_trace_file:
        return False
    python_ns = total_ns(filter(is_python, place.entries))
    is_torchs = (top.via or "").partition(" in ")[2].startswith("torch/") or (top.module and not place.calls)
    return python_ns > _DISPATCH_NS * (place.calls + _LEAST_CALLS) and not (
        is_torchs and python_ns < _SHORT_NS
    )


KERNEL_CHOICE = Cause(
    "kernel_choice",
    Basis.ACCOUNT,
    "Both sides call one operator, and torch picks another kernel for it.",
    "",
    difference=lambda found: _other_way(found) or _rows_with("kernel")(found),
    cost=is_unaligned,
    is_one_finding=True,
    symptom_of=("implicit_sync",),
)
EXTRA_WORK = Cause(
    "extra_work",
    Basis.ACCOUNT,
    "Operators run more often than they need to, or than on the faster side.",
    "Do that work once, or in one operator, if it is needed at all.",
    difference=_more_calls,
    cost=is_in_a_loop,
    symptom_of=(*_IN_ANY_ROW, "kernel_choice"),
)
EXTRA_COPY = Cause(
    "extra_copy",
    Basis.ACCOUNT,
    "The slower side makes a copy: a cast, a change of layout, or a broadcast operand written out.",
    "Give the operator its data in the dtype and the layout that it works in.",
    difference=_rows_with("copy"),
    symptom_of=_IN_ANY_ROW,
)
MORE_DATA = Cause(
    "more_data",
    Basis.ACCOUNT,
    "The same operators get larger inputs. That explains a comparison or a slow step, and is no fault.",
    "",
    difference=lambda found: _rows_with("size")(found) if _all_has_grown(found) else None,
    seen_in=_had_larger_inputs,
    details=_input_growth,
    expected_in=("difference",),
    symptom_of=("new_shape", "compile"),
    rank="remark",
)
SLOWER_OP = Cause(
    "slower_op",
    Basis.ACCOUNT,
    "The same operator takes longer: on other inputs, or with the same ones.",
    "",
    difference=lambda found: _rows_with("time", *() if _all_has_grown(found) else ("size",))(found),
    symptom_of=(*_IN_ANY_ROW, "page_faults"),
)
PYTHON = Cause(
    "python",
    Basis.ACCOUNT,
    "The time is outside torch's operators: in Python, or in a library such as NumPy.",
    "Do that line's work in bulk, or once ahead of the loop. A faster GPU will not help.",
    difference=_rows_with("python"),
    cost=_is_own_python,
    symptom_of=(*_IN_ANY_ROW, "cpu_operator"),
)
