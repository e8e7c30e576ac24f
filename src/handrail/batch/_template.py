"""A prompt with `{field}` in it. Other braces are text, so that it can show JSON as it is."""

from __future__ import annotations

import re
from dataclasses import replace

from pydantic_core import to_json

from handrail._ask.prompts import Prompt, as_messages
from handrail._core.errors import DefinitionError
from handrail._core.messages import Message
from handrail.batch._job import digest
from handrail.batch._rows import Fields, field_of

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
        return digest(
            [
                [m.role, m.content, *(a.url or a.base64 for a in m.attachments)]
                for m in self.messages
            ]
        )

    def fill(self, fields: Fields) -> tuple[Message, ...]:
        def text_for(slot: re.Match[str]) -> str:
            value = slot["escaped"] or field_of(fields, slot["name"])
            return value if isinstance(value, str) else to_json(value).decode()

        return tuple(replace(m, content=_SLOT.sub(text_for, m.content)) for m in self.messages)
