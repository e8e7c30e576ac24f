"""Keeps each branch of a union to the values that its own schema accepts.

The JSON Schema proves only that some branch fits. Without a guard, Pydantic may then build another
branch by coercion: `True` from "yes" for `bool | Answer`, or a smaller model that drops keys when a
validator of the larger one refuses.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic_core import PydanticOmit, core_schema

from handrail._contract.numbers import LARGEST_EXACT, NUMBER_KEYWORD, WAS_A_NUMBER, check_number
from handrail._contract.pydantic.core_schema import Part, choices_of, rewritten, without_metadata
from handrail._contract.pydantic.json_schema import Enforced
from handrail._contract.pydantic.types import OTHER_BRANCH, PythonType, generated
from handrail._json.values import deeper_than
from handrail._schema.close import closed
from handrail._schema.graph import SchemaGraph
from handrail._schema.validator import SchemaValidator

_FITS = "<fits>"
# Among these types, Pydantic's smart mode already picks the exact match.
_TOLD_APART = {"int", "float", "str"}
_DEEPEST_CONTEST = 6
_IS_LARGE = {"not": {"exclusiveMinimum": -LARGEST_EXACT, "exclusiveMaximum": LARGEST_EXACT}}


def needs_guards(part: Part) -> bool:
    """Return whether `part` is a union in which Pydantic could pick a branch by coercion."""
    return part["type"] == "union" and (
        part.get("mode") == "left_to_right"
        or any(choice["type"] not in _TOLD_APART for choice in choices_of(part))
    )


def guarded(original: Part, copy: Part, python: PythonType, formats: bool) -> Part:
    """Return `copy`, the rewritten form of the union `original`, with a guard on each branch."""
    guard = _Guard(choices_of(original), python, formats)
    # Unlike a validator function, a discriminator leaves the input as JSON for the branch.
    choices = [
        core_schema.tagged_union_schema(
            {_FITS: choice},
            guard.discriminator(index),
            custom_error_type=OTHER_BRANCH,
            custom_error_message="",
        )
        for index, choice in enumerate(choices_of(copy))
    ]
    return copy | {"choices": choices}


def branch_validator(
    branch: Any, python: PythonType, formats: bool, with_decimal_rules: bool = True
) -> SchemaValidator:
    """Return a validator that accepts the JSON which `branch` can build without coercion."""
    try:
        schema = closed(
            generated(
                python.standalone(branch),
                Enforced(with_decimal_rules=with_decimal_rules),
                "validation",
            )
        )
    except PydanticOmit:  # `SkipJsonSchema` hides the branch, but Pydantic may still build it.
        shown = rewritten(branch, without_metadata)
        return (
            branch_validator(shown, python, formats, with_decimal_rules)
            if shown != branch
            else SchemaValidator(False, formats=False)
        )
    except PydanticInvalidForJsonSchema:  # The branch is a class with no JSON form.
        schema = False
    for node in SchemaGraph(schema).nodes:
        target = node.pop(NUMBER_KEYWORD, "integer" if node.get("type") == "integer" else None)
        if target in ("integer", "float"):  # Only large numbers are worth a call into Python.
            node.setdefault("allOf", []).append({"if": _IS_LARGE, "then": {NUMBER_KEYWORD: target}})
        if python.has_decimal_beside_str and node.get("type") == "string":
            node.setdefault("allOf", []).append({"not": {"pattern": WAS_A_NUMBER}})
    return SchemaValidator(schema, formats=formats, keywords={NUMBER_KEYWORD: _check_large_number})


def _check_large_number(target: str, value: Any) -> None:
    # A large float that was meant for an int has already become one, so a float that remains is
    # meant for another branch.
    if target == "integer" and type(value) is float:
        raise ValueError
    check_number(target, value)


class _Guard:
    def __init__(self, choices: list[Part], python: PythonType, formats: bool) -> None:
        self._choices, self._python, self._formats = choices, python, formats

    def discriminator(self, index: int) -> Callable[[Any], str | None]:
        """Return a function that gives `_FITS` if branch `index` may build a value, else `None`."""

        def tag(value: Any) -> str | None:
            branches = self._branches
            try:
                if branches[index].is_valid(value):
                    return None if self._recurses and self._is_taken(index, value) else _FITS
                for branch in branches:
                    if branch.is_valid(value):
                        return None
                # No branch accepts the value. Either a Decimal's constraint fails, which that
                # branch will report, or a user's validator produced the value, which may then try
                # every branch.
                fits = [branch.is_valid(value) for branch in self._without_decimal_rules]
                return _FITS if fits[index] or not any(fits) else None
            except ValueError:  # The value is not JSON, so a user's validator produced it.
                return _FITS

        return tag

    def _is_taken(self, index: int, value: Any) -> bool:
        """Return whether an earlier branch fits a deep value too.

        If so, this branch is skipped. Pydantic would otherwise build the value with each branch in
        order to compare them, at every level of the tree, which takes exponential time.
        """
        earlier = self._branches[:index]
        return any(b.is_valid(value) for b in earlier) and deeper_than(value, _DEEPEST_CONTEST)

    @cached_property
    def _branches(self) -> list[SchemaValidator]:
        return [branch_validator(choice, self._python, self._formats) for choice in self._choices]

    @cached_property
    def _without_decimal_rules(self) -> list[SchemaValidator]:
        return [branch_validator(c, self._python, self._formats, False) for c in self._choices]

    @cached_property
    def _recurses(self) -> bool:
        """Whether to skip a branch when an earlier one fits (see `_is_taken`).

        That is so if several branches recurse, and the type has no validator function, which could
        refuse the earlier branch.
        """
        has_functions = any(part["type"].startswith("function") for part in self._python.parts)
        return not has_functions and any(branch.fan_out > 1 for branch in self._branches)
