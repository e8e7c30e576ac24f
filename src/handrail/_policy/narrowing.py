"""Adds a policy's schema to a tool's own, so that arguments must meet both."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import inf
from typing import Any, NamedTuple

from handrail._contract.contract import Contract, checker_of
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, Refused, show_key
from handrail._json.values import same
from handrail._policy.numbers import as_decimal, as_double, takes_decimal, types_of
from handrail._policy.rules.base import blaming
from handrail._policy.rules.names import did_you_mean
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
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_FOR_ITEMS = ("items", "prefixItems", "contains")
_FOR_TYPE = {
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "contains", "minItems", "maxItems", "uniqueItems"},
    "object": {
        *("properties", "patternProperties", "additionalProperties", "propertyNames"),
        *("required", "minProperties", "maxProperties"),
    },
}
_DEEPEST_LIST = 2  # Under a keyword for strings or numbers, lists that nest deeper are refused.

_Path = tuple[str | int, ...]
_Respell = Callable[[Any, list[Node], list[Node], _Path], Any]


class Bounds(NamedTuple):
    """A policy's `schema`, with the file and key that it is from."""

    schema: Node
    where: str
    is_under_glob: bool


class Narrowing:
    """A policy's `schema` as it applies to one tool.

    `with_defaults` is the tool's own schema with the defaults that it does not advertise.

    Attributes:
        schema: What the tool then advertises.

    Raises:
        DefinitionError: If it names an argument that the tool lacks, or a keyword cannot apply.
    """

    def __init__(self, own: Node | bool, bounds: Bounds, with_defaults: Node | None = None) -> None:
        self._graph = SchemaGraph(own := as_dict(own))
        extra = as_dict(bounds.schema)
        if bounds.is_under_glob:
            self._drop_absent(extra)
        with blaming(bounds.where):
            self._extra = self._fitted(extra, [own], "its input")
        self._compile()
        full = SchemaGraph(with_defaults or own)
        if unsafe := list(self._unsafe_defaults(full, self._extra, [full.root], ())):
            for rule, key in unsafe:
                rule["required"] = list(dict.fromkeys([*rule.get("required", ()), key]))
            self._compile()
        self.schema = narrow(own, self._extra) if self._extra else own

    def _compile(self) -> None:
        self._checker = checker_of(Contract.from_schema(self._extra))
        self._rules = SchemaGraph(self._extra)

    def _unsafe_defaults(
        self, graph: SchemaGraph, rule: Any, owners: list[Any], path: _Path
    ) -> Iterator[tuple[Node, str]]:
        """Yield each rule and key where leaving the argument out would get round the bounds."""
        own = list(graph.members(owners, _IN_PLACE).values())
        for part in self._rules.members([rule], ("allOf",)).values():
            if "items" in part:
                yield from self._unsafe_defaults(graph, part["items"], _items(own), (*path, 0))
            for key, child in part.get("properties", {}).items():
                held = _under(own, key)
                defaults = (as_dict(each).get("default") for each in held if child is not False)
                if any(self._refuses((*path, key), each) for each in defaults if each is not None):
                    yield part, key
                yield from self._unsafe_defaults(graph, child, held, (*path, key))

    def _refuses(self, path: _Path, value: Any) -> bool:
        for step in reversed(path):
            value = {step: value} if isinstance(step, str) else [value]
        try:
            self.check(json.dumps(value).encode())
        except Refused as refused:
            return any(fault.path[: len(path)] == path for fault in refused.faults)
        return False

    def check(self, sent: bytes) -> None:
        """Raise `Refused` unless the arguments meet the bounds, however a decimal is spelt."""
        checked = [json.loads(sent)]
        self._checker.check_value(checked[0])
        exact = json.loads(sent, parse_float=Decimal)
        for respell in (partial(_as_number, -inf), partial(_as_number, inf), _as_text):
            other = self._respelt(exact, [self._graph.root], [self._extra], respell, ())
            try:
                if other not in checked:
                    self._checker.check_value(other)
                    checked.append(other)
            except Refused as refused:  # The type was checked as it was sent.
                if faults := [fault for fault in refused.faults if fault.kind != "type"]:
                    raise Refused(*faults) from None

    def _respelt(
        self, value: Any, owners: list[Any], rules: list[Any], respell: _Respell, path: _Path
    ) -> Any:
        parts = list(self._rules.members(rules, _IN_PLACE).values())
        own = list(self._graph.members(owners, _IN_PLACE).values())
        if isinstance(value, dict):
            return {
                key: self._respelt(
                    item, _under(own, key), _under(parts, key), respell, (*path, key)
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            held = _items(own), _items(parts)
            return [self._respelt(x, *held, respell, (*path, at)) for at, x in enumerate(value)]
        spelt = respell(value, own, parts, path) if parts else value
        return float(spelt) if isinstance(spelt, Decimal) else spelt

    def _drop_absent(self, extra: Node) -> None:
        """Leave out what a glob says of arguments that this tool does not have."""
        for part in SchemaGraph(extra).members([extra], ("allOf",)).values():
            absent = [key for key in keys_of(part) if not self._graph.allows_path([key])]
            for key in absent:
                part.get("properties", {}).pop(key, None)
            if "required" in part:
                part["required"] = [key for key in part["required"] if key not in absent]
        for keyword in [key for key in ("properties", "required") if not extra.get(key, True)]:
            del extra[keyword]

    def _fitted(self, rule: Any, owners: list[Any], name: str) -> Any:
        """Return a rule in which each keyword for strings or numbers holds for a list's items."""
        if not isinstance(rule, dict):
            return rule
        own = list(self._graph.members(owners, _IN_PLACE).values())
        types = types_of(own)
        scalar = {key: value for key, value in rule.items() if _is_for_scalars(key, value)}
        fitted = {key: value for key, value in rule.items() if key not in scalar}
        _check_keys(rule, own, types, name)
        for keyword, held in fitted.items():
            if keyword == "properties":
                fitted[keyword] = {
                    key: self._fitted(child, _under(own, key), show_key(key))
                    for key, child in held.items()
                }
            elif keyword in ("items", "contains"):
                fitted[keyword] = self._fitted(held, _items(own), name)
            elif keyword in _IN_PLACE and isinstance(held, list):
                fitted[keyword] = [self._fitted(each, owners, name) for each in held]
            elif keyword in _IN_PLACE:
                fitted[keyword] = self._fitted(held, owners, name)
        if not scalar:
            return fitted
        _check_keywords(scalar, self._graph.value_schemas(owners), name)
        for_each = self._for_each(scalar, owners, _DEEPEST_LIST)
        return fitted | for_each if not fitted.keys() & for_each else {"allOf": [fitted, for_each]}

    def _for_each(self, scalar: Node, owners: list[Any], depth: int) -> Node:
        own = list(self._graph.members(owners, _IN_PLACE).values())
        if "array" not in (types := types_of(own)):
            return scalar
        for_items = self._for_each(scalar, _items(own), depth - 1) if depth else False
        if types <= {"array", "null"}:
            return {"items": for_items}
        return {"if": {"type": "array"}, "then": {"items": for_items}, "else": scalar}


def arguments_in(schema: Node) -> Iterator[str]:
    """Yield the names of the arguments that a policy's `schema` is about."""
    for part in SchemaGraph(schema).members([schema], _IN_PLACE).values():
        yield from keys_of(part)


def _under(nodes: list[Node], key: str) -> list[Any]:
    found: list[Any] = []
    for node in nodes:
        held = [s for p, s in node.get("patternProperties", {}).items() if _matches(p, key)]
        held += [node["properties"][key]] if key in node.get("properties", ()) else []
        found += held or children(node, ("additionalProperties",))
    return found


def _matches(pattern: str, key: str) -> bool:
    with suppress(re.error):
        return bool(re.search(pattern, key))
    return True


def _items(nodes: list[Node]) -> list[Any]:
    return [child for node in nodes for child in children(node, _FOR_ITEMS)]


def _is_for_scalars(keyword: str, value: Any) -> bool:
    if keyword in ("enum", "const"):
        return not any(isinstance(each, list | dict) for each in _values_of({keyword: value}))
    if keyword in ("not", "allOf", "anyOf", "oneOf"):
        parts = value if isinstance(value, list) else [value]
        return all(
            isinstance(part, dict) and part and all(_is_for_scalars(*each) for each in part.items())
            for part in parts
        )
    return keyword in _FOR_TYPE["string"] or keyword in _FOR_TYPE["number"]


def _values_of(node: Node) -> list[Any]:
    return [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]


def _check_keys(rule: Node, own: list[Node], types: set[str], name: str) -> None:
    """Refuse a key that the tool does not have, and a keyword for a container that it is not."""
    known = [key for node in own for key in keys_of(node)]
    for key in keys_of(rule):
        if known and key not in known:
            raise DefinitionError(f"the tool has no argument {did_you_mean(key, known)}")
    for kind in {"array", "object"} - types:
        for keyword in rule.keys() & _FOR_TYPE[kind]:
            raise DefinitionError(f"{keyword} cannot apply to {name}, which is no {kind}")


def _check_keywords(scalar: Node, schemas: list[Node], name: str) -> None:
    """Refuse a keyword for strings or numbers if the value, or its items, can be no such thing."""
    is_open = any(n.get("type") == "array" and not _items([n]) for n in schemas)
    types = types_of([] if is_open else schemas) | ({"number"} if takes_decimal(schemas) else set())
    for part in SchemaGraph(scalar).nodes:
        for kind in {"string", "number"} - types:
            for keyword in part.keys() & _FOR_TYPE[kind]:
                raise DefinitionError(f"{keyword} cannot apply to {name}, which is no {kind}")


def _as_number(toward: float, value: Any, own: list[Node], rules: list[Node], path: _Path) -> Any:
    """Return a decimal as a number, if the rules bound it as one.

    One with more digits than a double has must pass as both of the doubles beside it.
    """
    if not (isinstance(value, str) or (isinstance(value, Decimal) and takes_decimal(own))):
        return value
    has_bound = any(rule.keys() & _FOR_TYPE["number"] for rule in rules)
    has_number = any(type(each) in (int, float) for rule in rules for each in _values_of(rule))
    number = as_decimal(value)
    if has_bound and number is None:
        raise Refused(Fault(path, "constraint", "must be a number"))
    if number is None or not (has_bound or (has_number and takes_decimal(own))):
        return value
    return int(number) if number == int(number) else as_double(Fraction(number), toward)


def _as_text(value: Any, own: list[Node], rules: list[Node], path: _Path) -> Any:
    """Convert a decimal that was sent as a number to text, if a keyword for strings applies."""
    is_bound = any(rule.keys() & _FOR_TYPE["string"] for rule in rules)
    number = as_decimal(value) if is_bound and takes_decimal(own) else None
    return value if number is None or isinstance(value, str) else f"{number:f}"


def narrow(schema: Node, extra: Node) -> Node:
    """Return a copy of `schema` that refuses unknown keys, and also enforces the schema `extra`.

    The root gets an `allOf` only if there is no other way, because providers refuse a root `allOf`.
    """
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
