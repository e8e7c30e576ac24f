"""Where spans are opened. Nothing is traced, or imported, until `handrail.otel` sets `tracer`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol


class Tracer(Protocol):
    captures_content: bool

    def open(
        self, name: str, attributes: dict[str, Any], client: bool
    ) -> AbstractContextManager[Any]: ...

    def fail(self, span: Any, error_type: str) -> None: ...


tracer: Tracer | None = None


class Span:
    """An open span, or a placeholder that does nothing while tracing is off."""

    def __init__(self, source: Tracer | None = None, span: Any = None) -> None:
        self._source, self._span = source, span
        self._failed = False
        self.captures_content = source is not None and source.captures_content

    def set(self, attributes: Mapping[str, Any]) -> None:
        if self._source is not None:
            self._span.set_attributes(_known(attributes))

    def fail(self, error_type: str) -> None:
        """Mark the span as failed. Only the first `error_type` is kept."""
        if self._source is not None and not self._failed:
            self._failed = True
            self._source.fail(self._span, error_type)


@contextmanager
def span(name: str, attributes: Mapping[str, Any], *, client: bool = False) -> Iterator[Span]:
    """Open a span that is current inside the block. Attributes that are `None` are left out.

    An exception is recorded by its type alone, because its message may hold private data.
    """
    source = tracer
    if source is None:
        yield Span()
        return
    with source.open(name, _known(attributes), client) as opened:
        current = Span(source, opened)
        try:
            yield current
        except GeneratorExit:
            raise
        except BaseException as error:
            current.fail(type(error).__qualname__)
            raise


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
