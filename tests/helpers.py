"""Runs the real command line in a folder of its own."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import venv
from dataclasses import dataclass
from pathlib import Path

import preloaded
import pyarrow.parquet as pq
from packaging.requirements import Requirement

import gpuexp
from gpuexp.model.samples import Sample
from gpuexp.store.folder import Folder
from gpuexp.store.writer import Writer

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "outputs" / "reference"
DATA = ROOT / "tests" / "data"
SMALL = ("processes=1", "rounds=2", "samples=4", "warmup=1")
BRIEF = ("processes=1", "samples=3", "warmup=4", "trace=off")
LOOP = """
    import os, sys, time
    import torch
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr={rate})
    for step in range(10**6):
        time.sleep({sleep})
        optimizer.zero_grad()
        model(torch.ones(2, 4)).square().sum().backward()
        optimizer.step()
"""


@dataclass
class Workspace:
    path: Path
    env: dict
    program: tuple = (sys.executable, "-m", "gpuexp")
    # Whether its commands are new interpreters, as a user's are. See preloaded.py.
    is_fresh: bool = False

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return file

    def import_from(self, *folders):
        """Ahead of whatever PYTHONPATH the tests were started with."""
        paths = [*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.env["PYTHONPATH"] = os.pathsep.join(paths)

    def start(self, *words, **options):
        command = [*self.program, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.path, env=os.environ | self.env, **pipes, **options)

    def python(self, *words, with_compiler=False):
        words, environment = list(map(str, words)), os.environ | self.env
        if self.is_fresh:
            options = {"cwd": self.path, "env": environment, "capture_output": True, "encoding": "utf-8"}
            return subprocess.run([sys.executable, *words], timeout=400, stdin=subprocess.DEVNULL, **options)
        with tempfile.TemporaryDirectory() as output:
            status = preloaded.run(words, self.path, environment, output, with_compiler=with_compiler)
            printed = (Path(output, name).read_text("utf-8") for name in ("out", "err"))
            return subprocess.CompletedProcess(words, status, *printed)

    def cli(self, *words, status=0):
        if self.program[0] == sys.executable:
            done = self.python(*self.program[1:], *words, with_compiler=words[:1] == ("watch",))
        else:
            process = self.start(*words)
            out, err = process.communicate(timeout=400)
            done = subprocess.CompletedProcess(words, process.returncode, out, err)
        assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr
        return done

    def json(self, *words, status=0):
        return json.loads(self.cli(*words, "--json", status=status).stdout)

    def run(self, *words, status=0, out="run"):
        """The stored run, with what the command printed as `.printed`."""
        done = self.cli(*words, f"out={out}", status=status)
        run = gpuexp.load(self.path / out)
        run.printed = done.stdout
        return run

    def sweep(self, text, *words, **options):
        self.write("conf/sweep/mine.yaml", text)
        return self.run("+sweep=mine", *words, **options)


def plain(printed):
    """Without the terminal's line breaks."""
    return " ".join(printed.split())


def by(run, *columns):
    """The points, keyed by one or more columns."""
    rows = run.points.to_pylist()
    keyed = {
        row[columns[0]] if len(columns) == 1 else tuple(row[name] for name in columns): row for row in rows
    }
    assert len(keyed) == len(rows)
    return keyed


def samples_of(run, point, **equal):
    table = run.samples.to_pandas()
    wanted = {name: point[name] for name in ("point_id", "stage", "device")} | equal
    for name, value in wanted.items():
        table = table[table[name] == value]
    return table


def spans_of(run, column):
    """The first and last start of each process, for each value of the column, in order of time."""
    starts = run.samples.to_pandas().groupby([column, "process"]).start_ns
    return sorted(starts.agg(["min", "max"]).to_numpy().tolist())


def stored_text(folder):
    """All that a run's files say. A search of their bytes would miss what Parquet has compressed."""

    def text(file):
        if file.suffix != ".parquet":
            return file.read_text()
        table = pq.ParquetFile(file).read()
        texts = (column.unique().to_pylist() for column in table.columns if column.type == "string")
        return f"{list(texts)} {pq.read_metadata(file).metadata}"

    return "\n".join(text(file) for file in folder.rglob("*") if file.is_file())


class EditableSamples(dict):
    """Stands in for a series' samples. Each column is a copy, which a test may change."""

    def __init__(self, samples):
        self._samples, self.group = samples, samples.group

    def __missing__(self, column):
        if isinstance(column, str):
            return self[getattr(Sample, column)]
        return self.setdefault(column, self._samples[column].copy())


def causes_of(findings, point):
    return [
        each.cause for each in findings if (each.point_id, each.stage) == (point["point_id"], point["stage"])
    ]


def without_traces(run, target):
    folder = Folder(shutil.copytree(run, target, ignore=shutil.ignore_patterns("account", "traces")))
    Writer(folder, *folder.read_plan()).write_tables()
    return target


def script_cards(workspace, cards, **more):
    """Makes the workspace's workers see these cards. See scripted.py."""
    hook = "import sys\nif 'gpuexp.worker.server' in ' '.join(sys.orig_argv):\n    import scripted\n    scripted.install()\n"
    folder = workspace.write("hooks/sitecustomize.py", hook).parent
    workspace.import_from(folder, ROOT / "tests")
    workspace.env |= {"SCRIPTED_CARDS": cards, **more}


def _top_level_files(name):
    distribution = importlib.metadata.distribution(name)
    needs = (Requirement(text) for text in distribution.requires or ())
    needed = (
        _top_level_files(each.name)
        for each in needs
        if not each.marker or each.marker.evaluate({"extra": ""})
    )
    return {file.parts[0] for file in distribution.files}.union(*needed) - {"..", "__pycache__"}


def small_environment(workspace, name):
    """A virtual environment with torch and NumPy alone. Returns its folder of packages."""
    venv.create(workspace.path / name)
    (site,) = workspace.path.glob(f"{name}/lib/*/site-packages")
    for file in _top_level_files("torch") | _top_level_files("numpy"):
        (site / file).symlink_to(Path(sysconfig.get_path("purelib"), file))
    return site


def planned(*words):
    """The rows of a dry run."""
    return gpuexp.run([*words, "dry_run=true"]).points.to_pylist()


def line_of(text, name, file="train.py"):
    return next(f"{file}:{at}" for at, line in enumerate(text.splitlines(), 1) if line.endswith(f"# {name}"))


def watched(work, text, *keys, arguments=(), out="run"):
    work.write("train.py", text)
    done = work.cli("watch", f"out={out}", *keys, "train.py", *arguments)
    run = gpuexp.load(work.path / out)
    run.printed, run.output, run.steps = plain(done.stderr), done.stdout, run.samples.to_pandas()
    return run


def git(work, *words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
    return subprocess.check_output(command, cwd=work.path, text=True).strip()


def commit(work, files):
    for name, text in files.items():
        work.write(name, text)
    git(work, "add", "-A")
    git(work, "commit", "-qm", "change")
    return git(work, "rev-parse", "HEAD")


def loop(sleep=0, rate=0.01):
    return LOOP.format(sleep=sleep, rate=rate)
