"""Each provider's responses, written from its documentation, behind its real SDK."""

import json
from dataclasses import dataclass, field

import httpx2

from handrail import models
from tests.asking import ask, stream

KEY = "dummy-key-0123456789abcdef"
PROVIDERS = ["openai", "openai-chat", "anthropic", "gemini"]
CLASSES = {
    "openai": "OpenAI",
    "openai-chat": "OpenAIChat",
    "anthropic": "Anthropic",
    "gemini": "Gemini",
}


@dataclass
class Says:
    """A reply, for any provider. Each call is an id, a name and its arguments as JSON text."""

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = "stop"


def body(provider, says):
    """The response's text. Arguments are pasted in as they are, digits and repeated keys too."""
    text = json.dumps(_BODIES[provider](says))
    for at, (_, _, arguments) in enumerate(says.calls):
        text = text.replace(f'"@{at}"', arguments)
    return text


def _chat(says):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in says.calls
    ]
    message = {"role": "assistant", "content": says.text or None, "tool_calls": calls or None}
    reason = {"refusal": "content_filter"}.get(says.finish, says.finish)
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "unfamiliar": {"nested": [1]}}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


def _responses(says):
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sig+/w=="}]
    if says.text:
        content = [{"type": "output_text", "text": says.text, "annotations": []}]
        output.append({"type": "message", "id": "m_1", "role": "assistant", "content": content})
    output += (
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": arguments,
        }
        for id, name, arguments in says.calls
    )
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(says.finish)
    return {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": {"input_tokens": 10, "output_tokens": 5, "unfamiliar": {"nested": [1]}},
    }


def _anthropic(says):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "sig+/w=="}]
    content += [{"type": "text", "text": says.text}] if says.text else []
    content += (
        {"type": "tool_use", "id": id, "name": name, "input": f"@{at}"}
        for at, (id, name, _) in enumerate(says.calls)
    )
    reason = {"stop": "end_turn", "length": "max_tokens"}.get(says.finish, says.finish)
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 5, "unfamiliar": {}}
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": reason,
        "usage": usage,
    }


def _gemini(says):
    parts = [{"text": "Hm.", "thought": True, "thoughtSignature": "sig+/w=="}]
    parts += [{"text": says.text}] if says.text else []
    parts += (
        {"functionCall": {"id": id, "name": name, "args": f"@{at}"}}
        for at, (id, name, _) in enumerate(says.calls)
    )
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(
        says.finish, says.finish
    )
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": {
            "promptTokenCount": 10,
            "candidatesTokenCount": 3,
            "thoughtsTokenCount": 2,
        },
    }


_BODIES = {"openai": _responses, "openai-chat": _chat, "anthropic": _anthropic, "gemini": _gemini}


def events(provider, pieces, finish="stop", calls=()):
    """Server-sent events for some pieces of text. With no `finish`, they just stop."""
    if provider == "anthropic":
        yield _event({"type": "message_start", "message": {"usage": {"input_tokens": 10}}})
        block = {"type": "text", "text": ""}
        yield _event({"type": "content_block_start", "index": 0, "content_block": block})
    said = []
    for piece in pieces:
        said.append(piece)
        yield _event(_delta(provider, piece))
    for at, call in enumerate(calls, 1):
        yield from map(_event, _call_events(provider, at, *call))
    if finish:
        yield _event(_ending(provider, _BODIES[provider](Says("".join(said), calls, finish))))


def _call_events(provider, at, id, name, arguments):
    halves = arguments[:5], arguments[5:]
    if provider == "anthropic":
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        yield {"type": "content_block_start", "index": at, "content_block": block}
        for half in halves:
            delta = {"type": "input_json_delta", "partial_json": half}
            yield {"type": "content_block_delta", "index": at, "delta": delta}
    elif provider == "openai-chat":
        start = {"id": id, "type": "function", "function": {"name": name}}
        for part in (start, *({"function": {"arguments": half}} for half in halves)):
            yield {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": at} | part]}}]}
    elif provider == "gemini":
        part = {"functionCall": {"id": id, "name": name, "args": json.loads(arguments)}}
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
    else:
        item = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        yield {"type": "response.output_item.done", "item": item}


def _delta(provider, piece):
    return {
        "openai": {"type": "response.output_text.delta", "delta": piece},
        "openai-chat": {"choices": [{"index": 0, "delta": {"content": piece}}]},
        "anthropic": {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "text_delta", "text": piece},
        },
        "gemini": {"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]},
    }[provider]


def _ending(provider, whole):
    if provider == "openai":
        return {"type": f"response.{whole['status']}", "response": whole}
    if provider == "anthropic":
        delta = {"stop_reason": whole["stop_reason"]}
        return {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 5}}
    if provider == "gemini":
        del whole["candidates"][0]["content"]
    else:
        whole["choices"][0] |= {"delta": {}, "message": None}
    return whole


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def sdk_client(provider, handler, is_async=False, base_url=None):
    transport = httpx2.MockTransport(handler)
    if provider == "gemini":
        from google import genai

        clients = {
            "httpx_client": httpx2.Client(transport=transport),
            "httpx_async_client": httpx2.AsyncClient(transport=transport),
        }
        return genai.Client(api_key=KEY, http_options=clients | {"retry_options": {"attempts": 5}})
    sdk = __import__(provider.partition("-")[0])
    make = getattr(sdk, "Async" * is_async + ("Anthropic" if provider == "anthropic" else "OpenAI"))
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    hosted = "https://api.anthropic.com" if provider == "anthropic" else "https://api.openai.com/v1"
    return make(api_key=KEY, http_client=http, base_url=base_url or hosted)


class Mock:
    """An adapter whose transport plays `replies`: text, `Says`, responses or exceptions."""

    def __init__(
        self, provider, replies, is_async=False, name="some-model", base_url=None, **options
    ):
        self.provider, self.replies, self.is_async = provider, list(replies), is_async
        self.requests, self.sent = [], []
        self.client = sdk_client(provider, self._handle, is_async, base_url)
        self.model = getattr(models, CLASSES[provider])(name, client=self.client, **options)

    def _handle(self, request):
        self.requests.append(request)
        self.sent.append(json.loads(request.content))
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, httpx2.Response):
            return reply
        says = Says(reply) if isinstance(reply, str) else reply
        if self.sent[-1].get("stream") or "stream" in request.url.path:
            pieces = (says.text[at : at + 3] for at in range(0, len(says.text), 3))
            return sse(b"".join(events(self.provider, pieces, says.finish, says.calls)))
        return httpx2.Response(
            200, text=body(self.provider, says), headers={"content-type": "application/json"}
        )

    def history(self, at=-1):
        sent = self.sent[at]
        return sent.get("messages") or sent.get("input") or sent["contents"]

    def ask(self, *arguments, **options):
        return ask(self.is_async, self.model, *arguments, **options)

    def stream(self, *arguments, **options):
        return stream(self.is_async, self.model, *arguments, **options)


def sse(content):
    return httpx2.Response(200, content=content, headers={"content-type": "text/event-stream"})
