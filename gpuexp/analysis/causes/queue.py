"""How the host and the device's queue meet."""

from collections import Counter

import numpy as np

from gpuexp.analysis import thresholds
from gpuexp.analysis.causes.rule import Cause, Observation
from gpuexp.analysis.detect import Shift
from gpuexp.analysis.series import Indices, Series
from gpuexp.analysis.words import amount, place_text, time_text
from gpuexp.model.account import Account, Entry
from gpuexp.model.quantities import duration_text
from gpuexp.model.result import Result
from gpuexp.model.samples import Sample
from gpuexp.store.stats import Floats


def _drained(series: Series) -> Result | None:
    sync = series.point.sync
    return series.twin(sync={"after": "both", "none": "before"}.get(sync, sync), backlog=0.0)


def _queued_ns(series: Series) -> tuple[float, str]:
    """The time that a typical call waits for earlier work, and how that is known."""
    point, result, wall_ns = series.point, series.result, series.result.wall_ns
    if not series.typical(Sample.busy_at_start) > 0:
        return 0.0, ""
    if twin := _drained(series):
        return wall_ns - twin.wall_ns, f"against {time_text(twin.wall_ns)} on a drained device"
    if result.blocks:  # its own device time is unknown, so only a backlog has a known size
        backlog_ns = min(point.backlog_s * 1e9, wall_ns)
        return backlog_ns or result.call_ns, "some of which is the call's own work"
    if not series.closes_drained or result.device.median_ns is None:
        return (
            (min(point.backlog_s * 1e9, wall_ns), "behind the backlog")
            if series.closes_drained
            else (0.0, "")
        )
    own_ns = result.call_ns + result.device.median_ns
    return wall_ns - own_ns, f"against at most {time_text(own_ns)} for its own launch and work"


def _queued_level(series: Series) -> Observation | None:
    queued_ns, basis = _queued_ns(series)
    wall_ns = series.result.wall_ns
    if queued_ns < max(thresholds.QUEUED_NS, thresholds.LEVEL_SHARE * wall_ns):
        return None
    evidence = f"The device was still busy when the calls started. They took {time_text(wall_ns)}, {basis}."
    return Observation(evidence, queued_ns, len(series.steady), baseline=_drained(series))


def _met_queued_work(series: Series, calls: Indices, excess_ns: Floats) -> Floats:
    if series.typical(Sample.busy_at_start) > 0:
        return np.zeros(len(calls))
    waited = series.at(Sample.wall_ns, calls) - series.at(Sample.call_ns, calls)
    return series.count_at(Sample.busy_at_start, calls) * (excess_ns if series.result.blocks else waited)


def _queue_filled(series: Series, shift: Shift) -> str | None:
    if (
        series.point.sync != "none"
        or shift.late_ns < shift.early_ns
        or not series.typical(Sample.busy_at_start) > 0
    ):
        return None
    return "Nothing synchronizes and the device stays busy: once its queue is full, each launch waits for a place."


QUEUED_WORK = Cause(
    "queued_work",
    "The call waited for work that was queued before it.",
    "Synchronize before starting the clock. The time belongs to the earlier work.",
    check=lambda series: [f"sync={'both' if series.closes_drained else 'before'}", "backlog=0"],
    covers=_met_queued_work,
    held=lambda series, calls: "started while the device was still busy",
    level=_queued_level,
    shift=_queue_filled,
)


def _blocks(series: Series) -> Observation | None:
    result = series.result
    is_blocking_copy = result.crosses_link and not series.point["args.non_blocking"]
    if is_blocking_copy or not series.point.on_gpu:
        return None
    if (account := series.account) and account.syncs:
        entry = max(account.steady, key=lambda each: each.syncs)
        cost_ns = sum(each.sync_ns + each.host_ns * bool(each.syncs) for each in account.steady)
        evidence = f"The call waits for the device {amount(account.syncs, 'time')}: {place_text(entry)}."
        return Observation(evidence, cost_ns, len(series.steady), "blocks", place=entry)
    # With no sync in its trace, what held the call was a pageable copy or a full launch queue.
    if not result.blocks or (
        account and not any("Pageable" in (each.kernel or "") for each in account.steady)
    ):
        return None
    own_ns = max(result.call_ns - max(0.0, _queued_ns(series)[0]), 0)
    what = "The copy is non-blocking in name only: it" if result.crosses_link else "The call"
    evidence = (
        f"{what} did not return while the device was held. It keeps the host for up to {time_text(own_ns)}."
    )
    return Observation(evidence, own_ns, len(series.steady), "blocks")


IMPLICIT_SYNC = Cause(
    "implicit_sync",
    "The call makes the host wait for the device.",
    "Look for .item(), .cpu(), nonzero, a tensor in an `if`, or a copy of pageable memory.",
    check=lambda series: (
        []
        if series.result.stage or series.point.backlog_s
        else [f"backlog={duration_text(thresholds.CONTROL_BACKLOG_NS / 1e9)}"]
    ),
    level=_blocks,
)


