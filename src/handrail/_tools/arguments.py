"""Validated arguments: copying them, telling whether two sets are equal, and showing them."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from hashlib import sha256
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from re import Pattern
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel
from pydantic_core import to_jsonable_python

from handrail._contract.checker import Checker
from handrail._contract.rebuild import SECRET_MASK
from handrail._journal.identity import Fingerprints

_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, deque)
_EQUAL_IF_PRINTED_ALIKE = (
    *(date, time, timedelta, UUID, PurePath, AnyUrl, Fraction, complex),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network),
)


def duplicate(value: Any) -> Any:
    """Return a deep copy of validated arguments: containers, models and dataclasses.

    Any other object, such as a connection that a validator put there, is shared. Validating the
    input again would not make a copy, because a default such as a random id would differ.
    """
    kind: Any = type(value)
    return value if kind in _SCALARS else _copier(kind)(value)


@lru_cache(1024)
def _copier(kind: type) -> Callable[[Any], Any]:
    if kind is dict:
        return lambda value: _copy_values(value.copy())
    if kind in (list, tuple, set):
        return lambda value: kind(map(duplicate, value))
    if issubclass(kind, BaseModel):
        return _copy_model
    if is_dataclass(kind):
        return _copy_dataclass
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return lambda value: value._make(map(duplicate, value))
    return deepcopy if issubclass(kind, dict | deque | bytearray) else lambda value: value


def _copy_values(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """Replace each value of `mapping` with a copy, and return `mapping`."""
    for key, item in mapping.items():
        if type(item) not in _SCALARS:
            mapping[key] = duplicate(item)
    return mapping


def _copy_model(model: BaseModel) -> BaseModel:
    """Copy a model and its fields without running validators."""
    copied = copy(model)
    for values in _values_of(copied):
        _copy_values(values)
    return copied


def _values_of(model: BaseModel) -> list[dict[str, Any]]:
    """Return the dicts of a model's fields, extra keys and private attributes."""
    private = getattr(model, "__pydantic_private__", None)
    return [vars(model), model.model_extra or {}, private or {}]


def _copy_dataclass(value: Any) -> Any:
    copied = copy(value)
    for name, item in _fields_of(value).items():
        object.__setattr__(copied, name, duplicate(item))
    return copied


def _fields_of(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in fields(value) if hasattr(value, f.name)}


def fingerprints(sent: bytes, arguments: Any) -> Fingerprints:
    """Return the digests of the arguments.

    The journal stores these digests, so the way they are computed must never change.
    """
    plain = json.loads(sent, parse_float=_plain_number)
    as_sent = _digest(_sorted_json(plain))
    try:
        validated = _digest(canonical(arguments))
    except (TypeError, ValueError, ArithmeticError, RecursionError):
        return Fingerprints(as_sent, None, None)
    return Fingerprints(as_sent, validated, _digest(_sorted_json([validated, sorted(plain)])))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _plain_number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def canonical(value: Any) -> str:
    """Return a text that two validated values share only if they are equal."""
    if isinstance(value, Enum):
        return _group(type(value).__name__, [canonical(value.value)])
    if value is None or isinstance(value, str | bool):
        return json.dumps(value)
    if isinstance(value, int | float | Decimal):
        return _canonical_number(Decimal(value))
    if isinstance(value, dict):
        return _group("dict", sorted(f"{canonical(k)}:{canonical(v)}" for k, v in value.items()))
    if isinstance(value, _COLLECTIONS):
        return _group(type(value).__name__, map(canonical, value))
    if isinstance(value, set | frozenset):
        return _group("set", sorted(map(canonical, value)))
    return _group(type(value).__name__, map(canonical, _parts_of(value)))


def _parts_of(value: Any) -> list[Any]:
    """Return the values to compare in order to tell whether two objects of a class are equal."""
    if isinstance(value, BaseModel):
        return _values_of(value)
    if hasattr(value, "get_secret_value"):
        return [value.get_secret_value()]
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return [str(value.astimezone(UTC))]
    if isinstance(value, _EQUAL_IF_PRINTED_ALIKE):
        return [str(value)]
    if isinstance(value, bytes | bytearray):
        return [value.hex()]
    if isinstance(value, Pattern):
        return [value.pattern, value.flags]
    if is_dataclass(value):
        return [_fields_of(value), getattr(value, "__dict__", None)]
    raise TypeError(f"cannot compare a {type(value).__name__}")


def _canonical_number(number: Decimal) -> str:
    """Return a number as text without trailing zeros.

    `Decimal.normalize` is not used, because it also rounds to the context's precision.
    """
    sign, digits, exponent = number.as_tuple()
    significant = "".join(map(str, digits)).rstrip("0")
    if not isinstance(exponent, int):  # The number is infinite or NaN, which only a default can be.
        return str(number)
    scale = exponent + len(digits) - len(significant)
    return f"{'-' * sign}{significant}e{scale}" if significant else "0"


def _group(kind: str, parts: Iterable[str]) -> str:
    return f"{kind}({','.join(parts)})"


def comparable(value: Any) -> str | None:
    """Return `canonical(value)`, or `None` if a masked secret makes the value incomparable."""
    text = canonical(value)
    return None if f'"{SECRET_MASK}"' in text else text


def show(inputs: Checker, arguments: Any) -> Any:
    """Return the arguments as JSON for a person, with defaults filled in and secrets masked."""
    # Arguments that are not a plain dict come from a framework guard, and may hold secrets to mask.
    if inputs.python is None:
        return duplicate(arguments) if type(arguments) is dict else as_json(arguments)
    dump = inputs.python.adapter.dump_python
    return as_json(dump(arguments, by_alias=True, round_trip=True, warnings=False))


def as_json(value: Any) -> Any:
    """Return a Python value in the JSON form that `show` gives it."""
    if isinstance(value, dict):
        value = {key: as_json(item) for key, item in value.items()}
    elif isinstance(value, set | frozenset):
        # Sort the items, because a set's order differs between processes.
        return sorted(map(as_json, value), key=_sorted_json)
    elif isinstance(value, _COLLECTIONS):
        return [as_json(item) for item in value]
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings")


def is_shown_as(value: Any, shown: Any) -> bool:
    """Return whether a Python value equals JSON from `show`. A masked secret equals nothing.

    Equal decimals, and equal times, may be shown differently: as "10.5" and "10.50", say.
    """
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, round_trip=True, warnings=False)
    if isinstance(value, Decimal | datetime) and isinstance(shown, str):
        read = Decimal if isinstance(value, Decimal) else datetime.fromisoformat
        with suppress(ValueError, ArithmeticError):
            return value == read(shown)
    if isinstance(value, dict) and isinstance(shown, dict) and value.keys() == shown.keys():
        return all(is_shown_as(item, shown[key]) for key, item in value.items())
    if isinstance(value, _COLLECTIONS) and isinstance(shown, list):
        return len(value) == len(shown) and all(map(is_shown_as, value, shown))
    text = comparable(shown)
    return text is not None and text == comparable(as_json(value))


def are_equal(a: Any, b: Any) -> bool:
    return canonical(a) == canonical(b)
