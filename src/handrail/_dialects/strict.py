"""Writes a flattened schema in a provider's strict subset, or says why it cannot."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from pydantic_core import to_json

from handrail._core.faults import shorten
from handrail._dialects.forms import Form, Place, inexpressible
from handrail._dialects.providers import Dialect
from handrail._schema.describe import WORDED, in_words
from handrail._schema.graph import Node

_DEEPEST = 40
# A repeated subschema of up to this many bytes is inlined, because some servers drop `$ref`.
_LARGEST_REPEATED = 1000
_LONGEST_NOTE = 300


class StrictWriter:
    """Writes one schema in a dialect's strict subset.

    The keys of `unenforced` are a (path, keyword) for each constraint that the provider does not
    enforce, and only handrail checks. It is a dict so that it keeps their order.
    """

    def __init__(self, dialect: Dialect, root: Place) -> None:
        self.dialect = dialect
        self.definitions: dict[str, Node] = {}
        self.unenforced: dict[tuple[str, str], None] = {}
        self._uses = self._count_uses(root)
        self._written: dict[Form, Node] = {}
        self._names: dict[Form, str] = {}
        self._open: list[Form] = []

    def place(self, place: Place, optional: bool = False, or_null: bool = False) -> Node:
        """Return the strict schema of a place.

        `optional` says whether the nearest property that holds this place may be absent.
        """
        if place.admits_anything:
            if not self.dialect.open_objects:
                raise inexpressible(place.path, "may be of any type")
            return _described({}, place.description)
        if not place.forms:
            raise inexpressible(place.path, "admits no value")
        self._check_overlap(place)
        if place.is_one_of and not all(_disjoint(*pair) for pair in combinations(place.forms, 2)):
            self.unenforced[place.path, "oneOf"] = None
        branches = [self._form(form, optional) for form in place.forms]
        branches += [{"type": "null"}] * or_null
        default = [f"default {_json(value)}" for value in place.defaults if value is not None]
        if len(branches) == 1 and "$ref" not in branches[0]:
            own = branches[0].get("description", "")
            outer = "" if own.startswith(place.description) else place.description
            return _described(branches[0], outer, own, *default)
        branches = [_without_description(branch, place.description) for branch in branches]
        union = _described({"anyOf": branches}, place.description, *default)
        return branches[0] if union == {"anyOf": branches[:1]} else union

    def _form(self, form: Form, optional: bool) -> Node:
        if form in self._open:
            recursion = self.dialect.recursion
            if recursion == "none" or (recursion == "optional" and not optional):
                raise inexpressible(form.path, "is recursive")
            return self._reference(form)
        if form not in self._written:
            if len(self._open) > _DEEPEST:
                raise inexpressible(form.path, "is nested too deeply")
            self._open.append(form)
            node = self._written[form] = self._body(form, optional)
            self._open.pop()
            large = self._uses[form] > 1 and len(to_json(node)) > _LARGEST_REPEATED
            if large or form in self._names:
                self._written[form] = self._reference(form)
                self.definitions[self._names[form]] = node
        return self._written[form]

    def _reference(self, form: Form) -> Node:
        if form not in self._names:
            title = next((str(node["title"]) for node in form.nodes if "title" in node), "Part")
            name = re.sub(r"[^A-Za-z]", "", title) or "Part"
            self._names[form] = (
                f"{name}{len(self._names)}" if name in self._names.values() else name
            )
        return {"$ref": f"#/$defs/{self._names[form]}"}

    def _body(self, form: Form, optional: bool) -> Node:
        literals = form.properties if form.kind == "object" else form.values or ()
        refused = self.dialect.refused_in_literals
        if refused and any(isinstance(text, str) and refused.search(text) for text in literals):
            raise inexpressible(form.path, "has a key or value that JSON must escape")
        node: Node = {"type": form.kind}
        notes = self._constrain(form, node)
        if form.kind == "object":
            node |= self._members(form, constrained=bool(notes))
        elif form.kind == "array":
            node |= self._items(form, optional)
        return _described(node, form.description, *notes)

    def _constrain(self, form: Form, node: Node) -> list[str]:
        """Add to `node` the constraints that the provider enforces. Return the rest in words."""
        left = []
        for keyword, value in form.constraints():
            if node.get(keyword, value) == value and self.dialect.enforces(keyword, value):
                node[keyword] = value
            else:
                left.append((keyword, value))
        if form.values and form.kind != "null":
            if form.kind in self.dialect.enum_kinds:
                node["enum"] = list(dict.fromkeys(form.values))
            elif form.kind in ("object", "array") and not self.dialect.open_objects:
                raise inexpressible(form.path, "is an enum of objects or arrays")
            else:
                left.append(("enum", form.values))
        self.unenforced |= {(form.path, keyword): None for keyword, _ in left}
        return [_note(keyword, value) for keyword, value in left]

    def _members(self, form: Form, constrained: bool) -> Node:
        if form.others and not self.dialect.open_objects:
            raise inexpressible(form.path, "may have keys that are not listed")
        requires_all = self.dialect.requires_all
        properties = {}
        for key, place in form.properties.items():
            optional = key not in form.required
            if optional and not place.forms:
                continue
            forced = optional and requires_all
            # Forcing a nullable key loses the difference between null and absent. That is harmless
            # only if the model can write the key's default instead.
            if forced and place.admits_null and (constrained or not place.defaults):
                reason = "may be of any type" if place.admits_anything else "may be null or absent"
                raise inexpressible(place.path, reason)
            properties[key] = self.place(place, optional, or_null=forced and not place.admits_null)
        others = form.others and bool(form.others.forms) and (self.place(form.others, True) or True)
        return {
            "properties": properties,
            "required": [key for key in properties if requires_all or key in form.required],
            "additionalProperties": others or False,
        }

    def _items(self, form: Form, optional: bool) -> Node:
        if form.first_items and "prefixItems" in self.dialect.keywords:
            first = [self.place(place, optional) for place in form.first_items]
            if form.later_items.forms:
                return {"prefixItems": first, "items": self.place(form.later_items, optional)}
            return {"prefixItems": first}
        if form.first_items:
            self.unenforced[form.path, "prefixItems"] = None
        return {"items": self.place(form.any_item, optional)}

    def _check_overlap(self, place: Place) -> None:
        """Raise `Inexpressible` if closing a union's objects would forbid a mix of their keys."""
        objects = [form for form in place.forms if form.kind == "object"]
        for a, b in combinations(objects, 2):
            for mixed, other in ((a, b), (b, a)):
                new_keys = other.properties.keys() - mixed.properties.keys()
                if new_keys and not (mixed.is_closed or mixed.others or _disjoint(a, b)):
                    raise inexpressible(place.path, "may mix the keys of several open objects")

    def _count_uses(self, root: Place) -> Counter[Form]:
        uses: Counter[Form] = Counter()
        waiting = [root]
        while waiting:
            for form in waiting.pop().forms:
                uses[form] += 1
                if uses[form] == 1:
                    waiting += _places_in(form)
        return uses


