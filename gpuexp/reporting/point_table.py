"""A run's points, a row each."""

from collections.abc import Callable

from gpuexp.analysis.compare import fits, gate
from gpuexp.model import labels
from gpuexp.model.result import Result
from gpuexp.model.samples import CLOCKS
from gpuexp.model.settings import CHOOSABLE_CLOCKS
from gpuexp.reporting import doubts, folding
from gpuexp.reporting.blocks import Block, Note, Table, clipped
from gpuexp.reporting.machines import verdict_cell
from gpuexp.reporting.survey import Figures, Survey
from gpuexp.reporting.words import bytes_text, digits, range_text, rate_text, ratio_number, time_text

_OTHER_CLOCKS = [clock for clock in CHOOSABLE_CLOCKS if clock != "wall"]
# The least needed first. What a finding is about comes last.
_OPTIONAL = (
    "p99",
    "first",
    "spikes",
    *(f"call {at}" for at in range(7, 1, -1)),
    "peak memory",
    "95% interval",
    "on device",
    "kernels",
    "TFLOP/s",
    "bound",
    "GB/s",
)
_ABOUT = {"spikes": "spikes", "first_call": "first"}


def blocks(found: Survey, most_rows: int | None) -> list[Block]:
    """With `most_rows` None, nothing is left out or folded."""
    run, figures = found.run, found.figures
    folded = folding.folded(run.measured) if most_rows else dict.fromkeys(run.measured, "")
    shown, names = list(folded)[:most_rows], found.names
    staged = any(row.stage for row in folded)
    names = names or ([] if staged else [labels.subject_axis(shown[0].point)])
    shorts = [labels.short(name) for name in names]
    columns = [
        (
            name if shorts.count(short) > 1 else short,
            [
                clipped((name == "dtype" and folded[row]) or labels.value_text(name, row.point), 40)
                for row in shown
            ],
        )
        for name, short in zip(names, shorts, strict=True)
    ]
    columns += [("stage", [row.stage for row in shown])] * staged
    leading, measures = len(columns), _measures(shown, figures)
    compared = {pair.candidate: pair for pair in found.to_baselines if pair.axis == gate.axes_of(run)[0]}
    if compared:
        ratios: dict[str, Callable[[Result], str]] = {
            "ratio": lambda row: ratio_number(compared[row].ratio.value) if row in compared else "-",
            "verdict": lambda row: verdict_cell(compared[row].verdict if row in compared else None),
        }
        at = list(measures).index("95% interval") + 1
        measures = dict([*list(measures.items())[:at], *ratios.items(), *list(measures.items())[at:]])
    cells = ((header, [cell(row) for row in shown]) for header, cell in measures.items())
    columns += [(header, own) for header, own in cells if set(own) != {"-"}]
    about = [
        _ABOUT[each.symptom]
        for each in found.findings[:1]
        if each.symptom in _ABOUT and each.rank != "remark"
    ]
    about += ["spikes"] * (not figures.has_warm_up)
    optional = (
        (*(name for name in _OPTIONAL if name not in about), *dict.fromkeys(about)) if most_rows else ()
    )
    table = Table(
        [header for header, _ in columns],
        [list(row) for row in zip(*(own for _, own in columns), strict=True)],
        leading,
        optional,
    )
    notes = [f"{len(folded) - len(shown):,} more rows are left out; 'gpuexp show --all' prints them."] * (
        len(folded) > len(shown)
    )
    notes += ["dtype any: a copy of that size takes the same time in each dtype."] * any(
        folded[row] for row in shown
    )
    if compared:
        first = next(iter(compared.values()))
        baseline = clipped(labels.label(first.baseline.point, gate.axes_of(run)[:1]), 60)
        notes.append(f"The ratio is a row's time over that of the baseline, {baseline}.")
        notes += [
            "It is taken round by round, so it can differ from the ratio of the medians."
        ] * first.ratio.estimate.paired
        notes += ["? is inconclusive."] * any(each.verdict == "inconclusive" for each in compared.values())
        notes += [f"Each verdict is {doubts.ONE_PROCESS}."] * first.ratio.estimate.of_rounds
    notes += [
        "* marks the range of the processes' medians, where they differ too much for an interval."
    ] * any(row.key in figures.disagreeing for row in shown)
    return [table, *[Note(" ".join(notes))] * bool(notes)]


def _measures(rows: list[Result], found: Figures) -> dict[str, Callable[[Result], str]]:
    def median(clock: str) -> Callable[[Result], str]:
        return lambda row: time_text(row.time(clock).median_ns)

    def number(value: float | None) -> str:
        return "-" if value is None else digits(value)

    def error(value: float | None) -> str:
        return "-" if value is None else f"{value:.2g}"

    def position(at: int) -> Callable[[Result], str]:
        return lambda row: time_text(next(iter(found.positions.get(row.key, [])[at:]), None))

    def interval(row: Result) -> str:
        if medians_ns := found.disagreeing.get(row.key):
            return f"*{range_text(medians_ns[0], medians_ns[-1], '–')}"
        return (
            range_text(row.wall.low_ns, row.wall.high_ns, "–")
            if row.wall.low_ns and row.wall.high_ns
            else "-"
        )

    def spikes(row: Result) -> str:
        own = found.spikes.get(row.key)
        return f"{own.count:,}, max {time_text(own.slowest_ns)}" if own else "-"

    positions = max((len(found.positions.get(row.key, ())) for row in rows), default=0)
    measures = {f"call {at}": position(at) for at in range(positions)}
    measures["median"] = median("wall")
    measures["95% interval"] = interval
    measures["items/s"] = lambda row: rate_text(row.items_per_s)
    measures |= {
        "p99": lambda row: time_text(row.tail_ns or row.wall_p99_ns),
        "first": lambda row: time_text(row.first_ns),
    }
    measures |= {CLOCKS[clock].heading: median(clock) for clock in _OTHER_CLOCKS}
    if any(
        row.is_copy or row.bound == "link" or (row.bound != "compute" and (row.bytes or 0) >= 2**16)
        for row in rows
    ):
        measures["GB/s"] = lambda row: number(row.gbps)
    if any(row.flops and fits.is_counted_in_flops(row) for row in rows):
        measures["TFLOP/s"] = lambda row: number(row.tflops if fits.is_counted_in_flops(row) else None)
    measures["bound"] = lambda row: (
        " ".join(filter(None, (row.bound, f"{min(row.bound_share, 1):.0%}" if row.bound_share else "")))
        or "-"
    )
    measures["peak memory"] = lambda row: (
        bytes_text(row.peak_bytes) if any(each.peak_bytes for each in rows) else "-"
    )
    measures["spikes"] = spikes
    measures["max abs error"] = lambda row: error(row.max_abs_error)
    measures["max rel error"] = lambda row: error(row.max_rel_error)
    return measures
