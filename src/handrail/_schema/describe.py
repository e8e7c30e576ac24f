"""Puts constraints into words for a model, and holds the patterns of dates, times and decimals."""

from __future__ import annotations

import json

from handrail._schema.graph import Node

# Times follow RFC 3339, with the offset optional. Digits below a microsecond would be lost, so they
# must be zeros. Pydantic checks the calendar.
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6}0*)?)?"
_OFFSET = r"([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ]"
_AMOUNT = r"[0-9]+([.,][0-9]+)?"
# Durations follow ISO 8601, which unlike the `duration` format has signs and fractions.
_DURATION = (
    rf"^-?P([0-9]+[YMWD])*({_AMOUNT}[YMWD]T?"
    rf"|T([0-9]+[HMS])*({_AMOUNT}[HM]|[0-9]+([.,][0-9]{{1,6}}0*)?S))$"
)
PATTERNS = {
    "date-time": f"^{_DAY}{_CLOCK}{_OFFSET}?$",
    "naive date-time": f"^{_DAY}{_CLOCK}$",
    "time": f"^{_CLOCK}{_OFFSET}?$",
    "duration": _DURATION,
}
DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"

# Maps (the keyword that failed, its setting) to the words that follow "must be" in the fault.
IN_WORDS = {
    ("format", "date"): "a valid date, as YYYY-MM-DD",
    ("format", "date-time"): "a valid date-time, as YYYY-MM-DDTHH:MM:SS with Z or an offset",
    ("format", "time"): "a valid time, as HH:MM:SS with Z or an offset",
    ("pattern", PATTERNS["date-time"]): "a valid date-time, as YYYY-MM-DDTHH:MM:SS",
    ("pattern", PATTERNS["naive date-time"]): "a local date-time, as YYYY-MM-DDTHH:MM:SS",
    ("pattern", PATTERNS["time"]): "a valid time, as HH:MM:SS",
    ("pattern", PATTERNS["duration"]): "an ISO 8601 duration, such as PT1H30M",
    ("pattern", DECIMAL): "a number, with no unit or thousands separator",
}

_WORDS = {
    "format": "{}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "above {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "uniqueItems": "no item twice",
    "minProperties": "at least {} keys",
    "maxProperties": "at most {} keys",
}
WORDED = frozenset(_WORDS)
_FORMATS = {"date": "YYYY-MM-DD", "date-time": "ISO 8601 date and time", "time": "HH:MM:SS"}
_OPEN_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}


def in_words(node: Node) -> list[str]:
    """Return a schema's own constraints in words, for a provider that does not enforce them."""
    node = with_numeric_bounds(node)
    return [
        IN_WORDS[keyword, node[keyword]]
        if keyword == "pattern" and (keyword, node[keyword]) in IN_WORDS
        else words.format(_shown(keyword, node[keyword]))
        for keyword, words in _WORDS.items()
        if node.get(keyword, False) is not False
    ]


def with_numeric_bounds(node: Node) -> Node:
    """Return `node` with draft 4's boolean `exclusiveMinimum` and `exclusiveMaximum` as numbers."""
    for closed, opened in _OPEN_BOUNDS.items():
        if isinstance(node.get(opened), bool):
            node = dict(node)
            if node.pop(opened) and closed in node:
                node[opened] = node.pop(closed)
    return node


def _shown(keyword: str, value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    return _FORMATS.get(value, value) if keyword == "format" else value
