"""Keeps each branch of a union to the values that its own schema admits.

The schema says only that some branch fits. Left alone, Pydantic may then build another one by
coercion: `True` from "yes" for `bool | Answer`, or a smaller model, dropping keys, when a validator
of the larger one refuses.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic_core import SchemaValidator, core_schema

from handrail._contract.pydantic.core_schema import Part, rewritten
from handrail._contract.pydantic.json_schema import Enforced
from handrail._contract.pydantic.types import OTHER_BRANCH, PythonType, generated
from handrail._schema.close import closed
from handrail._schema.validator import SchemaValidator as JsonValidator

_FITS = "<fits>"
_TOLD_APART = {"int", "float", "str"}  # Among these, Pydantic's smart mode takes the exact one.


def builder(python: PythonType, formats: bool) -> Any:
    """The validator that builds values which have met the schema."""
    if not any(map(_needs_guards, python.parts)):
        return python.validator
    schema: Any = python.adapter.core_schema

    def guard(original: Part, copy: Part) -> Part:
        if _needs_guards(original):
            union = _Union(_choices(original), schema.get("definitions", []), formats)
            copy["choices"] = [
                _guarded(choice, partial(union.lets_in, index))
                for index, choice in enumerate(_choices(copy))
            ]
        return copy

    return SchemaValidator(rewritten(schema, guard), _use_prebuilt=False)


def _choices(union: Part) -> list[Part]:
    return [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]


def _needs_guards(part: Part) -> bool:
    return part["type"] == "union" and (
        part.get("mode") == "left_to_right"
        or any(choice["type"] not in _TOLD_APART for choice in _choices(part))
    )


def _guarded(choice: Any, lets_in: Callable[[Any], bool]) -> Any:
    # Unlike a validator function, a discriminator leaves the input as JSON for the branch.
    def tag(value: Any) -> str | None:
        return _FITS if lets_in(value) else None

    return core_schema.tagged_union_schema(
        {_FITS: choice}, tag, custom_error_type=OTHER_BRANCH, custom_error_message=""
    )


class _Union:
    def __init__(self, choices: list[Part], definitions: list[Any], formats: bool) -> None:
        self.choices = choices
        self.definitions = definitions
        self.formats = formats

    def lets_in(self, index: int, value: Any) -> bool:
        """A value that no branch admits was made by a user's validator, and may try them all."""
        try:
            return self.tests[index](value) or not any(admits(value) for admits in self.tests)
        except ValueError:  # It is not JSON.
            return True

    @cached_property
    def tests(self) -> list[Callable[[Any], bool]]:
        return [self._gate(choice).is_valid for choice in self.choices]

    def _gate(self, choice: Any) -> JsonValidator:
        whole = core_schema.definitions_schema(choice, self.definitions)
        try:
            return JsonValidator(
                closed(generated(whole, Enforced(), "validation")), formats=self.formats
            )
        except PydanticInvalidForJsonSchema:  # A class with no JSON form.
            return JsonValidator(False, formats=False)
