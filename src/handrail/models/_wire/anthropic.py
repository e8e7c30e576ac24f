"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from handrail._core.messages import PDF, Attachment, Call, Finish, Message, ModelError, Reply
from handrail._dialects.providers import ANTHROPIC
from handrail._dialects.request import RequestSchemas
from handrail.models._failures import error_in_body
from handrail.models._wire import base
from handrail.models._wire.base import Json

_INPUT_COUNTERS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_FINISHES: dict[str | None, Finish] = {
    "end_turn": "stop",
    "tool_use": "stop",
    "stop_sequence": "stop",
    "refusal": "refusal",
}
_STREAMED_TEXT = {
    "text": "text",
    "thinking": "thinking",
    "signature": "signature",
    "partial_json": "input",
}


class Messages(base.Wire):
    api = "anthropic"
    dialect = ANTHROPIC
    arguments_key = "input"

    def request(self, messages: Sequence[Message], schemas: RequestSchemas) -> Json:
        system, messages = base.split_system(messages)
        body: Json = {"messages": list(self.history(messages, schemas))}
        if system:
            body["system"] = system
        if schemas.answer:
            body["output_config"] = {
                "format": {"type": "json_schema", "schema": schemas.answer.schema}
            }
        return body

    def tools(self, schemas: RequestSchemas) -> list[Json]:
        return [
            base.name_and_description(tool)
            | {"input_schema": tool.arguments.schema}
            | ({"strict": True} if tool.arguments.strict else {})
            for tool in schemas.tools
        ]

    def answers(self, answers: Sequence[Message], names: dict[str | None, str]) -> list[Json]:
        results = [
            {
                "type": "tool_result",
                "tool_use_id": _allowed_id(answer.call_id or ""),
                "content": answer.content,
                "is_error": answer.is_error,
            }
            for answer in answers
        ]
        return [{"role": "user", "content": results}]

    def user(self, message: Message) -> list[Json]:
        if not message.attachments:
            return [{"role": "user", "content": message.content}]
        content = [*map(_attachment_part, message.attachments), *_text_blocks(message.content)]
        return [{"role": "user", "content": content}]

    def assistant(self, text: str, calls: Sequence[Call]) -> list[Json]:
        uses = [_history_call({}, call) for call in calls]
        content = [*_text_blocks(text), *uses] or _text_blocks(base.EMPTY_TEXT)
        return [{"role": "assistant", "content": content}]

    def reply(self, body: Json) -> Reply:
        usage = base.usage(body.get("usage"), _INPUT_COUNTERS, ["output_tokens"])
        if body.get("error"):
            raise error_in_body(body["error"], usage)
        if (reason := body.get("stop_reason")) == "schema_enforcement_failed":
            raise ModelError(f"the reply ended with {reason}", kind="transient", usage=usage)
        blocks = list(body["content"])
        positions = [at for at, block in enumerate(blocks) if block["type"] == "tool_use"]
        calls = []
        for at, id in zip(
            positions, base.call_ids([blocks[at].get("id") for at in positions]), strict=True
        ):
            calls.append(Call(id, blocks[at]["name"], base.arguments_text(blocks[at].get("input"))))
            blocks[at] = _history_call(blocks[at], calls[-1])
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        content = list(filter(_may_be_sent_back, blocks))
        while content and content[-1]["type"] in ("thinking", "redacted_thinking"):
            content.pop()  # The API refuses a turn that ends in thinking.
        turn = self.turn([{"role": "assistant", "content": content}] if content else [])
        return Reply(text, tuple(calls), _FINISHES.get(reason, "length"), usage, turn)

    def assembler(self) -> base.Assembler:
        return _Assembler()


def _text_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _may_be_sent_back(block: Json) -> bool:
    return block["type"] != "text" or bool(block["text"].strip())


def _allowed_id(id: str) -> str:
    """Return `id` in the characters that Anthropic takes. It may come from another provider."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", id)


def _history_call(sent: Json, call: Call) -> Json:
    arguments = base.arguments_object(call.arguments)
    return sent | {
        "type": "tool_use",
        "id": _allowed_id(call.id),
        "name": call.name,
        "input": arguments,
    }


def _attachment_part(attachment: Attachment) -> Json:
    source = (
        {"type": "url", "url": attachment.url}
        if attachment.url
        else {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64}
    )
    return {"type": "document" if attachment.media_type == PDF else "image", "source": source}


class _Assembler:
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._texts: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stop_reason = None

    def add(self, event: Json) -> str:
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)}}:
                self._usage = usage
            case {"type": "content_block_start", "index": at, "content_block": block}:
                self._blocks[at] = dict(block)
                return str(block.get("text", ""))
            case {"type": "content_block_delta", "index": at, "delta": {"citation": citation}}:
                block = self._blocks[at]
                block["citations"] = [*(block.get("citations") or ()), citation]
            case {"type": "content_block_delta", "index": at, "delta": delta}:
                for name in delta.keys() & _STREAMED_TEXT:
                    self._texts[at, _STREAMED_TEXT[name]].append(delta[name])
                return str(delta.get("text", ""))
            case {"type": "message_delta", "delta": delta}:
                self._stop_reason = delta.get("stop_reason")
                self._usage |= {
                    k: v for k, v in (event.get("usage") or {}).items() if v is not None
                }
        return ""

    def body(self) -> Json:
        for (at, key), texts in self._texts.items():
            block, text = self._blocks[at], "".join(texts)
            if key != "input":
                block[key] = (block.get(key) or "") + text
            elif text:  # A call's arguments stay text, so that they are checked as written.
                block[key] = text if block["type"] == "tool_use" else base.arguments_object(text)
        content = list(self._blocks.values())
        return {"content": content, "stop_reason": self._stop_reason, "usage": self._usage}
