"""The user's Python, read but never run: its syntax and the names that it mentions."""

import ast
import functools
import symtable
import textwrap
import warnings
from collections.abc import Iterator

from gpuexp.model.errors import BadInput

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


def _checked(text: str, mode: str) -> str:
    source = textwrap.dedent(text.replace("\r\n", "\n")).strip()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, "<code>", mode)
    except SyntaxError as error:
        line = (error.text or source).strip().partition("\n")[0][:120]
        raise BadInput(
            f"syntax error in line {error.lineno or 1} of the code: {error.msg}\n  {line}"
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"the code does not compile: {error}") from None
    body = ast.parse(source).body
    # Hydra users quote code twice. Timing that string constant would measure nothing.
    if len(body) == 1 and isinstance(body[0], ast.Expr):
        value = body[0].value
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            return _checked(value.value, mode)
    return source


def block(text: str) -> str:
    return _checked(text, "exec")


def expression(text: str) -> str:
    return _checked(text, "eval") if text.strip() else ""


def statement(text: str) -> str:
    """Code that runs for every call, as the body of a function."""
    source = block(text)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            raise BadInput("'import *' works in setup only. Move it there.")
    return source


@functools.lru_cache(maxsize=4096)
def names(source: str) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))


def imports(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def _own_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below this one that share its names."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _own_scope(child)


@functools.lru_cache(maxsize=256)
def assigns(source: str, name: str) -> bool:
    """Whether the code gives the name a value to keep. A loop's variable is not that."""
    nodes = list(_own_scope(tree := ast.parse(source)))
    if any(isinstance(node, ast.Global) and name in node.names for node in ast.walk(tree)):
        return True
    counters = {each for node in nodes if isinstance(node, ast.For) for each in ast.walk(node.target)}
    for node in nodes:
        if (
            isinstance(node, ast.Name)
            and isinstance(node.ctx, ast.Store)
            and node not in counters
            and node.id == name
        ):
            return True
        if (
            isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias)
            and (getattr(node, "asname", None) or node.name) == name
        ):
            return True
    return False


@functools.lru_cache(maxsize=256)
def replaces(source: str, name: str) -> bool:
    """Whether the code gives the name a new value before it has used the old one."""
    first = next((each for each in map(ast.unparse, ast.parse(source).body) if name in names(each)), "")
    return assigns(first, name) and not reads(first, name)


@functools.lru_cache(maxsize=256)
def reads(source: str, name: str, *, in_functions_only: bool = False) -> bool:
    """Whether the code uses a value of the global name that it has not set itself."""

    def in_table(table: symtable.SymbolTable) -> bool:
        symbol = table.lookup(name) if name in table.get_identifiers() else None
        return bool(symbol and symbol.is_global() and symbol.is_referenced()) or any(
            map(in_table, table.get_children())
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        top, nodes = symtable.symtable(source, "<code>", "exec"), list(_own_scope(ast.parse(source)))
    if in_functions_only:
        return any(map(in_table, top.get_children()))
    loops = [node for node in nodes if isinstance(node, ast.For)]
    is_counter = any(
        name in names(ast.unparse(loop.target)) - names(ast.unparse(loop.iter)) for loop in loops
    )
    is_updated = any(isinstance(node, ast.AugAssign) and ast.unparse(node.target) == name for node in nodes)
    return not is_counter and (is_updated or in_table(top))