def _outruns_the_clock(series: Series) -> Observation | None:
    wall_ns, device_ns = series.result.wall_ns, series.result.device.median_ns
    if series.closes_drained or not series.typical(Sample.busy_at_stop) > 0:
        return None
    if device_ns is None:
        twin = series.twin(sync="both")
        device_ns = twin.wall_ns if twin else None
    if device_ns is not None and device_ns < thresholds.UNSEEN_FACTOR * wall_ns:
        return None
    whole = f" The work takes {time_text(device_ns)}." if device_ns else ""
    evidence = f"The clock stopped after {time_text(wall_ns)}, with the device still busy.{whole}"
    return Observation(evidence, device_ns - wall_ns if device_ns else 0, len(series.steady), "unseen")


UNSYNCHRONIZED = Cause(
    "unsynchronized",
    "The clock stopped before the device did, so it timed the launch and not the work.",
    "Synchronize before stopping the clock, or read device_ns.",
    check=lambda series: ["sync=both"],
    level=_outruns_the_clock,
)


def _other_stream(series: Series) -> Observation | None:
    reason = series.result.device.reason
    if not reason or reason.code != "other_stream":
        return None
    waited_ns = series.result.wall_ns - series.result.call_ns
    evidence = f"The call puts work on another stream, and the device goes on for {time_text(waited_ns)} after it returns."
    return Observation(
        evidence if series.closes_drained else "The call puts work on another stream.",
        waited_ns,
        len(series.steady),
    )


OTHER_STREAM_CAUSE = Cause(
    "other_stream",
    "The call works on a stream that events on the current one do not bracket.",
    "Trust wall_ns with a closing sync, or add kernel to clocks. Events on one stream miss this work.",
    level=_other_stream,
)


def launching(account: Account) -> tuple[Entry, str] | None:
    """If the host's time is that of issuing kernels which the device does sooner: the busiest line, and a sentence."""
    kernels, host_ns = [each for each in account.steady if each.kernel], account.host_ns
    is_issuing = host_ns < thresholds.MOST_PER_LAUNCH_NS * account.launches
    if not is_issuing or host_ns < max(thresholds.LAUNCH_FACTOR * account.device_ns, thresholds.LAUNCH_NS):
        return None
    by_line = Counter[str | None]()
    for entry in kernels:
        by_line[entry.where] += round(entry.count)
    lines = [where for where, _ in by_line.most_common(3)]
    entry = max((each for each in kernels if each.where == lines[0]), key=lambda each: each.count)
    where = f", from {', '.join(sorted(filter(None, lines)))}" * any(lines) + " and others" * (
        len(by_line) > 3
    )
    text = f"The host takes {time_text(host_ns)} to launch {amount(account.launches, 'kernel')}{where}"
    return (
        entry,
        f"{text}, and the device runs {'them' if account.launches > 1 else 'it'} in {time_text(account.device_ns)}.",
    )


def _launch_bound(series: Series) -> Observation | None:
    point, result, account = series.point, series.result, series.account
    wall_ns, call_ns, device_ns = result.wall_ns, result.call_ns, result.device.median_ns
    if point.gap_s or result.crosses_link:
        return None
    if account:
        found = launching(account)
        is_host = account.host_ns > thresholds.LAUNCH_SHARE * wall_ns and account.syncs < account.launches / 2
        # Behind queued work, the host's time holds its wait for that.
        if not found or not is_host or (account.syncs and _queued_level(series)):
            return None
        return Observation(found[1], account.host_ns - account.device_ns, len(series.steady), place=found[0])
    if device_ns is None:
        return None
    at_least_ns = device_ns - (result.device.resolution_ns or 0)
    launches_nothing = at_least_ns < thresholds.EMPTY_FACTOR * result.hardware.floor_ns.get("device", 0)
    least_ns = max(
        thresholds.LAUNCH_FACTOR * device_ns, thresholds.LAUNCH_SHARE * wall_ns, thresholds.LAUNCH_NS
    )
    if launches_nothing or call_ns < least_ns:
        return None
    evidence = (
        f"The host takes {time_text(call_ns)} to issue work that the device does in {time_text(device_ns)}."
    )
    return Observation(evidence, call_ns - device_ns, len(series.steady))


LAUNCH_BOUND = Cause(
    "launch_bound",
    "The host issues the work more slowly than the device does it.",
    "Use fewer and larger kernels: batch, fuse, or replay a CUDA graph. A faster card will not help.",
    check=lambda series: [] if series.result.stage or series.point.cuda_graph else ["flags.cuda_graph=true"],
    level=_launch_bound,
)
