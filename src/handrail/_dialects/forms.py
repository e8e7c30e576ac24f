"""A JSON Schema flattened to what strict modes can say: each place is a choice of typed forms.

References and `allOf` are merged, and unions are spread out. What does not fit, such as `not` and
`if`, is left out. So the result admits every value that the schema does, and perhaps more.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product
from typing import Any

from handrail._core.faults import show_key
from handrail._dialects.providers import Inexpressible
from handrail._schema.describe import with_numeric_bounds
from handrail._schema.graph import Node, SchemaGraph, children, keys_of

Schema = Node | bool
All = tuple[Schema, ...]  # Schemas that apply together.

KINDS = ("object", "array", "string", "number", "boolean", "null")
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_CONSTRAINTS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": _NUMERIC,
    "number": _NUMERIC,
    "array": ("minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"),
    "object": (
        *("minProperties", "maxProperties", "propertyNames", "patternProperties"),
        *("dependentRequired", "dependentSchemas", "dependencies"),
    ),
}
_UNIONS = ("anyOf", "oneOf")
_CONDITIONS = ("not", "if", "then", "else")
_CONDITIONAL = ("if", "then", "else", "dependentSchemas", "dependencies")
_IN_PLACE = ("allOf", *_UNIONS, *_CONDITIONAL)
_BELOW = ("properties", "patternProperties", "additionalProperties", "items", "prefixItems")
_TELLING = {
    *(keyword for keywords in _CONSTRAINTS.values() for keyword in keywords),
    *(*_CONDITIONS, *_BELOW, "type", "enum", "const", "required", "unevaluatedProperties"),
}
_MOST_CHOICES = 1000
_MOST_FORMS = 20_000


class Flattener:
    """Makes each form once, so a recursive schema becomes a finite graph."""

    def __init__(self, schema: Schema) -> None:
        self.graph = SchemaGraph(schema)
        draft = schema.get("$schema", "") if isinstance(schema, dict) else ""
        self.knows_const = "draft-04" not in draft
        self.knows_prefix_items = not self.graph.ref_hides_siblings and "2019-09" not in draft
        self._forms: dict[tuple[object, ...], Form] = {}
        self._spreads: dict[int, list[tuple[Node, ...]] | None] = {}
        self.root = Place(self, [(schema,)], "")

    def forms(self, together: All, path: str) -> Iterator[Form]:
        for nodes in self._combine(map(self._spread, together), path):
            values = self._values(nodes)
            for kind in _kinds(nodes):
                own = values and [value for value in values if _is_of(kind, value)]
                if values is None or own:
                    key = (kind, *map(id, nodes))
                    if len(self._forms) > _MOST_FORMS:
                        raise Inexpressible("it has too many combinations")
                    yield self._forms.setdefault(key, Form(self, kind, nodes, own, path))

    def _spread(self, node: Schema) -> list[tuple[Node, ...]]:
        """The alternatives that a schema stands for, each as the nodes that say something."""
        if isinstance(node, bool):
            return [()] if node else []
        if id(node) not in self._spreads:
            self._spreads[id(node)] = None
            self._spreads[id(node)] = self._combine(self._factors(node), "")
        if (spread := self._spreads[id(node)]) is None:
            raise Inexpressible("a reference leads back to itself")
        return spread

    def _factors(self, node: Node) -> Iterator[list[tuple[Node, ...]]]:
        target = self.graph.target(node)
        if ("$ref" in node and target is None) or node.keys() & {"$dynamicRef", "$recursiveRef"}:
            raise Inexpressible("a reference is dynamic, or leaves the document")
        if target is None or not self.graph.ref_hides_siblings:
            yield [() if _TELLING.isdisjoint(node) else (node,)]
            yield from map(self._spread, node.get("allOf", ()))
            for union in _UNIONS:
                if union in node and not self.only_narrows(node, union):
                    yield [choice for branch in node[union] for choice in self._spread(branch)]
        elif "properties" in node:
            raise Inexpressible("it lists keys beside a $ref, where its draft ignores them")
        if target is not None:
            yield self._spread(target)

    def _combine(
        self, factors: Iterable[list[tuple[Node, ...]]], path: str
    ) -> list[tuple[Node, ...]]:
        choices: list[tuple[Node, ...]] = [()]
        for factor in factors:
            if len(choices) * len(factor) > _MOST_CHOICES:
                raise inexpressible(path, "has too many alternatives")
            merged = ({id(node): node for node in a + b} for a, b in product(choices, factor))
            choices = [tuple(nodes.values()) for nodes in merged]
        return choices

    def _values(self, nodes: tuple[Node, ...]) -> list[Any] | None:
        lists = [node["enum"] for node in nodes if "enum" in node]
        lists += ([node["const"]] for node in nodes if "const" in node and self.knows_const)
        return [v for v in lists[0] if all(v in other for other in lists[1:])] if lists else None

    def only_narrows(self, node: Node, union: str) -> bool:
        """Whether a union only picks among keys that its object lists, so it can be left out."""
        listed = node.get("properties")
        return bool(listed) and self.stays_within(children(node, (union,)), node["properties"])

    def stays_within(self, nodes: Iterable[Node], keys: Iterable[str]) -> bool:
        """Whether schemas for one object name only these keys of it, and no keys further down."""
        members: dict[int, Node] = {}
        waiting = list(nodes)
        while waiting:
            if id(node := waiting.pop()) not in members:
                members[id(node)] = node
                waiting += children(node, _IN_PLACE)
                if isinstance(target := self.graph.target(node), dict):
                    waiting.append(target)
        named = {key for node in members.values() for key in _keys_named(node)}
        below = self.graph.reachable(c for node in members.values() for c in children(node, _BELOW))
        return named <= set(keys) and below.isdisjoint(self._naming_keys)

    @cached_property
    def _naming_keys(self) -> set[int]:
        return {id(n) for n in self.graph.nodes if keys_of(n) or "patternProperties" in n}


class Place:
    """Where a value stands. It may meet any one of `options`."""

    def __init__(self, flattener: Flattener, options: list[All], path: str) -> None:
        self._flattener, self.options, self.path = flattener, options, path
        own = [node for node in options[0] if isinstance(node, dict)] if len(options) == 1 else []
        self.description = _description(own)
        self.defaults = [node["default"] for node in own if "default" in node][:1]
        self.is_one_of = any("oneOf" in node and "properties" not in node for node in own)

    @cached_property
    def forms(self) -> list[Form]:
        found = (f for option in self.options for f in self._flattener.forms(option, self.path))
        return list(dict.fromkeys(found))

    @property
    def admits_anything(self) -> bool:
        return any(not form.nodes for form in self.forms)

    @property
    def admits_null(self) -> bool:
        return any(form.kind == "null" for form in self.forms)


class Form:
    """The values of one `kind` that meet all of `nodes`. `values` is its enum, if it has one."""

    def __init__(
        self,
        flattener: Flattener,
        kind: str,
        nodes: tuple[Node, ...],
        values: list[Any] | None,
        path: str,
    ) -> None:
        self._flattener = flattener
        self.kind, self.nodes, self.values, self.path = kind, nodes, values, path
        self.description = _description(nodes)

    def constraints(self) -> Iterator[tuple[str, Any]]:
        """Every keyword that asks more of a value than its shape."""
        for node in self.nodes:
            bounded = with_numeric_bounds(node)
            for keyword in (*_CONSTRAINTS.get(self.kind, ()), *_CONDITIONS):
                if keyword in bounded and (keyword != "uniqueItems" or bounded[keyword]):
                    yield keyword, bounded[keyword]
            for union in _UNIONS:
                if union in node and self._flattener.only_narrows(node, union):
                    yield union, node[union]

    @cached_property
    def required(self) -> set[str]:
        return {key for node in self.nodes for key in node.get("required", ())}

    @cached_property
    def properties(self) -> dict[str, Place]:
        keys = dict.fromkeys(key for node in self.nodes for key in keys_of(node))
        prefix = self.path and f"{self.path}."
        return {
            key: Place(self._flattener, [self._schemas_of(key)], prefix + show_key(key))
            for key in keys
        }

    def _schemas_of(self, key: str) -> All:
        return tuple(
            node["properties"][key]
            if key in node.get("properties", ())
            else "patternProperties" in node or node.get("additionalProperties", True)
            for node in self.nodes
        )

    @property
    def is_closed(self) -> bool:
        return any(
            node.get("additionalProperties") is False and not node.get("patternProperties")
            for node in self.nodes
        )

    @cached_property
    def others(self) -> Place | None:
        """The place of keys that are not listed, where the schema means there to be any."""
        if self.is_closed:
            return None
        said = [_others(node) for node in self.nodes if _others(node) is not None]
        patterned = any(node.get("patternProperties") for node in self.nodes)
        if patterned or not self._lists_its_keys():
            return Place(self._flattener, [(True,)], f"{self.path}.*")
        if any(schema is False for schema in said) or (self.properties and not said):
            return None
        maps = tuple(node.get("additionalProperties", True) for node in self.nodes)
        return Place(self._flattener, [maps], f"{self.path}.*")

    def _lists_its_keys(self) -> bool:
        conditions = [
            {
                keyword: node[keyword]
                for keyword in (*_CONDITIONAL, "dependentRequired")
                if keyword in node
            }
            for node in self.nodes
        ]
        fewest = max((node.get("minProperties", 0) for node in self.nodes), default=0)
        enough = not self.properties or fewest <= len(self.properties)
        return enough and self._flattener.stays_within(conditions, self.properties)

    @cached_property
    def _positions(self) -> tuple[list[All], All]:
        firsts, rests = [], []
        for node in self.nodes:
            first = node.get("prefixItems", []) if self._flattener.knows_prefix_items else []
            rest = node.get("items", True)
            if isinstance(rest, list):
                first, rest = rest, node.get("additionalItems", True)
            firsts.append(first)
            rests.append(rest)
        positions = [
            tuple(
                first[at] if at < len(first) else rest
                for first, rest in zip(firsts, rests, strict=True)
            )
            for at in range(max(map(len, firsts), default=0))
        ]
        full = any(
            node.get("maxItems", len(positions) + 1) <= len(positions) for node in self.nodes
        )
        return positions, (False,) if full and positions else tuple(rests)

    @cached_property
    def first_items(self) -> list[Place]:
        positions = enumerate(self._positions[0])
        return [Place(self._flattener, [each], f"{self.path}[{at}]") for at, each in positions]

    @cached_property
    def later_items(self) -> Place:
        return Place(self._flattener, [self._positions[1]], f"{self.path}[]")

    @cached_property
    def any_item(self) -> Place:
        """One place for the items at every position."""
        return Place(self._flattener, [*self._positions[0], self._positions[1]], f"{self.path}[]")


def inexpressible(path: str, problem: str) -> Inexpressible:
    return Inexpressible(f"{path or 'the root'} {problem}")


def _kinds(nodes: tuple[Node, ...]) -> list[str]:
    kinds = list(KINDS)
    for node in nodes:
        named = node.get("type", KINDS)
        named = [named] if isinstance(named, str) else named
        if "integer" in named and "number" not in named:
            kinds = ["integer" if kind == "number" else kind for kind in kinds]
        kinds = [k for k in kinds if k in named or (k == "integer" and "number" in named)]
    return kinds


def _is_of(kind: str, value: Any) -> bool:
    if type(value) in (int, float):
        return kind == "number" or (kind == "integer" and value == int(value))
    return kind == {dict: "object", list: "array", str: "string", bool: "boolean"}.get(
        type(value), "null"
    )


def _others(node: Node) -> Any:
    return node.get("additionalProperties", node.get("unevaluatedProperties"))


def _keys_named(node: Node) -> Iterator[str]:
    yield from keys_of(node)
    yield from node.get("patternProperties", ())
    for keyword in ("dependentRequired", "dependentSchemas", "dependencies"):
        for key, needed in node.get(keyword, {}).items():
            yield from (key, *(needed if isinstance(needed, list) else ()))


def _description(nodes: Iterable[Node]) -> str:
    return next((d for node in nodes if isinstance(d := node.get("description"), str)), "")
