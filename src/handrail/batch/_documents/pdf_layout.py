"""Joins the words of a PDF's page into cells, lines and rows.

Text stays in the order in which it was drawn, which keeps paragraphs and addresses whole.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple, TypeAlias

# A gap separates two cells if it is wider than this share of the line's height.
_GAP_WITH_SPACE, _GAP_WITHOUT_SPACE = 0.8, 0.3
_WRAPPED_LINES = 6
_PROSE_WORDS = 5  # The lines of a paragraph have at least this many words, on average.
_BLANK = re.compile("_{3,}")
_SPACED_OUT = re.compile(r"(?<!\S)(?:(?:[^\W\d] ){3}[^\W\d]|\w [-.,] \d \d)(?!\S)")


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

    def is_like(self, other: Box) -> bool:
        return self.is_level_with(other) and abs(self.height - other.height) < 0.15 * self.height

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

    def covers(self, letter: Box) -> bool:
        across, down = (
            self.overlap(letter),
            min(self.top, letter.top) - max(self.bottom, letter.bottom),
        )
        return across > 0.7 * (letter.right - letter.left) and down > 0.7 * letter.height


@dataclass(slots=True)
class Word:
    """A word, and what stands before it.

    Attributes:
        is_broken: PDFium starts a line here. It errs both ways around a column of digits.
        has_space: The page has a space before it.
        is_parted: PDFium has added a space before it, for a gap.
    """

    text: str
    box: Box
    is_broken: bool
    has_space: bool
    is_parted: bool


@dataclass(slots=True)
class Cell:
    text: str
    box: Box
    raised: Box | None = None  # This is the last word's box, if it stands above the line.


Line: TypeAlias = list[Cell]


def lines_of(words: list[Word]) -> list[Line]:
    lines: list[Line] = []
    for word in _with_blanks_filled(list(_with_letters_joined(_drawn_once(words)))):
        _add_word(lines, word)
    return lines


def _drawn_once(words: Iterable[Word]) -> Iterator[Word]:
    """Leave out a word that is drawn over itself, for an outline or to look bold."""
    seen = defaultdict[str, list[Box]](list)
    for word in words:
        box, earlier = word.box, seen[word.text]
        near = 0.1 * box.height
        if not any(
            abs(box.bottom - each.bottom) < near and abs(box.left - each.left) < near
            for each in earlier[-4:]
        ):
            earlier.append(box)
            yield word


def _with_letters_joined(words: Iterable[Word]) -> Iterator[Word]:
    """Join spaced-out letters. Digits alone are left apart, since they may be a table's cells."""
    run: list[Word] = []
    for word in words:
        if run and word.is_parted and max(len(word.text), len(run[-1].text)) <= 2:
            last = run[-1].box
            if 0 < word.box.left - last.right < 1.2 * last.height and last.is_level_with(word.box):
                run.append(word)
                continue
        yield from _joined(run) if len(run) > 3 else run
        run = [word]
    yield from _joined(run) if len(run) > 3 else run


def _joined(run: list[Word]) -> list[Word]:
    gaps = [after.box.left - before.box.right for before, after in pairwise(run)]
    spacing, height = median(gaps), run[0].box.height
    if spacing > 0.6 * height or not _SPACED_OUT.search(" ".join(word.text for word in run)):
        return run
    words = run[:1]
    for word, gap in zip(run[1:], gaps, strict=True):
        if gap < spacing + 0.17 * height:
            words[-1].text += word.text
        else:
            words.append(word)
            word.has_space, word.box = True, word.box._replace(left=word.box.left - 2 * spacing)
        words[-1].box = words[-1].box.joined(word.box)
    return words


def _with_blanks_filled(words: list[Word]) -> list[Word]:
    """Put the words that were typed onto a run of underscores in its place."""
    if not (blanks := [word for word in words if "___" in word.text]):
        return words
    others = sorted((w for w in words if "___" not in w.text), key=lambda word: word.box.bottom)
    bottoms = [word.box.bottom for word in others]
    for blank in blanks:
        box = blank.box
        start, end = (bisect(bottoms, box.bottom + share * box.height) for share in (-0.2, 0.6))
        typed = [w for w in others[start:end] if box.left < w.box.middle[0] < box.right and w.text]
        if typed and len(parts := _BLANK.split(blank.text)) == 2:
            typed.sort(key=lambda word: word.box.left)
            blank.text = " ".join([parts[0], *(word.text for word in typed), parts[1]]).strip()
            for word in typed:
                word.text = ""
    return [word for word in words if word.text]


def _add_word(lines: list[Line], word: Word) -> None:
    """Add the next word to the last cell, as a new cell or as a new line."""
    new = Cell(word.text, word.box)
    cell = lines[-1][-1] if lines else new
    widest = _GAP_WITH_SPACE if word.has_space else _GAP_WITHOUT_SPACE
    gap = word.box.left - cell.box.right
    is_inline = gap < _GAP_WITH_SPACE * min(cell.box.height, word.box.height)
    is_level = cell.box.is_level_with(word.box)
    is_denominator = cell.raised is not None and word.box.is_twin_below(cell.raised)
    goes_on = is_denominator or (gap >= 0 and (is_inline or is_level))
    if not (lines and cell.box.is_beside(word.box)) or (word.is_broken and not goes_on):
        lines.append([new])
    elif -cell.box.overlap(word.box) >= widest * max(cell.box.height, word.box.height):
        lines[-1].append(new)
    else:
        cell.text, cell.box = f"{cell.text} {word.text}", cell.box.joined(word.box)
        cell.raised = None if is_level or word.box.bottom < cell.box.bottom else word.box


