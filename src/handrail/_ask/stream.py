"""The public functions `stream` and `stream_async`, which are `ask` with events."""

from __future__ import annotations

from collections import deque
from contextlib import aclosing
from typing import Any, Generic, Self, TypeVar, overload

from handrail._ask.exchange import Exchange
from handrail._ask.feedback import invalid_reply
from handrail._ask.model_client import AnyModel
from handrail._ask.prompts import Prompt
from handrail._ask.reply_stream import ReplyStream, Steps
from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._core.messages import Reply
from handrail._core.results import Result
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._streaming.events import Event

T = TypeVar("T")

_EVENTS_PER_TURN = 1024  # Other tasks get a turn this often among the events of one large piece.


class _BaseStream:
    def __init__(self, exchange: Exchange, waiter: Waiter) -> None:
        self._exchange = exchange
        self._replies = ReplyStream(exchange.client, exchange.contract, waiter)
        self._steps = _ask(exchange, self._replies, waiter)
        self._events: deque[Event] = deque()
        self._entered = False

    def snapshot(self) -> Any:
        """Return the unvalidated document so far as plain JSON, or `None` before it begins."""
        return self._replies.snapshot()

    async def _take_step(self) -> None:
        """Read on until there are events to hand out, or the stream has ended."""
        if not self._entered:
            raise DefinitionError("read a stream inside a with block, which closes its connection")
        async for events in self._steps:
            if events:
                self._events += events
                return
        self._exchange.cancel()  # It has no result yet if an earlier read was cancelled.

    async def _close(self) -> None:
        self._events.clear()
        try:
            await self._steps.aclose()
        finally:
            self._exchange.cancel()


async def _ask(exchange: Exchange, replies: ReplyStream, waiter: Waiter) -> Steps:
    """Yield the events of each attempt, until the exchange has a result."""
    while exchange.result is None:
        request = exchange.next_request()
        steps = replies.steps(request, stop_if_invalid=not exchange.on_last_attempt)
        async with aclosing(steps):
            async for events in steps:
                yield events
        reply, verdict = replies.outcome, None
        if replies.faults and isinstance(reply, Reply):
            verdict = invalid_reply(replies.faults, reply.text, exchange.started)
        faults = await exchange.handle_reply(reply, waiter, verdict)
        if exchange.result is None:
            yield [replies.restart(faults)]


class Stream(_BaseStream, Generic[T]):
    """What `stream` returns. Iterate over it inside a `with` block to get its events."""

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *_: object) -> None:
        run_blocking(self._close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if not self._events:
            run_blocking(self._take_step())
        if self._events:
            return self._events.popleft()
        raise StopIteration

    @property
    def result(self) -> Result[T]:
        """The final result. Inside the block, reading it first reads the rest of the stream."""
        for _ in self:
            pass
        return self._exchange.cancel()


class AsyncStream(_BaseStream, Generic[T]):
    """What `stream_async` returns. Iterate over it inside an `async with` block."""

    async def __aenter__(self) -> Self:
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._events:
            await self._take_step()
        elif len(self._events) % _EVENTS_PER_TURN == 0:
            await ASYNC.sleep(0)
        if self._events:
            return self._events.popleft()
        raise StopAsyncIteration

    @property
    def result(self) -> Result[T]:
        """The final result. Reading it before the events or the block have ended is misuse."""
        if self._exchange.result is None:
            raise DefinitionError("the result is ready only after the last event")
        return self._exchange.result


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
    """Do what `ask` does, and give events while the reply arrives.

    A reply that is certain to fail is not read to its end, unless it is the last attempt. A
    `Restart` event voids the events before it.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a function from `str` to `str`. With a
            list of these, each takes over when the one before it cannot be reached.
        prompt: A string, or a list of messages and of the parts of a user's message: strings,
            paths and `Attachment`s.
        spec: What the reply must be: a Python type, a shorthand dict, a JSON Schema or a
            `Contract`.
        attempts: The most replies to ask for. A retry after a network error does not count.
        timeout: Seconds allowed for all attempts together, or `None` for no limit.

    Returns:
        A `Stream`. Leaving its `with` block closes the connection to the model.

    Raises:
        DefinitionError: An argument is invalid.

    Example:
        with handrail.stream("openai:NAME", "List three birds.", list[str]) as events:
            for event in events:
                print(event)
        print(events.result.data)
    """
    return Stream(Exchange(model, prompt, spec, attempts, timeout, repair=True), BLOCKING)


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
    """Do what `stream` does, in async code. A model with no async method is read on a thread.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a function from `str` to `str`. With a
            list of these, each takes over when the one before it cannot be reached.
        prompt: A string, or a list of messages and of the parts of a user's message: strings,
            paths and `Attachment`s.
        spec: What the reply must be: a Python type, a shorthand dict, a JSON Schema or a
            `Contract`.
        attempts: The most replies to ask for. A retry after a network error does not count.
        timeout: Seconds allowed for all attempts together, or `None` for no limit.

    Returns:
        An `AsyncStream`. Leaving its `async with` block closes the connection to the model.

    Raises:
        DefinitionError: An argument is invalid.
    """
    return AsyncStream(Exchange(model, prompt, spec, attempts, timeout, repair=True), ASYNC)
