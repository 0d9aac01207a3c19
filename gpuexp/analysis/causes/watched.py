"""What only a watched program has: other ranks, validation, and memory that grows over a long run."""

import numpy as np

from gpuexp.analysis import thresholds
from gpuexp.analysis.causes.rule import Cause, Observation, seen_in
from gpuexp.analysis.series import Series
from gpuexp.analysis.words import bytes_text
from gpuexp.model.journal import VALIDATION as VALIDATION_STAGE
from gpuexp.model.samples import Sample
from gpuexp.store import stats

VALIDATION = Cause(
    "validation",
    "Between two steps the model ran without gradients, as it does for validation.",
    "Nothing is wrong. If it costs too much, validate less often or on fewer batches.",
    covers=lambda series, calls, excess_ns: (
        excess_ns * (series.is_watched and series.result.stage == VALIDATION_STAGE)
    ),
    held=lambda series, calls: "ran the model without gradients, as validation does",
    counts_only=True,
)
SUSPENDED = Cause(
    "suspended",
    "The whole process was stopped, as by Ctrl-Z, a debugger or a paused container.",
    "",
    covers=seen_in("suspended"),
    held=lambda series, calls: "was suspended, as by Ctrl-Z",
    counts_only=True,
    in_first_call=True,
)
RANK_WAIT = Cause(
    "rank_wait",
    "The ranks of a job wait for the slowest whenever they exchange data.",
    "Look at what that rank alone does. Spread such work over the ranks, or move it off the loop's thread.",
    covers=lambda series, calls, excess_ns: np.maximum(
        series.count_at(Sample.rank_wait_ns, calls) - np.nan_to_num(series.typical(Sample.rank_wait_ns)),
        seen_in("ranks")(series, calls, excess_ns),
    ),
    held=lambda series, calls: "waited for another rank",
    counts_only=True,
)
MEMORY_GROWTH = Cause(
    "memory_growth",
    "The program holds more memory with every step.",
    "Look for tensors that are kept, such as a loss that is added to a list without .item() or .detach().",
)


def growing_memory(series: Series) -> Observation | None:
    """Of a step's total. Caches fill early, so it has to grow through each of the later quarters."""
    texts = []
    for name, column in (("the host", Sample.host_bytes), ("the device", Sample.device_bytes)):
        for calls in series.by_process(series.steady):
            settled = calls[int(len(calls) * thresholds.SETTLING_SHARE) :]
            read = settled[~np.isnan(series.at(column, settled))]
            if len(read) < thresholds.MEMORY_READINGS:
                continue
            # Readings crowd around slow steps, so the quarters are of steps and not of readings.
            read_at = series.at(Sample.seq, read)
            even = np.arange(read_at[0], read_at[-1] + 1)
            levels, steps = (
                [stats.median(quarter) for quarter in np.array_split(each, 4)]
                for each in (np.interp(even, read_at, series.at(column, read)), even)
            )
            growth = levels[-1] - levels[0]
            if growth > thresholds.GROWTH_BYTES and min(np.diff(levels)) > thresholds.GROWING_SHARE * growth:
                first, last = series.at(column, read[[0, -1]]).tolist()
                rate = bytes_text(growth / (steps[-1] - steps[0]))
                texts.append(
                    f"Memory on {name} grows by {rate} a step, from {bytes_text(first)} to {bytes_text(last)}."
                )
                break
    return Observation(" ".join(texts), 0, 0, "shift") if texts else None
