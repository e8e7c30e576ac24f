"""Reads the fonts of a workbook's cells, for struck text, raised text and symbols."""

from __future__ import annotations

from itertools import groupby
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from handrail.batch._documents import cells, heights, symbols

_HEIGHTS = {"superscript": 1, "subscript": -1}


def text_of(cell: Any) -> str | None:
    """Return a cell's text for a document, or `None` if it is empty."""
    value = cells.value_of(cell)
    return None if value is None else _in_fonts(cell, cells.as_text(value), _font_of(cell).strike)


def value_of(cell: Any) -> Any:
    """Return a cell's value for a row. A line through a whole cell only ticks that row off."""
    value = cells.value_of(cell)
    if cell.data_type != "s" or not value:
        return value
    text = _in_fonts(cell, value, is_struck=False)
    return value if text == value else cells.Shown(text.strip(), value)


def _in_fonts(cell: Any, whole: str, is_struck: bool) -> str:
    """Apply each run's font, and the cell's own to text that has none."""
    name = (cell.data_type == "s" and _font_of(cell).name) or ""
    if not isinstance(cell.value, cells.Runs):
        return _in_font(whole, name, is_struck, 0)
    pieces = []
    for font, runs in groupby(cell.value.runs, itemgetter(1)):
        text = cells.unescaped("".join(map(itemgetter(0), runs)))
        if font is None:
            pieces.append(_in_font(text, name, is_struck, 0))
        else:
            height = _HEIGHTS.get(font.vertAlign, 0)
            pieces.append(_in_font(text, font.rFont or "", font.strike, height))
    return heights.set_apart("".join(pieces))


def _font_of(cell: Any) -> Any:
    try:
        return cell.font
    except IndexError:  # Some programs write a workbook that lists no fonts.
        return SimpleNamespace(name="", strike=False)


def _in_font(text: str, name: str, is_struck: bool, height: int) -> str:
    text = symbols.shown(text, name)
    return f" ~~{text.strip()}~~ " if is_struck and text.strip() else heights.marked(text, height)
