"""A watched program: where a typical step goes, its slow steps, and what has changed between two runs."""

from gpuexp.analysis import thresholds
from gpuexp.analysis.account.difference import costliest, rows_by, total_ns
from gpuexp.analysis.compare.comparison import Comparisons
from gpuexp.analysis.findings.survey import Survey
from gpuexp.analysis.findings.watched import Loop
from gpuexp.analysis.words import counted, listed, place_text, signed_time_text, time_text
from gpuexp.model.account import ON_THE_DEVICE, Entry, Place
from gpuexp.model.finding import Finding
from gpuexp.reporting.blocks import Block, Heading, Item, Note, Table, clipped
from gpuexp.store.run import StoredRun

_SOURCES = {
    "named": "as you named them",
    "optimizer": "by the optimizer",
    "loader": "by the data loader",
    "module": "by the outermost module",
}
_NAMED_SHARE, _LIMITING_SHARE, _LINE_SHARE = 0.03, 0.25, 0.01
_MOST_KINDS, _MOST_LINES = 8, 8
_CLEAR_PART_FACTOR = 4
_HOW_TO_NAME = "To name them, add step=FUNCTION or step=FILE:LINE ahead of the script."


def opening(run: StoredRun, found: Survey, *, everything: bool = False) -> list[Block]:
    if not (loop := found.loop) or not loop.total_ns:
        return [Note("No step has been recorded.")]
    if loop.source == "nothing" and (warning := run.measured[0].warning or "").startswith(
        "the program ended"
    ):
        return [Note(f"Before its first step, {warning}")]
    if loop.source == "nothing":
        top = costliest(each for account in run.accounts.values() for each in account.steady if each.where)
        where = f" The costliest line is {top.where}, with {time_text(top.wall_ns)}." if top else ""
        text = f"No steps were found in {time_text(run.measured[0].wall_ns)}: no optimizer, data loader or module ran"
        return [Note(f"{text} outside compiled code.{where} {_HOW_TO_NAME}")]
    kinds = [each for each in found.findings if each.symptom != "first_call"]
    kinds.sort(key=lambda each: (each.rank != "difference", each.symptom == "shift", -each.lost_ns))
    blocks: list[Block] = [Note(f"{_typical(run, loop)} {_limit(run, loop)}")]
    blocks += [_said(each, loop) for each in kinds[: None if everything else _MOST_KINDS]]
    if len(kinds) > _MOST_KINDS and not everything:
        blocks.append(Note(f"{len(kinds) - _MOST_KINDS} smaller kinds are left out; --all prints them."))
    blocks += [Note(_without_stalls(run))] * (not any(each.symptom == "spikes" for each in kinds))
    firsts = [each for each in found.findings if each.symptom == "first_call"]
    if top_first := max(firsts, key=lambda each: each.excess_ns, default=None):
        place = f" at {top_first.where}" * bool(top_first.where)
        cause = f" ({top_first.cause})" * (top_first.cause != "unexplained")
        blocks.append(
            Note(
                f"The first step took {time_text(run.measured[-1].first_ns)}, most of all in {top_first.stage}{place}{cause}."
            )
        )
    return blocks


def _without_stalls(run: StoredRun) -> str:
    whole = run.measured[-1]
    if (whole.wall_max_ns or 0) < whole.wall_ns + max(whole.wall_ns, thresholds.STEP_STALL_NS):
        return "No step was much slower than the others."
    return f"The slowest step took {time_text(whole.wall_max_ns)}, but no kind of slow step adds up to much."


def _typical(run: StoredRun, loop: Loop) -> str:
    *stages, whole = run.measured
    ranks = f" on each of {whole.processes} ranks" * (whole.processes > 1)
    parts = [
        f"{each.stage} {time_text(each.wall_ns)}"
        for each in sorted(stages, key=lambda each: -each.wall_ns)
        if each.wall_ns > _NAMED_SHARE * whole.wall_ns
    ]
    found = f"{counted(loop.steps, 'step')}{ranks} {'was' if loop.steps == 1 else 'were'} found {_SOURCES[loop.source]}"
    return (
        f"A typical step takes {time_text(whole.wall_ns)}{f': {listed(parts)}' * (len(stages) > 1)}. {found}."
    )


