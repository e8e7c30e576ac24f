"""Joins the words of a PDF's page into cells and lines."""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from handrail.batch._documents.pdf_boxes import Box, Cell, Line

# A gap separates two cells if it is wider than this share of the line's height.
_GAP_WITH_SPACE, _GAP_WITHOUT_SPACE = 0.8, 0.3
_BLANK = re.compile("_{3,}")
_SPACED_NUMBER = re.compile(r"(?<!\S)\w [-.,] \d \d(?!\S)")
_WORD_LETTERS = 5  # The cells of a rota or a grade sheet have fewer different letters than this.
_SIGNS = tuple("$€£¥₹")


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


def lines_of(words: list[Word]) -> list[Line]:
    lines: list[Line] = []
    for word in _with_blanks_filled(list(_with_letters_joined(_drawn_once(words)))):
        _add_word(lines, word)
    return list(map(_with_signs_joined, lines))


def _with_signs_joined(line: Line) -> Line:
    """Join a currency's sign at the left edge of a cell, as in accounts, to the amount after it."""
    if line[-1].text.endswith(_SIGNS) or not any(cell.text in _SIGNS for cell in line):
        return line
    for cell, after in pairwise(line):
        rest, _, sign = cell.text.rpartition(" ")
        if sign in _SIGNS and not any(map(str.isalpha, after.text)):
            cell.text, after.text = rest, sign + after.text
    return [cell for cell in line if cell.text]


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
    text = " ".join(word.text for word in run)
    is_spelt = len(set(filter(str.isalpha, text))) >= _WORD_LETTERS or _SPACED_NUMBER.search(text)
    # Kerning may close a few gaps, but "as a L3 by" and "A B 12" are words.
    has_words = 5 * sum(len(word.text) > 1 for word in run) > len(run) or re.search(r"\d\d", text)
    if spacing > 0.6 * height or not is_spelt or has_words:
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
