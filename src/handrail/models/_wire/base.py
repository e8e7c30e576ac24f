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
from handrail._dialects.request import ExportedTool, RequestSchemas
from handrail._schema.graph import Node

Json = dict[str, Any]

EMPTY_TEXT = "(empty)"  # Some APIs refuse a message with no text.
GENERATED_ID = "handrail_"

_raw_decode = json.JSONDecoder().raw_decode


class Assembler(Protocol):
    """Builds, from a stream's events, the body that would have come without streaming."""

    def add(self, event: Json) -> str:
        """Take an event, and return the text that it adds to the answer."""

    def body(self) -> Json: ...


class Wire(ABC):
    """Converts requests to the JSON of one API, and its responses to replies."""

    api: ClassVar[str]
    dialect: ClassVar[Dialect]
    # The key under which a call's arguments come as an object, where they do not come as text.
    arguments_key: ClassVar[str | None] = None

    @abstractmethod
    def request(self, messages: Sequence[Message], schemas: RequestSchemas) -> Json: ...

    @abstractmethod
    def tools(self, schemas: RequestSchemas) -> list[Json]: ...

    @abstractmethod
    def answers(self, answers: Sequence[Message], names: dict[str | None, str]) -> list[Json]:
        """Return the messages with one turn's results. `names` maps call ids to tools."""

    @abstractmethod
    def user(self, message: Message) -> list[Json]: ...

    @abstractmethod
    def assistant(self, text: str, calls: Sequence[Call]) -> list[Json]:
        """Return an assistant's turn that is built from its text and calls alone."""

    @abstractmethod
    def reply(self, body: Json) -> Reply:
        """Return the reply in `body`, with arguments as text, or raise the error in it."""

    @abstractmethod
    def assembler(self) -> Assembler: ...

    def read(self, text: str) -> Reply:
        """Return the reply in a body's text. Arguments keep every digit and repeated key."""
        reply = self.reply(json.loads(text))
        if not (reply.calls and self.arguments_key):
            return reply
        written: dict[str, list[str]] = {}
        for value, as_written in reversed(_objects_under(self.arguments_key, text)):
            written.setdefault(arguments_text(value), []).append(as_written)
        calls = (
            replace(call, arguments=(written.get(call.arguments) or [call.arguments]).pop())
            for call in reply.calls
        )
        return replace(reply, calls=tuple(calls))

    def history(self, messages: Sequence[Message], schemas: RequestSchemas) -> Iterator[Json]:
        names: dict[str | None, str] = {}
        for role, group in groupby(messages, lambda message: message.role):
            if role == "tool":
                yield from self.answers(list(group), names)
                continue
            for message in group:
                calls = [
                    replace(call, name=schemas.names.sent(call.name)) for call in message.calls
                ]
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
    """Return each outermost object under `key`, with its text.

    The key cannot match inside a string, where its quotes would be escaped.
    """
    start = re.compile(rf'"{key}"\s*:\s*(?=\{{)')
    found, end = [], 0
    while match := start.search(text, end):
        value, end = _raw_decode(text, match.end())
        found.append((value, text[match.end() : end]))
    return found


def arguments_text(arguments: Any) -> str:
    if arguments is None:
        return "{}"
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def arguments_object(arguments: Any) -> Json:
    """Return arguments for a history, or `{}` for any but an object, which servers refuse."""
    try:
        value = json.loads(arguments_text(arguments))
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def valid_arguments(arguments: Any) -> str:
    return arguments_text(arguments) if arguments_object(arguments) else "{}"


def call_ids(given: Sequence[str | None]) -> list[str]:
    """Return an id for each call of a turn. Some servers give none, or the same one twice."""
    ids: dict[str, None] = {}
    for each in given:
        ids[each if each and each not in ids else GENERATED_ID + new_id()] = None
    return list(ids)


def usage(counters: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Usage:
    def total(names: Sequence[str]) -> int:
        counts = (counters.get(name) for name in names) if isinstance(counters, dict) else ()
        return sum(count for count in counts if type(count) is int)

    return Usage(total(inputs), total(outputs), 1)


def split_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    return system, [message for message in messages if message.role != "system"]


def url_of(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{attachment.base64}"


def name_and_description(tool: ExportedTool) -> Json:
    description = tool.spec.description
    return {"name": tool.name} | ({"description": description} if description else {})


def answer_format(schema: Node, strict: bool) -> Json:
    return {"name": "answer", "schema": schema, "strict": strict}


def result_text(answer: Message) -> str:
    """Return a tool's result for an API that has no flag for a failure."""
    return f"Error: {answer.content}" if answer.is_error else answer.content
