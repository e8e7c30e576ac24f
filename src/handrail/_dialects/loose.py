"""Rewrites a whole schema as draft 2020-12, for a provider that reads it and enforces nothing."""

from __future__ import annotations

from math import inf

from handrail._dialects.providers import is_python_pattern
from handrail._schema.describe import with_numeric_bounds
from handrail._schema.graph import Node, SchemaGraph, as_dict, pointers

_NOT_AT_ROOT = {"$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const"}
DEFINITIONS = ("$defs", "definitions")
_BESIDE_A_REFERENCE = ("$ref", "description", "properties", *DEFINITIONS)


def fits_root(schema: Node) -> bool:
    """Return whether providers take `schema` as a root, which must be a plain object."""
    is_object = schema.get("type", "properties" in schema and "object") == "object"
    return is_object and _NOT_AT_ROOT.isdisjoint(schema)


def wrap(schema: Node, key: str) -> Node:
    """Return the schema of an object whose only member, `key`, has `schema`."""
    properties = {key: schema}
    return {
        "type": "object",
        "properties": properties,
        "required": [key],
        "additionalProperties": False,
    }


def loosen(schema: Node, wrapper: str | None) -> Node:
    """Return a draft 2020-12 copy of `schema`, in which each `$ref` is a local JSON pointer.

    If `wrapper` is given, the copy describes an object that holds the value under that key.
    """
    root = as_dict(schema)
    graph = SchemaGraph(root)
    targets = [(node, graph.target(node)) for node in graph.nodes if "$ref" in node]
    for node in graph.nodes:
        _modernize(node, graph.draft.ref_hides_siblings)
        _avoid_refused_spellings(node)
    if wrapper:
        root = wrap(root, wrapper) | {key: root.pop(key) for key in DEFINITIONS if key in root}
    else:
        root = {"type": "object", "properties": {}} | root
    moved_to = {id(graph.root): "#"} | pointers(root)
    for node, target in targets:
        if isinstance(target, dict) and id(target) in moved_to:
            node["$ref"] = moved_to[id(target)]
        else:
            del node["$ref"]
    return root


def _modernize(node: Node, old_draft: bool) -> None:
    kept = with_numeric_bounds(dict(node))
    if old_draft and "$ref" in node:
        kept = {keyword: node[keyword] for keyword in _BESIDE_A_REFERENCE if keyword in node}
    if isinstance(kept.get("items"), list):
        kept["prefixItems"], kept["items"] = kept["items"], kept.pop("additionalItems", True)
    # Older drafts do not define `deprecated`, so it may hold any value there.
    if not isinstance(kept.get("deprecated", False), bool):
        del kept["deprecated"]
    node.clear()
    node.update({key: value for key, value in kept.items() if key not in ("$schema", "$id", "id")})


def _avoid_refused_spellings(node: Node) -> None:
    """Rewrite valid JSON Schema that servers refuse even outside strict mode.

    An example is an array without `items`.
    """
    kinds = node.get("type", ())
    if "array" in kinds and not isinstance(node.get("items"), dict):
        if node.get("items") is False:
            node["maxItems"] = min(len(node.get("prefixItems", ())), node.get("maxItems", inf))
        node["items"] = {}
    for key, held in node.get("properties", {}).items():
        if held is True:
            node["properties"][key] = {}
    if isinstance(pattern := node.get("pattern"), str) and not is_python_pattern(pattern):
        words = node.get("description"), f"matching {node.pop('pattern')}"
        node["description"] = "; ".join(filter(None, words))
