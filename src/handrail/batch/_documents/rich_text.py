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
    if name := _FONT_NAME.search(font):
        text = symbols.shown(text, name[1])
    if text.strip() and re.search("strike" + _ON, font):
        text = f" ~~{text.strip()}~~ "
    elif re.search("vertAlign" + _ON, font):
        text = heights.marked(text, 1 if "superscript" in font else -1)
    return f"{font}{_OWN_FONT}{escape(text)}{_OWN_FONT}".encode()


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
