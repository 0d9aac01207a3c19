"""How long a user waits for a first answer, against the script that they would otherwise write."""

import importlib.util
import os
import statistics

import torch
from common import hardware, met, run_command, table, timed_process

PAIRS = int(os.environ.get("PAIRS", 3))
DO_BENCH = """\
import torch, triton.testing
x = torch.randn(1024, 1024, device="cuda")
print(triton.testing.do_bench(lambda: x @ x))
"""
RESNET = "import torchvision; model = torchvision.models.resnet50().to(device).eval()"
BATCHES = (1, 8, 32, 64)
PLAIN_LOOP = f"""\
import time, torch
torch.set_grad_enabled(False)
device = "cuda"
for batch in {BATCHES}:
    {RESNET}
    x, times = torch.randn(batch, 3, 224, 224, device=device), []
    for _ in range(80):
        start = time.perf_counter()
        model(x)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(sorted(times)[40])
"""


def main() -> None:
    if not torch.cuda.is_available() or not importlib.util.find_spec("torchvision"):
        raise SystemExit("This benchmark needs a GPU and torchvision.")
    shapes = ",".join(f"{batch}x3x224x224" for batch in BATCHES)
    cases = (
        ("One matmul, against do_bench", DO_BENCH, ["stmt=x @ x", "shape=1024x1024"], 1.4),
        (
            "Four ResNet-50 points, against a loop",
            PLAIN_LOOP,
            [f"setup={RESNET}", "stmt=model(x)", f"shape={shapes}", "flags.grad=false"],
            1.5,
        ),
    )
    with table("Question", "gpuexp, s", "Script, s", "Ratio", "At most", "", "One process, no trace") as row:
        for name, script, words, most in cases:
            seconds = []
            for _ in range(PAIRS):
                (run, ours), theirs = run_command(*words), timed_process("-c", script)
                seconds.append((ours, theirs, run_command(*words, "processes=1", "trace=off")[1]))
            ours, theirs, least = map(statistics.median, zip(*seconds, strict=True))
            cells = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"
            row(name, *cells, most, met(ours <= most * theirs), f"{least / theirs:.2f}")
    print(hardware(run))


if __name__ == "__main__":
    main()
