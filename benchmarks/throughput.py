"""The cost of a point: 1,000 beside a do_bench loop on a GPU, or 10,000 beside 1,000 with `scale`."""

import subprocess
import sys
import time

import psutil
from common import fresh_path, hardware, met, run_command, table, timed_process

import gpuexp

DO_BENCH_LOOP = """
import torch, triton.testing
for length in range(1024, 2024):
    x, y = torch.randn(length, device="cuda"), torch.randn(length, device="cuda")
    triton.testing.do_bench(lambda: x + y)
"""


def sweep(points: int) -> list[str]:
    return ["op=add", f"shape=range(1024,{1024 + points})"]


def against_do_bench() -> None:
    run, ours = run_command(*sweep(1000), "device=cuda")
    assert run.points["device_median_ns"].null_count == run.points["wall_median_ns"].null_count == 0
    print(f"{hardware(run)}\ngpuexp: {ours:.1f} s for {len(run.samples):,} samples", flush=True)
    theirs = timed_process("-c", DO_BENCH_LOOP)
    with table("1,000 short ops, whole process", "do_bench loop", "Ratio", "Target", "") as row:
        row(f"{ours:.1f} s", f"{theirs:.1f} s", f"{ours / theirs:.2f}", "0.7", met(ours <= 0.7 * theirs))


def scale() -> None:
    costs = []
    with table("Points", "Whole process", "Per point", "Parent's peak memory") as row:
        for points in (1000, 10_000):
            out, start, peak = fresh_path(), time.perf_counter(), 0
            command = [sys.executable, "-m", "gpuexp", *sweep(points), "device=cpu", f"out={out}"]
            parent = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            while parent.poll() is None:
                peak = max(peak, parent.memory_info().rss)
                time.sleep(0.1)
            assert parent.returncode == 0
            costs.append((time.perf_counter() - start) / points)
            row(
                f"{points:,}",
                f"{costs[-1] * points:.0f} s",
                f"{costs[-1] * 1e3:.1f} ms",
                f"{peak / 1e6:.0f} MB",
            )
    ratio = costs[1] / costs[0]
    print(
        f"Cost per point: {ratio:.2f} of that at 1,000, {met(abs(ratio - 1) <= 0.2)}. Under 500 MB: {met(peak < 5e8)}."
    )
    print(hardware(gpuexp.load(out)))


if __name__ == "__main__":
    scale() if sys.argv[1:] == ["scale"] else against_do_bench()
