"""Reduces the three kinds of spec (Python type, shorthand dict and JSON Schema) to a `Shape`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, get_origin

from handrail._contract.pydantic.json_schema import Advertised
from handrail._contract.pydantic.types import PythonType, schema_of
from handrail._core.errors import DefinitionError
from handrail._core.faults import shorten
from handrail._schema.draft import WHOLE_NUMBER
from handrail._schema.graph import Node, copy_json

_TYPING_MODULES = ("typing", "typing_extensions", "types")
SHORTHAND = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_SCHEMA_KEYWORDS = (
    *("$schema", "type", "properties", "items", "$ref"),
    *("enum", "const", "anyOf", "oneOf", "allOf"),
)


@dataclass(frozen=True)
class Shape:
    """A spec as JSON Schema.

    `enforced` is `advertised` plus rules that models are not shown, such as a strict integer.
    """

    name: str | None
    advertised: Node | bool
    enforced: Node | bool
    closed_by_default: bool
    python: PythonType | None = None


def from_python(annotation: Any) -> Shape:
    """Return the shape of a class, or of a typing construct such as `list[int]`."""
    is_construct = annotation is None or type(annotation).__module__ in _TYPING_MODULES
    if not (isinstance(annotation, type) or is_construct or get_origin(annotation)):
        raise DefinitionError(
            "a spec is a Python type, a shorthand dict or a JSON Schema dict, "
            f"not {type(annotation).__name__} {shorten(repr(annotation), 60)}"
        )
    python = PythonType(annotation)
    advertised = schema_of(python, Advertised(), "validation")
    name = getattr(annotation, "__name__", None)
    return Shape(name, advertised, python.enforced, closed_by_default=True, python=python)


def from_dict(spec: dict[str, Any]) -> Shape:
    """Return the shape of a dict, which is either shorthand or a JSON Schema."""
    odd = [key for key, name in spec.items() if not (isinstance(name, str) and name in SHORTHAND)]
    if spec and not odd:
        return from_shorthand(spec)
    if not any(keyword in spec for keyword in _SCHEMA_KEYWORDS):
        fault = (
            f'the value of {odd[0]!r} is not "str", "int", "float" or "bool"'
            if odd
            else "it is empty"
        )
        raise DefinitionError(
            f"this dict is neither shorthand ({fault}) nor a JSON Schema "
            f"(it has none of {', '.join(_SCHEMA_KEYWORDS)}); "
            "to use it as a schema all the same, call Contract.from_schema"
        )
    return from_schema(spec)


def from_shorthand(fields: dict[str, str]) -> Shape:
    """Return the shape of an object with these required fields, such as `{"total": "int"}`."""

    def schema(integer: Node) -> Any:
        properties = {
            key: integer if name == "int" else {"type": SHORTHAND[name]}
            for key, name in fields.items()
        }
        return copy_json({"type": "object", "properties": properties, "required": list(fields)})

    return Shape(None, schema({"type": "integer"}), schema(WHOLE_NUMBER), closed_by_default=True)


def from_schema(schema: Any) -> Shape:
    """Return the shape of a JSON Schema, taken as written."""
    if not isinstance(schema, dict | bool):
        raise DefinitionError(f"a JSON Schema is a dict or a bool, not {type(schema).__name__}")
    schema = copy_json(schema)
    title = schema.get("title") if isinstance(schema, dict) else None
    return Shape(title if isinstance(title, str) else None, schema, schema, closed_by_default=False)
