"""The formats `uri` and `uri-reference`, widened to URLs as a browser shows them.

A browser shows letters of any script, and leaves characters such as `[`, `|` and a lone `%` as they
are. Spaces, quotes, backslashes and invisible characters are still refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial

import jsonschema_rs

_PARTS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)([^#]*)#?(.*)", re.DOTALL)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_LEFT_UNESCAPED = re.compile(r"[\[\]{}|^`#]|%(?![0-9A-Fa-f]{2})")
# These characters are invisible, but are allowed because Persian words and emoji contain them.
_JOINERS = re.compile("[\u200c\u200d\ufe0f]")


@cache
def _as_standard(format: str) -> Callable[[str], bool]:
    return jsonschema_rs.validator_for({"format": format}, validate_formats=True).is_valid


def _is_url(format: str, text: str) -> bool:
    is_valid = _as_standard(format)
    if is_valid(text):
        return True
    if not _JOINERS.sub("", text).isprintable():
        return False
    # Any percent escape will do, since the result is only tested for validity.
    text = _NOT_ASCII.sub("%20", text)
    if parts := _PARTS.fullmatch(text):
        origin, path, fragment = parts.groups()
        text = f"{origin}{_LEFT_UNESCAPED.sub('%20', path)}#{_LEFT_UNESCAPED.sub('%20', fragment)}"
    return is_valid(text)


URL_FORMATS: dict[str, Callable[[str], bool]] = {
    format: partial(_is_url, format) for format in ("uri", "uri-reference")
}
