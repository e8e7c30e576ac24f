"""Rebuilds the schema that 0.1.0 advertised for a Python type, so that its jobs can resume.

A job file holds a digest of the advertised schema, and some of those schemas have been corrected
since. This module must keep giving the old schemas, so it shares no rule with the present
generator.
"""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from handrail._contract.pydantic.types import generated
from handrail._schema.close import closed

_KEY_PATTERNS = {"int": r"^(0|-?[1-9][0-9]*)$", "bool": r"^(true|false)$"}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


def first_release_schema(annotation: Any, extra: str | None) -> Any:
    """Return what `Contract(annotation, extra=extra).schema` was in 0.1.0."""
    generator: Any = _Generator()
    schema = generated(TypeAdapter(annotation).core_schema, generator, "validation")
    return closed(schema) if extra == "forbid" else schema


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Any:
        made = super().generate_inner(schema)
        for name, keyword in _BOUNDS.items():
            if isinstance(made.get(name), int | float):
                made[keyword] = made.pop(name)
        return made

    def model_schema(self, schema: Any) -> Any:
        return _opened(super().model_schema(schema), schema)

    def dataclass_schema(self, schema: Any) -> Any:
        return _opened(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> Any:
        return _opened(super().typed_dict_schema(schema), schema)

    def dict_schema(self, schema: Any) -> Any:
        made = super().dict_schema(schema)
        if pattern := _KEY_PATTERNS.get(schema.get("keys_schema", {"type": "any"})["type"]):
            made["propertyNames"] = {"pattern": pattern}
        elif "patternProperties" in made:
            made["additionalProperties"] = False
        return made


def _opened(made: Any, schema: Any) -> Any:
    attribute = "model_config" if schema["type"] == "model" else "__pydantic_config__"
    config = getattr(schema.get("cls"), attribute, {})
    if config.get("extra") == "ignore" and "properties" in made:
        made.setdefault("additionalProperties", True)
    return made