def _limit(run: StoredRun, loop: Loop) -> str:
    whole_ns = loop.whole_ns or 1
    data = loop.total_ns.get("data", 0) / whole_ns
    lost = f"{'It loses' if data >= 0.005 else 'It loses under'} {max(data, 0.01):.0%} of its time to data."
    if data > _LIMITING_SHARE:
        return f"Data limits it. {lost}"
    lost *= "data" in loop.total_ns
    if not run.measured[0].point.on_gpu:
        return f"It runs on the CPU alone. {lost}".strip()
    queued = sum(each for stage, each in loop.queued_ns.items() if stage != "total") / whole_ns
    if queued > 0.5:
        limit = f"The device limits it: for {queued:.0%} of the time, it was still at work when the host moved on."
    else:
        limit = "The host limits it, or waits for the device within a part:"
        limit += f" the device had caught up after {1 - queued:.0%} of the time."
    return f"{limit} {lost}".strip()


def _said(finding: Finding, loop: Loop) -> Item:
    cost = f"{time_text(finding.lost_ns)} in all, {finding.lost_ns / (loop.whole_ns or 1):.0%} of the time"
    stage = f" in {finding.stage}" * (finding.stage not in ("total", finding.cause))
    title = f"{finding.cause}{stage}" + f": {cost}" * (
        finding.symptom in ("spikes", "level") and finding.rank != "difference"
    )
    return Item(title, [finding.evidence, f"What to do: {finding.advice}"])


def _outer_line(entries: list[Entry]) -> str | None:
    """One that holds the whole loop, such as `trainer.train()`. The library's functions below it say more."""
    for row in rows_by(lambda each: each.where, entries, [])[:1]:
        if len({each.stage for each in row.ours}) > 2 and row.gain_ns > total_ns(entries) / 2:
            return row.top.where
    return None


def _line_text(entry: Entry, outer: str | None) -> str:
    if not entry.where:
        return str(entry.via)
    is_split = entry.where == outer and entry.via
    return f"{entry.where} > {str(entry.via).partition(' in ')[0]}" if is_split else str(entry.where)


def tables(run: StoredRun, found: Survey, *, everything: bool = False) -> list[Block]:
    if not (loop := found.loop) or not run.measured:
        return []
    on_gpu, blocks = run.measured[0].point.on_gpu, list[Block]()
    if loop.source != "nothing":
        rows = [
            [
                each.stage,
                time_text(each.wall_ns),
                *[time_text(each.call_ns)] * on_gpu,
                time_text(each.wall_p99_ns),
                time_text(each.wall_max_ns),
                f"{loop.total_ns[each.stage] / (loop.whole_ns or 1):.0%}",
            ]
            for each in run.measured
        ]
        blocks.append(
            Table(["part", "median", *["on the host"] * on_gpu, "p99", "slowest", "of all time"], rows)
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
            "time" if loop.source == "nothing" else "in a mean step",
            "share",
        ]
        blocks += [
            Heading("Time by line, from a look every 10 ms", 3),
            Table(headers, cells, len(headers) - 2),
        ]
    return blocks


def change(result: Comparisons, names: dict[str, str]) -> list[Block]:
    """By mean steps, which hold the stalls too."""
    blocks: list[Block] = []
    first, *others = result.machines
    for side in others:
        theirs, ours = (each.runs[0].accounts.get(each.runs[0].measured[-1].key) for each in (first, side))
        if not (theirs and ours):
            continue
        gap_ns, verdicts = (
            total_ns(ours.steady) - total_ns(theirs.steady),
            {each.stage: each.verdict for each in result if each.candidate == side.name},
        )
        order = (ours.steady, theirs.steady)[:: 1 if gap_ns > 0 else -1]
        largest, *rest = parts = rows_by(lambda each: each.stage, *order)
        # A few long stalls, such as a disk's, can outweigh a part that has changed in every step.
        judged = (each for each in parts if verdicts.get(each.top.stage) in ("faster", "slower"))
        clear = next((each for each in judged if each.gain_ns > largest.gain_ns / _CLEAR_PART_FACTOR), None)
        part = clear or largest
        line = rows_by(lambda each: each.where, part.ours, part.theirs)[0]
        text = f"A mean step takes {time_text(total_ns(ours.steady))} in {names[side.name]},"
        text += f" against {time_text(total_ns(theirs.steady))} in {names[first.name]}."
        text += " The part" if part is largest else " Of the parts with a verdict, the one"
        text += f" that changed most is {part.top.stage or 'the whole'},"
        text += f" by {signed_time_text(part.gain_ns if gap_ns > 0 else -part.gain_ns)}"
        text += (
            f", mostly {place_text(Place(line.top.where))}."
            if line.top.where and line.gain_ns > part.gain_ns / 2
            else "."
        )
        is_far = part.gain_ns > sum(abs(each.gain_ns) for each in rest) and part.gain_ns > total_ns(
            part.theirs
        )
        doubt = " That is within what two runs of one program differ by." * (not clear and not is_far)
        blocks.append(Note(text + doubt))
    return blocks
