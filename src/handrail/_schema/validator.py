"""A compiled JSON Schema: whether a value is valid, and what its faults are if it is not.

`is_valid` alone gives the verdict. Listing faults costs far more, so `faults` has caps. When a cap
is exceeded, it returns a single summary fault.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from math import log
from typing import Any

import jsonschema_rs
from pydantic_core import to_json

from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault
from handrail._json.fast import has_long_number
from handrail._json.values import deeper_than, thinned
from handrail._schema.errors import BAD_KEYS, NOT_A_CHOICE, Explanation
from handrail._schema.graph import UNIONS, Node, SchemaGraph, children, copy_json, pointers
from handrail._schema.keywords import KEYWORDS, Keyword, equality_key
from handrail._schema.patterns import MISREAD, respelt, usable
from handrail._schema.urls import URL_FORMATS

MOST_FAULTS = 150_000
TOO_MANY = Fault((), "limit", f"has too many faults to list: more than about {MOST_FAULTS:,}")
KEYS_TOO_LONG = Fault((), "limit", "has faults, and keys that are too long to list them")
_TOO_DEEP = Fault((), "constraint", "a nested part fits none of the allowed forms")
_MOST_COPIED_BYTES = 500_000
_ORDINARY_DEPTH = 16
_MOST_BRANCH_VISITS = 5000
_SMALL_BYTES = 2000
_SAMPLE_BYTES = 10_000
_LONG_KEY = 200
_MOST_PATH_BYTES = 2**24
_DOCUMENT_URI = "https://schema.invalid/document"
_NODE_INDEX = "x-handrail-node"
# This keyword's value is the index of the node that has the choices.
_LONG_ENUM = "x-handrail-enum"
_FEW_CHOICES = 16


class SchemaValidator:
    """Validates JSON values. `keywords` adds to those of `keywords.py`.

    Raises `DefinitionError` if `schema` is not a valid schema, or refers to another document.

    Attributes:
        schema: The schema that was given, or a copy of it if a pattern had to be respelt.
    """

    def __init__(
        self, schema: Node | bool, *, formats: bool, keywords: dict[str, Keyword] | None = None
    ) -> None:
        self.schema = schema
        self._formats = formats
        self._keywords = _STANDARD | {k: _keyword_class(f) for k, f in (keywords or {}).items()}
        self._parts: dict[int, jsonschema_rs.Validator] = {}
        self._choices: dict[int, frozenset[Any]] = {}
        self._written_patterns: dict[str, str] = {}
        try:
            self._compiled = self._compile_respelling()
        except jsonschema_rs.ValidationError as error:
            place = "".join(f"/{step}" for step in error.instance_path)
            reason = error.message.replace("value", repr(error.instance)[:80], bool(place))
            hint = "; only references inside the schema are followed" * (error.kind.name == "$ref")
            raise DefinitionError(
                f"not a usable JSON Schema{place and f' at {place}'}: {reason}{hint}"
            ) from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise DefinitionError(f"not a usable JSON Schema: {error}") from None
        self.is_valid: Callable[[Any], bool] = self._compiled.is_valid

    def _compile_respelling(self) -> jsonschema_rs.Validator:
        """Compile the schema as it is written or, failing that, with its patterns respelt."""
        with suppress(ValueError):
            compiled = self._compile(self.schema, self._keywords)
            if not MISREAD.search(to_json(self.schema).decode()):
                return compiled
        self.schema, self._written_patterns = respelt(self.schema)
        return self._compile(self.schema, self._keywords)

    def _compile(
        self, schema: Node | bool, keywords: dict[str, Any], registry: Any = None
    ) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(
            schema,
            validate_formats=self._formats,
            formats=URL_FORMATS,
            keywords=keywords,
            registry=registry,
            mask="value",
            offline=True,
        )

    @cached_property
    def graph(self) -> SchemaGraph:
        return SchemaGraph(self.schema)

    def part(self, node: Node | bool) -> jsonschema_rs.Validator:
        """Return the validator of one subschema of `self.schema`, compiled on first use."""
        if id(node) not in self._parts:
            dialect, registry, pointer_of = self._document
            if isinstance(schema := node, dict):
                schema = dialect | {"$ref": _DOCUMENT_URI + pointer_of[id(node)]}
            self._parts[id(node)] = self._compile(schema, self._keywords, registry)
        return self._parts[id(node)]

    @cached_property
    def _document(self) -> tuple[Node, Any, dict[int, str]]:
        root: Any = self.schema
        dialect = {"$schema": root["$schema"]} if "$schema" in root else {}
        return dialect, jsonschema_rs.Registry([(_DOCUMENT_URI, root)]), pointers(root)

    def faults(self, value: Any) -> list[Fault]:
        """Return the faults of `value`, at most one for each path.

        Of a union's branches, the one that the value was most likely meant for is reported.
        """
        if self.is_valid(value):
            return []
        if self.fan_out > 1 and deeper_than(value, int(log(_MOST_BRANCH_VISITS, self.fan_out))):
            return [_TOO_DEEP]
        text = to_json(value, fallback=repr)
        if (size := len(text)) <= _SMALL_BYTES:
            return self._explain(value, self._for_small_values)
        if has_costly_paths(value):
            return [KEYS_TOO_LONG]
        # Each level of a recursive schema can have an error that copies all that is below it.
        deepest = max(_ORDINARY_DEPTH, _MOST_COPIED_BYTES // size)
        if deeper_than(value, deepest) and self._is_recursive:
            return [_TOO_DEEP]
        compiled = self._for_large_values
        if compiled is self._compiled and not has_long_number(text):
            # With no bad-key rule, long `enum` or long number, the library's own checks are not
            # quadratic.
            compiled = self._for_small_values
        if size > 2 * MOST_FAULTS and isinstance(value, dict | list):
            # Estimate the number of faults from a sample first, because the library builds all its
            # errors at once, at about a kilobyte each.
            sample = thinned(value, _SAMPLE_BYTES / size)
            found = self._explain(sample, compiled)
            if len(found) * size / len(to_json(sample, fallback=repr)) > MOST_FAULTS:
                return [TOO_MANY]
        return self._explain(value, compiled)

    def _explain(self, value: Any, compiled: jsonschema_rs.Validator) -> list[Fault]:
        explanation = Explanation(self.graph, value, self._key_errors, self._written_patterns)
        return explanation.of(compiled.iter_errors(value))

    @cached_property
    def _for_small_values(self) -> jsonschema_rs.Validator:
        """The validator that lists the faults of small values.

        It uses the library's own `uniqueItems`, because recorded re-asks depend on the order of
        errors that this gives.
        """
        if not any("uniqueItems" in node for node in self.graph.nodes):
            return self._compiled
        keywords = {name: kind for name, kind in self._keywords.items() if name != "uniqueItems"}
        return self._compile(self.schema, keywords)

    @cached_property
    def _for_large_values(self) -> jsonschema_rs.Validator:
        """The validator that lists the faults of large values.

        It gives one error for all the bad keys of an object, and a small error for a long `enum`.
        The library's own checks are too costly here. They copy the whole object into each bad key's
        error, which is quadratic, and all of an enum's choices into each bad value's error.
        """
        copy = SchemaGraph(copy_json(self.schema))
        keywords = {}
        for at, node in enumerate(copy.nodes):
            if "propertyNames" in node and copy.draft.has_const:
                node[_NODE_INDEX] = at
                keywords["propertyNames"] = _keyword_class(self._check_keys, _NODE_INDEX)
            if len(node.get("enum", ())) > _FEW_CHOICES:
                self._choices[at] = frozenset(map(equality_key, node.pop("enum")))
                node[_LONG_ENUM] = at
                keywords[_LONG_ENUM] = _keyword_class(self._check_choice)
        return self._compile(copy.root, self._keywords | keywords) if keywords else self._compiled

    def _check_choice(self, at: int, value: Any) -> None:
        if equality_key(value) not in self._choices[at]:
            raise ValueError(f"{NOT_A_CHOICE}: {at}")

    def _check_keys(self, at: int, value: Any) -> None:
        rule = self.part(self.graph.nodes[at]["propertyNames"])
        if isinstance(value, dict) and not all(map(rule.is_valid, value)):
            raise ValueError(f"{BAD_KEYS}: {at}")

    def _key_errors(self, at: int, key: str) -> Iterable[jsonschema_rs.ValidationError]:
        return self.part(self.graph.nodes[at]["propertyNames"]).iter_errors(key)

    @cached_property
    def _is_recursive(self) -> bool:
        graph = self.graph
        targets = {id(t): t for node in graph.nodes if isinstance(t := graph.target(node), dict)}
        return any(at in graph.reachable(children(node)) for at, node in targets.items())

    @cached_property
    def fan_out(self) -> int:
        """The largest number of recursive branches in any one union.

        A branch is recursive if it leads back to its own union. The library explains every branch,
        so listing faults costs about `fan_out ** depth` for a value nested `depth` deep.
        """
        graph = self.graph
        unions = ((node, list(children(node, UNIONS))) for node in graph.nodes)
        return max(
            (
                sum(id(node) in graph.reachable([branch]) for branch in branches)
                for node, branches in unions
                if len(branches) > 1
            ),
            default=1,
        )


def declared_schemas(node: Node, key: str) -> list[Any]:
    """Return the schemas that `properties` and `patternProperties` give to one key."""
    found = [node["properties"][key]] if key in node.get("properties", ()) else []
    for pattern, schema in node.get("patternProperties", {}).items():
        if _matches(pattern)(key):
            found.append(schema)
    return found


@lru_cache(1024)
def _matches(pattern: str) -> Callable[[str], bool]:
    return jsonschema_rs.validator_for({"pattern": usable(pattern)}).is_valid


def has_costly_paths(value: Any) -> bool:
    """Return whether very long keys lead to so many values that their paths would fill memory.

    Both jsonschema-rs and Pydantic copy the whole path into each error.
    """
    if _has_only_short_keys()(value):
        return False
    total, waiting = 0, [(value, 0)]
    while waiting:
        value, length = waiting.pop()
        total += length
        if type(value) is dict:
            waiting += ((value[k], length + len(k) * (len(k) > _LONG_KEY)) for k in value)
        elif type(value) is list:
            total += length * len(value)
            waiting += ((item, length) for item in value if type(item) in (dict, list))
    return total > _MOST_PATH_BYTES


@cache
def _has_only_short_keys() -> Callable[[Any], bool]:
    below = {"items": {"$ref": "#"}, "additionalProperties": {"$ref": "#"}}
    return jsonschema_rs.validator_for(below | {"propertyNames": {"maxLength": _LONG_KEY}}).is_valid


def _keyword_class(check: Keyword, setting_from: str | None = None) -> Any:
    """Wrap `check` as a keyword class for jsonschema-rs.

    With `setting_from`, the check is given the value of that sibling keyword instead of its own.
    """

    class Compiled:
        def __init__(self, parent_schema: Node, value: Any, schema_path: Any) -> None:
            self.setting = parent_schema[setting_from] if setting_from else value

        def validate(self, instance: Any) -> None:
            check(self.setting, instance)

    return Compiled


_STANDARD = {name: _keyword_class(check) for name, check in KEYWORDS.items()}
