"""An open stream from a model, whose pieces are read one at a time until a deadline."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any

from handrail._ask.model_client import try_once
from handrail._core.messages import Request
from handrail._runtime.deadline import deadline_after, has_passed, time_left
from handrail._runtime.threads import SerialThread
from handrail._runtime.waiting import Waiter

_CLOSING_SECONDS = 5.0


def connect(model: Any, request: Request, waiter: Waiter) -> Connection:
    """Return the connection that suits `model`. Nothing is sent before the first `read`."""
    if not waiter.may_block and getattr(model, "stream_async", None):
        return _AsyncConnection(model, request, waiter)
    return (_SyncConnection if getattr(model, "stream", None) else Connection)(
        model, request, waiter
    )


class Connection:
    """The base class of connections. For a model that cannot stream, it reads one whole reply."""

    def __init__(self, model: Any, request: Request, waiter: Waiter) -> None:
        self._model, self._request, self._waiter = model, request, waiter
        self._deadline = deadline_after(request.timeout)

    async def read(self) -> object:
        """Return the next piece of text, or the final `Reply`, or `None` if the stream has ended.

        An exception is returned and not raised.
        """
        try:
            return TimeoutError() if has_passed(self._deadline) else await self._next_piece()
        except Exception as error:
            return error

    async def close(self) -> None:
        """Close the model's stream, so that it stops generating."""

    async def _next_piece(self) -> object:
        return await try_once(self._model, self._request, self._waiter)


class _AsyncConnection(Connection):
    _pieces: Any = None

    async def close(self) -> None:
        with suppress(Exception):
            await self._pieces.aclose()

    async def _next_piece(self) -> object:
        if self._pieces is None:
            self._pieces = self._model.stream_async(self._request)
        if self._deadline is None:
            return await anext(self._pieces, None)
        import asyncio

        async with asyncio.timeout(time_left(self._deadline)):
            return await anext(self._pieces, None)


class _SyncConnection(Connection):
    """Reads a model's sync `stream`.

    It reads on a thread if the caller is async, or if there is a timeout that a stalled read could
    overrun.
    """

    def __init__(self, model: Any, request: Request, waiter: Waiter) -> None:
        super().__init__(model, request, waiter)
        self._pieces = self._generate()
        self._thread = None if waiter.may_block and self._deadline is None else SerialThread()
        self._is_reading = False

    async def close(self) -> None:
        if self._thread is None:
            with suppress(Exception):
                self._pieces.close()
            return
        closed = self._thread.submit(self._pieces.close, last=True)
        # Do not wait for a stalled read. Its thread closes the stream once the read returns.
        if not self._is_reading:
            await self._waiter.wait(closed, deadline_after(_CLOSING_SECONDS))

    async def _next_piece(self) -> object:
        if self._thread is None:
            return next(self._pieces, None)
        piece, self._is_reading = self._thread.submit(partial(next, self._pieces, None)), True
        self._is_reading = not await self._waiter.wait(piece, self._deadline)
        return TimeoutError() if self._is_reading else piece.result()

    def _generate(self) -> Generator[object, None, None]:
        yield from self._model.stream(self._request)
