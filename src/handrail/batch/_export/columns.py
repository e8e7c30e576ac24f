"""Spreads a result over columns, whose names and types come from the contract."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from handrail._schema.alternatives import Expander, Nodes
from handrail._schema.describe import DECIMAL, PATTERNS
from handrail._schema.graph import Node, SchemaGraph
from handrail.batch._inputs.rows import narrowed

Path = tuple[str, ...]

_MAX_ALTERNATIVES = 1000
# After this many fields, an object stays in one cell, since references can multiply fields.
_MAX_FIELDS = 10_000
_MAX_INTEGER_DIGITS = 400
_FORMATS: dict[str, type] = {"date": date, "date-time": datetime, "time": time}
_PATTERNS = {DECIMAL: Decimal, PATTERNS["time"]: time, PATTERNS["naive date-time"]: datetime}
_TYPES: dict[str, type] = {"boolean": bool, "integer": int, "number": float, "object": dict}
_PARSERS: dict[type, Callable[[str], Any]] = {
    Decimal: Decimal,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
}
# Only text in these forms is converted. Python's parsers would also accept a bare date as midnight,
# or cut off nanoseconds.
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d:\d\d)?"
_DAY = r"\d{4}-\d\d-\d\d"
_FORMS = {Decimal: DECIMAL, date: _DAY, datetime: f"{_DAY}[T ]{_CLOCK}", time: _CLOCK}


@dataclass
class Field:
    """What the contract says about the value at one path.

    Attributes:
        types: The Python types that the value may have. If this is empty, the value keeps the type
            that it has in JSON.
        children: The fields inside the value. Each gets columns of its own.
        is_whole: Whether an object here is written into a single cell. That is the case for a map
            with arbitrary keys.
    """

    types: frozenset[type] = frozenset()
    children: dict[str, Field] = field(default_factory=dict)
    is_whole: bool = False

    def columns(self, path: Path = ()) -> Iterator[tuple[Path, frozenset[type]]]:
        """Yield the path and the types of each column that the contract declares."""
        if not self.children and (path or self.types - {dict}):
            yield path, self.types
        for key, child in self.children.items():
            yield from child.columns((*path, key))

    def cells(self, value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """Yield the path and the typed value of each cell of `value`."""
        if type(value) is dict and not self.is_whole:
            for key, inner in value.items():
                yield from self.children.get(key, _UNDECLARED).cells(inner, (*path, key))
        elif value is not None or (path and not self.children):
            yield path, self._typed(value)

    def _typed(self, value: Any) -> Any:
        if type(value) is str and str not in self.types:
            for kind in self.types & _PARSERS.keys():
                if re.fullmatch(_FORMS[kind], value.upper()):
                    with suppress(ValueError, ArithmeticError):  # A leap second stays text.
                        return _PARSERS[kind](value.upper())
        elif type(value) is int and Decimal in self.types:
            return Decimal(value)
        elif type(value) is Decimal and Decimal not in self.types:
            is_integer = int in self.types and float not in self.types
            if is_integer and value.adjusted() < _MAX_INTEGER_DIGITS and value == int(value):
                return int(value)
            return narrowed(value)
        return value


_UNDECLARED = Field()


def fields_of_schema(schema: Node | None) -> Field:
    """Return the root `Field` of a contract's schema, or an empty `Field` if there is no schema."""
    if schema is None:
        return _UNDECLARED
    expander, count = Expander(SchemaGraph(schema), _MAX_ALTERNATIVES), 0

    def build(alternatives: list[Nodes], above: frozenset[int]) -> Field:
        nonlocal count
        count += 1
        types = frozenset(kind for nodes in alternatives for kind in _types(nodes))
        objects = {id(node) for nodes in alternatives for node in nodes if node.get("properties")}
        if not objects or objects <= above or count > _MAX_FIELDS:
            return Field(types, is_whole=bool(above))
        inside: dict[str, list[Nodes]] = {}
        for nodes in alternatives:
            listed = [node.get("properties", {}) for node in nodes]
            for key in dict.fromkeys(key for each in listed for key in each):
                schemas = [each[key] for each in listed if key in each]
                inside.setdefault(key, []).extend(expander.expand(schemas))
        return Field(types, {key: build(each, above | objects) for key, each in inside.items()})

    return build(expander.expand([schema]), frozenset())


def _types(nodes: Nodes) -> set[type]:
    """Return the types of a value that meets all of `nodes`."""
    names = {"string", "array", *_TYPES}
    text: type = str
    for node in nodes:
        if allowed := node.get("type"):
            allowed = {allowed} if isinstance(allowed, str) else set(allowed)
            names &= allowed | ({"integer"} if "number" in allowed else set())
        text = _FORMATS.get(node.get("format", ""), _PATTERNS.get(node.get("pattern", ""), text))
        if choices := [node["const"]] if "const" in node else node.get("enum"):
            return {type(choice) for choice in choices if choice is not None}
    return {text if name == "string" else _TYPES.get(name, list) for name in names}
