"""Checks one item of a list contract, so that a stream can report the item as soon as it ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_args, get_origin

from pydantic import RootModel

from handrail._contract.checker import Checker
from handrail._contract.pydantic.core_schema import BEFORE_VALIDATORS, changes_strings
from handrail._contract.pydantic.types import PythonType
from handrail._contract.specs import Shape, from_python, from_schema
from handrail._schema.draft import draft_of
from handrail._schema.graph import SchemaGraph, as_dict

_LIST_URI = "https://schema.invalid/list"
_COMBINING = {"allOf", "anyOf", "oneOf", "if", "not", "contains"}


def item_check(checker: Checker) -> Callable[[Any], Any] | None:
    """Return a function that checks and builds one item of a list contract.

    Return `None` if the contract is not a list, or if an item that fails alone could pass as part
    of the list, as when a validator on the list changes its items first.
    """
    extra = checker.extra
    if checker.python:
        shape = _item_type_shape(checker.python)
    elif extra == "ignore" and not _COMBINING.isdisjoint(as_dict(checker.schema)):
        shape = None  # Which keys are dropped depends on more than `items`.
    else:
        shape = _item_schema_shape(checker.schema)
        extra = None if extra == "forbid" else extra  # `checker.schema` is closed already.
    if shape is None:
        return None
    items = Checker(shape, extra, checker.formats, checker.limits)
    return lambda value: items.check_parsed(value, None, True, ())[0]


def _item_type_shape(whole: PythonType) -> Shape | None:
    if (annotation := _item_type(whole.annotation)) is None:
        return None
    # The list may have a validator, a config or a schema of its own that changes its items.
    bare = PythonType(list[annotation])  # type: ignore[valid-type]
    if _influences(bare) != _influences(whole) or any("on_error" in p for p in bare.parts):
        return None
    return from_python(annotation)


def _influences(python: PythonType) -> tuple[Any, ...]:
    """Return the settings that affect how a list type's items are read, for comparison."""
    members = SchemaGraph(python.enforced).members([python.enforced], ()).values()
    definitions = python.enforced.get("$defs", {})
    return (
        [node["items"] for node in members if "items" in node],
        {name: definitions[name] for name in definitions if "properties" in definitions[name]},
        sum(part["type"] in BEFORE_VALIDATORS for part in python.parts),
        sum(changes_strings(part.get("config", {})) for part in python.parts),
    )


def _item_type(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _item_type(arguments[0])
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _item_type(annotation.model_fields["root"].annotation)
    # The annotation is an alias made by the `type` statement.
    if hasattr(annotation, "__value__") and not arguments:
        return _item_type(annotation.__value__)
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return arguments[0] if arguments else Any
    return Any if annotation is list else None


def _item_schema_shape(schema: Any) -> Shape | None:
    """Return the shape of one item of a list schema, or `None` if items have no single schema.

    The new schema embeds the whole list schema and refers to its `items`, so that references inside
    `items` still resolve.
    """
    if not isinstance(schema, dict) or not isinstance(schema.get("items"), dict):
        return None
    if "prefixItems" in schema or "$ref" in schema:
        return None
    draft = draft_of(schema)
    uri = schema.get(draft.id_keyword, "").partition("#")[0]
    uri = uri if ":" in uri else _LIST_URI
    item = {"$schema": schema["$schema"]} if "$schema" in schema else {}
    item["allOf"] = [{"$ref": f"{uri}#/items"}]
    definitions = "definitions" if draft.ref_hides_siblings else "$defs"
    return from_schema(item | {definitions: {"list": schema | {draft.id_keyword: uri}}})
