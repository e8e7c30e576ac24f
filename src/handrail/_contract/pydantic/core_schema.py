"""Finding one's way around Pydantic's core schemas."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

Part = dict[str, Any]

_NOT_SCHEMAS = ("metadata", "default", "expected", "members", "config")


def parts_of(schema: Any) -> Iterator[Part]:
    """Every node of a core schema."""
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from parts_of(item)
    elif isinstance(schema, dict):
        if _is_part(schema):
            yield schema
        for key in _held(schema):
            yield from parts_of(schema[key])


def rewritten(schema: Any, change: Callable[[Part, Part], Part]) -> Any:
    """A copy in which each node is `change(original, its copy)`, innermost first."""
    if isinstance(schema, list | tuple):
        return type(schema)(rewritten(item, change) for item in schema)
    if not isinstance(schema, dict):
        return schema
    copy = schema | {key: rewritten(schema[key], change) for key in _held(schema)}
    return change(schema, copy) if _is_part(schema) else copy


def _is_part(schema: Part) -> bool:
    return isinstance(schema.get("type"), str)


def _held(schema: Part) -> list[str]:
    return [key for key in schema if not (key in _NOT_SCHEMAS and _is_part(schema))]
