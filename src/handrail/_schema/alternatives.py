"""Expands `$ref`, `allOf` and unions into a flat list of alternatives.

An *alternative* is one way for a value to be valid: a tuple of schemas that must all hold, with
references followed and one branch of each union taken. Other applicators, such as `not` and `if`,
are not expanded. So every valid value meets some alternative, but the reverse need not hold.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product

from handrail._schema.graph import UNIONS, Node, SchemaGraph

Nodes = tuple[Node, ...]


class Expander:
    """Expands each subschema of one document once.

    A part that cannot be expanded is reported to `give_up`. If that returns, the part is left
    out, which only allows more values.
    """

    def __init__(self, graph: SchemaGraph, most: int) -> None:
        self.graph = graph
        self._most = most
        # An entry is `None` while its schema is being expanded, which reveals a cycle.
        self._expanded: dict[int, list[Nodes] | None] = {}

    def give_up(self, reason: str) -> None:
        """Handle a part of the schema that cannot be expanded."""

    def own_alternatives(self, node: Node) -> list[Nodes]:
        """Return the alternatives of `node` alone, ignoring its `$ref`, `allOf` and unions."""
        return [(node,)]

    def splits(self, node: Node, union: str) -> bool:
        """Return whether each branch of `node[union]` becomes an alternative."""
        return True

    def expand(self, schemas: Iterable[Node | bool], where: str = "") -> list[Nodes]:
        """Return the alternatives of a value that must meet all of `schemas`.

        `where` is the value's path. It is used only in the message that is passed to `give_up`.
        """
        return self._combine(map(self.expand_one, schemas), where)

    def expand_one(self, node: Node | bool) -> list[Nodes]:
        """Return the alternatives of one schema."""
        if isinstance(node, bool):
            return [()] if node else []
        if id(node) not in self._expanded:
            self._expanded[id(node)] = None
            self._expanded[id(node)] = self._combine(self._factors(node), "")
        if (alternatives := self._expanded[id(node)]) is None:
            self.give_up("a reference leads back to itself")
            return [()]
        return alternatives

    def _factors(self, node: Node) -> Iterator[list[Nodes]]:
        """Yield one list of alternatives for each part of `node`, such as a union or a `$ref`.

        A valid value meets at least one alternative from each list.
        """
        target = self.graph.target(node)
        if ("$ref" in node and target is None) or node.keys() & {"$dynamicRef", "$recursiveRef"}:
            self.give_up("a reference is dynamic, or leaves the document")
        if "$ref" not in node or not self.graph.draft.ref_hides_siblings:
            yield self.own_alternatives(node)
            yield from map(self.expand_one, node.get("allOf", ()))
            for union in UNIONS:
                if union in node and self.splits(node, union):
                    yield [nodes for branch in node[union] for nodes in self.expand_one(branch)]
        elif "properties" in node:
            self.give_up("it lists keys beside a $ref, where its draft ignores them")
        if target is not None:
            yield self.expand_one(target)

    def _combine(self, factors: Iterable[list[Nodes]], where: str) -> list[Nodes]:
        combined: list[Nodes] = [()]
        for factor in factors:
            if len(combined) * len(factor) > self._most:
                self.give_up(f"{where or 'the root'} has too many alternatives")
                continue
            merged = ({id(node): node for node in a + b} for a, b in product(combined, factor))
            combined = [tuple(nodes.values()) for nodes in merged]
        return combined
