"""Makes untrusted text safe to read, by writing hidden characters as marks like `⟦U+202E⟧`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from markupsafe import Markup, escape

from handrail._core.characters import BLANK

# Matches any character that may be hidden. A variation selector that only asks for a symbol's emoji
# form hides nothing, and is excluded.
_NOT_ASCII = re.compile(r"[^\n\t -~](?<![\u2190-\u2bff\U0001f000-\U0001faff]\ufe0f)")
_MARK = re.compile(r"⟦U\+((?:10|[0-9A-F])?[0-9A-F]{4})⟧")
_MARKS = re.compile(r"(?:⟦U\+[0-9A-F]{4,6}⟧)+")
# This is how a `Decimal` prints that was sent with an exponent.
_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]{1,40})?E[-+][0-9]{1,2}")


def with_digits(text: str) -> str:
    """Return `text`, but an amount such as "9E+4" as "90000 (9E+4)", lest it be read as 9."""
    return f"{Decimal(text):f} ({text})" if _EXPONENT.fullmatch(text) else text


def mark_hidden(text: str) -> str:
    """Return `text` with a mark in place of each invisible or direction-changing character."""
    return _replace_hidden(text, _mark)


def to_field(text: str) -> str:
    """Return `text` as it is put in a form's field. `from_field` reverses this exactly."""
    return mark_hidden(text.replace("⟦U+", f"{_mark('⟦')}U+"))


def from_field(text: str) -> str:
    return _MARK.sub(lambda mark: chr(int(mark[1], 16)), text)


def to_html(text: object) -> Markup:
    """Return `text` as HTML, with the marks for hidden characters highlighted.

    The text is wrapped in `<bdi>`, so right-to-left writing cannot reorder the text around it.
    """
    html = str(escape(to_field(str(text))))
    html = html if html.isascii() else _MARKS.sub(r'<span class="mark">\g<0></span>', html)
    return Markup(f"<bdi>{html}</bdi>")


def to_json(value: Any, indent: int | None = None) -> str:
    """Return JSON text with hidden characters escaped, and letters of any script left readable."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _replace_hidden(text, lambda character: json.dumps(character)[1:-1])


def _mark(character: str) -> str:
    return f"⟦U+{ord(character):04X}⟧"


def _replace_hidden(text: str, replacement: Callable[[str], str]) -> str:
    def replace(found: re.Match[str]) -> str:
        is_hidden = not found[0].isprintable() or BLANK.match(found[0])
        return replacement(found[0]) if is_hidden else found[0]

    if text.isprintable() and (text.isascii() or not BLANK.search(text)):
        return text
    return _NOT_ASCII.sub(replace, text)
