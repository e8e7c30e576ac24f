"""The JSON Schemas of a Python type: Pydantic's own, corrected where it disagrees with the type."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, WithJsonSchema
from pydantic_core import core_schema

from handrail._contract.numbers import NUMBER_KEYWORD
from handrail._contract.pydantic.core_schema import (
    BEFORE_VALIDATORS,
    Part,
    alias_paths,
    changes_strings,
    is_fraction,
    named_fields,
    parts_of,
    rewritten,
    without_metadata,
)
from handrail._core.errors import DefinitionError
from handrail._json.values import same
from handrail._schema.describe import DECIMAL, PATTERNS
from handrail._schema.draft import WHOLE_NUMBER
from handrail._schema.keywords import DECIMAL_BOUNDS, DECIMAL_DIGITS, DECIMAL_KEYWORD
from handrail._schema.marks import Grounded

KEYS_KEYWORD = "x-handrail-keys"  # This keyword's value is an index into `Enforced.key_types`.
# This keyword's value lists the paths that lead to one field.
ALIASES_KEYWORD = "x-handrail-aliases"

_KEY_PATTERNS = {"integer": r"^(0|-?[1-9][0-9]*)$", "boolean": "^(true|false)$", "number": DECIMAL}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_NUMERIC = _BOUNDS | {"multiple_of": "multipleOf"}


class Advertised(GenerateJsonSchema):
    """Generates the schema that models and users are shown."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title made from the field's name only repeats it, at a cost in tokens.

    def field_is_present(self, field: Any) -> bool:
        """Leave a dataclass field with `init=False` out of the input: its value would be lost."""
        is_ignored = self.mode == "validation" and field.get("init") is False
        return not is_ignored and super().field_is_present(field)

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        made = super().generate_inner(schema)
        # Pydantic leaves a bound that follows a validator under its own name, such as "gt".
        for name, keyword in _BOUNDS.items():
            if isinstance(made.get(name), int | float):
                made[keyword] = made.pop(name)
        if self.mode == "validation" and (layout := self._layout(schema, made.get("format"))):
            del made["format"]
            made["pattern"] = PATTERNS[layout]
        if any(each.mode in (None, self.mode) for each in _annotations(schema, WithJsonSchema)):
            return _with_grounded_mark(made, schema)
        return made

    def _layout(self, schema: Part, format: str | None) -> str | None:
        """Return the key in `PATTERNS` of the pattern to use instead of `format`, or `None`.

        A pattern is used where the standard format is too narrow. For example, `time` requires an
        offset.
        """
        if (schema["type"], format) in (("time", "time"), ("timedelta", "duration")):
            return format
        is_naive = format == "date-time" and schema.get("tz_constraint") == "naive"
        return "naive date-time" if is_naive else None

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """Allow null for a field whose default is null, even under `SkipJsonSchema[None]`."""
        if isinstance(schema.get("default"), Grounded):  # As a default, it would check nothing.
            raise DefinitionError("write Annotated[str, Grounded()], and not = Grounded()")
        made = super().default_schema(schema)
        if made.get("default", ...) is not None or schema.get("default", ...) is not None:
            return made
        if self._admits_null(made):
            return made
        notes = {key: made.pop(key) for key in ("default", "title", "description") if key in made}
        return {"anyOf": [made, {"type": "null"}]} | notes

    def _admits_null(self, made: JsonSchemaValue) -> bool:
        # A reference that is still being generated cannot be resolved. It is assumed to take null,
        # as its core schema does.
        if "$ref" in made:
            with suppress(RuntimeError, KeyError):
                return self._admits_null(self.resolve_ref_schema(made))
            return True
        if branches := made.get("anyOf", made.get("oneOf")):
            return any(map(self._admits_null, branches))
        choices = made.get("enum", [made.get("const")])
        return "null" in made.get("type", "null") and None in choices

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        made = super().decimal_schema(schema)
        if self.mode == "validation":
            made["anyOf"][1]["pattern"] = DECIMAL
            made |= _decimal_rules(schema)
        return made

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return self._object(super().model_schema(schema), schema, schema["cls"].model_config)

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return self._object(super().dataclass_schema(schema), schema, _config_of(schema))

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return self._object(super().typed_dict_schema(schema), schema, _config_of(schema))

    def _object(self, made: JsonSchemaValue, schema: Part, config: Any) -> JsonSchemaValue:
        """Mark an object as open if its type ignores unknown keys, so that it is not closed."""
        if config.get("extra") == "ignore" and "properties" in made:
            made.setdefault("additionalProperties", True)
        return made

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        """Add a schema for the keys, which are strings in JSON: "12" for an `int` key."""
        made = super().dict_schema(schema)
        if "patternProperties" in made:
            made["additionalProperties"] = False
        keys = schema.get("keys_schema", {"type": "any"})
        key_schema = self.resolve_ref_schema(self.generate_inner(keys))
        if key_schema.get("type") == "string":
            return made
        made.pop("propertyNames", None)
        if self.mode == "serialization":
            if schema["type"] == "dict" and keys["type"] in ("int", "bool"):
                made["propertyNames"] = {"pattern": _KEY_PATTERNS[key_schema["type"]]}
        elif not any(part["type"] in BEFORE_VALIDATORS for part in parts_of(keys)):
            forms = self._key_forms(key_schema)
            if {} not in forms:
                made["propertyNames"] = {"anyOf": forms} if forms[1:] else [*forms, False][0]
        return made

    def counter_schema(self, schema: Any) -> JsonSchemaValue:
        return self.dict_schema(schema)

    ordered_dict_schema = frozendict_schema = counter_schema

    def _key_forms(self, made: JsonSchemaValue) -> list[JsonSchemaValue]:
        """Return a schema for each way to write a value of the schema `made` as a JSON key.

        For an integer, that is a pattern of digits.
        """
        made = self.resolve_ref_schema(made)
        if branches := made.get("anyOf", made.get("oneOf")):
            if DECIMAL_KEYWORD in made:
                return [{"pattern": DECIMAL} | _only(made, DECIMAL_KEYWORD)]
            forms = [form for branch in branches for form in self._key_forms(branch)]
            return [form for at, form in enumerate(forms) if form not in forms[:at]]
        if choices := [made["const"]] if "const" in made else made.get("enum"):
            spelt = [c if isinstance(c, str) else json.dumps(c) for c in choices if c is not None]
            return [{"enum": spelt}] if spelt else []
        kind = made.get("type", "string")
        if "string" in kind:
            return [_only(made, "pattern", "format", "minLength", "maxLength")]
        if kind not in _KEY_PATTERNS:
            return []
        rules = {name: str(made[keyword]) for name, keyword in _NUMERIC.items() if keyword in made}
        return [{"pattern": _KEY_PATTERNS[kind]} | ({DECIMAL_KEYWORD: rules} if rules else {})]


