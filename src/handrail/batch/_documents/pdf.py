"""Reads a PDF with PDFium, and tells which of its pages have content that is not text."""

from __future__ import annotations

import ctypes
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import chain, pairwise
from typing import Any

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents import bidi
from handrail.batch._documents.damage import has_corrupt_stream, has_lost_objects
from handrail.batch._documents.document import BY_SIGHT, PAGE_BREAK, File, Pieces, not_read, picture
from handrail.batch._documents.pdf_layout import (
    Box,
    Cell,
    Line,
    add_word,
    cell_before,
    page_text,
    put_in_reading_order,
)

_SCAN = f"a picture with little or no text, as with a scan; {BY_SIGHT}"
_GARBLED = f"its font does not say which letters it draws; {BY_SIGHT}"
# A stamp, a header or a page's number that was added to a scan has no more than this.
_STAMP_LINES, _STAMP_CHARACTERS = 3, 200
_OUTLINES = 200  # A page with no text and more path segments than this has drawn its letters.
_LINE_END_HYPHENS = {0x02: "-", 0xFFFE: "-"}
_LINE = re.compile(r"[^\n\x02\ufffe]+[\x02\ufffe]?|[\x02\ufffe]")
_WORD = re.compile(r"\S+")
_DIGIT_PAIR = re.compile(r"\d(?=\d)")
_THICKEST_STROKE = 4  # This is in points, like every length here.
_REACH = 24  # A stroke's first and last letters are looked for in a span of this width.
_SPACE = 0.17  # A gap of this share of a line's height is a space.
_UNNAMED = re.compile("[\x01-\x08\x0e-\x1b\ue000-\uf8ff\ufffd]{3}")


def read_pdf(file: File) -> Pieces:
    pdfium = import_extra("pypdfium2", "pdf")
    try:
        pdf = pdfium.PdfDocument(file.data)
    except pdfium.PdfiumError as error:
        if error.err_code != pdfium.raw.FPDF_ERR_PASSWORD:
            raise
        yield Fault((), "syntax", "the PDF needs a password")
        return
    with closing(pdf):
        if pdf.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL:
            yield Fault((), "type", "the PDF is an XFA form; print it to a plain PDF")
            return
        if _is_damaged(pdfium.raw, pdf, file.data):
            yield Fault((), "syntax", "the PDF is cut off or damaged, so text may be missing")
        pdf.init_forms()
        texts: list[str] = []
        unread: dict[str | None, list[int]] = {}
        for number in range(1, len(pdf) + 1):
            with closing(pdf[number - 1]) as opened:
                page = _Page(pdfium.raw, opened)
                unread.setdefault(page.why_unread(), []).append(number)
                texts.append("\n".join([page.text(), *page.annotations(pdf.formenv)]))
        yield f"\n{PAGE_BREAK}\n".join(texts)
        yield from (not_read("page", numbers, why) for why, numbers in unread.items() if why)
        for attached in map(pdf.get_attachment, range(pdf.count_attachments())):
            yield File(attached.get_name(), bytes(attached.get_data()))


def _is_damaged(raw: Any, pdf: Any, data: bytes) -> bool:
    if has_lost_objects(data, raw.FPDF_DocumentHasValidCrossReferenceTable(pdf)):
        return True
    if raw.FPDF_GetSecurityHandlerRevision(pdf) != -1:
        pdf.save(decrypted := io.BytesIO(), flags=raw.FPDF_REMOVE_SECURITY)
        data = decrypted.getvalue()
    return has_corrupt_stream(data)


