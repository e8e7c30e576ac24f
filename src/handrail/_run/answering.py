"""How the result of a call is told to the model that made it."""

from __future__ import annotations

from typing import Any

from pydantic_core import to_json

from handrail._protocols import Call, Message
from handrail._results import Result


def answer_to(call: Call, result: Result[Any]) -> Message:
    """A failure is told by its message, a string as it is, and other data as the checked JSON."""
    if result.error:
        return Message("tool", result.error.message, call_id=call.id, is_error=True)
    data = result.to_dict()["data"]
    text = data if data and isinstance(data, str) else to_json(data).decode()
    return Message("tool", text, call_id=call.id)


def not_run(call: Call, reason: str) -> Message:
    return Message("tool", f"This call did not run. {reason}", call_id=call.id, is_error=True)
