"""Restores the rows and columns of the tables on a PDF's page.

Text stays in the order in which it was drawn, which keeps paragraphs and addresses whole.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from handrail.batch._documents import bidi

# A gap separates two cells if it is wider than this share of the line's height.
_GAP_WITH_SPACE, _GAP_WITHOUT_SPACE = 0.8, 0.3
_TABLE_GAP = 6  # A heading applies until a gap of this many lines.
_WRAPPED_LINES = 6


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def middle(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def overlap(self, other: Box) -> float:
        """Return how much of their width two boxes share. It is negative for a gap between them."""
        return min(self.right, other.right) - max(self.left, other.left)

    def joined(self, other: Box) -> Box:
        return Box(min(self.left, other.left), self.bottom, max(self.right, other.right), self.top)

    def is_level_with(self, other: Box) -> bool:
        return abs(self.bottom - other.bottom) < 0.2 * self.height

    def is_beside(self, other: Box) -> bool:
        return self.bottom <= other.top and other.bottom <= self.top

    def is_twin_below(self, other: Box) -> bool:
        """Return whether this is centred under `other`, in the same size."""
        across, size = self.middle[0] - other.middle[0], self.height - other.height
        return max(abs(across), abs(size)) < 0.1 * self.height and self.top < other.top

    def runs_into(self, other: Box) -> bool:
        """Return whether the letter `other` follows this one with no gap."""
        is_close = abs(other.left - self.right) < 0.12 * max(self.height, other.height)
        return is_close and self.bottom < other.middle[1] < self.top

    def crosses(self, letter: Box) -> bool:
        return 0.3 * letter.height < self.middle[1] - letter.bottom < 0.65 * letter.height

    def strikes(self, letter: Box) -> bool:
        return self.left < letter.middle[0] < self.right and self.crosses(letter)

    def ends_with(self, text: Box) -> bool:
        return max(abs(self.left - text.left), abs(self.right - text.right)) < 0.4 * text.height

    def holds(self, other: Box) -> bool:
        return self.overlap(other) > 0 and self.bottom <= other.bottom <= self.top


@dataclass(slots=True)
class Cell:
    text: str
    box: Box
    raised: Box | None = None  # This is the last word's box, if it stands above the line.


Line: TypeAlias = list[Cell]


def add_word(lines: list[Line], word: Cell, is_broken: bool, has_space: bool) -> None:
    """Add the next word to the last cell, as a new cell or as a new line.

    `is_broken` says that PDFium starts a line here. It errs both ways around a column of digits.
    """
    cell, widest = (
        lines[-1][-1] if lines else word,
        _GAP_WITH_SPACE if has_space else _GAP_WITHOUT_SPACE,
    )
    gap = word.box.left - cell.box.right
    is_inline = gap < _GAP_WITH_SPACE * min(cell.box.height, word.box.height)
    is_level = cell.box.is_level_with(word.box)
    is_denominator = cell.raised is not None and word.box.is_twin_below(cell.raised)
    goes_on = is_denominator or (gap >= 0 and (is_inline or is_level))
    if not (lines and cell.box.is_beside(word.box)) or (is_broken and not goes_on):
        lines.append([word])
    elif -cell.box.overlap(word.box) >= widest * max(cell.box.height, word.box.height):
        lines[-1].append(word)
    else:
        cell.text, cell.box = f"{cell.text} {word.text}", cell.box.joined(word.box)
        cell.raised = None if is_level or word.box.bottom < cell.box.bottom else word.box


def put_in_reading_order(lines: list[Line], from_right: bool) -> None:
    """Reorder the lines that have Hebrew or Arabic. `from_right` is the page's direction."""
    for line in lines:
        if bidi.starts_at_right("\t".join(cell.text for cell in line), from_right):
            line.reverse()
        for cell in line:
            is_reversed = bidi.starts_at_right(cell.text, from_right)
            cell.text = bidi.in_reading_order(cell.text, is_reversed)


def cell_before(lines: list[Line], picture: Box) -> Cell | None:
    """Return the cell that a picture follows, if the picture is part of a line."""
    beside = (
        cell
        for line in lines
        if picture.bottom < line[0].box.middle[1] < picture.top
        for cell in line
        if cell.box.left < picture.left and picture.height < 3 * cell.box.height
    )
    return max(beside, key=lambda cell: cell.box.left, default=None)


def page_text(lines: list[Line]) -> str:
    """Return the lines with a tab between cells, and an empty cell for each skipped column."""
    texts: list[str] = []
    heading: Line = []
    above, heading_at = 0.0, 0
    for line in _with_figures_in_their_rows(lines):
        box = line[0].box
        if abs(above - box.bottom) > _TABLE_GAP * box.height:
            heading = []
        above = box.bottom
        left = min(heading[0].box.left, heading[-1].box.left) if heading else -math.inf
        if len(line) > 1 and box.right + 2 * box.height < left:
            # The table's first column has no heading.
            heading = [Cell("", box), *heading]
            texts[heading_at:] = ("\t" * ("\t" in text) + text for text in texts[heading_at:])
        if columns := _columns(line, heading):
            cells = dict(zip(columns, line, strict=True))
            row = [cells[at].text if at in cells else "" for at in range(max(columns) + 1)]
        else:
            row = [cell.text for cell in line]
            if len(line) > 2:
                heading, heading_at = line, len(texts)
        texts.append("\t".join(row))
    return "\n".join(texts)


def _columns(line: Line, heading: Line) -> list[int] | None:
    """Return the heading's column for each cell, or `None` if the line is no row under it."""
    if not heading or (len(line) == 1 and not _is_figures(line)):
        return None
    columns = [
        max(range(len(heading)), key=lambda at: heading[at].box.overlap(cell.box)) for cell in line
    ]
    # A row of figures runs from the left under a heading that is read from the right.
    return columns if sorted(set(columns)) in (columns, columns[::-1]) else None


def _with_figures_in_their_rows(lines: list[Line]) -> list[Line]:
    """Move figures that were drawn apart from their row, as in a table that is drawn by column.

    Figures that follow a wrapped description are left there, so that the description stays whole.
    """
    first_at_height: dict[int, int] = {}
    rows: dict[int, int] = {}
    for index, line in enumerate(lines):
        height = round(line[0].box.bottom)
        level = (first_at_height.get(height + step) for step in (0, -1, 1))
        row = next((each for each in level if each is not None), None)
        if row is None:
            first_at_height[height] = index
        elif all(a.box.overlap(b.box) < 0 for a in lines[row] for b in line):
            rows[index] = row
    moved = list(lines)
    for index, row in rows.items():
        # In a column, the neighbours were drawn apart from their own rows too.
        column = [
            lines[at]
            for at in (index - 1, index + 1)
            if rows.get(at, row) != row and lines[at][0].box.overlap(lines[index][0].box) > 0
        ]
        is_apart = column or index - row > _WRAPPED_LINES
        if is_apart and any(map(_is_figures, [lines[row], lines[index], *column])):
            moved[row] = sorted(moved[row] + lines[index], key=lambda cell: cell.box.left)
            moved[index] = []
    return list(filter(None, moved))


def _is_figures(line: Line) -> bool:
    text = "".join(cell.text for cell in line)
    return sum(map(str.isalpha, text)) <= 3 and any(map(str.isdecimal, text))
