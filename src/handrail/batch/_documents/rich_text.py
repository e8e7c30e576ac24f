"""Reads the fonts of a workbook's cells, for struck text, raised text and symbols."""

from __future__ import annotations

import io
import re
from typing import Any
from xml.etree.ElementTree import fromstring
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from handrail.batch._documents import cells, heights, symbols

_PARTS = re.compile(r"xl/(sharedStrings|worksheets/[^/]*)\.xml")
# Matches a run's font up to the start of its text, and that text.
_RUN = re.compile(rb"(rPr>(?:\s*+<[^<>]*/>)*+\s*+</[\w:]*rPr>\s*+<[^<>]*+>)([^<]*+)")
_FONT_NAME = re.compile(r"rFont\s+val=.([^\"']*)")
_ON = r"\b(?![^>]*val=.(?:0|false|baseline))"
_HEIGHTS = {"superscript": 1, "subscript": -1}
_OWN_FONT = "\ufdd0"  # This noncharacter surrounds text to which the cell's font does not apply.


def with_marks(archive: ZipFile) -> bytes | None:
    """Return the workbook with marks in its runs of text, or `None` if it has no such runs."""
    parts = filter(_PARTS.fullmatch, archive.namelist())
    if not (rich := {name for name in parts if b"rPr>" in archive.read(name)}):
        return None
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as copy:
        for name in dict.fromkeys(archive.namelist()):
            data = archive.read(name)
            copy.writestr(name, _RUN.sub(_marked, data) if name in rich else data)
    return file.getvalue()


def _marked(run: re.Match[bytes]) -> bytes:
    font, text = run[1].decode(), fromstring(b"<t>%b</t>" % run[2]).text or ""
    name = found[1] if (found := _FONT_NAME.search(font)) else ""
    height = (1 if "superscript" in font else -1) if re.search("vertAlign" + _ON, font) else 0
    text = _in_font(text, name, bool(re.search("strike" + _ON, font)), height)
    return f"{font}{_OWN_FONT}{escape(text)}{_OWN_FONT}".encode()


def _in_font(text: str, name: str, is_struck: bool, height: int) -> str:
    text = symbols.shown(text, name)
    return f" ~~{text.strip()}~~ " if is_struck and text.strip() else heights.marked(text, height)


def text_of(string: Any) -> str:
    """Return a shared string with the marks of its runs, for a workbook read as a stream."""
    runs = (
        _in_font(run.t, font.rFont or "", font.strike, _HEIGHTS.get(font.vertAlign, 0))
        if (font := run.rPr)
        else run.t
        for run in string.r
        if run.t
    )
    stored: str = string.content
    text = heights.set_apart((string.t or "") + "".join(runs)) if string.r else stored
    return stored if text == stored else cells.Shown(text.strip(), stored)


def value_of(cell: Any) -> Any:
    """Return the text of a cell from `with_marks`, or `None` if it is empty."""
    if (value := cells.value_of(cell)) is None:
        return None
    pieces = cells.as_text(value).split(_OWN_FONT)
    if cell.data_type == "s":
        pieces[::2] = (symbols.shown(each, cell.font.name or "") for each in pieces[::2])
    if cell.font.strike:
        pieces[::2] = (f" ~~{each.strip()}~~ " if each.strip() else each for each in pieces[::2])
    return heights.set_apart("".join(pieces))
