"""Works out the numbers of Word's automatic lists, which a file does not store."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from handrail.batch._documents.markup import by, find, value
from handrail.batch._documents.numerals import numeral
from handrail.batch._documents.word_styles import Styles

_NUMERALS = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}


class Lists:
    """Counts the paragraphs of a file's automatic lists."""

    def __init__(self, numbering: Element, styles: Styles) -> None:
        self._styles = styles
        self._lists = by(numbering, "num", "numId")
        self._definitions = by(numbering, "abstractNum", "abstractNumId")
        self._of_style = {value(each, "styleLink"): each for each in self._definitions.values()}
        # Lists with one definition count on from each other. Each count is under its level.
        self._counts: dict[Element, dict[int, int]] = {}
        self._restarted: set[Element] = set()

    def restart(self) -> None:
        """Forget the counts, for another part of the file such as a footer."""
        self._counts, self._restarted = {}, set()

    def next_label(self, paragraph: Element) -> str:
        """Count a paragraph, and return its label, such as "2.1" or "(a)". A bullet has none."""
        sources = [paragraph, *self._styles.lineage(value(paragraph, "pPr/pStyle"))]
        list_id, stated = (
            next(filter(None, (value(each, f"pPr/numPr/{name}") for each in sources)), "")
            for name in ("numId", "ilvl")
        )
        if (instance := self._lists.get(list_id)) is None or any(
            find(paragraph, f"pPr/rPr/{change}") is not None for change in ("del", "moveFrom")
        ):
            return ""
        definition = self._definitions.get(value(instance, "abstractNumId"), instance)
        if link := value(definition, "numStyleLink"):
            definition = self._of_style.get(link, definition)
        overrides = by(instance, "lvlOverride", "ilvl")
        levels = by(definition, "lvl", "ilvl")
        for override in overrides.values():
            levels |= by(override, "lvl", "ilvl")
        if not stated and (style := value(paragraph, "pPr/pStyle")):
            stated = next((at for at in levels if value(levels[at], "pStyle") == style), "")
        if (stated := stated or "0") not in levels:
            return ""
        counts = self._counts.setdefault(definition, {})
        self._count(counts, int(stated), levels, overrides)
        return _label(levels[stated], levels, counts)

    def _count(
        self,
        counts: dict[int, int],
        depth: int,
        levels: dict[str, Element],
        overrides: dict[str, Element],
    ) -> None:
        for name, level in levels.items():
            at, override = int(name), overrides.get(name, level)
            restart = value(override, "startOverride")
            if at > depth:
                if depth < int(value(level, "lvlRestart") or at):
                    counts.pop(at, None)
            elif at not in counts or (restart and override not in self._restarted):
                counts[at] = int(restart or value(level, "start") or 0)
                self._restarted.add(override)
            elif at == depth:
                counts[at] += 1


def _label(level: Element, levels: dict[str, Element], counts: dict[int, int]) -> str:
    def number(slot: re.Match[str]) -> str:
        at = int(slot[1]) - 1
        kind = value(levels.get(str(at), level), "numFmt")
        if at not in counts or kind in ("none", "bullet"):
            return ""
        like = _NUMERALS.get(kind, "1")
        is_in_digits = like.isalpha() and find(level, "isLgl") is not None
        return numeral(counts[at], "1" if is_in_digits else like)

    is_bullet = value(level, "numFmt") == "bullet"
    return "" if is_bullet else re.sub("%([1-9])", number, value(level, "lvlText"))
