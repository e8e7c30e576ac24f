"""Keeps a call's secrets out of the texts that are stored with it, such as its error or its key."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from handrail._schema.shape import SECRET_MASK
from handrail._tools.state import CallState

_SHORTEST = 4  # A shorter secret would be found in any text by chance.
_WORD = re.compile(r"[^\W_]+")


def without_echoes(call: CallState, value: Any, further: Sequence[Any] = ()) -> Any:
    """Return JSON with a mask wherever it quotes a secret argument, or one of `further`.

    A process that settles the call without having its secrets masks whatever could be one.
    """
    are_unknown = call.arguments is None and _had_secrets(call)
    if not (call.tool.may_take_secrets or further or are_unknown):
        return value
    secrets = _texts([*further, *(() if call.arguments is None else call.secrets)])
    escaped = (json.dumps(s, ensure_ascii=a)[1:-1] for s in secrets for a in (True, False))
    spellings = sorted({*secrets, *escaped}, key=len, reverse=True)

    def masked(part: Any) -> Any:
        if isinstance(part, dict):
            return {in_key(key): masked(item) for key, item in part.items()}
        if isinstance(part, list):
            return list(map(masked, part))
        if isinstance(part, str):
            return SECRET_MASK if are_unknown else in_text(part)
        if part is None or isinstance(part, bool):
            return part
        digits = str(part).removesuffix(".0")
        is_echo = len(digits) >= _SHORTEST if are_unknown else digits in secrets
        return SECRET_MASK if is_echo else part

    def in_key(key: str) -> str:
        if not are_unknown or len(key) < _SHORTEST:
            return in_text(key)
        return key if json.dumps(key) in (call.tool.output_schemas or "") else SECRET_MASK

    def in_text(text: str) -> str:
        for spelling in spellings:
            text = text.replace(spelling, SECRET_MASK)
        return text

    return masked(value) if secrets or are_unknown else value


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
    texts = (s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in secrets)
    return [text for text in texts if len(text) >= shortest]


def _bare(text: str) -> str:
    return "".join(_WORD.findall(text.casefold())) or text
