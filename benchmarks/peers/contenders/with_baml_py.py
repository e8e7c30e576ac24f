"""Makes the call that a generated client's `b.parse.Function(text)` makes.

BAML sends traces only where BOUNDARY_API_KEY is set, and it is given no environment at all.
"""

import json
from types import ModuleType, NoneType, UnionType
from typing import Literal, get_args, get_origin

from baml_py import BamlRuntime
from pydantic import BaseModel, Field, create_model

_SCALARS = {str: "string", int: "int", float: "float", bool: "bool", NoneType: "null"}


def parser(model):
    sources, classes = {}, {}

    def type_of(hint):
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is list:
            return f"({type_of(arguments[0])})[]"
        if origin is Literal:
            return " | ".join(map(json.dumps, arguments))
        if origin is UnionType:
            return " | ".join(map(type_of, arguments))
        if not issubclass(hint, BaseModel):
            return _SCALARS[hint]
        if hint.__pydantic_root_model__:
            return type_of(hint.model_fields["root"].annotation)
        if hint.__name__ not in classes:
            declare(hint)
        return hint.__name__

    def declare(hint):
        name = hint.__name__
        classes[name], lines = hint, []
        for number, (key, field) in enumerate(hint.model_fields.items()):
            label, alias = (key, "") if key.isascii() else (f"field{number}", f'@alias("{key}")')
            lines.append(f"  {label} {type_of(field.annotation)} {alias}\n")
        if not all(key.isascii() for key in hint.model_fields):  # BAML's names are ASCII.
            classes[name] = _renamed(hint)
        sources[name] = f"class {name} {{\n{''.join(lines)}}}\n"

    function = (
        f'function Read() -> {type_of(model)} {{\n  client "openai/none"\n  prompt #"?"#\n}}\n'
    )
    runtime = BamlRuntime.from_files(".", {"a.baml": "".join(sources.values()) + function}, {})
    context, module = runtime.create_context_manager(), ModuleType("generated")
    vars(module).update(classes)

    def parse(text):
        value = runtime.parse_llm_response(
            "Read", text, module, module, module, False, context, None, None, {}
        )
        return model.model_construct(value) if model.__pydantic_root_model__ else value

    return parse


def _renamed(model):
    fields = {
        f"field{number}": (field.annotation, Field(serialization_alias=key))
        for number, (key, field) in enumerate(model.model_fields.items())
    }
    return create_model(model.__name__, **fields)
