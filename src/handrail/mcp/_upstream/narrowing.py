"""Adds a policy's schema to a tool's own, so that arguments must meet both."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

from handrail._core.errors import DefinitionError
from handrail._core.faults import show_key
from handrail._json.values import same
from handrail._schema.close import closed
from handrail._schema.draft import draft_of
from handrail._schema.graph import Node, SchemaGraph, as_dict, children, keys_of

# These keywords do not depend on their neighbours, so they can be merged into another schema.
_INDEPENDENT = (
    *("type", "enum", "const", "pattern", "format", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "required"),
    "description",
)
_FORMATS = (
    *("date", "time", "date-time", "email", "hostname", "ipv4", "ipv6"),
    *("uri", "uri-reference", "regex"),
)
_SELF = {"$ref": "#/$defs/narrowing"}
_ONE = ("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else")
# This schema lists what a policy may write: the keywords that drafts 7 and later agree on. JSON
# Schema ignores unknown keywords, so a misspelt one would silently narrow nothing.
NARROWING = {
    "type": ["object", "boolean"],
    "properties": {
        **{keyword: {} for keyword in _INDEPENDENT},
        "format": {"enum": list(_FORMATS)},
        **dict.fromkeys(_ONE, _SELF),
        **{key: {"type": "array", "items": _SELF} for key in ("allOf", "anyOf", "oneOf")},
        **{
            key: {"type": "object", "additionalProperties": _SELF}
            for key in ("properties", "patternProperties")
        },
    },
    "dependentRequired": {"then": ["if"], "else": ["if"]},
}
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def narrow(schema: Node, extra: Node) -> Node:
    """Return a copy of `schema` that refuses unknown keys, and also enforces the schema `extra`.

    The root gets an `allOf` only if there is no other way, because providers refuse a root `allOf`.
    """
    _check_names(schema, extra)
    narrowed: Node = closed(schema)
    extra = as_dict(extra)
    embed = {} if draft_of(schema).has_conditionals else {"$schema": _DRAFT_7}
    if "$ref" in narrowed:  # Before draft 2019-09, keywords beside a `$ref` are ignored.
        narrowed.setdefault("allOf", []).append({"$ref": narrowed.pop("$ref")})
    own = narrowed.get("properties", {})
    if extra.get("properties", {}).keys() <= own.keys() and "additionalProperties" not in extra:
        for name, more in extra.pop("properties", {}).items():
            own[name] = _both(own[name], more, embed)
    if required := extra.pop("required", None):
        narrowed["required"] = list(dict.fromkeys([*narrowed.get("required", ()), *required]))
    if extra and extra != {"type": "object"}:
        narrowed.setdefault("allOf", []).append(embed | extra)
    return narrowed


def _both(own: Node | bool, more: Node | bool, embed: Node) -> Node:
    """Return a schema that admits only what both `own` and `more` admit."""
    own, more = as_dict(own), as_dict(more)
    clash = not all(same(own[key], more[key]) for key in own.keys() & more.keys())
    if embed or clash or "$ref" in own or not more.keys() <= set(_INDEPENDENT):
        # The tool's own keywords stay where they are if they can: references may point into them.
        holder = {"allOf": [own]} if "$ref" in own else own
        return {**holder, "allOf": [*holder.get("allOf", ()), embed | more]}
    return own | more


def _check_names(schema: Node, extra: Node) -> None:
    """Refuse a rule for a key that the tool does not have, because it would never apply."""
    graph = SchemaGraph(schema)
    waiting: list[tuple[list[Any], Any]] = [([schema], extra)]
    while waiting:
        owners, rule = waiting.pop()
        own = graph.members(owners, _IN_PLACE).values()
        known = [key for node in own for key in keys_of(node)]
        for part in graph.members([rule], _IN_PLACE).values():
            for key in keys_of(part):
                if known and key not in known:
                    raise DefinitionError(f"the tool has no argument {suggest(key, known)}")
            for key, child in part.get("properties", {}).items():
                waiting.append(([n.get("properties", {}).get(key) for n in own], child))
            for child in children(part, ("items", "contains")):
                waiting.append(([node.get("items") for node in own], child))


def suggest(wrong: str, names: list[str]) -> str:
    """Return `wrong` for an error message, with "did you mean" if one of `names` is similar."""
    near = get_close_matches(wrong, names, n=1)
    return show_key(wrong) + (f"; did you mean {show_key(near[0])}?" if near else "")
