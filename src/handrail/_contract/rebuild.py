"""Rebuilds a checked result from storage, so that it equals the original value.

Validating the stored JSON would not do that: validators would change the value a second time, and
serializers may have changed it when it was dumped. So `record_value` writes one of these records
beside the JSON:

- "plain": the value is its JSON.
- `{"exact": ...}`: the Python value itself, as JSON in which `{"$": CLASS, "of": ...}` stands for
  an instance. It is put together again without running validators.
- "from_json": the value can be built from its JSON. That was tried before it was stored, or a
  person supplied the JSON.
- "lost": the value holds something that its JSON leaves out, such as a secret. That is not stored.

Results in journals of format 1 have no such record. They are built from their JSON, but only if
that JSON cannot have omitted anything.
"""

from __future__ import annotations

import json
import re
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import Enum
from functools import cached_property, lru_cache, partial
from pathlib import PurePath
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel, ConfigDict, TypeAdapter
from pydantic_core import to_json

from handrail._contract.outputs import Outputs
from handrail._contract.pydantic.compile import compile_validator
from handrail._contract.pydantic.core_schema import Part, is_users, rewritten
from handrail._contract.pydantic.types import PythonType
from handrail._json.values import same
from handrail._schema.shape import SECRET_MASK

FROM_JSON = "from_json"

_SCALARS = frozenset({int, float, bool, type(None)})
_COLLECTIONS = (tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, Counter)
_VALIDATORS = ("function-before", "function-after", "function-wrap")
_WORD = re.compile(r"\w+")
_ANY_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class ValueLost(Exception):
    """The value cannot be stored, or cannot be built again from what was stored."""


def record_value(outputs: Outputs, value: Any, data: Any) -> Any:
    """Return the record to store beside the JSON `data`, so that `rebuild` can restore `value`.

    The module's docstring lists the kinds of record.
    """
    python = outputs.python
    if python is None:
        return "plain"
    if not _excludes_fields(python):
        with suppress(Exception):  # User code may raise anything here, as a failing `__eq__` does.
            exact = _Encoder(data).encode(value)
            return "plain" if same(exact, data) else {"exact": exact}
    return record_without_values(outputs, value, data)


def record_without_values(outputs: Outputs, value: Any, data: Any) -> str:
    """Do what `record_value` does, with a record that holds no part of `value`."""
    with suppress(Exception):
        if outputs.python is None or _from_json(outputs, outputs.python, data) == value:
            return FROM_JSON
    return "lost"


def rebuild(outputs: Outputs, data: Any, record: Any) -> Any:
    """Return the value that had the JSON `data`. `record` is from `record_value`, or `None`.

    Raises `ValueLost`, or `Refused` if the data no longer meets the contract.
    """
    python = outputs.python
    if python is None:
        return outputs.instance(data)
    if record == "lost":
        raise ValueLost
    if record not in (None, FROM_JSON) and outputs.validator.is_valid(data):
        if record == "plain":
            return data
        with suppress(ValueLost):  # A class has changed since the value was stored.
            return _Decoder(python).decode(record["exact"])
        if any(part["type"] == "any" for part in python.parts):
            raise ValueLost
    if record is None and (_excludes_fields(python) or SECRET_MASK in json.dumps(data)):
        raise ValueLost
    return _from_json(outputs, python, data)


class _Encoder:
    """Writes a value as JSON in which each instance is tagged with its class.

    It raises `ValueLost` for a string with words that are not in the result's own JSON, `data`. A
    serializer has hidden those words, so they may be a secret.
    """

    def __init__(self, data: Any) -> None:
        self._data = data

    @cached_property
    def _words_shown(self) -> set[str]:
        return _words(self._data)

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        is_text = isinstance(value, str | AnyUrl | PurePath) and not isinstance(value, Enum)
        if is_text and not _words(str(value)) <= self._words_shown:
            raise ValueLost
        if kind is str:
            return value
        if kind is list:
            return list(map(self.encode, value))
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        return {"$": f"{kind.__module__}:{kind.__qualname__}", "of": self._contents(value)}

    def _contents(self, value: Any) -> Any:
        kind: Any = type(value)
        if isinstance(value, BaseModel):
            if getattr(value, "__pydantic_private__", None):
                raise ValueLost
            declared = {name: getattr(value, name) for name in type(value).model_fields}
            return [
                self.encode(declared),
                self.encode(value.model_extra),
                [*value.model_fields_set],
            ]
        if is_dataclass(kind) and not hasattr(kind, "__get_pydantic_core_schema__"):
            declared = {field.name: getattr(value, field.name) for field in fields(kind)}
            return self.encode(declared | getattr(value, "__dict__", {}))
        if kind in _COLLECTIONS or _is_named_tuple(kind):
            return list(map(self.encode, value))
        if kind in _MAPPINGS:
            return [list(map(self.encode, pair)) for pair in value.items()]
        if kind is datetime:  # A datetime's JSON would keep the offset, but lose the time zone.
            zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
            return [value.isoformat(), zone]
        text = _adapter(kind).dump_json(value).decode()
        # The JSON does not give the value back. For example, a secret is dumped as a mask.
        if _adapter(kind).validate_json(text) != value:
            raise ValueLost
        return text


