"""Closes the objects of a JSON Schema that list `properties` but no `additionalProperties`.

`allOf`, `$ref` and conditionals spread one object over several schemas, and closing each of them
would refuse the keys of the rest. So the work is done for each location in the instance:

- A *site* is the schema of a location: the root, a property's schema, an array's `items`.
- A site's *members* are all the schemas that apply at that same location.
- Only the site is closed, and it is given every key that its members declare.

A site that only forwards, to the branches of a union or to a definition, is left as it is, and each
of its targets is closed instead. That is stricter, and keeps ordinary schemas simple.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from handrail._schema.graph import UNIONS, Node, SchemaGraph, children, copy_json, keys_of

_PARTS = ("allOf", *UNIONS, "then", "else", "dependentSchemas", "dependencies")
_ABOUT_UNKNOWN_KEYS = {
    "additionalProperties",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
}
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems")
_VALUES = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_SHAPING = {*_PARTS, *_ABOUT_UNKNOWN_KEYS, *_ITEMS, *_VALUES, "$ref", "if", "properties"}


def closed(schema: Node | bool, keyword: str = "additionalProperties") -> Any:
    """Return a copy of `schema` whose objects refuse unknown keys.

    Pass another `keyword` to mark those objects with it, without closing them.
    """
    copy = copy_json(schema)
    if isinstance(copy, dict):
        close_objects(copy, keyword)
    return copy


def close_objects(schema: Node, keyword: str = "additionalProperties") -> None:
    """Close `schema` in place, by setting `keyword` to false in each site."""
    graph = SchemaGraph(schema)
    # Two kinds of subschema must not be closed: those that a condition tests, and those that
    # describe only part of an object.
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
            _declare_keys(site, survey.companions[identity].values(), graph)
            site[keyword] = False


class _Survey:
    """Walks a schema to find the sites that should be closed.

    The examples are for the schema `S = {"allOf": [A, B]}`, where A and B list properties. Every
    collection holds the ids of nodes, or is keyed by them.

    Attributes:
        sites: The sites whose object has listed properties. Here that is S.
        parts: The nodes that describe only part of an object, here A and B. A part must stay open,
            so when a site forwards to a part, the site itself is closed.
        open: The nodes that must stay open because their object has its own rule for unknown keys.
            If B had `additionalProperties`, these would be S, A and B.
        companions: For each node, all the nodes that may declare keys of the same object. Here S
            maps to S, A and B, so S is given the keys of A and B when it is closed.
    """

    def __init__(self, graph: SchemaGraph, parts: set[int]) -> None:
        self.graph = graph
        self.parts = set(parts)
        self.sites: dict[int, Node] = {}
        self.open: set[int] = set()
        self.companions: dict[int, dict[int, Node]] = defaultdict(dict)

    def visit(self, root: list[Node]) -> None:
        seen: set[frozenset[int]] = set()
        locations = [root]
        while locations:
            sites = locations.pop()
            identity = frozenset(map(id, sites))
            if sites and identity not in seen:
                seen.add(identity)
                forwarded = self._forwarded(sites[0]) if len(identity) == 1 else None
                locations += ([node] for node in forwarded) if forwarded else self._join(sites)

    def _forwarded(self, site: Node) -> list[Node] | None:
        shaping = site.keys() & _SHAPING
        if shaping == {"$ref"}:
            target = self.graph.target(site)
            targets = [target] if isinstance(target, dict) else []
        elif len(shaping) == 1 and shaping <= set(UNIONS):
            targets = list(children(site, shaping))
        else:
            return None
        if "required" in site or any(id(target) in self.parts for target in targets):
            return None
        return targets

    def _join(self, sites: list[Node]) -> list[list[Node]]:
        """Record the schemas that apply together at one location, whose sites are `sites`.

        Return one list of sites for each location directly below, such as a property.
        """
        members = self.graph.members(sites, _PARTS)
        declaring = self.graph.members(sites, (*_PARTS, "if"))
        self.parts |= members.keys() - set(map(id, sites))
        for identity in members:
            self.companions[identity].update(declaring)
        if any(self._governs_unknown_keys(member) for member in members.values()):
            self.open |= members.keys()
        elif any("properties" in member for member in members.values()):
            self.sites.update({id(site): site for site in sites})

        below: dict[object, list[Node]] = defaultdict(list)
        for member in members.values():
            for location, child in _sites_under(member):
                below[location].append(child)
        return list(below.values())

    def _governs_unknown_keys(self, node: Node) -> bool:
        leaves_document = "$ref" in node and self.graph.target(node) is None
        return leaves_document or not _ABOUT_UNKNOWN_KEYS.isdisjoint(node)


def _sites_under(node: Node) -> Iterator[tuple[object, Node]]:
    for keyword in ("properties", *_VALUES, *_ITEMS):
        held: Any = node.get(keyword)
        if keyword in ("properties", "patternProperties"):
            named = (held or {}).items()
        else:
            named = enumerate(held) if isinstance(held, list) else [(None, held)]
        yield from (((keyword, name), child) for name, child in named if isinstance(child, dict))


def _declare_keys(site: Node, companions: Iterable[Node], graph: SchemaGraph) -> None:
    """Make `site` list every key that its companions list."""
    properties = site.setdefault("properties", {})
    for companion in companions:
        for key in keys_of(companion):
            properties.setdefault(key, {})
        for pattern in list(companion.get("patternProperties", ())):
            site.setdefault("patternProperties", {}).setdefault(pattern, {})
    if graph.draft.ref_hides_siblings and "$ref" in site:
        site["allOf"] = [*site.get("allOf", ()), {"$ref": site.pop("$ref")}]
