"""What every chart shares: units on log axes, tooltips, and colours that the colour-blind can tell apart."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import altair as alt

from gpuexp.reporting.chart_data import Record
from gpuexp.reporting.words import time_text

# Okabe and Ito's palette. Each colour is paired with a shape, so that none carries meaning alone.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C7A00"]
SHAPES = [
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "cross",
    "triangle-down",
    "triangle-right",
    "triangle-left",
]
GREY = "#9AA0A6"
WIDTH = 620
_TIME_UNITS = (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1))
_BYTE_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))


def _in_units(units: Sequence[tuple[str, float]]) -> str:
    cases = (
        f"datum.value >= {size} ? format(datum.value / {size}, '~r') + ' {name}' : " for name, size in units
    )
    return "".join(cases) + "datum.value"


def log_axis(values: Iterable[float], title: str, *, labels: str | None = None) -> dict[str, Any]:
    """A channel's scale and axis: padded to round ticks, of which there are never too many."""
    known = [value for value in values if value and value > 0] or [1]
    low, high = min(known) / 1.15, max(known) * 1.15
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 0.8 else (1, 1.5, 2, 3, 4, 5, 7)
    ticks = [float(f"{step}e{power}") for power in range(-6, 19) for step in steps]
    start = max(at for at, tick in enumerate(ticks) if tick <= low or not at)
    ticks = ticks[start : next((at for at, tick in enumerate(ticks) if tick >= high), len(ticks)) + 1]
    labels = labels or _in_units(_TIME_UNITS)
    return {
        "scale": alt.Scale(type="log", domain=[ticks[0], ticks[-1]], nice=False),
        "axis": alt.Axis(values=ticks, labelExpr=labels, title=title, labelOverlap=True),
    }


def size_axis(sizes: Iterable[float]) -> dict[str, Any]:
    powers = [math.log2(size) for size in sizes]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    ticks = [2**power for power in range(low, high + 1, 1 + (high - low) // 6)]
    return {
        "scale": alt.Scale(type="log", base=2, domain=[2**low / 1.3, 2**high * 1.3], nice=False),
        "axis": alt.Axis(values=ticks, labelExpr=_in_units(_BYTE_UNITS), title="bytes"),
    }


def by_kind(field: str, kinds: Sequence[str], places: Sequence[int] = ()) -> dict[str, Any]:
    """Colour and shape for the values of a field, in one legend. `places` fixes each one's; -1 is grey."""
    legend = alt.Legend(
        title=None,
        orient="bottom",
        labelLimit=420,
        symbolOpacity=1,
        columns=max(1, 100 // (8 + max(map(len, kinds)))),
    )
    places = places or range(len(kinds))
    colours = [GREY if at < 0 else COLOURS[at % len(COLOURS)] for at in places]
    shapes = [SHAPES[0 if at < 0 else (at + at // len(COLOURS)) % len(SHAPES)] for at in places]
    return {
        "color": alt.Color(f"{field}:N", scale=alt.Scale(domain=list(kinds), range=colours), legend=legend),
        "shape": alt.Shape(f"{field}:N", scale=alt.Scale(domain=list(kinds), range=shapes), legend=legend),
    }


def names_axis(field: str = "point") -> alt.Y:
    return alt.Y(f"{field}:N", sort=None, axis=alt.Axis(title=None, labelLimit=480, grid=True, ticks=False))


def some_left_out(shown: int, total: int, what: str) -> str:
    return f" The first {shown} of {total:,} {what} are drawn." if total > shown else ""


def with_time(record: Record) -> Record:
    return record | {"time": time_text(record["ns"])}


def tooltip(*fields: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(f"{field}:N") for field in fields]


def base(name: str = "rows") -> alt.Chart:
    return alt.Chart(alt.NamedData(name=name))


def finished(chart: Any, **datasets: list[Record]) -> dict[str, Any]:
    """Altair's check against its schema would take longer than all else. The tests draw every chart instead."""
    styled = chart.configure_view(stroke=None).configure_axis(
        gridColor="#E8EAED", labelFontSize=11, titleFontSize=11, titleFontWeight="normal"
    )
    return styled.configure_legend(labelFontSize=11).to_dict(validate=False) | {"datasets": datasets}
