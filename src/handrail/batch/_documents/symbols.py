"""Gives the characters that a font such as Symbol or Wingdings shows, as μ for m."""

from __future__ import annotations

from functools import lru_cache

from handrail._core.errors import import_extra

_PRIVATE = 0xF000  # Office may store a symbol's code with this added.
# These are the characters of Symbol's codes. HTML needs them without any extra.
_SYMBOL = {
    0x21: "!∀#∃%&∍()*+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_",
    0x60: "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}~",
    0xA1: "ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪",
    0xF1: "⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭",
}


def shown(text: str, font: str, *, only_private: bool = False) -> str:
    """Return what `text` shows in a font. With `only_private`, letters stay as they are."""
    is_symbolic = (font := font.lower()).startswith(("symbol", "wingdings", "webdings"))
    return text.translate(_table(font, only_private)) if is_symbolic else text


@lru_cache(16)
def _table(font: str, only_private: bool) -> dict[int, int]:
    if font == "symbol":
        codes = {0x20: 0x20}
        for first, characters in _SYMBOL.items():
            codes.update(enumerate(map(ord, characters), first))
    else:
        known = import_extra("mammoth.docx.dingbats", "excel").dingbats
        codes = {code: each for (name, code), each in known.items() if name.lower() == font}
    private = {_PRIVATE + code: character for code, character in codes.items()}
    return private if only_private else codes | private
