"""`step=`: a function or a line of the user's. Calls are put into their code as it is compiled, on the same lines."""

import ast
import contextlib
import os
import re
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from gpuexp.model.errors import BadInput
from gpuexp.model.journal import Flag
from gpuexp.watching import importing
from gpuexp.worker.places import is_users

# The name under which the code finds us, among the built-in ones.
CALLED = "__gpuexp_step__"
_VALUE = "__gpuexp_value__"
_LOOPS, _FUNCTIONS = (ast.For, ast.While, ast.AsyncFor), (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Step:
    function: str | None = None
    file: str | None = None
    line: int = 0

    @classmethod
    def parse(cls, text: str) -> "Step":
        if match := re.fullmatch(r"(.+):([0-9]{1,9})", text):
            step, file = cls(file=os.path.normpath(match[1]), line=int(match[2])), Path(match[1])
            try:
                tree = ast.parse(file.read_bytes())
            except (OSError, SyntaxError, ValueError):  # it may lie in a package; Python reports the rest
                return step
            if not _Inserter(step).changes(tree):
                raise BadInput(f"step: line {step.line} of {file} begins no statement.")
            return step
        if not all(part.isidentifier() for part in text.split(".")) or text.endswith(".py"):
            raise BadInput(f"step: '{text[:80]}' is neither auto, a function's name, nor FILE:LINE.")
        return cls(text)

    def may_be_in(self, path: str) -> bool:
        if self.file:
            found = Path(path).resolve()
            return found.as_posix().endswith(f"/{self.file}") or found == Path(self.file).resolve()
        return is_users(path) or "." in str(self.function)

    def compiled(self, source: bytes, path: str) -> CodeType | None:
        """None if the step is not in there."""
        if not self.may_be_in(path) or (
            self.function and self.function.rpartition(".")[2].encode() not in source
        ):
            return None
        tree = ast.parse(source, path)
        if not _Inserter(self).changes(tree):
            return None
        return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)

    def watch_imports(self, undo: contextlib.ExitStack) -> None:
        """The changed code is never written to __pycache__."""

        def see(spec: ModuleSpec) -> None:
            loader: Any = spec.loader
            if type(spec.loader) is SourceFileLoader and self.may_be_in(path := loader.path):
                plain = loader.get_code
                loader.get_code = lambda name: self.compiled(loader.get_data(path), path) or plain(name)

        importing.on_found(lambda name: name.partition(".")[0] not in ("gpuexp", "torch", "numpy"), see, undo)


def _call(flag: Flag, at: ast.stmt) -> ast.stmt:
    """The statement that marks a step. It does nothing in a process that got the function by pickle, and lacks the name."""
    statement = ast.parse(f"try: {CALLED}({int(flag)})\nexcept NameError: pass").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


class _BeforeReturns(ast.NodeTransformer):
    """Not try and finally: torch.compile gives up on a function with a graph break inside those."""

    def __init__(self, flag: Flag) -> None:
        self._flag = flag

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            return node
        if not isinstance(node, ast.Return):
            return self.generic_visit(node)
        if not node.value:
            return [_call(self._flag, node), node]
        kept = ast.copy_location(ast.Assign([ast.Name(_VALUE, ast.Store())], node.value), node)
        return [
            kept,
            _call(self._flag, node),
            ast.copy_location(ast.Return(ast.Name(_VALUE, ast.Load())), node),
        ]


def _ending(body: list[ast.stmt], flag: Flag) -> list[ast.stmt]:
    """The statements, with a call wherever they end without an exception."""
    _BeforeReturns(flag).generic_visit(block := ast.Module(body, []))
    return [*block.body, _call(flag, body[-1])]


class _Inserter(ast.NodeTransformer):
    def __init__(self, step: Step) -> None:
        self._step, self._classes = step, list[str]()
        self._is_changed = self._is_in_open_loop = False

    def changes(self, tree: ast.AST) -> bool:
        self.visit(tree)
        return self._is_changed

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            return self.generic_visit(node)
        if node.lineno == self._step.line and not self._is_changed and not isinstance(node, _FUNCTIONS):
            self._is_changed = True
            if not isinstance(node, _LOOPS):
                self._is_in_open_loop = True
                return [_call(Flag.OPENED, node), node]
            node.body.insert(0, _call(Flag.OPENED, node.body[0]))
            return _ending([node], Flag.CLOSED)
        self._classes += [node.name] if isinstance(node, ast.ClassDef) else []
        was_open = self._is_in_open_loop
        self.generic_visit(node)
        if isinstance(node, ast.ClassDef):
            self._classes.pop()
        if isinstance(node, _FUNCTIONS):
            self._is_in_open_loop = was_open
            if (
                self._step.function in (node.name, ".".join([*self._classes[-1:], node.name]))
                or node.lineno == self._step.line
            ):
                self._is_changed, start = (
                    True,
                    int(ast.get_docstring(node) is not None and len(node.body) > 1),
                )
                node.body[start:] = [
                    _call(Flag.OPENED, node.body[start]),
                    *_ending(node.body[start:], Flag.RETURNED),
                ]
        elif isinstance(node, _LOOPS) and self._is_in_open_loop and not was_open:
            self._is_in_open_loop = False
            return _ending([node], Flag.CLOSED)
        return node
