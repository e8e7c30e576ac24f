"""What the backslashes in a string mean.

A string with an impossible escape was written without escaping, as LaTeX and Windows paths often
are, so its backslashes stay. Where a string could have been written either way, it is refused.
"""

from __future__ import annotations

import re

from handrail._json.values import NOT_UNICODE

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.)(?=([a-z])?))", re.DOTALL)
_PYTHON_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|U000[0-9a-f]{5})")
_CERTAIN = re.compile(
    r"(?:[^\\]++|\\[^ubfrt]|\\[bfrt](?=[^a-z])|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}"
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})*+"
)
_MEANINGS = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_DOUBLE_THEM = r"write every backslash as \\"
LATEX_LOOKALIKE = rf"\b or \f may start a word, as in \frac; {_DOUBLE_THEM}"


class BadString(Exception):
    pass


def unescape(body: str, quote: str) -> tuple[str, bool, bool]:
    """The string between two quotes; whether it kept backslashes; whether it may have lost one."""
    meanings = _MEANINGS | {quote: quote}
    letters: set[str] = set()  # Every escaped character.
    word_starts: set[str] = set()  # Those followed by a lower-case letter.
    for escape in _ESCAPE.finditer(body):
        if letter := escape[2]:
            letters.add(letter)
            if escape[3]:
                word_starts.add(letter)

    unescaped = not letters <= meanings.keys()
    if unescaped:
        if "\\" in letters or "n" in word_starts or (quote == "'" and _PYTHON_ESCAPE.search(body)):
            raise BadString(f"the backslashes can be read in two ways; {_DOUBLE_THEM}")
        if "'" in letters and quote != "'":
            raise BadString(rf"\' can be read in two ways; write ' alone or {_DOUBLE_THEM}")

    def meaning(escape: re.Match[str]) -> str:
        if escape[1]:
            return chr(int(escape[1], 16))
        if unescaped and escape[3] and escape[2] in "bfrt":
            return escape[0]
        return meanings.get(escape[2], escape[0])

    text = _ESCAPE.sub(meaning, body)
    if "\\u" in body:
        try:
            text = text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise BadString(NOT_UNICODE) from None
    return text, unescaped, not unescaped and not word_starts.isdisjoint("bf")


class GrowingString:
    """Gives out as much of an unfinished string as nothing later can change."""

    def __init__(self, quote: str) -> None:
        self._quote = quote
        self._held: str | None = ""  # None once the rest must wait for the closing quote.

    def extend(self, piece: str) -> str:
        if self._held is None:
            return ""
        body = self._held + piece
        if "\\" not in body:
            return body
        certain = _CERTAIN.match(body)
        assert certain is not None
        rest = body[certain.end() :]
        self._held = rest if len(rest) < len(r"\ud83c\udf75") else None
        try:
            return unescape(certain[0], self._quote)[0]
        except BadString:
            self._held = None
            return ""
