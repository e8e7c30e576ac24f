"""The sync and async iterators over events, which `stream` and `run_stream` share."""

from __future__ import annotations

from collections import deque
from typing import Any, Generic, Protocol, Self, TypeVar

from handrail._core.errors import DefinitionError
from handrail._core.results import Result
from handrail._runtime.waiting import ASYNC, run_blocking

T = TypeVar("T")
E = TypeVar("E")

# When one large piece causes many events, other tasks get a turn after this many.
_EVENTS_PER_TURN = 1024


class EventSource(Protocol[E]):
    """A streamed `ask` or `run`, which makes progress only during calls of `read`.

    It waits only through its `Waiter`, so both sync and async iterators can drive it.
    """

    @property
    def result(self) -> Result[Any] | None:
        """The final result, which is set once `read` has returned no events, or after `close`."""

    async def read(self) -> list[E]:
        """Run until there are events, and return them. Return `[]` once the operation has ended."""

    async def close(self) -> None: ...

    def snapshot(self) -> Any: ...


class _Events(Generic[E, T]):
    def __init__(self, source: EventSource[E]) -> None:
        self._source = source
        self._events: deque[E] = deque()
        self._entered = False

    def snapshot(self) -> Any:
        """Return the unvalidated answer so far as plain JSON, or `None` before it begins."""
        return self._source.snapshot()

    async def _read(self) -> None:
        if not self._entered:
            raise DefinitionError("read a stream inside a with block, which closes its connection")
        self._events += await self._source.read()

    async def _close(self) -> None:
        self._events.clear()
        await self._source.close()

    def _result(self) -> Result[T]:
        if self._source.result is None:
            raise DefinitionError("the result is ready only after the last event")
        return self._source.result


class Events(_Events[E, T]):
    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *_: object) -> None:
        run_blocking(self._close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> E:
        if not self._events:
            run_blocking(self._read())
        if self._events:
            return self._events.popleft()
        raise StopIteration

    @property
    def result(self) -> Result[T]:
        """The final result. Inside the block, reading it first reads the rest of the stream."""
        for _ in self:
            pass
        return self._result()


class AsyncEvents(_Events[E, T]):
    async def __aenter__(self) -> Self:
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        if not self._events:
            await self._read()
        elif len(self._events) % _EVENTS_PER_TURN == 0:
            await ASYNC.sleep(0)
        if self._events:
            return self._events.popleft()
        raise StopAsyncIteration

    @property
    def result(self) -> Result[T]:
        """The final result. Reading it before the stream or block ends raises `DefinitionError`."""
        return self._result()
