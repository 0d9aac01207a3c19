"""A program's findings as a numbered list, the largest cost first."""

from collections import defaultdict
from collections.abc import Hashable

from gpuexp.analysis.causes.cause import Claim
from gpuexp.analysis.symptoms.costs import Cost, Step
from gpuexp.model.finding import Finding
from gpuexp.reporting import cost_reasons, costs, findings, sentences
from gpuexp.reporting.blocks import Block, Item, Note
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import counted, percent_text, time_text
from gpuexp.trace.difference import total_ns

_MOST_FINDINGS, _HEALTHY_SHARE = 5, 0.7
# These say nothing against the program's speed.
_NO_FAULTS = ("misleading_timer", "validation")
_Found = tuple[Claim, Finding]


def share_of(found: Survey, time_ns: float, finding: Finding) -> float:
    """Of the time of all steps after the first, or of all of a timer's passes."""
    whole = found.run.measured[-1].stage if found.figures.program.has_steps else finding.stage
    return min(1, time_ns / (found.figures.total_ns.get(whole) or 1))


def described(found: Survey, group: list[_Found]) -> tuple[str, str, list[str]]:
    """Its title, its evidence, and the lines to quote."""
    (claim, finding), is_file = group[0], found.run.is_trace_file
    wheres, lost_ns = [finding.where] if finding.where else [], sum(each.lost_ns for _, each in group)
    if isinstance(claim.symptom, Cost):
        title = costs.title(
            claim, None if is_file or claim.result.is_timer else share_of(found, lost_ns, finding)
        )
        texts, wheres = [cost_reasons.reason_for(claim).text], costs.lines_of(claim)
        wheres = [] if wheres == [claim.cost.step.outer_line] else wheres
    elif claim.result.is_timer or finding.symptom not in ("spikes", "level", "first_call"):
        title, texts = sentences.symptom_text(claim), [sentences.reason_for(claim, None).text]
        title, texts = (title, texts) if title else (texts[0], [])
    else:
        at, share = (
            f" at {finding.where}" * bool(finding.where and not is_file),
            percent_text(share_of(found, lost_ns, finding)),
        )
        what = {"first_call": "The first step loses", "spikes": "Slow steps lose"}.get(finding.symptom)
        what = "Validation takes" if finding.cause == "validation" else what
        loss = (
            f"{what} {time_text(lost_ns)} in all"
            if what
            else f"Each step loses {time_text(finding.excess_ns)}"
        )
        title = f"{loss}{at} ({share})."
        others = [sentences.symptom_text(each) for each, _ in group[1:]]
        texts = [
            sentences.symptom_text(claim),
            *others,
            sentences.reason_for(claim, None, has_line=bool(at)).text,
        ]
    return title, " ".join(filter(None, texts)), [] if is_file else wheres


def _item(found: Survey, number: int, group: list[_Found]) -> Item:
    (title, evidence, wheres), finding = described(found, group), group[0][1]
    lines = [evidence, f"Cause: {finding.cause}", *findings.advice(finding.advice)]
    return Item(f"{number}. {title}", list(filter(None, lines)), found.quoter.quoted(wheres))


def grouped(found: Survey) -> list[list[_Found]]:
    """Stalls with one cause at one line are one item, in whichever parts of a step they fall."""
    groups: dict[Hashable, list[_Found]] = defaultdict(list)
    for conclusion, finding in zip(found.diagnosis.conclusions, found.findings, strict=True):
        is_stall = finding.symptom == "spikes" and not conclusion.claim.result.is_timer
        key = (finding.cause, finding.where) if is_stall else conclusion
        groups[key].append((conclusion.claim, finding))
    return list(groups.values())


def items(found: Survey, groups: list[list[_Found]], *, everything: bool) -> list[Block]:
    blocks: list[Block] = [
        _item(found, number, group)
        for number, group in enumerate(groups[: None if everything else _MOST_FINDINGS], 1)
    ]
    if left := len(groups) - len(blocks):
        blocks.append(Note(f"To see {counted(left, 'smaller finding')} too, add --all to gpuexp show."))
    return blocks


def is_healthy(step: Step, found: list[Finding]) -> bool:
    """Whether nothing is a fault, and most of a step is the GPU's work, or without a GPU that of torch's operators."""
    working = [
        each for each in step.account.steady if (each.kernel if step.result.point.on_gpu else each.operator)
    ]
    faults = (each for each in found if each.rank not in ("start", "remark") and each.cause not in _NO_FAULTS)
    return total_ns(working) > _HEALTHY_SHARE * step.ns and not any(faults)
