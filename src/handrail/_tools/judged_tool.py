"""What a ready-made rule knows of the tool whose call it judges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from handrail._schema.graph import Node, SchemaGraph, children


class JudgedTool:
    """A tool's name and input schema.

    Rules read arguments as JSON, which loses their types. A rule needs the schema to tell a
    `Decimal` from a string, a dict from a Pydantic model, and a default from a value that the
    language model chose.
    """

    def __init__(self, name: str, schema: Node | bool) -> None:
        self.name, self._schema = name, schema
        self._fields: dict[tuple[int, str | None], list[Node]] = {}

    @cached_property
    def root(self) -> list[Node]:
        """The schemas that apply to the arguments as a whole."""
        return self._graph.value_schemas([self._schema])

    def under(self, schemas: Sequence[Node], key: str) -> list[Node]:
        """Return the schemas that may apply to the value at `key`, or to its items."""
        return [each for node in schemas for each in self._under(node, key)]

    def _under(self, node: Node, key: str) -> list[Node]:
        # All unlisted keys share one entry, so that the cache is bounded by the schema's size.
        is_listed = key in node.get("properties", ())
        entry = id(node), key if is_listed else None
        if entry not in self._fields:
            others = children(node, ("additionalProperties", "patternProperties"))
            held = [node["properties"][key]] if is_listed else others
            self._fields[entry] = self._graph.value_schemas(held)
        return self._fields[entry]

    @cached_property
    def _graph(self) -> SchemaGraph:
        return SchemaGraph(self._schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return JudgedTool, (self.name, self._schema)
