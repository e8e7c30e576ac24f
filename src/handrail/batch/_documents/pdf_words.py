"""Makes words and lines of the characters that PDFium finds on a page."""

from __future__ import annotations

import ctypes
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import chain, pairwise
from typing import Any

from handrail.batch._documents import bidi
from handrail.batch._documents.pdf_boxes import Box, Cell, Line
from handrail.batch._documents.pdf_lines import Word, lines_of

THICKEST_STROKE = 4  # This is in points, like every length here.
_LINE_END_HYPHENS = {0x02: "-", 0xFFFE: "-"}
_LINE = re.compile(r"[^\n\x02\ufffe]+[\x02\ufffe]?|[\x02\ufffe]")
_WORD = re.compile(r"\S+")
# A digit may be raised after any of these. One or two letters are a unit or a symbol, as in m².
_BEFORE_DIGIT = re.compile(r"(?:[\d.,;:%)”’]|(?<=[^\W\d]{2})[^\W\d])(?=\d)")
_ALEF_LAM = re.compile("[\u0622\u0623\u0625\u0627]\u0644")
_REACH = 24  # A stroke's first and last letters are looked for in a span of this width.
_TALLEST_PATCH, _ROW = 40, 10
_SPACE = 0.17  # A gap of this share of a line's height is a space.
_SKEW = 0.15  # Text that is further from level than this share of a quarter turn is slanted.
_UNNAMED = re.compile("[\x01-\x08\x0e-\x1b\ue000-\uf8ff\ufffd]{3}")