def _places_in(form: Form) -> Iterator[Place]:
    if form.kind == "object":
        yield from form.properties.values()
        yield from filter(None, [form.others])
    elif form.kind == "array":
        yield form.any_item


def _disjoint(a: Form, b: Form) -> bool:
    """Return whether `a` and `b` are certainly disjoint, so that no value fits both."""
    if a.kind != b.kind:
        return {a.kind, b.kind} != {"integer", "number"}
    if a.values and b.values:
        return not any(value in b.values for value in a.values)
    return a.kind == "object" and any(
        x.kind != "object" and _disjoint(x, y)
        for key in a.properties.keys() & b.properties.keys() & (a.required | b.required)
        if len(a.properties[key].forms) == len(b.properties[key].forms) == 1
        for x, y in [(a.properties[key].forms[0], b.properties[key].forms[0])]
    )


def _note(keyword: str, value: Any) -> str:
    if keyword in WORDED:
        return in_words({keyword: value})[0]
    return shorten(f"{keyword}: {_json(value)}", _LONGEST_NOTE)


def _described(node: Node, *texts: str) -> Node:
    description = "; ".join(filter(None, texts))
    return node | {"description": description} if description else node


def _without_description(node: Node, said: str) -> Node:
    own = node.get("description", "")
    if not said or not own.startswith(said):
        return node
    bare = {keyword: value for keyword, value in node.items() if keyword != "description"}
    return _described(bare, own.removeprefix(said).removeprefix("; "))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
