"""Adapters for real models. Each loads, with its SDK, on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

_LAZY = {
    **dict.fromkeys(("Anthropic", "OpenAI", "OpenAIChat"), "_openai_anthropic"),
    **dict.fromkeys(("answer_calls", "answer_calls_async", "tool_definitions"), "_sdk_loop"),
    "Gemini": "_gemini",
    "Local": "_local",
}

if TYPE_CHECKING:
    from handrail.models._gemini import Gemini
    from handrail.models._local import Local
    from handrail.models._openai_anthropic import Anthropic, OpenAI, OpenAIChat
    from handrail.models._sdk_loop import answer_calls, answer_calls_async, tool_definitions
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "Anthropic",
    "Gemini",
    "Local",
    "OpenAI",
    "OpenAIChat",
    "answer_calls",
    "answer_calls_async",
    "tool_definitions",
]
