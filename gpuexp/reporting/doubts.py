"""Why a run's numbers may mislead, why a comparison has no verdict, and what would decide it."""

import math

from gpuexp.analysis import noise
from gpuexp.analysis.compare import sides
from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.compare.results import Judgement, Obstacle
from gpuexp.model.result import kept_cast_weights
from gpuexp.reporting.sentences import fault_text
from gpuexp.reporting.words import change_text, counted, time_text
from gpuexp.store.run import StoredRun

ONE_PROCESS = "from one process, and another process could differ by a few percent"
_WITHOUT_FAULTS = "from the rounds without page faults, since those came and went on both sides"
_MOST_ADVISED_PROCESSES = 60
_OBSTACLES: dict[Obstacle, str] = {
    "nothing seen": "no loss, weight or model's output was seen on both sides",
    "steps": "their steps are not alike",
    "shapes": "their batches differ in shape",
    "parameters": "their models have other parameters",
    "random stream": "they draw other random numbers",
    "does not repeat": "the baseline does not repeat its own results",
}


def warnings(run: StoredRun) -> list[str]:
    texts = list(dict.fromkeys(result.warning for result in run.results if result.warning))
    if any(kept_cast_weights(result.point, result.hardware) for result in run.measured):
        texts.append(
            "the release that measured flags.autocast here left out the casting of weights. Measure it again."
        )
    if any(result.in_turns is False for result in run.measured):
        why = "since they did not fit in memory together or one waited for another"
        texts.append(f"some workers ran one after another, {why}. Their ratios are less sure.")
    return texts


def obstacles(pair: Pair, names: tuple[str, str]) -> list[str]:
    """Wrong results, and clocks that contradict each other."""
    texts, both = [], (pair.baseline, pair.candidate)
    for name, side, other in zip(names, both, both[::-1], strict=True):
        if fault := side.fault(other):
            texts.append(f"{name} {fault_text(side, fault)}")
        if sides.has_conflict(side):
            times = f"{time_text(side.device.median_ns)} on the GPU, and {time_text(side.wall_ns)} on the wall clock"
            texts.append(f"{name} has times that conflict: {times}")
    return texts


def by_rows(pair: Pair) -> str | None:
    if not pair.ratio_by_rows:
        return None
    rows = f"a step has {pair.candidate.call_items:,} rows of input against {pair.baseline.call_items:,}"
    advice = "If a row is your unit of work, make the two variants in a sweep file, each with its own items"
    return f"{rows}, and for each row it is {change_text(pair.ratio_by_rows)}. {advice}"


def remarks(pair: Pair) -> list[str]:
    estimate = pair.ratio.estimate
    undecided = [_why_undecided(pair)] if pair.ratio.verdict == "inconclusive" else []
    undecided += ["they do different amounts of work, so the ratio is of the time for one item"] * (
        pair.work_ratio != 1
    )
    undecided += filter(None, [by_rows(pair)])
    return undecided + [ONE_PROCESS] * estimate.of_rounds + [_WITHOUT_FAULTS] * estimate.without_faults


def _why_undecided(pair: Pair) -> str:
    ratio, estimate, threshold = pair.ratio, pair.ratio.estimate, pair.ratio.threshold
    if ratio.low is None or ratio.high is None or not estimate.has_enough_processes:
        if pair.candidate.is_trace_file:
            return f"it read {change_text(ratio.value)}, but one trace a side gives no confidence interval"
        if pair.candidate.is_watched and not pair.candidate.is_program:
            return f"it read {change_text(ratio.value)}, but a verdict needs more steps"
        had = counted(estimate.processes, "process", "es")
        return f"it read {change_text(ratio.value)} in {had}; a verdict needs processes={noise.VERDICT_PROCESSES} or more"
    known = f"it is somewhere between {change_text(ratio.low)} and {change_text(ratio.high)}"
    if pair.candidate.is_watched and not pair.candidate.is_program:
        return f"{known}; two runs of one program can differ by that much"
    if pair.axis is None:
        return f"{known}; separate runs can differ by that much, so put both in one sweep, with variants, rev or python"
    if estimate.of_rounds:
        return f"{known}; more rounds would narrow that"
    # A verdict needs the whole interval within the threshold, or all of it on one side of 1.
    margin = min(math.log1p(threshold) - estimate.log_ratio, estimate.log_ratio - math.log1p(-threshold))
    needed = max(
        noise.processes_for(estimate, margin if margin > 0 else abs(estimate.log_ratio)),
        estimate.processes + 1,
    )
    if needed <= _MOST_ADVISED_PROCESSES:
        return f"{known}; processes={needed} would probably decide it"
    wide = math.ceil(20 * max(ratio.high - 1, 1 - ratio.low)) / 20
    if margin > 0 and (ratio.low > 1 or ratio.high < 1):
        near = f"too near {threshold * 100:g}% to fall on either side"
        return f"{known}: a real difference, but {near}. To allow it, set threshold={wide:.0%}"
    return f"{known}; the times vary too much to decide, so use a quieter machine, or threshold={wide:.0%}"


def judgement_text(judgement: Judgement) -> str | None:
    """Why two programs' results cannot be compared, or how far apart they are. None for identical ones."""
    name, drift = judgement.quantity, judgement.drift
    if judgement.obstacle or not name:
        return _OBSTACLES[judgement.obstacle] if judgement.obstacle else None
    size = "with NaN on one side" if drift == float("inf") else f"by {drift:.{0 if drift > 0.1 else 2}%}"
    return (
        f"the {name.replace('updates', 'weight updates')} {'differs' if 'size' in name else 'differ'} {size}"
    )


def of_results(judgement: Judgement | None) -> list[str]:
    if not judgement or judgement.verdict in ("identical", "close"):
        return []
    return [
        f"the results {'are different:' if judgement.verdict else 'cannot be compared, since'} {judgement_text(judgement)}"
    ]
