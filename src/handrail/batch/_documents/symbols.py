"""Gives the characters that a font such as Symbol or Wingdings shows, as μ for m."""

from __future__ import annotations

from functools import cache

from handrail._core.errors import import_extra

_PRIVATE = 0xF000  # Office may store a symbol's code with this added.


def shown(text: str, font: str, *, only_private: bool = False) -> str:
    """Return what `text` shows in a font. With `only_private`, letters stay as they are."""
    is_symbolic = font.lower().startswith(("symbol", "wingdings", "webdings"))
    return text.translate(_tables(only_private).get(font.lower(), {})) if is_symbolic else text


@cache
def _tables(only_private: bool) -> dict[str, dict[int, int]]:
    tables: dict[str, dict[int, int]] = {}
    for (font, code), character in import_extra("mammoth.docx.dingbats", "office").dingbats.items():
        codes = [_PRIVATE + code] if only_private else [_PRIVATE + code, code]
        tables.setdefault(font.lower(), {}).update(dict.fromkeys(codes, character))
    return tables