class _Page:
    """One page. `raw` is PDFium's C interface."""

    def __init__(self, raw: Any, page: Any) -> None:
        self._raw, self._page, self._text = raw, page, page.get_textpage()
        self._turns, self._rectangle = page.get_rotation() // 90, raw.FS_RECTF()
        self._is_garbled = False
        self._box = lru_cache(2)(self._find_box)
        drawn = list(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]))
        paths = [each for each in drawn if each.type == raw.FPDF_PAGEOBJ_PATH]
        self._pictures = [_bounds(each) for each in drawn if each.type == raw.FPDF_PAGEOBJ_IMAGE]
        self._paths = list(map(_bounds, paths))
        self._segments = sum(map(raw.FPDFPath_CountSegments, paths))
        self.lines = self._read_lines()

    def text(self) -> str:
        """Return the text, with a mark for a picture after the words beside it, or at the end."""
        lines, has_others = [[replace(cell) for cell in line] for line in self.lines], False
        for box in map(self._upright, self._pictures):
            if min(box.height, box.right - box.left) < _THICKEST_STROKE:
                continue  # It is a rule.
            if not (cell := cell_before(lines, box)):
                has_others = True
            elif not cell.text.endswith(picture()):
                cell.text += f" {picture()}"
        return "\n".join(filter(None, [page_text(lines), picture() * has_others]))

    def why_unread(self) -> str | None:
        """Return why the page's text is not all that it shows, or `None`."""
        if self._is_garbled:
            return _GARBLED
        (width, height), pictures = self._page.get_size(), self._pictures
        cells = [cell for line in self.lines for cell in line]
        characters = sum(len(cell.text) for cell in cells)
        if characters > 5 * _STAMP_CHARACTERS:
            return None
        covered = sum((box.right - box.left) * (box.top - box.bottom) for box in pictures)
        share, boxes = covered / (width * height), list(map(self._upright, pictures))
        over = sum(any(box.holds(line[0].box) for box in boxes) for line in self.lines)
        is_stamp = len(self.lines) <= _STAMP_LINES and characters <= _STAMP_CHARACTERS
        if (share > 0.5 and over <= _STAMP_LINES) or (share > 0.1 and is_stamp):
            return _SCAN
        if cells:
            return None
        return _SCAN if share > 0.01 or self._segments > _OUTLINES else None

    def annotations(self, form: Any) -> Iterator[str]:
        """Yield what was filled in on the page's form or typed on it, which lies apart."""
        raw = self._raw
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            each = raw.FPDFPage_GetAnnot(self._page, index)
            name, value = (_string(raw.FPDFAnnot_GetStringValue, each, key) for key in (b"T", b"V"))
            kind = raw.FPDFAnnot_GetSubtype(each)
            if form and kind == raw.FPDF_ANNOT_WIDGET:
                name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, each)
                name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, each)
                value = _string(raw.FPDFAnnot_GetFormFieldValue, form, each)
                if _string(raw.FPDFAnnot_GetStringValue, each, b"AS") == "Off":
                    value = ""  # All the buttons of a group have the value of the chosen one.
            elif not value and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
                name, value = "Note", _string(raw.FPDFAnnot_GetStringValue, each, b"Contents")
                if not value.strip() and kind in (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_INK):
                    value = picture()
            raw.FPDFPage_CloseAnnot(each)
            if value.strip() and value != "Off":
                yield f"{name}: " + "\n".join(value.splitlines())

    def _read_lines(self) -> list[Line]:
        """Return PDFium's lines, in its order, each split into cells at its wide gaps."""
        raw, handle, text = self._raw, self._text.raw, self._characters()
        lines: list[Line] = []
        # PDFium adds a space at each gap. Where a page has spaces of its own, those separate cells.
        spaces = (match.start() for match in re.finditer(" ", text))
        added = {at for at in spaces if raw.FPDFText_IsGenerated(handle, at) == 1}
        added = added if text.count(" ") - len(added) > len(added) / 9 else set()
        struck = set(self._struck(text))
        shown = list(text)
        for at in struck:
            shown[at] = f"~~{text[at]}~~"
        for run in (runs := list(bidi.RIGHT_TO_LEFT.finditer(text))):
            # PDFium leaves the letters in the order in which they stand if each is drawn alone.
            if self._box(run.start()).right < self._box(run.end() - 1).middle[0]:
                shown[run.start() : run.end()] = reversed(shown[run.start() : run.end()])
        for line in _LINE.finditer(text):
            found = list(_WORD.finditer(text, *line.span()))
            self._is_garbled |= any(map(self._is_unnamed, found))
            is_mixed = runs and bidi.RIGHT_TO_LEFT.search(line[0])
            words = self._by_position(line, shown) if is_mixed else self._in_order(found, shown)
            for at, (start, word) in enumerate(words):
                joined = word.text.replace("~~~~", "") if struck else word.text
                word.text = _repaired(joined.replace("\0", ""))
                has_space = (at > 0 or text[start - 1] == " ") and start - 1 not in added
                add_word(lines, word, not at, has_space)
        if runs:
            put_in_reading_order(lines, bidi.is_mostly_right_to_left(text))
        for cell in chain.from_iterable(lines) if struck else []:
            cell.text = re.sub("~~( ?)~~", r"\1", cell.text)
        return lines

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
        """Return the page's characters, with NULs for each line break that is none.

        PDFium may break a line before a ligature, although it touches the letter before it.
        """

        def line_break(found: re.Match[str]) -> str:
            before, after = self._box(found.start() - 1), self._box(found.end())
            if not before.runs_into(after):
                return found[0]
            return "  " if found.string[found.start() - 1] == " " else "\0\0"

        raw, handle = self._raw, self._text.raw
        codes = (raw.FPDFText_GetUnicode(handle, at) for at in range(self._text.count_chars()))
        text = "".join(chr(code if 0 < code < 0x110000 else 0xFFFD) for code in codes)
        return re.sub(r"(?<=.)\r\n(?=[^\W\d])", line_break, text)

    def _parts(self, word: re.Match[str]) -> Iterator[tuple[int, int]]:
        """Return a word's span, split where digits change their height, as raised cents do."""
        pairs = _DIGIT_PAIR.finditer(word.string, *word.span())
        steps = (pair.end() for pair in pairs if self._is_step(pair))
        return pairwise([word.start(), *steps, word.end()])

    def _is_step(self, pair: re.Match[str]) -> bool:
        before, after = self._box(pair.start()), self._box(pair.end())
        if not before.is_level_with(after):
            return True
        # A font's own superscripts are narrower, and only their ink is raised.
        narrowing = before.right - before.left - (after.right - after.left)
        if abs(narrowing) < 0.1 * after.height or not pair[0].isascii():
            return False
        inks = (self._upright(Box(*self._text.get_charbox(at))) for at in pair.span())
        low, high = sorted(ink.bottom - after.bottom for ink in inks)
        return high > 0.37 * after.height and high - low > 0.2 * after.height

    def _strokes(self) -> Iterator[Box]:
        """Yield the page's paths, and the lines of its StrikeOut annotations."""
        yield from self._paths
        raw, quad = self._raw, self._raw.FS_QUADPOINTSF()
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            each = raw.FPDFPage_GetAnnot(self._page, index)
            if raw.FPDFAnnot_GetSubtype(each) == raw.FPDF_ANNOT_STRIKEOUT:
                for at in range(raw.FPDFAnnot_CountAttachmentPoints(each)):
                    raw.FPDFAnnot_GetAttachmentPoints(each, at, quad)
                    xs, ys = (quad.x1, quad.x2, quad.x3), (quad.y1, quad.y2, quad.y3)
                    x, y = Box(min(xs), min(ys), max(xs), max(ys)).middle
                    across, down = Box(min(xs), y, max(xs), y), Box(x, min(ys), x, max(ys))
                    yield down if self._turns % 2 else across
            raw.FPDFPage_CloseAnnot(each)

    def _struck(self, text: str) -> Iterator[int]:
        """Yield the index of each character that is struck out.

        The line runs through the middle of the letters, and starts and ends with them or a space.
        """
        for drawn in self._strokes():
            stroke, x, y = self._upright(drawn), *drawn.middle
            if stroke.height >= min(_THICKEST_STROKE, (stroke.right - stroke.left) / 2):
                continue
            ends = [(x, drawn.bottom, 2, _REACH), (x, drawn.top, 2, _REACH)]
            if not self._turns % 2:
                ends = [(drawn.left, y, _REACH, 2), (drawn.right, y, _REACH, 2)]
            near = [self._text.get_index(*each) for each in ends]
            if None in near or not any(stroke.crosses(self._box(at)) for at in near):
                continue
            start, end = text.rfind("\n", 0, min(near)) + 1, text.find("\n", max(near))
            line = range(start, end if end > 0 else len(text))
            under = [at for at in line if stroke.strikes(self._box(at))]
            if under and stroke.ends_with(self._around(under)):
                yield from (at for at in under if text[at].strip())

    def _around(self, indexes: Iterable[int]) -> Box:
        """Return the box of some characters, at the height of the tallest, which is no accent."""
        return reduce(Box.joined, sorted(map(self._box, indexes), key=lambda box: -box.height))

    def _find_box(self, index: int) -> Box:
        self._raw.FPDFText_GetLooseCharBox(self._text.raw, index, found := self._rectangle)
        return self._upright(Box(found.left, found.bottom, found.right, found.top))

    def _upright(self, box: Box) -> Box:
        for _ in range(self._turns):
            box = Box(box.bottom, -box.right, box.top, -box.left)
        return box


def _bounds(drawn: Any) -> Box:
    """Return where an object is on its page, through the forms that it is nested in."""
    bounds = drawn.get_bounds()
    while drawn := drawn.container:
        bounds = drawn.get_matrix().on_rect(*bounds)
    return Box(*bounds)


def _repaired(word: str) -> str:
    """Join PDFium's surrogate pairs, and restore the hyphen that it marks at the end of a line."""
    if word.isascii() and "\x02" not in word:
        return word
    units = word.translate(_LINE_END_HYPHENS).encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16."""
    size = function(*arguments, None, 0)
    function(*arguments, buffer := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(buffer).decode("utf-16-le", "replace").replace("\0", "")
