"""Comparisons point by point."""

from collections.abc import Callable, Hashable

from gpuexp.model import labels
from gpuexp.model.result import Result
from gpuexp.reporting import folding
from gpuexp.reporting.blocks import Block, Note, Table, clipped
from gpuexp.reporting.compared import Comparison, Comparisons
from gpuexp.reporting.machines import verdict_cell
from gpuexp.reporting.words import (
    bytes_text,
    interval_text,
    rate_text,
    ratio_number,
    signed_time_text,
    time_text,
)

# The first to go where there is no room.
_OPTIONAL = ("its interval", "device part", "host part", "peak memory", "bound", "candidate", "interval")
_Cell = Callable[[Comparison], str]


def _cells(result: Comparisons, name: str) -> dict[str, _Cell]:
    cells: dict[str, _Cell] = {
        name: lambda each: time_text(each.candidate_ns),
        "ratio": lambda each: ratio_number(each.ratio),
        "interval": lambda each: interval_text(each.low, each.high),
        "verdict": lambda each: verdict_cell(each.verdict),
    }
    if result[0].clock == "wall" and any(each.device_ratio for each in result):
        cells |= {
            "on device": _on_device,
            "its interval": lambda each: interval_text(each.device_low, each.device_high),
            "host part": lambda each: signed_time_text(each.host_part_ns),
            "device part": lambda each: signed_time_text(each.device_part_ns),
        }
    if any(each.items_per_s for each in result):
        cells["items/s"] = lambda each: rate_text(each.items_per_s)
    if any(each.bound for each in result):
        cells["bound"] = lambda each: each.bound or "-"
    if any(each.peak_bytes or each.baseline_peak_bytes for each in result):
        cells["peak memory"] = lambda each: (
            f"{bytes_text(each.baseline_peak_bytes)} → {bytes_text(each.peak_bytes)}"
        )
    return cells


def _on_device(each: Comparison) -> str:
    return (
        f"{ratio_number(each.device_ratio)} {verdict_cell(each.device_verdict):6}"
        if each.device_ratio
        else "-"
    )


def _on_the_wall(each: Comparison) -> str:
    return f"{ratio_number(each.ratio)} {verdict_cell(each.verdict):6}"


def tables(result: Comparisons, machines: dict[str, str], most_rows: int | None) -> list[Block]:
    """With `most_rows` None, nothing is left out or folded."""
    lines: dict[Hashable, dict[str, Comparison]] = {}
    results: dict[Hashable, Result] = {}
    for each, pair in zip(result, result.pairs, strict=True):
        key = (each.point, each.baseline_point_id, None if result.is_across else each.candidate)
        lines.setdefault(key, {})[each.candidate] = each
        results.setdefault(key, pair.candidate)
    folded = folding.folded(list(results.values())) if most_rows else dict.fromkeys(results.values(), "")
    shown = [key for key in lines if results[key] in folded]
    is_decided = {
        key: any({each.verdict, each.device_verdict} & {"faster", "slower"} for each in lines[key].values())
        for key in shown
    }
    kept = set(sorted(shown, key=lambda key: not is_decided[key])[:most_rows])
    staged = any(each.stage for each in result)
    headers = [*[""] * (not result.is_across), *map(labels.short, result.names), *["stage"] * staged]

    def names(key: Hashable) -> list[str]:
        first, own = next(iter(lines[key].values())), results[key]
        values = [
            clipped((name == "dtype" and folded[own]) or labels.value_text(name, own.point), 40)
            for name in result.names
        ]
        return [*[clipped(first.candidate, 40)] * (not result.is_across), *values, *[first.stage] * staged]

    def table(columns: list[tuple[str, str | None, _Cell]], *, optional: tuple[str, ...] = ()) -> Table:
        """Each column is of one candidate, or of the line's only one."""
        rows = []
        for key in filter(kept.__contains__, shown):
            line = lines[key]
            found = (
                (cell, line.get(name) if name else next(iter(line.values()))) for _, name, cell in columns
            )
            cells = [cell(each) if each else "-" for cell, each in found]
            rows += [[*names(key), *cells]] * (set(cells) != {"-"})
        return Table(
            [*headers, *(title for title, *_ in columns)], rows, len(headers), optional if most_rows else ()
        )

    candidates = list(dict.fromkeys(each.candidate for each in result))
    first = machines[result[0].baseline] if result.is_across else "baseline"
    baseline: tuple[str, str | None, _Cell] = (first, None, lambda each: time_text(each.baseline_ns))
    blocks: list[Block]
    if not result.is_across:
        # One time in every row says less than each row's own.
        repeated = ("baseline",) * (len(result) > 1 and len({each.baseline_point_id for each in result}) == 1)
        blocks = [
            table(
                [baseline, *((title, None, cell) for title, cell in _cells(result, "candidate").items())],
                optional=(*_OPTIONAL[:-2], *repeated, *_OPTIONAL[-2:]),
            )
        ]
    elif len(candidates) == 1 or not most_rows:
        blocks = [
            table(
                [baseline, *((title, name, cell) for title, cell in _cells(result, machines[name]).items())],
                optional=(*_OPTIONAL[:-2], machines[name], _OPTIONAL[-1], first),
            )
            for name in candidates
        ]
    else:
        blocks = [table([baseline, *((machines[name], name, _on_the_wall) for name in candidates)])]
        if result[0].clock == "wall" and any(each.device_ratio for each in result):
            blocks += [
                Note("On the device:"),
                table([(machines[name], name, _on_device) for name in candidates]),
            ]
    notes = ["? is inconclusive."] * any(
        "inconclusive" in (each.verdict, each.device_verdict) for each in result
    )
    if left_out := len(lines) - len(kept):
        notes.append(f"{left_out:,} more rows are left out; --all prints them.")
    return blocks + [Note(" ".join(notes))] * bool(notes)
