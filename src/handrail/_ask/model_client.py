"""The one way that a request reaches a model: with retries, fallbacks and a deadline.

`Gateway.tries` decides, without I/O. `put` and `put_async` perform it, and so does streaming.
"""

from __future__ import annotations

import inspect
import random
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, TypeAlias

from handrail._ask.resolving import name_of, resolve
from handrail._ask.spans import chat_span
from handrail._core.errors import DefinitionError, Executed
from handrail._core.messages import ONE_REQUEST, Model, ModelError, Reply, Request
from handrail._core.results import Failure, Usage, failed
from handrail._runtime.threads import SerialThread

MAX_RETRIES = 2
_FIRST_PAUSE = 0.5
_LONGEST_BACKOFF = 8.0
_LONGEST_PAUSE = 60.0  # Where there is no timeout to bound a server's Retry-After.


@dataclass(frozen=True, slots=True)
class Unanswered:
    """No model replied. `error` is the last thing that went wrong."""

    error: Exception
    usage: Usage

    def failure(self, started: float, executed: Executed = "no") -> Failure:
        error = self.error
        fail = partial(failed, started=started, executed=executed, exception=error)
        if isinstance(error, TimeoutError):
            return fail("timeout", "The model did not answer in time.", retryable=True)
        if isinstance(error, ModelError):
            return fail("model_error", f"The model call failed: {error}", retryable=error.retryable)
        return fail("model_error", "The model call failed.")


Answer: TypeAlias = Reply | Unanswered
# Yields seconds to wait, or a model and its request; is then sent what that returned or raised.
Tries: TypeAlias = Generator[float | tuple[Model, Request], Any, Answer]


class Gateway:
    """Serves one operation. Once it has fallen back to a model, it stays with that model."""

    def __init__(self, model: object) -> None:
        self._models = resolve(model)

    @property
    def name(self) -> str:
        return name_of(self._models[0])

    def tries(self, request: Request) -> Tries:
        """The answer's `usage` counts every try. `request.timeout` covers them all."""
        deadline = None if request.timeout is None else perf_counter() + request.timeout
        spent, retries = Usage(), 0
        while True:
            if deadline is not None:
                if (left := deadline - perf_counter()) <= 0:
                    return Unanswered(TimeoutError("the time ran out"), spent)
                request = replace(request, timeout=left)
            model = self._models[0]
            with chat_span(model, request) as note:
                outcome = understood((yield model, request))
                note(outcome)
            if isinstance(outcome, Reply):
                return replace(outcome, usage=spent + outcome.usage) if spent.requests else outcome
            spent += outcome.usage if isinstance(outcome, ModelError) else ONE_REQUEST
            room = _LONGEST_PAUSE if deadline is None else deadline - perf_counter()
            if deadline is not None and room <= 0:  # An SDK has its own words for a timeout.
                return Unanswered(TimeoutError("the time ran out"), spent)
            pause = _pause(outcome, retries, getattr(model, "max_retries", MAX_RETRIES))
            if pause is not None and pause <= room:
                retries += 1
                yield pause
            elif len(self._models) > 1:
                self._models, retries = self._models[1:], 0
            else:
                return Unanswered(outcome, spent)

    def put(self, request: Request) -> Answer:
        outcome = None
        with closing(self.tries(request)) as tries:
            while True:
                try:
                    step = tries.send(outcome)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
                if not isinstance(step, tuple):
                    time.sleep(step)
                    continue
                try:
                    outcome = complete(*step)
                except Exception as error:
                    outcome = error

    async def put_async(self, request: Request) -> Answer:
        import asyncio

        outcome = None
        with closing(self.tries(request)) as tries:
            while True:
                try:
                    step = tries.send(outcome)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
                if not isinstance(step, tuple):
                    await asyncio.sleep(step)
                    continue
                try:
                    outcome = await complete_async(*step)
                except Exception as error:
                    outcome = error


def complete(model: Model, request: Request) -> Any:
    """One try. With a timeout it runs on a thread, which is left behind if it overruns."""
    if not hasattr(model, "complete"):
        raise DefinitionError("an async model needs the _async form of this function")
    job = partial(model.complete, request)
    reply = (
        job()
        if request.timeout is None
        else SerialThread().submit(job, last=True).result(request.timeout)
    )
    if inspect.iscoroutine(reply):
        reply.close()
        raise DefinitionError("an async model needs the _async form of this function")
    return reply


async def complete_async(model: Model, request: Request) -> Any:
    """One try. A model with no async method runs on a thread."""
    import asyncio

    async with asyncio.timeout(request.timeout):
        if method := getattr(model, "complete_async", None):
            return await method(request)
        job = partial(model.complete, request)
        reply = await asyncio.wrap_future(SerialThread().submit(job, last=True))
        return await reply if inspect.isawaitable(reply) else reply


def understood(outcome: object) -> Reply | Exception:
    if isinstance(outcome, DefinitionError):
        raise outcome
    if isinstance(outcome, str):
        return Reply(outcome)
    if isinstance(outcome, Reply | Exception):
        return outcome
    return ModelError(f"a model must return a str or a Reply, not {type(outcome).__name__}")


def _pause(error: Exception, retries: int, max_retries: int) -> float | None:
    """How long to wait before the same model is tried again, if it should be."""
    if not (isinstance(error, ModelError) and error.retryable and retries < max_retries):
        return None
    if error.retry_after is not None:
        return max(0.0, error.retry_after)
    return min(_FIRST_PAUSE * 2.0**retries, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
