"""Keeps a call's secrets out of the texts that are stored with it, such as its error or its key."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from handrail._policy.copying import fields_of, values_of
from handrail._policy.equality import as_json
from handrail._schema.shape import SECRET_MASK
from handrail._tools.external import PACKED_KEYS
from handrail._tools.state import CallState

_SHORTEST = 4  # A shorter secret would be found in any text by chance.
_MANY = 200  # With more spellings, it is quicker to look up each part of a text.
_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]?\d{1,3})?", re.IGNORECASE)


class Mask:
    """Masks whatever quotes a secret argument of a call, or one of `further`.

    A process that settles the call without having its secrets masks whatever could be one.
    """

    def __init__(self, call: CallState, further: Sequence[Any] = ()) -> None:
        self._tool = call.tool
        self._are_unknown = call.arguments is None and _had_secrets(call)
        secrets = _texts([*further, *(() if call.arguments is None else call.secrets)])
        escaped = (json.dumps(s, ensure_ascii=a)[1:-1] for s in secrets for a in (True, False))
        longest_first = sorted({*secrets, *escaped}, key=lambda each: (-len(each), each))
        self._spellings = {spelling: at for at, spelling in enumerate(longest_first)}
        self._lengths = set(map(len, self._spellings))
        self._numbers = {Decimal(text): text for text in secrets if _NUMBER.fullmatch(text)}

    def value(self, part: Any) -> Any:
        """Return JSON with its texts, numbers and keys masked."""
        if part is None or isinstance(part, bool) or not (self._spellings or self._are_unknown):
            return part
        if isinstance(part, dict):
            masked: dict[str, Any] = {}
            for at, (key, item) in enumerate(part.items()):
                key = self.key(key)
                masked[f"{key}{at}" if key in masked else key] = self.value(item)
            return masked
        if isinstance(part, list):
            return list(map(self.value, part))
        if isinstance(part, str):
            return SECRET_MASK if self._are_unknown else self._text(part)
        digits = str(part).removesuffix(".0")
        may_be_echo = self._are_unknown or Decimal(digits) in self._numbers
        return self._for_number(part) if may_be_echo and len(digits) >= _SHORTEST else part

    def key(self, key: str) -> str:
        """Return an object's key, masked unless it is handrail's own or a schema names it."""
        masked = SECRET_MASK if self._are_unknown and len(key) >= _SHORTEST else self._text(key)
        if masked == key or key in PACKED_KEYS:
            return key
        return key if json.dumps(key) in (self._tool.output_schemas or "") else masked

    def message(self, text: str) -> str:
        """Return an error's message masked, also where it was shortened inside a secret."""
        *cut_off, last = self.value(text).split("…")
        return "…".join([*map(self._without_start_of_secret, cut_off), last])

    def _text(self, text: str) -> str:
        found: Collection[str] = self._spellings
        if len(found) > _MANY:
            parts = (text[at : at + n] for n in self._lengths for at in range(len(text) - n + 1))
            found = sorted(self._spellings.keys() & parts, key=self._spellings.__getitem__)
        for spelling in found:
            text = text.replace(spelling, self._for_text(spelling))
        return text

    def _for_text(self, spelling: str) -> str:
        return SECRET_MASK

    def _for_number(self, number: float) -> str:
        return SECRET_MASK

    def _without_start_of_secret(self, text: str) -> str:
        first = len(text)
        for spelling in self._spellings:
            at = text.find(spelling[:_SHORTEST], -len(spelling))
            while at >= 0 and not spelling.startswith(text[at:]):
                at = text.find(spelling[:_SHORTEST], at + 1)
            first = min(first, at) if at >= 0 else first
        return text[:first] + SECRET_MASK if first < len(text) else text


def without_echoes(call: CallState, value: Any) -> Any:
    """Return JSON with a mask wherever it quotes a secret argument."""
    may_have_any = call.tool.may_take_secrets or call.arguments is None
    return Mask(call).value(value) if may_have_any else value


def without_result_secrets(call: CallState, message: str, found: list[Any]) -> str:
    """Mask what the output's schema marks, in an error's message that is a result as JSON.

    The result may lie at any depth, as inside an MCP tool's response. `found` collects the secrets.
    """
    shape, known = call.tool.result_shape, len(found)

    def masked(part: Any) -> Any:
        if isinstance(part, dict):
            return shape.masked({key: masked(item) for key, item in part.items()}, found)
        return list(map(masked, part)) if isinstance(part, list) else part

    with suppress(ValueError, RecursionError):
        value = masked(json.loads(message)) if shape.has_secrets else None
        if len(found) > known:
            return json.dumps(value, ensure_ascii=False)
    return message


def may_reveal_secret(call: CallState, key: str) -> bool:
    """Return whether a key or `exclusive` value quotes a secret, or may be computed from one."""
    if not call.secrets:
        return False
    if any(_bare(secret) in _bare(key) for secret in _texts(call.secrets, shortest=1)):
        return True
    shown = json.dumps(call.shown, ensure_ascii=False)
    is_own = key != call.request.key
    return is_own and any(not (word.isalpha() or word in shown) for word in _WORD.findall(key))


def _had_secrets(call: CallState) -> bool:
    """Ask the record too, since a process that has not met the tool does not know its schema."""
    stored = call.record.args if call.record else None
    return call.tool.may_take_secrets or f'"{SECRET_MASK}"' in (stored or "")


def _texts(secrets: Iterable[Any], shortest: int = _SHORTEST) -> list[str]:
    texts = (text for secret in secrets for text in _texts_of(secret))
    return [text for text in texts if len(text) >= shortest]


def _texts_of(secret: Any) -> Iterator[str]:
    """Yield a secret as Python prints it and as JSON has it, and so each value inside it."""
    if hasattr(secret, "get_secret_value"):
        yield from _texts_of(secret.get_secret_value())
    elif isinstance(secret, bytes):
        yield secret.decode(errors="replace")
    elif (parts := _parts_of(secret)) is not None:
        yield str(secret)
        for part in parts:
            if not isinstance(part, bool | None):
                yield from _texts_of(part)
    else:
        yield str(secret).removesuffix(".0") if isinstance(secret, float) else str(secret)
        with suppress(ValueError):
            yield str(as_json(secret))


def _parts_of(secret: Any) -> Collection[Any] | None:
    if isinstance(secret, BaseModel):
        return [part for fields in values_of(secret) for part in fields.values()]
    if is_dataclass(secret):
        return fields_of(secret).values()
    if isinstance(secret, Mapping):  # A key with no digit is taken for the name of a field.
        return [*secret.values(), *(key for key in secret if any(map(str.isdigit, str(key))))]
    return secret if isinstance(secret, list | tuple | set | frozenset | deque) else None


def _bare(text: str) -> str:
    return "".join(_WORD.findall(text.casefold())) or text
