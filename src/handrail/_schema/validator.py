"""A compiled JSON Schema."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import log
from typing import Any

import jsonschema_rs
from pydantic_core import to_json

from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault
from handrail._json.values import deeper_than, thinned
from handrail._schema.errors import Explanation
from handrail._schema.graph import Node, SchemaGraph, children

_MOST_BRANCH_VISITS = 5000
_MOST_FAULTS = 150_000
_SAMPLE_BYTES = 10_000
_TOO_MANY = Fault((), "limit", f"has too many faults to list: more than about {_MOST_FAULTS:,}")

Keyword = Callable[[Any, Any], None]


class SchemaValidator:
    """`keywords` are handrail's own: `check(setting, value)` raises `ValueError("kind: text")`."""

    def __init__(
        self, schema: Node | bool, *, formats: bool, keywords: dict[str, Keyword] | None = None
    ) -> None:
        self.schema = schema
        try:
            self._validator = jsonschema_rs.validator_for(
                schema,
                validate_formats=formats,
                keywords={name: _keyword(check) for name, check in (keywords or {}).items()},
                mask="value",
                offline=True,
            )
        except jsonschema_rs.ValidationError as error:
            place = "".join(f"/{step}" for step in error.instance_path)
            reason = error.message.replace("value", repr(error.instance)[:80], bool(place))
            hint = "; only references inside the schema are followed" * (error.kind.name == "$ref")
            raise DefinitionError(
                f"not a usable JSON Schema{place and f' at {place}'}: {reason}{hint}"
            ) from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise DefinitionError(f"not a usable JSON Schema: {error}") from None
        self.is_valid: Callable[[Any], bool] = self._validator.is_valid

    @cached_property
    def graph(self) -> SchemaGraph:
        return SchemaGraph(self.schema)

    def faults(self, value: Any, minor: str = "extra") -> list[Fault]:
        """Every fault, one to a place.

        Of a union's branches, the one that the value was most likely meant for is reported.
        Faults of the `minor` kind count least in choosing it.
        """
        if self._fan_out > 1 and deeper_than(value, int(log(_MOST_BRANCH_VISITS, self._fan_out))):
            unfit = Fault((), "constraint", "a nested part fits none of the allowed forms")
            return [] if self.is_valid(value) else [unfit]
        if self._has_too_many_faults(value):
            return [_TOO_MANY]
        return Explanation(self.graph, value, minor).of(self._validator.iter_errors(value))

    def _has_too_many_faults(self, value: Any) -> bool:
        """Judged on a sample: the validator builds all its errors at once, a kilobyte for each."""
        if not isinstance(value, dict | list) or (size := _size(value)) < 2 * _MOST_FAULTS:
            return False
        sample = thinned(value, _SAMPLE_BYTES / size)
        found = Explanation(self.graph, sample, "extra").of(self._validator.iter_errors(sample))
        return len(found) * size / _size(sample) > _MOST_FAULTS and not self.is_valid(value)

    @cached_property
    def _fan_out(self) -> int:
        """The most branches of one union that lead back to it.

        The validator explains every branch, so its work is this number to the power of the depth.
        """
        graph = self.graph
        unions = ((node, list(children(node, ("anyOf", "oneOf")))) for node in graph.nodes)
        return max(
            (
                sum(id(node) in graph.reachable([branch]) for branch in branches)
                for node, branches in unions
                if len(branches) > 1
            ),
            default=1,
        )


def _size(value: Any) -> int:
    return len(to_json(value, fallback=repr))


def _keyword(check: Keyword) -> Any:
    class Compiled:
        def __init__(self, parent_schema: Node, value: Any, schema_path: Any) -> None:
            self.setting = value

        def validate(self, instance: Any) -> None:
            check(self.setting, instance)

    return Compiled
