"""Works out the files that each program under test is to see: those of its revision, with its patch."""

import ast
import filecmp
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from gpuexp.model.axes import WORKING_TREE
from gpuexp.model.errors import BadInput
from gpuexp.model.plan import Plan
from gpuexp.model.point import Point
from gpuexp.model.processes import Preload
from gpuexp.model.trial import ONE_RANK, Command, View
from gpuexp.runner import revisions
from gpuexp.runner.janitor import Janitor
from gpuexp.system import sandbox

# These take seconds to import, and start nothing that a fork would lose.
_SLOW_IMPORTS = (
    "transformers",
    "lightning",
    "pytorch_lightning",
    "timm",
    "torchvision",
    "torchmetrics",
    "sklearn",
    "pandas",
)


def preload_for(point: Point, timeout_s: float) -> Preload | None:
    """The slow imports that a script begins with.

    Any optimizer imports torch's compiler. A program that would not must not get it, since its objects make each
    garbage collection slower.
    """
    command = Command.parse(str(point.program))
    try:
        tree = ast.parse(Path(command.target).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    statements = ["import torch._dynamo"] * bool(
        re.search(r"\boptim\.[A-Z]|torch\.optim import", ast.unparse(tree))
    )
    for node in tree.body:
        if re.search(r"environ|sys\.path", text := ast.unparse(node)):  # a library may depend on that
            break
        top = re.split(r"[. ,]", text)[1] if isinstance(node, ast.Import | ast.ImportFrom) else ""
        if (
            top in _SLOW_IMPORTS
            and "," not in text.partition(" import ")[0]
            and not any(Path(command.target).with_name(own).exists() for own in (top, f"{top}.py"))
        ):
            statements.append(text)
    if "import transformers" in statements:  # it loads each name at its first use
        statements += sorted(set(re.findall(r"\btransformers\.[A-Z]\w+", ast.unparse(tree))))
    return Preload(statements=tuple(statements), timeout_s=timeout_s) if statements else None


def _apply(patch: Path, folder: Path, *words: str) -> str:
    """Outside any repository, so that the patch's paths count from `folder`."""
    try:
        done = subprocess.run(
            ["git", "apply", "--ignore-whitespace", "--whitespace=nowarn", *words, str(patch)],
            cwd=folder,
            env=os.environ | {"GIT_DIR": os.devnull},
            capture_output=True,
        )
    except OSError:
        raise BadInput("patch needs git, which is not installed.") from None
    if done.returncode:
        raise BadInput(os.fsdecode(done.stderr).strip().splitlines()[0].removeprefix("error: "))
    return os.fsdecode(done.stdout)


def _is_same(ours: Path, theirs: Path) -> bool:
    if ours.is_symlink() or theirs.is_symlink():
        return ours.is_symlink() and theirs.is_symlink() and ours.readlink() == theirs.readlink()
    return theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)


