"""The wire formats by the name of their provider."""

from __future__ import annotations

from handrail._core.errors import DefinitionError
from handrail.models._wire.anthropic import Messages
from handrail.models._wire.base import Wire
from handrail.models._wire.chat import Chat
from handrail.models._wire.gemini import GenerateContent
from handrail.models._wire.responses import Responses

WIRES = {wire.api: wire for wire in (Responses(), Chat(), Messages(), GenerateContent())}


def wire_of(provider: str) -> Wire:
    if not isinstance(provider, str) or provider not in WIRES:
        raise DefinitionError(f"provider must be one of {', '.join(WIRES)}")
    return WIRES[provider]
