"""The span of one request to a model, in OpenTelemetry's GenAI conventions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pydantic_core import to_json

from handrail._ask.resolving import name_of
from handrail._core import tracing
from handrail._core.messages import Message, Model, ModelError, Reply, Request


@contextmanager
def chat_span(model: Model, request: Request) -> Iterator[Callable[[Reply | Exception], None]]:
    """Gives a function to call with the outcome."""
    if tracing.tracer is None:
        yield lambda outcome: None
        return
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": getattr(model, "provider", "custom"),
        "gen_ai.request.model": name_of(model),
        "gen_ai.output.type": "text" if request.schema is None else "json",
    }
    with tracing.span(f"chat {name_of(model)}", attributes, client=True) as span:
        if span.captures_content:
            span.set({"gen_ai.input.messages": _content(request.messages)})
        yield partial(_note, span)


def _note(span: tracing.Span, outcome: Reply | Exception) -> None:
    if isinstance(outcome, Exception):
        status = outcome.status if isinstance(outcome, ModelError) else None
        span.fail(str(status or type(outcome).__qualname__))
        return
    span.set(
        {
            "gen_ai.response.finish_reasons": [outcome.finish],
            "gen_ai.usage.input_tokens": outcome.usage.input_tokens,
            "gen_ai.usage.output_tokens": outcome.usage.output_tokens,
        }
    )
    if span.captures_content:
        span.set({"gen_ai.output.messages": _content([outcome.as_message()])})


def _content(messages: Sequence[Message]) -> str:
    shown = [{"role": message.role, "parts": list(_parts(message))} for message in messages]
    return to_json(shown, fallback=repr).decode()


def _parts(message: Message) -> Iterator[dict[str, object]]:
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.call_id, "response": message.content}
    elif message.content:
        yield {"type": "text", "content": message.content}
    for call in message.calls:
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
