"""Gives an expression its numbers so that no comparison is silently wrong.

CEL has integers and doubles, but no decimals. A decimal is passed as the double that prints as it,
and arithmetic is done on fractions. A number that no double prints as is *inexact*: the expression
is then tried with the double below it and the double above it, and both must agree.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import product
from math import inf
from typing import Any

from handrail._policy.expressions.syntax import Path
from handrail._policy.numbers import as_decimal, as_double, as_printed, takes_decimal
from handrail._schema.graph import Node
from handrail._schema.shape import SECRET_MASK, Shape

SAFE = 2**53  # Below this, every integer is a double.
_INT64 = 2**63
_MAX_INEXACT = 6
_PLAIN = {"integer": int, "number": float, "string": str, "boolean": bool}
_NOT_FINITE = re.compile(r"\s*[-+]?(inf|infinity|s?nan\d*)\s*", re.IGNORECASE)
TOO_PRECISE = "a number has too many digits to be compared exactly"


class Unjudged(Exception):
    """An expression has no answer for these values. The message says why."""


class Rounding:
    """Turns the numbers of one evaluation into doubles, each inexact one in its own direction.

    Args:
        directions: `-inf` or `inf` for each inexact number in turn.
        has_large_doubles: Whether large integers must become doubles too, to be compared with one.
    """

    def __init__(self, directions: Sequence[float], has_large_doubles: bool) -> None:
        self._directions, self._has_large_doubles = directions, has_large_doubles
        self._inexact: dict[Fraction, float] = {}

    def number(self, exact: Fraction, is_integer: bool) -> int | float:
        is_large = abs(exact) >= SAFE
        is_integer = not self._has_large_doubles if is_large else is_integer
        if is_integer and exact.denominator == 1 and abs(exact) < _INT64:
            return int(exact)
        if as_printed(nearest := float(exact)) == exact:
            return nearest
        if exact not in self._inexact:
            at = len(self._inexact)
            toward = self._directions[at] if at < len(self._directions) else None
            self._inexact[exact] = as_double(exact, toward)
        return self._inexact[exact]

    def others(self) -> Iterator[Rounding]:
        """Yield each other way to round the inexact numbers that this one has met."""
        if len(self._inexact) > _MAX_INEXACT:
            raise Unjudged(TOO_PRECISE)
        for directions in product((-inf, inf), repeat=len(self._inexact)) if self._inexact else ():
            yield Rounding(directions, self._has_large_doubles)


rounding: ContextVar[Rounding] = ContextVar("rounding")


def converted(
    value: Any, shape: Shape, schemas: Sequence[Node], path: Path, numeric: Collection[Path]
) -> Any:
    """Return a JSON value as CEL is given it. Text is a number at a `numeric` path too."""
    if isinstance(value, list):
        return [converted(item, shape, schemas, path, numeric) for item in value]
    if isinstance(value, dict):
        return {
            checked(key): converted(item, shape, shape.under(schemas, key), (*path, key), numeric)
            for key, item in value.items()
        }
    if value is None or isinstance(value, bool):
        return value
    is_text = isinstance(value, str)
    if is_text and not (path in numeric or takes_decimal(schemas)):
        return shape.spelled(checked(value), schemas)
    if (number := as_decimal(value)) is None:
        if is_text and not _NOT_FINITE.fullmatch(value):
            return shape.spelled(checked(value), schemas)
        raise Unjudged(TOO_PRECISE)
    return rounding.get().number(Fraction(number), not may_have_fraction(schemas))


def plain_type(schemas: Sequence[Node]) -> type | None:
    """Return the Python type of a value, or of its items, if `plainly` can convert it."""
    schemas = [node for node in schemas if node.get("type") != "array"]
    if any("format" in node for node in schemas):
        return None
    if takes_decimal(schemas):
        return Decimal
    return _PLAIN.get(str(schemas[0].get("type"))) if len(schemas) == 1 else None


def plainly(value: Any, kind: Any) -> Any:
    """Return what `converted` would for a validated value, or `None` if that takes more care."""
    if type(value) is list:
        items = [plainly(item, kind) for item in value]
        return None if None in items else items
    if type(value) is not kind:
        return None
    if kind is str:
        return value if value.isprintable() else None
    if kind is Decimal:
        exact, value = value, float(value)
        if Decimal(repr(value)) != exact:
            return None
    return value if -SAFE < value < SAFE else None


def checked(text: str) -> str:
    if "\0" in text:  # The library would read the text only up to there.
        raise Unjudged("a text holds a NUL character")
    if text == SECRET_MASK:
        raise Unjudged("no expression can read a secret")
    return text


def may_have_fraction(schemas: Sequence[Node]) -> bool:
    """Return whether a whole number stands for a double here, so that dividing it is exact."""
    return takes_decimal(schemas) or any("number" in node.get("type", ()) for node in schemas)


def _compute(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    kinds = {type(left), type(right)}
    if not kinds & {int, float, bool}:
        return operation(left, right)  # These are texts or lists.
    if not kinds <= {int, float}:
        raise TypeError("arithmetic needs two numbers")
    exact = operation(as_printed(left), as_printed(right))
    is_integer = kinds == {int}
    return rounding.get().number(Fraction(int(exact)) if is_integer else exact, is_integer)


OPERATIONS = {
    name: partial(_compute, getattr(operator, name.replace("div", "truediv")))
    for name in ("add", "sub", "mul", "div")
}
