"""The three kinds of spec, each reduced to the same thing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from handrail._core.errors import DefinitionError
from handrail._schema.draft import WHOLE_NUMBER
from handrail._schema.graph import Node, copy_json
from handrail._schema.validator import Keyword

if TYPE_CHECKING:
    from handrail._contract.pydantic.types import PythonType

SHORTHAND = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_SCHEMA_SIGNS = (
    *("$schema", "type", "properties", "items", "$ref"),
    *("enum", "const", "anyOf", "oneOf", "allOf"),
)


@dataclass(frozen=True)
class Shape:
    """`enforced` is `advertised` plus what JSON Schema cannot say, such as a strict integer."""

    name: str | None
    advertised: Node | bool
    enforced: Node | bool
    closed_by_default: bool
    python: PythonType | None = None
    keywords: dict[str, Keyword] = field(default_factory=dict)


def from_dict(spec: dict[str, Any]) -> Shape:
    odd = [key for key, name in spec.items() if not (isinstance(name, str) and name in SHORTHAND)]
    if spec and not odd:
        return from_shorthand(spec)
    if not any(sign in spec for sign in _SCHEMA_SIGNS):
        fault = (
            f'the value of {odd[0]!r} is not "str", "int", "float" or "bool"'
            if odd
            else "it is empty"
        )
        raise DefinitionError(
            f"this dict is neither shorthand ({fault}) nor a JSON Schema "
            f"(it has none of {', '.join(_SCHEMA_SIGNS)}); "
            "to use it as a schema all the same, call Contract.from_schema"
        )
    return from_schema(spec)


def from_shorthand(fields: dict[str, str]) -> Shape:
    def schema(integer: Node) -> Any:
        properties = {
            key: integer if name == "int" else {"type": SHORTHAND[name]}
            for key, name in fields.items()
        }
        return copy_json({"type": "object", "properties": properties, "required": list(fields)})

    return Shape(None, schema({"type": "integer"}), schema(WHOLE_NUMBER), closed_by_default=True)


def from_schema(schema: Any) -> Shape:
    if not isinstance(schema, dict | bool):
        raise DefinitionError(f"a JSON Schema is a dict or a bool, not {type(schema).__name__}")
    schema = copy_json(schema)
    title = schema.get("title") if isinstance(schema, dict) else None
    return Shape(title if isinstance(title, str) else None, schema, schema, closed_by_default=False)
