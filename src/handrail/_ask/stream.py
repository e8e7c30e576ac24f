"""The public functions `stream` and `stream_async`, which are `ask` with events."""

from __future__ import annotations

from contextlib import aclosing
from typing import Any, TypeVar, overload

from handrail._ask.exchange import Exchange
from handrail._ask.feedback import invalid_reply
from handrail._ask.iterators import AsyncEvents, Events
from handrail._ask.model_client import AnyModel
from handrail._ask.prompts import Prompt
from handrail._ask.reply_stream import ReplyStream, Steps
from handrail._contract.contract import Contract, bind
from handrail._core.messages import Reply
from handrail._core.results import Result
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter
from handrail._streaming.events import Event

T = TypeVar("T")


class _Source:
    def __init__(self, exchange: Exchange, waiter: Waiter) -> None:
        self._exchange = exchange
        self._replies = ReplyStream(exchange.client, exchange.contract, waiter)
        self._steps = _ask(exchange, self._replies, waiter)

    @property
    def result(self) -> Result[Any] | None:
        return self._exchange.result

    async def read(self) -> list[Event]:
        async for events in self._steps:
            if events:
                return events
        self._exchange.cancel()  # If an earlier read was cancelled, the exchange has no result yet.
        return []

    async def close(self) -> None:
        try:
            await self._steps.aclose()
        finally:
            self._exchange.cancel()

    def snapshot(self) -> Any:
        return self._replies.snapshot()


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


class Stream(Events[Event, T]):
    """What `stream` returns. Iterate over it inside a `with` block to get its events."""

    def __init__(self, exchange: Exchange, waiter: Waiter) -> None:
        super().__init__(_Source(exchange, waiter))


class AsyncStream(AsyncEvents[Event, T]):
    """What `stream_async` returns. Iterate over it inside an `async with` block."""

    def __init__(self, exchange: Exchange, waiter: Waiter) -> None:
        super().__init__(_Source(exchange, waiter))


@overload
def stream(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    source: str | None = ...,
    context: Any = ...,
) -> Stream[T]: ...
@overload
def stream(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    source: str | None = ...,
    context: Any = ...,
) -> Stream[Any]: ...
def stream(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
    source: str | None = None,
    context: Any = None,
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
        source: The text that the spec's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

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
    return Stream(
        Exchange(model, prompt, bind(spec, source, context), attempts, timeout, repair=True),
        BLOCKING,
    )


@overload
def stream_async(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    source: str | None = ...,
    context: Any = ...,
) -> AsyncStream[T]: ...
@overload
def stream_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    source: str | None = ...,
    context: Any = ...,
) -> AsyncStream[Any]: ...
def stream_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
    source: str | None = None,
    context: Any = None,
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
        source: The text that the spec's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        An `AsyncStream`. Leaving its `async with` block closes the connection to the model.

    Raises:
        DefinitionError: An argument is invalid.
    """
    return AsyncStream(
        Exchange(model, prompt, bind(spec, source, context), attempts, timeout, repair=True), ASYNC
    )
