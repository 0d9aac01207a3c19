"""Each axis's effect on each machine, and the lines fitted along a size."""

from collections.abc import Hashable

from gpuexp.analysis.compare import fits
from gpuexp.analysis.compare.effects import Effect, telling
from gpuexp.analysis.compare.machines import Side
from gpuexp.analysis.noise import Ratio
from gpuexp.model import cases, labels
from gpuexp.model.result import Result
from gpuexp.reporting.blocks import Block, Note, Table, clipped
from gpuexp.reporting.words import bytes_text, digits, interval_text, listed, ratio_number, time_text

_MOST_NAMED = 3


def effect_name(effect: Effect) -> str:
    context = f" ({clipped(effect.context, 90)})" * bool(effect.context)
    return f"{clipped(effect.value, 40)} over {clipped(effect.baseline, 40)}{context}"


def _ratio(ratio: Ratio | None) -> str:
    return (
        f"{ratio_number(ratio.value)} ({interval_text(ratio.low, ratio.high)})".removesuffix(" (-)")
        if ratio
        else "-"
    )


def sentence(effects: list[Effect], names: dict[str, str]) -> list[Block]:
    if not effects:
        return []
    if differing := sorted((each for each in effects if each.differs), key=lambda each: -each.size):
        top = differing[0]
        others = list(dict.fromkeys(clipped(each.value, 40) for each in differing if each.value != top.value))
        text = f"One setting matters differently on these machines: {_said(top, names)}."
        text += " The CPU is the bottleneck there, so it is the CPUs that differ." * top.is_of_hosts
        return [Note(text + f" The same goes for {listed(others[:_MOST_NAMED])}." * bool(others))]
    largest = [each for each in sorted(telling(effects), key=lambda each: -each.size) if each.size][:2]
    lead = "about as much" if any(each.differs is None for each in effects) else "equally"
    said = "; ".join(_said(each, names) for each in largest)
    return [Note(f"The settings matter {lead} on these machines{f': {said}' * bool(said)}.")]


def _said(effect: Effect, names: dict[str, str]) -> str:
    ratios = listed([f"{ratio_number(each.value)} on {names[name]}" for name, each in effect.ratios.items()])
    context = f" (with {clipped(effect.context, 90)})" * bool(effect.context)
    return f"going from {clipped(effect.baseline, 40)} to {clipped(effect.value, 40)} multiplies the time by {ratios}{context}"


def effect_table(effects: list[Effect], names: dict[str, str]) -> Table:
    machines = list(dict.fromkeys(name for each in effects for name in each.ratios))
    rows = [
        [
            effect_name(each),
            *(_ratio(each.ratios.get(name)) for name in machines),
            {True: "yes", False: "no", None: "?"}[each.differs],
        ]
        for each in effects
    ]
    return Table(["ratio of times", *map(names.__getitem__, machines), "differ"], rows)


def ladders_of(sides: list[Side]) -> dict[str, dict[str, list[Result]]]:
    """The results along each series of sizes, by the series' name and then by machine."""
    found: dict[Hashable, dict[str, list[Result]]] = {}
    for side in sides:
        for key, ladder in fits.ladders(side.pooled, side.runs[0].header.derived_axes).items():
            found.setdefault(key, {})[side.name] = ladder
    firsts = [next(iter(own.values())) for own in found.values()]
    fixed = [
        name
        for name in cases.varying([own[0].point for own in firsts])
        if not any(cases.differs((each.point for each in own), name) for own in firsts)
    ]
    return {
        labels.label(first[0].point, fixed)
        if fixed or len(firsts) == 1
        else f"{labels.label(first[0].point, [])} {at}": own
        for at, (first, own) in enumerate(zip(firsts, found.values(), strict=True), 1)
    }


def _size(size: float, result: Result) -> str:
    return f"{digits(size / 1e9)} GFLOP" if fits.is_counted_in_flops(result) else bytes_text(size)


def fit_blocks(sides: list[Side], names: dict[str, str], most: int | None) -> list[Block]:
    rows, notes = [], []
    fitted = {
        clipped(name, 60): {
            machine: (fit, ladder[0]) for machine, ladder in own.items() if (fit := fits.fitted(ladder))
        }
        for name, own in ladders_of(sides).items()
    }
    for name, own in [each for each in fitted.items() if each[1]][:most]:
        for machine, (fit, result) in own.items():
            if fit.is_poor:
                continue
            rate = (
                f"{digits(fit.rate / 1000)} TFLOP/s"
                if fits.is_counted_in_flops(result)
                else f"{digits(fit.rate)} GB/s"
            )
            numbers = [time_text(fit.latency_ns), rate, _size(fit.knee, result), f"{fit.miss:.0%}"]
            rows.append([name, *([names[machine]] if len(sides) > 1 else []), *numbers])
        (first, (line, result)), *others = own.items()
        for machine, (other, _) in others:
            if size := line.crossing(other):
                small, large = (first, machine) if line.latency_ns < other.latency_ns else (machine, first)
                lead = f"For {name}, the lines put {names[small]} ahead"
                notes.append(f"{lead} below {_size(size, result)}, and {names[large]} above.")
    headers = [
        "time = latency + size / rate",
        *["machine"] * (len(sides) > 1),
        "latency",
        "rate",
        "size for half the rate",
        "worst misfit",
    ]
    table = Table(headers, rows, 1 + (len(sides) > 1), ("worst misfit",) if most else ())
    return [*[table] * bool(rows), *map(Note, notes[:_MOST_NAMED])]
