"""Rewrites schemas into the shapes that MCP clients accept."""

from __future__ import annotations

from collections.abc import Collection

from handrail._schema.graph import Node, SchemaGraph, as_dict, children


def as_object(schema: Node) -> Node | None:
    """Return an object's `schema` in a form that every MCP version accepts.

    Return `None` if the schema does not describe an object.
    """
    target = SchemaGraph(schema).target(schema)
    described = target if isinstance(target, dict) and "type" not in schema else schema
    if described.get("type") != "object":
        return None
    plain = {**schema, "type": "object"}
    if "properties" in schema:  # Before 2026, a property's schema may not be a boolean.
        plain["properties"] = {key: as_dict(held) for key, held in schema["properties"].items()}
    return plain


def nested(schema: Node, key: str) -> Node:
    """Return the schema of an object that holds a value of `schema` under `key`."""
    inner = as_dict(schema)
    dialect = {"$schema": inner.pop("$schema")} if "$schema" in inner else {}
    _move_references(inner, f"#/properties/{key}")
    return {**dialect, "type": "object", "properties": {key: inner}, "required": [key]}


def without_formats(schema: Node, kept: Collection[str]) -> Node:
    """Return a copy of `schema` in which each `format` not in `kept` is moved to a description."""
    copy = as_dict(schema)
    for node in SchemaGraph(copy).nodes:
        if "format" in node and node["format"] not in kept:
            hint = f"Format: {node.pop('format')}."
            node["description"] = f"{node.get('description', '')} {hint}".lstrip()
    return copy


def _move_references(node: Node, root: str) -> None:
    """Rewrite the local references in `node`, which has moved to the pointer `root`."""
    identifier = node.get("$id", node.get("id"))
    if isinstance(identifier, str) and not identifier.startswith("#"):
        return  # A schema with an id is the root of its own references, wherever it is.
    reference = node.get("$ref")
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        node["$ref"] = root + reference[1:]
    for child in children(node):
        _move_references(child, root)
