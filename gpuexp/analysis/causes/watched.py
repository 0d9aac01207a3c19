"""What only a watched program has: validation, other ranks, being suspended, its own work, and memory that grows."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gpuexp.analysis.causes.cause import ENOUGH, Basis, Cause, Support
from gpuexp.analysis.causes.operators import is_product
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.symptoms.costs import is_backward
from gpuexp.analysis.symptoms.stalls import VISIBLE_NS
from gpuexp.model import journal
from gpuexp.model.account import Place
from gpuexp.model.samples import Sample, SampleColumn
from gpuexp.store import stats
from gpuexp.trace.difference import rows_by, total_ns

# A slow rank is a finding from this share of the run.
_STRAGGLER_SHARE = 0.03
# Growth needs this many readings, this many bytes, and this share of those from each quarter of the run to the next.
_MEMORY_READINGS, _GROWTH_BYTES, _GROWING_SHARE = 8, 32 * 2**20, 0.15
# An input is the last one with a little more if it has grown by under this share, as in this share of the steps.
_PREFIX_GROWTH, _GROWING_STEPS_SHARE = 0.1, 0.7


@dataclass(frozen=True)
class Straggler:
    rank: int


@dataclass(frozen=True)
class Prefix:
    """In elements: what a step adds to the model's input, and a typical input."""

    growth: float
    size: float


@dataclass(frozen=True)
class Growth:
    on_gpu: bool
    bytes_per_step: float
    first_bytes: float
    last_bytes: float


SUSPENDED = Cause(
    "suspended",
    Basis.EVENT,
    "The whole process was stopped, as by Ctrl-Z, a debugger or a paused container.",
    "",
    "suspended, as by Ctrl-Z",
    wait="suspended",
)
VALIDATION = Cause(
    "validation",
    Basis.EVENT,
    "Between two steps the model ran without gradients, as it does for validation.",
    "To spend less on it, validate less often or on fewer batches.",
    "running the model without gradients, as for validation",
    seen_in=lambda series, stalls: np.full(
        stalls.count, series.is_watched and stalls.result.stage == journal.VALIDATION
    ),
    symptom_of=("suspended",),
)


def _straggler(series: Series) -> Support | None:
    """In each step, the rank that waited least is the one that the others waited for."""
    if len(ranks := series.by_process(series.steady)) < 2:
        return None
    count, others = min(map(len, ranks)), len(ranks) - 1
    waits_ns = np.array([series.count_at(Sample.rank_wait_ns, own[:count]) for own in ranks], float)
    by_rank = np.bincount(
        waits_ns.argmin(axis=0), (waits_ns - waits_ns.min(axis=0)).sum(axis=0) / others, len(ranks)
    )
    slow, whole_ns = int(by_rank.argmax()), series.wall[ranks[0][:count]].sum()
    lost_ns = float(by_rank[slow] - np.delete(by_rank, slow).mean())
    if lost_ns < max(_STRAGGLER_SHARE * whole_ns, ENOUGH * by_rank[slow], VISIBLE_NS):
        return None
    extra_ns: dict[Place, float] = defaultdict(float)
    for at, outcome in enumerate(series.outcomes):
        for line in (each for each in outcome.lines if each.where and not each.waits_for_ranks):
            extra_ns[Place(line.where)] += line.time_ns * (1 if at == slow else -1 / others)
    place = max(extra_ns, key=extra_ns.__getitem__, default=Place())
    rank = int(series.at(Sample.process, ranks[slow][:1])[0])
    return Support(
        lost_ns / count, Straggler(rank), place if extra_ns[place] * count > ENOUGH * lost_ns else Place()
    )


RANK_WAIT = Cause(
    "rank_wait",
    Basis.STATE,
    "The ranks of a job wait for the slowest whenever they exchange data.",
    "Spread that rank's extra work over all ranks, or move it to another thread.",
    "waiting for another rank",
    seen_in=lambda series, stalls: (
        series.count_at(Sample.rank_wait_ns, stalls.calls)
        - np.nan_to_num(series.typical(Sample.rank_wait_ns))
        >= ENOUGH * stalls.each_excess_ns
    ),
    wait="ranks",
    steps=_straggler,
    rank="difference",
    expected_in=("spikes", "first_call"),
)


