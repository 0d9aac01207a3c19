"""The charts that compare: ratios around 1, time against size, a difference's rows, and memory."""

import math
from collections.abc import Iterable

import altair as alt

from gpuexp.analysis.compare import fits
from gpuexp.analysis.compare.effects import Effect
from gpuexp.analysis.compare.machines import Side
from gpuexp.model import cases, labels
from gpuexp.model.account import Part
from gpuexp.reporting import effects, folding, machines
from gpuexp.reporting.blocks import Chart
from gpuexp.reporting.chart_data import MOST_POINTS, Record, caption
from gpuexp.reporting.chart_style import (
    COLOURS,
    GREY,
    WIDTH,
    base,
    by_kind,
    finished,
    log_axis,
    names_axis,
    size_axis,
    some_left_out,
    tooltip,
    with_time,
)
from gpuexp.reporting.compared import Comparisons
from gpuexp.reporting.words import bytes_text, interval_text, ratio_number, signed_time_text

_MOST_PANELS, _MOST_LINES, _MOST_BARS, _MOST_TOPICS = 6, 8, 12, 24
_TICKS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000)


def _record(
    point: str, kind: str, ratio: float, low: float | None, high: float | None, verdict: str | None
) -> Record:
    text = ratio_number(ratio) + (f" {machines.verdict_cell(verdict)}" if verdict else "")
    ends = {"low": low or ratio, "high": high or ratio, "interval": interval_text(low, high)}
    return {"point": caption(point), "kind": caption(kind), "ratio": ratio, "text": text} | ends


def _around_one(
    records: list[Record], title: str, text: str, axis: str, threshold: float, most: int = MOST_POINTS
) -> Chart | None:
    """The scale fits the ratios. An interval that is far wider runs off its edge."""
    if not records:
        return None
    points = list(dict.fromkeys(each["point"] for each in records))
    records = [each for each in records if each["point"] in set(points[:most])]
    logs = [0.0, *(math.log(each["ratio"]) for each in records)]
    margin = max(2.5 * threshold, 0.1, 0.18 * (max(logs) - min(logs)))
    low, high = math.exp(min(logs) - margin), math.exp(max(logs) + margin)
    ticks, step = [1.0], math.log(high / low) / 12
    for side in ([*_TICKS], [float(f"{1 / each:.2g}") for each in _TICKS]):
        last = 1.0
        for tick in side:
            if low < tick < high and abs(math.log(tick / last)) > step:
                ticks.append(last := tick)
    drawn = [
        each | {"low": max(each["low"], low), "high": min(each["high"], high), "edge": high}
        for each in records
    ]
    scale, kinds = (
        alt.Scale(type="log", domain=[low, high], nice=False),
        list(dict.fromkeys(each["kind"] for each in records)),
    )
    x = alt.X(
        "ratio:Q",
        scale=scale,
        axis=alt.Axis(values=sorted(ticks), format="~r", title=f"{axis} (lower is faster)"),
    )
    marks = by_kind("kind", kinds)
    is_shared = len(drawn) > len(set(points[:most]))
    offset: Record = {"yOffset": alt.YOffset("kind:N", scale=alt.Scale(domain=kinds))} if is_shared else {}
    rows = base().encode(y=names_axis(), tooltip=tooltip("point", "kind", "text", "interval"), **offset)
    faint = alt.condition((alt.datum.low <= low) | (alt.datum.high >= high), alt.value(0.3), alt.value(1))
    layers = (
        base("band").mark_rect(color=GREY, opacity=0.18).encode(x=alt.X("low:Q", scale=scale), x2="high:Q"),
        base("band").mark_rule(color="#5F6368").encode(x=x),
        rows.mark_rule(strokeWidth=1.5).encode(x="low:Q", x2="high:Q", color=marks["color"], opacity=faint),
        rows.mark_point(filled=True, size=60, opacity=1).encode(x=x, **marks),
        rows.mark_text(align="left", dx=8, fontSize=11).encode(x="edge:Q", text="text:N"),
    )
    chart = alt.layer(*layers).properties(width=WIDTH - 150, height=alt.Step(12 if is_shared else 18))
    text += f" Lines are intervals, faint where too wide to fit. The grey band is ±{threshold * 100:g}%."
    text += some_left_out(most, len(points), "rows")
    return Chart(
        title,
        text,
        finished(chart, rows=drawn, band=[{"low": 1 - threshold, "high": 1 + threshold, "ratio": 1}]),
    )


