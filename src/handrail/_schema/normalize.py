"""Rewrites an MCP server's loosely written schema into valid JSON Schema with the same meaning.

Servers generate their schemas from OpenAPI, from older drafts and from Python signatures. Only
spellings with one meaning are rewritten. Anything else that is invalid stays invalid, and the tool
with that schema is withheld.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from handrail._core.errors import DefinitionError
from handrail._schema.draft import Draft, draft_of
from handrail._schema.graph import Node, SchemaGraph, children, copy_json, pointers
from handrail._schema.marks import GROUNDED_KEYWORD

_IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas", "dependencies")
_BOUNDS = (("minimum", "exclusiveMinimum", max), ("maximum", "exclusiveMaximum", min))
# Null is a real value of these keywords. For any other keyword, null is how Go and Java write "not
# set".
_MAY_BE_NULL = ("default", "const", "example")
# The validator does not know these dialects. Once respelt, they mean the same in 2020-12.
_RESPELT_DIALECTS = ("/draft-03/", "/draft-05/", "//spec.openapis.org/")
_ANCHOR = re.compile(r"#(.+)")
_APPLIES_TO_NULL = {"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "const"}
_STAYS_OUTSIDE = ("title", "description", "default", "$id", "$anchor", "$defs", "definitions")


class NormalSchema:
    """A normalized copy of an input or output schema.

    Args:
        schema: The schema that the server listed.
        never_null: The keys that are not to be made nullable.

    Attributes:
        schema: The copy. It may still be invalid.
        has_null_defaults: Whether some key was made nullable only because its default is null.
    """

    def __init__(self, schema: Any, *, never_null: Collection[str] = ()) -> None:
        if not isinstance(schema, dict | bool):
            raise DefinitionError(f"a JSON Schema is an object, not {type(schema).__name__}")
        self.schema = copy_json(schema)
        self._null_defaults: set[int] = set()
        if isinstance(self.schema, dict):
            try:
                self._normalize(never_null)
            except (AttributeError, TypeError, ValueError, RecursionError):
                raise DefinitionError("not a usable JSON Schema: a keyword is malformed") from None
        self.has_null_defaults = bool(self._null_defaults)

    def _normalize(self, never_null: Collection[str]) -> None:
        root = self.schema
        if any(dialect in str(root.get("$schema")) for dialect in _RESPELT_DIALECTS):
            del root["$schema"]
        _respell_structure(root)
        graph = SchemaGraph(root)
        # Subschemas are about to move, so note what each reference points to.
        targets = {id(node): (node, graph.target(node)) for node in graph.nodes if "$ref" in node}
        top_level = graph.members([root], _IN_PLACE)
        flagged = {id(node) for node in graph.nodes if node.get("required") is True}
        for node in graph.nodes:
            _respell(node, draft_of(node) if "$schema" in node else graph.draft)
            # Draft 3 marks a property with `"required": true`, so move those keys to the parent's
            # list.
            keys = [key for key, held in _properties(node).items() if id(held) in flagged]
            if keys := [*_as_list(node.get("required", [])), *keys]:
                node["required"] = list(dict.fromkeys(keys))
            lists_nothing = node.get("properties") == {} and "additionalProperties" not in node
            if lists_nothing and id(node) not in top_level:
                # Without `properties`, the object is not closed, and so still takes any key.
                del node["properties"]
        for node in self._to_make_nullable(graph, never_null):
            if (inner := _admit_null(node)) and id(node) in targets:
                targets[id(node)] = inner, targets[id(node)][1]
        self._graph, places = SchemaGraph(root), pointers(root)
        for node, target in targets.values():
            if isinstance(target, dict) and self._graph.target(node) is not target:
                node["$ref"] = places.get(id(target))
                if self._graph.target(node) is not target:
                    raise DefinitionError("not a usable JSON Schema: a reference cannot be kept")

    def _to_make_nullable(self, graph: SchemaGraph, never_null: Collection[str]) -> list[Node]:
        """Return the nodes that refuse null although they are `nullable` or default to null."""
        properties = [pair for node in graph.nodes for pair in _properties(node).items()]
        is_property = {id(node) for _, node in properties}
        kept = graph.members([node for key, node in properties if key in never_null], _IN_PLACE)
        found: list[Node] = []
        verdicts: dict[int, bool] = {}
        for node in graph.nodes:
            nullable = node.get("nullable") is True
            null_default = id(node) in is_property and node.get("default", ...) is None
            if not (nullable or null_default) or _takes_null(node, graph, verdicts):
                continue
            node.pop("nullable", None)
            # MCP allows a header parameter just one type, and clients drop a tool that has more.
            if not (node is graph.root or id(node) in kept or "x-mcp-header" in node):
                found.append(node)
                if not nullable:
                    self._null_defaults.add(id(node))
        return found

    def omit_null_defaults(self, value: Any) -> Any:
        """Return `value` without the optional keys that are null and whose default is null.

        This affects only keys that were made nullable here, such as one with the schema `{"type":
        "string", "default": null}`. The server's own schema refuses their null, and leaving the key
        out means the same.
        """
        return self._omit(value, [self.schema])

    def _omit(self, value: Any, schemas: list[Any]) -> Any:
        if not (schemas and isinstance(value, dict | list)):
            return value
        nodes = self._graph.members(schemas, _IN_PLACE).values()
        if isinstance(value, list):
            arrays = [self._graph.draft.item_schemas(node) for node in nodes]
            return [
                self._omit(item, [first[at] if at < len(first) else rest for first, rest in arrays])
                for at, item in enumerate(value)
            ]
        required = {key for node in nodes for key in node.get("required", ())}
        others = [child for node in nodes for child in children(node, ("additionalProperties",))]
        kept = {}
        for key, item in value.items():
            own = [node["properties"][key] for node in nodes if key in _properties(node)]
            if item is not None or key in required or not self._all_default_to_null(own):
                kept[key] = self._omit(item, own or others)
        return kept

    def _all_default_to_null(self, schemas: list[Any]) -> bool:
        chains = (self._graph.members([schema], ()) for schema in schemas)
        return bool(schemas) and all(not self._null_defaults.isdisjoint(chain) for chain in chains)


def _properties(node: Node) -> Node:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def _respell_structure(node: Node) -> None:
    """Rewrite, at any depth, the keywords that decide which subschemas `SchemaGraph` finds."""
    if str(node.get("$id")).startswith("#/"):  # Generators write a node's own pointer here.
        del node["$id"]
    if isinstance(node.get("extends"), dict | list):  # `extends` is draft 3's form of `allOf`.
        node["allOf"] = [*node.get("allOf", ()), *_as_list(node.pop("extends"))]
    for child in children(node):
        _respell_structure(child)


def _respell(node: Node, draft: Draft) -> None:
    """Rewrite the keywords of one node as `draft` spells them."""
    for keyword in [key for key in node if node[key] is None and key not in _MAY_BE_NULL]:
        del node[keyword]
    # A tool call has no source text to check a grounded value against.
    node.pop(GROUNDED_KEYWORD, None)
    if node.get("properties") == []:  # PHP writes an empty object as an empty array.
        node["properties"] = {}
    if not isinstance(node.get("examples", []), list):
        node["examples"] = [node["examples"]]
    if isinstance(node.get("required"), bool) or (
        node.get("required") == [] and not draft.has_const
    ):
        del node["required"]
    _respell_bounds(node, draft)
    _respell_draft_3(node)
    if draft.has_prefix_items and isinstance(node.get("items"), list) and "prefixItems" not in node:
        if first := node.pop("items"):
            node["prefixItems"] = first
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    if not draft.ref_hides_siblings and (anchor := _ANCHOR.fullmatch(str(node.get("$id")))):
        node["$anchor"] = anchor[1]
        del node["$id"]
    if draft.has_prefix_items and ("$recursiveRef" in node or "$recursiveAnchor" in node):
        # In a single document, a recursive reference can only mean the root.
        node.pop("$recursiveAnchor", None)
        if "$recursiveRef" in node:
            node["$ref"] = node.pop("$recursiveRef")


def _respell_bounds(node: Node, draft: Draft) -> None:
    """Write `exclusiveMinimum` and `exclusiveMaximum` as `draft` expects them.

    Draft 4 writes `{"minimum": 0, "exclusiveMinimum": true}`. Later drafts write
    `{"exclusiveMinimum": 0}`.
    """
    for inclusive, exclusive, stricter in _BOUNDS:
        given: Any = node.get(exclusive)
        if draft.has_const and isinstance(given, bool):
            del node[exclusive]
            if given and inclusive in node:
                node[exclusive] = node.pop(inclusive)
        elif not draft.has_const and type(given) in (int, float):
            node[inclusive] = stricter(given, node.get(inclusive, given))
            node[exclusive] = node[inclusive] == given


def _respell_draft_3(node: Node) -> None:
    if "any" in _as_list(node.get("type")):
        del node["type"]
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")
    if "disallow" in node:
        node["allOf"] = [*node.get("allOf", ()), {"not": {"type": node.pop("disallow")}}]
    for key, needed in node.get("dependencies", {}).items():
        if isinstance(needed, str):
            node["dependencies"][key] = [needed]


def _takes_null(node: Any, graph: SchemaGraph, verdicts: dict[int, bool]) -> bool:
    """Return whether `node` admits null. `verdicts` remembers the answers, by id."""
    if not isinstance(node, dict):
        return node is not False
    if id(node) not in verdicts:
        # This provisional answer ends the recursion if a reference leads back here.
        verdicts[id(node)] = False

        def each(keyword: str) -> list[bool]:
            return [_takes_null(child, graph, verdicts) for child in node.get(keyword, [True])]

        verdicts[id(node)] = (
            "null" in _as_list(node.get("type", "null"))
            and None in node.get("enum", [None])
            and node.get("const") is None
            and all(each("allOf"))
            and any(each("anyOf"))
            and sum(each("oneOf")) == 1
            and not _takes_null(node.get("not", False), graph, verdicts)
            and _takes_null(graph.target(node), graph, verdicts)
        )
    return verdicts[id(node)]


def _admit_null(node: Node) -> Node | None:
    """Make `node` admit null. If its keywords had to move into a new node, return that node."""
    if _APPLIES_TO_NULL.isdisjoint(node):
        if "null" not in (types := _as_list(node.get("type", "null"))):
            node["type"] = [*types, "null"]
        if None not in node.get("enum", [None]):
            node["enum"].append(None)
        return None
    inner = {key: node.pop(key) for key in list(node) if key not in _STAYS_OUTSIDE}
    node["anyOf"] = [inner, {"type": "null"}]
    return inner


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
