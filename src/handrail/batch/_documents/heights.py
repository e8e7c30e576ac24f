"""Keeps raised and lowered text from joining its neighbours, as 12⁵⁰ would in 1250.

A reader writes a mark wherever the height changes, and `set_apart` decides what each mark becomes.
"""

from __future__ import annotations

import re

# These noncharacters start raised text, end it, and stand for any other change of height.
UP, DOWN, EDGE = _ALL = "\ufdd1\ufdd2\ufdd3"

_MARKS = re.compile(f"[{_ALL}]+")
_POWER_OF_UNIT = re.compile(
    r"[$€£¥] ?[\d.,]++ ?m|"  # This is passed over, since the m in $4.7m is no unit.
    rf"((?<![^\W\d])(?:[kdcmµμ]?m|[кдсм]?м|ft|in|yd|mi|s))"
    rf"{EDGE}*+{UP}{EDGE}*+([23]){EDGE}*+{DOWN}"
)
_POWERS = {"2": "²", "3": "³"}
# Each of these gives a mark, and the texts before and after it that a space must separate.
_APART = [
    (mark, re.compile(rf"(?:{before})\Z"), re.compile(after))
    for mark, before, after in (
        ("", r"\d", r"\d"),
        (UP, r"[^\s(\[+−-]", r"[+−-]?\d"),
        (UP, r"[^\W\d]{3}", r"\w"),  # This is a note's letter, and 1st or Mme is not.
        (DOWN, r"\d", r"\w|[.,]\d"),
    )
]


def marked(text: str, height: int) -> str:
    """Return text with the marks for its height, which is negative if it is lowered."""
    return f"{UP}{text}{DOWN}" if height > 0 else f"{EDGE}{text}{EDGE}" if height else text


def set_apart(text: str) -> str:
    """Return text without its marks. Notes and cents stand apart, and m², H2O and 1st are whole."""
    if UP in text:
        text = _POWER_OF_UNIT.sub(lambda at: at[1] + _POWERS[at[2]] if at[1] else at[0], text)
    return _MARKS.sub(_gap, text)


def _gap(marks: re.Match[str]) -> str:
    text, (start, end) = marks.string, marks.span()
    return " " * any(
        mark in marks[0]
        and before.search(text, max(start - 3, 0), start)
        and after.match(text, end)
        for mark, before, after in _APART
    )
