"""The cause of one comparison's difference, in the words that `explain` has for it."""

from gpuexp.analysis.diagnosis import explain
from gpuexp.analysis.symptoms.kinds import Pause
from gpuexp.reporting import accounts, findings, machines, sentences
from gpuexp.reporting.blocks import Block, Heading, Item, clipped
from gpuexp.reporting.compared import Comparisons

_MOST_PARTS = 8


def why(result: Comparisons, at: int) -> list[Block]:
    """The first block says the cause. The others are the account, if there is one that bears on it."""
    each, pair, short = result[at], result.pairs[at], machines.short_names(result)
    names = [clipped(short.get(name, name), 60) for name in (each.candidate, each.baseline)]
    found, claim = explain(pair)
    reason = sentences.reason_for(claim, found)
    seen = sentences.difference_text(found, *names[:: 1 if pair.slow is pair.candidate else -1])
    pause = [sentences.symptom_text(claim)] if isinstance(claim.symptom, Pause) else []
    if pair.candidate.is_watched and each.stage:
        lead, lines = f"The part that changed most is {each.stage}. There, ", []
    else:
        lead, lines = (
            "The largest difference: " * (len(result) > 1),
            [f"Point: {clipped(each.point, 120)}"] * bool(result.names or each.stage),
        )
    blocks: list[Block] = [
        Item(
            " ".join([lead + seen, *pause, reason.text]),
            [f"Cause: {claim.cause.name}", *lines, *findings.advice(reason.advice)],
        )
    ]
    if found.rows:
        title = (
            "Where {} loses time to {}" if pair.slow is pair.candidate else "Where {} saves time against {}"
        )
        blocks.append(Heading(title.format(*names), 3))
        blocks += accounts.difference_table(each.account, each.candidate_ns - each.baseline_ns, _MOST_PARTS)
    return blocks
