"""Reads a streamed reply's arguments as text. LangChain completes or cuts any that are broken."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk
from langchain_core.tracers.context import register_configure_hook

from handrail.integrations._written import altered

WRITTEN = "handrail_arguments"  # The key in a reply's `response_metadata`.


class _Reader(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._chunks: dict[UUID, list[AIMessageChunk]] = {}
        self._pieces: dict[tuple[UUID, int], list[str]] = {}
        self._texts: dict[UUID, list[tuple[str, str]]] = {}

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if getattr(message := getattr(chunk, "message", None), "tool_call_chunks", None):
            self._chunks.setdefault(run_id, []).append(message)  # type: ignore[arg-type]

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        """Read a stream of version 3, which has events in place of chunks."""
        block, delta = (run_id, event.get("index")), event.get("delta") or {}
        if delta.get("type") == "tool-call-delta":
            self._pieces.setdefault(block, []).append(delta.get("args") or "")
        elif event.get("event") == "content-block-finish" and block in self._pieces:
            id, text = event["content"].get("id") or "", "".join(self._pieces.pop(block))
            self._texts.setdefault(run_id, []).append((id, text))

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        texts = self._texts.pop(run_id, None)
        if (chunks := self._chunks.pop(run_id, None)) and not texts:
            whole = chunks[0] + chunks[1:]
            texts = [(call["id"] or "", call["args"] or "") for call in whole.tool_call_chunks]
        if texts:
            reply = response.generations[0][0].message
            if records := altered(texts, {call["id"]: call["args"] for call in reply.tool_calls}):
                reply.response_metadata[WRITTEN] = records


_reader: ContextVar[BaseCallbackHandler | None] = ContextVar("handrail_reader", default=None)
register_configure_hook(_reader, inheritable=False)


@contextmanager
def reading_streams() -> Iterator[None]:
    """Mark each reply that a model streams meanwhile with the arguments that were altered."""
    token = _reader.set(_Reader())
    try:
        yield
    finally:
        _reader.reset(token)
