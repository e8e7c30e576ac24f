"""Puts the words of a line with Hebrew or Arabic in the order in which they are read.

The text comes as it stands on the page, from left to right, with each word's letters in order.
"""

from __future__ import annotations

import re

_LETTERS = "\u0591-\u05bd\u05bf-\u05f2\u0621-\u065f\u066e-\u06d3\ufb1d-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]+")
_OTHER_LETTER = re.compile(rf"[^\W\d_{_LETTERS}]")
# PDFium keeps each of these in one piece, however it orders them. A NUL stands inside a word.
TOKEN = re.compile(rf"(?:[{_LETTERS}]\0*)+|(?:[^\W\d_{_LETTERS}]\0*)+|\d+|[\ud800-\udfff]+|[^\s\0]")
_SIGNS = "[#$%°¢£¥\u066a\u20a0-\u20bf]*+"
_NUMBER = rf"{_SIGNS}\d++(?:[-+.,:/\u066b\u066c]\d++)*+{_SIGNS}"
_BRACKET = r"[][()]"
_ASIDE = rf"{_BRACKET}[^][(){_LETTERS}]++{_BRACKET}"
_ENGLISH = rf"{_OTHER_LETTER.pattern}(?:[^\w{_LETTERS}]*?(?:{_ASIDE}|[^\W{_LETTERS}]))*+{_SIGNS}"
# Each of these stays as it is when the text around it is reversed.
_UNIT = re.compile(rf"(?:~~)?(?:[{_LETTERS}]+|(?:{_NUMBER})?{_ENGLISH}|{_NUMBER})(?:~~)?|~~|.")
_PART = rf"[{_LETTERS}]|{_BRACKET}[{_LETTERS}](?:(?!{_BRACKET})[\W\d{_LETTERS}])*+{_BRACKET}"
_PHRASE = re.compile(rf"(?:~~)?(?:{_PART})(?:[\W\d]*?(?:{_PART}))*+(?:~~)?")
_BACKWARD_BRACKET = re.compile(r"(?<!\S)[])](?=\w)|(?<=\S)[(\[](?!\w)")
_MIRRORED = str.maketrans("()[]", ")(][")


def is_mostly_right_to_left(text: str) -> bool:
    return sum(map(len, RIGHT_TO_LEFT.findall(text))) > len(_OTHER_LETTER.findall(text))


def starts_at_right(line: str, default: bool) -> bool:
    """Return whether a line is read from the right, going by the letters at its two ends.

    If they differ, the side of a label's colon tells, and otherwise `default` holds.
    """
    letters = list(filter(str.isalpha, line)) or [""]
    left, right = (bool(RIGHT_TO_LEFT.match(letters[at])) for at in (0, -1))
    if left == right:
        return left
    colon = re.search(rf"(?P<at_right>:[{_LETTERS}])|{_OTHER_LETTER.pattern}:\s", line)
    return bool(colon["at_right"]) if colon else default


def in_reading_order(text: str, from_right: bool) -> str:
    return _reversed(text) if from_right else _PHRASE.sub(lambda each: _reversed(each[0]), text)


def _reversed(text: str) -> str:
    text = "".join(reversed(_UNIT.findall(text)))
    # Both a PDF's writer and PDFium may have mirrored a bracket, so only its place tells.
    return _BACKWARD_BRACKET.sub(lambda each: each[0].translate(_MIRRORED), text)
