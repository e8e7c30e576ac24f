"""Reads a call's arguments and origin from a run's context."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, SystemPromptPart, UserPromptPart
from pydantic_core import from_json

from handrail._contract.contract import Contract, parse_unlogged
from handrail._tools.host import Origin, key_of
from handrail.integrations._runs import follow
from handrail.integrations._stops import stop_of

_OBJECT: Contract[dict[str, Any]] = Contract.from_schema({"type": "object"})
# The framework makes up a UUID of version 7 for a conversation that the program has not named.
_MADE_UP = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class Decoder:
    """Replaces the framework's validator, and only decodes the arguments.

    The framework's hooks still get a dict, and no value is coerced before handrail checks it.
    """

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        text = input if isinstance(input, str) else input.decode()
        result = parse_unlogged(_OBJECT, text, repair=True)
        return result.data if result.success else {"INVALID_JSON": text}

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


DECODER = Decoder()


def read_call(args: dict[str, Any], ctx: RunContext[Any]) -> tuple[Any, Origin]:
    """Return the arguments to check, and the origin of the call."""
    reply = latest_reply(ctx.messages)
    calls = reply.tool_calls if reply else []
    text = next((call.args for call in calls if call.tool_call_id == ctx.tool_call_id), None)
    # Check the model's own text, unless a hook or an approver has changed the arguments.
    is_unchanged = isinstance(text, str) and _decodes_to(text, args)
    return text if is_unchanged else args, origin_of(ctx, ctx.tool_call_id, ctx.messages)


def origin_of(ctx: RunContext[Any], id: str | None, messages: Sequence[ModelMessage]) -> Origin:
    """Return the origin of a call in the latest reply among `messages`."""
    thread = ctx.conversation_id
    fields: dict[str, Any] = {"call_id": id, "deps": ctx.deps, "log_id": ctx.run_id}
    fields["is_named"] = not _MADE_UP.fullmatch(thread or "")
    fields["thread"] = f"{ctx.user_id}/{thread}" if ctx.user_id and thread else thread
    replies = [message for message in messages if isinstance(message, ModelResponse)]
    own_key = id and ctx.run_id and key_of(ctx.run_id, ctx.run_step, id)
    if not replies:
        return Origin(run=ctx.run_id, key=own_key, **fields)
    # A resumed run has a new id, but each message keeps the id of the run that made it.
    run, seen = _turn_of(messages[: _index_of(replies[-1], messages) + 1])
    fields |= {"run": f"{thread}/{run}", "reply": seen[-1], "seen": seen[:-1]}
    if id and not fields["is_named"]:  # Here a lock lasts for its run, which trimming must not end.
        fields["run"], fields["seen"] = follow(
            ctx.usage, ctx.run_id, ctx.run_step, fields["run"], seen
        )
    earlier = (call for each in replies[:-1] for call in each.tool_calls)
    fields["earlier"] = [(call.tool_name, call.tool_call_id, call.args) for call in earlier]
    reply, ids = replies[-1], [call.tool_call_id for call in replies[-1].tool_calls]
    if id not in ids:  # The program has made this call, not the model.
        return Origin(key=own_key, **fields)
    # These details hold the finish reasons that the framework cannot map.
    details = reply.provider_details or {}
    reasons = [reply.finish_reason, reply.state, details.get("refusal") and "refusal"]
    stop = stop_of([*reasons, None if reply.finish_reason else details.get("finish_reason")])
    if stop == "length" and getattr(reply.parts[-1], "tool_call_id", None) != id:
        stop = None
    key = key_of(reply.run_id, reply.timestamp.timestamp(), len(replies), id)
    return Origin(before=ids[: ids.index(id)], stop=stop, key=key, **fields)


def latest_reply(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((each for each in reversed(messages) if isinstance(each, ModelResponse)), None)


def after_latest_reply(messages: Sequence[ModelMessage]) -> range:
    """Return the places of the requests that answer the latest reply."""
    reply = latest_reply(messages)
    return range(_index_of(reply, messages) + 1, len(messages)) if reply else range(0)


def prompts_in(message: ModelMessage) -> list[UserPromptPart]:
    """Return what the user wrote in a message.

    A tool's extra content is a `UserPromptPart` too, but shares its message with the tool's result.
    """
    parts = [part for part in message.parts if not isinstance(part, SystemPromptPart)]
    prompts = [part for part in parts if isinstance(part, UserPromptPart)]
    return prompts if len(prompts) == len(parts) else []


def _turn_of(messages: Sequence[ModelMessage]) -> tuple[str, list[str]]:
    """Return an id for the user's latest prompt, and the ids of the replies since."""
    replies: list[str] = []
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            ids = [call.tool_call_id for call in message.tool_calls]
            replies.append(key_of(message.run_id, message.timestamp.timestamp(), *ids))
        elif prompts := prompts_in(message):
            return f"{message.run_id}/{prompts[-1].timestamp.timestamp()}", replies[::-1]
    return replies[-1], replies[::-1]


def _index_of(message: ModelMessage, messages: Sequence[ModelMessage]) -> int:
    return next(at for at in reversed(range(len(messages))) if messages[at] is message)


def _decodes_to(text: str, args: dict[str, Any]) -> bool:
    with suppress(ValueError, TypeError):  # Plain JSON is the usual case, and is quicker to read.
        if from_json(text) == args:
            return True
    return DECODER.validate_json(text) == args
