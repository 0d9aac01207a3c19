"""Lays a table out for a terminal's width. A number is never cut or wrapped, since half a number is a wrong number."""

import textwrap

from rich.cells import cell_len

from gpuexp.reporting.blocks import Table, printable

_GAP = "  "
_LEAST_FLOWING = 24


def _flowed(names: list[str], first_width: int, width: int) -> list[str]:
    """The first line shares its width with the row's numbers, and is empty if no word fits there."""
    first, *others = [name for name in names if name not in ("", "-")] or [""]
    head = next(iter(textwrap.wrap(first, first_width, break_long_words=False, break_on_hyphens=False)), "")
    head *= cell_len(head) <= first_width
    below = [first.removeprefix(head).lstrip(), *others]
    return [head, *(line for name in below for line in textwrap.wrap(name, width, break_on_hyphens=False))]


class _Layout:
    """A table's cells as text, with the header as the first row."""

    def __init__(self, table: Table, width: int) -> None:
        self._table, self._width = table, width
        self._rows = [
            [printable(cell).replace("\n", " ") for cell in row] for row in (table.headers, *table.rows)
        ]
        self._widths = [max(map(cell_len, column)) for column in zip(*self._rows, strict=True)]
        self._names, self._numbers = list(range(table.names)), list(range(table.names, len(self._widths)))
        self._spare = [at for header in table.optional for at in self._numbers if table.headers[at] == header]
        self._firm = [at for at in self._numbers if at not in self._spare]

    def _needed(self, columns: list[int]) -> int:
        return sum(self._widths[at] for at in columns) + len(_GAP) * (len(columns) - 1)

    def _line(self, row: list[str], columns: list[int]) -> str:
        spaces = (" " * (self._widths[at] - cell_len(row[at])) for at in columns)
        cells = (
            row[at] + space if at in self._names else space + row[at]
            for at, space in zip(columns, spaces, strict=True)
        )
        return _GAP.join(cells).rstrip()

    def _parts(self, left: list[int], room: int) -> list[list[int]]:
        """The columns of numbers for each table. Optional ones go first, and then the table is split."""
        shown = self._firm
        for at in self._spare[::-1]:
            shown = sorted([*shown, at]) if self._needed([*left, *shown, at]) <= room else shown
        parts: list[list[int]] = [[]]
        for at in shown:
            if parts[-1] and self._needed([*left, *parts[-1], at]) > room:
                parts.append([])
            parts[-1].append(at)
        return parts

    def flowing(self, at: int) -> list[list[str]] | None:
        """The names from this column on wrap in it."""
        left, names = list(range(at)), self._table.names
        room = self._width - self._needed([*left, *self._numbers]) - len(_GAP)
        if (
            not self._table.flows
            or self._needed(self._names + self._numbers) <= self._width
            or room < _LEAST_FLOWING
        ):
            return None
        indent = self._needed(left) + len(_GAP) if left else len(_GAP)
        cells = [[", ".join(self._rows[0][at:names])], *(row[at:names] for row in self._rows[1:])]
        texts = [_flowed(each, room, self._width - indent) for each in cells]
        self._widths[at] = max(cell_len(first) for first, *_ in texts)
        lines = (
            [self._line([*row[:at], first, *row[at + 1 :]], [*left, at, *self._numbers]), *below]
            for row, (first, *below) in zip(self._rows, texts, strict=True)
        )
        return [[("\n" + " " * indent).join(each) for each in lines]]

    def side_by_side(self) -> list[list[str]] | None:
        """Only if half of the numbers fit beside the names."""
        if self._needed(self._names + self._firm[: 1 + len(self._firm) // 2]) > self._width:
            return None
        parts = self._parts(self._names, self._width)
        return [[self._line(row, self._names + part) for row in self._rows] for part in parts]

    def stacked(self) -> list[list[str]]:
        """The names get a line of their own, and the numbers go below them."""

        def lines(row: list[str], part: list[int]) -> str:
            text = _GAP.join(filter(None, row[: self._table.names]))
            title = textwrap.wrap(
                text, self._width, subsequent_indent=2 * _GAP, break_long_words=False, break_on_hyphens=False
            )
            return "\n".join([*title, *[_GAP + self._line(row, part)] * bool(part)])

        return [[lines(row, part) for row in self._rows] for part in self._parts([], self._width - len(_GAP))]


def laid_out(table: Table, width: int) -> list[list[str]]:
    """One or more tables, each as its header and its lines."""
    layout = _Layout(table, width)
    return layout.flowing(1) or layout.flowing(0) or layout.side_by_side() or layout.stacked()
