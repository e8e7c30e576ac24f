"""Validated arguments: copying them, telling when two are the same, and showing them."""

from __future__ import annotations

import json
from collections import deque
from copy import copy, deepcopy
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from handrail._contract.checker import Checker
from handrail._faults import Refused

_SCALARS = frozenset({str, int, float, bool, type(None)})
_MASK = "**********"  # How Pydantic dumps a secret.


def duplicate(value: Any) -> Any:
    """A deep copy of the data. Any other object, which a validator may have put there, is shared.

    Validating again would not do: a default such as a fresh UUID would come out different.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is dict:
        return {key: duplicate(item) for key, item in value.items()}
    if kind in (list, tuple, set):
        return kind(map(duplicate, value))
    if isinstance(value, BaseModel):
        twin = value.__copy__()
        for held in (twin.__dict__, twin.__pydantic_extra__ or {}):
            for name, item in held.items():
                if type(item) not in _SCALARS:
                    held[name] = duplicate(item)
        return twin
    if is_dataclass(kind):
        twin = copy(value)
        for name in (field.name for field in fields(kind) if hasattr(value, field.name)):
            object.__setattr__(twin, name, duplicate(getattr(value, name)))
        return twin
    if isinstance(value, dict | deque | bytearray):
        return deepcopy(value)
    return value


def fingerprint(sent: bytes) -> str:
    """A digest of input JSON, whatever its spacing, key order and spelling of numbers."""
    from hashlib import sha256

    return sha256(_canonical(json.loads(sent, parse_float=_number)).encode()).hexdigest()


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def show(inputs: Checker, arguments: Any) -> Any:
    """The arguments as JSON for a person: defaults filled in, secrets masked."""
    if inputs.python is None:
        return duplicate(arguments)
    dump = inputs.python.adapter.dump_python
    return _as_json(dump(arguments, by_alias=True, round_trip=True, warnings=False))


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: _as_json(item) for key, item in value.items()}
    elif isinstance(value, set | frozenset):  # Each process would have an order of its own.
        return sorted(map(_as_json, value), key=_canonical)
    elif isinstance(value, list | tuple | deque):
        return [_as_json(item) for item in value]
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings")


def as_shown(inputs: Checker, arguments: Any, sent: bytes, shown: Any) -> Any:
    """The same input with the defaults that it had when it was `shown`; `None` if it cannot be."""
    now = show(inputs, arguments)
    if _canonical(now) == _canonical(shown):
        return arguments
    try:
        arguments = inputs.take(_with_defaults(json.loads(sent), now, shown))[0]
    except Refused:
        return None
    return arguments if _canonical(show(inputs, arguments)) == _canonical(shown) else None


def _with_defaults(sent: Any, now: Any, shown: Any) -> Any:
    parts = (sent, now, shown)
    if all(type(part) is list and len(part) == len(sent) for part in parts):
        return list(map(_with_defaults, *parts))
    if all(type(part) is dict for part in parts):
        for key in shown.keys() & now.keys():
            if key in sent:
                sent[key] = _with_defaults(sent[key], now[key], shown[key])
            elif now[key] != shown[key] and _MASK not in _canonical(shown[key]):
                sent[key] = shown[key]
    return sent
