"""Arguments as people read them: labelled fields, a line of summary, and what an edit changes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from handrail._core.faults import Path
from handrail._journal.reader import masked
from handrail._json.values import same
from handrail._schema.graph import SchemaGraph
from handrail._schema.shape import SECRET_MASK
from handrail.inbox._text import with_digits

ABSENT: Any = object()

# A value beyond these limits is shown, in full, as one field of JSON text.
_MAX_FIELDS, _MAX_DEPTH = 200, 4
_SUMMARY_FIELDS, _SUMMARY_LENGTH = 4, 60


class Shape:
    """What a schema says about one value: all the subschemas that may apply to it."""

    def __init__(self, graph: SchemaGraph, starts: list[Any]) -> None:
        self._graph = graph
        self._starts = [start for start in starts if isinstance(start, dict)]
        self.nodes = list(graph.members(starts, ("allOf", "anyOf", "oneOf")).values())

    @classmethod
    def of(cls, schema: dict[str, Any] | None) -> Shape:
        return cls(SchemaGraph(schema or True), [schema])

    def child(self, step: str | int) -> Shape:
        return Shape(self._graph, [_subschema(node, step) for node in self.nodes])

    def first(self, keyword: str) -> Any:
        return next((node[keyword] for node in self.nodes if keyword in node), None)

    def listed(self, keyword: str) -> list[Any]:
        """Return every subschema's entries under `keyword` in one list, such as all their types."""
        found = (node[keyword] for node in self.nodes if keyword in node)
        return [item for each in found for item in ([each] if isinstance(each, str) else each)]

    @property
    def title(self) -> str | None:
        """The value's own title. A referenced schema's title names a type, and is ignored."""
        return next((start["title"] for start in self._starts if "title" in start), None)

    @property
    def choices(self) -> list[Any]:
        """The non-null values of the schema's `enum` and `const`, or `[]` if others are allowed."""
        typed = [node for node in self.nodes if node.get("type") not in (None, "null")]
        if not all("enum" in node or "const" in node for node in typed):
            return []
        values = self.listed("enum") + [node["const"] for node in self.nodes if "const" in node]
        return [value for value in values if value is not None]


@dataclass(slots=True)
class Field:
    """One argument, or one member of an argument.

    `children` has the fields inside an object or a list, or is `None` if the value is shown whole.
    """

    path: Path
    value: Any
    shape: Shape
    children: list[Field] | None = field(default=None, init=False)

    @property
    def label(self) -> str:
        return self.shape.title or label_of(self.path[-1]) if self.key else label_of(self.path[-1])

    @property
    def key(self) -> str | None:
        return self.path[-1] if isinstance(self.path[-1], str) else None

    @property
    def unlike_key(self) -> bool:
        """Whether the label differs from the argument's real name, as with a misleading title."""
        return bool(self.key) and self.label.lower() != label_of(self.path[-1]).lower()

    @property
    def description(self) -> str | None:
        return self.shape.first("description") if self.key else None


class Change(NamedTuple):
    """One difference. `old` and `new` are each `(value,)`, or `()` where the value is absent."""

    label: str
    old: tuple[Any, ...]
    new: tuple[Any, ...]


def describe(args: Any, schema: dict[str, Any] | None = None) -> list[Field]:
    """Return the arguments as labelled fields."""
    if not isinstance(args, dict) or len(args) > _MAX_FIELDS:
        return [Field(("arguments",), args, Shape.of(None))]
    shape = Shape.of(schema)
    fields = [Field((key,), value, shape.child(key)) for key, value in args.items()]
    every = list(fields)
    for each in every:  # Expand breadth first, so that only the deepest values stay as JSON text.
        parts = parts_of(each.value)
        if parts and len(each.path) < _MAX_DEPTH and len(every) + len(parts) <= _MAX_FIELDS:
            each.children = [
                Field((*each.path, step), part, each.shape.child(step))
                for step, part in parts.items()
            ]
            every += each.children
    return fields


def summarize(args: Any) -> list[tuple[str, str]]:
    """Return short (label, text) pairs for the first few arguments, to show in a list's row.

    An ellipsis marks any text that was cut.
    """
    parts = parts_of(args)
    summary = [
        (_brief(label_of(key)), _brief(value))
        for key, value in islice(parts.items(), _SUMMARY_FIELDS)
    ]
    more = len(parts) - len(summary)
    return [*summary, ("", f"and {more:,} more")] if more else summary


def changes(old: Any, new: Any, schema: dict[str, Any] | None = None) -> list[Change]:
    """Return how `new` differs from `old`, with any new secret masked."""
    return list(_changes(old, new, masked(new, old, schema), ()))


def label_of(step: str | int) -> str:
    """Return "Order id" for `order_id` or `orderId`, and "Item 1" for a list's first item."""
    if isinstance(step, int):
        return f"Item {step + 1}"
    words = re.sub("(?<=[a-z])[A-Z](?=[a-z])", lambda letter: f" {letter[0].lower()}", step)
    words = re.sub("(?<=[^_])_(?=[^_])", " ", words)
    return words[:1].upper() + words[1:] if words.strip() else f'"{step}"'


def label_of_path(path: Path) -> str:
    return " › ".join(map(label_of, path))


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        value = parts_of(value).get(step, ABSENT)
    return value


def parts_of(value: Any) -> dict[Any, Any]:
    """Return the members of an object or the items of a list, by key or index."""
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _changes(old: Any, new: Any, shown: Any, path: Path) -> Iterator[Change]:
    if same(old, new):
        return
    is_resized = isinstance(old, list) and len(old) != len(parts_of(new))
    if type(old) is type(new) and isinstance(old, dict | list) and not is_resized:
        parts = [parts_of(each) for each in (old, new, shown)]
        for step in parts[0] | parts[1]:
            before, after, visible = (each.get(step, ABSENT) for each in parts)
            yield from _changes(before, after, visible, (*path, step))
    else:
        sides = (() if each is ABSENT else (each,) for each in (old, shown))
        yield Change(label_of_path(path), *sides)


def _subschema(node: dict[str, Any], step: str | int) -> Any:
    if isinstance(step, str):
        return node.get("properties", {}).get(step, node.get("additionalProperties"))
    items = node.get("items")
    by_position = items if isinstance(items, list) else node.get("prefixItems", [])
    return by_position[step] if step < len(by_position) else items


def _brief(value: Any) -> str:
    if isinstance(value, dict | list):
        shown = map(_brief, islice(parts_of(value).values(), _SUMMARY_FIELDS))
        text = ", ".join(shown) + "…" * (len(value) > _SUMMARY_FIELDS) or "empty"
    elif value is None or isinstance(value, bool):
        text = {None: "no value", True: "yes", False: "no"}[value]
    else:
        text = "••••••" if value == SECRET_MASK else with_digits(str(value))
    return text if len(text) <= _SUMMARY_LENGTH else f"{text[:_SUMMARY_LENGTH]}…"
