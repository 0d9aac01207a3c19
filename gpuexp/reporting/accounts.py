"""Accounts and their differences, as tables."""

from gpuexp.model.account import Account, Part
from gpuexp.reporting.blocks import Block, Note, Table, clipped
from gpuexp.reporting.words import signed_time_text, time_text
from gpuexp.trace import difference

_MOST_CHARACTERS = 80
_ESTIMATES = "~ marks an estimate of CPU time: what the profiler recorded, less its own overhead."
_UNEXPLAINED = "not explained by the trace"


def _names(part: Part, with_kernels: bool) -> list[str]:
    what = part["operator"] or (
        "-" if part["kernel"] else f"Python in {part['via']}" if part["via"] else "Python"
    )
    return [
        clipped(each, _MOST_CHARACTERS)
        for each in (part["where"] or "-", what, *[part["kernel"] or "-"] * with_kernels)
    ]


def _mark(part: Part) -> str:
    return "~" * (abs(part["host_ns"]) > abs(part["wall_ns"]) / 2)


def _count(count: float) -> str:
    return f"{round(count, 1):,g}" if count else "-"


def _table(
    parts: list[Part], counts: list[str], numbers: list[list[str]], rest: list[tuple[str, str]]
) -> list[Block]:
    with_kernels = any(part["kernel"] for part in parts)
    names = ["where", "operator", *["kernel"] * with_kernels]
    rows = [[*_names(part, with_kernels), *own] for part, own in zip(parts, numbers, strict=True)]
    rows += [["", name, *[""] * (len(names) + len(counts) - 3), time] for name, time in rest]
    return [
        Table([*names, *counts], rows, len(names), flows=True),
        *[Note(_ESTIMATES)] * any(map(_mark, parts)),
    ]


def difference_table(parts: list[Part], gap_ns: float, most_rows: int) -> list[Block]:
    shown, others = parts[:most_rows], sum(part["wall_ns"] for part in parts[most_rows:])
    numbers = [
        [
            _count(part["count"]),
            _count(part["baseline_count"]),
            _mark(part) + signed_time_text(part["wall_ns"]),
        ]
        for part in shown
    ]
    rest = [("smaller rows", signed_time_text(others))] * (len(parts) > most_rows)
    rest += [(_UNEXPLAINED, signed_time_text(gap_ns - sum(part["wall_ns"] for part in parts)))]
    return _table(
        shown,
        ["calls", "calls in baseline", "difference"],
        numbers,
        [*rest, ("measured difference", signed_time_text(gap_ns))],
    )


def account_table(account: Account, wall_ns: float, most_rows: int) -> list[Block]:
    rows = difference.rows_by(lambda entry: (entry.where, entry.operator or entry.kernel), account.steady, [])
    parts, others = [row.part() for row in rows[:most_rows] if row.gain_ns > 0], rows[most_rows:]
    numbers = [[_count(part["count"]), _mark(part) + time_text(part["wall_ns"])] for part in parts]
    rest = [("smaller rows", time_text(sum(row.gain_ns for row in others)))] * bool(others)
    rest += [
        (_UNEXPLAINED, time_text(max(0, wall_ns - difference.total_ns(account.steady)))),
        ("measured time", time_text(wall_ns)),
    ]
    return _table(parts, ["calls", "time"], numbers, rest)
