"""What `compare` prints: the answer in sentences, and then its tables."""

import itertools
import math
from collections import Counter
from statistics import geometric_mean
from typing import Any

from gpuexp.analysis.compare.effects import Effect, effects_of, telling
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.model import axes
from gpuexp.reporting import (
    aspects,
    comparison_table,
    doubts,
    effects,
    machines,
    throughput,
    trace_file,
    watched,
)
from gpuexp.reporting.blocks import Block, Heading, Note, clipped
from gpuexp.reporting.compared import Comparison, Comparisons, LeftOut
from gpuexp.reporting.sentences import effect_text
from gpuexp.reporting.survey import survey
from gpuexp.reporting.why import why
from gpuexp.reporting.words import counted, listed, ratio_number

_MOST_POINTS = 20
_MOST_REASONS, _MOST_EFFECTS, _MOST_FITS, _MOST_UNTABLED = 5, 6, 4, 3


_PLAIN_NAMES = {
    "host_loop_ns": "the CPU's ns for a fixed Python loop",
    "host_dispatch_ns": "the CPU's ns for the smallest torch call",
}


def comparison_blocks(result: Comparisons, *, most_rows: int | None) -> list[Block]:
    """With `most_rows` None, nothing is left out."""
    if result.pairs[0].candidate.is_trace_file:
        return trace_file.change(result)
    parts, names = result.parts, machines.short_names(result)
    if not result.is_across:
        return [
            block for part in parts for block in _along(part, most_rows, is_alone=len(parts) == 1)
        ] + caveats(result)
    baselines = listed(list(dict.fromkeys(names[part[0].baseline] for part in parts)))
    candidates = listed(list(dict.fromkeys(names[each.candidate] for each in result)))
    clock = f", on the {result[0].clock} clock" * (result[0].clock != "wall")
    blocks: list[Block] = [
        Heading(f"{', '.join(part.sweep for part in parts)}: {candidates} against {baselines}{clock}"),
        *opening(result),
    ]
    if len({(each.sweep, each.part, each.name) for each in result.topics}) > _MOST_UNTABLED or len(names) > 2:
        blocks.append(machines.topic_table(result))
    if len(parts) > 1 and most_rows:
        return [
            *blocks,
            Note("? is inconclusive. For the points, compare one sweep's runs, or add --all."),
            *caveats(result),
        ]
    for part in parts:
        largest = _why(part)
        blocks += (
            [Heading(part.sweep)] * (len(parts) > 1)
            + largest[:1]
            + comparison_table.tables(part, names, most_rows and _MOST_POINTS)
        )
        if found := _effects(part):
            shown = (
                sorted(telling(found), key=lambda each: -each.size)[:_MOST_EFFECTS] if most_rows else found
            )
            blocks += [Heading("Effects within each run", 3), effects.effect_table(shown, names)]
        blocks += (
            effects.fit_blocks(part.machines, names, most_rows and _MOST_FITS)
            + closing(part, most_rows)
            + largest[1:]
        )
    return blocks + caveats(result)


def _effects(part: Comparisons) -> list[Effect]:
    return effects_of(tuple(part.machines), part.threshold) if part[0].clock == "wall" else []


def opening(result: Comparisons) -> list[Block]:
    """The answer to a comparison of runs."""
    if all(pair.runs[1].is_watched and not pair.candidate.is_program for pair in result.pairs):
        return [
            block for part in result.parts for block in watched.change(part, machines.short_names(result))
        ]
    said = (
        effects.sentence(_effects(result.parts[0]), machines.short_names(result))
        if len(result.parts) == 1
        else []
    )
    return [
        *(block for part in result.parts for block in _reasons(part)),
        *(
            block
            for part in result.parts
            for block in throughput.between(part.machines, machines.short_names(result))
        ),
        *machines.sentences(result),
        *(block for part in result.parts for block in _beside_the_time(part)),
        *said,
    ]


