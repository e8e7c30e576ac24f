"""What each provider's strict mode accepts and how it counts its limits, as its docs say."""

from __future__ import annotations

import re
import sys
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from handrail._dialects.names import NameRule
from handrail._schema.graph import Node, children

# A pattern must be anchored, since a grammar matches whole strings where JSON Schema searches.
_PORTABLE_PATTERN = re.compile(r"\^(?!.*(?:\(\?[^:]|\\[bBkpP1-9])).*(?<!\\)\$", re.DOTALL)
# Splits a pattern into escapes, character classes, parentheses and `|`.
_GROUP_OR_ESCAPE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|[()|]")
_FORMATS = frozenset(
    ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
)
_LARGE_ENUM = 250
_NOT_SUMMED = ("depth", "large_enum_characters")


class Inexpressible(Exception):
    """Strict mode would change what the schema means. The text says where and why."""


class Size(NamedTuple):
    """The quantities in a schema or a request that providers set limits on."""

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

    def excess_over(self, limits: Size) -> str | None:
        """Return a message about the first of `limits` that this size exceeds, or `None`."""
        for name, count, limit in zip(self._fields, self, limits, strict=True):
            if count > limit:
                return f"it is past the limit of {limit} on {name.replace('_', ' ')}"
        return None


def measure(root: Node) -> Size:
    """Return the size of an exported schema. A definition counts at each use, to be safe."""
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


@dataclass(frozen=True, eq=False)
class Dialect:
    """The subset of JSON Schema that one provider takes in strict mode."""

    keywords: frozenset[str]  # The provider enforces these keywords, besides types and keys.
    formats: frozenset[str]
    limits: Size = field(default_factory=Size.unbounded)  # These limits apply to each schema.
    request_limits: Size = field(default_factory=Size.unbounded)
    requires_all: bool = False  # Every property must be required.
    open_objects: bool = False  # The provider accepts maps, and values of any type.
    # This is "any", "none", or "optional", which allows recursion only in an optional property.
    recursion: str = "any"
    any_root: bool = False  # An answer need not be an object. A tool's arguments always are.
    enum_kinds: frozenset[str] = frozenset(("string", "integer", "number", "boolean"))
    max_min_items: float = float("inf")
    loose_answers: bool = False  # The provider accepts any answer schema, as a hint.
    # A key or an enum's string must not match this pattern.
    refused_in_literals: re.Pattern[str] | None = None
    # A tool's top-level keys must match this pattern.
    parameter_name: re.Pattern[str] | None = None
    names: NameRule = field(default_factory=NameRule)

    def enforces(self, keyword: str, value: Any) -> bool:
        if keyword not in self.keywords:
            return False
        if keyword == "format":
            return value in self.formats
        if keyword == "pattern":
            is_portable = _PORTABLE_PATTERN.fullmatch(value) and not _has_bare_choice(value)
            return bool(is_portable) and is_python_pattern(value)
        return keyword != "minItems" or value <= self.max_min_items


def is_python_pattern(pattern: str) -> bool:
    """Return whether Python compiles `pattern`. If it does not, OpenAI refuses the schema."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def _has_bare_choice(pattern: str) -> bool:
    """Return whether a `|` stands outside every group, as in `^a|b$`, and breaks the anchors."""
    depth = 0
    for token in _GROUP_OR_ESCAPE.findall(pattern):
        depth += (token == "(") - (token == ")")
        if token == "|" and not depth:
            return True
    return False


_BOUNDS = ("minimum", "maximum", "minItems", "maxItems")

OPENAI = Dialect(
    frozenset(
        (*_BOUNDS, "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "format")
    ),
    _FORMATS,
    limits=Size.unbounded(
        depth=10,
        properties=5000,
        enum_values=1000,
        characters=120_000,
        large_enum_characters=15_000,
    ),
    requires_all=True,
    loose_answers=True,
    refused_in_literals=re.compile(r'["\\\x00-\x1f]'),
)
OPENAI_FINE_TUNED = replace(OPENAI, keywords=frozenset())

ANTHROPIC = Dialect(
    frozenset(("pattern", "format", "minItems")),
    _FORMATS | {"uri"},
    limits=Size.unbounded(optional=24, unions=16),
    request_limits=Size.unbounded(optional=24, unions=16, tools=20),
    recursion="none",
    max_min_items=1,
    parameter_name=re.compile(r"[A-Za-z0-9_.-]{1,64}"),
)

GEMINI = Dialect(
    frozenset((*_BOUNDS, "prefixItems", "format")),
    frozenset(("date-time", "date", "time")),
    open_objects=True,
    recursion="optional",
    any_root=True,
    enum_kinds=frozenset(("string", "integer", "number")),
    names=NameRule(re.compile(r"[^A-Za-z0-9_.:-]"), re.compile(r"[A-Za-z_]"), 128),
)
