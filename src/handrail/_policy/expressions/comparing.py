"""`==`, `!=` and `in` between two values of a call. CEL's own find "20" unequal to 20."""

from __future__ import annotations

from decimal import Decimal
from math import isclose
from typing import Any

from handrail._policy.expressions.values import TOO_PRECISE, Unjudged
from handrail._policy.numbers import as_decimal

_NUMBERS = (int, float)


def _are_equal(one: Any, other: Any) -> bool:
    kind, other_kind = type(one), type(other)
    if kind is other_kind is list:
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if kind is other_kind is dict:
        return one.keys() == other.keys() and all(_are_equal(one[k], other[k]) for k in one)
    if kind is str and other_kind in _NUMBERS:
        return _spells(one, other)
    if other_kind is str and kind in _NUMBERS:
        return _spells(other, one)
    return bool(one == other) and (kind is bool) == (other_kind is bool)


def _spells(text: str, number: float) -> bool:
    if (written := as_decimal(text)) is None:
        return False
    if written == Decimal(repr(number)):
        return True
    if type(number) is float and isclose(written, number, rel_tol=1e-15):
        raise Unjudged(TOO_PRECISE)  # The double may have been rounded from just that number.
    return False


def _is_in(item: Any, items: Any) -> bool:
    if type(items) not in (list, dict):
        raise TypeError("in needs a list or a map")
    if type(item) in (str, *_NUMBERS) and set(map(type, items)) == {type(item)}:
        return item in items  # This is far quicker, which matters in a loop.
    return any(_are_equal(item, each) for each in items)


COMPARISONS = {
    "same": _are_equal,
    "diff": lambda one, other: not _are_equal(one, other),
    "mem": _is_in,
}
