"""Blocks as terminal text."""

import re
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from gpuexp.reporting.blocks import Block, Heading, Item, Note, Table, printable
from gpuexp.reporting.columns import laid_out

_PROSE_WIDTH = 110
_ENDS_IN_A_COMMAND = re.compile(r"(.*?:) +((?:gpuexp|git) (?:(?!\. ).)*(?<![\w']\.))")


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _wrapped(text: str, width: int, indent: str = "") -> str:
    """A command that ends a line is never broken, so that it can be pasted."""
    fill = textwrap.TextWrapper(width, indent, indent, break_long_words=False, break_on_hyphens=False).fill

    def wrapped(line: str) -> str:
        if not (found := _ENDS_IN_A_COMMAND.fullmatch(line)) or fill(line).endswith(f" {found[2]}"):
            return fill(line)
        return f"{fill(found[1])}\n{indent}  {found[2]}"

    return "\n".join(map(wrapped, printable(text).split("\n")))


def render(blocks: Iterable[Block], width: int) -> Text:
    parts: list[tuple[str, str]] = []
    prose = min(width, _PROSE_WIDTH)

    def apart() -> str:
        return "\n" if parts and not parts[-1][0].endswith("\n\n") else ""

    for block in blocks:
        match block:
            case Heading():
                parts.append((apart() + _wrapped(block.text, prose) + "\n", "bold"))
            case Note():
                parts.append((_wrapped(block.text, prose) + "\n", "yellow" if block.warning else ""))
            case Table():
                for header, *lines in laid_out(block, width):
                    parts.append((apart() + header + "\n", "bold"))
                    parts.append(("\n".join([*lines, "", ""]), ""))
            case Item():
                parts.append((_wrapped(block.title, prose) + "\n", "cyan"))
                parts += [(f"       {printable(line)}\n", "bold") for line in block.code]
                parts += [(_wrapped(line, prose, "   ") + "\n", "") for line in block.lines]
    text = Text.assemble(*parts)
    text.rstrip()
    return text


def as_text(blocks: Iterable[Block]) -> str:
    return render(blocks, _PROSE_WIDTH).plain


def show(blocks: Iterable[Block], *, stderr: bool = False) -> None:
    """For a pipe the width is that of COLUMNS, or of the terminal that the command was typed in, or 80."""
    out = console(stderr=stderr)
    text = render(blocks, out.width)
    out.print(text, soft_wrap=True) if out.is_terminal else print(text.plain, file=out.file)
