"""Follows an agent's runs, and reads a call's arguments and origin from its reply."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from itertools import takewhile
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from handrail import Origin
from handrail.integrations._written import altered, as_written

_FROM_NODES = "\nInputs from previous nodes:"
_SWARM_ENDING = "the swarm will consider the task complete.\n\n"

# All agents of a `Graph` or a `Swarm` are given one task, which the user has said only once.
_requests: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class Thread:
    """One agent's conversation. A reply's metadata names its run, since a history is trimmed."""

    def __init__(self, agent: Any) -> None:
        # With no session manager, an agent's session id is random, and too short to be unique.
        is_named = agent._session_manager is not None
        thread = agent.session_id if is_named else uuid4().hex
        self._origin = partial(Origin, thread=thread, is_named=is_named)
        self._run: str | None = None
        self._seen: dict[str, None] = {}
        self._texts: dict[int, tuple[str, str]] = {}  # The id and text of the latest reply's calls.

    def begin(self, event: Any) -> tuple[list[str], Origin]:
        """Start a run if an invocation has a prompt. Return the user's words and their origin."""
        prompt = event.messages[-1] if event.messages else None
        if prompt and _is_prompt(prompt):
            self._run, self._seen = uuid4().hex, {}
        words = _users_words(texts_of(prompt)) if prompt and prompt["role"] == "user" else []
        request = _requests.setdefault(event.invocation_context, uuid4().hex)
        return words, self._origin(run=request, deps=event.invocation_state)

    async def read_stream(self, context: Any, next_fn: Any) -> AsyncIterator[Any]:
        """Keep the text of each call's arguments. If that is broken, Strands makes it `{}`."""
        self._texts, block = {}, 0
        async with aclosing(next_fn(context)) as events:
            async for event in events:
                block += "contentBlockStop" in event.get("event", ())
                if use := event.get("current_tool_use"):
                    self._texts[block] = use.get("toolUseId"), use["input"]
                yield event

    def mark_reply(self, event: Any) -> None:
        if event.stop_response and (calls := _calls_of(reply := event.stop_response.message)):
            mark = {"run": self._run, "arguments": altered(self._texts.values(), calls)}
            reply.setdefault("metadata", {}).setdefault("custom", {})["handrail"] = mark

    def read_call(self, use: Any, context: Any) -> tuple[Any, Origin]:
        """Return the arguments to check, and the origin of the call."""
        id, deps = context.tool_use["toolUseId"], context.invocation_state
        messages: list[Any] = []  # Those of the run up to the call's reply, the latest first.
        for message in reversed(context.agent.messages):
            if messages or id in _calls_of(message):
                messages.append(message)
                if _is_prompt(message):
                    break
        if not messages:  # The program has called the tool itself.
            return use["input"], self._origin(run=None, call_id=id, deps=deps)
        ids = [message.setdefault("tracking_id", str(uuid4())) for message in messages]
        mark = messages[0].get("metadata", {}).get("custom", {}).get("handrail", {})
        run, calls = mark.get("run") or ids[-1], list(_calls_of(messages[0]))
        seen = (self._seen if run == self._run else {}) | dict.fromkeys(reversed(ids))
        self._run, self._seen = run, seen
        origin = self._origin(
            run=run,
            reply=ids[0],
            call_id=id,
            seen=list(seen)[: list(seen).index(ids[0])],
            before=calls[: calls.index(id)],
            earlier=_calls_before(messages[0], context.agent.messages),
            key=f"{ids[0]}/{id}",
            deps=deps,
        )
        return as_written(use["input"], origin, mark.get("arguments", {}).get(id))


def texts_of(holder: Any) -> list[str]:
    return [block["text"] for block in holder["content"] if "text" in block]


def _users_words(texts: list[str]) -> list[str]:
    """Return a prompt's texts, less what a `Graph` or a `Swarm` has added from other agents."""
    if _FROM_NODES in texts:
        first, *rest = texts[: texts.index(_FROM_NODES)] or [""]
        texts = [first.removeprefix("Original Task:").removeprefix(" "), *rest]
    if texts and texts[0].startswith("Context:\n") and texts[0].endswith(_SWARM_ENDING):
        # A handoff's message comes before the task. Nothing that a model wrote after it has lines.
        task = texts[0].rpartition("\nUser Request: ")[2]
        for heading in ("Previous agents who", "Other agents available", "You have access to"):
            task = task.partition(f"\n\n{heading}")[0]
        texts = texts[1:] or [task]
    return list(filter(None, texts))


def _is_prompt(message: Any) -> bool:
    return message["role"] == "user" and not any("toolResult" in b for b in message["content"])


def _calls_before(reply: Any, messages: list[Any]) -> list[tuple[str, str, object]]:
    earlier = takewhile(lambda each: each is not reply, messages)
    uses = (block["toolUse"] for each in earlier for block in each["content"] if "toolUse" in block)
    return [(use["name"], use["toolUseId"], use["input"]) for use in uses]


def _calls_of(message: Any) -> dict[str, Any]:
    uses = (block["toolUse"] for block in message["content"] if "toolUse" in block)
    return {use["toolUseId"]: use["input"] for use in uses}
