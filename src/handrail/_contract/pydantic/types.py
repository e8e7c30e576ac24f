"""Pydantic's part: building the typed value from JSON that has already met the schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import CoreSchema, ErrorDetails, SchemaError, ValidationError

from handrail._contract.pydantic.core_schema import Part, parts_of
from handrail._contract.pydantic.json_schema import KEYS_KEYWORD, Advertised, Enforced
from handrail._contract.specs import Shape
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, Path, shorten
from handrail._schema.graph import copy_json

OTHER_BRANCH = "other_branch"  # The error of a union's branch that the value was not meant for.
_PLAIN_PARTS = {
    *("model", "model-fields", "model-field", "typed-dict", "typed-dict-field"),
    *("dataclass", "dataclass-args", "dataclass-field", "nullable", "default", "list"),
    *("int", "float", "bool", "none", "str"),
}
_KINDS = {"missing": "missing", "extra_forbidden": "extra", "recursion_loop": "limit"}


class PythonType:
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self.adapter.rebuild(raise_errors=True)
        self.validator = self.adapter.validator
        self.parts = list(parts_of(self.adapter.core_schema))
        self.is_plain = all(map(_is_plain, self.parts))
        self.holds_decimals = any(part["type"] == "decimal" for part in self.parts)
        # A Decimal's digits reach Pydantic as a string, unless a `str` beside it would take them.
        self.decimal_beside_str = self.holds_decimals and any(
            {"decimal", "str"} <= {choice["type"] for choice in parts_of(part["choices"])}
            for part in self.parts
            if part["type"] == "union"
        )


def _is_plain(part: Part) -> bool:
    """Whether its Python form is its JSON form, and the schema sees every mistake in it."""
    allows_extra = part.get("config", {}).get("extra_fields_behavior") == "allow"
    if allows_extra or "serialization" in part or part.get("computed_fields"):
        return False
    if part["type"] == "literal":
        return all(type(choice) is str for choice in part["expected"])
    return part["type"] in _PLAIN_PARTS


def from_python(annotation: Any) -> Shape:
    if isinstance(annotation, str | bytes | bool | list | tuple):
        raise DefinitionError(
            "a spec is a Python type, a shorthand dict or a JSON Schema dict, "
            f"not {type(annotation).__name__} {shorten(repr(annotation), 60)}"
        )
    try:
        python = PythonType(annotation)
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError) as error:
        raise _unusable(error) from error
    enforcer = Enforced()
    return Shape(
        getattr(annotation, "__name__", None),
        schema_of(python, Advertised(), "validation"),
        schema_of(python, enforcer, "validation"),
        closed_by_default=True,
        python=python,
        keywords={KEYS_KEYWORD: enforcer.check_keys},
    )


def schema_of(python: PythonType, generator: Advertised, mode: JsonSchemaMode) -> Any:
    try:
        return generated(python.adapter.core_schema, generator, mode)
    except PydanticUserError as error:
        raise _unusable(error) from error


def generated(schema: CoreSchema, generator: Advertised, mode: JsonSchemaMode) -> Any:
    return copy_json(_without_infinities(generator.generate(schema, mode)))


def _unusable(error: Exception) -> DefinitionError:
    reason = str(error).partition("\n")[0]
    return DefinitionError(f"this type cannot be a contract: {reason}")


def _without_infinities(schema: Any) -> Any:
    """A default or a bound may be infinite, which JSON cannot say and need not."""
    if isinstance(schema, list):
        return [_without_infinities(item) for item in schema]
    if isinstance(schema, dict):
        kept = {k: v for k, v in schema.items() if not (isinstance(v, float) and v - v != 0)}
        return {key: _without_infinities(item) for key, item in kept.items()}
    return schema


def faults_of(error: ValidationError, value: Any) -> list[Fault]:
    """Pydantic's errors as faults: at their place in `value`, and without what was sent."""
    by_place: dict[Path, Fault] = {}
    for detail in error.errors(include_url=False, include_context=False):
        if detail["type"] == OTHER_BRANCH:
            continue
        path = _place(detail, value)
        kind = _KINDS.get(
            detail["type"], "type" if detail["type"].endswith("_type") else "constraint"
        )
        # Among a union's branches, one that got as far as a rule says more than a wrong type.
        if path not in by_place or by_place[path].kind == "type":
            by_place[path] = Fault(path, kind, _wording(detail))
    return list(by_place.values())


def _place(detail: ErrorDetails, value: Any) -> Path:
    """The steps of an error's location that are really in the value: the rest are union labels."""
    path: list[str | int] = []
    for step in detail["loc"]:
        in_list = isinstance(value, list | tuple) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return (*path, *detail["loc"][-1:]) if detail["type"] == "missing" else tuple(path)


def _wording(detail: ErrorDetails) -> str:
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    message = shorten(message, 20_000)
    for sent in _scalars(detail["input"]):
        if len(sent) > 3:
            message = message.replace(sent, "…").replace(repr(sent)[1:-1], "…")
    return shorten(message, 300)


def _scalars(value: Any, depth: int = 8) -> Iterator[str]:
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)
    elif depth:
        value = getattr(value, "__dict__", value)
        if isinstance(value, dict | list | tuple | set):
            for item in value.values() if isinstance(value, dict) else value:
                yield from _scalars(item, depth - 1)
