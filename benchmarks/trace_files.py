"""How long `explain` takes on a 200 MB trace of torch.profiler, and how much memory, beside `json.load` of that file.

The traces are real, of a small model's training steps, on the GPU if there is one.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from common import fresh_path, met, table
from torch.profiler import profile, schedule

SIZE_BYTES, TRIAL_STEPS = 200_000_000, 20
KINDS = {"operators": {}, "with shapes": {"record_shapes": True}, "with stacks": {"with_stack": True}}


def write_trace(file: Path, steps: int, options: dict) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(8))).to(device)
    optimizer, x = torch.optim.Adam(model.parameters()), torch.ones(4, 16, device=device)
    with profile(schedule=schedule(wait=0, warmup=1, active=steps, repeat=1), **options) as profiler:
        for _ in range(steps + 1):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
            profiler.step()
    profiler.export_chrome_trace(str(file))


def cost(*words: object) -> tuple[float, float]:
    """The seconds and the gigabytes of one Python command."""
    begun = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.perf_counter() - begun, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    if sys.argv[1:]:  # in a process of its own, since a child's peak memory starts at its parent's
        file, options = Path(sys.argv[1]), KINDS[sys.argv[2]]
        write_trace(file, TRIAL_STEPS, options)
        write_trace(file, TRIAL_STEPS * SIZE_BYTES // file.stat().st_size, options)
        return
    with table("Trace", "Size", "`explain`", "`json.load`", "Ratio of times", "30 s and 2 GB") as row:
        for kind in KINDS:
            cost(__file__, file := fresh_path().with_suffix(".json"), kind)
            ours = cost("-m", "gpuexp", "explain", file)
            peer = cost("-c", "import json, sys; json.load(open(sys.argv[1]))", file)
            texts = (f"{seconds:.1f} s, {gigabytes:.2f} GB" for seconds, gigabytes in (ours, peer))
            size = f"{file.stat().st_size / 1e6:.0f} MB"
            row(kind, size, *texts, f"{ours[0] / peer[0]:.1f}", met(ours[0] < 30 and ours[1] < 2))
            file.unlink()


if __name__ == "__main__":
    main()
