"""How the result of a call is told to the model that made it."""

from __future__ import annotations

from typing import Any

from handrail._core.messages import Call, Message
from handrail._core.results import Result, as_text


def answer_to(call: Call, result: Result[Any]) -> Message:
    return Message("tool", as_text(result), call_id=call.id, is_error=not result.success)


def not_run(call: Call, reason: str) -> Message:
    return Message("tool", f"This call did not run. {reason}", call_id=call.id, is_error=True)
