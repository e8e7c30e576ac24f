"""Keywords that handrail checks in Python, under every schema.

A keyword is a function of its setting and a value. It refuses the value by raising
`ValueError("kind: message")`, where `kind` is the kind of the fault.
"""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

Keyword = Callable[[Any, Any], None]

# This keyword holds Pydantic's constraints on a number. They are checked on the exact digits,
# whether the value is a number or a string. Standard keywords can neither bound a numeric string
# nor count digits.
DECIMAL_KEYWORD = "x-decimal"
DECIMAL_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
DECIMAL_DIGITS = ("max_digits", "decimal_places")


def _check_decimal(rules: Any, value: Any) -> None:
    if type(value) in (str, int, float, Decimal) and isinstance(rules, dict):
        try:
            _decimal_validator(tuple(rules.items())).validate_python(str(value))
        except ValidationError as error:
            raise ValueError(f"constraint: {error.errors()[0]['msg']}") from None


@lru_cache(256)
def _decimal_validator(rules: tuple[tuple[str, Any], ...]) -> SchemaValidator:
    settings: dict[str, Any] = {k: Decimal(str(v)) for k, v in rules if k in DECIMAL_BOUNDS}
    settings |= {k: v for k, v in rules if k in DECIMAL_DIGITS}
    return SchemaValidator(core_schema.decimal_schema(**settings))


def _check_unique_items(required: Any, value: Any) -> None:
    """Check `uniqueItems`. The library's check takes quadratic time on integers beyond 2**53."""
    if required and isinstance(value, (list, tuple)) and len(value) > 1:
        kinds = set(map(type, value))
        are_keys = kinds == {str} or (kinds == {int} and max(map(abs, value)) < 2**64)
        if len(set(value if are_keys else map(equality_key, value))) < len(value):
            raise ValueError("constraint: must not repeat an item")


def equality_key(value: Any) -> Any:
    """Return a hashable key. Two values get the same key if JSON Schema calls them equal.

    A number's key is text, because an attacker could choose large integers that share one hash.
    """
    if type(value) is int:
        return b"%x" % value
    if isinstance(value, float | Decimal):
        if (number := Decimal(str(value))) == number.to_integral_value():
            return b"%x" % int(number)
        digits, _, exponent = f"{number:e}".partition("e")
        return f"{digits.rstrip('0').rstrip('.')}/{exponent}".encode()
    if isinstance(value, dict):
        return frozenset(zip(value, map(equality_key, value.values()), strict=True))
    return tuple(map(equality_key, value)) if isinstance(value, list | tuple) else value


KEYWORDS: dict[str, Keyword] = {DECIMAL_KEYWORD: _check_decimal, "uniqueItems": _check_unique_items}
