"""What a schema can already tell about a value that is not finished.

A *form* is one way for a value to be valid: schemas that must all hold, with references followed
and one branch of each union taken. A value is certain to fail once it fits none of its forms.
Whatever is not understood here (`not`, `if`, a union too wide) is left out of the forms. That only
allows more, so a valid value always keeps one.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from handrail._core.faults import Fault
from handrail._schema.draft import WHOLE_NUMBER
from handrail._schema.graph import Node, SchemaGraph
from handrail._schema.validator import SchemaValidator

_MOST_FORMS = 64
_DEEPEST_COMPOSITION = 32
_OF_SCALARS = (
    *("type", "enum", "const", "minLength", "maxLength", "pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
)
_NOTHING: Node = {"not": {}}


class EarlyCheck:
    """The forms of one schema, worked out as replies reach them and kept for later replies."""

    def __init__(self, schema: Node | bool, formats: bool) -> None:
        self._graph = SchemaGraph(schema)
        self._formats = formats
        self._dialect = schema.get("$schema") if isinstance(schema, dict) else None
        self.has_prefix_items = self._dialect is None or "2020-12" in self._dialect
        self.has_const = self._dialect is None or "draft-04" not in self._dialect
        self._places: dict[tuple[int, ...], list[Alternative]] = {}
        self.root = self.forms([schema])

    def forms(self, schemas: list[Any]) -> list[Alternative]:
        """The forms of a value that must meet all these schemas."""
        key = tuple(sorted(set(map(id, schemas))))
        if key not in self._places:
            choices = _combine([self._expand(schema, ()) for schema in schemas])
            self._places[key] = [Alternative(self, nodes) for nodes in choices]
        return self._places[key]

    def gate(self, rules: Node) -> SchemaValidator:
        dialect = {"$schema": self._dialect} if self._dialect else {}
        return SchemaValidator(dialect | rules, formats=self._formats)

    def _expand(self, node: Any, within: tuple[int, ...]) -> list[tuple[Node, ...]]:
        if node is False:
            return [(_NOTHING,)]
        if not isinstance(node, dict) or id(node) in within or len(within) > _DEEPEST_COMPOSITION:
            return [()]
        if node.get("$schema", self._dialect) != self._dialect and node != WHOLE_NUMBER:
            return [()]
        within = (*within, id(node))
        target = self._expand(self._graph.target(node), within)
        if "$ref" in node and self._graph.ref_hides_siblings:
            return target
        parts: list[list[tuple[Node, ...]]] = [[(node,)], target]
        parts += (self._expand(part, within) for part in node.get("allOf", ()))
        for union in filter(None, (node.get("anyOf"), node.get("oneOf"))):
            parts.append([form for branch in union for form in self._expand(branch, within)])
        return _combine(parts)


def _combine(parts: list[list[tuple[Node, ...]]]) -> list[tuple[Node, ...]]:
    if prod(map(len, parts)) > _MOST_FORMS:
        parts = [part for part in parts if len(part) == 1]
    return [sum(choice, ()) for choice in product(*parts)]


class Alternative:
    """Each check returns the fault that rules this form out, with a path from the value itself."""

    def __init__(self, early_check: EarlyCheck, nodes: tuple[Node, ...]) -> None:
        self._early_check = early_check
        self._nodes = nodes
        self._children: dict[str | int | None, list[Alternative]] = {}
        self._names = {name for node in nodes for name in node.get("properties", ())}
        self._positions = max((len(self._prefix(node)) for node in nodes), default=0)
        self._patterns = {
            pattern: early_check.gate({"pattern": pattern}).is_valid
            for node in nodes
            for pattern in node.get("patternProperties", ())
        }
        self._longest = min(self._all("maxLength"), default=None)
        self._most_items = min(self._all("maxItems"), default=None)
        self._choices = [
            *self._all("enum"),
            *([c] for c in self._all("const") if early_check.has_const),
        ]
        self._closed = [node for node in nodes if node.get("additionalProperties") is False]
        self._welcome = self._names.intersection(*(n.get("properties", ()) for n in self._closed))
        self.limits_growth = self._longest is not None or bool(self._choices)

    def _all(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self._nodes if keyword in node]

    def _gate(self, keywords: Iterable[str]) -> SchemaValidator:
        rules = [
            node
            if node is _NOTHING or node == WHOLE_NUMBER
            else {k: node[k] for k in keywords if k in node}
            for node in self._nodes
        ]
        return self._early_check.gate({"allOf": rules or [{}]})

    @cached_property
    def _types(self) -> SchemaValidator:
        return self._gate(["type"])

    @cached_property
    def _scalars(self) -> SchemaValidator:
        return self._gate(_OF_SCALARS)

    @cached_property
    def _sizes(self) -> SchemaValidator:
        return self._gate(["required", "minItems", "maxItems", "minProperties", "maxProperties"])

    def check_start(self, empty: Any) -> Fault | None:
        """An object, an array or a string has begun."""
        if not self._types.is_valid(empty):
            return self._types.faults(empty)[0]
        for choices in self._choices:
            if all(type(choice) is not type(empty) for choice in choices):
                return self._scalars.faults(empty)[0]
        return None

    def check_partial_string(self, so_far: tuple[str, int]) -> Fault | None:
        """A string has this beginning, and this length so far."""
        start, length = so_far
        if self._longest is not None and length > self._longest:
            return Fault((), "constraint", f"must have at most {self._longest} characters")
        for choices in self._choices:
            if not any(isinstance(choice, str) and choice.startswith(start) for choice in choices):
                return self._early_check.gate({"enum": choices}).faults(start)[0]
        return None

    def check_end(self, value: Any) -> Fault | None:
        gate = self._sizes if isinstance(value, (dict, list)) else self._scalars
        return None if gate.is_valid(value) else gate.faults(value)[0]

    def check_member(self, step: str | int) -> Fault | None:
        """A key, or the start of an item, has come."""
        if isinstance(step, int):
            if self._most_items is not None and step >= self._most_items:
                return Fault((), "constraint", f"must have at most {self._most_items} items")
        elif step not in self._welcome:
            for node in self._closed:
                if not self._declares(node, step):
                    known = dict.fromkeys(node.get("properties", ()), True)
                    closed = SchemaValidator(
                        {"properties": known, "additionalProperties": False}, formats=False
                    )
                    return closed.faults({step: None})[0]
        return None

    def child(self, step: str | int) -> list[Alternative]:
        if isinstance(step, int):
            key: str | int | None = min(step, self._positions)
        elif step in self._names:
            key = step
        elif self._patterns:
            return self._early_check.forms(self._schemas_for(step))
        else:
            key = None
        if key not in self._children:
            self._children[key] = self._early_check.forms(self._schemas_for(step))
        return self._children[key]

    def _schemas_for(self, step: str | int) -> list[Any]:
        if isinstance(step, str):
            return [
                schema
                for node in self._nodes
                for schema in self._declares(node, step) or [node.get("additionalProperties")]
            ]
        return [self._item_schema(node, step) for node in self._nodes]

    def _declares(self, node: Node, key: str) -> list[Any]:
        named = [node["properties"][key]] if key in node.get("properties", ()) else []
        patterns = node.get("patternProperties", {})
        return named + [patterns[pattern] for pattern in patterns if self._patterns[pattern](key)]

    def _prefix(self, node: Node) -> list[Any]:
        prefix = node.get("prefixItems" if self._early_check.has_prefix_items else "items")
        return prefix if isinstance(prefix, list) else []

    def _item_schema(self, node: Node, index: int) -> Any:
        if index < len(prefix := self._prefix(node)):
            return prefix[index]
        items = node.get("items")
        return node.get("additionalItems") if isinstance(items, list) else items
