"""Reads a call's origin from a graph's state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import getclosurevars
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.prebuilt import ToolRuntime

from handrail._tools.host import Origin, Stop, key_of
from handrail.integrations._langchain.streams import WRITTEN
from handrail.integrations._runs import follow
from handrail.integrations._stops import stop_of

_REASON_KEYS = ("finish_reason", "finish_state", "stop_reason", "stopReason", "done_reason")


def origin_of(call_id: str | None, runtime: ToolRuntime[Any, Any] | None) -> Origin:
    if runtime is None:
        return Origin(run=None, call_id=call_id)
    fields: dict[str, Any] = {"run": None, "call_id": call_id, "deps": runtime.context}
    field, prompt, replies = turn_with_call(call_id, runtime.state)
    if replies:
        ids, stop = [call["id"] for call in replies[-1].tool_calls], _stop_of(replies[-1])
        fields["before"] = ids[: ids.index(call_id)]
        fields["stop"] = None if stop == "length" and ids[-1] != call_id else stop
        fields["earlier"] = _calls_before(replies[-1], dict(_fields_of(runtime.state))[field])
    if (info := runtime.execution_info) is None:
        return Origin(**fields)
    thread = fields["thread"] = thread_of(info)
    fields["log_id"] = str(info.run_id) if info.run_id else thread
    # A task's id survives a retry, but changes when an old checkpoint is resumed again.
    turn: tuple[object, ...] = (info.task_id,)
    fields["reply"] = info.task_id
    # Subgraphs that work on copies of one history, side by side, are separate runs.
    graph = info.checkpoint_ns.rpartition("|")[0]
    named = [reply.id for reply in replies if reply.id] if replies and replies[-1].id else []
    if not thread:
        named = named or [info.checkpoint_id]
        # A program may start many runs with one message, but their replies differ.
        id, fields["reply"] = key_of(prompt and prompt.id, named[0]), named[-1]
        fields["run"], fields["seen"] = follow(
            _invocation_of(runtime), (graph, field), info.checkpoint_id, id, named
        )
    elif named:
        *fields["seen"], fields["reply"] = named
        fields["run"] = key_of(graph, field, prompt.id if prompt and prompt.id else named[0])
        turn = (info.thread_id, replies[-1].id) if field == "messages" else turn
    return Origin(key=call_id and key_of(*turn, call_id), **fields)


def written_arguments(call_id: str | None, state: Any) -> list[str] | None:
    """Return what `as_written` needs, if the call's arguments were altered in a stream."""
    replies = turn_with_call(call_id, state)[2]
    return replies[-1].response_metadata.get(WRITTEN, {}).get(call_id) if replies else None


def thread_of(info: Any) -> str | None:
    return None if info is None or info.thread_id is None else str(info.thread_id)


def turn_with_call(
    call_id: str | None, state: Any
) -> tuple[str, HumanMessage | None, list[AIMessage]]:
    """Return the state's field that has a call, the user's latest message, and the replies since.

    The last of the replies holds the call. There are none if it is not in a field's latest reply.
    """
    for field, messages in sorted(_fields_of(state), key=lambda each: each[0] != "messages"):
        prompt, replies = _latest_turn(messages if isinstance(messages, list | tuple) else ())
        if replies and any(call["id"] == call_id for call in replies[-1].tool_calls):
            return field, prompt, replies
    return "", None, []


def _invocation_of(runtime: Any) -> Any:
    """Return the stream writer that LangGraph makes for each invocation, which has no id."""
    writer = runtime.stream_writer
    while getattr(writer, "__name__", None) == "guarded_stream_writer":  # A node has a timeout.
        writer = getclosurevars(writer).nonlocals["stream_writer"]
    return writer


def _latest_turn(messages: Sequence[Any]) -> tuple[HumanMessage | None, list[AIMessage]]:
    replies: list[AIMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            replies.append(message)
        elif replies and isinstance(message, HumanMessage):
            return message, replies[::-1]
    return None, replies[::-1]


def _calls_before(reply: AIMessage, messages: Any) -> list[tuple[str, str | None, object]]:
    earlier = takewhile(lambda each: each is not reply, messages)
    calls = (call for each in earlier if isinstance(each, AIMessage) for call in each.tool_calls)
    return [(call["name"], call["id"], call["args"]) for call in calls]


def _fields_of(state: Any) -> list[tuple[str, Any]]:
    """Return the fields of a graph's state: a mapping, an object or a list of messages."""
    if isinstance(state, Mapping):
        return list(state.items())
    return [
        *getattr(state, "__dict__", {}).items(),
        ("messages", getattr(state, "messages", state)),
    ]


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
