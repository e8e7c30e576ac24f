"""What the wire formats have in common."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar, Protocol

from handrail._core.messages import Attachment, Call, Message, Reply
from handrail._core.results import Usage, new_id
from handrail._dialects.providers import Dialect
from handrail._dialects.request import Offer, OfferedTool
from handrail._schema.graph import Node

Json = dict[str, Any]

NOTHING_SAID = "(empty)"  # Some APIs refuse a message with no text.
OUR_ID = "handrail_"

_raw_decode = json.JSONDecoder().raw_decode


class Assembler(Protocol):
    """Builds, from a stream's events, the body that would have come without streaming."""

    def add(self, event: Json) -> str:
        """Take an event, and return the text that it adds to the answer."""

    def body(self) -> Json: ...


class Wire(ABC):
    api: ClassVar[str]
    dialect: ClassVar[Dialect]
    # The key under which a call's arguments come as an object, where they do not come as text.
    arguments_key: ClassVar[str | None] = None

    @abstractmethod
    def request(self, messages: Sequence[Message], offer: Offer) -> Json: ...

    @abstractmethod
    def tools(self, offer: Offer) -> list[Json]: ...

    @abstractmethod
    def answers(self, answers: Sequence[Message], names: dict[str | None, str]) -> list[Json]:
        """The messages that answer one turn's calls. `names` has the tool of each call id."""

    @abstractmethod
    def user(self, message: Message) -> list[Json]: ...

    @abstractmethod
    def assistant(self, text: str, calls: Sequence[Call]) -> list[Json]:
        """A turn that did not come from this API, so that there is nothing to replay."""

    @abstractmethod
    def reply(self, body: Json) -> Reply:
        """Its calls' arguments are text. Raises `ModelError` for a body that reports one."""

    @abstractmethod
    def assembler(self) -> Assembler: ...

    def read(self, text: str) -> Reply:
        """`reply` for a body's text, which still has each digit and repeated key of arguments."""
        reply = self.reply(json.loads(text))
        if not (reply.calls and self.arguments_key):
            return reply
        written: dict[str, list[str]] = {}
        for value, as_written in reversed(_objects_under(self.arguments_key, text)):
            written.setdefault(as_text(value), []).append(as_written)
        calls = (
            replace(call, arguments=(written.get(call.arguments) or [call.arguments]).pop())
            for call in reply.calls
        )
        return replace(reply, calls=tuple(calls))

    def history(self, messages: Sequence[Message], offer: Offer) -> Iterator[Json]:
        names: dict[str | None, str] = {}
        for role, group in groupby(messages, lambda message: message.role):
            if role == "tool":
                yield from self.answers(list(group), names)
                continue
            for message in group:
                calls = [replace(call, name=offer.wire_name(call.name)) for call in message.calls]
                names = {call.id: call.name for call in calls}
                if role != "assistant":
                    yield from self.user(message)
                elif isinstance(message.turn, dict) and message.turn.get("api") == self.api:
                    yield from message.turn["messages"]
                else:
                    yield from self.assistant(message.content, calls)

    def turn(self, messages: list[Json]) -> Json | None:
        return {"api": self.api, "messages": messages} if messages else None


def _objects_under(key: str, text: str) -> list[tuple[Any, str]]:
    """Each outermost object under `key`, and its text. In a string, the quotes would be escaped."""
    start = re.compile(rf'"{key}"\s*:\s*(?=\{{)')
    found, end = [], 0
    while match := start.search(text, end):
        value, end = _raw_decode(text, match.end())
        found.append((value, text[match.end() : end]))
    return found


def as_text(arguments: Any) -> str:
    if arguments is None:
        return "{}"
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def as_object(arguments: Any) -> Json:
    """Arguments for a history. A server refuses one that holds any but an object."""
    try:
        value = json.loads(as_text(arguments))
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def replayable(arguments: Any) -> str:
    return as_text(arguments) if as_object(arguments) else "{}"


def call_ids(given: Sequence[str | None]) -> list[str]:
    """An id for each call of a turn. Some servers give none, or the same one twice."""
    ids: dict[str, None] = {}
    for each in given:
        ids[each if each and each not in ids else OUR_ID + new_id()] = None
    return list(ids)


def usage(counters: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Usage:
    def total(names: Sequence[str]) -> int:
        counts = (counters.get(name) for name in names) if isinstance(counters, dict) else ()
        return sum(count for count in counts if type(count) is int)

    return Usage(total(inputs), total(outputs), 1)


def system_apart(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    return system, [message for message in messages if message.role != "system"]


def url_of(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{attachment.base64}"


def described(tool: OfferedTool) -> Json:
    description = tool.spec.description
    return {"name": tool.name} | ({"description": description} if description else {})


def answer_format(schema: Node, strict: bool) -> Json:
    return {"name": "answer", "schema": schema, "strict": strict}


def told(answer: Message) -> str:
    """A tool's answer for an API that has no flag for a failure."""
    return f"Error: {answer.content}" if answer.is_error else answer.content
