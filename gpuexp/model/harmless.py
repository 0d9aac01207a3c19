"""Decides from its syntax whether code only computes. Such code changes no global state, so points may share a process.

This is an allowlist: any name that is not known to be safe makes the code unsafe.
"""

import ast
import builtins
import functools
import re
from collections.abc import Iterator

_SAFE_BUILTINS = (
    "abs all any bool bytearray bytes complex dict divmod enumerate filter float int isinstance iter len list map "
    "max min next object pow print range repr reversed round set slice sorted str sum super tuple type zip"
)
_UNSAFE_BUILTINS = {name for name in vars(builtins) if name.islower()} - set(_SAFE_BUILTINS.split())
# The attributes of these modules are safe unless they match _SWITCHING. A submodule has to be listed itself.
_COMPUTING = re.compile(
    r"(torch(\.(nn(\.(functional|init|utils(\.rnn)?|attention))?|optim|linalg|fft|special|sparse|func|amp|testing))?"
    r"|numpy(\.(linalg|fft|random))?|math|time|itertools|functools|operator|copy|collections|dataclasses|random)"
    r"(\.(?P<name>[A-Za-z]\w*))?"
)
_SWITCHING = re.compile(
    r"set(?!diff|xor)|use_|register|enable_(?!grad$)|disable|init_|compile$|attrgetter|methodcaller"
    r"|(backends|cuda|cpu|utils|jit|compiler|autograd|distributed|multiprocessing|library|ops|profiler|hub|fx|os|sys)$"
)
_SAFE_NAMES = re.compile(
    r"torch\.cuda\.(synchronize|_sleep|Stream|Event|stream|current_stream|is_available)"
    r"|torch\.autograd\.(grad|backward|Function)|torch\.Tensor\.[a-z]\w*|torch\._foreach_\w+|torch\.nn\.attention\.SDPBackend\.\w+"
)
# The attributes that code may assign to. They are a tensor's; any other could belong to a class or a library.
_OWN_ATTRIBUTES = ("grad", "requires_grad", "data")
# The imports that every snippet starts with, in the form that _imported() gives.
_IMPLICIT_IMPORTS = (("torch", "torch", "torch"), ("np", "numpy", "numpy"))


@functools.lru_cache(maxsize=4096)
def is_harmless(sources: tuple[str, ...]) -> bool:
    """Whether all of these pieces of code are harmless. They run in one namespace."""
    nodes = [
        node for source in sources for each in ast.parse(source).body for node in ast.walk(_as_import(each))
    ]
    imports = [*_IMPLICIT_IMPORTS, *(each for node in nodes for each in _imported(node))]
    modules = {name: meaning for name, meaning, _ in imports}
    if any(modules[name] != meaning for name, meaning, _ in imports):
        return False
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}

    def is_safe(node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and node.id in _UNSAFE_BUILTINS - own:
            return False
        if not isinstance(node, ast.Attribute | ast.Name):
            return True
        root, dot, rest = ast.unparse(node).partition(".")
        if isinstance(node, ast.Attribute):
            is_own = (root == "self" and "." not in rest) or node.attr in _OWN_ATTRIBUTES
            if not (isinstance(node.ctx, ast.Load) or is_own) or re.match(r"__(?!init__)", node.attr):
                return False
        # In `torch.f().g`, only `torch.f` needs a check, and it gets one as a node of its own.
        if root not in modules or node in inner or "(" in rest or not isinstance(node.ctx, ast.Load):
            return True
        return _is_safe_name(modules[root] + dot + rest, may_be_a_module=False)

    return all(_is_safe_name(whole, may_be_a_module=True) for *_, whole in imports) and all(
        map(is_safe, nodes)
    )


def _as_import(statement: ast.stmt) -> ast.stmt:
    """`nn = torch.nn` is another way to write `import torch.nn as nn`."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Attribute() as value):
            module = _COMPUTING.fullmatch(dotted := ast.unparse(value))
            if module and not module["name"] and dotted.startswith("torch."):
                return ast.Import([ast.alias(dotted, name)])
    return statement


def _imported(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """The name that it binds, what that stands for, and what is imported."""
    if isinstance(node, ast.Import):
        for each in node.names:
            top = each.name.partition(".")[0]
            yield each.asname or top, each.name if each.asname else top, each.name
    elif isinstance(node, ast.ImportFrom):
        for each in node.names:
            whole = f"{'.' * node.level}{node.module}.{each.name}"
            yield each.asname or each.name, whole, whole


def _is_safe_name(dotted: str, *, may_be_a_module: bool) -> bool:
    """A module that is passed around under another name could be asked for anything."""
    if match := _COMPUTING.fullmatch(dotted):
        return not _SWITCHING.match(match["name"]) if match["name"] else may_be_a_module
    return bool(_SAFE_NAMES.fullmatch(dotted))
