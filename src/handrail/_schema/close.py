"""Closes the objects of a JSON Schema that list their properties and say nothing of others.

`allOf`, `$ref` and conditionals spread one object over several schemas, and closing each of them
would refuse the keys of the rest. So the work is done by place in the instance:

- A *site* is a schema that stands for a place: the root, a property's schema, an array's items.
- A site's *members* are all the schemas that apply at that same place.
- The site alone is closed, and is given every key that its members declare.

A site that only forwards, to the branches of a union or to a definition, is left as it is and each
of those is closed instead. That is tighter, and leaves ordinary schemas looking ordinary.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from handrail._schema.graph import Node, SchemaGraph, children, copy_json, keys_of

_UNIONS = ("anyOf", "oneOf")
_PARTS = ("allOf", *_UNIONS, "then", "else", "dependentSchemas", "dependencies")
_ABOUT_OTHERS = {"additionalProperties", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"}
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems")
_VALUES = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_SHAPING = {*_PARTS, *_ABOUT_OTHERS, *_ITEMS, *_VALUES, "$ref", "if", "properties"}


def closed(schema: Node | bool) -> Any:
    """A closed copy."""
    copy = copy_json(schema)
    if isinstance(copy, dict):
        close_objects(copy)
    return copy


def close_objects(schema: Node) -> None:
    """Close `schema` in place."""
    graph = SchemaGraph(schema)
    # What a condition tests, and what is only a part of an object, must not be closed by itself.
    tested = graph.reachable(
        test for node in graph.nodes for test in children(node, ("if", "not", "contains"))
    )
    parts = set(tested)
    while True:
        survey = _Survey(graph, parts)
        survey.visit([schema])
        if survey.parts == parts:
            break
        parts = survey.parts
    for identity, site in survey.sites.items():
        if identity not in tested and identity not in survey.open:
            _close(site, survey.companions[identity].values(), graph)


class _Survey:
    def __init__(self, graph: SchemaGraph, parts: set[int]) -> None:
        self.graph = graph
        self.parts = set(parts)
        self.sites: dict[int, Node] = {}
        self.open: set[int] = set()
        self.companions: dict[int, dict[int, Node]] = defaultdict(dict)

    def visit(self, root: list[Node]) -> None:
        seen: set[frozenset[int]] = set()
        places = [root]
        while places:
            sites = places.pop()
            identity = frozenset(map(id, sites))
            if sites and identity not in seen:
                seen.add(identity)
                forwarded = self._forwarded(sites[0]) if len(identity) == 1 else None
                places += ([node] for node in forwarded) if forwarded else self._join(sites)

    def _forwarded(self, site: Node) -> list[Node] | None:
        shaping = site.keys() & _SHAPING
        if shaping == {"$ref"}:
            target = self.graph.target(site)
            targets = [target] if isinstance(target, dict) else []
        elif len(shaping) == 1 and shaping <= set(_UNIONS):
            targets = list(children(site, shaping))
        else:
            return None
        if "required" in site or any(id(target) in self.parts for target in targets):
            return None
        return targets

    def _join(self, sites: list[Node]) -> list[list[Node]]:
        """Note what applies together at one place, and return the places directly under it."""
        members = self._members(sites, _PARTS)
        declaring = self._members(sites, (*_PARTS, "if"))
        self.parts |= members.keys() - set(map(id, sites))
        for identity in members:
            self.companions[identity].update(declaring)
        if any(self._speaks_of_others(member) for member in members.values()):
            self.open |= members.keys()
        elif any("properties" in member for member in members.values()):
            self.sites.update({id(site): site for site in sites})

        below: dict[object, list[Node]] = defaultdict(list)
        for member in members.values():
            for place, child in _places_under(member):
                below[place].append(child)
        return list(below.values())

    def _speaks_of_others(self, node: Node) -> bool:
        leaves_document = "$ref" in node and self.graph.target(node) is None
        return leaves_document or not _ABOUT_OTHERS.isdisjoint(node)

    def _members(self, sites: list[Node], keywords: tuple[str, ...]) -> dict[int, Node]:
        members: dict[int, Node] = {}
        waiting = sites[::-1]
        while waiting:
            node = waiting.pop()
            if id(node) not in members:
                members[id(node)] = node
                waiting += reversed(list(children(node, keywords)))
                if isinstance(target := self.graph.target(node), dict):
                    waiting.append(target)
        return members


def _places_under(node: Node) -> Iterator[tuple[object, Node]]:
    for keyword in ("properties", *_VALUES, *_ITEMS):
        held: Any = node.get(keyword)
        if keyword in ("properties", "patternProperties"):
            named = (held or {}).items()
        else:
            named = enumerate(held) if isinstance(held, list) else [(None, held)]
        yield from (((keyword, name), child) for name, child in named if isinstance(child, dict))


def _close(site: Node, companions: Iterable[Node], graph: SchemaGraph) -> None:
    properties = site.setdefault("properties", {})
    for companion in companions:
        for key in keys_of(companion):
            properties.setdefault(key, {})
        for pattern in list(companion.get("patternProperties", ())):
            site.setdefault("patternProperties", {}).setdefault(pattern, {})
    site["additionalProperties"] = False
    if graph.ref_hides_siblings and "$ref" in site:
        site["allOf"] = [*site.get("allOf", ()), {"$ref": site.pop("$ref")}]