class WithEveryDefault(Advertised):
    """Also shows what each `default_factory` gives, unless that depends on other fields."""

    def get_default_value(self, schema: Any) -> Any:
        if "default_factory" in schema and not schema.get("default_factory_takes_data"):
            with suppress(Exception):  # It may work only within a call.
                return schema["default_factory"]()
        return super().get_default_value(schema)


class Enforced(Advertised):
    """Generates the schema that a value must meet before Pydantic, in lax mode, may build it.

    It adds to the advertised schema the rules that stop Pydantic from coercing, rounding or merging
    values.
    """

    def __init__(self, *, with_decimal_rules: bool = False, marks_any: bool = False) -> None:
        super().__init__()
        self._with_decimal_rules, self._marks_any = with_decimal_rules, marks_any
        # Each entry is the core schema of a dict's keys, with the core config that applies to it.
        self.key_types: list[tuple[Part, Any]] = []
        self._core_config: Any = {}

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        outer = self._core_config
        self._core_config = schema.get("config", outer)
        try:
            made = super().generate_inner(schema)
        finally:
            self._core_config = outer
        if schema["type"] in ("fraction", "lax-or-strict") and is_fraction(
            schema.get("lax_schema", schema)
        ):
            return made | {NUMBER_KEYWORD: "fraction"}
        return made

    def _layout(self, schema: Part, format: str | None) -> str | None:
        """Also use a pattern for a `datetime`, because `date-time` would require an offset."""
        is_datetime = (schema["type"], format) == ("datetime", "date-time")
        return super()._layout(schema, format) or (format if is_datetime else None)

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        made = super().int_schema(schema)
        if schema.get("strict", self._core_config.get("strict")):
            made["allOf"] = [dict(WHOLE_NUMBER)]
        return made

    def any_schema(self, schema: core_schema.AnySchema) -> JsonSchemaValue:
        return {NUMBER_KEYWORD: "any"} if self._marks_any else {}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {NUMBER_KEYWORD: "float"}

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        # Constraints are normally left to Pydantic, which compares every digit.
        made = {"type": ["number", "string"], "pattern": DECIMAL, NUMBER_KEYWORD: "decimal"}
        return made | (_decimal_rules(schema) if self._with_decimal_rules else {})

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        made = super().dict_schema(schema)
        keys = schema.get("keys_schema", {"type": "any"})
        is_unchanged = keys in ({"type": "any"}, {"type": "str"})
        if keys["type"] not in ("int", "bool") and (
            changes_strings(self._core_config) or not is_unchanged
        ):
            made[KEYS_KEYWORD] = len(self.key_types)
            self.key_types.append((keys, self._core_config))
        return made

    def _object(self, made: JsonSchemaValue, schema: Part, config: Any) -> JsonSchemaValue:
        """Also check the other names and alias paths from which Pydantic may read each field.

        The advertised schema lists only one name for a field.
        """
        made = super()._object(made, schema, config)
        if "properties" not in made or schema.get("root_model"):
            return made
        while "fields" not in schema or schema["type"] == "dataclass":
            schema = schema["schema"]
        listed = dict(made["properties"])
        is_open = made.get("additionalProperties", False) is not False
        for name, field in named_fields(schema):
            paths = alias_paths(field) if self._core_config.get("validate_by_alias", True) else []
            key = next((path[0] for path in paths if len(path) == 1), name)
            # An extra key that is kept would replace, or hide, the field that has its name.
            keeps_extras = self._core_config.get("extra_fields_behavior") == "allow"
            if not paths or keeps_extras or self._core_config.get("validate_by_name"):
                paths.append([name])
            others = [path for path in paths if path != [key] or key not in listed]
            others = [path for path in others if is_open or path[0] in listed]
            if others and self.field_is_present(field):
                self._check_other_paths(made, field, key, others, listed)
        return made

    def _check_other_paths(
        self, made: JsonSchemaValue, field: Part, key: Any, paths: list[Any], listed: Any
    ) -> None:
        # A field that `SkipJsonSchema` hides is still read.
        part = field["schema"] if key in listed else rewritten(field["schema"], without_metadata)
        for path in paths:
            rule = self.generate_inner(part)
            through_a_class = '"$ref"' in json.dumps(listed.get(path[0]), default=str)
            # If the path goes through a class, that class keeps its own rule for unknown keys.
            for step in reversed(path[1:]):
                rule = _at_step(step, rule, is_open=not through_a_class)
            rule = _at_step(path[0], rule, is_open=False)
            # The path starts at another field's key, and is read only if this field's own key is
            # absent.
            if path[0] in listed:
                rule = {"if": {"required": [key]}, "else": rule}
            made.setdefault("allOf", []).append(rule)
        if len(own := [[key], *(path for path in paths if path[0] not in listed)]) > 1:
            made["allOf"].append({ALIASES_KEYWORD: own})