def of_topics(result: Comparisons) -> Chart | None:
    names, topics, titles = machines.short_names(result), result.topics, machines.topic_names(result.topics)
    baseline = next((each.baseline for each in topics), "")
    own = [each for each in topics if each.baseline == baseline]
    is_one = len({each.candidate for each in own}) == 1
    most = _MOST_TOPICS // max(1, len({each.candidate for each in own}) - 1)
    # Where not all fit, those that differ most stay.
    telling = sorted(
        own,
        key=lambda each: (
            each.verdict not in ("faster", "slower"),
            each.part == "whole",
            -abs(math.log(each.ratio)),
        ),
    )
    kept = list(dict.fromkeys((each.part, titles[each]) for each in telling))
    records = [
        _record(
            f"{part}: {titles[each]}",
            part if is_one else names[each.candidate],
            each.ratio,
            each.low,
            each.high,
            each.verdict,
        )
        for each in sorted(own, key=lambda each: machines.PARTS.index(each.part))
        if (each.part, titles[each]) in kept[:most] and (part := each.part.replace("whole", "wall"))
    ]
    ours = names[own[0].candidate] + "'s " if is_one else ""
    text = "By kind of work." + f" The {most} of {len(kept)} that differ most are drawn." * (len(kept) > most)
    return _around_one(
        records,
        "Card, link and host",
        text,
        f"{ours}time over {names.get(baseline)}'s",
        result.parts[0].threshold,
    )


def of_points(result: Comparisons) -> Chart | None:
    names, shown = machines.short_names(result), folding.folded([pair.candidate for pair in result.pairs])
    is_one = len({each.candidate for each in result}) == 1 or not result.is_across
    records = []
    for each, pair in zip(result, result.pairs, strict=True):
        point = (
            each.point
            if result.is_across
            else " ".join([each.candidate, *[each.point] * bool(result.names or each.stage)])
        )
        if pair.candidate in shown or not is_one:
            if is_one or not each.device_ratio:
                records.append(
                    _record(
                        point,
                        each.clock if is_one else names[each.candidate],
                        each.ratio,
                        each.low,
                        each.high,
                        each.verdict,
                    )
                )
            if each.device_ratio and each.clock == "wall":
                kind = "on the device" if is_one else names[each.candidate]
                records.append(
                    _record(
                        point, kind, each.device_ratio, each.device_low, each.device_high, each.device_verdict
                    )
                )
    text = (
        "Point by point."
        if is_one
        else "Point by point: on the device, or on the wall clock where there is no such time."
    )
    baseline = names.get(result[0].baseline, result[0].baseline)
    return _around_one(records, f"Ratios to {caption(baseline)}", text, "ratio of times", result.threshold)


def of_effects(found: list[Effect], names: dict[str, str], threshold: float) -> Chart | None:
    records = [
        _record(
            effects.effect_name(each),
            names[name],
            own.value,
            own.low,
            own.high,
            None,
        )
        for each in found
        for name, own in each.ratios.items()
    ]
    return _around_one(
        records, "Effects on each machine", "Each ratio is within one run.", "ratio of times", threshold
    )


