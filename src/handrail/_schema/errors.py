"""Turns a JSON Schema validator's errors into faults that a model can act on."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from jsonschema_rs import ValidationError

from handrail._core.faults import Fault, Path, shorten, show_key
from handrail._schema.describe import IN_WORDS
from handrail._schema.graph import SchemaGraph

_SUGGESTIONS = 20  # Finding a near key is slow, and a message has room for only so many.
_INDEX = re.compile(r"\+?[0-9]{1,100}")
_HOLDS = {"{": "object", "[": "array"}
_WORDING = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "additionalItems": "must have at most {} items",
    "pattern": "must match the pattern {}",
    "format": "must be a valid {}",
    "falseSchema": "is not allowed",
    "uniqueItems": "must not repeat an item",
}


class Explanation:
    """The faults of one value."""

    def __init__(self, graph: SchemaGraph, root: Any, minor: str) -> None:
        self.graph = graph
        self.root = root
        self.minor = minor
        self.suggestions = _SUGGESTIONS
        self.numbered: dict[int, dict[int, list[str]]] = {}
        self.choices: dict[Fault, list[str]] = {}  # What each `type` or `enum` fault would allow.

    def of(self, errors: Iterable[ValidationError]) -> list[Fault]:
        by_place: dict[Path, Fault] = {}
        for error in errors:
            for fault in self._explain(error):
                earlier = by_place.get(fault.path)
                if earlier is None or earlier.kind == self.minor or fault.kind == "type":
                    by_place[fault.path] = fault
        return list(by_place.values())

    def _explain(self, error: ValidationError) -> list[Fault]:
        path, value = self._locate(error)
        keyword, detail = error.kind.name, error.kind.as_dict()
        match keyword:
            case "required":
                return [Fault((*path, detail["property"]), "missing", "required, but missing")]
            case "additionalProperties" | "unevaluatedProperties":
                return self._extras(error, path, value, detail["unexpected"])
            case "type":
                return [self._wrong_type(path, value, detail["types"])]
            case "enum" | "const":
                options = detail["options"] if keyword == "enum" else [detail["expected_value"]]
                shown = [json.dumps(o, ensure_ascii=False, default=str) for o in options]
                return [self._not_a_choice(path, shown)]
            case "anyOf" | "oneOf" if all(detail["context"]):
                return self._union(path, value, [self.of(branch) for branch in detail["context"]])
            case "oneOf":
                return [Fault(path, "constraint", "must fit exactly one of the allowed forms")]
            case "propertyNames":
                key, rule = detail["error"].instance, _word(detail["error"])
                return [Fault((*path, key), "constraint", f"this key is not allowed: {rule}")]
        if "keyword" in detail:  # One of handrail's own keywords, which raise "kind: message".
            kind, _, message = detail["message"].partition(": ")
            return [Fault(path, kind, message)]
        return [Fault(path, "constraint", _word(error))]

    def _locate(self, error: ValidationError) -> tuple[Path, Any]:
        places = list(self._places(self.root, error.instance_path, ()))
        if len(places) > 1:
            wanted = error.instance
            places.sort(
                key=lambda p: (p[1] is not wanted, type(p[1]) is not type(wanted) or p[1] != wanted)
            )
        return places[0] if places else ((), self.root)

    def _places(self, value: Any, steps: list[str | int], path: Path) -> Iterator[tuple[Path, Any]]:
        """Each place `steps` could mean: the validator gives 7 for "7" or "07", and omits ""."""
        if not steps:
            yield path, value
        elif isinstance(value, list | tuple):
            if isinstance(index := steps[0], int) and index < len(value):
                yield from self._places(value[index], steps[1:], (*path, index))
        elif isinstance(value, dict):
            for key in self._keys_for(value, steps[0]):
                yield from self._places(value[key], steps[1:], (*path, key))
        if isinstance(value, dict) and "" in value:
            yield from self._places(value[""], steps, (*path, ""))

    def _keys_for(self, value: dict[str, Any], step: str | int) -> list[str]:
        if isinstance(step, str):
            return [step] if step in value else []
        if id(value) not in self.numbered:
            numbered = self.numbered[id(value)] = {}
            for key in value:
                if isinstance(key, str) and _INDEX.fullmatch(key):
                    numbered.setdefault(int(key), []).append(key)
        return self.numbered[id(value)].get(step, [])

    def _extras(
        self, error: ValidationError, path: Path, value: Any, keys: list[str]
    ) -> list[Fault]:
        parent = self.graph.follow(error.evaluation_path[:-1])
        allowed = list(parent.get("properties", ())) if isinstance(parent, dict) else []
        unused = {key.lower(): key for key in allowed if key not in (value or ())}
        listing = shorten(", ".join(map(show_key, allowed)), 200)
        faults: list[Fault] = []
        for key in keys:
            message = "unknown key"
            if self.suggestions:
                self.suggestions -= 1
                if near := get_close_matches(key[:100].lower(), unused, n=1):
                    message += f"; did you mean {show_key(unused[near[0]])}?"
                if listing and not faults:
                    message += f" (allowed: {listing})"
            faults.append(Fault((*path, key), "extra", message))
        return faults

    def _wrong_type(self, path: Path, value: Any, types: list[str]) -> Fault:
        types = sorted(set(types), key=lambda name: (name == "null", name))
        got = _type_of(value)
        message = f"expected {' or '.join(types)}, got {got}"
        if got == "string" and (holds := _HOLDS.get(value.lstrip()[:1])) in types:
            message = f"send an {holds}, not a string"
        elif isinstance(value, float) and "integer" in types:
            message = "expected an integer, without a decimal point"
        fault = Fault(path, "type", message)
        self.choices[fault] = types
        return fault

    def _not_a_choice(self, path: Path, options: list[str]) -> Fault:
        options = list(dict.fromkeys(options))
        wording = "must be " + "one of " * (len(options) > 1) + shorten(", ".join(options), 300)
        fault = Fault(path, "constraint", wording)
        self.choices[fault] = options
        return fault

    def _union(self, path: Path, value: Any, branches: list[list[Fault]]) -> list[Fault]:
        def wrong_type(fault: Fault) -> bool:
            return fault.path == path and fault.kind == "type" and fault in self.choices

        def wrong_tag(fault: Fault) -> bool:
            is_choice = fault.kind == "constraint" and fault in self.choices
            return is_choice and len(fault.path) <= len(path) + 1 and len(self.choices[fault]) == 1

        fitting = [faults for faults in branches if not any(map(wrong_type, faults))]
        if not fitting:
            types = [name for b in branches for f in b if wrong_type(f) for name in self.choices[f]]
            return [self._wrong_type(path, value, types)]
        tags = [next(filter(wrong_tag, faults), None) for faults in fitting]
        if len(tags) > 1 and (first := tags[0]) and all(t and t.path == first.path for t in tags):
            return [self._not_a_choice(first.path, [self.choices[t][0] for t in tags if t])]
        return min(
            fitting,
            key=lambda faults: (
                any(map(wrong_tag, faults)),
                sum(fault.kind != self.minor for fault in faults),
                len(faults),
            ),
        )


def _word(error: ValidationError) -> str:
    if wording := _WORDING.get(error.kind.name):
        settings = error.kind.as_dict().values()
        if layout := IN_WORDS.get((error.kind.name, "".join(map(str, settings)))):
            return f"must be {layout}"
        return shorten(wording.format(*settings), 300)
    return shorten(error.message, 300)


def _type_of(value: Any) -> str:
    names = {bool: "boolean", int: "integer", float: "number", str: "string", dict: "object"}
    found = (name for kind, name in names.items() if isinstance(value, kind))
    return "null" if value is None else next(found, "array")
