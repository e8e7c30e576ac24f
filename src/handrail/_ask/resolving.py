"""From whatever was passed as `model` to the models to try, in order."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeAlias

from handrail._ask.prompts import as_text
from handrail._core.errors import DefinitionError
from handrail._core.messages import Model, Request

OneModel: TypeAlias = Model | str | Callable[[str], Any]
AnyModel: TypeAlias = OneModel | Sequence[OneModel]

PROVIDERS = {
    "openai": "OpenAI",
    "openai-chat": "OpenAIChat",
    "anthropic": "Anthropic",
    "gemini": "Gemini",
    "local": "Local",
}


def resolve(model: object) -> list[Model]:
    models = [_one(each) for each in (model if isinstance(model, list | tuple) else [model])]
    if not models:
        raise DefinitionError("the list of models is empty")
    return models


def from_name(name: str, **options: Any) -> Model:
    provider, _, rest = name.partition(":")
    if provider not in PROVIDERS or not rest:
        raise DefinitionError(
            f"a model's name is PROVIDER:NAME, where PROVIDER is one of {', '.join(PROVIDERS)}"
        )
    # Looked up by name: the adapters lie in a layer above this one.
    model: Model = getattr(import_module("handrail.models"), PROVIDERS[provider])(rest, **options)
    return model


# Kept, for the sake of a client's connections and an embedded model's weights.
_named = lru_cache(maxsize=16)(from_name)


def name_of(model: object) -> str:
    return str(getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__))


def _one(model: Any) -> Model:
    if isinstance(model, str):
        return _named(model)
    if isinstance(model, type):
        raise DefinitionError(f"pass an instance of {model.__name__}, not the class")
    if hasattr(model, "complete") or hasattr(model, "complete_async"):
        return model  # type: ignore[no-any-return]
    if callable(model):
        return _AsyncFunction(model) if inspect.iscoroutinefunction(model) else _Function(model)
    raise DefinitionError(
        'a model has a `complete` method, or is a name like "openai:NAME" or a function from '
        "str to str"
    )


class _Function:
    def __init__(self, function: Callable[[str], Any]) -> None:
        self.name = name_of(function)
        self._function = function

    def complete(self, request: Request) -> Any:
        return self._function(as_text(request))


class _AsyncFunction(_Function):
    complete_async = _Function.complete
