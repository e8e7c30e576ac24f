"""Reads the text of Office's shapes, charts, diagrams and comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from xml.etree.ElementTree import Element, fromstring

from handrail.batch._documents import heights, symbols
from handrail.batch._documents.document import picture
from handrail.batch._documents.html import table_row
from handrail.batch._documents.markup import find, keep_one_version, name_of

_STRUCK = ("sngStrike", "dblStrike", "1", "true")
_SCRIPTS = {"superscript": 1, "subscript": -1}


def text_of_part(xml: bytes) -> str:
    keep_one_version(root := fromstring(xml))
    return "\n".join(filter(str.strip, lines_of(root)))


def lines_of(element: Element, styles: Sequence[Element] = ()) -> Iterator[str]:
    """Yield the paragraphs, rows, comments and chart series in an element.

    `styles` are the list styles that its text inherits, the nearest first.
    """
    name = name_of(element)
    styles = [*element.iterfind("{*}lstStyle"), *styles]
    inner = (line for child in element for line in lines_of(child, styles))
    if name in ("p", "text"):
        yield _line(element, styles) if len(element) else (element.text or "").strip()
    elif name == "tr":
        cells = (find(cell, "txBody") for cell in element.iterfind("{*}tc"))
        yield table_row("" if each is None else "\n".join(lines_of(each)) for each in cells)
    elif name in ("comment", "cm"):
        yield f"Comment {element.get('ref', '')}".strip() + ": " + "\n".join(inner)
    elif name == "blip":
        yield picture()
    else:
        if name == "ser":
            for row in element:
                yield table_row(each.text or "" for each in row.iterfind(".//{*}v"))
        yield from inner


def _line(paragraph: Element, styles: Sequence[Element]) -> str:
    """Return a paragraph's text. Raised text is set apart, and struck text is marked."""
    level = 0 if (own := find(paragraph, "pPr")) is None else int(own.get("lvl", 0))
    inherited: dict[str, str] = {}
    for style in reversed(styles):
        inherited |= _settings(find(style, f"lvl{level + 1}pPr/defRPr"))
    pieces = []
    for (is_struck, height), runs in groupby(_runs(paragraph, inherited), itemgetter(0)):
        text = "".join(map(itemgetter(1), runs))
        is_struck &= bool(text.strip())
        pieces.append(f" ~~{text.strip()}~~ " if is_struck else heights.marked(text, height))
    return re.sub(" +", " ", heights.set_apart("".join(pieces))).strip()


def _runs(parent: Element, inherited: dict[str, str]) -> Iterator[tuple[tuple[bool, int], str]]:
    """Yield each piece of text, after whether it is struck and its height."""
    settings = inherited | _settings(find(parent, "rPr"))
    baseline = int(float(settings.get("baseline", "0").rstrip("%")))
    height = _SCRIPTS.get(settings.get("vertAlign", ""), (baseline > 0) - (baseline < 0))
    for child in parent:
        if (name := name_of(child)) == "t":
            text = symbols.shown(child.text or "", settings.get("sym", ""), only_private=True)
            text = symbols.shown(text, settings.get("latin") or settings.get("rFont", ""))
            # The parts of an equation have no spaces, so its 10³ would be 103.
            text += " " * ("math" in child.tag)
            yield (settings.get("strike") in _STRUCK, height), text
        elif name == "br":
            yield (False, 0), "\n"
        else:
            yield from _runs(child, inherited)


def _settings(properties: Element | None) -> dict[str, str]:
    """Return a run's settings. A shape has most as attributes, and a cell's comment as children."""
    if properties is None:
        return {}
    children = {name_of(each): each.get("typeface", each.get("val", "1")) for each in properties}
    return dict(properties.attrib) | children