def check_aliases(paths: list[list[Any]], value: Any) -> None:
    """Refuse an object that gives one field different values under two of its names."""
    given = []
    for path in paths:
        found = value
        try:
            for step in path:
                found = ({} if isinstance(found, str) else found)[step]
        except (LookupError, TypeError):
            continue
        given.append(found)
    if not all(same(given[0], other) for other in given[1:]):
        raise ValueError("ambiguous: one field is given under two names; give it once")


def _decimal_rules(schema: Part) -> JsonSchemaValue:
    rules = {name: str(schema[name]) for name in DECIMAL_BOUNDS if name in schema}
    rules |= {name: schema[name] for name in DECIMAL_DIGITS if name in schema}
    return {DECIMAL_KEYWORD: rules} if rules else {}


def _at_step(step: str | int, rule: JsonSchemaValue, is_open: bool) -> JsonSchemaValue:
    """Return a schema that applies `rule` to one member of an object or an array."""
    if isinstance(step, str):
        return {"properties": {step: rule}} | ({"additionalProperties": True} if is_open else {})
    if step >= 0:
        return {"prefixItems": [*[True] * step, rule]}
    return {"items": rule}  # JSON Schema cannot count from the end, so every item is checked.


def _only(made: JsonSchemaValue, *keywords: str) -> JsonSchemaValue:
    return {keyword: made[keyword] for keyword in keywords if keyword in made}


def _config_of(schema: Any) -> Any:
    return getattr(schema.get("cls"), "__pydantic_config__", {})


def _annotations(part: Part, kind: type) -> list[Any]:
    """Return the instances of `kind` in the `Annotated` that a part was made from."""
    hooks = part.get("metadata", {}).get("pydantic_js_annotation_functions", ())
    owners = (getattr(hook, "__self__", None) for hook in hooks)
    return [owner for owner in owners if isinstance(owner, kind)]


def _with_grounded_mark(made: JsonSchemaValue, part: Part) -> JsonSchemaValue:
    """Put back the `Grounded` mark of a part whose schema `WithJsonSchema` has replaced."""
    if marks := _annotations(part, Grounded):
        return marks[-1].__get_pydantic_json_schema__(part, lambda _: made)  # type: ignore[no-any-return]
    if any(_annotations(inner, Grounded) for inner in parts_of(part)):
        raise DefinitionError("WithJsonSchema hides a Grounded inside it: put Grounded after it")
    return made
