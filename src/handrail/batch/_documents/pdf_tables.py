"""Keeps the cells of a PDF's tables in their columns, with an empty cell for each that is skipped.

A column is where the cells of several rows overlap. Its heading may stand to one side of them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from handrail.batch._documents.pdf_layout import Box, Cell, Line, is_figures

_TABLE_GAP = 6  # A table ends at a gap of this many lines.
_HEADING_LINES = 4
_MOST_COLUMNS = 100
_AMOUNT = re.compile(r"(?!(?:19|20)\d\d$)\W*\d[\W\d]*")  # A year may be a heading.


class Tables:
    """Writes the pages of one document, on which a table may go on with no heading."""

    def __init__(self) -> None:
        self._latest: list[_Column] = []

    def text(self, lines: list[Line]) -> str:
        """Return a page's lines, with a tab between cells."""
        texts = ["\t".join(cell.text for cell in line) for line in lines]
        table: _Table | None = None
        for at, line in enumerate(lines):
            box = line[0].box
            is_near = abs(lines[at - 1][0].box.bottom - box.bottom) <= _TABLE_GAP * box.height
            if table and is_near and table.add(at, line):
                continue
            if table and (not is_near or len(line) > 2):
                self._write(table, texts)
                table = None
            if 2 < len(line) <= _MOST_COLUMNS:
                table = _Table(at, line, self._latest)
        if table:
            self._write(table, texts)
        return "\n".join(texts)

    def _write(self, table: _Table, texts: list[str]) -> None:
        columns, rows = table.finish(), dict[int, list[str]]()
        for place, column in enumerate(columns[::-1] if table.is_from_right else columns):
            for at, cell in column.cells.items():
                row = rows.setdefault(at, [])
                row += [""] * (place - len(row)) + [cell.text]
        for at, row in rows.items():
            texts[at] = "\t".join(row)
        if len(rows) > 1 and not table.is_from_right:
            self._latest = columns


@dataclass(eq=False)
class _Column:
    """`cells` are by the index of their line. It `is_filled` if it has more than a heading."""

    box: Box
    is_headed: bool = False
    is_filled: bool = False
    cells: dict[int, Cell] = field(default_factory=dict)


class _Table:
    def __init__(self, at: int, first: Line, earlier: list[_Column]) -> None:
        self._top, self._has_rows = first[0].box, False
        self.is_from_right = first[-1].box.left < self._top.left
        self._columns: list[_Column] = []
        if _has_amounts(first):
            self._columns = [_Column(each.box, each.is_headed, each.is_filled) for each in earlier]
            found = [self._under(cell) for cell in first]
            if sum(len(each) == 1 for each in found) >= len(first) - 1 and self.add(at, first):
                return
        self._columns = []
        self.add(at, first)

    def add(self, at: int, line: Line) -> bool:
        """Put a line's cells in their columns. Return `False` if it is no row of the table."""
        found = [self._under(cell) for cell in line]
        taken = [each[0] for each in found if each]
        if len(set(taken)) < len(taken) or len(self._columns) > _MOST_COLUMNS:
            return False
        box, top = line[0].box, self._top
        is_wrapped = box.left > top.right and top.bottom - box.bottom < _HEADING_LINES * box.height
        is_heading = not (self._has_rows or _has_amounts(line)) and (is_wrapped or box is top)
        if len(line) == 1 and not (is_heading or is_figures(line)):
            return False
        if self._has_rows and not all(found) and not _has_amounts(line):
            return False  # It is prose, or heads another table.
        for cell, under in zip(line, found, strict=True):
            if not under:
                self._columns.append(column := _Column(cell.box, is_heading))
                under = [column]
            under[0].cells[at] = cell
            under[0].is_filled |= not is_heading
            if len(under) == 1 or (is_figures([cell]) and not all(c.is_headed for c in under)):
                under[0].box = under[0].box.joined(cell.box)
        self._has_rows = not is_heading
        return True

    def finish(self) -> list[_Column]:
        """Return the columns from the left, each joined with the heading that stands beside it."""
        columns = self._columns
        columns.sort(key=lambda column: column.box.middle[0])
        lefts = [cell.box.left for cell in columns[0].cells.values() if columns[0].is_headed]
        is_flush_left = lefts[1:] and abs(lefts[0] - lefts[1]) < 1 and not self.is_from_right
        while pairs := [
            (column, headings)
            for at, column in enumerate(columns)
            if not column.is_headed
            and (headings := _headings(column, columns[max(at - 1, 0) : at + 2]))
        ]:
            # A column with only one heading left goes first, since it may take its neighbour's.
            column, headings = min(pairs, key=lambda pair: len(pair[1]))
            if not (is_flush_left and all(is_figures([cell]) for cell in column.cells.values())):
                headings.sort(key=lambda heading: -heading.box.overlap(column.box))
            heading = headings[0]
            heading.box, heading.is_filled = heading.box.joined(column.box), True
            heading.cells |= column.cells
            columns.remove(column)
        return columns

    def _under(self, cell: Cell) -> list[_Column]:
        """Return the columns that a cell reaches into, first the one that has most of it."""
        box = cell.box
        found = [c for c in self._columns if c.box.left < box.right and box.left < c.box.right]
        return sorted(found, key=lambda column: -column.box.overlap(box)) if found[1:] else found


def _headings(column: _Column, neighbours: list[_Column]) -> list[_Column]:
    """Return the neighbours that are most likely to head a column that has no heading over it."""
    free = [each for each in neighbours if each.is_headed and not each.cells.keys() & column.cells]
    touching = [each for each in free if each.box.overlap(column.box) > 0]
    return touching or [each for each in free if not each.is_filled] or free


def _has_amounts(line: Line) -> bool:
    return any(_AMOUNT.fullmatch(cell.text) for cell in line)
