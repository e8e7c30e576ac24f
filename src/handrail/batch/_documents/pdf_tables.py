"""Keeps the cells of a PDF's tables in their columns, with an empty cell for each that is skipped.

A column is where the cells of several rows overlap. Its heading may stand to one side of them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from handrail.batch._documents.pdf_boxes import Box, Cell, Line, is_figures

_TABLE_GAP = 6  # A table ends at a gap of this many lines.
_HEADING_LINES = 4
_MOST_COLUMNS = 100
# A year, a range or "Q1" may be a heading, and so is no amount. "USD 5" and "5.00 CR" are amounts.
_AMOUNT = re.compile(
    r"(?!(?:19|20)\d\d$)\W*\d[\d.,'’\s]*[^\w+]*"  # Figures alone.
    r"|\W*[^\W\d]{3}\s\W*\d[\d.,'’\s]*\W*"  # Figures after a currency's code.
    r"|\W*[^\W\d]{0,3}\W*\d[\d'’\s]*[.,][\d.,]+\W*[^\W\d]{0,3}\W*"  # A decimal and its unit.
)
_LONGEST_AMOUNT = 40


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
            follows_title = not at or bool(table and table.is_title_of(line, self._latest))
            if table and is_near and not follows_title and table.add(at, line):
                continue
            is_start = (
                2 < len(line) <= _MOST_COLUMNS
                or _has_empty_corner(*lines[at : at + 2])
                or (follows_title and _goes_on(line, self._latest))
            )
            if table and (is_start or not is_near):
                self._write(table, texts)
                table = None
            if is_start:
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
        if len(rows) > 1 and table.has_amounts and not table.is_from_right:
            self._latest = columns


@dataclass(eq=False)
class _Column:
    """`cells` are by the index of their line. It `is_filled` if it has more than a heading."""

    box: Box
    last: Box  # This is the box of its latest cell.
    is_headed: bool = False
    is_filled: bool = False
    cells: dict[int, Cell] = field(default_factory=dict)

    @property
    def has_figures(self) -> bool:
        return all(is_figures([cell]) for cell in self.cells.values())


class _Table:
    def __init__(self, at: int, first: Line, earlier: list[_Column]) -> None:
        self._top, self._has_rows = first[0].box, False
        self.is_from_right = first[-1].box.left < self._top.left
        self.has_amounts, self._lines = False, 0
        self._columns = [replace(column, cells={}) for column in earlier]
        if not (_goes_on(first, earlier) and self.add(at, first)):
            self._columns = []
            self.add(at, first)

    def is_title_of(self, line: Line, earlier: list[_Column]) -> bool:
        """Return whether all so far is a page's header, and `line` starts the table."""
        if len(line) < 2 or (self.has_amounts and self._lines > 1):
            return False
        if all(any(cell.box.lines_up(each.box) for cell in line) for each in self._columns):
            return False
        if min(cell.box.right for cell in line) < min(each.box.left for each in self._columns):
            return False  # The table's first column has no heading.
        if self._lines == 1 and len(line) > len(self._columns):
            return True
        return len(earlier) > len(self._columns) and _goes_on(line, earlier)

    def add(self, at: int, line: Line) -> bool:
        """Put a line's cells in their columns. Return `False` if it is no row of the table."""
        found, has_amounts = [_under(cell, self._columns) for cell in line], _has_amounts(line)
        taken = [each[0] for each in found if each]
        if len(set(taken)) < len(taken) or len(self._columns) > _MOST_COLUMNS:
            return False
        box, top = line[0].box, self._top
        is_wrapped = box.left > top.right and top.bottom - box.bottom < _HEADING_LINES * box.height
        is_heading = not (self._has_rows or has_amounts) and (is_wrapped or box is top)
        if len(line) == 1 and not (is_heading or is_figures(line)):
            return False
        if self._has_rows and not all(found) and not has_amounts:
            return False  # It is prose, or heads another table.
        for cell, under in zip(line, found, strict=True):
            if not under:
                self._columns.append(column := _Column(cell.box, cell.box, is_heading))
                under = [column]
            under[0].cells[at], under[0].last = cell, cell.box
            under[0].is_filled |= not is_heading
            if len(under) == 1 or (is_figures([cell]) and not all(c.is_headed for c in under)):
                under[0].box = under[0].box.joined(cell.box)
        self._has_rows, self._lines = not is_heading, self._lines + 1
        self.has_amounts |= has_amounts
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
            # Figures choose first, and those with one heading left before their neighbours.
            column, headings = min(pairs, key=lambda pair: (not pair[0].has_figures, len(pair[1])))
            if not (is_flush_left and column.has_figures):
                headings.sort(key=lambda heading: -heading.box.overlap(column.box))
            heading = headings[0]
            heading.box, heading.is_filled = heading.box.joined(column.box), True
            heading.cells, heading.last = heading.cells | column.cells, column.last
            columns.remove(column)
        return columns


def _under(cell: Cell, columns: list[_Column]) -> list[_Column]:
    """Return the columns that a cell reaches into, first the one that has most of it."""
    box = cell.box
    found = [each for each in columns if each.box.left < box.right and box.left < each.box.right]
    return sorted(found, key=lambda column: -column.box.overlap(box)) if found[1:] else found


def _goes_on(line: Line, earlier: list[_Column]) -> bool:
    """Return whether a line is a further row of an earlier table. One cell may open a column."""
    fitting = sum(
        any(cell.box.lines_up(each.last) for each in _under(cell, earlier)) for cell in line
    )
    return fitting >= max(len(line) - 1, 2) and _has_amounts(line)


def _has_empty_corner(line: Line, below: Line | None = None) -> bool:
    """Return whether a line has two headings, over a row whose label stands before them."""
    if len(line) != 2 or not below or _has_amounts(line):
        return False
    return below[0].box.right < line[0].box.left and len(below) > 1 and _has_amounts(below)


def _headings(column: _Column, neighbours: list[_Column]) -> list[_Column]:
    """Return the neighbours that are most likely to head a column that has no heading over it."""
    free = [each for each in neighbours if each.is_headed and not each.cells.keys() & column.cells]
    touching = [each for each in free if each.box.overlap(column.box) > 0]
    return touching or [each for each in free if not each.is_filled] or free


def _has_amounts(line: Line) -> bool:
    return any(len(c.text) < _LONGEST_AMOUNT and _AMOUNT.fullmatch(c.text) for c in line)
