"""A watched program: where a typical step goes, its slow steps, and what has changed between two runs."""

from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.symptoms.stalls import VISIBLE_NS
from gpuexp.model.account import ON_THE_DEVICE, Entry
from gpuexp.model.finding import Finding
from gpuexp.reporting import findings
from gpuexp.reporting.blocks import Block, Heading, Item, Note, Table, clipped
from gpuexp.reporting.compared import Comparisons
from gpuexp.reporting.survey import Figures, Survey
from gpuexp.reporting.why import why
from gpuexp.reporting.words import both_times, change_against, counted, listed, signed_time_text, time_text
from gpuexp.trace.difference import costliest, rows_by, total_ns

_SOURCES = {
    "named": "as you named them",
    "optimizer": "each ending with the optimizer's step",
    "loader": "one for each batch",
    "module": "one for each call of the model",
}
_NAMED_SHARE, _LIMITING_SHARE, _LINE_SHARE = 0.03, 0.25, 0.01
# Average steps are compared too if they have changed by this much more than typical ones.
_NAMED_CHANGE = 0.1
_MOST_KINDS, _MOST_LINES = 8, 8
_HOW_TO_NAME = "To name them, add step=FUNCTION or step=FILE:LINE ahead of the script."


def opening(found: Survey, *, everything: bool = False) -> list[Block]:
    run, figures = found.run, found.figures
    if not figures.total_ns:
        return [Note("No step has been recorded.")]
    if figures.outcome.steps_from == "nothing":
        return [Note(_without_steps(found))]
    kinds = [each for each in found.findings if each.symptom != "first_call"]
    blocks: list[Block] = [Note(f"{_typical(found)} {_bottleneck(found)}".strip())]
    blocks += [_said(each, figures) for each in kinds[: None if everything else _MOST_KINDS]]
    if len(kinds) > _MOST_KINDS and not everything:
        blocks.append(Note(f"{len(kinds) - _MOST_KINDS} smaller findings are left out; --all prints them."))
    whole = run.measured[-1]
    if not any(each.symptom == "spikes" for each in kinds):
        is_even = (whole.wall_max_ns or 0) < whole.wall_ns + max(whole.wall_ns, VISIBLE_NS)
        slowest = f"The slowest step took {time_text(whole.wall_max_ns)}, but slow steps add up to little."
        blocks.append(Note("No step was much slower than the others." if is_even else slowest))
    firsts = [each for each in found.findings if each.symptom == "first_call"]
    if first := max(firsts, key=lambda each: each.excess_ns, default=None):
        blocks.append(Item("At the start:", [first.evidence]))
    return blocks


def _without_steps(found: Survey) -> str:
    if exception := found.figures.outcome.exception:
        return f"The program ended with {exception} before its first step."
    top = costliest(each for account in found.run.accounts.values() for each in account.steady if each.where)
    where = f" The costliest line is {top.where}, with {time_text(top.wall_ns)}." if top else ""
    text = f"No steps were found in {time_text(found.run.measured[0].wall_ns)}: no optimizer, data loader or module ran"
    return f"{text} outside compiled code.{where} {_HOW_TO_NAME}"


def _typical(found: Survey) -> str:
    *stages, whole = found.run.measured
    parts = [
        f"{each.stage} {time_text(each.wall_ns)}"
        for each in sorted(stages, key=lambda each: -each.wall_ns)
        if each.wall_ns > _NAMED_SHARE * whole.wall_ns
    ]
    ranks = f" on each of {whole.processes} ranks" * (whole.processes > 1)
    steps = f"It ran {counted(found.figures.steps, 'step')}{ranks}, {_SOURCES[found.figures.outcome.steps_from or 'named']}."
    return (
        f"A typical step takes {time_text(whole.wall_ns)}{f': {listed(parts)}' * (len(stages) > 1)}. {steps}"
    )


def _share(figures: Figures, time_ns: float) -> float:
    """Of the time of all steps after the first."""
    return min(1, time_ns / (figures.total_ns.get("total") or 1))


def _bottleneck(found: Survey) -> str:
    figures = found.figures
    if (data := _share(figures, figures.total_ns.get("data", 0))) > _LIMITING_SHARE:
        return f"Waiting for data is the bottleneck: it takes {data:.0%} of the time."
    waits = f" Waiting for data takes {data:.0%} of the time." * (data >= _NAMED_SHARE)
    if not found.run.measured[0].point.on_gpu:
        return f"It uses no GPU.{waits}"
    queued = _share(figures, sum(each for stage, each in figures.queued_ns.items() if stage != "total"))
    if queued > 0.5:
        return f"The GPU is the bottleneck: the CPU runs ahead of it for {queued:.0%} of the time.{waits}"
    return f"The CPU does not run ahead of the GPU: either it is the bottleneck, or it keeps waiting for results.{waits}"