def against_size(sides: list[Side]) -> Chart | None:
    """A line for each machine in a panel for each case, or with one machine a line for each case."""
    ladders, names = effects.ladders_of(sides), labels.machine_names(side.name for side in sides)
    is_one, most = len(sides) == 1, _MOST_LINES if len(sides) == 1 else _MOST_PANELS
    in_flops = [fits.is_counted_in_flops(next(iter(own.values()))[0]) for own in ladders.values()]
    chosen = [name for name, is_flops in zip(ladders, in_flops, strict=True) if is_flops == in_flops[0]][
        :most
    ]
    records: list[Record] = [
        with_time(
            {
                "panel": caption(name),
                "line": caption(name if is_one else names[machine]),
                "size": fits.size_of(each),
                "shape": each.point.shape,
                "ns": each.wall_ns,
            }
        )
        for name in chosen
        for machine, ladder in ladders[name].items()
        for each in ladder
    ]
    if not records:
        return None
    sizes = [each["size"] for each in records]
    scale = (
        log_axis(sizes, "floating-point operations", labels="format(datum.value, '~s')")
        if in_flops[0]
        else size_axis(sizes)
    )
    kinds = by_kind("line", list(dict.fromkeys(each["line"] for each in records)))
    chart = base().encode(
        x=alt.X("size:Q", **scale),
        y=alt.Y("ns:Q", **log_axis((each["ns"] for each in records), "wall time")),
        tooltip=tooltip("line", "shape", "time"),
    )
    layered = chart.mark_line(strokeWidth=1.5).encode(color=kinds["color"]) + chart.mark_point(
        filled=True, size=45, opacity=1
    ).encode(**kinds)
    header = alt.Header(labelLimit=WIDTH // 2 + 40)
    whole = (
        layered.properties(width=WIDTH, height=260)
        if is_one
        else layered.properties(width=WIDTH // 2 + 40, height=170).facet(
            alt.Facet("panel:N", title=None, sort=None, header=header), columns=2
        )
    )
    return Chart(
        "Time against size",
        "Median wall times." + some_left_out(len(chosen), len(ladders), "cases"),
        finished(whole, rows=records),
    )


def _bars(records: list[Record], title: str, text: str, axis: str, kinds: list[str]) -> Chart:
    names: Record = (
        {"yOffset": alt.YOffset("kind:N", scale=alt.Scale(domain=kinds))}
        if len({each["point"] for each in records}) < len(records)
        else {}
    )
    chart = base().encode(y=names_axis(), tooltip=tooltip("point", "kind", "text"), **names)
    colour = by_kind("kind", kinds)["color"] if len(kinds) > 1 else alt.value(COLOURS[0])
    layers = (
        chart.mark_bar().encode(x=alt.X("value:Q", title=axis), color=colour),
        chart.mark_text(align="left", dx=4, fontSize=11).encode(x="end:Q", text="text:N"),
    )
    records = [each | {"end": max(each["value"], 0)} for each in records]
    return Chart(
        title,
        text,
        finished(
            alt.layer(*layers).properties(width=WIDTH - 200, height=alt.Step(12 if names else 18)),
            rows=records,
        ),
    )


def of_difference(title: str, parts: list[Part], gap_ns: float) -> Chart | None:
    def name(part: Part) -> str:
        return " ".join(filter(None, (part["where"], part["operator"] or part["kernel"] or "Python")))

    rows = [
        (name(each), each["wall_ns"], "host" if abs(each["host_ns"]) > abs(each["wall_ns"]) / 2 else "device")
        for each in parts[:_MOST_BARS]
    ]
    rows.append(("not explained by the trace", gap_ns - sum(time_ns for _, time_ns, _ in rows), "not traced"))
    unit, size = ("ms", 1e6) if abs(gap_ns) >= 1e6 else ("µs", 1e3)
    records = [
        {"point": caption(point), "kind": kind, "value": ns / size, "text": signed_time_text(ns)}
        for point, ns, kind in rows
    ]
    text = f"What each row adds to the difference of {signed_time_text(gap_ns)}. Host times are estimates."
    return _bars(records, caption(title), text, unit, ["host", "device", "not traced"]) if parts else None


def of_memory(sides: Iterable[Side]) -> Chart | None:
    records, sides = list[Record](), list(sides)
    machine = labels.machine_names(side.name for side in sides)
    for side in sides:
        names = cases.varying([each.point for each in side.pooled])
        records += [
            {
                "point": caption(labels.label(each.point, names)),
                "kind": caption(machine[side.name]),
                "value": each.peak_bytes / 2**20,
                "text": bytes_text(each.peak_bytes),
            }
            for each in side.pooled
            if each.peak_bytes is not None and each.stage in ("", "total")
        ]
    points = list(dict.fromkeys(each["point"] for each in sorted(records, key=lambda each: -each["value"])))
    drawn = [each for each in records if each["point"] in points[:_MOST_BARS]]
    text = "The most that a call holds above its start." + f" The largest {_MOST_BARS} are drawn." * (
        len(points) > _MOST_BARS
    )
    return (
        _bars(drawn, "Peak memory", text, "MiB", list(dict.fromkeys(each["kind"] for each in drawn)))
        if any(each["value"] for each in drawn)
        else None
    )