class Views:
    """It checks each program when it is made, so that whatever is wrong with one shows before anything is measured."""

    def __init__(self, plan: Plan, checkouts: revisions.Checkouts) -> None:
        self._plan, self._checkouts = plan, checkouts
        self._janitor: Janitor | None = None
        self._views: dict[tuple[str | None, str | None, str], View] = {}
        if programs := [point for point in plan.points if point.program]:
            self._check_machine()
        for point in programs:
            view, command = self.of(point), Command.parse(str(point.program))
            name = os.path.relpath(Path(command.target).resolve(), self._root)
            if not (
                command.is_module
                or name in view.files
                or (Path(command.target).exists() and name not in view.removed)
            ):
                at = f" at rev={point.rev}" * (name in view.removed)
                raise BadInput(f"program: cannot open '{command.target[:200]}'{at}.")

    @cached_property
    def _root(self) -> Path:
        try:
            return revisions.repository()
        except BadInput:
            return Path.cwd().resolve()

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="gpuexp-programs-")
        self._janitor = Janitor(folder)
        return Path(folder).resolve()

    @cached_property
    def _writable(self) -> tuple[str, ...]:
        folders = [Path(each).expanduser().resolve() for each in self._plan.settings.writable]
        if missing := next((each for each in folders if not each.is_dir()), None):
            raise BadInput(f"writable: '{missing}' is not a folder.")
        return tuple(map(str, folders))

    def _check_machine(self) -> None:
        if sys.platform != "linux":
            raise BadInput("programs can be tested on Linux only. gpuexp watch works elsewhere too.")
        if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
            raise BadInput(f"{ONE_RANK}.")
        if not any(map(Path.cwd().resolve().is_relative_to, self._writable)) and not sandbox.mechanism(
            self._root
        ):
            raise BadInput(
                "this machine cannot keep a program from changing your files: it allows no overlay mounts, and has no "
                "Landlock. To let the program write wherever it likes, add writable=."
            )

    def of(self, point: Point) -> View:
        script = str(Path(Command.parse(str(point.program)).target).resolve().parent)
        if (key := (point.rev, point.patch, script)) not in self._views:
            view = View(str(self._root), str(self._scratch), self._writable)
            if point.rev and point.rev != WORKING_TREE:
                view = self._at_revision(view, Path(self._checkouts.of(point.rev)[0].folder))
            self._views[key] = self._patched(view, point.patch, Path(script)) if point.patch else view
        return self._views[key]

    def _at_revision(self, view: View, checkout: Path) -> View:
        """Files that git does not track stay, such as the data."""
        entries = (each for each in checkout.rglob("*") if each.is_symlink() or each.is_file())
        names = {each.relative_to(checkout).as_posix() for each in entries}
        files = {
            name: str(checkout / name) for name in names if not _is_same(checkout / name, self._root / name)
        }
        # A submodule that is not checked out is an empty folder.
        gone = (self._root / name for name in revisions.tracked(self._root) - names)
        removed = (
            each.relative_to(self._root).as_posix() for each in gone if each.is_symlink() or each.is_file()
        )
        return View(view.root, view.scratch, view.writable, files, tuple(removed))

    def _patched(self, view: View, name: str, script_folder: Path) -> View:
        """The patch's paths count from the working folder, or else from the repository's top or the script's folder."""
        if not (patch := Path(name).expanduser().resolve()).is_file():
            raise BadInput(f"patch: cannot open '{name[:200]}'.")
        errors = []
        for base in dict.fromkeys((Path.cwd().resolve(), self._root, script_folder)):
            try:
                return self._patched_at(view, patch, base)
            except BadInput as error:
                errors.append(error)
        raise BadInput(f"patch: '{name[:200]}' does not apply: {errors[0]}")

    def _patched_at(self, view: View, patch: Path, base: Path) -> View:
        folder, files = Path(tempfile.mkdtemp(dir=self._scratch)), dict(view.files)
        # In reverse, a rename shows its other name.
        listed = _apply(patch, folder, "--numstat", "-z") + _apply(
            patch, folder, "--numstat", "-z", "--reverse"
        )
        paths = {each.rpartition("\t")[2] for each in listed.split("\0")} - {""}
        names = {path: os.path.relpath((base / path).resolve(), self._root) for path in paths}
        for path, name in names.items():
            if name.startswith("..") or ".." in Path(path).parts or Path(path).is_absolute():
                raise BadInput(f"{path} is outside the project. Run gpuexp from a folder that holds it")
            if (source := Path(files.get(name, self._root / name))).is_file() and name not in view.removed:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, folder / path)
        _apply(patch, folder)
        files |= {name: str(folder / path) for path, name in names.items()}
        gone = {name for path, name in names.items() if not (folder / path).exists()}
        kept = {name: source for name, source in files.items() if name not in gone}
        return View(
            view.root, view.scratch, view.writable, kept, tuple(gone | set(view.removed) - kept.keys())
        )

    def close(self) -> None:
        if self._janitor:
            self._janitor.close()
