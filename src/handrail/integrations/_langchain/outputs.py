"""Turns the gate's outcome into what a node returns, and stores that for a replay."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from handrail._core.errors import ToolError
from handrail._tools.external import Returned
from handrail._tools.gate_results import CallOutcome


def output_of(request: ToolCallRequest, outcome: CallOutcome, error: ToolMessage | None) -> Any:
    """Return the node's output. `error` is what the framework made of the tool's exception."""
    result, text = outcome.result, outcome.text
    if not result.success:
        if error and not isinstance(result.exception, ToolError):
            text = f"{error.text}\n{text}"
        return message_for(request, text, status="error", artifact=result.to_dict())
    output, value, *_ = outcome.returned
    if not isinstance(result.data, Returned):
        output = _replayed(request, value, output)
    if message := message_in(output, request.tool_call["id"]):
        message.content = outcome.amended(message.content)
    return output


def message_in(output: Any, call_id: str | None) -> ToolMessage | None:
    """Return the call's `ToolMessage` in a tool's output, which may be a `Command` or a list."""
    if isinstance(output, ToolMessage):
        return output if output.tool_call_id == call_id else None
    if isinstance(output, Command):
        output = output.update
    parts = output.values() if isinstance(output, dict) else output
    if isinstance(output, dict | list | tuple):
        return next(filter(None, (message_in(part, call_id) for part in parts)), None)
    return None


def message_for(request: ToolCallRequest, content: Any, **fields: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], **fields)


def dump(request: ToolCallRequest, output: Any) -> list[str | None]:
    """Return `[call id, type tag, base64 data]`, using LangGraph's checkpoint serializer.

    `_replayed` reads it back.
    """
    kind, data = JsonPlusSerializer().dumps_typed(output)
    return [request.tool_call["id"], kind, b64encode(data).decode()]


def _replayed(request: ToolCallRequest, value: Any, extra: Any) -> Any:
    """Rebuild a tool's output from the result that the journal stored.

    If the stored result came from a call with another id, return only its message, so that a
    `Command`'s state update is not applied twice.
    """
    if extra is not None:
        call_id, kind, data = extra
        output = JsonPlusSerializer().loads_typed((kind, b64decode(data)))
        if call_id == request.tool_call["id"]:
            return output
        if message := message_in(output, call_id):
            return message_for(request, message.content, artifact=message.artifact)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return message_for(request, text)