def line_beside(lines: list[Line], box: Box) -> Line | None:
    """Return the line that a picture or a field stands in: the nearest before it, or else after."""
    beside = (
        (cell.box.left < box.left, cell.box.overlap(box), at)
        for at, line in enumerate(lines)
        if box.bottom < line[0].box.middle[1] < box.top
        for cell in line
        if box.height < 3 * cell.box.height
    )
    return lines[nearest[-1]] if (nearest := max(beside, default=None)) else None


def in_rows(lines: list[Line]) -> list[Line]:
    """Join the lines of a row that were drawn apart, as in a table that is drawn by column.

    A row is joined if one of its lines is in a column of values. A paragraph beside it stays whole,
    and so does a wrapped description that the row's figures follow.
    """
    rows = [row for row in _at_one_height(lines) if len(row) > 1]
    row_of = {index: row for row in rows for index in row}
    blocks = _blocks(lines, row_of)
    values = {at for block in blocks if _are_values(block, lines, row_of) for at in block}
    prose = {at for block in blocks if _is_prose([lines[at] for at in block]) for at in block}
    moved = list(lines)
    for row in rows:
        if not (places := [place for place, index in enumerate(row) if index in values]):
            continue
        start, end = max(places[0] - 1, 0), max(places[-1], 1) + 1
        joined = [at for place, at in enumerate(row) if start <= place < end or at not in prose]
        for index in joined:
            moved[index] = []
        cells = (cell for index in joined for cell in lines[index])
        moved[min(joined)] = sorted(cells, key=lambda cell: cell.box.left)
    return list(filter(None, moved))


def is_figures(cells: Iterable[Cell]) -> bool:
    text = "".join(cell.text for cell in cells)
    return sum(map(str.isalpha, text)) <= 3 and any(map(str.isdecimal, text))


def _at_one_height(lines: list[Line]) -> list[list[int]]:
    """Return the indexes of the lines that stand side by side, from left to right."""
    rows: list[list[int]] = []
    for index in sorted(range(len(lines)), key=lambda at: lines[at][0].box.bottom):
        box = lines[index][0].box
        first = lines[rows[-1][0]][0].box if rows else box
        if not rows or box.bottom - first.bottom > 0.25 * min(box.height, first.height):
            rows.append([index])
        elif all(
            a.box.overlap(b.box) < 0 for at in rows[-1] for a in lines[at] for b in lines[index]
        ):
            rows[-1].append(index)
    return [sorted(row, key=lambda at: lines[at][0].box.left) for row in rows]


def _blocks(lines: list[Line], row_of: dict[int, list[int]]) -> list[list[int]]:
    """Return the runs of lines that were drawn one under another, and have others beside them."""
    blocks: list[list[int]] = []
    for index in sorted(row_of):
        if blocks and blocks[-1][-1] == index - 1 and _is_under(lines[index], lines[index - 1]):
            blocks[-1].append(index)
        else:
            blocks.append([index])
    return blocks


def _is_under(line: Line, above: Line) -> bool:
    is_lower = line[0].box.bottom < above[0].box.bottom
    return is_lower and any(a.box.overlap(b.box) > 0 for a in above for b in line)


def _is_prose(block: list[Line]) -> bool:
    words = sum(len(cell.text.split()) for line in block for cell in line)
    return len(block) > 1 and words >= _PROSE_WORDS * len(block)


def _are_values(block: list[int], lines: list[Line], row_of: dict[int, list[int]]) -> bool:
    """Return whether some lines mean nothing without the lines beside them."""
    first, own = block[0], [lines[at] for at in block]
    if len(block) == 1:
        above, box = lines[first - 1], own[0][0].box
        goes_on = _is_under(own[0], above) and above[0].box.bottom - box.bottom < 2 * box.height
        is_apart = max(row_of[first]) - min(row_of[first]) > _WRAPPED_LINES
        if is_figures(own[0]) and is_apart and (is_figures(above) or not goes_on):
            return True
    elif 2 * sum(map(is_figures, own)) > len(own) or (len(own) == 2 and is_figures(own[1])):
        return True
    labels = [row[place - 1] for at in block if (place := (row := row_of[at]).index(at))]
    if len(labels) < len(block) or _is_prose(own) or _is_prose([lines[at] for at in labels]):
        return False
    if all(lines[at][-1].text.endswith(":") for at in labels):
        return True
    # Order alone pairs labels with values unless a value is missing, or was drawn with its label.
    around = [lines[at] for at in (labels[0] - 1, labels[-1] + 1) if 0 <= at < len(lines)]
    is_begun = any(line[1:] and line[-1].box.overlap(own[0][0].box) > 0 for line in around)
    is_column = all(_is_under(lines[at + 1], lines[at]) for at in range(labels[0], labels[-1]))
    is_missing = labels[-1] - labels[0] >= len(block)
    is_list = is_column and _is_aligned(own) and _is_aligned([lines[at] for at in labels])
    return len(block) > 1 and is_list and (is_begun or is_missing)


def _is_aligned(block: list[Line]) -> bool:
    edges = [line[0].box.left for line in block], [line[-1].box.right for line in block]
    return any(max(each) - min(each) < 1 for each in edges)
