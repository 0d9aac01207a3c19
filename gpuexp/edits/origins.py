"""From a call of a model that was seen: the statement that made the model, and one that leads to this call alone."""

import re
from collections.abc import Iterator

import libcst as cst

from gpuexp.edits.rewrites import calls, is_at
from gpuexp.edits.source import File, Project
from gpuexp.model.trial import ModelCall

# A statement, and what the model is called behind it.
Origin = tuple[File, cst.BaseStatement, str]
BACKWARD = r".*\.(backward|grad)"


def assigned_names(file: File, node: cst.Assign | cst.AnnAssign) -> list[str]:
    targets = [each.target for each in node.targets] if isinstance(node, cst.Assign) else [node.target]
    parts = (each.value for target in targets if isinstance(target, cst.Tuple) for each in target.elements)
    return list(map(file.code, (*targets, *parts)))


def _scope(file: File, node: cst.CSTNode) -> cst.CSTNode:
    return next(each for each in file.parents(node) if isinstance(each, cst.FunctionDef | cst.Module))


def _assignments(file: File, names: list[str]) -> Iterator[tuple[cst.CSTNode, str]]:
    for node in file.nodes:
        if isinstance(node, cst.Assign | cst.AnnAssign) and node.value and file.code(node.value) != "None":
            yield from ((node, name) for name in assigned_names(file, node) if name in names)


def _behind_all(file: File, found: list[tuple[cst.CSTNode, str]], running: cst.CSTNode) -> Origin | None:
    """The last of these assignments, or else the statement around it that holds the others or follows them.

    Any branch of an `if` may have made the model. If only one can have, a line behind that `if` could lack the model.
    """
    if not found:
        return None
    (last, name), unfinished = found[-1], {running, *file.parents(running)}
    shared = set.intersection(*({*file.parents(node)} for node, own in found if own == name))
    statement = file.statement(last)
    for each in file.parents(statement):
        if each in unfinished or (each in shared and not isinstance(each, cst.BaseStatement)):
            break
        statement = each if isinstance(each, cst.BaseStatement) else statement
    return file, statement, name


def _earlier(file: File, running: cst.CSTNode, names: list[str]) -> Origin | None:
    """In the function that is running, or at the top level, ahead of its line."""
    found = [
        (node, name)
        for node, name in _assignments(file, names)
        if _scope(file, node) is _scope(file, running) and file.lines(node)[-1] < file.lines(running)[0]
    ]
    return _behind_all(file, found, running)


def _elsewhere(file: File, running: cst.CSTNode, names: list[str]) -> Origin | None:
    """An attribute in the first method of the class that sets it, or a global of an imported file."""
    classes = {each for each in file.parents(running) if isinstance(each, cst.ClassDef)}
    found = [
        (node, name)
        for node, name in _assignments(file, names)
        if (
            classes & {*file.parents(node)} if name.startswith("self.") else _scope(file, node) is file.module
        )
        and _scope(file, node) is not _scope(file, running)
    ]
    first = [each for each in found if _scope(file, each[0]) is _scope(file, found[0][0])]
    return _behind_all(file, first, running)


def _stack(project: Project, model: ModelCall) -> list[tuple[File, cst.BaseStatement, list[str]]]:
    """The statements that were running, the innermost first, and the model's names at each."""
    return [
        (file, statements[-1], names)
        for where, names in model.names.items()
        for file in project.files
        if (
            statements := [
                each
                for each in file.nodes
                if isinstance(each, cst.BaseStatement) and is_at(file, each, where)
            ]
        )
    ]


def unshared_caller(project: Project, model: ModelCall) -> tuple[File, cst.BaseStatement] | None:
    """The innermost running statement that is in no function with several callers, however far out that is."""
    found = None
    for file, statement, _ in reversed(_stack(project, model)):
        scope = _scope(file, statement)
        if isinstance(scope, cst.FunctionDef) and len(calls(project, rf"(.*\.)?{scope.name.value}")) > 1:
            break
        found = file, statement
    return found


def may_feed_a_backward(file: File, statement: cst.BaseStatement) -> bool:
    """Whether a backward pass follows it in its own block."""
    block, line = next(file.parents(statement)), file.lines(statement)[-1]
    return any(
        re.fullmatch(BACKWARD, file.name_of(each.func))
        and file.lines(each)[0] > line
        and block in file.parents(each)
        for each in file.all(cst.Call)
    )


def made_at(project: Project, model: ModelCall) -> Origin | None:
    """The last assignment that has run by the time of the call. The outermost function comes first: it runs least often."""
    stack = _stack(project, model)[::-1]
    found = (search(*each) for search in (_earlier, _elsewhere) for each in stack)
    return next(filter(None, found), None)
