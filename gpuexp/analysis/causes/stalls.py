"""What a call was waiting for, by its Python stack."""

from collections.abc import Callable

import numpy as np

from gpuexp.analysis import thresholds
from gpuexp.analysis.account.difference import costliest
from gpuexp.analysis.causes.rule import Cause, Observation, detail_of, seen_in
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.words import time_text
from gpuexp.model.account import CHECKPOINT, Place, Wait, wait_below
from gpuexp.model.samples import Sample
from gpuexp.store import stats
from gpuexp.store.stats import Floats


def off_cpu_ns(series: Series, calls: Indices) -> Floats:
    """Neither running nor waiting for a CPU."""
    busy_ns = series.at(Sample.thread_cpu_ns, calls) + series.count_at(Sample.runqueue_ns, calls)
    return np.maximum(np.nan_to_num(series.at(Sample.call_ns, calls) - busy_ns), 0)


def typical_sleep_ns(series: Series) -> float:
    return stats.median(off_cpu_ns(series, series.steady[: thresholds.TYPICAL_CALLS]))


def _in_every_call(wait: Wait, what: str) -> Callable[[Series], Observation | None]:
    def level(series: Series) -> Observation | None:
        stacks = series.account.traced.stacks if series.account else []
        own = [each for each in stacks if each.stage == series.result.stage]
        alike = [each for each in own if each.wait == wait]
        if 2 * len(alike) <= len(own):
            return None
        slept_ns, wall_ns = typical_sleep_ns(series), series.result.wall_ns
        if not slept_ns > thresholds.LEVEL_SHARE * wall_ns:
            return None
        text = f"A typical call spends {time_text(slept_ns)} of its {time_text(wall_ns)} waiting for {what}"
        text += f" ({alike[0].detail})." if alike[0].detail else "."
        return Observation(text, slept_ns, len(series.steady), place=Place(alike[0].where, alike[0].via))

    return level


def _loads_in_every_call(series: Series) -> Observation | None:
    """A loader without workers does its work in the calling thread, which then never sleeps."""
    steady = series.account.steady if series.account else []
    entry = costliest(each for each in steady if wait_below([each.via or ""]) == "data" and not each.operator)
    if not entry or entry.wall_ns < thresholds.LEVEL_SHARE * series.result.wall_ns:
        return _in_every_call("data", "its data")(series)
    text = f"A typical call spends {time_text(entry.wall_ns)} of its {time_text(series.result.wall_ns)} in its data loader."
    return Observation(text, entry.wall_ns, len(series.steady), place=entry)


def _waited_for_data(series: Series, calls: Indices, excess_ns: Floats) -> Floats:
    return (
        excess_ns
        if series.is_watched and series.result.stage == "data"
        else seen_in("data")(series, calls, excess_ns)
    )


DATA_WAIT = Cause(
    "data_wait",
    "The call waited for a data loader or a queue. With N workers that run dry together, every Nth call waits.",
    "Use more workers, or make each item cheaper to load. A faster card will not help.",
    covers=_waited_for_data,
    held=lambda series, calls: "waited for data",
    counts_only=True,
    in_first_call=True,
    level=_loads_in_every_call,
)


def _without_the_gil(series: Series, calls: Indices, excess_ns: Floats) -> Floats:
    return np.minimum(seen_in("gil")(series, calls, excess_ns), off_cpu_ns(series, calls))


GIL = Cause(
    "gil",
    "Another Python thread held the interpreter's lock.",
    "Move that thread's work to a process, or into a library that releases the lock.",
    covers=_without_the_gil,
    held=lambda series, calls: (
        "waited for the GIL" + detail_of(series, calls, ", while another thread was at {}")
    ),
    in_first_call=True,
    level=_in_every_call("gil", "the GIL, which another thread holds"),
)


def _moved_a_file(series: Series, calls: Indices, excess_ns: Floats) -> Floats:
    """A file in the system's cache makes no thread wait, so its bytes count too."""
    moved = series.count_at(Sample.file_bytes, calls)
    usual = np.nan_to_num(series.typical(Sample.file_bytes))
    is_enough = moved > np.maximum(
        thresholds.LEAST_FILE_BYTES + 2 * usual, excess_ns * thresholds.LEAST_FILE_GBPS
    )
    is_import = series.count_at(Sample.imports, calls) > 0
    return np.maximum(seen_in("io")(series, calls, excess_ns), excess_ns * (is_enough & ~is_import))


def _with_a_file(series: Series, calls: Indices) -> str:
    file = detail_of(series, calls, "{}") or "a file"
    return f"wrote {file}" if file == CHECKPOINT else f"was reading or writing {file}"


IO = Cause(
    "io",
    "The call read or wrote a file.",
    "Do that less often, or from another thread or process.",
    covers=_moved_a_file,
    held=_with_a_file,
    counts_only=True,
    in_first_call=True,
    level=_in_every_call("io", "a file"),
)
