"""Counting what providers set limits on."""

from __future__ import annotations

import sys
from typing import NamedTuple, Self

from handrail._schema.graph import Node, children

_LARGE_ENUM = 250
_NOT_SUMMED = ("depth", "large_enum_characters")


class Size(NamedTuple):
    depth: int = 0
    properties: int = 0
    optional: int = 0
    unions: int = 0
    enum_values: int = 0
    characters: int = 0
    large_enum_characters: int = 0
    tools: int = 0

    @classmethod
    def unbounded(cls, **bounds: int) -> Self:
        return cls(**dict.fromkeys(cls._fields, sys.maxsize) | bounds)

    def plus(self, other: Size) -> Size:
        pairs = zip(self._fields, self, other, strict=True)
        return Size(*(max(a, b) if name in _NOT_SUMMED else a + b for name, a, b in pairs))

    def excess_over(self, most: Size) -> str | None:
        for name, count, limit in zip(self._fields, self, most, strict=True):
            if count > limit:
                return f"it is past the limit of {limit} on {name.replace('_', ' ')}"
        return None


def measure(root: Node) -> Size:
    """The size of an exported schema, counting a definition at each use, as a provider may."""
    definitions = root.get("$defs", {})
    known: dict[str, Size] = {}

    def size_of(node: Node) -> Size:
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if name not in known:
                known[name] = Size()
                known[name] = size_of(definitions[name])
            return known[name]
        size = _own_size(node)
        for child in children(node, ("properties", "items", "anyOf")):
            size = size.plus(size_of(child))
        return size._replace(depth=size.depth + ("properties" in node or "items" in node))

    return size_of(root).plus(Size(characters=sum(map(len, definitions))))


def _own_size(node: Node) -> Size:
    keys, values = node.get("properties", {}), node.get("enum", ())
    in_values = sum(len(str(value)) for value in values)
    return Size(
        properties=len(keys),
        optional=len(keys) - len(node.get("required", ())),
        unions=int("anyOf" in node),
        enum_values=len(values),
        characters=sum(map(len, keys)) + in_values,
        large_enum_characters=in_values if len(values) > _LARGE_ENUM else 0,
    )
