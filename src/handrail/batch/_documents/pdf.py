"""Reads a PDF with PDFium, and tells which of its pages have content that is not text."""

from __future__ import annotations

import ctypes
import io
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents.damage import has_corrupt_stream, has_lost_objects
from handrail.batch._documents.document import BY_SIGHT, PAGE_BREAK, File, Pieces, not_read, picture
from handrail.batch._documents.pdf_layout import (
    RIGHT_TO_LEFT,
    Box,
    Cell,
    Line,
    add_word,
    cell_before,
    page_text,
)

_SCAN = f"a picture with little or no text, as with a scan; {BY_SIGHT}"
_GARBLED = f"its font does not say which letters it draws; {BY_SIGHT}"
# A stamp, a header or a page's number that was added to a scan has no more than this.
_STAMP_LINES, _STAMP_CHARACTERS = 3, 200
_OUTLINES = 200  # A page with no text and more path segments than this has drawn its letters.
_LINE_END_HYPHENS = {0x02: "-", 0xFFFE: "-"}
_WORD = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?|[\n\x02\ufffe]")
_DIGIT_PAIR = re.compile(r"\d(?=\d)")
_RIGHT_TO_LEFT = re.compile(RIGHT_TO_LEFT + "{2,}")
_THICKEST_STROKE = 4  # This is in points, like every length here.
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
        shown = list(text)
        for first, last in set(self._struck()):
            shown[first], shown[last] = f"~~{text[first]}", f"{text[last]}~~"
        for run in _RIGHT_TO_LEFT.finditer(text):
            # PDFium leaves the letters in the order in which they stand if each is drawn alone.
            if self._box(run.start()).right < self._box(run.end() - 1).left:
                shown[run.start() : run.end()] = reversed(shown[run.start() : run.end()])
        is_broken = False
        for word in _WORD.finditer(text):
            start, last = word.start(), word.end() - 1
            if word[0] != "\n":
                self._is_garbled |= last - start > 1 and (
                    all(raw.FPDFText_HasUnicodeMapError(handle, at) == 1 for at in (start, last))
                    or bool(_UNNAMED.search(word[0]))
                )
                for first, end in self._parts(word):
                    is_mixed = _RIGHT_TO_LEFT.search(text, first, end)
                    edges = range(first, end) if is_mixed else (first, end - 1)
                    box = reduce(Box.joined, map(self._box, edges))
                    cell = Cell(_repaired("".join(shown[first:end]).replace("\0", "")), box)
                    add_word(
                        lines, cell, is_broken, has_space=not is_broken and start - 1 not in added
                    )
            is_broken = text[last] in "\n\x02\ufffe"
        return lines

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
        pairs = (pair.end() for pair in _DIGIT_PAIR.finditer(word.string, *word.span()))
        steps = (at for at in pairs if not self._box(at - 1).is_level_with(self._box(at)))
        return pairwise([word.start(), *steps, word.end()])

    def _struck(self) -> Iterator[tuple[int, int]]:
        """Yield the first and the last character under each line that strikes out some text.

        Such a line runs through the middle of the letters, and starts and ends with them.
        """
        for drawn in self._paths:
            stroke, x, y = self._upright(drawn), *drawn.middle
            if not stroke.height < _THICKEST_STROKE < stroke.right - stroke.left:
                continue
            ends = [(x, drawn.bottom), (x, drawn.top)]
            ends = ends if self._turns % 2 else [(drawn.left, y), (drawn.right, y)]
            inside = [(a + _towards(a, x), b + _towards(b, y)) for a, b in ends]
            found = [self._text.get_index(*each, 2, 2 * _THICKEST_STROKE) for each in inside]
            if None not in found and (first := min(found)) < (last := max(found)):
                boxes = self._box(first), self._box(last)
                if all(map(stroke.crosses, boxes)) and stroke.ends_with(boxes[0].joined(boxes[1])):
                    yield first, last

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


def _towards(start: float, goal: float) -> float:
    """Return a step of at most two points."""
    return max(-2, min(goal - start, 2))


def _repaired(word: str) -> str:
    """Join PDFium's surrogate pairs, and restore the hyphen that it marks at the end of a line."""
    if word.isascii() and word[-1] != "\x02":
        return word
    units = word.translate(_LINE_END_HYPHENS).encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16."""
    size = function(*arguments, None, 0)
    function(*arguments, buffer := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(buffer).decode("utf-16-le", "replace").replace("\0", "")
