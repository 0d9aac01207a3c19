"""Plants several kinds of stall in each of some training programs, and watches those. The argument is the first seed."""

import random
import sys
import textwrap

from common import fresh_path, hardware, met, table, timed_process

import gpuexp

PROGRAMS, CLEAN_PROGRAMS, KINDS = 20, 10, 5
PROGRAM = """\
import gc, importlib, os, threading, time, torch
torch.set_num_threads(1)
os.chdir(os.path.dirname(__file__))
device = "cuda" if torch.cuda.is_available() else "cpu"
step = -1
{setup}
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 300
    def __getitem__(self, at):
{data}
        return torch.randn(64, {width})
class Model(torch.nn.Sequential):
    def forward(self, x):
{forward}
        return super().forward(x)
def on_gradient(gradient):
{backward}
    pass
model = Model(*(torch.nn.Linear({width}, {width}) for _ in range(4))).to(device)
model[0].weight.register_hook(on_gradient)
optimizer = torch.optim.Adam(model.parameters())
for step, x in enumerate(torch.utils.data.DataLoader(Data(), None)):
    loss = model(x.to(device)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
{other}
"""
ANYWHERE, DEPTHS = ("forward", "backward", "other"), {"data": 2, "forward": 2, "backward": 1, "other": 1}
# Its true cause, where it may stand, its setup and its line. Each takes `ms` or more on a quick host.
STALLS = {
    "a sleep": ("unexplained", ANYWHERE, "", "time.sleep({ms} / 1000)"),
    "a call that holds the GIL": ("unexplained", ANYWHERE, "", "sum(range({ms} * 120_000))"),
    "a slow item": ("data_wait", ("data",), "", "time.sleep({ms} / 1000)"),
    "a collection": ("gc", ANYWHERE, "kept = [[] for _ in range({ms} * 5000)]", "gc.collect()"),
    "a checkpoint": ("io", ("other",), "state = torch.ones({ms} * 500_000)", "torch.save(state, 'state.pt')"),
    "a log file": ("io", ANYWHERE, "log = b'x' * {ms} * 3_000_000", "open('log', 'wb').write(log)"),
    "fresh pages": ("page_faults", ANYWHERE, "", "b'x' * ({ms} * 4_000_000)"),
    "fresh pages in a call": ("page_faults", ANYWHERE, "", "bytearray({ms} * 4_000_000)"),
    "a recompilation": (
        "compile",
        ("other",),
        "scaled = torch.compile(lambda x, name: x.sin().cos() * len(name), backend='aot_eager'); scaled(torch.ones(2), '')",
        "scaled(torch.ones(2), 'a' * step)",
    ),
    "another thread": (
        "gil",
        ("other",),
        "def busy():\n    time.sleep(0.001); sum(range({ms} * 120_000))",
        "threading.Thread(target=busy).start(); time.sleep(0.002)",
    ),
}


def watched(seed: int, count: int) -> tuple[gpuexp.Run, dict[str, str]]:
    """With the line of each kind."""
    draw, slots = random.Random(seed), dict.fromkeys(("setup", *DEPTHS), "")
    for name in (kinds := draw.sample(sorted(STALLS), count)):
        _, places, setup, line = STALLS[name]
        place, ms, period = draw.choice(places), draw.randint(30, 90), draw.randint(45, 110)
        slots["setup"] += setup.format(ms=ms) + "\n"
        code = f"if step % {period} == {draw.randrange(5, period)}:\n    {line.format(ms=ms)}  # {name}\n"
        slots[place] += textwrap.indent(code, "    " * DEPTHS[place])
    (folder := fresh_path()).mkdir()
    (folder / "train.py").write_text(text := PROGRAM.format(width=draw.choice((128, 256, 384)), **slots))
    timed_process("-m", "gpuexp", "watch", f"out={folder / 'run'}", str(folder / "train.py"))
    lines = {name: f"train.py:{text[: text.index(f'# {name}')].count(chr(10)) + 1}" for name in kinds}
    return gpuexp.load(folder / "run"), lines


def alarms(run: gpuexp.Run) -> list[gpuexp.Finding]:
    """Every program has a first step, and work of its own."""
    return [each for each in gpuexp.explain(run) if each.symptom != "first_call" and each.cause != "own_work"]


def main(first: int) -> None:
    scores = {name: [0, 0, 0, 0] for name in STALLS}
    for seed in range(first, first + PROGRAMS):
        run, lines = watched(seed, KINDS)
        for name, line in lines.items():
            found, cause = [each for each in alarms(run) if str(each.where).endswith(line)], STALLS[name][0]
            said = max(found, key=lambda each: each.lost_ns).cause if found else None
            for at, is_so in enumerate(
                (True, found, said == cause, said not in (None, cause, "unexplained"))
            ):
                scores[name][at] += bool(is_so)
            if said != cause:
                print(
                    f"seed {seed}, {name} at {line}: {[(each.cause, each.where and each.where[-12:]) for each in alarms(run)]}",
                    file=sys.stderr,
                )
    planted, right_line, right_cause, wrong = totals = [
        sum(each) for each in zip(*scores.values(), strict=True)
    ]
    with table("Planted", "Programs", "Right line", "Right cause", "Wrong cause") as row:
        for name, counts in (*scores.items(), ("all", totals)):
            row(name, *counts)
        row(
            "targets: 95%, 85%, 5%",
            "",
            met(right_line >= 0.95 * planted),
            met(right_cause >= 0.85 * planted),
            met(wrong <= 0.05 * planted),
        )
    raised = [
        found for seed in range(first, first + CLEAN_PROGRAMS) if (found := alarms(watched(seed, 0)[0]))
    ]
    print(
        f"{len(raised)} of {CLEAN_PROGRAMS} clean programs got an alarm.",
        *(each[0].evidence for each in raised),
        sep="\n",
    )
    print(hardware(run))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
