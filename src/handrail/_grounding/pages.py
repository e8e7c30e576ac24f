"""Finds the page numbers and running headers that may interrupt a sentence."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from handrail._grounding.characters import Span

_PAGE = r"(?:page|p\.|seite|p[aá]gina|sida|side|strona|стр\.)"
_OF = r"(?: ?(?:/|of|von|sur|de|di|van|av|z|из) ?\d{1,4})?"
_NAMED = re.compile(
    rf"\n[ \t]*(?:{_PAGE} ?\d{{1,4}}{_OF}|[-–—] ?\d{{1,4}} ?[-–—])[ \t\r]*(?=\n)", re.I
)
_PICTURE = re.compile(r"\[Picture not read\]")  # A batch writes this at the end of a page.
_NUMBER = re.compile(rf"\W*(?:{_PAGE} ?)?(?:\d{{1,4}}|[ivx]{{1,6}}){_OF}\W*", re.I)


def without_margins(text: str) -> str:
    """Return `text` with spaces in the place of its page numbers, running headers and logos."""
    text = _PICTURE.sub(lambda mark: " " * len(mark[0]), text)
    lines = {span: text[slice(*span)] for span in _lines_at_breaks(text)}
    shapes = {span: re.sub(r"\d+", "0", line.strip()) for span, line in lines.items()}
    counts = Counter(shapes.values())
    spans = [each for each in lines if counts[shapes[each]] > 1 or _NUMBER.fullmatch(lines[each])]
    spans += [(match.start() + 1, match.end()) for match in _NAMED.finditer(text)]
    if not spans:
        return text
    characters = list(text)
    for start, end in spans:
        characters[start:end] = " " * (end - start)
    return "".join(characters)


def _lines_at_breaks(text: str) -> Iterator[Span]:
    """Yield the first and the last line of each page."""
    start = 0
    for page in text.split("\f") if "\f" in text else ():
        first, last = len(page) - len(page.lstrip()), len(page.rstrip())
        if first < last:
            yield start + first, start + first + len(page[first:last].partition("\n")[0])
            yield start + max(first, page.rfind("\n", 0, last) + 1), start + last
        start += len(page) + 1
