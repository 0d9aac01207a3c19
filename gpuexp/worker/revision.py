"""Under `rev`: takes the repository's own code from this side's revision, and refuses what cannot come from there."""

import difflib
import io
import re
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path, PurePosixPath
from types import ModuleType

from gpuexp.model.processes import Checkout
from gpuexp.worker.places import Owner, file_of, is_installed, is_users

# As in git, a file with half of another's lines is that file, renamed.
_RENAMED_SHARE = 0.5


class OtherVersion(ImportError):
    """The code would have run another version of the repository than its revision."""


def _lines(file: Path) -> list[bytes]:
    with io.FileIO(file) as content:  # `open` would be checked in turn
        return content.readall().splitlines()


def _top_level(files: frozenset[str]) -> dict[str, list[str]]:
    """The modules and packages that lie in no package, by the name that imports them."""
    found: dict[str, list[str]] = {}
    for file in map(PurePosixPath, sorted(files)):
        path = file.parent if file.name == "__init__.py" else file
        if file.suffix == ".py" and str(path.parent / "__init__.py") not in files:
            found.setdefault(path.stem, []).append(str(path))
    return found


class Revision:
    """A finder for `sys.meta_path`, and a check of each file that is loaded in some other way."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._tree, self._top = checkout, Path(checkout.repository), Path(checkout.folder)
        self._modules, self._tree_modules = _top_level(checkout.files), _top_level(checkout.tree_files)
        # What the sweep's own code imports. That may be a new benchmark, which the revision can lack.
        self.named: set[str] = set()
        self._benchmarks: list[Path] = []
        # The first refusal, which the user's code may have caught.
        self._refusal: OtherVersion | None = None

    def holds(self, path: str) -> bool:
        """Whether the file is in a commit's checkout."""
        return self._top != self._tree and Path(path).is_relative_to(self._top)

    def _in_tree(self, path: str | Path) -> Path | None:
        """The place in the working tree, unless it lies in a virtual environment there."""
        if is_installed(str(path)) or not (real := Path(path).resolve()).is_relative_to(self._tree):
            return None
        return None if self.holds(str(real)) else real.relative_to(self._tree)

    def _at(self, name: str, places: Iterable[Path | None]) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self._top / each) for each in places if each is not None])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if not spec or not spec.origin:  # it has been deleted since, or is a folder without __init__.py
            own = self._at(name, map(self._in_tree, filter(is_users, map(str, path or sys.path))))
            return own if own and (own.origin or not spec) else spec
        if not spec.has_location or self.holds(spec.origin):
            return spec
        found = Path(spec.origin).parent if spec.submodule_search_locations is not None else Path(spec.origin)
        if (place := self._in_tree(found)) is None:
            if copied := self._source_of(name, found, self._top, self._modules):
                return self._at(name, [copied.parent])
            if (place := self._source_of(name, found, self._tree, self._tree_modules)) is None:
                return spec
            spec = PathFinder.find_spec(name, [str(self._tree / place.parent)])
        if (own := self._at(name, [place.parent])) and own.origin:
            return own
        if moved := self._only(name, list(map(Path, self._modules.get(name, ())))):
            return self._at(name, [moved.parent])
        if name in self.named and not self._was_renamed(place):
            self._benchmarks.append(place)
        return spec

    def _source_of(self, name: str, found: Path, top: Path, modules: dict[str, list[str]]) -> Path | None:
        """The place in the repository that a module was installed from. A library may only share a name with one."""

        def is_source(place: Path) -> bool:
            if not found.is_dir():
                return bool(place.suffix) and is_installed(str(found)) and is_users(str(found))
            shared = [(top / place / each.name).exists() for each in found.glob("*.py")]
            return 2 * sum(shared) > len(shared) or (any(shared) and is_users(str(found / "__init__.py")))

        return self._only(name, list(filter(is_source, map(Path, modules.get(name, ())))))

    def _only(self, name: str, places: list[Path]) -> Path | None:
        if len(places) > 1:
            self._refuse(
                f"the repository has '{name}' in {places[0].parent}/ and in {places[1].parent}/. "
                "Put the right folder first in PYTHONPATH"
            )
        return next(iter(places), None)

    def _was_renamed(self, place: Path) -> bool:
        ours, theirs = self._checkout.files, self._checkout.tree_files
        new = [_lines(self._tree / name) for name in theirs - ours if Path(name).is_relative_to(place)]
        gone = [_lines(self._top / name) for name in ours - theirs]
        pairs = (difflib.SequenceMatcher(None, one, other) for one in new for other in gone if one and other)
        return any(each.quick_ratio() >= _RENAMED_SHARE for each in pairs)

    def _refuse(self, text: str) -> None:
        self._refusal = self._refusal or OtherVersion(text)
        raise self._refusal

    def check_file(self, path: str) -> None:
        """Raises if a file that is being loaded is the working tree's code, and not the revision's."""
        if self._top == self._tree or (place := self._in_tree(path)) is None:
            return
        name = place.as_posix()
        is_built = (
            name.endswith(tuple(EXTENSION_SUFFIXES)) and file_of(str(self._tree / place))[0] is Owner.USER
        )
        if is_built or (name in self._checkout.tree_files and not name.endswith(".py")):
            self._refuse(
                f"{name} is the working tree's, since nothing is built for a revision. "
                "Install each version in an environment of its own, and use python=... in place of rev"
            )
        if name not in self._checkout.tree_files or any(map(place.is_relative_to, self._benchmarks)):
            return
        if name not in self._checkout.files:
            self._refuse(
                f"this revision has no {name}, so the working tree's would run. If that only sets the benchmark up, "
                "import it in `setup` too. If it was renamed, give each revision a variant with its own `setup`"
            )
        if _lines(self._tree / place) != _lines(self._top / place):
            self._refuse(
                f"{name} is loaded by its path, so the working tree's would run. "
                f"Import it by name: sys.path.insert(0, '{place.parent}'); import {place.stem}"
            )

    def check_command(self, words: str) -> None:
        """A child process imports by itself, from the working tree."""
        files = filter(None, map(self._in_tree, re.findall(r"[^\s'\"=;]+\.\w+", words)))
        own = [each.as_posix() for each in files if each.as_posix() in self._checkout.tree_files]
        own += [
            each
            for each in re.findall(r"\bpython.*?(?:-m|import|from) +(\w+)", words)
            if each in self._modules
        ]
        if own and self._top != self._tree:
            self._refuse(
                f"a child process would run the working tree's {own[0]}. Import that, and call it in `stmt`"
            )

    def check_point(self, loaded: Iterable[str]) -> None:
        """Checks, after a point's calls, that each loaded file of the repository came from this revision."""
        if self._refusal:
            raise self._refusal
        if self._top != self._tree and not any(map(self.holds, loaded)):
            raise OtherVersion("the code imports nothing from this revision, so `rev` would have no effect")
