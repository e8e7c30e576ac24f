"""Numbers that would change on the way in: refused for an int or a float, kept whole for a Decimal.

These checks run only on the rare document that holds such a number.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

from handrail._core.faults import Path, Refused
from handrail._json.values import digits_of
from handrail._schema.graph import Node, SchemaGraph
from handrail._schema.validator import Keyword, SchemaValidator

NUMBER_KEYWORD = "x-handrail-number"
_WANTS_DIGITS = "digits"  # Not a real fault: it marks the place of a number bound for a Decimal.


class NumberGate:
    """Takes over `schema`, and marks the integers in it."""

    def __init__(self, schema: Node | bool, formats: bool, keywords: dict[str, Keyword]) -> None:
        for node in SchemaGraph(schema).nodes:
            types = node.get("type", ())
            if "integer" in types and "number" not in types:
                node[NUMBER_KEYWORD] = "integer"
        self._gate = SchemaValidator(
            schema, formats=formats, keywords=keywords | {NUMBER_KEYWORD: _check}
        )

    def decimal_places(self, value: Any) -> set[Path]:
        """Refuse what would change, and say which floats are bound for a Decimal."""
        faults = [] if self._gate.is_valid(value) else self._gate.faults(value, _WANTS_DIGITS)
        if real := [fault for fault in faults if fault.kind != _WANTS_DIGITS]:
            raise Refused(*real)
        return {fault.path for fault in faults}


def _check(target: str, value: Any) -> None:
    if isinstance(value, float | Decimal):
        if target == "decimal":
            raise ValueError(f"{_WANTS_DIGITS}: ")
        if target == "integer" and digits_of(value) != int(float(value)):
            raise ValueError("type: expected an integer, written without a point or an exponent")
    elif target == "float" and type(value) is int and not _fits_a_float(value):
        raise ValueError("constraint: has more digits than a float can hold")


def _fits_a_float(integer: int) -> bool:
    return integer.bit_length() < 1024 and float(integer) == integer


def settle(
    value: Any,
    decimals: Collection[Path] = (),
    as_decimal: Callable[[Any], Any] = str,
    path: Path = (),
) -> Any:
    """A copy with plain floats, and with the digits as written at the places in `decimals`."""
    if type(value) is dict:
        return {k: settle(v, decimals, as_decimal, (*path, k)) for k, v in value.items()}
    if type(value) is list:
        return [settle(v, decimals, as_decimal, (*path, i)) for i, v in enumerate(value)]
    if decimals and path in decimals:
        return as_decimal(digits_of(value))
    return float(value) if type(value) is Decimal else value
