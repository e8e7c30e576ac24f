"""Fills the `{field}` slots of a prompt. Other braces stay, so that a prompt can show JSON."""

from __future__ import annotations

import re
from collections.abc import Set
from dataclasses import replace

from pydantic_core import to_json

from handrail._ask.prompts import Prompt, as_messages
from handrail._core.errors import DefinitionError
from handrail._core.messages import Attachment, Message
from handrail.batch._inputs.rows import Fields, required_field
from handrail.batch._job import digest

# A plain name in braces is always a slot. Anything else in braces may be part of an example, so it
# is a slot only if the input has a field of that name.
_PLAIN_NAME = re.compile(r"[^\W\d](?:[\w .-]*\w)?")
_BRACES = re.compile(r"\{(?P<escaped>\{[^{}]+\})\}|\{(?P<name>[^{}]+)\}")


class Template:
    """A prompt with slots.

    Attributes:
        required: The plain names in braces, such as `{body}`. The input must have these fields.
        candidates: The other texts in braces, such as `{Price ($)}`. Each is a slot only if the
            input has a field of that name.
    """

    def __init__(self, prompt: Prompt) -> None:
        self._messages = as_messages(prompt)
        found = [match for m in self._messages for match in _BRACES.finditer(m.content)]
        self._names = list(dict.fromkeys(match["name"] for match in found if match["name"]))
        self.required = list(filter(_PLAIN_NAME.fullmatch, self._names))
        texts = {match[0].strip("{}") for match in found}
        self.candidates = {t for t in texts if t.strip() and not _PLAIN_NAME.fullmatch(t)}
        self._other_fields: Set[str] = set()

    def bind(self, other_fields: Set[str]) -> None:
        """Turn `other_fields` into slots. They are the candidates that the input has as fields."""
        self._other_fields = other_fields
        if not any(map(self._is_field, self._names)):
            raise DefinitionError(
                "the prompt names no field, so every row would be asked the same; "
                "write a field's name in single braces, as in {text}"
            )

    def check_attaching(self, name: str) -> None:
        """Raise `DefinitionError` if the slot `name` is in a message that takes no attachments."""
        for message in self._messages:
            names = (match["name"] for match in _BRACES.finditer(message.content))
            if message.role != "user" and name in names:
                raise DefinitionError(f"{{{name}}} can be attached only to a user's message")

    def digest(self) -> str:
        parts = [
            [m.role, m.content, *(a.url or a.base64 for a in m.attachments)] for m in self._messages
        ]
        # Release 0.1.0 did not fill the slots in `_other_fields`, so it sent another prompt. Having
        # them in the digest stops such a job from resuming with a mix of both prompts.
        return digest([*parts, *sorted(self._other_fields)])

    def fill(self, fields: Fields) -> tuple[Message, ...]:
        """Return the messages for a row. A field that is a file is attached, not written out."""
        return tuple(self._fill(message, fields) for message in self._messages)

    def _fill(self, message: Message, fields: Fields) -> Message:
        attached: dict[str, Attachment] = {}

        def text_for(match: re.Match[str]) -> str:
            if not self._is_field(match[0].strip("{}")):
                return match[0]
            value = match["escaped"] or required_field(fields, match["name"])
            if isinstance(value, Attachment):
                attached[match["name"]] = value
                return ""
            return value if isinstance(value, str) else to_json(value).decode()

        content = _BRACES.sub(text_for, message.content)
        attachments = (*message.attachments, *attached.values())
        return replace(message, content=content, attachments=attachments)

    def _is_field(self, name: str) -> bool:
        return name in self._other_fields or bool(_PLAIN_NAME.fullmatch(name))
