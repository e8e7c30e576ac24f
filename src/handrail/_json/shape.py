"""Reads the shape of a document that was cut off, going on past its syntax errors.

The result serves only to count items, and never becomes an answer. Where the text is unclear, the
reading with fewer items is taken.
"""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

from handrail._json.markup import ReasoningEnd
from handrail._json.scanner import Document, Scanner
from handrail._json.source import Source

# A quote ends its string only before punctuation, a line's end or another value. Others are inner.
_AFTER_A_STRING = r"""\s*+(?:[]},:]|\Z)| *+[\r\n]| ++[\d"{\[]"""
_STRING = rf"""(?P<quote>["'])(?:\\.|(?!(?P=quote)(?:{_AFTER_A_STRING})).)*+.?"""
_TOKEN = re.compile(
    r"(?s)//[^\n]*+|/\*.*?(?:\*/|\Z)|(?P<open>[\[{])|(?P<close>[]}])"
    rf"""|(?P<value>{_STRING}|(?:[^][{{}}"',:\n/]|/(?![/*]))++)(?P<colon>\s{{0,20}}+:)?"""
)
_BARE_VALUE = re.compile(r"[-+$]?\.?\d|(?i:true|false|null|none|nan|undefined)\b")
_ESCAPE = re.compile(r"(?s)\\.")


def unfinished_shape(text: str, max_depth: int) -> Any:
    """Return the lists and objects of the document that `text` ends in, or `None`.

    Every other value in them is `None`.
    """
    starts: dict[int, None] = {}
    scanner = Scanner(Source(text), max_depth, lambda at, _: starts.setdefault(at))
    for finding in takewhile(bool, scanner.scan()):
        if type(finding) is ReasoningEnd:
            starts.clear()
        elif type(finding) is Document and not finding.fault:
            starts.pop(finding.start, None)
    end = 0
    for start in starts:
        if start >= end:
            shape, end = _read(text, start, max_depth)
            if shape is not None:
                return shape
    return None


def _read(text: str, start: int, max_depth: int) -> tuple[Any, int]:
    """Return the shape that opens at `start`, or `None` if it closes, and where reading ended."""
    root: Any = [] if text[start] == "[" else {}
    stack, key = [root], None
    for token in _TOKEN.finditer(text, start + 1):
        top, word = stack[-1], (token["value"] or "").strip()
        follows_object = type(top) is list and top and type(top[-1]) is dict
        if token["close"]:
            if not (token[0] == "}" and follows_object):  # That is a brace too many.
                kind = list if token[0] == "]" else dict
                while stack and type(stack.pop()) is not kind:
                    pass
            key = None
        elif token["colon"]:
            key = word.strip("\"'")
            if follows_object and key in top[-1]:  # An item lacks its opening brace.
                top.append({})
                stack.append(top[-1])
            elif type(top) is list:
                stack.pop()
        elif word and type(top) is list and _has_stray_quote(token):
            stack[-1] = []  # Later commas may be inside this item, so the rest is not counted.
        elif (
            token["open"] or token["quote"] or (_BARE_VALUE.match(word) and token.end() < len(text))
        ):
            value: Any = {"[": [], "{": {}}.get(token["open"])
            if token["open"] and type(top) is dict and key is None and len(stack) > 1:
                stack.pop()  # An item lacks its closing brace.
                top = stack[-1]
            if type(top) is list:
                top.append(value)
            elif key is not None:
                top[key], key = value, None
            stack += [value] * bool(token["open"])
        if not 0 < len(stack) <= max_depth:
            return None, token.end()
    return root, len(text)


def _has_stray_quote(token: re.Match[str]) -> bool:
    """Return whether a string has an inner quote, or a bare value runs into a quote."""
    if token["quote"]:
        return token["quote"] in _ESCAPE.sub("  ", token["value"])[1:-1]
    return token.string.startswith(('"', "'"), token.end())