def _said(finding: Finding, figures: Figures) -> Item:
    cost = f": {_share(figures, finding.lost_ns):.0%} of the time ({time_text(finding.lost_ns)} in all)"
    title = finding.cause + cost * (finding.symptom in ("spikes", "level"))
    return Item(title, [finding.evidence, *findings.advice(finding.advice)])


def _outer_line(entries: list[Entry]) -> str | None:
    """Finds a line that holds the whole loop, such as `trainer.train()`. The table splits it by library function."""
    for row in rows_by(lambda each: each.where, entries, [])[:1]:
        if len({each.stage for each in row.ours}) > 2 and row.gain_ns > total_ns(entries) / 2:
            return row.top.where
    return None


def _line_text(entry: Entry, outer: str | None) -> str:
    if not entry.where:
        return str(entry.via)
    is_split = entry.where == outer and entry.via
    return f"{entry.where} > {str(entry.via).partition(' in ')[0]}" if is_split else str(entry.where)


def tables(found: Survey, *, everything: bool = False) -> list[Block]:
    if not (run := found.run).measured:
        return []
    has_steps = found.figures.outcome.steps_from != "nothing"
    on_gpu, blocks = run.measured[0].point.on_gpu, list[Block]()
    if has_steps:
        rows = [
            [
                each.stage,
                time_text(each.wall_ns),
                *[time_text(each.call_ns)] * on_gpu,
                time_text(each.wall_p99_ns),
                time_text(each.wall_max_ns),
                f"{_share(found.figures, found.figures.total_ns[each.stage]):.0%}",
            ]
            for each in run.measured
        ]
        blocks.append(
            Table(["part", "median", *["CPU time"] * on_gpu, "p99", "slowest", "of all time"], rows)
        )
    account = run.accounts.get(run.measured[-1].key)
    entries = account.steady if account else []
    outer = _outer_line(entries)
    by_line = rows_by(
        lambda each: (each.stage, each.where, each.where in (outer, None) and each.via), entries, []
    )
    if lines := [row for row in by_line if row.top.where or row.top.via == ON_THE_DEVICE]:
        least_ns = _LINE_SHARE * lines[0].gain_ns
        shown = lines if everything else [row for row in lines[:_MOST_LINES] if row.gain_ns >= least_ns]
        cells = [
            [
                clipped(_line_text(row.top, outer), 44),
                *[row.top.stage] * bool(row.top.stage),
                time_text(row.gain_ns),
                f"{row.gain_ns / total_ns(entries):.0%}",
            ]
            for row in shown
        ]
        headers = [
            "line",
            *["part"] * bool(shown[0].top.stage),
            "in an average step" if has_steps else "time",
            "share",
        ]
        blocks += [
            Heading("Time by line (sampled every 10 ms)", 3),
            Table(headers, cells, len(headers) - 2),
        ]
    return blocks


def change(result: Comparisons, names: dict[str, str]) -> list[Block]:
    """For each later run: how a typical step has changed, the part that changed most, and what slow steps add."""
    blocks: list[Block] = []
    for name in dict.fromkeys(each.candidate for each in result):
        own = [at for at, each in enumerate(result) if each.candidate == name]
        pair, ours, theirs = result.pairs[own[-1]], names[name], names[result[0].baseline]
        times = both_times(pair.times_ns[1], pair.times_ns[0], pair.ratio.value)
        verdicts = {
            "same": f"as fast as in {theirs}",
            "inconclusive": f"not clearly different from one in {theirs}",
        }
        verdict = verdicts.get(pair.verdict, change_against(pair.ratio.value, f"in {theirs}"))
        blocks.append(Note(f"A typical step in {ours} is {verdict}{times}."))
        if clear := [at for at in own[:-1] if result.pairs[at].stands_out and pair.clock == "wall"]:
            blocks += why(result, max(clear, key=lambda at: result.pairs[at].gap_ns))[:1]
        blocks += _change_of_means(pair)
    return blocks


def _change_of_means(pair: Pair) -> list[Block]:
    before, after = pair.runs[0].account_of(pair.baseline), pair.runs[1].account_of(pair.candidate)
    if not (before and after):
        return []
    ours_ns, theirs_ns = total_ns(after.steady), total_ns(before.steady)
    if abs(ours_ns - theirs_ns - (pair.times_ns[1] - pair.times_ns[0])) <= _NAMED_CHANGE * theirs_ns:
        return []
    rows = rows_by(lambda each: (each.stage, each.where), after.steady, before.steady)
    row = rows[0 if ours_ns > theirs_ns else -1]
    text = f"With slow steps and validation, the average step takes {time_text(ours_ns)} against {time_text(theirs_ns)}."
    where = f", at {row.top.where}" * bool(row.top.where)
    return [Note(f"{text} The largest change is {signed_time_text(row.gain_ns)} in {row.top.stage}{where}.")]
