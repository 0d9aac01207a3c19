"""A run's floors and ceilings, and its host's speed. They are stored and shown, never subtracted."""

import mmap
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gpuexp.plan.point import Point
from gpuexp.plan.settings import Settings
from gpuexp.runner.tasks import Calibrate, Heartbeat, Measure, Measured
from gpuexp.store.columns import NULL, STEADY
from gpuexp.timing import devices
from gpuexp.timing.group import measure_group
from gpuexp.timing.recording import AT


def calibrate(task: Calibrate) -> dict[str, Any]:
    device = devices.open_device(task.device)
    one = torch.ones(1)
    record: dict[str, Any] = {
        "host_dispatch_ns": _medians("cpu", lambda: one + one)["wall"],
        "page_fault_ns": _page_fault_ns(),
    }
    floors = _medians(task.device, lambda: None)
    record |= {"wall_floor_ns": floors["wall"], "device_floor_ns": floors["device"], "kernel_floor_ns": None}
    record["ceilings_gbps"] = _ceilings(device)
    if card := device.card():
        record |= card.link()
    if task.kernel_clock and device.sync:
        record["kernel_floor_ns"] = _medians(task.device, lambda: torch.cuda._sleep(0), profiled=True)[
            "kernel"
        ]
    return record


def _medians(device: str, call: Callable[[], Any], *, profiled: bool = False) -> dict[str, float | None]:
    """Through the sampler itself, so that a floor is what `noop` would show on its own stream."""
    point = Point({"op": "noop", "device": device, "shape": None})
    task = Measure({0: point}, Settings(samples=1000, rounds=1, quickest_stream=False), 0.02, 0, profiled)
    result = measure_group(task, Heartbeat(), lambda context: call)
    assert isinstance(result, Measured) and result.outcomes[0].status == "ok", result
    rows = result.rows[0, ""]
    steady = rows[rows[:, AT.phase] == STEADY]
    columns = {clock: steady[:, getattr(AT, f"{clock}_ns")] for clock in ("wall", "device", "kernel")}
    taken = {clock: values[values != NULL] for clock, values in columns.items()}
    return {clock: float(np.median(values)) if len(values) else None for clock, values in taken.items()}


def _page_fault_ns() -> float:
    pages, costs = 256, []
    for _ in range(7):
        start = time.perf_counter_ns()
        with mmap.mmap(-1, pages * mmap.PAGESIZE, access=mmap.ACCESS_COPY) as memory:
            memory[:: mmap.PAGESIZE] = bytes(pages)
        costs.append((time.perf_counter_ns() - start) / pages)
    return statistics.median(costs)


def _ceilings(device: devices.Device) -> dict[str, float]:
    def best_gbps(target: torch.Tensor, source: torch.Tensor) -> float:
        rates = []
        for _ in range(5):
            start = time.perf_counter_ns()
            target.copy_(source, non_blocking=True)
            if device.sync:
                device.sync()
            rates.append(source.nbytes / (time.perf_counter_ns() - start))
        return max(rates)

    on_gpu = device.torch_device.type == "cuda"
    size = 2**28 if on_gpu else 2**26
    try:
        near, far = (torch.ones(size // 4, device=device.torch_device) for _ in range(2))
        copy = best_gbps(near, far)
        ceilings = {"copy": copy, "memory": 2 * copy}
        if on_gpu:
            pinned = torch.ones(size // 4, pin_memory=True)
            ceilings |= {"h2d": best_gbps(near, pinned), "d2h": best_gbps(pinned, near)}
    except RuntimeError:  # no room beside the GPU's other users, which must not stop the sweep
        return {}
    return ceilings
