"""A sweep over programs: which side is faster, whether it computes the same, and what else it costs."""

import math

from gpuexp.analysis.causes.cause import Claim, Difference
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.results import Judgement
from gpuexp.model import labels
from gpuexp.model.result import Result
from gpuexp.reporting import answer, findings, throughput
from gpuexp.reporting.blocks import Block, Item, Note, Table, clipped
from gpuexp.reporting.doubts import by_rows, judgement_text
from gpuexp.reporting.sentences import reason_for
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import (
    bytes_text,
    change_against,
    counted,
    factor_text,
    listed,
    range_text,
    rate_text,
    time_text,
)
from gpuexp.store.run import StoredRun

_MOST_SAID, _LONGEST_NAME = 6, 60


def results_text(judgement: Judgement, *, is_slower: bool = False) -> str:
    """Ends a sentence about speed."""
    match judgement.verdict:
        case "identical":
            return ", with identical results."
        case "close":
            return ", with the same results, up to rounding."
        case "different":
            return (
                f", {'and' if is_slower else 'but'} its results are different: {judgement_text(judgement)}."
            )
    return f". The results cannot be compared, since {judgement_text(judgement)}."


def interval_text(pair: Pair) -> str:
    """In the terms of `change_against`: a factor of speed for a faster side, and of time for a slower one."""
    low, high = pair.ratio.low, pair.ratio.high
    if not (low and high):
        return ""
    if pair.ratio.value < 1:
        return f" ({factor_text(1 / high)} to {factor_text(1 / low)})"
    return (
        f" ({low - 1:.0%} to {high - 1:.0%})"
        if pair.ratio.value < 1.995
        else f" ({factor_text(low)} to {factor_text(high)})"
    )


def name_of(result: Result, names: list[str]) -> str:
    return clipped(labels.label(result.point, names or ["program"]), _LONGEST_NAME)


def _of_unlike_steps(pair: Pair, judgement: Judgement | None) -> str:
    base, other = pair.baseline, pair.candidate
    if (
        not judgement
        or judgement.obstacle not in ("steps", "shapes")
        or "axis" in (base.items_from, other.items_from)
    ):
        return ""
    if "call" in (base.items_from, other.items_from):
        return " A step is one call of the model, and an item a row of its input. If that is wrong, set step or items."
    return f" But {rows}." if (rows := by_rows(pair)) else ""


def _of_unlike_lengths(pair: Pair) -> str:
    """More steps that are each faster may be no gain."""
    trials = [
        run.outcomes_of(each)[0].trial
        for run, each in zip(pair.runs, (pair.baseline, pair.candidate), strict=True)
    ]
    ours, theirs = (each.all_steps if each else None for each in trials)
    if pair.work_ratio != 1 or not (known := ours or theirs) or ours == theirs:
        return ""
    if (
        not (ours and theirs)
        and (pair.candidate if ours else pair.baseline).n <= known * pair.candidate.processes
    ):
        return ""
    counts = " against ".join(f"{each:,}" if each else f"over {known:,}" for each in (theirs, ours))
    return f" That is for one step, and it has {counts}. To compare larger pieces of work, set step."


def _verdict(pair: Pair) -> str:
    base, other = (name_of(each, [str(pair.axis)]) for each in (pair.baseline, pair.candidate))
    if pair.ratio.verdict == "same":
        speed = f"{other} is as fast as {base}"
    elif pair.ratio.verdict == "inconclusive":
        speed = f"{other} measured {change_against(pair.ratio.value, base)}, which may be noise{interval_text(pair)}"
    else:
        speed = f"{other} is {change_against(pair.ratio.value, base)}{interval_text(pair)}"
    speed = "For each item, " * (pair.work_ratio != 1) + speed
    judgement = pair.judgement
    return (
        speed
        + (results_text(judgement, is_slower=pair.ratio.verdict == "slower") if judgement else ".")
        + _of_unlike_steps(pair, judgement)
        + _of_unlike_lengths(pair)
    )


def failures(run: StoredRun, names: list[str]) -> list[Block]:
    failed = [each for each in run.results if each.reason and each.status == "failed"]
    return [
        Note(f"{name_of(each, names)}: {each.reason.text}.", warning=True)
        for each in failed[:_MOST_SAID]
        if each.reason
    ]


def coverage(run: StoredRun, result: Result, all_steps: int | None = None) -> str:
    """Says what the steps that were measured are, and whether costs that recur are in them."""
    outcome = run.outcomes_of(result)[0]
    if outcome.steps_from == "nothing":
        return "No steps were found, so each program was timed whole."
    steps = f"The times are of an average step, over {counted(round(result.n / result.processes), 'step')} a process"
    if not outcome.trial or outcome.trial.has_ended:
        return f"{steps}, up to the program's last one. What it does after that is not in them."
    if (
        0 < (outcome.trial.epoch_batches or 0) < (all_steps or math.inf)
        and not outcome.trial.has_met_an_epoch
    ):
        epoch = f"an epoch has {counted(outcome.trial.epoch_batches or 0, 'batch', 'es')}"
        return f"{steps}. That was too short to meet an epoch's start: {epoch}. To include one, raise steps."
    return f"{steps}. What comes less often than that is not in them."


