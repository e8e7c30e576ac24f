"""Marks the struck text in a workbook's cells, and sets raised text apart."""

from __future__ import annotations

import io
import re
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from handrail.batch._documents import cells

_PARTS = re.compile(r"xl/(sharedStrings|worksheets/[^/]*)\.xml")
# Matches a run's font up to the start of its text, and that text.
_RUN = re.compile(rb"(rPr>(?:\s*+<[^<>]*/>)*+\s*+</[\w:]*rPr>\s*+<[^<>]*+>)([^<]*+)")
_ON = rb"\b(?![^>]*val=.(?:0|false|baseline))"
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
    font, text = run.groups()
    if text.strip() and re.search(b"strike" + _ON, font):
        text = b" ~~%b~~ " % text.strip()
    elif re.search(b"vertAlign" + _ON, font):
        text = b" %b " % text
    return font + _OWN_FONT.encode() + text + _OWN_FONT.encode()


def value_of(cell: Any) -> Any:
    """Return the text of a cell from `with_marks`, or `None` if it is empty."""
    if (value := cells.value_of(cell)) is None:
        return None
    pieces = cells.as_text(value).split(_OWN_FONT)
    if cell.font.strike:
        pieces[::2] = (f" ~~{each.strip()}~~ " if each.strip() else each for each in pieces[::2])
    return "".join(pieces)
