"""How much a call computes and moves, and which of the machine's limits that meets."""

import re
from collections.abc import Iterable
from dataclasses import replace

from gpuexp.model.account import Work
from gpuexp.model.machine import Calibration
from gpuexp.model.point import CODE_AXES, Point
from gpuexp.model.result import ABOVE_CEILING, Bound, Result

# A limit is named if the work would take this much of the time at that limit's best rate.
_LINK_SHARE, _DEVICE_SHARE = 0.5, 0.25
# The host sets the pace if the device works for less than this part of the call.
_BUSY_SHARE = 0.5
# On the CPU, a call this near to the cost of a one-element add is mostly torch's overhead.
_OVERHEAD_FACTOR = 5
_PRODUCTS = ("matmul", "conv2d", "attention")
_IN_CODE = {"float16": r"\b(float16|half)\b", "bfloat16": r"bfloat16", "float64": r"\b(float64|double)\b"}


def precisions(points: Iterable[Point]) -> tuple[str, ...]:
    """The precisions that these points may multiply in, so that a ceiling is measured for each."""
    found: set[str] = set()
    for point in (each for each in points if each.op in _PRODUCTS or not each.is_built_in):
        code = " ".join(str(point[name]) for name in (*CODE_AXES, "configs"))
        found |= {
            point.dtype or "float32",
            *(name for name, words in _IN_CODE.items() if re.search(words, code)),
        }
        if point.autocast:
            found.add(
                str(point.autocast)
                if point.autocast is not True
                else "float16"
                if point.on_gpu
                else "bfloat16"
            )
        if point.on_gpu and "float32" in found:
            found.add("tf32")
    return tuple(sorted(found & {"float32", "tf32", *_IN_CODE}))


def declared(result: Result) -> Work:
    """The work that an op has declared for itself."""
    point, flops = result.point, {}
    if result.flops and (point.op in _PRODUCTS or not point.is_built_in) and not point.autocast:
        uses_tf32 = point.on_gpu and result.state.get("tf32_cudnn" if point.op == "conv2d" else "tf32_matmul")
        flops = {
            "tf32" if uses_tf32 and point.dtype == "float32" else point.dtype or "float32": float(
                result.flops
            )
        }
    if result.bytes and result.crosses_link:
        return Work(link_bytes={str(result.path): result.bytes})
    return Work(flops, result.bytes and result.bytes * (2 if result.path == "copy" else 1))


def with_bound(result: Result, work: Work, limits: Calibration) -> Result:
    point = result.point
    is_own_time = not point.on_gpu or point.times_only_its_own_work
    bound, share = _bound(result, work, limits) if result.wall.median_ns and is_own_time else (None, None)
    return replace(
        result, bound=bound, bound_share=min(share, 1) if share and share <= ABOVE_CEILING else None
    )


def _least_ns(amounts: dict[str, float], per_ns: dict[str, float]) -> float:
    """0 if it is not known."""
    is_known = all(per_ns.get(name) for name in amounts)
    return sum(amount / per_ns[name] for name, amount in amounts.items()) if is_known else 0


def _bound(result: Result, work: Work, limits: Calibration) -> tuple[Bound | None, float | None]:
    wall_ns, own_ns = result.wall_ns, result.own_ns if result.point.on_gpu else result.wall_ns
    if result.is_link_work:
        share = _least_ns(work.link_bytes, limits.ceilings_gbps) / wall_ns
        return ("link", share) if share >= _LINK_SHARE else ("host" if share else None, None)
    if own_ns is None:
        return None, None
    if own_ns < _BUSY_SHARE * wall_ns or (
        not result.point.on_gpu and wall_ns < _OVERHEAD_FACTOR * (result.hardware.host_dispatch_ns or 0)
    ):
        return "host", None
    # A card without TF32 runs such work in float32.
    flops_per_ns = {"tf32": limits.ceilings_tflops.get("float32", 0)} | limits.ceilings_tflops
    compute = _least_ns(work.flops, {name: 1000 * rate for name, rate in flops_per_ns.items()}) / own_ns
    memory = _least_ns({"memory": work.bytes or 0}, limits.ceilings_gbps) / own_ns
    if max(compute, memory) < _DEVICE_SHARE:
        return None, None
    is_cached = (work.bytes or 0) <= (limits.cache_bytes or 0) and result.point.cache == "warm"
    if compute >= memory or (is_cached and compute >= _DEVICE_SHARE):
        return "compute", compute
    return "memory", None if is_cached else memory
