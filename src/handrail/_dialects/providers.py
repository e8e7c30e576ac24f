"""What each provider's strict mode takes, from its documentation."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from handrail._dialects.sizes import Size

# A pattern must be anchored, since a grammar matches whole strings where JSON Schema searches.
_PORTABLE_PATTERN = re.compile(r"\^(?!.*(?:\(\?[^:]|\\[bBkpP1-9])).*(?<!\\)\$", re.DOTALL)
_GROUP_OR_ESCAPE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|[()|]")
_FORMATS = frozenset(
    ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
)


class Inexpressible(Exception):
    """Strict mode would change what the schema means. The text says where and why."""


@dataclass(frozen=True, eq=False)
class Dialect:
    keywords: frozenset[str]  # The constraints that it enforces, beside types and keys.
    formats: frozenset[str]
    most: Size = field(default_factory=Size.unbounded)  # In one schema.
    most_per_request: Size = field(default_factory=Size.unbounded)
    requires_all: bool = False  # Every property must be required.
    open_objects: bool = False  # It takes maps, and values of any type.
    recursion: str = "any"  # Or "none", or "optional": only in a property that is not required.
    any_root: bool = False  # An answer need not be an object. A tool's arguments always are.
    enum_kinds: frozenset[str] = frozenset(("string", "integer", "number", "boolean"))
    most_min_items: float = float("inf")
    loose_answers: bool = False  # It takes any schema for an answer, as a hint.
    bad_in_name: re.Pattern[str] = re.compile(r"[^A-Za-z0-9_-]")
    name_starts: re.Pattern[str] = re.compile(r".")
    longest_name: int = 64

    def enforces(self, keyword: str, value: Any) -> bool:
        if keyword not in self.keywords:
            return False
        if keyword == "format":
            return value in self.formats
        if keyword == "pattern":
            return bool(_PORTABLE_PATTERN.fullmatch(value)) and not _has_bare_choice(value)
        return keyword != "minItems" or value <= self.most_min_items


def _has_bare_choice(pattern: str) -> bool:
    """In `^a|b$` neither branch is anchored at both ends."""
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
    most=Size.unbounded(
        depth=10,
        properties=5000,
        enum_values=1000,
        characters=120_000,
        large_enum_characters=15_000,
    ),
    requires_all=True,
    loose_answers=True,
)
OPENAI_FINE_TUNED = replace(OPENAI, keywords=frozenset())

ANTHROPIC = Dialect(
    frozenset(("pattern", "format", "minItems")),
    _FORMATS | {"uri"},
    most=Size.unbounded(optional=24, unions=16),
    most_per_request=Size.unbounded(optional=24, unions=16, tools=20),
    recursion="none",
    most_min_items=1,
)

GEMINI = Dialect(
    frozenset((*_BOUNDS, "prefixItems", "format")),
    frozenset(("date-time", "date", "time")),
    open_objects=True,
    recursion="optional",
    any_root=True,
    enum_kinds=frozenset(("string", "integer", "number")),
    bad_in_name=re.compile(r"[^A-Za-z0-9_.:-]"),
    name_starts=re.compile(r"[A-Za-z_]"),
    longest_name=128,
)
