"""The Chat Completions API of OpenAI and of the many compatible servers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from handrail._core.errors import DefinitionError
from handrail._core.messages import PDF, Attachment, Call, Finish, Message, Reply
from handrail._dialects.providers import OPENAI
from handrail._dialects.request import ExportedTool, RequestSchemas
from handrail.models._failures import error_in_body
from handrail.models._wire import base
from handrail.models._wire.base import Json

_COMPLETE = {"stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence"}
_NOT_REPLAYED = ("annotations", "audio", "channel")
_STREAMED_TEXT = ("content", "refusal", "reasoning", "reasoning_content", "arguments")


def function(tool: ExportedTool) -> Json:
    arguments = tool.arguments
    return base.name_and_description(tool) | {
        "parameters": arguments.schema,
        "strict": arguments.strict,
    }


class Chat(base.Wire):
    api = "openai-chat"
    dialect = OPENAI

    def request(self, messages: Sequence[Message], schemas: RequestSchemas) -> Json:
        body: Json = {"messages": list(self.history(messages, schemas))}
        if schemas.answer:
            schema = base.answer_format(schemas.answer.schema, schemas.answer.strict)
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def tools(self, schemas: RequestSchemas) -> list[Json]:
        return [{"type": "function", "function": function(tool)} for tool in schemas.tools]

    def answers(self, answers: Sequence[Message], names: dict[str | None, str]) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": answer.call_id, "content": base.result_text(answer)}
            for answer in answers
        ]

    def user(self, message: Message) -> list[Json]:
        content: Any = message.content
        if message.attachments:
            text = [{"type": "text", "text": content}] if content else []
            content = [*map(_attachment_part, message.attachments), *text]
        return [{"role": message.role, "content": content}]

    def assistant(self, text: str, calls: Sequence[Call]) -> list[Json]:
        turn: Json = {"role": "assistant", "content": text}
        if calls:
            turn["tool_calls"] = [_history_call({}, call) for call in calls]
        return [turn]

    def reply(self, body: Json) -> Reply:
        usage = base.usage(body.get("usage"), ["prompt_tokens"], ["completion_tokens"])
        choice = (body.get("choices") or [{}])[0]
        if "message" not in choice or choice.get("finish_reason") == "error":
            raise error_in_body(body.get("error") or choice.get("error") or "no choice came", usage)
        message = choice["message"]
        sent = [call for call in message.get("tool_calls") or () if "function" in call]
        calls = tuple(
            Call(
                id,
                call["function"].get("name") or "",
                base.arguments_text(call["function"].get("arguments")),
            )
            for id, call in zip(base.call_ids([call.get("id") for call in sent]), sent, strict=True)
        )
        turn = {"role": "assistant", "content": ""} | {
            key: value for key, value in message.items() if value and key not in _NOT_REPLAYED
        }
        if calls:
            turn["tool_calls"] = list(map(_history_call, sent, calls))
        text = message.get("refusal") or _text_of(message.get("content"))
        return Reply(text, calls, _finish(choice), usage, self.turn([turn]))

    def assembler(self) -> base.Assembler:
        return _Assembler()


def _finish(choice: Json) -> Finish:
    reason = choice.get("finish_reason")
    if reason == "content_filter" or choice["message"].get("refusal"):
        return "refusal"
    return "stop" if not reason or reason.lower() in _COMPLETE else "length"


def _text_of(content: Any) -> str:
    if isinstance(content, list):  # Some servers send parts, with their reasoning among them.
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return str(content or "")


def _history_call(sent: Json, call: Call) -> Json:
    called = {"name": call.name, "arguments": base.valid_arguments(call.arguments)}
    kept = {key: value for key, value in sent.items() if key != "index"}
    return kept | {"id": call.id, "type": "function", "function": called}


def _attachment_part(attachment: Attachment) -> Json:
    if attachment.media_type != PDF:
        return {"type": "image_url", "image_url": {"url": base.url_of(attachment)}}
    if attachment.url:
        raise DefinitionError("Chat Completions takes a PDF's bytes, not its URL")
    file = {"filename": attachment.name or "document.pdf", "file_data": base.url_of(attachment)}
    return {"type": "file", "file": file}


class _Merged:
    """Merges streamed fragments. Text and lists are joined. Other fields keep the first value."""

    def __init__(self) -> None:
        self.fields: Json = {}
        self._texts: dict[str, list[str]] = defaultdict(list)

    def add(self, fragment: Json) -> None:
        for key, value in fragment.items():
            if key in _STREAMED_TEXT and isinstance(value, str):
                self._texts[key].append(value)
            elif isinstance(value, list):
                self.fields.setdefault(key, []).extend(value)
            elif value:
                self.fields.setdefault(key, value)

    def whole(self) -> Json:
        return self.fields | {key: "".join(texts) for key, texts in self._texts.items()}


class _Assembler:
    def __init__(self) -> None:
        self._message = _Merged()
        self._calls: list[tuple[_Merged, _Merged]] = []
        self._by_index: dict[object, tuple[_Merged, _Merged]] = {}
        self._finish_reason = "unfinished"
        self._usage = None

    def add(self, event: Json) -> str:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
                delta = dict(choice.get("delta") or {})
                for fragment in delta.pop("tool_calls", None) or ():
                    self._add_to_call(dict(fragment))
                text = delta["content"] = _text_of(delta.get("content"))
                self._message.add(delta)
                return text
        return ""

    def _add_to_call(self, fragment: Json) -> None:
        index, id = fragment.get("index"), fragment.get("id")
        call = self._by_index.get(index)
        # Some servers give every call the same index, and tell them apart by id alone.
        if call is None or (id and id != call[0].fields.get("id", id)):
            call = self._by_index[index] = _Merged(), _Merged()
            self._calls.append(call)
        call[1].add(fragment.pop("function", None) or {})
        call[0].add(fragment)

    def body(self) -> Json:
        calls = [call.whole() | {"function": called.whole()} for call, called in self._calls]
        message = self._message.whole() | {"tool_calls": calls}
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {"choices": [choice], "usage": self._usage}
