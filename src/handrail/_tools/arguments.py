"""Validated arguments: copying them, telling when two are the same, and showing them."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from handrail._contract.checker import Checker
from handrail._core.faults import Refused

_SCALARS = frozenset({str, int, float, bool, type(None)})
_MASK = "**********"  # How Pydantic dumps a secret.
_set_values, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def duplicate(value: Any) -> Any:
    """A deep copy of the data. Any other object, which a validator may have put there, is shared.

    Validating again would not do: a default such as a fresh UUID would come out different.
    """
    kind: Any = type(value)
    return value if kind in _SCALARS else _copier(kind)(value)


@lru_cache(1024)
def _copier(kind: type) -> Callable[[Any], Any]:
    if kind is dict:
        return _copy_dict
    if kind in (list, tuple, set):
        return lambda value: kind(map(duplicate, value))
    if issubclass(kind, BaseModel):
        return _copy_root_model if issubclass(kind, RootModel) else _copy_model
    if is_dataclass(kind):
        return _copy_dataclass
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return lambda value: value._make(map(duplicate, value))
    return deepcopy if issubclass(kind, dict | deque | bytearray) else lambda value: value


def _copy_dict(value: dict[Any, Any]) -> dict[Any, Any]:
    twin = value.copy()
    for key, item in value.items():
        if type(item) not in _SCALARS:
            twin[key] = duplicate(item)
    return twin


def _copy_model(value: BaseModel) -> BaseModel:
    """What `copy` does, in a third of its time, which would be a fifth of a whole call."""
    twin = object.__new__(type(value))
    extra, private = value.__pydantic_extra__, value.__pydantic_private__
    _set_values(twin, _copy_dict(value.__dict__))
    _set_given(twin, value.__pydantic_fields_set__.copy())
    _set_extra(twin, extra if extra is None else _copy_dict(extra))
    _set_private(twin, private if private is None else _copy_dict(private))
    return twin


def _copy_root_model(value: RootModel[Any]) -> RootModel[Any]:
    twin = copy(value)
    _set_values(twin, _copy_dict(value.__dict__))
    return twin


def _copy_dataclass(value: Any) -> Any:
    twin = copy(value)
    for name in (field.name for field in fields(value) if hasattr(value, field.name)):
        object.__setattr__(twin, name, duplicate(getattr(value, name)))
    return twin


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
        arguments = inputs.check_value(_with_defaults(json.loads(sent), now, shown))[0]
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