def compared(run: StoredRun, result: Result) -> list[Block]:
    """Says what "results" covers."""
    trial = run.outcomes_of(result)[0].trial
    if not trial or not trial.fingerprint or not (trial.fingerprint.updates or trial.fingerprint.outputs):
        return []
    what = "losses and weight updates" if trial.fingerprint.updates else "models' own outputs"
    return [
        Note(f"Results were compared by the {what} in the first {counted(trial.fingerprint.steps, 'step')}.")
    ]


def _leading(found: Survey) -> list[tuple[Difference, Claim]]:
    """The difference to explain, if there is one. A slower candidate comes ahead of a slower baseline."""
    explained = found.diagnosis.explained.items()
    return sorted(
        explained, key=lambda each: (each[0].pair.slow is each[0].pair.baseline, -each[0].excess_ns)
    )[:1]


def _loss(difference: Difference, claim: Claim, names: list[str]) -> Block:
    slow, fast = (name_of(each.result, names) for each in (difference.slow, difference.fast))
    title = f"{slow} loses time to {fast} at {(claim.place and claim.place.where) or 'no known line'}."
    return Item(title, [reason_for(claim, difference).text, f"Cause: {claim.cause.name}"])


def _uneven_epochs(run: StoredRun, names: list[str]) -> list[Block]:
    trials = {name_of(each, names): run.outcomes_of(each)[0].trial for each in run.measured}
    met = [name for name, each in trials.items() if each and each.has_met_an_epoch]
    if not 0 < len(met) < len(trials):
        return []
    text = f"An epoch's start is in the times of {listed(met[:_MOST_SAID])}, but not in all. To even that out, raise budget."
    return [Note(text, warning=True)]


def opening(found: Survey) -> list[Block]:
    run, names = found.run, found.run.swept_axes
    blocks = failures(run, names) + throughput.opening(run)
    # The best setting has said what other sizes do.
    asked = (
        each
        for each in found.diagnosis.pairs
        if each.work_ratio == 1 or not str(each.axis).startswith("args.")
    )
    pairs = sorted(asked, key=lambda pair: -abs(pair.ratio.estimate.log_ratio))
    for pair in pairs[:_MOST_SAID]:
        others = [name for name in names if name != pair.axis and pair.axis not in run.header.variant_axes]
        blocks.append(
            Note(f"With {labels.label(pair.candidate.point, others)}: " * bool(others) + _verdict(pair))
        )
    blocks += answer.beside_the_time(found)
    if len(run.measured) == 1:
        only = run.measured[0]
        interval = (
            f" ({range_text(only.wall.low_ns, only.wall.high_ns)})"
            if only.wall.low_ns and only.wall.high_ns
            else ""
        )
        blocks.append(Note(f"{name_of(only, names)} takes {time_text(only.wall_ns)}{interval}."))
    blocks += [_loss(*each, names) for each in _leading(found)]
    for first in run.measured[:1]:
        judgements = (each.judgement for each in pairs)
        blocks += [
            *compared(run, first) * any(each and each.verdict for each in judgements),
            Note(coverage(run, first)),
        ]
    return blocks + _uneven_epochs(run, names)


def table(found: Survey) -> list[Block]:
    run, names = found.run, found.run.swept_axes
    rows = [
        [
            name_of(each, names),
            time_text(each.wall_ns),
            rate_text(each.items_per_s),
            time_text(each.tail_ns or each.wall_p99_ns),
            bytes_text(each.peak_bytes),
            time_text(each.startup_ns or None),
        ]
        for each in run.measured
    ]
    return [
        Table(
            ["program", "a step", "items/s", "p99", "peak memory", "start-up"],
            rows,
            optional=("p99", "start-up"),
        )
    ] * bool(rows) + [Note("An item is a row of the model's input, in any of a step's calls.")] * any(
        each.items_from == "input" for each in run.measured
    )


def details(found: Survey, most_rows: int) -> list[Block]:
    """The account of the difference that the answer explains."""
    leading = [difference for difference, _ in _leading(found)]
    both = zip(found.diagnosis.conclusions, found.findings, strict=True)
    differences = [
        finding for conclusion, finding in both if finding.account and conclusion.difference in leading
    ]
    return findings.tables(found, differences, most=1, most_rows=most_rows) if differences else []
