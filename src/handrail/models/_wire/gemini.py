"""Gemini's `generateContent`."""

from __future__ import annotations

from collections.abc import Sequence

from handrail._core.messages import Attachment, Call, Finish, Message, ModelError, Reply
from handrail._dialects.providers import GEMINI
from handrail._dialects.request import RequestSchemas
from handrail.models._failures import error_in_body
from handrail.models._wire import base
from handrail.models._wire.base import Json

_CUT_SHORT = {None, "MAX_TOKENS", "CONTINUATION", "FINISH_REASON_UNSPECIFIED"}
_FILTERED = {
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION"),
}
_WORTH_ANOTHER_TRY = {"MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE"}
# Gemini 3 refuses a call with no signature. Google documents this one for other models' calls.
_UNSIGNED = "skip_thought_signature_validator"


class GenerateContent(base.Wire):
    api = "gemini"
    dialect = GEMINI
    arguments_key = "args"

    def request(self, messages: Sequence[Message], schemas: RequestSchemas) -> Json:
        system, messages = base.split_system(messages)
        body: Json = {"contents": list(self.history(messages, schemas))}
        if system:
            body["system_instruction"] = system
        if schemas.answer:
            body["response_mime_type"] = "application/json"
            body["response_json_schema"] = schemas.answer.schema
        return body

    def tools(self, schemas: RequestSchemas) -> list[Json]:
        declarations = [
            base.name_and_description(tool) | {"parametersJsonSchema": tool.arguments.schema}
            for tool in schemas.tools
        ]
        return [{"functionDeclarations": declarations}] if declarations else []

    def answers(self, answers: Sequence[Message], names: dict[str | None, str]) -> list[Json]:
        responses = (
            _identified(answer.call_id or "", names.get(answer.call_id, "unknown"))
            | {"response": {"error" if answer.is_error else "output": answer.content}}
            for answer in answers
        )
        return [{"role": "user", "parts": [{"functionResponse": each} for each in responses]}]

    def user(self, message: Message) -> list[Json]:
        text = [{"text": message.content}] if message.content or not message.attachments else []
        return [{"role": "user", "parts": [*map(_attachment_part, message.attachments), *text]}]

    def assistant(self, text: str, calls: Sequence[Call]) -> list[Json]:
        parts: list[Json] = [{"text": text or base.EMPTY_TEXT}] if text or not calls else []
        for call in calls:
            called = _identified(call.id, call.name) | {
                "args": base.arguments_object(call.arguments)
            }
            parts.append({"functionCall": called, "thoughtSignature": _UNSIGNED})
        return [{"role": "model", "parts": parts}]

    def reply(self, body: Json) -> Reply:
        usage = base.usage(
            body.get("usageMetadata"),
            ["promptTokenCount", "toolUsePromptTokenCount"],
            ["candidatesTokenCount", "thoughtsTokenCount"],
        )
        if (body.get("promptFeedback") or {}).get("blockReason"):
            return Reply(finish="refusal", usage=usage)
        if not body.get("candidates"):
            raise error_in_body(body.get("error") or "no candidate came", usage)
        parts, reason = _parts(body), body["candidates"][0].get("finishReason")
        if reason != "STOP" and reason not in _CUT_SHORT | _FILTERED:
            message = f"the reply ended with {reason}"
            raise ModelError(
                message, kind="transient" if reason in _WORTH_ANOTHER_TRY else "other", usage=usage
            )
        sent = [part["functionCall"] for part in parts if "functionCall" in part]
        calls = tuple(
            Call(id, call["name"], base.arguments_text(call.get("args")))
            for id, call in zip(base.call_ids([call.get("id") for call in sent]), sent, strict=True)
        )
        kept = [part for part in parts if any(part.values())]
        turn = self.turn([{"role": "model", "parts": kept}] if kept else [])
        finish: Finish = (
            "stop" if reason == "STOP" else "refusal" if reason in _FILTERED else "length"
        )
        return Reply(_text_of(parts), calls, finish, usage, turn)

    def assembler(self) -> base.Assembler:
        return _Assembler()


def _parts(body: Json) -> list[Json]:
    candidate = (body.get("candidates") or [{}])[0]
    return (candidate.get("content") or {}).get("parts") or []


def _text_of(parts: list[Json]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def _identified(id: str, name: str) -> Json:
    return {"name": name} if id.startswith(base.GENERATED_ID) else {"id": id, "name": name}


def _attachment_part(attachment: Attachment) -> Json:
    if attachment.url:
        return {"fileData": {"mimeType": attachment.media_type, "fileUri": attachment.url}}
    return {"inlineData": {"mimeType": attachment.media_type, "data": attachment.base64}}


class _Assembler:
    def __init__(self) -> None:
        self._candidate: Json = {"content": {"parts": []}}
        self._body: Json = {}

    def add(self, event: Json) -> str:
        self._body |= event
        self._candidate["content"]["parts"] += _parts(event)
        if reason := (event.get("candidates") or [{}])[0].get("finishReason"):
            self._candidate["finishReason"] = reason
        return _text_of(_parts(event))

    def body(self) -> Json:
        return self._body | {"candidates": [self._candidate]}
