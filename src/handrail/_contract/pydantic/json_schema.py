"""The JSON Schema of a Python type: Pydantic's, mended where it says less than the type does."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaValidator, ValidationError, core_schema

from handrail._contract.numbers import NUMBER_KEYWORD
from handrail._schema.describe import DECIMAL, PATTERNS
from handrail._schema.draft import WHOLE_NUMBER

KEYS_KEYWORD = "x-handrail-keys"

_KEY_PATTERNS = {"int": r"^(0|-?[1-9][0-9]*)$", "bool": r"^(true|false)$"}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


class Advertised(GenerateJsonSchema):
    """What models and users are shown."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title made from the field's name only repeats it, at a cost in tokens.

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        made = super().generate_inner(schema)
        for name, keyword in _BOUNDS.items():  # Left under Pydantic's name after a validator.
            if isinstance(made.get(name), int | float):
                made[keyword] = made.pop(name)
        return made

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return self._opened(super().model_schema(schema), schema["cls"].model_config)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return self._opened(super().dataclass_schema(schema), _config_of(schema))

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return self._opened(super().typed_dict_schema(schema), _config_of(schema))

    def _opened(self, made: JsonSchemaValue, config: Any) -> JsonSchemaValue:
        """Where the type itself asks to ignore other keys, say so, and it will not be closed."""
        if config.get("extra") == "ignore" and "properties" in made:
            made.setdefault("additionalProperties", True)
        return made

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        made = super().dict_schema(schema)
        if pattern := _KEY_PATTERNS.get(schema.get("keys_schema", {"type": "any"})["type"]):
            made["propertyNames"] = {"pattern": pattern}
        elif "patternProperties" in made:
            made["additionalProperties"] = False
        return made


class Enforced(Advertised):
    """What is checked before Pydantic, in lax mode, may build the object."""

    def __init__(self) -> None:
        super().__init__()
        self.key_validators: list[SchemaValidator] = []
        self._definitions_in_scope: list[core_schema.CoreSchema] = []
        self._strict = False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        outer = self._strict
        if "config" in schema:
            self._strict = schema["config"].get("strict", False)
        if schema["type"] == "definitions":
            self._definitions_in_scope = schema["definitions"]
        made = super().generate_inner(schema)
        self._strict = outer
        if schema["type"] in ("datetime", "time", "timedelta") and made.get("format") in PATTERNS:
            made["pattern"] = PATTERNS[made.pop("format")]
        return made

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        made = super().int_schema(schema)
        if schema.get("strict", self._strict):
            made["allOf"] = [dict(WHOLE_NUMBER)]
        return made

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {NUMBER_KEYWORD: "float"}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        # Bounds are left to Pydantic, which compares every digit.
        return {"type": ["number", "string"], "pattern": DECIMAL, NUMBER_KEYWORD: "decimal"}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        made = super().dict_schema(schema)
        keys: Any = schema.get("keys_schema", {"type": "any"})
        untouched = keys in ({"type": "any"}, {"type": "str"}) and not (
            self._config.str_strip_whitespace
            or self._config.str_to_lower
            or self._config.str_to_upper
        )
        if not untouched and keys["type"] not in _KEY_PATTERNS:
            made[KEYS_KEYWORD] = len(self.key_validators)
            whole = core_schema.definitions_schema(keys, self._definitions_in_scope)
            self.key_validators.append(SchemaValidator(whole, self._config.core_config(None)))
        return made

    def check_keys(self, index: int, value: Any) -> None:
        """Refuse keys that the type would merge into one, as it would "1.0" and "1.00"."""
        if isinstance(value, dict):
            try:
                keys = {self.key_validators[index].validate_python(k, strict=False) for k in value}
            except ValidationError:
                return  # Reported, with its place, when the object is built.
            if len(keys) < len(value):
                raise ValueError("ambiguous: two keys stand for the same value; give it once")


def _config_of(schema: Any) -> Any:
    return getattr(schema.get("cls"), "__pydantic_config__", {})
