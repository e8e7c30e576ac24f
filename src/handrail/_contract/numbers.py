"""Keeps numbers from changing on the way in.

The reader gives a `Decimal` for a number whose digits a float would not preserve. Before the value
is built, each number is matched with its declared type: a Decimal field gets every digit, and a
number that an int or a float would change is refused. This runs only if a document may hold such
numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from itertools import repeat
from typing import Any

from handrail._core.faults import Refused
from handrail._json.values import digits_of
from handrail._schema.graph import Node, SchemaGraph, copy_json
from handrail._schema.keywords import Keyword
from handrail._schema.locate import Locator, Match, Step, edited
from handrail._schema.validator import SchemaValidator

# This keyword marks a number's Python type: "integer", "float", "decimal", "fraction" or "any".
NUMBER_KEYWORD = "x-handrail-number"
LARGEST_EXACT = 2**53  # Floats hold every integer up to here.

# Pydantic reads a JSON number through a float, so a Decimal's digits are passed to it as a string.
# A `str` in the same union could take that string by mistake. In that case the exponent is padded
# with these zeros, which do not change the Decimal, but let the union tell that the string was a
# number.
_ZEROS = "0" * 12
WAS_A_NUMBER = rf"^-?[0-9.]+E[+-]{_ZEROS}[0-9]+$"


class NumberCheck:
    """Checks numbers under one schema, in which `NUMBER_KEYWORD` marks floats and Decimals."""

    def __init__(self, schema: Node | bool, formats: bool, keywords: dict[str, Keyword]) -> None:
        schema = copy_json(schema)
        for node in SchemaGraph(schema).nodes:
            types = node.get("type", ())
            if "integer" in types and "number" not in types:
                node[NUMBER_KEYWORD] = "integer"
        self._validator, self._unconverted = (
            SchemaValidator(schema, formats=formats, keywords=keywords | {NUMBER_KEYWORD: check})
            for check in (check_number, _check_unconverted)
        )
        self._locator = Locator(self._validator, _conversions)

    def convert(self, value: Any, mark: bool) -> tuple[Any, Any] | None:
        """Convert each number for its declared type, such as a Decimal's digits to a string.

        Return `(value for the snapshot, value for Pydantic)`, or `None` if no number needs
        converting. With `mark`, the strings for Pydantic are padded to match `WAS_A_NUMBER`. Raises
        `Refused` if a number's type cannot hold it exactly.
        """
        if self._unconverted.is_valid(value):
            return None
        if faults := self._validator.faults(value):
            raise Refused(*faults)
        holder = [value]
        # Where a union allows both, a number stays a number. Stored fingerprints depend on that.
        found = self._locator.find(holder, lambda found: _count(found, "decimal"))
        snapshot = round_to_floats(edited(holder, found, {"decimal": _as_text})[0])
        # A float would round this number, so prefer a Decimal in the same union, which keeps the
        # digits.
        if _count(found, "float"):
            found = self._locator.find(holder, lambda found: (_count(found, "float"), len(found)))
        elif not mark and not _count(found, "integer"):
            return snapshot, snapshot
        changes: Mapping[str, Callable[[Any], Any]] = {
            "decimal": _as_marked_text if mark else _as_text,
            "integer": int,
        }
        return snapshot, round_to_floats(edited(holder, found, changes)[0])


def check_number(target: str, value: Any) -> None:
    """Raise `ValueError` if converting `value` to the `target` type would alter it.

    A float may round digits after the point, but must hold an integer exactly.
    """
    if isinstance(value, float | Decimal):
        if target == "integer" and digits_of(value) != int(float(value)):
            raise ValueError("type: expected an integer, written without a point or an exponent")
        if target == "fraction" and digits_of(value) != digits_of(float(value)):
            raise ValueError("constraint: has more digits than a float can hold; send a string")
    elif target == "float" and type(value) is int and not fits_a_float(value):
        raise ValueError("constraint: has more digits than a float can hold")


def fits_a_float(integer: int) -> bool:
    return integer.bit_length() < 1024 and float(integer) == integer


def _needs_conversion(target: str | None, value: Any) -> bool:
    if target == "any" and type(value) in (dict, list):
        members = value.values() if type(value) is dict else value
        return any(map(_needs_conversion, repeat(target), members))
    if target in ("float", "any"):
        return type(value) is Decimal and value != digits_of(float(value))
    if target == "integer":  # Pydantic refuses a large float for an int.
        return isinstance(value, float | Decimal) and abs(float(value)) >= LARGEST_EXACT
    return target == "decimal" and isinstance(value, float | Decimal)


def _check_unconverted(target: str, value: Any) -> None:
    check_number(target, value)
    if _needs_conversion(target, value):
        raise ValueError


def _conversions(node: Node, container: Any, step: Step) -> Iterator[Match]:
    if _needs_conversion(node.get(NUMBER_KEYWORD), container[step]):
        yield Match(id(container), step, node[NUMBER_KEYWORD].replace("any", "float"))


def _count(found: set[Match], label: str) -> int:
    return sum(match.label == label for match in found)


def _as_text(number: float | Decimal) -> str:
    return str(digits_of(number))


def _as_marked_text(number: float | Decimal) -> str:
    digits, _, exponent = _as_text(number).upper().partition("E")
    return f"{digits}E{exponent[:1] or '+'}{_ZEROS}{exponent[1:] or 0}"


def round_to_floats(value: Any) -> Any:
    """Return a copy of a parsed value with a float in place of each `Decimal`."""
    if type(value) is dict:
        return dict(zip(value, map(round_to_floats, value.values()), strict=True))
    if type(value) is list:
        return list(map(round_to_floats, value))
    return float(value) if type(value) is Decimal else value
