"""Prepares a Python object for Pydantic's dump: bounds its size, and converts NumPy's scalars."""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from pydantic import BaseModel

from handrail._contract.pydantic.core_schema import Part, named_fields, parts_of
from handrail._core.faults import Refused
from handrail._json.values import Limits, too_deep, too_large

Sizer = Callable[[list[Any]], int]
_SCALARS = frozenset({int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


class Instances:
    """Prepares objects of one type for dumping. `parts` are the nodes of its core schema."""

    def __init__(self, parts: list[Part], limits: Limits) -> None:
        self._limits = limits
        self._dumped_fields = _dumped_fields(parts)
        self._is_measurable = not any(map(_hides_members, parts))
        self._reader_of: Callable[[Any], Any] = lru_cache(256)(self._make_reader)

    def prepare(self, value: Any) -> Any:
        """Return `value`, or a copy without NumPy's scalars. Raises `Refused` past a limit."""
        kinds = self._measure(value) if self._is_measurable else None
        # If NumPy was never imported, the value cannot contain NumPy scalars.
        numpy = sys.modules.get("numpy")
        if numpy and (kinds is None or any(issubclass(kind, numpy.generic) for kind in kinds)):
            with suppress(RecursionError):
                return _without_numpy(value, numpy, {})
        return value

    def _measure(self, value: Any) -> set[type]:
        """Return the classes in `value`. Raises `Refused` if its dump must exceed a limit.

        A dump repeats a shared object at every reference to it, so a small value can expand to fill
        memory. A lower bound on the dump's size is therefore computed before dumping.
        """
        room, level, readers = self._limits.max_bytes, [value], {}
        for _ in range(self._limits.max_depth + 1):
            below: list[Any] = []
            for item in level:
                if (kind := type(item)) is str:
                    room -= len(item)
                elif kind not in _SCALARS:
                    if kind not in readers:
                        readers[kind] = self._reader_of(kind)
                    below += readers[kind](item)
                    if 2 * len(below) > room:
                        break
            room -= 2 * len(below)  # Each value has at least one character, and a separator.
            if room < 0:
                raise Refused(too_large(self._limits.max_bytes))
            if not (level := below):
                return set(readers)
        raise Refused(too_deep(self._limits.max_depth))

    def _make_reader(self, kind: Any) -> Callable[[Any], Iterable[Any]]:
        """Return a function that takes a `kind` object and lists the members that are dumped.

        Members that a dump may omit are not listed, so that the measured size is a lower bound.
        """
        if issubclass(kind, dict):
            return lambda mapping: chain(mapping, mapping.values())
        if issubclass(kind, _COLLECTIONS):
            return iter
        known = self._dumped_fields
        names = next((known[base] for base in kind.__mro__ if base in known), None)
        # The contract does not declare this class, so an `Any` field holds it. Use the class's own
        # schema.
        if names is None and hasattr(kind, "__pydantic_core_schema__"):
            parts = list(parts_of(kind.__pydantic_core_schema__))
            names = [] if any(map(_hides_members, parts)) else _dumped_fields(parts).get(kind)
        elif names is None and dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
        if names == ["root"] and getattr(kind, "__pydantic_root_model__", False):
            return lambda model: self._reader_of(type(model.root))(model.root)
        return partial(_attributes, names or [])


def plain_sizer(part: Part, most: int, in_list: bool = False) -> Sizer | None:
    """Return a function that quickly gives a lower bound on the dump size of plain values.

    The function takes a list of values of the type `part`. It counts only lists and the strings in
    them, one field at a time, and may stop early once the size exceeds `most`.

    Returns `None` if the type has no list, since only a list can repeat an object many times.
    """
    kind = part["type"]
    if kind == "str":
        return (lambda values: sum(map(len, values))) if in_list else None
    if kind == "list":
        items = plain_sizer(part.get("items_schema", {"type": "any"}), most, True)
        return partial(_size_of_lists, items, most)
    if "fields" in part and kind != "dataclass":
        sizers = ((name, plain_sizer(field, most, in_list)) for name, field in named_fields(part))
        fields = [(itemgetter(name), sizer) for name, sizer in sizers if sizer]
        return partial(_size_of_fields, fields) if fields else None
    if "schema" not in part or not (inner := plain_sizer(part["schema"], most, in_list)):
        return None
    if kind == "nullable":
        return lambda values: inner([value for value in values if value is not None])
    if kind in ("model", "dataclass"):
        read = attrgetter("root" if part.get("root_model") else "__dict__")
        return lambda values: inner(list(map(read, values)))
    return inner


def _size_of_lists(items: Sizer | None, most: int, lists: list[Any]) -> int:
    size = 2 * sum(map(len, lists))
    return size + items(list(chain.from_iterable(lists))) if items and size <= most else size


def _size_of_fields(fields: list[tuple[Any, Sizer]], objects: list[Any]) -> int:
    size = 0
    for read, sizer in fields:
        size += sizer(list(map(read, objects)))
    return size


def _attributes(names: list[str], value: Any) -> list[Any]:
    # Read `__dict__` directly, because getting a deprecated field as an attribute would warn.
    held = getattr(value, "__dict__", None)
    if held:
        return [held[name] for name in names if name in held]
    return [getattr(value, name, None) for name in names]


def _dumped_fields(parts: list[Part]) -> dict[type, list[str]]:
    """Return the fields of each model and dataclass that are always dumped."""
    found = {}
    for part in parts:
        if part["type"] in ("model", "dataclass"):
            inner = part["schema"]
            while inner["type"].startswith("function") and "schema" in inner:
                inner = inner["schema"]
            if part.get("root_model"):
                found[part["cls"]] = ["root"]
            elif inner["type"] in ("model-fields", "dataclass-args"):
                found[part["cls"]] = [n for n, f in named_fields(inner) if not _is_excluded(f)]
    return found


def _is_excluded(field: Part) -> bool:
    return bool(field.get("serialization_exclude") or field.get("serialization_exclude_if"))


def _hides_members(part: Part) -> bool:
    """Return whether a dump of `part` may omit members, as a user's own serializer can."""
    function = part.get("serialization", {}).get("function")
    if function and not str(getattr(function, "__module__", "")).startswith("pydantic"):
        return True
    return part["type"] == "typed-dict-field" and _is_excluded(part)


def _without_numpy(value: Any, numpy: Any, done: dict[int, Any]) -> Any:
    """Return `value` with NumPy scalars made Python ones. Only parts that change are copied."""
    if isinstance(value, numpy.generic):
        return value.item() if value.dtype.kind in "biufU" else value
    if type(value) is str or type(value) in _SCALARS:
        return value
    if id(value) not in done:
        # This placeholder ends the recursion if the object contains itself.
        done[id(value)] = value
        done[id(value)] = _converted(value, partial(_without_numpy, numpy=numpy, done=done))
    return done[id(value)]


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    def changed(items: list[Any]) -> list[Any] | None:
        new = list(map(convert, items))
        return new if any(a is not b for a, b in zip(new, items, strict=True)) else None

    if isinstance(value, dict):
        if new := changed([*value, *value.values()]):
            value = copy(value)
            value.clear()
            for key, item in zip(new[: len(new) // 2], new[len(new) // 2 :], strict=True):
                value[key] = item
    elif isinstance(value, _COLLECTIONS):
        if new := changed(list(value)):
            return getattr(value, "_make", type(value))(new)
    elif isinstance(value, BaseModel):
        if new := changed([vars(value), value.model_extra]):
            value = copy(value)
            vars(value).update(new[0])
            object.__setattr__(value, "__pydantic_extra__", new[1])
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        if new := changed([getattr(value, name) for name in names]):
            value = copy(value)
            for name, item in zip(names, new, strict=True):
                object.__setattr__(value, name, item)
    return value
