"""`ask` and `ask_async`: the short loops that put a conversation to a model."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from pydantic_core import to_json

from handrail._ask.conversation import Prompt, converse
from handrail._contract.contract import Contract, as_contract
from handrail._errors import DefinitionError
from handrail._protocols import Model, Reply, Request
from handrail._results import Result

T = TypeVar("T")
AnyModel = Model | Callable[[str], Any]


@overload
def ask(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    repair: bool = ...,
) -> Result[T]: ...
@overload
def ask(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    repair: bool = ...,
) -> Result[Any]: ...
def ask(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
    repair: bool = True,
) -> Result[Any]:
    """Take the model's first valid reply, re-asking with the faults for `attempts` in all."""
    complete = _completer(model)
    conversation = converse(_name_of(model), prompt, as_contract(spec), attempts, timeout, repair)
    try:
        request = next(conversation)
        while True:
            request = conversation.send(_attempt(complete, request))
    except StopIteration as done:
        result: Result[Any] = done.value
        return result


@overload
async def ask_async(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    repair: bool = ...,
) -> Result[T]: ...
@overload
async def ask_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    repair: bool = ...,
) -> Result[Any]: ...
async def ask_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
    repair: bool = True,
) -> Result[Any]:
    """`ask`, for async code. A model with no async method runs on a thread."""
    complete = getattr(model, "complete_async", None) or _completer(model)
    conversation = converse(_name_of(model), prompt, as_contract(spec), attempts, timeout, repair)
    try:
        request = next(conversation)
        while True:
            request = conversation.send(await _attempt_async(complete, request))
    except StopIteration as done:
        result: Result[Any] = done.value
        return result


def _attempt(complete: Callable[[Request], Any], request: Request) -> Reply | Exception:
    try:
        reply = complete(request)
    except Exception as error:
        return error
    if inspect.iscoroutine(reply):
        reply.close()
        raise DefinitionError("an async model needs ask_async")
    return _as_reply(reply)


async def _attempt_async(complete: Callable[[Request], Any], request: Request) -> Reply | Exception:
    import asyncio

    try:
        async with asyncio.timeout(request.timeout):
            if inspect.iscoroutinefunction(complete):
                return _as_reply(await complete(request))
            reply = await asyncio.to_thread(complete, request)
            return _as_reply(await reply if inspect.isawaitable(reply) else reply)
    except Exception as error:
        return error


def _as_reply(reply: object) -> Reply | Exception:
    if isinstance(reply, str):
        return Reply(reply)
    if isinstance(reply, Reply):
        return reply
    return TypeError(f"a model must return a str or a Reply, not {type(reply).__name__}")


def _completer(model: object) -> Callable[[Request], Any]:
    if complete := getattr(model, "complete", None):
        return complete  # type: ignore[no-any-return]
    if callable(model):
        return lambda request: model(_as_text(request))
    raise DefinitionError("a model has a `complete` method, or is a function from str to str")


def _as_text(request: Request) -> str:
    """A whole request as the one string that a plain function takes."""
    first, *rest = request.messages
    opening = f"{first.content}\n\nAnswer with JSON that fits: {to_json(request.schema).decode()}"
    return "\n\n".join([opening, *(f"{message.role}: {message.content}" for message in rest)])


def _name_of(model: object) -> str:
    return str(getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__))
