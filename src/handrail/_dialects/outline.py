"""Writes a schema as a short outline for a prompt, since small models echo raw JSON Schema back.

    {"id": integer (at least 1), "tags": optional [string, ...]}

The outline may say less than the schema. The schema is what is enforced.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from handrail._core.messages import Message
from handrail._dialects.loose import DEFINITIONS
from handrail._schema.describe import in_words
from handrail._schema.graph import Node, SchemaGraph, children

_DEEPEST = 24
_LONG_ENUM = 20


def outline(schema: Node | bool) -> str:
    return _outline_of(to_json(schema))


def instruction(schema: Node) -> str:
    return f"Answer with JSON only, in this form, with real values filled in:\n{outline(schema)}"


def with_outline(messages: tuple[Message, ...], schema: Node | None) -> tuple[Message, ...]:
    """Return `messages` with the outline of `schema` at the end of the system message.

    In the system message, the outline keeps its position as the conversation grows. Putting it last
    makes a small model follow it more often, but also invent more values.
    """
    if schema is None:
        return messages
    text = instruction(schema)
    if messages and messages[0].role == "system":
        return (replace(messages[0], content=f"{messages[0].content}\n\n{text}"), *messages[1:])
    return (Message("system", text), *messages)


@lru_cache(maxsize=512)
def _outline_of(schema: bytes) -> str:
    return _Writer(SchemaGraph(from_json(schema))).document()


class _Writer:
    """Writes one outline. A shared subschema is written once, to keep the size linear."""

    def __init__(self, graph: SchemaGraph) -> None:
        self.graph = graph
        references = [(node["$ref"], graph.target(node)) for node in graph.nodes if "$ref" in node]
        defined = {id(each) for node in graph.nodes for each in children(node, DEFINITIONS)}
        uses = Counter(id(target) for _, target in references)
        self.addresses = {
            id(target): address
            for address, target in references
            if isinstance(target, dict)
            and (uses[id(target)] > 1 or id(target) not in defined)
            and not _is_plain(target)
        }
        self.names: dict[int, str] = {}
        self.named: list[Node] = []

    def document(self) -> str:
        lines = [self.value(self.graph.root, 0)]
        for node in self.named:  # The list grows while it is read.
            lines.append(f"where {self.names[id(node)]} is {self.in_full(node, 0)}")
        return "\n".join(lines)

    def value(self, node: Any, depth: int) -> str:
        if not isinstance(node, dict) or depth > _DEEPEST:
            return "nothing" if node is False else "any"
        return self.name(node) if id(node) in self.addresses else self.in_full(node, depth)

    def name(self, node: Node) -> str:
        if id(node) not in self.names:
            name = self.addresses[id(node)].rpartition("/")[2].strip("#") or "Answer"
            taken = name in self.names.values()
            self.names[id(node)] = f"{name}{len(self.names)}" if taken else name
            self.named.append(node)
        return self.names[id(node)]

    def in_full(self, node: Node, depth: int) -> str:
        forms = [self.own_form(node, depth), self.value(self.graph.target(node), depth + 1)]
        forms += (self.value(part, depth + 1) for part in children(node, ("allOf",)))
        for union in ("anyOf", "oneOf"):
            branches = (self.value(branch, depth + 1) for branch in node.get(union, ()))
            forms.append(" or ".join(dict.fromkeys(branches)))
        form = " and ".join(form for form in forms if form not in ("", "any")) or "any"
        notes = in_words(node)
        if isinstance(description := node.get("description"), str) and description.strip():
            notes.append(" ".join(description.split()))
        return f"{form} ({'; '.join(notes)})" if notes else form

    def own_form(self, node: Node, depth: int) -> str:
        if "const" in node or "enum" in node:
            values = [node["const"]] if "const" in node else node["enum"]
            return (" or " if len(values) <= _LONG_ENUM else "|").join(map(_json, values))
        kinds = node.get("type") or (
            "object" if "properties" in node else "array" if "items" in node else []
        )
        writers = {"object": self.members, "array": self.items}
        return " or ".join(
            writers[kind](node, depth + 1) if kind in writers else kind
            for kind in ([kinds] if isinstance(kinds, str) else kinds)
        )

    def members(self, node: Node, depth: int) -> str:
        required = node.get("required", ())
        properties = node.get("properties", {})
        members = [
            f"{_json(key)}: {'' if key in required else 'optional '}{self.value(held, depth)}"
            for key, held in (properties | {k: {} for k in required if k not in properties}).items()
        ]
        for pattern, held in node.get("patternProperties", {}).items():
            members.append(f"<key matching {pattern}>: {self.value(held, depth)}")
        others = node.get("additionalProperties", not members)
        if others is not False:
            members.append(f"<any key>: {self.value(others, depth)}")
        return f"{{{', '.join(members)}}}"

    def items(self, node: Node, depth: int) -> str:
        first, rest = node.get("prefixItems", ()), node.get("items", True)
        if isinstance(rest, list):
            first, rest = rest, node.get("additionalItems", True)
        items = [self.value(item, depth) for item in first]
        if rest is not False and node.get("maxItems") != len(first):
            items += (self.value(rest, depth), "...")
        return f"[{', '.join(items)}]"


def _is_plain(node: Node) -> bool:
    return "$ref" not in node and not any(children(node)) and len(to_json(node)) < 100


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
