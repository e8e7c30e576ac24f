"""Works out how a run of Word's text looks, from its own settings and from its styles."""

from __future__ import annotations

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from handrail.batch._documents.markup import attribute, by, find, name_of, value

_OFF = ("0", "false", "off")
_TOGGLES = ("strike", "vanish")
_LENGTH = re.compile(r"([-+]?\d+(?:\.\d+)?)(\w*)")
_HALF_POINTS = {"pt": 2, "pc": 24, "pi": 24, "in": 144, "cm": 56.7, "mm": 5.67}


@dataclass(frozen=True)
class Look:
    """What a run's formatting means for its text.

    Attributes:
        script: "superscript", "subscript" or "baseline".
        shift: 1 or -1 if the run is moved up or down enough to stand out, and otherwise 0.
    """

    font: str
    script: str
    shift: int
    is_struck: bool
    is_hidden: bool


class Styles:
    def __init__(self, root: Element) -> None:
        self._styles = by(root, "style", "styleId")
        self._defaults = _settings(find(root, "docDefaults/rPrDefault/rPr"))
        usual = {
            attribute(style, "type"): name
            for name, style in self._styles.items()
            if attribute(style, "default") not in ("", *_OFF)
        }
        self._usual = usual.get("paragraph", "")
        self._inherited: dict[str, dict[str, str]] = {}

    def lineage(self, name: str) -> list[Element]:
        """Return a style, and the styles that it is based on."""
        found: dict[str, Element] = {}
        while name in self._styles and name not in found:
            found[name] = self._styles[name]
            name = value(found[name], "basedOn")
        return list(found.values())

    def look_of(self, run: Element, paragraph_style: str) -> Look:
        outer = self._of_style(paragraph_style or self._usual)
        inner = self._of_style(value(run, "rPr/rStyle"))
        # Where both styles switch one of these on, Word shows it off.
        cancelled = {name: "0" for name in _TOGGLES if _is_on(outer, name) and _is_on(inner, name)}
        settings = self._defaults | outer | inner | cancelled | _settings(find(run, "rPr"))
        shift, size = (_half_points(settings.get(name, "")) for name in ("position", "sz"))
        # A shift of less than two points, and less than an eighth of the size, only aligns text.
        stands_out = abs(shift) >= min(4, (size or 20) / 8)
        return Look(
            font=settings.get("rFonts", ""),
            script=settings.get("vertAlign", "baseline"),
            shift=stands_out * (1 if shift > 0 else -1),
            is_struck=_is_on(settings, "strike") or _is_on(settings, "dstrike"),
            is_hidden=_is_on(settings, "vanish"),
        )

    def _of_style(self, name: str) -> dict[str, str]:
        if name not in self._inherited:
            self._inherited[name] = {}
            for style in reversed(self.lineage(name)):
                self._inherited[name] |= _settings(find(style, "rPr"))
        return self._inherited[name]


def _settings(properties: Element | None) -> dict[str, str]:
    """Return each setting's value. That of `rFonts` is the font for Latin letters."""
    settings = {}
    for each in () if properties is None else properties:
        if (name := name_of(each)) != "rFonts":
            settings[name] = attribute(each, "val")
        elif font := attribute(each, "asciiTheme") or attribute(each, "ascii"):
            settings[name] = font
    return settings


def _is_on(settings: dict[str, str], name: str) -> bool:
    return settings.get(name, "0") not in _OFF


def _half_points(length: str) -> float:
    found = _LENGTH.fullmatch(length)
    return float(found[1]) * _HALF_POINTS.get(found[2], 1) if found else 0
