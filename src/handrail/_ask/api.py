"""The public functions `ask` and `ask_async`."""

from __future__ import annotations

from typing import Any, TypeVar, overload

from handrail._ask.exchange import Exchange
from handrail._ask.model_client import AnyModel
from handrail._ask.prompts import Prompt
from handrail._contract.contract import Contract, bind
from handrail._core.results import Result
from handrail._runtime.waiting import ASYNC, BLOCKING, run_blocking

T = TypeVar("T")


@overload
def ask(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    repair: bool = ...,
    source: str | None = ...,
    context: Any = ...,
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
    source: str | None = ...,
    context: Any = ...,
) -> Result[Any]: ...
def ask(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
    repair: bool = True,
    source: str | None = None,
    context: Any = None,
) -> Result[Any]:
    """Ask a model for a reply that meets `spec`. A bad reply is sent back with its faults.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a function from `str` to `str`. With a
            list of these, each takes over when the one before it cannot be reached.
        prompt: A string, or a list of messages and of the parts of a user's message: strings,
            paths and `Attachment`s.
        spec: What the reply must be: a Python type, a shorthand dict, a JSON Schema or a
            `Contract`.
        attempts: The most replies to ask for. A retry after a network error does not count.
        timeout: Seconds allowed for all attempts together, or `None` for no limit.
        repair: Whether to read a reply that is not plain JSON, such as one in a code fence.
        source: The text that the spec's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        A `Success` with the first valid reply, or a `Failure` with the last attempt's faults or
        the reason that no reply came. Its `transcript` holds the messages.

    Raises:
        DefinitionError: An argument is invalid.

    Example:
        result = handrail.ask("openai:NAME", "Mara is 34.", {"name": "str", "age": "int"})
        print(result.data if result else result.error.message)
    """
    return run_blocking(
        Exchange(model, prompt, bind(spec, source, context), attempts, timeout, repair).run(
            BLOCKING
        )
    )


@overload
async def ask_async(
    model: AnyModel,
    prompt: Prompt,
    spec: type[T] | Contract[T],
    *,
    attempts: int = ...,
    timeout: float | None = ...,
    repair: bool = ...,
    source: str | None = ...,
    context: Any = ...,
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
    source: str | None = ...,
    context: Any = ...,
) -> Result[Any]: ...
async def ask_async(
    model: AnyModel,
    prompt: Prompt,
    spec: object,
    *,
    attempts: int = 3,
    timeout: float | None = None,
    repair: bool = True,
    source: str | None = None,
    context: Any = None,
) -> Result[Any]:
    """Do what `ask` does, in async code. A model with no async method runs on a thread.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a function from `str` to `str`. With a
            list of these, each takes over when the one before it cannot be reached.
        prompt: A string, or a list of messages and of the parts of a user's message: strings,
            paths and `Attachment`s.
        spec: What the reply must be: a Python type, a shorthand dict, a JSON Schema or a
            `Contract`.
        attempts: The most replies to ask for. A retry after a network error does not count.
        timeout: Seconds allowed for all attempts together, or `None` for no limit.
        repair: Whether to read a reply that is not plain JSON, such as one in a code fence.
        source: The text that the spec's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        The result, as `ask` gives it.

    Raises:
        DefinitionError: An argument is invalid.
    """
    return await Exchange(
        model, prompt, bind(spec, source, context), attempts, timeout, repair
    ).run(ASYNC)
