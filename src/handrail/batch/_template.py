"""Fills the `{field}` slots of a prompt. Other braces stay, so that a prompt can show JSON."""

from __future__ import annotations

import re
from dataclasses import replace

from pydantic_core import to_json

from handrail._ask.prompts import Prompt, as_messages
from handrail._core.errors import DefinitionError
from handrail._core.messages import Message
from handrail.batch._input import Fields, required_field
from handrail.batch._job import digest

_NAME = r"[^\W\d](?:[\w .-]*\w)?"
_SLOT = re.compile(rf"\{{(?P<escaped>\{{{_NAME}\}})\}}|\{{(?P<name>{_NAME})\}}")


class Template:
    def __init__(self, prompt: Prompt) -> None:
        self.messages = as_messages(prompt)
        slots = (slot for message in self.messages for slot in _SLOT.finditer(message.content))
        self.names = tuple(dict.fromkeys(slot["name"] for slot in slots if slot["name"]))
        if not self.names:
            raise DefinitionError(
                "the prompt names no field, so every row would be asked the same; "
                "write a field's name in single braces, as in {text}"
            )

    def digest(self) -> str:
        parts = [
            [m.role, m.content, *(a.url or a.base64 for a in m.attachments)] for m in self.messages
        ]
        return digest(parts)

    def fill(self, fields: Fields) -> tuple[Message, ...]:
        def text_for(slot: re.Match[str]) -> str:
            value = slot["escaped"] or required_field(fields, slot["name"])
            return value if isinstance(value, str) else to_json(value).decode()

        return tuple(replace(m, content=_SLOT.sub(text_for, m.content)) for m in self.messages)
