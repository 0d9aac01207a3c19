"""A user's files as syntax trees that keep their formatting, changes to their nodes, and the patch that those make."""

import contextlib
import difflib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst import matchers
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider, QualifiedNameProvider

Node = TypeVar("Node", bound=cst.CSTNode)
Statements = list[cst.BaseStatement]
# Each file's bytes, by its path from the working folder.
Contents = dict[str, bytes]
# Takes the place of a statement that shares its line. It stays only if nothing else is left there.
GONE = cst.Pass()


class File:
    def __init__(self, name: str, content: bytes) -> None:
        self.name, self.content = name, content
        self._wrapper = MetadataWrapper(cst.parse_module(content))
        self.module = self._wrapper.module

    @cached_property
    def nodes(self) -> Sequence[cst.CSTNode]:
        """In the order of the text, each ahead of its parts."""
        return matchers.findall(self.module, matchers.MatchIfTrue(lambda _: True))

    def all(self, kind: type[Node]) -> list[Node]:
        return [each for each in self.nodes if isinstance(each, kind)]

    def lines(self, node: cst.CSTNode) -> range:
        position: Any = self._wrapper.resolve(PositionProvider)[node]
        return range(position.start.line, position.end.line + 1)

    def parents(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The nearest first."""
        parents: Any = self._wrapper.resolve(ParentNodeProvider)
        while node in parents:
            yield (node := parents[node])

    def statement(self, node: cst.CSTNode) -> cst.BaseStatement:
        return next(each for each in (node, *self.parents(node)) if isinstance(each, cst.BaseStatement))

    def name_of(self, node: cst.CSTNode) -> str:
        """With its imports resolved, so that `optim.Adam` is `torch.optim.Adam`."""
        found: Any = self._wrapper.resolve(QualifiedNameProvider).get(node, ())
        names = [
            each.name for each in (found() if callable(found) else found) if each.source.name == "IMPORT"
        ]
        return min(names, default=get_full_name_for_node(node) or "")

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)


@dataclass(frozen=True)
class Change:
    """`rewrite` takes the node as other changes have left it. For a statement, it takes and gives a list of them."""

    file: File
    node: cst.CSTNode
    rewrite: Callable[[Any], Any]

    @property
    def where(self) -> str:
        return f"{self.file.name}:{self.file.lines(self.node)[0]}"


class _Rewriter(cst.CSTTransformer):
    def __init__(self, changes: list[Change]) -> None:
        self._rewrites: dict[cst.CSTNode, list[Callable[[Any], Any]]] = defaultdict(list)
        for change in changes:
            self._rewrites[change.node].append(change.rewrite)

    def _rewritten(self, original: cst.CSTNode, value: Any) -> Any:
        for rewrite in self._rewrites.get(original, ()):
            value = rewrite(value)
        return value

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.Module | cst.IndentedBlock):
            return updated_node.with_changes(body=self._body(original_node.body, updated_node.body))
        if (
            isinstance(original_node, cst.SimpleStatementLine | cst.SimpleStatementSuite)
            and GONE in updated_node.body
        ):
            *others, last = [each for each in updated_node.body if each is not GONE] or [GONE]
            last = last.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)
            return updated_node.with_changes(body=[*others, last])
        is_statement = isinstance(original_node, cst.BaseStatement)
        return updated_node if is_statement else self._rewritten(original_node, updated_node)

    def _body(self, originals: Sequence[Any], updated: Sequence[Any]) -> Statements:
        """The comments and blank lines above a statement stay above whatever takes its place."""
        body, above = [], []
        for original, statement in zip(originals, updated, strict=True):
            above += statement.leading_lines
            if new := self._rewritten(original, [statement.with_changes(leading_lines=())]):
                body += [new[0].with_changes(leading_lines=above), *new[1:]]
                above = []
        return body


class Project:
    """Those of a program's files that lie in the working folder. One that libcst cannot parse is left as it is."""

    def __init__(self, names: Iterable[str], main: str | None) -> None:
        self.files: list[File] = []
        for name in sorted(names):
            with contextlib.suppress(OSError, ValueError, SyntaxError, RecursionError, cst.ParserSyntaxError):
                if (path := Path(name).resolve()).is_relative_to(here := Path.cwd().resolve()):
                    self.files.append(File(path.relative_to(here).as_posix(), path.read_bytes()))
        self.main = next((each for each in self.files if main and Path(each.name).samefile(main)), None)

    def all(self, kind: type[Node]) -> Iterator[tuple[File, Node]]:
        return ((file, node) for file in self.files for node in file.all(kind))

    def changed(self, changes: list[Change]) -> Contents:
        by_file = {file: [each for each in changes if each.file is file] for file in self.files}
        return {
            file.name: file.module.visit(_Rewriter(own)).bytes if own else file.content
            for file, own in by_file.items()
        }


def patch(before: Contents, after: Contents) -> bytes:
    """A unified diff for `git apply` and `patch -p1`. Its paths count from the working folder."""

    def lines(content: bytes) -> list[bytes]:
        *whole, last = content.split(b"\n")
        return [each + b"\n" for each in whole] + [last + b"\n\\ No newline at end of file\n"] * bool(last)

    return b"".join(
        line
        for name in before
        for line in difflib.diff_bytes(
            difflib.unified_diff,
            lines(before[name]),
            lines(after[name]),
            # A tab ends a name that has a space.
            os.fsencode(f"a/{name}" + "\t" * (" " in name)),
            os.fsencode(f"b/{name}" + "\t" * (" " in name)),
        )
    )
