"""What else two results differ in, and how their difference in time divides between host and device."""

import functools
import json
import statistics
from collections.abc import Callable
from typing import Any

from gpuexp.model.result import Result

# Two CPUs' speeds are named as a difference from this factor on.
_OTHER_SPEED_FACTOR = 1.15
# Wall and GPU time conflict beyond this factor, and this much for a launch and a sync.
_CONFLICT_FACTOR, _CONFLICT_NS = 1.05, 30_000
_HARDWARE = ("gpu_name", "cpu_name", "pcie_link")
_SOFTWARE = tuple(f"{name}_version" for name in ("driver", "cuda", "cudnn", "torch", "python", "gpuexp"))


@functools.lru_cache(maxsize=256)
def state_differences(ours: str | None, theirs: str | None) -> dict[str, list[Any]]:
    first, second = (json.loads(text or "{}") for text in (ours, theirs))
    return {
        name: [first[name], second[name]]
        for name in first
        if name != "env" and second.get(name, first[name]) != first[name]
    }


@functools.lru_cache(maxsize=256)
def _other_packages(ours: str | None, theirs: str | None) -> dict[str, list[Any]]:
    """The packages that both sides imported, but in different versions."""
    return {
        f"{name}_version": versions
        for name, versions in state_differences(ours, theirs).items()
        if name != "torch"
    }


def differences(base: Result, other: Result) -> dict[str, list[Any]]:
    both = {name: [getattr(base.hardware, name), getattr(other.hardware, name)] for name in _HARDWARE}
    both |= {
        "isolation": [base.isolation, other.isolation],
        "start_method": [base.start_method, other.start_method],
    }
    both |= {name: [getattr(base.hardware, name), getattr(other.hardware, name)] for name in _SOFTWARE}
    if base.device_stream and other.device_stream:  # older runs could take device times on another stream
        both["device_stream"] = [base.device_stream, other.device_stream]
    both["commit"] = [base.commit, other.commit]
    found = {name: values for name, values in both.items() if values[0] != values[1]}
    speed, ours, theirs = "host_loop_ns", base.host_loop_ns, other.host_loop_ns
    if not (ours and theirs):
        speed, ours, theirs = (
            "host_dispatch_ns",
            base.hardware.host_dispatch_ns,
            other.hardware.host_dispatch_ns,
        )
    if ours and theirs and max(ours, theirs) > _OTHER_SPEED_FACTOR * min(ours, theirs):
        found[speed] = [round(ours), round(theirs)]
    if base.point.choices == other.point.choices:  # so the files have changed
        found |= state_differences(base.point["configs"], other.point["configs"])
    found |= _other_packages(base.packages, other.packages)
    return found | state_differences(base.process_state, other.process_state)


def has_conflict(result: Result) -> bool:
    """The GPU cannot need longer than the whole call, nor less than the CPU waits for it after returning."""
    point, device_ns = result.point, result.device.median_ns
    if device_ns is None or point.sync != "both" or point.backlog_s or point.gap_s:
        return False
    least_ns = (result.wall_ns - result.call_ns - _CONFLICT_NS) / _CONFLICT_FACTOR
    return device_ns < least_ns or device_ns > (result.wall_ns + _CONFLICT_NS) * _CONFLICT_FACTOR


def split(baseline: list[Result], candidate: list[Result]) -> tuple[float | None, float | None, float | None]:
    """The device's part is the change in its own time. The host's is the rest of the change in wall time."""

    def both(time_ns: Callable[[Result], float | None]) -> tuple[float, float] | None:
        ours, theirs = (list(filter(None, map(time_ns, side))) for side in (baseline, candidate))
        return (statistics.median(ours), statistics.median(theirs)) if ours and theirs else None

    points, walls = (baseline[0].point, candidate[0].point), both(lambda each: each.wall.median_ns)
    change = walls[1] - walls[0] if walls else None
    if not any(point.on_gpu for point in points):
        return change, 0.0, None
    own = (
        both(lambda each: each.device.median_ns)
        or both(lambda each: each.time("kernel").median_ns)
        or both(lambda each: each.traced_ns)
    )
    if not own:
        return None, None, None
    is_contained = all(point.times_only_its_own_work for point in points)
    return (
        change - (own[1] - own[0]) if change is not None and is_contained else None,
        own[1] - own[0],
        own[1] / own[0],
    )
