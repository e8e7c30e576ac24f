"""`stream` and `stream_async`: `ask`, with events while the reply arrives."""

from __future__ import annotations

import time
from typing import Any, Generic, Self, TypeVar, overload

from handrail._ask.connection import AsyncLine, Line
from handrail._ask.exchange import Conversation
from handrail._ask.listening import Act, Listening
from handrail._ask.prompts import Prompt
from handrail._ask.resolving import AnyModel
from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._core.results import Result
from handrail._streaming.events import Event

T = TypeVar("T")


class _Stream:
    def __init__(self, conversation: Conversation) -> None:
        self._listening = Listening(conversation)
        self._entered = False

    def snapshot(self) -> Any:
        """The document so far as plain JSON, or `None` before it. It has not been validated."""
        return self._listening.snapshot()

    def _check_entered(self) -> None:
        if not self._entered:
            raise DefinitionError("read a stream inside a with block, which closes its connection")


class Stream(_Stream, Generic[T]):
    """Iterate it, inside a `with` block, for events."""

    _line: Line | None = None

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._hang_up()
        self._listening.abandon()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._check_entered()
        piece = None
        while True:
            step, piece = self._listening.steps.send(piece), None
            if step is Act.READ:
                try:
                    piece = self._line and self._line.read()
                except Exception as error:
                    piece = error
            elif step is Act.HANG_UP:
                self._hang_up()
            elif isinstance(step, tuple):
                self._line = Line(*step)
            elif isinstance(step, float | int):
                time.sleep(step)
            else:
                return step

    def _hang_up(self) -> None:
        line, self._line = self._line, None
        if line:
            line.close()

    @property
    def result(self) -> Result[T]:
        """The verdict. Inside the block, this first reads whatever is still to come."""
        for _ in self:
            pass
        if self._listening.result is None:
            self._listening.abandon()
        return self._listening.result  # type: ignore[return-value]


class AsyncStream(_Stream, Generic[T]):
    """Iterate it, inside an `async with` block, for events."""

    _line: AsyncLine | None = None

    async def __aenter__(self) -> Self:
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._hang_up()
        finally:
            self._listening.abandon()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        import asyncio

        self._check_entered()
        piece = None
        while True:
            try:
                step, piece = self._listening.steps.send(piece), None
            except StopIteration:
                raise StopAsyncIteration from None
            if step is Act.READ:
                try:
                    piece = self._line and await self._line.read()
                except Exception as error:
                    piece = error
            elif step is Act.HANG_UP:
                await self._hang_up()
            elif isinstance(step, tuple):
                self._line = AsyncLine(*step)
            elif isinstance(step, float | int):
                await asyncio.sleep(step)
            else:
                return step

    async def _hang_up(self) -> None:
        line, self._line = self._line, None
        if line:
            await line.close()

    @property
    def result(self) -> Result[T]:
        """The verdict, once the events or the block have ended."""
        if self._listening.result is None:
            raise DefinitionError("the result is ready only after the last event")
        return self._listening.result


@overload
def stream(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
) -> Stream[T]: ...
@overload
def stream(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = ...,
    timeout: float | None = ...,
) -> Stream[Any]: ...
def stream(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
) -> Stream[Any]:
    """`ask`, with events. A reply that is certain to fail is hung up on, and asked for again."""
    return Stream(Conversation(model, prompt, spec, attempts, timeout, repair=True))


@overload
def stream_async(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
) -> AsyncStream[T]: ...
@overload
def stream_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = ...,
    timeout: float | None = ...,
) -> AsyncStream[Any]: ...
def stream_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
) -> AsyncStream[Any]:
    """`stream`, for async code. A model with no async method is read on a thread."""
    return AsyncStream(Conversation(model, prompt, spec, attempts, timeout, repair=True))
