"""OpenTelemetry spans for tool calls and model requests. Nothing is traced until `enable()`."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

from handrail._core import tracing
from handrail._core.errors import import_extra

__all__ = ["disable", "enable"]

_CONTENT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CONTENT_ON = ("true", "span_only", "span_and_event")


def enable(*, tracer_provider: Any = None, capture_content: bool | None = None) -> None:
    """Open an OpenTelemetry span for each tool call and model request from now on.

    Args:
        tracer_provider: The `TracerProvider` to use. By default, the global one.
        capture_content: Whether spans hold a tool's arguments and result. By default they do only
            if `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` asks for them.

    Raises:
        DefinitionError: The `otel` extra is missing.
    """
    if capture_content is None:
        capture_content = os.environ.get(_CONTENT_SWITCH, "").strip().lower() in _CONTENT_ON
    tracing.tracer = _Tracer(tracer_provider, capture_content)


def disable() -> None:
    """Stop opening spans. Those that are open end as usual."""
    tracing.tracer = None


class _Tracer:
    """Opens handrail's spans through the OpenTelemetry API."""

    def __init__(self, provider: Any, captures_content: bool) -> None:
        self._trace = import_extra("opentelemetry.trace", "otel")
        self._tracer = self._trace.get_tracer("handrail", version("handrail"), provider)
        self.captures_content = captures_content

    def open(
        self, name: str, attributes: dict[str, Any], client: bool
    ) -> AbstractContextManager[Any]:
        kinds = self._trace.SpanKind
        opened: AbstractContextManager[Any] = self._tracer.start_as_current_span(
            name,
            kind=kinds.CLIENT if client else kinds.INTERNAL,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        )
        return opened

    def fail(self, span: Any, error_type: str) -> None:
        span.set_attribute("error.type", error_type)
        span.set_status(self._trace.StatusCode.ERROR)