def read_directions(raw: Any, page: Any, drawn: list[Any]) -> list[Direction]:
    """Return a page's text for each direction in which it runs, starting with the most used.

    `raw` is PDFium's C interface, and `drawn` has the page's objects in the order of drawing.
    """
    shown = Direction(raw, page, drawn, page.get_rotation() // 90)
    found = [
        shown if turns == shown.turns else Direction(raw, page, drawn, turns)
        for turns, _ in shown.characters_by_turns.most_common()
    ]
    return found or [shown]


class Direction:
    """The text of a page that is level after `turns` quarter turns, or slanted if that is `None`.

    PDFium orders text as it is shown, so the page is turned for each direction.
    """

    def __init__(self, raw: Any, page: Any, drawn: list[Any], turns: int | None) -> None:
        page.set_rotation(90 * (turns or 0))
        self._raw, self._page, self._drawn, self._text = raw, page, drawn, page.get_textpage()
        self._rectangle, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._box = lru_cache(2)(self._find_box)
        self.turns, self.is_garbled = turns, False
        self.characters_by_turns = Counter[int | None]()
        self._patches = list(self._find_patches())
        self.lines = self._read_lines()

    def upright(self, box: Box) -> Box:
        for _ in range(self.turns or 0):
            box = Box(box.bottom, -box.right, box.top, -box.left)
        return box

    def _read_lines(self) -> list[Line]:
        """Return PDFium's lines, in its order, each split into cells at its wide gaps."""
        if covered := list(self._painted_over(text := self._characters())):
            self._lift(covered)
            covered = list(self._painted_over(text := self._characters()))
        raw, handle = self._raw, self._text.raw
        if self.turns is None:  # A slanted letter's box says little, so each line stands alone.
            plain = (" ".join(_repaired(each).split()) for each in _LINE.findall(text))
            places = (Box(0, -99 * at, 1, 1 - 99 * at) for at in range(len(text)))
            return [[Cell(*each)] for each in zip(filter(None, plain), places, strict=False)]
        # PDFium adds a space at each gap. Where a page has spaces of its own, those separate cells.
        spaces = (match.start() for match in re.finditer(" ", text))
        added = {at for at in spaces if raw.FPDFText_IsGenerated(handle, at) == 1}
        has_own_spaces = text.count(" ") - len(added) > len(added) / 9
        struck = {*self._struck(text), *covered}
        shown, words = self._in_letter_order(text, struck), []
        for line in _LINE.finditer(text):
            found = list(_WORD.finditer(text, *line.span()))
            self.is_garbled |= any(map(self._is_unnamed, found))
            is_mixed = bidi.RIGHT_TO_LEFT.search(line[0])
            cells = self._by_position(line, shown) if is_mixed else self._in_order(found, shown)
            for at, (start, cell) in enumerate(cells):
                joined = cell.text.replace("~~~~", "") if struck else cell.text
                is_added = start - 1 in added
                has_space = (at > 0 or text[start - 1] == " ") and not (is_added and has_own_spaces)
                words.append(Word(_repaired(joined), cell.box, not at, has_space, is_added))
        lines = lines_of(words)
        if bidi.RIGHT_TO_LEFT.search(text):
            _put_in_reading_order(lines, bidi.is_mostly_right_to_left(text))
        for cell in chain.from_iterable(lines) if struck else []:
            cell.text = re.sub("~~( ?)~~", r"\1", cell.text)
        return lines

    def _in_letter_order(self, text: str, struck: set[int]) -> list[str]:
        """Return what each character is shown as, with Hebrew and Arabic in their order."""
        shown = list(text)
        for at in struck:
            shown[at] = f"~~{text[at]}~~"
        for pair in _ALEF_LAM.finditer(text):  # PDFium reverses the two letters of this ligature.
            at = pair.start()
            if self._box(at) == self._box(at + 1) != self._box(at + 2):
                shown[at], shown[at + 1] = shown[at + 1], shown[at]
        for run in bidi.RIGHT_TO_LEFT.finditer(text):
            # PDFium leaves the letters in the order in which they stand if each is drawn alone.
            if self._box(run.start()).right < self._box(run.end() - 1).middle[0]:
                shown[run.start() : run.end()] = reversed(shown[run.start() : run.end()])
        return shown

    def _is_unnamed(self, word: re.Match[str]) -> bool:
        has_error, handle = self._raw.FPDFText_HasUnicodeMapError, self._text.raw
        return len(word[0]) > 2 and (
            has_error(handle, word.start()) == 1 == has_error(handle, word.end() - 1)
            or bool(_UNNAMED.search(word[0]))
        )

    def _in_order(self, words: list[re.Match[str]], shown: list[str]) -> Iterator[tuple[int, Cell]]:
        """Yield each word with its index."""
        for start, end in chain.from_iterable(map(self._parts, words)):
            box = self._box(start).joined(self._box(end - 1))
            yield start, Cell("".join(shown[start:end]), box)

    def _by_position(self, line: re.Match[str], shown: list[str]) -> Iterator[tuple[int, Cell]]:
        """Yield a line's words from left to right. PDFium shuffles those near Hebrew or Arabic."""
        tokens = bidi.TOKEN.finditer(line.string, *line.span())
        spans = chain.from_iterable(map(self._parts, tokens))
        placed = [(self._around(range(start, end)), start, end) for start, end in spans]
        words: list[tuple[int, Cell]] = []
        before = ""
        for box, start, end in sorted(placed, key=lambda each: each[0].middle[0]):
            text, token = "".join(shown[start:end]), line.string[start:end]
            is_split = bidi.TOKEN.fullmatch(before + token)  # Only a space splits a token.
            last = words[-1][1] if words else Cell("", box)
            if is_split or box.left - last.box.right > _SPACE * max(box.height, last.box.height):
                words.append((start, Cell(text, box)))
            else:
                last.text, last.box = last.text + text, last.box.joined(box)
            before = token
        yield from words

    def _characters(self) -> str:
        """Return the characters, with a line break for each that runs in another direction.

        PDFium may break a line between letters that touch, as at a ligature or in turned text.
        Such a break is given as NULs.
        """

        def line_break(found: re.Match[str]) -> str:
            before, after = self._box(found.start() - 1), self._box(found.end())
            is_step = found.string[found.end()].isdecimal() and not before.is_like(after)
            if is_step or not before.runs_into(after):
                return found[0]
            return "  " if found.string[found.start() - 1] == " " else "\0\0"

        def if_in_direction(word: re.Match[str]) -> str:
            self.characters_by_turns[turns := self._turns_of(word.start())] += len(word[0])
            return word[0] if turns == self.turns else "\n" * len(word[0])

        raw, handle = self._raw, self._text.raw
        self.characters_by_turns.clear()
        codes = (raw.FPDFText_GetUnicode(handle, at) for at in range(self._text.count_chars()))
        text = "".join(chr(code if 0 < code < 0x110000 else 0xFFFD) for code in codes)
        return re.sub(r"(?<=.)\r\n(?=\S)", line_break, _WORD.sub(if_in_direction, text))

    def _turns_of(self, index: int) -> int | None:
        self._raw.FPDFText_GetMatrix(self._text.raw, index, matrix := self._matrix)
        turns = math.atan2(matrix.b, matrix.a) * 2 / math.pi
        if turns and self._raw.FPDFText_GetFontSize(self._text.raw, index) < 0:
            turns += 2
        return round(turns) % 4 if abs(turns - round(turns)) < _SKEW else None

    def _parts(self, word: re.Match[str]) -> Iterator[tuple[int, int]]:
        """Return a word's span, split where digits change their height, as raised cents do."""
        before = _BEFORE_DIGIT.finditer(word.string, *word.span())
        steps = (each.end() for each in before if self._is_step(each))
        return pairwise([word.start(), *steps, word.end()])

    def _is_step(self, pair: re.Match[str]) -> bool:
        before, after = self._box(pair.start()), self._box(pair.end())
        is_digit = pair[0].isdecimal()
        narrowing = before.right - before.left - (after.right - after.left)
        if before[1::2] == after[1::2] and (abs(narrowing) < 0.01 or not is_digit):
            return False  # Most pairs are of one font and line, and need no closer look.
        if is_digit and not before.is_level_with(after):
            return True
        # In some fonts a box follows the ink, so only the baseline and the size are certain.
        if not before.is_like(after):
            (low, large), (high, small) = map(self._baseline_and_size, pair.span())
            if high - low > 0.2 * large or (is_digit and small < 0.8 * large):
                return True
        # A font's own superscripts are narrower, and only their ink is raised.
        if not is_digit or abs(narrowing) < 0.1 * after.height or not pair[0].isascii():
            return False
        inks = (self.upright(Box(*self._text.get_charbox(at))) for at in pair.span())
        low, high = sorted(ink.bottom - after.bottom for ink in inks)
        return high > 0.37 * after.height and high - low > 0.2 * after.height

    def _baseline_and_size(self, index: int) -> tuple[float, float]:
        raw, handle, x, y = self._raw, self._text.raw, ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        raw.FPDFText_GetMatrix(handle, index, matrix := self._matrix)
        size = abs(raw.FPDFText_GetFontSize(handle, index)) * math.hypot(matrix.c, matrix.d)
        return self.upright(Box(x.value, y.value, x.value, y.value)).bottom, size

    def _find_patches(self) -> Iterator[tuple[Box, set[int]]]:
        """Yield each patch of paint between two texts in one place, with the objects under it."""
        raw, rows = self._raw, defaultdict[int, list[tuple[int, Box]]](list)
        paths = [at for at, each in enumerate(self._drawn) if each.type == raw.FPDF_PAGEOBJ_PATH]
        for at, each in enumerate(self._drawn) if paths else ():
            if each.type == raw.FPDF_PAGEOBJ_TEXT:
                box = self.upright(bounds_of(each))
                rows[int(box.middle[1] // _ROW)].append((at, box))
        for index in paths if rows else ():
            patch = self.upright(drawn := bounds_of(self._drawn[index]))
            if not THICKEST_STROKE < patch.height < _TALLEST_PATCH:
                continue
            near = range(int(patch.bottom // _ROW), int(patch.top // _ROW) + 1)
            texts = [each for row in near for each in rows[row] if each[1].lies_on(patch)]
            old, new = [e for e in texts if e[0] < index], [e for e in texts if e[0] > index]
            is_retyped = any(a.lies_on(b) for _, a in old for _, b in new)
            if is_retyped and _is_opaque_box(raw, self._drawn[index]):
                yield drawn, {ctypes.addressof(self._drawn[at].raw.contents) for at, _ in old}

    def _painted_over(self, text: str) -> Iterator[int]:
        """Yield the index of each character of the words that were painted over and retyped."""
        raw, handle = self._raw, self._text.raw
        for drawn, earlier in self._patches:
            patch, reach = self.upright(drawn), (drawn.right - drawn.left, drawn.height)
            if (near := self._text.get_index(*drawn.middle, *reach)) is None:
                continue
            line, old = _line_around(text, near, near), []
            for at in line:
                owner = raw.FPDFText_GetTextObject(handle, at)
                old.append(
                    text[at] if owner and ctypes.addressof(owner.contents) in earlier else " "
                )
            for word in _WORD.finditer("".join(old)):
                if all(patch.covers(self._box(at)) for at in line[slice(*word.span())]):
                    yield from line[slice(*word.span())]

    def _lift(self, indexes: list[int]) -> None:
        """Move some characters up a little, since PDFium drops a letter drawn over an equal one."""
        step = 0.15 * self._box(indexes[0]).height * 1j ** (1 + (self.turns or 0))
        owners = (self._raw.FPDFText_GetTextObject(self._text.raw, at) for at in indexes)
        for owner in {ctypes.addressof(each.contents): each for each in owners}.values():
            self._raw.FPDFPageObj_Transform(owner, 1, 0, 0, 1, step.real, step.imag)
        self._text = self._page.get_textpage()
        self._box.cache_clear()

    def _strokes(self) -> Iterator[Box]:
        """Yield the page's paths, and the lines of its StrikeOut annotations."""
        raw, quad = self._raw, self._raw.FS_QUADPOINTSF()
        yield from (bounds_of(each) for each in self._drawn if each.type == raw.FPDF_PAGEOBJ_PATH)
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            each = raw.FPDFPage_GetAnnot(self._page, index)
            if raw.FPDFAnnot_GetSubtype(each) == raw.FPDF_ANNOT_STRIKEOUT:
                for at in range(raw.FPDFAnnot_CountAttachmentPoints(each)):
                    raw.FPDFAnnot_GetAttachmentPoints(each, at, quad)
                    xs, ys = (quad.x1, quad.x2, quad.x3), (quad.y1, quad.y2, quad.y3)
                    x, y = Box(min(xs), min(ys), max(xs), max(ys)).middle
                    across, down = Box(min(xs), y, max(xs), y), Box(x, min(ys), x, max(ys))
                    yield down if self.turns in (1, 3) else across
            raw.FPDFPage_CloseAnnot(each)

    def _struck(self, text: str) -> Iterator[int]:
        """Yield the index of each character that is struck out.

        The line runs through the middle of the letters, and starts and ends with them or a space.
        """
        for drawn in self._strokes():
            stroke, x, y = self.upright(drawn), *drawn.middle
            if stroke.height >= min(THICKEST_STROKE, (stroke.right - stroke.left) / 2):
                continue
            ends = [(x, drawn.bottom, 2, _REACH), (x, drawn.top, 2, _REACH)]
            if self.turns in (0, 2):
                ends = [(drawn.left, y, _REACH, 2), (drawn.right, y, _REACH, 2)]
            near = [self._text.get_index(*each) for each in ends]
            if None in near or not any(stroke.crosses(self._box(at)) for at in near):
                continue
            line = _line_around(text, min(near), max(near))
            under = [at for at in line if stroke.strikes(self._box(at))]
            if under and stroke.ends_with(self._around(under)):
                yield from (at for at in under if text[at].strip())

    def _around(self, indexes: Iterable[int]) -> Box:
        """Return the box of some characters, at the height of the tallest, which is no accent."""
        return reduce(Box.joined, sorted(map(self._box, indexes), key=lambda box: -box.height))

    def _find_box(self, index: int) -> Box:
        self._raw.FPDFText_GetLooseCharBox(self._text.raw, index, found := self._rectangle)
        return self.upright(Box(found.left, found.bottom, found.right, found.top))


def bounds_of(drawn: Any) -> Box:
    """Return where an object is on its page, through the forms that it is nested in."""
    bounds = drawn.get_bounds()
    while drawn := drawn.container:
        bounds = drawn.get_matrix().on_rect(*bounds)
    return Box(*bounds)


def _repaired(word: str) -> str:
    """Join PDFium's surrogate pairs, and restore the hyphen that it marks at the end of a line."""
    word = word.replace("\0", "")
    if word.isascii() and "\x02" not in word:
        return word
    units = word.translate(_LINE_END_HYPHENS).encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")


def _line_around(text: str, first: int, last: int) -> range:
    end = text.find("\n", last)
    return range(text.rfind("\n", 0, first) + 1, end if end > 0 else len(text))


def _is_opaque_box(raw: Any, path: Any) -> bool:
    fill, stroke = ctypes.c_int(), ctypes.c_int()
    raw.FPDFPath_GetDrawMode(path, fill, stroke)
    if not fill.value or raw.FPDFPath_CountSegments(path) not in (4, 5):
        return False
    while path and not raw.FPDFPageObj_HasTransparency(path):
        path = path.container
    return not path


def _put_in_reading_order(lines: list[Line], from_right: bool) -> None:
    """Reorder the lines that have Hebrew or Arabic. `from_right` is the page's direction."""
    for line in lines:
        if bidi.starts_at_right("\t".join(cell.text for cell in line), from_right):
            line.reverse()
        for cell in line:
            is_reversed = bidi.starts_at_right(cell.text, from_right)
            cell.text = bidi.in_reading_order(cell.text, is_reversed)
