"""Constraints in a few words, for a model that is told of them but not held to them."""

from __future__ import annotations

import json

from handrail._schema.graph import Node

# RFC 3339 with the offset optional, and durations as Pydantic writes them. It checks the calendar.
_TIME = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?([Zz]|[+-][0-9]{2}:[0-9]{2})?"
PATTERNS = {
    "date-time": rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[Tt ]{_TIME}$",
    "time": f"^{_TIME}$",
    "duration": r"^-?P",
}
DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"

# By the keyword that failed and its setting. Each completes "must be …".
IN_WORDS = {
    ("format", "date"): "a valid date, as YYYY-MM-DD",
    ("format", "date-time"): "a valid date-time, as YYYY-MM-DDTHH:MM:SS with Z or an offset",
    ("format", "time"): "a valid time, as HH:MM:SS with Z or an offset",
    ("pattern", PATTERNS["date-time"]): "a valid date-time, as YYYY-MM-DDTHH:MM:SS",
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
    """What a schema's own keywords ask of a value, apart from its shape."""
    node = with_numeric_bounds(node)
    return [
        words.format(_shown(keyword, node[keyword]))
        for keyword, words in _WORDS.items()
        if node.get(keyword, False) is not False
    ]


def with_numeric_bounds(node: Node) -> Node:
    """Draft 4 marks a bound as open with a boolean beside it. Later drafts give the number."""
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
