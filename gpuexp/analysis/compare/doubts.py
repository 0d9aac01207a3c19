"""For a comparison without a verdict: what is known, and what would decide it."""

import math

from gpuexp.analysis import thresholds
from gpuexp.analysis.compare import ratios
from gpuexp.analysis.compare.ratios import Estimate
from gpuexp.analysis.words import change_text, counted

ONE_PROCESS = (
    "from one process, so an offset of a few percent that another process would not have can be part of it"
)


WITHOUT_FAULTS = "from the rounds in which neither side took page faults, which came and went on their own"


def why_inconclusive(
    estimate: Estimate, low: float | None, high: float | None, threshold: float, *, across_runs: bool
) -> str:
    ratio = math.exp(estimate.log_ratio)
    if (
        low is None
        or high is None
        or (estimate.processes < thresholds.VERDICT_PROCESSES and not estimate.of_rounds)
    ):
        had = counted(estimate.processes, "process", "es")
        return f"it read {change_text(ratio)} in {had}; a verdict needs processes={thresholds.VERDICT_PROCESSES} or more"
    known = f"it is between {change_text(low)} and {change_text(high)}"
    if high > thresholds.DISAGREE_FACTOR * low:
        known = f"it read {change_text(ratio)}, but the processes disagree too much to be sure"
    if across_runs:
        return f"{known}; separate runs can differ by that much, so put both in one sweep, with variants, rev or python"
    if estimate.of_rounds:
        return f"{known}; more rounds would narrow that"
    # To a verdict: the whole interval within the threshold, or all of it on one side of 1.
    room = min(math.log1p(threshold) - estimate.log_ratio, estimate.log_ratio - math.log1p(-threshold))
    margin = room if room > 0 else abs(estimate.log_ratio)
    needed = ratios.processes_for(estimate.error, estimate.processes, margin, thresholds.ALPHA)
    if needed > thresholds.MOST_ADVISED_PROCESSES:
        if room > 0 and (low > 1 or high < 1):
            return f"{known}: a real difference, too near the threshold of {threshold * 100:g}% to fall on either side"
        return f"{known}; the times vary too much to decide, so use a quieter machine or a wider threshold"
    precision = min(math.expm1(min(margin, math.log(high / low) / 2.5)), thresholds.WIDEST_ADVISED_PRECISION)
    percent = f"{float(f'{precision * 100:.1g}'):g}%"
    return f"{known}; about {max(needed, estimate.processes + 1)} processes would decide it, as with precision={percent}"
