"""The fast path: well-formed JSON, read by compiled code.

It takes a text only where the lenient reader would give the same value, and gives `None`
for the rest, leaving it to that reader to repair the text or to name the fault.
"""

from __future__ import annotations

import json
import re
from typing import Any

from jiter import from_json

from handrail._core.faults import Fault, Refused
from handrail._json.values import NOT_UNICODE, deeper_than, read_float, too_large

# One translation reduces the text to the shapes that matter, for compiled searches to find.
_SHAPES = bytes.maketrans(b"123456789.E+-{", b"0000000000eee[")
_LONG_NUMBER = b"0" * 16
_EXPONENT = re.compile(rb"0ee?0++(?:[\s,\]}]|\Z)")
_LATEX_LOOKALIKE = re.compile(rb"\\(?<!\\\\)(?:\\\\)*+[bf][a-z]")
_BACKSLASH = ord("\\")


def encode_text(text: str, max_bytes: int) -> bytes:
    if len(text) > max_bytes:
        raise Refused(too_large(max_bytes))
    try:
        raw = text.encode()
    except UnicodeEncodeError:
        raise Refused(Fault((), "syntax", NOT_UNICODE)) from None
    if len(raw) > max_bytes:
        raise Refused(too_large(max_bytes))
    return raw


def load(raw: bytes, max_depth: int, keep_digits: bool) -> tuple[Any, bool] | None:
    """The value, and whether it may hold numbers that a float or an int would change."""
    shapes = raw.translate(_SHAPES)
    may_be_deep = len(raw) > max_depth and shapes.count(b"[") > max_depth
    delicate = keep_digits or shapes.find(_LONG_NUMBER) >= 0 or _EXPONENT.search(shapes)
    del shapes  # Before the value is built, which is when memory peaks.
    try:
        value = from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True)
        if _BACKSLASH in raw and _LATEX_LOOKALIKE.search(raw):
            return None
        if may_be_deep and deeper_than(value, max_depth):
            return None
        if delicate:
            del value
            return _decode_with_digits(raw.decode()), True
    except ValueError:
        return None
    return value, False


def has_long_number(raw: bytes) -> bool:
    return raw.translate(_SHAPES).find(_LONG_NUMBER) >= 0


_decode_with_digits = json.JSONDecoder(parse_float=read_float).decode