class _Decoder:
    """Reads what `_Encoder` wrote. It uses only classes that are loaded, and imports nothing."""

    def __init__(self, python: PythonType) -> None:
        self._declared = {p["cls"].__qualname__: p["cls"] for p in python.parts if "cls" in p}
        self._classes: dict[str, Any] = {}

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is list:
            return list(map(self.decode, encoded))
        if type(encoded) is not dict:
            return encoded
        if "$" not in encoded:
            return {key: self.decode(item) for key, item in encoded.items()}
        name = encoded["$"]
        if name not in self._classes:
            self._classes[name] = self._find_class(*name.split(":"))
        try:
            return self._instance(self._classes[name], encoded["of"])
        except (TypeError, ValueError, LookupError) as error:
            raise ValueLost from error

    def _find_class(self, module: str, name: str) -> type:
        """Return the class with this name, or raise `ValueLost`.

        The contract's own classes are searched too, because a class may be local to a function, or
        may have moved to another module.
        """
        declared = self._declared.get(name)
        if declared and declared.__module__ == module:
            return declared  # type: ignore[no-any-return]
        loaded: object = sys.modules.get(module)
        for step in name.split("."):
            loaded = getattr(loaded, "__dict__", {}).get(step)
        subclasses = (each for kind in self._declared.values() for each in _subclasses(kind))
        for found in (loaded, declared, *(s for s in subclasses if s.__qualname__ == name)):
            if isinstance(found, type):
                return found
        raise ValueLost

    def _instance(self, kind: Any, contents: Any) -> Any:
        if isinstance(contents, str):
            return _adapter(kind).validate_json(contents)
        contents = self.decode(contents)
        if issubclass(kind, BaseModel):
            declared, extra, given = contents
            if declared.keys() != kind.model_fields.keys() or kind.__private_attributes__:
                raise ValueLost
            # Build the model as unpickling does, so that no validator runs.
            model = kind.__new__(kind)
            state = {"__dict__": declared, "__pydantic_fields_set__": set(given)}
            model.__setstate__(state | {"__pydantic_extra__": extra, "__pydantic_private__": None})
            return model
        if is_dataclass(kind):
            if any(field.name not in contents for field in fields(kind)):
                raise ValueLost
            instance = object.__new__(kind)  # type: ignore[arg-type]
            for name, item in contents.items():
                object.__setattr__(instance, name, item)
            return instance
        if kind is datetime:
            moment, zone = datetime.fromisoformat(contents[0]), contents[1]
            return moment.astimezone(ZoneInfo(zone)) if zone else moment
        if kind in _COLLECTIONS or kind in _MAPPINGS:
            return kind(dict(contents) if kind in _MAPPINGS else contents)
        if _is_named_tuple(kind):
            return kind._make(contents)
        raise ValueLost


def _from_json(outputs: Outputs, python: PythonType, data: Any) -> Any:
    """Build a value from the stored JSON `data`, or raise `ValueLost`.

    Prefer a value whose dump equals `data`. If there is none, a person may have written `data` as
    input, so build it as input, unless the type has a user's serializer or a post-init hook.
    """

    def dumps_as_data(value: Any) -> bool:
        dump = python.adapter.dump_python(value, mode="json", by_alias=True, warnings="error")
        return same(dump, data)

    text = to_json(data)
    with suppress(ValueError):
        value = _without_validators(python, by_serialization_alias=True)(text)
        if outputs.validator.is_valid(data) and dumps_as_data(value):
            return value
    # Try the user's validators next, since one of them may undo a serializer.
    value = outputs.instance(data)
    with suppress(ValueError):
        if dumps_as_data(value):
            return value
        if not any(is_users(p.get("serialization")) or p.get("post_init") for p in python.parts):
            return _without_validators(python, by_serialization_alias=False)(text)
    raise ValueLost


@lru_cache(256)
def _without_validators(python: PythonType, by_serialization_alias: bool) -> Callable[..., Any]:
    """Return a function that builds the type from JSON text without the user's validators."""

    def change(_: Part, part: Part) -> Part:
        if part["type"] in _VALIDATORS and is_users(part["function"]):
            return part["schema"] | {key: part[key] for key in ("ref",) if key in part}  # type: ignore[no-any-return]
        if by_serialization_alias and part["type"].endswith("-field"):
            part.pop("validation_alias", None)
            if "serialization_alias" in part:
                part["validation_alias"] = part["serialization_alias"]
        if part["type"] == "model":
            part["custom_init"] = False
        if "ser_json_bytes" in part.get("config", ()):
            part["config"] = part["config"] | {"val_json_bytes": part["config"]["ser_json_bytes"]}
        return part

    schema = rewritten(python.adapter.core_schema, change)
    return partial(compile_validator(schema).validate_json, strict=False)


def _excludes_fields(python: PythonType) -> bool:
    return any(
        part.get("serialization_exclude") or part.get("serialization_exclude_if")
        for part in python.parts
    )


def _words(value: Any) -> set[str]:
    return set(_WORD.findall(json.dumps(value, ensure_ascii=False).casefold()))


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_make")


def _subclasses(kind: Any) -> Iterator[type]:
    # Try the newest subclass first, in case a class was redefined.
    for subclass in reversed(kind.__subclasses__()):
        yield subclass
        yield from _subclasses(subclass)


@lru_cache(256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=_ANY_BYTES if issubclass(kind, bytes) else None)