def _along(result: Comparisons, most_rows: int | None, *, is_alone: bool) -> list[Block]:
    largest, run = _why(result), f" in {result.sweep} on {result.machines[0].name}" * (not is_alone)
    return [
        Heading(f"{result[0].clock.capitalize()} time against {result[0].baseline}{run}"),
        *_reasons(result),
        *_verdicts(result) * (len(result) > 1 or not largest),
        *largest[:1],
        *_beside_the_time(result),
        *comparison_table.tables(result, {}, most_rows),
        *closing(result, most_rows),
        *largest[1:],
    ]


def _beside_the_time(result: Comparisons) -> list[Block]:
    """A tail's line takes a diagnosis of its run."""
    changed = (each for each in result.aspects if each.is_tail_news)
    runs = {id(run): run for each in changed for run in each.pair.runs}
    findings = [each for run in runs.values() for each in survey(run).findings]
    return _results(result, different=False) + aspects.changes(result.aspects, findings)


def _verdicts(result: Comparisons) -> list[Block]:
    """A sentence for each value, or for the few that differ most."""
    by_candidate: dict[str, list[Pair]] = {}
    for each, pair in sorted(
        zip(result, result.pairs, strict=True), key=lambda both: -abs(math.log(both[0].ratio))
    ):
        if pair.candidate.is_whole:
            by_candidate.setdefault(each.candidate, []).append(pair)
    baseline, shown = clipped(result[0].baseline, 60), list(by_candidate.items())[:_MOST_REASONS]
    per_item = [Note("The ratios are of the time for one item.")] * any(
        each.work_ratio != 1 for each in result.pairs
    )
    return [*(Note(effect_text(baseline, clipped(name, 60), own)) for name, own in shown), *per_item]


def _results(result: Comparisons, *, different: bool) -> list[Block]:
    """What programs compute: either those that differ, which comes ahead of any speed, or the others."""
    said = {
        "different": "gives different results: {}",
        "identical": "gives identical results",
        "close": "gives the same results, up to rounding",
        None: "gives results that cannot be compared, since {}",
    }
    texts = (
        f"{clipped(each.candidate, 60)} {said[each.results].format(each.results_reason)}"
        + f" ({clipped(each.point, 80)})" * bool(result.names)
        for each, pair in zip(result, result.pairs, strict=True)
        if pair.candidate.is_program and (each.results == "different") == different
    )
    return [Note(f"{text}.", warning=different) for text in itertools.islice(texts, _MOST_REASONS)]


def closing(result: Comparisons, most_rows: int | None) -> list[Block]:
    """The totals and the doubts that follow the table."""
    by_candidate: dict[str, list[Comparison]] = {}
    for each in result:
        by_candidate.setdefault(each.candidate, []).append(each)
    means, names, blocks = result.geometric_means, machines.short_names(result), list[Block]()
    for name, own in list(by_candidate.items())[:most_rows]:
        if result.is_across or _versions(own):
            blocks += _totals(names.get(name, name), own, means.get(name), result.is_across)
    blocks += [
        Note(f"{len(side.runs)} runs on {names[side.name]} are pooled.")
        for side in result.machines
        if len(side.runs) > 1
    ]
    return blocks + _untraced(result) + _doubts(result)


def _untraced(result: Comparisons) -> list[Block]:
    count = sum(
        not each.device_clock
        and all(side.point.on_gpu and side.blocks for side in (pair.baseline, pair.candidate))
        for each, pair in zip(result, result.pairs, strict=True)
    )
    text = f"No GPU time is known for {counted(count, 'point')} whose code waits for the GPU. Run with trace=all to get it."
    return [Note(text)] * bool(count and result.is_across)


def _reasons(result: Comparisons) -> list[Block]:
    reasons = list(
        dict.fromkeys(
            f"{text}{f' ({clipped(each.point, 80)})' * bool(result.names)}."
            for each, pair in zip(result, result.pairs, strict=True)
            for text in doubts.obstacles(pair, (each.baseline, each.candidate))
        )
    )
    more = [f"{len(reasons) - _MOST_REASONS:,} more are in the `reason` of --json."] * (
        len(reasons) > _MOST_REASONS
    )
    return _results(result, different=True) + [
        Note(text, warning=True) for text in (*reasons[:_MOST_REASONS], *more)
    ]


