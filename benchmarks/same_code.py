"""How often the gate calls identical code faster or slower, and how often it finds 30% more work.

Each trial is one real command. The sides are two revisions, two interpreters, or two variants in separate workers,
in both orders. `python same_code.py [identical] [regression] [precise]` runs those parts; SCALE=0.2 runs a fifth.
"""

import itertools
import math
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from common import fresh_path, hardware, met, sweep_words, table

import gpuexp

SCALE = float(os.environ.get("SCALE", "1"))

CHAIN = """\
def work(x):
    return (x * 2 + 1).sum()
"""
TINY = """\
def work(x):
    return x + 1
"""
TRAINING = """\
import functools
import torch

@functools.cache
def parts(device):
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 256)).to(device)
    return model, torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

def work(x):
    model, optimizer = parts(x.device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x).backward()
    optimizer.step()
"""
REPEATED = """
def f(x):
    for _ in range({repeats}):
        work(x)
"""
WORKLOADS = {
    "chain, 1 MiB": (CHAIN, "1MiB"),
    "chain, 4 MiB": (CHAIN, "4MiB"),
    "chain, 16 MiB": (CHAIN, "16MiB"),
    "training step": (TRAINING, "64x256"),
    "tiny op": (TINY, "4"),
}


def write_package(folder: Path, source: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "__init__.py").write_text(source)


def as_revisions(first: str, second: str, grid: dict, flipped: bool) -> tuple[dict, str]:
    """The baseline is the commit or, if flipped, the working tree."""
    committed, edited = (second, first) if flipped else (first, second)
    write_package(Path("pkg"), committed)
    for words in ("init -qb main", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm first"):
        subprocess.run(["git", *words.split()], check=True)
    write_package(Path("pkg"), edited + "# a comment\n")
    revisions = [".", "main"] if flipped else ["main", "."]
    return {"grid": grid | {"setup": "from pkg import f", "rev": revisions}}, "rev"


def as_interpreters(first: str, second: str, grid: dict, flipped: bool) -> tuple[dict, str]:
    """Two environments, with paths of different lengths, that share this one's torch."""
    names = ["old", "a-much-longer-name"][:: -1 if flipped else 1]
    for name, source in zip(names, (first, second), strict=True):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
        (site,) = Path(name).glob("lib/python*/site-packages")
        (site / "shared.pth").write_text(str(Path(torch.__file__).parents[1]))
        write_package(site / "pkg", source)
    return {"grid": grid | {"setup": "from pkg import f", "python": names}}, "python"


def as_variants(first: str, second: str, grid: dict, flipped: bool) -> tuple[dict, str]:
    """Variants that import different modules get separate workers."""
    names = ["old", "a_much_longer_name"][:: -1 if flipped else 1]
    for name, source in zip(names, (first, second), strict=True):
        write_package(Path(name), source)
    return {"grid": grid, "variants": {name: {"setup": f"from {name} import f"} for name in names}}, "variant"


# Of every five trials. An interpreter takes seconds to start for each process, so it gets the fewest.
WAYS = (as_revisions, as_variants, as_revisions, as_interpreters, as_revisions)


def trials(count: int, repeats: tuple[int, int], *words: str) -> Iterator[tuple]:
    """Goes through the workloads, the ways and the orders. Yields what each trial was, its comparison, and its status."""
    for index in range(math.ceil(count * SCALE)):
        lap, place = divmod(index, len(WORKLOADS))
        name, (source, shape) = list(WORKLOADS.items())[place]
        way = WAYS[(lap + place) % len(WAYS)]
        (folder := fresh_path()).mkdir()
        os.chdir(folder)
        sources = (source + REPEATED.format(repeats=each) for each in repeats)
        sweep, axis = way(*sources, {"stmt": "f(x)", "shape": shape, "threads": 1}, bool(index % 2))
        command = [sys.executable, "-m", "gpuexp", *sweep_words(sweep), "fail_on=slower", "trace=off", *words]
        begun = time.perf_counter()
        done = subprocess.run([*command, "out=run"], capture_output=True, text=True)
        if done.returncode not in (0, 3):
            raise SystemExit(done.stdout + done.stderr)
        (found,) = gpuexp.compare("run", by=axis)
        seconds = time.perf_counter() - begun
        print(f"{name}, {axis}: {found.verdict}, {found.ratio:.3f}, {seconds:.0f} s", file=sys.stderr)
        yield name, axis, found, done.returncode


def tally(found: list) -> tuple[str, str]:
    verdicts, ratios = Counter(each.verdict for each in found), [each.ratio for each in found]
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    return counts, f"{min(ratios):.2f} to {max(ratios):.2f}"


# The trials, the repeats of the work on each side, further words, the target, and its test on the shares of the verdicts.
PARTS = {
    "identical": (100, (1, 1), [], "at most 5 in 100 false", lambda s: s["faster"] + s["slower"] <= 0.05),
    "regression": (20, (10, 13), [], "19 in 20 fail", lambda s: s["failed"] >= 0.95),
    "precise": (20, (1, 1), ["precision=2%"], "most read same", lambda s: s["same"] > 0.5),
}


def main() -> None:
    with table("Trials", "Verdicts", "Ratios", "Target", "") as row:
        for part in sys.argv[1:] or PARTS:
            count, repeats, words, target, holds = PARTS[part]
            done = list(trials(count, repeats, *words))
            counts = Counter(found.verdict for _, _, found, _ in done)
            counts["failed"] = sum(status == 3 for *_, status in done)
            shares = Counter({key: each / len(done) for key, each in counts.items()})
            row(part, *tally([each[2] for each in done]), target, met(holds(shares)))
            for column in (0, 1):
                ordered = sorted(done, key=lambda each: each[column])
                for key, group in itertools.groupby(ordered, key=lambda each: each[column]):
                    row(f"of those, {key}", *tally([each[2] for each in group]), "", "")
    print(hardware(gpuexp.load("run")))


if __name__ == "__main__":
    main()
