"""`ask` and `ask_async`: the short loops that put a conversation to a model."""

from __future__ import annotations

from typing import Any, TypeVar, overload

from handrail._ask.exchange import Conversation
from handrail._ask.prompts import Prompt
from handrail._ask.resolving import AnyModel
from handrail._contract.contract import Contract
from handrail._core.results import Result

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
    with Conversation(model, prompt, spec, attempts, timeout, repair) as conversation:
        while True:
            answer = conversation.gateway.put(conversation.request())
            result, final = conversation.hear(answer)
            if final:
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
    with Conversation(model, prompt, spec, attempts, timeout, repair) as conversation:
        while True:
            answer = await conversation.gateway.put_async(conversation.request())
            result, final = conversation.hear(answer)
            if final:
                return result
