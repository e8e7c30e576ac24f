"""Reads a PDF with PDFium, and tells which of its pages have content that is not text."""

from __future__ import annotations

import ctypes
import io
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents.damage import has_corrupt_stream, has_lost_objects
from handrail.batch._documents.document import BY_SIGHT, PAGE_BREAK, File, Pieces, not_read, picture
from handrail.batch._documents.pdf_boxes import Box, Cell, Line
from handrail.batch._documents.pdf_rows import add_field, in_rows, line_beside
from handrail.batch._documents.pdf_tables import Tables
from handrail.batch._documents.pdf_words import THICKEST_STROKE, bounds_of, read_directions

_SCAN = f"a picture with little or no text, as with a scan; {BY_SIGHT}"
_GARBLED = f"its font does not say which letters it draws; {BY_SIGHT}"
# A stamp, a header or a page's number that was added to a scan has no more than this.
_STAMP_LINES, _STAMP_CHARACTERS = 3, 200
_NOT_TICKED = "[ ]"
_OUTLINES = 200  # A page with no text and more path segments than this has drawn its letters.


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
        tables = Tables()
        unread: dict[str | None, list[int]] = {}
        for number in range(1, len(pdf) + 1):
            with closing(pdf[number - 1]) as opened:
                page = _Page(pdfium.raw, opened)
                unread.setdefault(page.why_unread(), []).append(number)
                texts.append(page.text(tables, pdf.formenv))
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
        self._raw, self._page = raw, page
        drawn = list(page.get_objects())
        self._main, *self._others = read_directions(raw, page, drawn)
        pictures = (bounds_of(each) for each in drawn if each.type == raw.FPDF_PAGEOBJ_IMAGE)
        self._pictures = list(map(self._main.upright, pictures))
        paths = (each for each in drawn if each.type == raw.FPDF_PAGEOBJ_PATH)
        self._segments = sum(map(raw.FPDFPath_CountSegments, paths))

    def text(self, tables: Tables, form: Any) -> str:
        """Return the text. A picture or a form's value follows the words beside it, or the page."""
        lines = in_rows([[replace(cell) for cell in line] for line in self._main.lines])
        has_others, notes = False, []
        for box in self._pictures:
            if min(box.height, box.right - box.left) < THICKEST_STROKE:
                continue  # It is a rule.
            before = [cell for cell in line_beside(lines, box) or [] if cell.box.left < box.left]
            if not before:
                has_others = True
            elif not (cell := max(before, key=lambda cell: cell.box.left)).text.endswith(picture()):
                cell.text += f" {picture()}"
        from_top = sorted(self._annotations(form), key=lambda each: -each[1].top if each[1] else 0)
        for note, field in from_top:
            if not (field and add_field(lines, Cell(note, field))) and note != _NOT_TICKED:
                notes.append(note)
        turned = (Tables().text(in_rows(each.lines)) for each in self._others)
        text = "\n".join(filter(None, [tables.text(lines), *turned, picture() * has_others]))
        return "\n".join([text, *notes])

    def why_unread(self) -> str | None:
        """Return why the page's text is not all that it shows, or `None`."""
        if any(each.is_garbled for each in (self._main, *self._others)):
            return _GARBLED
        (width, height), pictures, main = self._page.get_size(), self._pictures, self._main.lines
        lines: list[Line] = [*main, *(line for each in self._others for line in each.lines)]
        characters = sum(len(cell.text) for line in lines for cell in line)
        if characters > 5 * _STAMP_CHARACTERS:
            return None
        share = sum((box.right - box.left) * box.height for box in pictures) / (width * height)
        over = sum(any(box.holds(line[0].box) for box in pictures) for line in main)
        is_stamp = len(lines) <= _STAMP_LINES and characters <= _STAMP_CHARACTERS
        if (share > 0.5 and over <= _STAMP_LINES) or (share > 0.1 and is_stamp):
            return _SCAN
        if lines:
            return None
        return _SCAN if share > 0.01 or self._segments > _OUTLINES else None

    def _annotations(self, form: Any) -> Iterator[tuple[str, Box | None]]:
        """Yield what was typed on the page, and what was filled in on its form with its place."""
        raw, place = self._raw, self._raw.FS_RECTF()
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            each = raw.FPDFPage_GetAnnot(self._page, index)
            name, value = (_string(raw.FPDFAnnot_GetStringValue, each, key) for key in (b"T", b"V"))
            kind, box = raw.FPDFAnnot_GetSubtype(each), None
            if form and kind == raw.FPDF_ANNOT_WIDGET:
                name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, each)
                name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, each)
                value = self._value_of(form, each)
                raw.FPDFAnnot_GetRect(each, place)
                box = self._main.upright(Box(place.left, place.bottom, place.right, place.top))
            elif not value and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
                name, value = "Note", _string(raw.FPDFAnnot_GetStringValue, each, b"Contents")
                if not value.strip() and kind in (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_INK):
                    value = picture()
            elif value == "Off":
                value = ""
            raw.FPDFPage_CloseAnnot(each)
            if value == _NOT_TICKED:
                yield value, box
            elif value.strip():
                lines = value.splitlines()
                yield f"{name}: " + "\n".join(lines), None if lines[1:] else box

    def _value_of(self, form: Any, field: Any) -> str:
        """Return what a form's field shows."""
        raw = self._raw
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, field)
        kind = raw.FPDFAnnot_GetFormFieldType(form, field)
        if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
            # All the buttons of a group have the value of the chosen one.
            state = _string(raw.FPDFAnnot_GetStringValue, field, b"AS")
            return _NOT_TICKED if "Off" in (state, value or "Off") else value
        chosen = (
            _string(raw.FPDFAnnot_GetOptionLabel, form, field, at)
            for at in range(raw.FPDFAnnot_GetOptionCount(form, field))
            if raw.FPDFAnnot_IsOptionSelected(form, field, at)
        )
        return "; ".join(chosen) or value


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16."""
    size = function(*arguments, None, 0)
    function(*arguments, buffer := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(buffer).decode("utf-16-le", "replace").replace("\0", "")
