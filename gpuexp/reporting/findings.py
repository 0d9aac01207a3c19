"""A run's findings as a list, and the accounts behind them."""

import itertools
import shlex
from collections.abc import Container

from gpuexp.model import labels
from gpuexp.model.finding import Finding
from gpuexp.reporting import accounts
from gpuexp.reporting.blocks import Block, Heading, Item, Note, clipped
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import counted, range_text, time_text


def details(finding: Finding, found: Survey) -> list[str]:
    """The lines below a finding's evidence: its point, unless the evidence names that, and its advice."""
    is_named = finding.evidence.startswith(f"{finding.point} ") or not (found.names or finding.stage)
    return [f"Point: {clipped(finding.point, 120)}"] * (not is_named) + advice(finding.advice)


def advice(text: str) -> list[str]:
    return [f"What to do: {text}"] * bool(text)


def listed(
    found: Survey, *, everything: bool, most: int | None = None, said: Container[Finding] = ()
) -> list[Block]:
    """An item for each cause, with its largest finding or all of them. What the answer has `said` is not repeated."""
    shown = [each for each in found.findings if each.rank != "remark" or everything or each.effect]
    groups = [list(own) for _, own in itertools.groupby(shown, key=lambda each: (each.rank, each.cause))]
    blocks: list[Block] = [Heading("Findings")] * bool(groups)
    for number, group in enumerate(groups[:most], 1):
        lines = []
        for each in group if everything else group[:1]:
            lines += (
                ["See the answer at the top."] if each in said else [each.evidence, *details(each, found)]
            )
            lines += _test(each)
        if len(group) > 1 and not everything and not most:
            sizes = list(map(_cost_ns, group[1:]))
            each_call = f", at {range_text(min(sizes), max(sizes))} per call" * (group[0].rank != "result")
            lines.append(
                f"The same in {counted(len(sizes), 'more point')}{each_call}. explain --all lists them."
            )
        blocks.append(Item(f"{number}. {group[0].cause}: {_size(group)}", lines))
    if most and len(groups) > most:
        blocks.append(Note(f"For {counted(len(groups) - most, 'more cause')}: gpuexp explain RUN"))
    if most and any(group[0].check for group in groups):
        blocks.append(Note("To run these tests and see which causes hold: gpuexp explain RUN --confirm"))
    if remarks := [
        each.excess_ns for each in found.findings if each.rank == "remark" and not (everything or each.effect)
    ]:
        blocks.append(
            Note(f"A process's first call took up to {time_text(max(remarks))} longer than later ones.")
        )
    return blocks


def _cost_ns(finding: Finding) -> float:
    """A pause's cost is in one call of a burst, so the difference of the medians understates it."""
    return finding.excess_ns if finding.symptom == "gap" else finding.gap_ns or finding.excess_ns


def _size(group: list[Finding]) -> str:
    points = counted(len({each.key[:2] for each in group}), "point")
    if group[0].symptom == "result":
        return points
    if group[0].symptom == "spikes" and not group[0].gap_ns:
        return f"{time_text(sum(each.lost_ns for each in group))} in all, in {points}"
    most_ns = max(map(_cost_ns, group))
    call = "in the first call" if group[0].symptom == "first_call" else "per call"
    return f"{'up to ' * (len(group) > 1)}{time_text(most_ns)} {call}, in {points}"


def _test(finding: Finding) -> list[str]:
    if finding.effect:
        status = {"confirmed": "Confirmed", "ruled_out": "Ruled out", "observed": "Not decided"}[
            finding.status
        ]
        return [f"{status}: {finding.effect}"]
    return [f"To test this cause, run again with: {shlex.join(finding.check)}"] * bool(finding.check)


def tables(found: Survey, findings: list[Finding], *, most: int | None, most_rows: int) -> list[Block]:
    """The accounts of these findings' differences, or if they have none, those of the slowest points."""
    run, blocks = found.run, list[Block]()
    with_account = [each for each in findings if each.account]
    if most is not None:  # one for each cause
        with_account = [next(own) for _, own in itertools.groupby(with_account, key=lambda each: each.cause)]
    for finding in with_account[:most]:
        blocks.append(
            Heading(
                f"Where {clipped(finding.point, 80)} loses time to {clipped(finding.baseline or '', 80)}", 3
            )
        )
        blocks += accounts.difference_table(finding.account, finding.gap_ns or 0, most_rows)
    traced = [
        each for each in run.measured if each.key in run.accounts and each.is_whole and each.wall.median_ns
    ]
    for result in sorted(traced, key=lambda each: -each.wall_ns)[:most] if not blocks or most is None else ():
        blocks.append(
            Heading(f"Where the time goes: {clipped(labels.label(result.point, found.names), 80)}", 3)
        )
        blocks += accounts.account_table(run.accounts[result.key], result.wall_ns, most_rows)
    notes = [block for block in blocks if isinstance(block, Note)]
    return [block for block in blocks if not isinstance(block, Note)] + notes[:1]