COMMUNICATION = Cause(
    "communication",
    Basis.STATE,
    "The GPU runs nothing but NCCL's kernels. One rank's trace cannot tell the transfer from a wait for a slower rank.",
    "Open the other ranks' traces. If one spends much less time on this, the others are waiting for it.",
    "exchanging data with other ranks",
    cost=lambda cost: cost.entries[0].is_communication,
)
OWN_WORK = Cause(
    "own_work",
    Basis.NONE,
    "This is where much of a step goes, and nothing shows that it could be avoided. It is a remark, and no fault.",
    "",
    rank="remark",
)


def _redoes_its_prefix(series: Series) -> Support | None:
    """Most steps get the last one's input and a little more, nothing is trained, and the products cover all of it."""
    sizes = stats.known(series.at(Sample.input_numel, series.steady))
    rows = series.account.steady if series.account else []
    if len(sizes) < _MEMORY_READINGS or not rows or any(map(is_backward, rows)):
        return None
    growth, size = stats.median(np.diff(sizes)), stats.median(sizes)
    if not 0 < growth < _PREFIX_GROWTH * size or np.mean(np.diff(sizes) == growth) < _GROWING_STEPS_SHARE:
        return None
    products = [
        each
        for each in rows
        if is_product(each)
        and any(sizes.min() / 2 <= math.prod(one.shape[:-1]) <= sizes.max() for one in each.operands)
    ]
    if total_ns(products) < _GROWING_SHARE * total_ns(rows):
        return None
    return Support(
        series.result.wall_ns * (1 - growth / size),
        Prefix(growth, size),
        Place(rows_by(lambda each: each.where, rows, [])[0].top.where),
    )


NO_CACHE = Cause(
    "no_cache",
    Basis.STATE,
    "Each call of the model gets the last one's input with a little more, and computes all of it again.",
    "Keep the keys and values of earlier tokens, as use_cache=True does, and pass only the new ones.",
    steps=_redoes_its_prefix,
)


def _growth_of(series: Series, column: SampleColumn, steps: Indices) -> Growth | None:
    """Caches fill early, so the first fifth is left out, and it has to grow through each quarter of the rest."""
    settled = steps[len(steps) // 5 :]
    if len(read := settled[~np.isnan(series.at(column, settled))]) < _MEMORY_READINGS:
        return None
    # Readings crowd around slow steps, so the quarters are of steps and not of readings.
    seq, sizes = series.at(Sample.seq, read), series.at(column, read)
    even = np.arange(seq[0], seq[-1] + 1)
    levels, middles = (
        list(map(stats.median, np.array_split(each, 4))) for each in (np.interp(even, seq, sizes), even)
    )
    grown = levels[-1] - levels[0]
    # Readings fall anywhere in a step, at its peak as well as between two. A leak raises the least of them too.
    quarter = np.minimum(4 * (seq - seq[0]) // (seq[-1] - seq[0] + 1), 3)
    if sizes[quarter == 3].min() - sizes[quarter == 0].min() < ENOUGH * grown or sizes[-1] <= sizes[0]:
        return None
    if grown < _GROWTH_BYTES or min(np.diff(levels)) < _GROWING_SHARE * grown:
        return None
    return Growth(
        column is Sample.device_bytes, grown / (middles[-1] - middles[0]), float(sizes[0]), float(sizes[-1])
    )


def _growing_memory(series: Series) -> Support | None:
    columns, ranks = (Sample.device_bytes, Sample.host_bytes), series.by_process(series.steady)
    growth = next(
        filter(None, (_growth_of(series, column, steps) for column in columns for steps in ranks)), None
    )
    return Support(0, growth, Place()) if growth else None


MEMORY_GROWTH = Cause(
    "memory_growth",
    Basis.NONE,
    "The program holds more memory with every step.",
    "Look for tensors that are kept, such as a loss that is added to a list without .item() or .detach().",
    steps=_growing_memory,
    level_kind="shift",
)
