"""The adapter for LangChain and LangGraph. Failures are returned, so nothing retries them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime

from handrail._core.messages import ToolSpec
from handrail._core.results import Result, text_for_model
from handrail.integrations._bridge import Bridge, Origin, as_truncated
from handrail.integrations._stops import Stop, stop_of

_REASON_KEYS = ("finish_reason", "finish_state", "stop_reason", "stopReason", "done_reason")


class ToolboxTool(StructuredTool):
    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the arguments as one dict.

        If they were passed as keywords, an argument named `config` or `self` would be lost.
        """
        runtime = None
        if isinstance(tool_input, dict) and isinstance(tool_input.get("_runtime"), ToolRuntime):
            tool_input = dict(tool_input)
            runtime = tool_input.pop("_runtime")
        return (tool_input, tool_call_id, runtime), {}


def tools_of(bridge: Bridge) -> list[BaseTool]:
    return [_tool(bridge, spec) for spec in bridge.specs_for_any_run()]


def _tool(bridge: Bridge, spec: ToolSpec) -> BaseTool:
    # LangGraph reads this annotation, and adds its runtime to the arguments under that name.
    def call(args: Any, call_id: str | None, _runtime: ToolRuntime[Any, Any]) -> Any:
        result = bridge.call(spec.name, *read_call(args, call_id, _runtime))
        return _tool_output(result, spec.name, call_id)

    async def call_async(args: Any, call_id: str | None, _runtime: ToolRuntime[Any, Any]) -> Any:
        result = await bridge.call_async(spec.name, *read_call(args, call_id, _runtime))
        return _tool_output(result, spec.name, call_id)

    return ToolboxTool(
        name=spec.name,
        description=spec.description,
        args_schema={"properties": {}, **spec.input_schema},
        func=call,
        coroutine=call_async,
    )


def read_call(
    args: Any, call_id: str | None, runtime: ToolRuntime[Any, Any] | None
) -> tuple[Any, Origin]:
    """Return the arguments to check, and the origin of the call."""
    if runtime is None:
        return args, Origin(call_id)
    reply = reply_with_call(call_id, runtime.state)
    stop = _stop_of(reply) if reply else None
    if reply and stop == "length" and reply.tool_calls[-1]["id"] == call_id:
        args = as_truncated(args)
    info = runtime.execution_info
    if info is None:
        return args, Origin(call_id, runtime.context, stop=stop)
    # The reply's id identifies the turn, because a task's id survives a retry but changes when an
    # old checkpoint is resumed again. Only the field "messages" is read, because stored keys were
    # derived from that field alone.
    reply = _latest_reply(call_id, dict(_fields_of(runtime.state)).get("messages"))
    turn = (info.thread_id, reply.id) if info.thread_id and reply and reply.id else (info.task_id,)
    run_id = info.run_id or info.thread_id
    return args, Origin(call_id, runtime.context, run_id and str(run_id), turn, stop)


def reply_with_call(call_id: str | None, state: Any) -> AIMessage | None:
    """Return the reply that holds a call. `ToolNode(messages_key=...)` may keep it in any field."""
    replies = {key: _latest_reply(call_id, value) for key, value in _fields_of(state)}
    return replies.get("messages") or next(filter(None, replies.values()), None)


def _fields_of(state: Any) -> list[tuple[str, Any]]:
    """Return the fields of a graph's state: a mapping, an object or a list of messages."""
    if isinstance(state, Mapping):
        return list(state.items())
    return [
        *getattr(state, "__dict__", {}).items(),
        ("messages", getattr(state, "messages", state)),
    ]


def _latest_reply(call_id: str | None, messages: Any) -> AIMessage | None:
    """Return the model's latest reply in a list of messages, if it holds this call."""
    for message in reversed(messages if isinstance(messages, list | tuple) else ()):
        if isinstance(message, AIMessage):
            return message if any(call["id"] == call_id for call in message.tool_calls) else None
    return None


def _stop_of(reply: AIMessage) -> Stop | None:
    metadata = reply.response_metadata
    reasons = [metadata.get(key) or reply.additional_kwargs.get(key) for key in _REASON_KEYS]
    # LangChain also says "other" for any reason that it does not know, which may be a normal
    # ending.
    if (normalized := metadata.get("normalized_finish_reason")) != "other":
        reasons.append(normalized)
    why_incomplete = (metadata.get("incomplete_details") or {}).get("reason")
    reasons.append(why_incomplete if stop_of([why_incomplete]) else metadata.get("status"))
    blocks = [*reply.content_blocks, *reply.content] if isinstance(reply.content, list) else []
    if isinstance(reply.content, str) and (metadata or reply.additional_kwargs):
        # A provider's translator may build a refusal block from the metadata or the extra keywords.
        blocks = [*reply.content_blocks]
    if reply.additional_kwargs.get("refusal") or any(
        isinstance(block, dict) and block.get("type") == "refusal" for block in blocks
    ):
        return "refused"
    return stop_of(reasons)


def _tool_output(result: Result[Any], name: str, call_id: str | None) -> ToolMessage | str:
    if call_id is None:
        return text_for_model(result)
    return ToolMessage(
        text_for_model(result),
        name=name,
        tool_call_id=call_id,
        status="success" if result.success else "error",
        artifact=result.to_dict(),
    )
