"""Turns a JSON Schema into one that llguidance compiles.

Only constraints that narrow a schema are left out, so every valid answer can still be written,
apart from one with undeclared keys. The contract enforces the rest on the finished reply.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher

from handrail._schema.close import close_objects
from handrail._schema.graph import Node, SchemaGraph

# Whitespace is fixed, so that the model cannot emit it endlessly and the grammar can supply the
# text between values. Without general escapes, a model that set out to write `\u00e9` would be
# steered to `\u000b`.
_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "json_allow_general_unicode_escapes": True,
}
_KEPT = ("type", "enum", "const", "required")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
# llguidance refuses only some values of these keywords, such as a pattern with lookaround, so each
# value is tested.
_OF_STRINGS = ("pattern", "format")
_OF_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OWN_SHAPE = {"properties", "additionalProperties", "items", "prefixItems"}


@lru_cache(maxsize=256)
def relax(schema: str) -> str:
    """Return the strictest version of `schema` that llguidance compiles. Both are JSON text.

    The first try keeps schemas that apply together, as in `allOf`. The second keeps only one of
    them in each place. The last resort keeps only the root's type.
    """
    root = json.loads(schema)
    for node in SchemaGraph(root).nodes:
        if node.get("unevaluatedProperties") is False:
            del node["unevaluatedProperties"]
    close_objects(root)  # In an open object, a small model adds keys until its tokens run out.
    graph = SchemaGraph(root)
    for intersections in (True, False):
        if _compiles(relaxed := _styled(_Copier(graph, intersections).document())):
            return relaxed
    return _styled({"type": root["type"]} if "type" in root else {})


def _styled(schema: Node) -> str:
    return json.dumps({"x-guidance": _STYLE, **schema})


@lru_cache(maxsize=4096)
def _compiles(schema: str) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(schema))


def _accepted(kind: str, keywords: Node) -> bool:
    return _compiles(json.dumps({"type": kind, **keywords}))


class _Copier:
    """Copies what llguidance knows into a draft 2020-12 schema with plain `$defs`."""

    def __init__(self, graph: SchemaGraph, intersections: bool) -> None:
        self._graph = graph
        self._intersections = intersections
        self._targets: list[Node] = []
        self._numbers: dict[int, int] = {}

    def document(self) -> Node:
        root = self._copy(self._graph.root)
        # Copying one target may append another.
        definitions = {str(n): self._copy(target) for n, target in enumerate(self._targets)}
        return {**root, "$defs": definitions}

    def _copy(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "$ref" in node and self._graph.draft.ref_hides_siblings:
            return self._reference(node)
        own = {**_scalars(node), **self._object(node), **self._array(node)}
        parts = [self._reference(node)] if "$ref" in node else []
        for union in ("anyOf", "oneOf"):
            if union in node:
                parts.append({"anyOf": [self._copy(branch) for branch in node[union]]})
        parts += map(self._copy, node.get("allOf", ()))
        if not parts or (not self._intersections and own.keys() & _OWN_SHAPE):
            return own
        if isinstance(parts[0], dict) and not (self._intersections and (own or parts[1:])):
            return parts[0]
        return {**own, "allOf": parts}

    def _reference(self, node: Node) -> Node:
        target = self._graph.target(node)
        if not isinstance(target, dict):
            return {}
        if id(target) not in self._numbers:
            self._numbers[id(target)] = len(self._targets)
            self._targets.append(target)
        return {"$ref": f"#/$defs/{self._numbers[id(target)]}"}

    def _object(self, node: Node) -> Node:
        kept: Node = {}
        if "properties" in node:
            kept["properties"] = {key: self._copy(held) for key, held in node["properties"].items()}
        patterns = node.get("patternProperties")
        if patterns:
            probe = {"patternProperties": dict.fromkeys(patterns, True)}
            if not (self._intersections and _accepted("object", probe)):
                # Without the patterns, `additionalProperties` would also apply to the keys that
                # they match.
                return kept
            kept["patternProperties"] = {key: self._copy(held) for key, held in patterns.items()}
        if "additionalProperties" in node:
            kept["additionalProperties"] = self._copy(node["additionalProperties"])
        if self._intersections and "properties" not in node:
            kept |= _as_integers(node, ("minProperties", "maxProperties"))
        return kept

    def _array(self, node: Node) -> Node:
        first, rest = node.get("prefixItems"), node.get("items")
        if isinstance(rest, list):
            first, rest = rest, node.get("additionalItems")
        kept = {"prefixItems": [self._copy(item) for item in first]} if first else {}
        return kept if rest is None else {**kept, "items": self._copy(rest)}


def _scalars(node: Node) -> Node:
    kept = {keyword: node[keyword] for keyword in _KEPT if keyword in node} | _as_integers(
        node, _COUNTS
    )
    number = "integer" if "integer" in node.get("type", ()) else "number"
    for kind, keywords in (("string", _OF_STRINGS), (number, _OF_NUMBERS)):
        tried: Node = {}
        for keyword in keywords:
            if keyword in node and _accepted(kind, {**tried, keyword: node[keyword]}):
                tried[keyword] = node[keyword]
        kept |= tried
    return kept


def _as_integers(node: Node, keywords: tuple[str, ...]) -> Node:
    return {keyword: int(node[keyword]) for keyword in keywords if keyword in node}
