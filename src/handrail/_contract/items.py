"""The contract of one item of a list contract."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_args, get_origin

from pydantic import RootModel

from handrail._contract.checker import Checker
from handrail._contract.pydantic.types import from_python
from handrail._contract.specs import from_schema

_LIST_URI = "https://schema.invalid/list"
_REWRITING = ("function-before", "function-wrap", "function-plain")


def item_check(checker: Checker) -> Callable[[Any], Any] | None:
    """`None` unless the contract is a list whose items can each be judged alone."""
    if checker.python is None:
        schema = _item_schema(checker.shape.advertised)
        shape = None if schema is None else from_schema(schema)
    else:
        annotation = _item_type(checker.python.annotation)
        shape = None if annotation is None else from_python(annotation)
        # A validator around the whole list could change the items before they are checked.
        if shape and shape.python and _rewriters(checker.python) > _rewriters(shape.python):
            shape = None
    if shape is None:
        return None
    items = Checker(shape, checker.extra, checker.formats, checker.limits)
    return lambda value: items.check_parsed(value, None, True, ())[0]


def _rewriters(python: Any) -> int:
    return sum(part["type"] in _REWRITING for part in python.parts)


def _item_type(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _item_type(arguments[0])
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _item_type(annotation.model_fields["root"].annotation)
    if hasattr(annotation, "__value__") and not arguments:  # A `type` alias.
        return _item_type(annotation.__value__)
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return arguments[0] if arguments else Any
    return Any if annotation is list else None


def _item_schema(schema: Any) -> dict[str, Any] | None:
    """A schema that refers to the list's `items`, and carries the list along for its references."""
    if not isinstance(schema, dict) or not isinstance(schema.get("items"), dict):
        return None
    if "prefixItems" in schema or "$ref" in schema:
        return None
    dialect = {"$schema": schema["$schema"]} if "$schema" in schema else {}
    is_old = "draft-0" in dialect.get("$schema", "")
    id_keyword = "id" if "draft-04" in dialect.get("$schema", "") else "$id"
    uri = schema.get(id_keyword, "").partition("#")[0]
    uri = uri if ":" in uri else _LIST_URI
    return dialect | {
        "allOf": [{"$ref": f"{uri}#/items"}],
        "definitions" if is_old else "$defs": {"list": schema | {id_keyword: uri}},
    }
