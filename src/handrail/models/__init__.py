"""Adapters for real models. Each loads, with its SDK, on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from handrail._protocols import Attachment, ModelError

if TYPE_CHECKING:
    from handrail.models._gemini import Gemini
    from handrail.models._stainless import Anthropic, OpenAI, OpenAIChat

__all__ = [
    "Anthropic",
    "Attachment",
    "Gemini",
    "ModelError",
    "OpenAI",
    "OpenAIChat",
]

_LAZY = {
    **dict.fromkeys(("Anthropic", "OpenAI", "OpenAIChat"), "_stainless"),
    "Gemini": "_gemini",
    "Local": "_local",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