def _doubts(result: Comparisons) -> list[Block]:
    undecided = [
        each for each, pair in zip(result, result.pairs, strict=True) if pair.ratio.verdict == "inconclusive"
    ]
    if result.is_across and len(undecided) > 1:
        advice = "Chance alone makes separate runs differ that much. Repeat them and compare them all"
        first = result.pairs[0]
        is_one_machine = first.baseline.hardware.gpu_name == first.candidate.hardware.gpu_name
        advice += (
            ", or put both sides in one sweep." if is_one_machine and not first.runs[1].is_watched else "."
        )
        return [
            Note(
                f"{len(undecided):,} of {len(result):,} verdicts on {result[0].clock} time are inconclusive. {advice}"
            )
        ]
    blocks: list[Block] = [
        Note(f"{each.candidate}{f' for {clipped(each.point, 80)}' * bool(result.names)}: {each.reason}.")
        for each in undecided[:_MOST_REASONS]
    ]
    if len(undecided) > _MOST_REASONS:
        blocks.append(
            Note(
                f"For the {len(undecided) - _MOST_REASONS:,} other inconclusive ones, see `reason` in --json."
            )
        )
    return (
        blocks + [Note(f"Each verdict is {doubts.ONE_PROCESS}.")] * result.pairs[0].ratio.estimate.of_rounds
    )


def _why(result: Comparisons) -> list[Block]:
    """Explains the largest difference that has a verdict: one block for the cause, and then those of its account."""
    clear = [at for at, pair in enumerate(result.pairs) if pair.stands_out and pair.clock == "wall"]
    if not clear or result.pairs[0].runs[1].is_watched:
        return []
    # A stage says more than its total does.
    return why(result, max(clear, key=lambda at: (result[at].stage != "total", result.pairs[at].gap_ns)))


def _versions(own: list[Comparison]) -> dict[str, list[Any]]:
    return {
        key: values for each in own for key, values in each.differences.items() if key.endswith("_version")
    }


def _totals(name: str, own: list[Comparison], mean: float | None, across: bool) -> list[Block]:
    verdicts = ", ".join(
        f"{count:,} {verdict}" for verdict, count in Counter(each.verdict for each in own).most_common()
    )
    text = f"Verdicts for {name}: {verdicts}."
    if mean and sum(each.stage in ("", "total") for each in own) > 1:
        text += f" The geometric mean of its ratios is {ratio_number(mean)}."
    on_device = [each.device_ratio for each in own if each.device_ratio]
    if on_device and own[0].clock == "wall":
        text += f" In GPU time alone it is {ratio_number(geometric_mean(on_device))}, over {counted(len(on_device), 'point')}."
    differences = (
        {key: values for each in own for key, values in each.differences.items()}
        if across
        else _versions(own)
    )
    pairs = (
        f"{_PLAIN_NAMES.get(key, key)} {' → '.join(clipped(axes.text(key, v) or 'none', 60) for v in values)}"
        for key, values in differences.items()
    )
    return [
        Note(text),
        *([Note(f"Also differs: {'; '.join(pairs)}.", warning=True)] if differences else []),
    ]


def caveats(result: Comparisons) -> list[Block]:
    blocks: list[Block] = [Note(f"Warning: {text}", warning=True) for text in result.warnings]
    for title, left in (("Unmatched", result.unmatched), ("Not compared", result.skipped)):
        by_reason: dict[tuple[str, str], list[LeftOut]] = {}
        for each in left:
            by_reason.setdefault((each.side, each.reason), []).append(each)
        for (side, reason), same in list(by_reason.items())[:20]:
            points = "; ".join(clipped(each.point, 80) for each in same[:3]) + "; …" * (len(same) > 3)
            blocks.append(Note(f"{title}, {counted(len(same), 'point')} of {side} ({reason}): {points}"))
    return blocks
