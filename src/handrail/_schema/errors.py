"""Turns a JSON Schema validator's errors into faults that a model can act on."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from jsonschema_rs import ValidationError

from handrail._core.faults import Fault, Path, shorten, show_key
from handrail._schema.describe import IN_WORDS
from handrail._schema.graph import SchemaGraph

BAD_KEYS = "keys"  # An error of this kind stands for all the invalid keys of one object.
NOT_A_CHOICE = "choice"  # An error of this kind replaces the library's error for a long `enum`.
# Only this many keys get a "did you mean", which is slow and takes room in the message.
_SUGGESTIONS = 20
_INDEX = re.compile(r"\+?[0-9]{1,100}")
_CONTAINER_OPENED_BY = {"{": "object", "[": "array"}
_TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    dict: "object",
    type(None): "null",
}
_show_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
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
    """Turns the validator's errors for one value, `root`, into faults.

    `key_errors(index, key)` checks `key` against the `propertyNames` of `graph.nodes[index]`, and
    returns the errors. `written_patterns` maps each pattern that `patterns.py` rewrote to the
    user's original, which is the one that a fault quotes.
    """

    def __init__(
        self,
        graph: SchemaGraph,
        root: Any,
        key_errors: Callable[[int, str], Iterable[ValidationError]],
        written_patterns: dict[str, str],
    ) -> None:
        self.graph = graph
        self.written_patterns = written_patterns
        self.root = _Candidates([((), root)])
        self.key_errors = key_errors
        self.suggestions = _SUGGESTIONS
        self.worded: dict[Path, tuple[list[str], str]] = {}
        # This maps each `type` or `enum` fault to the types or values that would be allowed.
        self.choices: dict[Fault, list[str]] = {}

    def of(self, errors: Iterable[ValidationError]) -> list[Fault]:
        """Return the faults for `errors`, at most one for each path.

        Where a path has several faults, a wrong type is preferred, and an unknown key is kept only
        if there is no other fault.
        """
        by_path: dict[Path, Fault] = {}
        for error in errors:
            for fault in self._explain(error):
                earlier = by_path.get(fault.path)
                if earlier is None or earlier.kind == "extra" or fault.kind == "type":
                    by_path[fault.path] = fault
        return list(by_path.values())

    def _explain(self, error: ValidationError) -> list[Fault]:
        path, value = self.root.locate(error)
        if (keyword := error.kind.name) in ("enum", "const"):
            return [self._not_a_choice(path, *self._options(error))]
        detail = error.kind.as_dict()
        match keyword:
            case "required":
                return [Fault((*path, detail["property"]), "missing", "required, but missing")]
            case "additionalProperties" | "unevaluatedProperties":
                return self._extras(error, path, value, detail["unexpected"])
            case "type":
                return [self._wrong_type(path, value, detail["types"])]
            case "anyOf" | "oneOf" if all(detail["context"]):
                return self._union(path, value, [self.of(branch) for branch in detail["context"]])
            case "oneOf":
                return [Fault(path, "constraint", "must fit exactly one of the allowed forms")]
            case "pattern" if written := self.written_patterns.get(detail["pattern"]):
                return [Fault(path, "constraint", shorten(_WORDING[keyword].format(written), 300))]
            case "propertyNames" if "error" in detail:
                return [_bad_key(path, detail["error"].instance, detail["error"])]
        # The error is from one of handrail's own keywords, which raise "kind: message".
        if "keyword" in detail:
            kind, _, message = detail["message"].partition(": ")
            if kind == NOT_A_CHOICE:
                return [self._not_a_choice(path, *self._options(error, int(message)))]
            if kind == BAD_KEYS:
                errors = ((key, self.key_errors(int(message), key)) for key in value)
                return [_bad_key(path, key, each) for key, found in errors for each in found]
            return [Fault(path, kind, message)]
        return [Fault(path, "constraint", _word(error))]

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
        if len(types) > 1:
            types = sorted(set(types), key=lambda name: (name == "null", name))
        got = _type_of(value)
        message = f"expected {' or '.join(types)}, got {got}"
        if got == "string" and (holds := _CONTAINER_OPENED_BY.get(value.lstrip()[:1])) in types:
            message = f"send an {holds}, not a string"
        elif isinstance(value, float) and "integer" in types:
            message = "expected an integer, without a decimal point"
        fault = Fault(path, "type", message)
        self.choices[fault] = types
        return fault

    def _options(self, error: ValidationError, at: int | None = None) -> tuple[list[str], str]:
        """Return (the choices as JSON texts, the message) for an `enum` or `const` error.

        The result is cached for the keyword's other errors. The error of a long `enum` does not
        carry the choices, so `at` then gives the index of their node in `graph.nodes`.
        """
        if (key := tuple(error.evaluation_path)) not in self.worded:
            detail = (
                error.kind.as_dict() if at is None else {"options": self.graph.nodes[at]["enum"]}
            )
            options = detail["options"] if "options" in detail else [detail["expected_value"]]
            shown = list(map(_show_json, options))
            self.worded[key] = _word_options(shown)
        return self.worded[key]

    def _not_a_choice(self, path: Path, options: list[str], wording: str) -> Fault:
        fault = Fault(path, "constraint", wording)
        self.choices[fault] = options
        return fault

    def _union(self, path: Path, value: Any, branches: list[list[Fault]]) -> list[Fault]:
        """Return the faults of the branch that `value` was most likely meant for."""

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
            options = [self.choices[tag][0] for tag in tags if tag]
            return [self._not_a_choice(first.path, *_word_options(options))]
        return min(
            fitting,
            key=lambda faults: (
                any(map(wrong_tag, faults)),
                sum(fault.kind != "extra" for fault in faults),
                len(faults),
            ),
        )


class _Candidates:
    """The parts of a value that one of the library's error paths could mean.

    The paths of jsonschema-rs are ambiguous: they give 7 for both of the keys "7" and "07", and
    omit the key "". `parts` holds a (true path, value) pair for each possible reading.
    """

    def __init__(self, parts: list[tuple[Path, Any]]) -> None:
        self.parts = parts
        for path, value in parts:  # The list grows as it is read.
            if isinstance(value, dict) and "" in value:
                parts.append(((*path, ""), value[""]))
        self._children: dict[str | int, _Candidates] = {}

    def locate(self, error: ValidationError) -> tuple[Path, Any]:
        """Return the true path of an error, and the value there."""
        steps, value = error.instance_path, self.parts[0][1]
        for step in steps:  # Most paths have only one reading.
            if isinstance(value, dict) and ("" in value or not isinstance(step, str)):
                break
            value = value[step]
        else:
            if not (isinstance(value, dict) and "" in value):
                return tuple(steps), value
        found = self
        for step in steps:
            if step not in found._children:
                found._children[step] = _Candidates(found._parts_at(step))
            found = found._children[step]
        if len(found.parts) > 1:
            wanted = error.instance
            return found._by_id.get(id(wanted)) or found._by_text.get(repr(wanted), found.parts[0])
        return (found.parts or self.parts)[0]

    def _parts_at(self, step: str | int) -> list[tuple[Path, Any]]:
        if len(self.parts) == 1 and isinstance(self.parts[0][1], list | tuple):
            path, items = self.parts[0]
            return [((*path, step), items[int(step)])]
        return self._members.get(step, [])

    @cached_property
    def _members(self) -> dict[str | int, list[tuple[Path, Any]]]:
        members: dict[str | int, list[tuple[Path, Any]]] = {}
        for path, value in self.parts:
            if not _is_scalar(value):
                for key in value if isinstance(value, dict) else range(len(value)):
                    step = int(key) if _INDEX.fullmatch(str(key)) else key
                    for spelling in {key, step}:
                        members.setdefault(spelling, []).append(((*path, key), value[key]))
        return members

    @cached_property
    def _by_id(self) -> dict[int, tuple[Path, Any]]:
        return {id(part[1]): part for part in reversed(self.parts)}

    @cached_property
    def _by_text(self) -> dict[str, tuple[Path, Any]]:
        return {repr(part[1]): part for part in reversed(self.parts)}


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list | tuple)


def _word_options(options: list[str]) -> tuple[list[str], str]:
    options = list(dict.fromkeys(options))
    return options, "must be " + "one of " * (len(options) > 1) + shorten(", ".join(options), 300)


def _bad_key(path: Path, key: Any, error: ValidationError) -> Fault:
    return Fault((*path, key), "constraint", f"this key is not allowed: {_word(error)}")


def _word(error: ValidationError) -> str:
    """Return the message for an error that needs no context."""
    if "keyword" in error.kind.as_dict():
        return error.message.partition(": ")[2]
    if wording := _WORDING.get(error.kind.name):
        settings = error.kind.as_dict().values()
        if layout := IN_WORDS.get((error.kind.name, "".join(map(str, settings)))):
            return f"must be {layout}"
        return shorten(wording.format(*settings), 300)
    return shorten(error.message, 300)


def _type_of(value: Any) -> str:
    if name := _TYPE_NAMES.get(type(value)):
        return name
    return next((name for kind, name in _TYPE_NAMES.items() if isinstance(value, kind)), "array")
