"""Applies a contract's grounded fields to a value that has passed every other check."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from jiter import from_json

from handrail._contract.checker import Checked, Checker
from handrail._contract.pydantic.json_schema import Enforced
from handrail._contract.pydantic.types import schema_of
from handrail._core.faults import Fault, Path, Refused
from handrail._core.results import Evidence
from handrail._grounding.fields import GroundedFields, ungrounded
from handrail._grounding.source import Source
from handrail._schema.validator import SchemaValidator

NULLED = "ungrounded_nulled"


class Grounding:
    """The grounded fields of one contract.

    The constructor raises `DefinitionError` if a `Grounded` mark cannot be enforced.
    """

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._fields = GroundedFields(checker.closed_validator)

    @cached_property
    def _fields_of_dumps(self) -> GroundedFields:
        assert self._checker.python
        schema = schema_of(self._checker.python, Enforced(), "serialization")
        return GroundedFields(SchemaValidator(schema, formats=False))

    def against(self, text: str) -> SourceCheck:
        """Return the check for one source text, which is indexed once for all attempts."""
        return SourceCheck(self, Source(text))

    def fields(self, is_dump: bool) -> GroundedFields:
        return self._fields_of_dumps if is_dump and self._checker.python else self._fields


class SourceCheck:
    """Checks values against one source."""

    def __init__(self, grounding: Grounding, source: Source) -> None:
        self._grounding, self._source = grounding, source

    def check(
        self,
        checked: Checked,
        check_again: Callable[[Any], Checked],
        is_dump: bool,
        evidence: Evidence,
    ) -> Checked:
        """Check the grounded values in `checked` against the source, or raise `Refused`.

        Return `checked` if nothing must change. If ungrounded parts are to be set to null, do so in
        the JSON, and return what `check_again` gives for that JSON.

        `evidence` is filled in even if this raises. `is_dump` says that the JSON is the dump of an
        instance.
        """
        value = from_json(checked[1])
        findings = self._grounding.fields(is_dump).check(value, self._source)
        evidence |= findings.evidence
        if findings.faults:
            raise Refused(*findings.faults)
        if not findings.to_null:
            return checked
        try:
            data, snapshot, _ = check_again(_nulled(value, findings.to_null))
        except Refused:  # A validator, or a rule across fields, does not allow these nulls.
            lost = (path for path, span in evidence.items() if not span)
            faults = [ungrounded(path, False) for path in lost if _within(path, findings.to_null)]
            raise Refused(*faults) from None
        for path in findings.evidence:
            if nulled := _within(path, findings.to_null):
                del evidence[path]
                evidence[nulled[0]] = None
        return data, snapshot, (*checked[2], NULLED)

    def check_item(self, check: Callable[[Any], Any], item: Any) -> Any:
        """Build one item of a streamed list with `check`, and check it against the source.

        Return the built item, with any ungrounded parts nulled, or raise `Refused`.
        """
        built = check(item)
        findings = self._grounding.fields(False).check([item], self._source)
        if findings.faults:
            raise Refused(*(Fault(f.path[1:], f.kind, f.message) for f in findings.faults))
        if not findings.to_null:
            return built
        return check(_nulled([item], findings.to_null)[0])


def _within(path: Path, parts: set[Path]) -> list[Path]:
    """Return the paths in `parts` that are prefixes of `path`, the shortest first."""
    return [path[:length] for length in range(len(path) + 1) if path[:length] in parts]


def _nulled(value: Any, parts: set[Path], path: Path = ()) -> Any:
    if path in parts:
        return None
    if type(value) is dict:
        return {key: _nulled(item, parts, (*path, key)) for key, item in value.items()}
    if type(value) is list:
        return [_nulled(item, parts, (*path, at)) for at, item in enumerate(value)]
    return value
