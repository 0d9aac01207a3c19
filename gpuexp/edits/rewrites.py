"""The few kinds of change that edits are made of, and how to find their places."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from gpuexp.edits.source import GONE, Change, File, Project, Statements

Call = tuple[File, cst.Call]
_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def is_at(file: File, node: cst.CSTNode, where: str) -> bool:
    name, _, line = where.rpartition(":")
    return name == file.name and line.isdigit() and int(line) in file.lines(node)


def calls(project: Project, pattern: str) -> list[Call]:
    """Those whose function's whole name matches, with its imports resolved."""
    return [
        (file, call) for file, call in project.all(cst.Call) if re.fullmatch(pattern, file.name_of(call.func))
    ]


def calls_at(project: Project, pattern: str, wheres: Sequence[str]) -> list[Call]:
    return [each for each in calls(project, pattern) if any(is_at(*each, where) for where in wheres)]


def argument(found: Call, keyword: str) -> str | None:
    file, call = found
    return next(
        (file.code(each.value) for each in call.args if each.keyword and each.keyword.value == keyword), None
    )


def _appended(call: cst.Call, new: cst.Arg) -> cst.Call:
    """A call that has an argument on each line gets another such line."""
    if not call.args:
        return call.with_changes(args=[new])
    *others, last = call.args
    before = others[-1].comma if others else None
    gap = before.whitespace_after if isinstance(before, cst.Comma) else call.whitespace_before_args
    if not isinstance(gap, cst.ParenthesizedWhitespace):
        gap = cst.SimpleWhitespace(" ")
    closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    if isinstance(closing, cst.ParenthesizedWhitespace):
        # A comment stays with its argument.
        if isinstance(gap, cst.ParenthesizedWhitespace) or closing.first_line.comment:
            gap = gap if isinstance(gap, cst.ParenthesizedWhitespace) else closing
            gap = gap.with_changes(first_line=closing.first_line, empty_lines=())
        closing = closing.with_changes(first_line=cst.TrailingWhitespace())
    elif isinstance(gap, cst.ParenthesizedWhitespace):
        gap = gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    has_comma = isinstance(last.comma, cst.Comma)
    new = new.with_changes(
        **{"comma": cst.Comma(whitespace_after=closing)} if has_comma else {"whitespace_after_arg": closing}
    )
    last = last.with_changes(
        comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace("")
    )
    return call.with_changes(args=[*others, last, new])


def with_keywords(found: Sequence[Call], **values: object) -> Iterator[Change]:
    """Each value is written as its `str`."""

    def rewrite(call: cst.Call) -> cst.Call:
        for keyword, value in values.items():
            new = cst.parse_expression(str(value))
            if own := next(
                (each for each in call.args if each.keyword and each.keyword.value == keyword), None
            ):
                call = call.with_changes(
                    args=[each.with_changes(value=new) if each is own else each for each in call.args]
                )
            else:
                call = _appended(call, cst.Arg(new, cst.Name(keyword), _TIGHT_EQUAL))
        return call

    for each in found:
        if any(argument(each, keyword) != str(value) for keyword, value in values.items()):
            yield Change(*each, rewrite)


def replaced(file: File, node: cst.BaseExpression, code: object) -> Iterator[Change]:
    if file.code(node) != str(code):
        yield Change(file, node, lambda _: cst.parse_expression(str(code)))


def first_arguments(found: Sequence[Call], code: object) -> Iterator[Change]:
    for file, call in found:
        for first in call.args[:1]:
            yield from replaced(file, first.value, code)


def given_keywords(found: Sequence[Call], **values: object) -> Iterator[Change]:
    """As `with_keywords`, but only where a call has the keyword already."""
    for keyword, value in values.items():
        yield from with_keywords([each for each in found if argument(each, keyword)], **{keyword: value})


def assignments(project: Project, pattern: str) -> list[tuple[File, cst.Assign]]:
    return [
        (file, node)
        for file, node in project.all(cst.Assign)
        if len(node.targets) == 1 and re.fullmatch(pattern, file.name_of(node.targets[0].target))
    ]


def assigned(project: Project, pattern: str, code: object) -> Iterator[Change]:
    for file, node in assignments(project, pattern):
        yield from replaced(file, node.value, code)


def removed(file: File, node: cst.CSTNode) -> Iterator[Change]:
    """Only if the node is a whole statement, or the call that one consists of."""
    small = node if isinstance(node, cst.BaseSmallStatement) else next(file.parents(node))
    if small is node or isinstance(small, cst.Expr):
        line = next(file.parents(small))
        is_alone = isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1
        yield Change(file, line, lambda _: []) if is_alone else Change(file, small, lambda _: GONE)


def after(file: File, statement: cst.BaseStatement, code: str) -> Change:
    def rewrite(statements: Statements) -> Statements:
        new = cst.parse_statement(code)
        return statements if any(map(new.deep_equals, statements)) else [*statements, new]

    return Change(file, statement, rewrite)


def inside(file: File, statement: cst.BaseStatement, manager: str) -> Iterator[Change]:
    def rewrite(statements: Statements) -> Statements:
        return [cst.With([cst.WithItem(cst.parse_expression(manager))], cst.IndentedBlock(statements))]

    if isinstance(statement, cst.SimpleStatementLine):
        yield Change(file, statement, rewrite)
        yield from torch_imported(file)


def _last_import(file: File) -> cst.BaseStatement | None:
    """The last one at the top level, among those ahead of the first function, class or loop."""
    found = None
    for statement in file.module.body:
        if isinstance(statement, cst.SimpleStatementLine) and isinstance(
            statement.body[0], cst.Import | cst.ImportFrom
        ):
            found = statement
        elif found and isinstance(statement, cst.FunctionDef | cst.ClassDef | cst.For | cst.While):
            break
    return found


def torch_imported(file: File) -> Iterator[Change]:
    names = (
        alias
        for statement in file.module.body
        if isinstance(statement, cst.SimpleStatementLine) and isinstance(statement.body[0], cst.Import)
        for alias in statement.body[0].names
    )
    if not any(re.match(r"torch\b", each.evaluated_name) and not each.asname for each in names) and (
        last := _last_import(file)
    ):
        yield after(file, last, "import torch")


def at_the_top(project: Project, code: str) -> Iterator[Change]:
    """Behind the imports of the script itself."""
    if project.main and (last := _last_import(project.main)):
        yield from torch_imported(project.main)
        yield after(project.main, last, code)
