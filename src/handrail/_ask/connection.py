"""An open line to a streaming model, from which pieces are read until a deadline."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

from handrail._ask.model_client import complete, complete_async, understood
from handrail._core.messages import Model, Request
from handrail._runtime.threads import SerialThread

_TIME_TO_CLOSE = 5.0


class Line:
    """With a timeout, the model is read on a thread, so that a stall cannot outlast it."""

    def __init__(self, model: Model, request: Request) -> None:
        self._deadline = None if request.timeout is None else perf_counter() + request.timeout
        self._pieces = _pieces(model, request)
        self._worker = None if request.timeout is None else SerialThread()
        self._reading = False

    def read(self) -> Any:
        if self._worker is None or self._deadline is None:
            return next(self._pieces, None)
        if (left := self._deadline - perf_counter()) <= 0:
            raise TimeoutError
        self._reading = True
        piece = self._worker.submit(partial(next, self._pieces, None)).result(left)
        self._reading = False
        return piece

    def close(self) -> None:
        with suppress(Exception):
            if self._worker is None:
                self._pieces.close()
            else:  # A read that is stuck is not waited for: the line closes when it returns.
                closed = self._worker.submit(self._pieces.close, last=True)
                closed.result(0 if self._reading else _TIME_TO_CLOSE)


class AsyncLine:
    def __init__(self, model: Model, request: Request) -> None:
        self._deadline = None if request.timeout is None else perf_counter() + request.timeout
        self._pieces = _pieces_async(model, request)

    async def read(self) -> Any:
        import asyncio

        if self._deadline is None:
            return await anext(self._pieces, None)
        if (left := self._deadline - perf_counter()) <= 0:
            raise TimeoutError
        async with asyncio.timeout(left):
            return await anext(self._pieces, None)

    async def close(self) -> None:
        with suppress(Exception):
            await self._pieces.aclose()


def _pieces(model: Model, request: Request) -> Generator[Any, None, None]:
    if method := getattr(model, "stream", None):
        yield from method(request)
    else:
        yield understood(complete(model, request))


async def _pieces_async(model: Model, request: Request) -> AsyncGenerator[Any, None]:
    import asyncio

    if method := getattr(model, "stream_async", None):
        pieces = method(request)
        try:
            async for piece in pieces:
                yield piece
        finally:
            await pieces.aclose()
    elif getattr(model, "stream", None):
        worker, blocking, reading = SerialThread(), _pieces(model, request), False
        try:
            while True:
                reading = True
                piece = await asyncio.wrap_future(worker.submit(partial(next, blocking, None)))
                reading = False
                yield piece
        finally:
            closed = worker.submit(blocking.close, last=True)
            if not reading:
                await asyncio.wrap_future(closed)
    else:
        yield understood(await complete_async(model, request))
