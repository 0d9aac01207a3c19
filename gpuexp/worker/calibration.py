"""A run's floors, ticks and ceilings, and its host's speed. They are stored and shown, never subtracted."""

import contextlib
import mmap
import random
import statistics
import time
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from gpuexp.model import ticks
from gpuexp.model.machine import Calibration
from gpuexp.model.point import Point
from gpuexp.model.samples import CLOCK_COLUMNS, CLOCKS, NULL, STEADY, Sample
from gpuexp.model.settings import Settings
from gpuexp.model.tasks import Calibrate, Measure, Measured
from gpuexp.model.wire import Heartbeat
from gpuexp.worker import backends
from gpuexp.worker.all_clocks import clock_class
from gpuexp.worker.backends.backend import Backend, Call
from gpuexp.worker.group import measure_group
from gpuexp.worker.subject import process_state

_CALLS, _BURST = 1000, 300
# About 10 µs on the device, which is several of the coarsest ticks, and a microsecond or two on the host.
_LONGEST_SPIN_CYCLES, _LONGEST_LOOP = 16_000, 100
_BUDGET_S = 0.02
_FRESH_PAGES, _PAGE_TRIES = 256, 7
# Copies of this size fit no cache, and are long beside the cost of a call.
_GPU_COPY_BYTES, _CPU_COPY_BYTES = 2**28, 2**26
_COPY_TRIES = 5
# A copy within a fast card is short, so several share the cost of one launch and one sync.
_DEVICE_COPIES = 10
# A product grows until it takes this long, which is far more than the cost of a call and too short to heat a card.
_PRODUCT_NS, _PRODUCT_SIDES, _PRODUCT_TRIES = 1_000_000, (128, 256, 512, 1024, 2048, 4096, 8192), 3


def calibrate(task: Calibrate) -> Calibration:
    backend = backends.open_backend(task.device)
    one = torch.ones(1)
    host_dispatch_ns = float(np.median(_readings("cpu", "wall", lambda: one + one)["wall"]))
    page_fault_ns = _page_fault_ns()
    floor_ns: dict[str, float] = {}
    tick_ns: dict[str, float] = {}

    def measure_clocks(*, own_processes: bool) -> None:
        for clock in (name for name in task.clocks if CLOCKS[name].own_processes == own_processes):
            for name, readings in _readings(task.device, clock, _of_many_lengths(backend, clock)).items():
                if tick := ticks.tick_of(readings):
                    tick_ns[name] = tick
            least = clock_class(clock, Settings(), backend).least_call(backend)
            for name, readings in _readings(task.device, clock, least).items():
                floor_ns[name] = ticks.median_on(readings, tick_ns.get(name))

    measure_clocks(own_processes=False)
    calibration = Calibration(
        host_dispatch_ns, page_fault_ns, floor_ns, tick_ns, _ceilings(backend), backend.cache_bytes()
    )
    if card := backend.card():
        calibration = card.with_link(calibration)
    rates = {name: _ceiling_tflops(backend, name) for name in task.precisions}
    calibration = replace(calibration, ceilings_tflops={name: rate for name, rate in rates.items() if rate})
    measure_clocks(own_processes=True)  # last, since such a clock slows the process
    return calibration


def _of_many_lengths(backend: Backend, clock: str) -> Call:
    """Calls whose times fill a range densely, so that the gaps between their readings are the clock's own."""
    lengths = random.Random(0)
    if CLOCKS[clock].needs_gpu:
        return lambda: backend.queue_spin(lengths.randrange(_LONGEST_SPIN_CYCLES))
    return lambda: sum(range(lengths.randrange(_LONGEST_LOOP)))


def _readings(device: str, clock: str, call: Call) -> dict[str, NDArray[np.int64]]:
    """Reads the clock's columns through the sampler itself, so that a floor is what `noop` shows."""
    # Every clock takes at least a whole burst, even one that would otherwise make do with fewer calls.
    point = Point(
        {"op": "noop", "device": device, "shape": None, "burst": _BURST if CLOCKS[clock].needs_gpu else 1}
    )
    settings = Settings(samples=_BURST if CLOCKS[clock].needs_gpu else _CALLS, rounds=1, clocks=(clock,))
    task = Measure({0: point}, settings, _BUDGET_S, profiled=CLOCKS[clock].own_processes)
    result = measure_group(task, Heartbeat(), lambda context: call)
    assert isinstance(result, Measured) and result.outcomes[0].status == "ok", result
    calls = result.calls[0][""]
    steady = calls[calls[:, Sample.phase] == STEADY]
    taken = {name: steady[steady[:, column] != NULL, column] for name, column in CLOCK_COLUMNS.items()}
    return {name: values for name, values in taken.items() if len(values)}


def _page_fault_ns() -> float:
    costs = []
    for _ in range(_PAGE_TRIES):
        start = time.perf_counter_ns()
        with mmap.mmap(-1, _FRESH_PAGES * mmap.PAGESIZE, access=mmap.ACCESS_COPY) as memory:
            memory[:: mmap.PAGESIZE] = bytes(_FRESH_PAGES)
        costs.append((time.perf_counter_ns() - start) / _FRESH_PAGES)
    return statistics.median(costs)


def _ceiling_tflops(backend: Backend, precision: str) -> float | None:
    def time_ns(matrix: torch.Tensor) -> int:
        backend.drain()
        start = time.perf_counter_ns()
        torch.mm(matrix, matrix)
        backend.drain()
        return time.perf_counter_ns() - start

    # `measure` calibrates in its caller's process, whose switches and generator must stay as they are.
    generator = torch.Generator(backend.torch_device)
    switched = process_state.matmul_tf32(precision == "tf32") if backend.sync else contextlib.nullcontext()
    with contextlib.suppress(RuntimeError), switched:  # no room, or no such kernel
        dtype = getattr(torch, "float32" if precision == "tf32" else precision)
        for side in _PRODUCT_SIDES[3 * bool(backend.sync) :]:
            matrix = torch.randn(side, side, dtype=dtype, device=backend.torch_device, generator=generator)
            if (best_ns := min(time_ns(matrix) for _ in range(_PRODUCT_TRIES))) > _PRODUCT_NS:
                break
        return 2 * side**3 / best_ns / 1000
    return None


def _ceilings(backend: Backend) -> dict[str, float]:
    def best_gbps(target: torch.Tensor, source: torch.Tensor, copies: int = 1) -> float:
        rates = []
        for _ in range(_COPY_TRIES):
            start = time.perf_counter_ns()
            for _ in range(copies):
                target.copy_(source, non_blocking=True)
            backend.drain()
            rates.append(copies * source.nbytes / (time.perf_counter_ns() - start))
        return max(rates)

    has_link = backend.torch_device.type != "cpu"
    floats = (_GPU_COPY_BYTES if has_link else _CPU_COPY_BYTES) // 4
    try:
        near, far = (torch.ones(floats, device=backend.torch_device) for _ in range(2))
        copy = best_gbps(near, far, _DEVICE_COPIES if has_link else 1)
        ceilings = {"copy": copy, "memory": 2 * copy}
        if has_link:
            pinned = torch.ones(floats, pin_memory=True)
            ceilings |= {"h2d": best_gbps(near, pinned), "d2h": best_gbps(pinned, near)}
    except RuntimeError:  # no room beside the GPU's other users, which must not stop the sweep
        return {}
    return ceilings
