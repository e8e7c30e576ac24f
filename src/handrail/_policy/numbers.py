"""Reads amounts exactly, and tells from a schema which values are numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from math import nextafter
from typing import Any

from handrail._schema.graph import Node

# This is more digits than any float has, and few enough for exact sums to stay quick.
_MAX_DIGITS = 400
_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def as_decimal(value: object) -> Decimal | None:
    """Return a number exactly as it is written, also as text, or `None` for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        return None
    try:
        number = Decimal(value if isinstance(value, int) else str(value))
    except InvalidOperation:
        return None
    _, digits, exponent = number.as_tuple()
    is_usable = isinstance(exponent, int) and max(len(digits), abs(exponent)) <= _MAX_DIGITS
    return number if is_usable else None


def as_printed(number: float) -> Fraction:
    """Return the exact value that a number prints as."""
    return Fraction(*Decimal(repr(number)).as_integer_ratio())


def as_double(exact: Fraction, toward: float | None = None) -> float:
    """Return the double that prints as `exact`, or else the next one in the direction `toward`.

    Such doubles compare as the decimals that they print as do.
    """
    nearest = float(exact)
    printed = as_printed(nearest)
    if toward is None or printed == exact or (printed < exact) == (toward < 0):
        return nearest
    return nextafter(nearest, toward)


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "")


def types_of(schemas: Sequence[Node]) -> set[str]:
    """Return the JSON types that one value's schemas allow. An integer counts as a number."""
    found: set[str] = set()
    for node in schemas:
        if types := node.get("type"):
            found.update([types] if isinstance(types, str) else types)
        elif "enum" in node or "const" in node:
            found.update(map(type_of, node.get("enum") or [node.get("const")]))
    return {"number" if name == "integer" else name for name in found} or set(_TYPES.values())


def takes_decimal(schemas: Sequence[Node]) -> bool:
    """Return whether a value may be a number that is sent as text."""
    named = [node.get("type") for node in schemas]
    types = {name for each in named for name in (each if isinstance(each, list) else [each])}
    return {"number", "string"} <= types or any(map(_is_decimal_text, schemas))


def _is_decimal_text(node: Node) -> bool:
    if pattern := node.get("pattern"):
        with suppress(re.error):
            takes_amount = re.search(pattern, "12.50") and not re.search(pattern, "12.50a")
            return bool(takes_amount) and not re.search(pattern, "1.2.3")
    return node.get("format") in ("decimal", "int64", "uint64", "double")
