"""The grammar of one reply: an answer that fits the schema, or one call of a permitted tool.

Where there are tools, the answer too is written as a call, of a tool named "answer". A small model
can choose a tool's name from a list. But if it is free to write prose, it makes up the tool's
result instead of calling it. A reply holds only one call, so that a model which falls into a loop
does not repeat an effect.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from handrail._core.messages import Call, Request, ToolSpec
from handrail._core.results import new_id
from handrail.models._local.relaxing import relax

_TEXT_ANSWER = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_ANSWER_DESCRIPTION = (
    "Give the user your final answer. Use it once you have the result, or when no other tool fits."
)
_TEXT_START = re.compile(r'\s*\{\s*"text"\s*:\s*"')
# Matches the complete characters of a JSON string, and never splits an escaped surrogate pair.
_CHARACTERS = re.compile(r'(?i:[^"\\]|\\[^u]|\\u(?!d[89ab])\w{4}|\\ud[89ab]\w\w\\u\w{4})*+')


def answer_tool(request: Request) -> ToolSpec:
    name = "answer"
    while any(tool.name == name for tool in request.tools):
        name = f"final_{name}"
    return ToolSpec(
        name, _ANSWER_DESCRIPTION, _TEXT_ANSWER if request.schema is None else request.schema
    )


def for_answer(schema: dict[str, Any] | None) -> str:
    return "start: " + ("/(?s:.*)/" if schema is None else _json(schema))


def for_call(tools: Sequence[ToolSpec]) -> str:
    heads = (json.dumps(_head(tool.name), ensure_ascii=False) for tool in tools)
    calls = (f"{head} {_json(tool.input_schema)}" for head, tool in zip(heads, tools, strict=True))
    return f'start: call "}}"\ncall: {" | ".join(calls)}'


def write_call(name: str, arguments: str) -> str:
    return f"{_head(name)}{arguments}}}"


def read_call(reply: str, request: Request) -> tuple[str, tuple[Call, ...]]:
    """Return `(answer, ())` for a call of the answer tool, or `("", (call,))` for another tool.

    A call's arguments stay text, so that no digit is lost.
    """
    name, _ = json.JSONDecoder().raw_decode(reply, len('{"name": '))
    arguments = reply[len(_head(name)) : -1]
    if name != answer_tool(request).name:
        return "", (Call(f"call_{new_id()}", name, arguments),)
    return json.loads(arguments)["text"] if request.schema is None else arguments, ()


class AnswerSoFar:
    """Extracts the answer's text from a streamed call of the answer tool.

    A call of any other tool gives no text.
    """

    def __init__(self, request: Request) -> None:
        self._head, self._is_text = _head(answer_tool(request).name), request.schema is None
        self._unread, self._has_begun = "", False
        self.length = 0

    def feed(self, piece: str) -> str:
        """Return the text that `piece` adds to the answer."""
        self._unread += piece
        if not self._has_begun:
            start = _TEXT_START.match(self._unread, len(self._head))
            if not self._unread.startswith(self._head) or (self._is_text and not start):
                return ""
            self._unread = self._unread[
                start.end() if start and self._is_text else len(self._head) :
            ]
            self._has_begun = True
        if self._is_text:
            end = _CHARACTERS.match(self._unread).end()  # type: ignore[union-attr]
            text: str = json.loads(f'"{self._unread[:end]}"')
        else:
            # Hold back the last character, which may be the closing brace of the call.
            end, text = -1, self._unread[:-1]
        self._unread, self.length = self._unread[end:], self.length + len(text)
        return text


def _head(name: str) -> str:
    return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '


def _json(schema: dict[str, Any]) -> str:
    return "%json " + relax(json.dumps(schema))
