"""A toolbox for people who call a provider's SDK in a loop of their own."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal

from pydantic import BaseModel

from handrail._core.errors import DefinitionError
from handrail._core.messages import Call, Reply, answer_to
from handrail._core.results import Result
from handrail._dialects.request import Offer
from handrail._runtime.waiting import ASYNC, BLOCKING, run_blocking
from handrail._tools import Caller, CallRequest, Toolbox, dispatcher_of
from handrail.models._wire.base import OUR_ID, Json, Wire
from handrail.models._wire.providers import wire_of

Provider = Literal["openai", "openai-chat", "anthropic", "gemini"]

_IDS = ("id", "responseId")
_TIMES = ("created", "created_at")


class Answers(list[Any]):
    """The messages to send next, in the provider's shape. `results` has each call's result."""

    results: tuple[Result[Any], ...] = ()


def tool_definitions(
    box: Toolbox, provider: Provider, *, caller: Caller | None = None, strict: bool = True
) -> list[Any]:
    """The tools that `caller` may use, as the `tools` of that provider's request."""
    wire = wire_of(provider)
    return wire.tools(_offer(box, wire, caller, strict))


def answer_calls(
    box: Toolbox,
    provider: Provider,
    response: object,
    *,
    caller: Caller | None = None,
    deps: Any = None,
    strict: bool = True,
) -> Answers:
    """Make the calls of a response, in order, and give the messages that answer them.

    `response` is the SDK's object, or its JSON as a dict or as text. `caller` and `strict` must be
    those that `tool_definitions` was given. There are no messages if there were no calls. A
    response that reports an error raises `ModelError`, and nothing runs.
    """
    turn = _Turn(box, provider, response, caller, deps, strict)
    return turn.answers(
        [run_blocking(dispatcher_of(box).dispatch(order, BLOCKING)) for order in turn.orders]
    )


async def answer_calls_async(
    box: Toolbox,
    provider: Provider,
    response: object,
    *,
    caller: Caller | None = None,
    deps: Any = None,
    strict: bool = True,
) -> Answers:
    """`answer_calls`, for async code."""
    turn = _Turn(box, provider, response, caller, deps, strict)
    return turn.answers([await dispatcher_of(box).dispatch(order, ASYNC) for order in turn.orders])


class _Turn:
    """One response: the calls to make of the toolbox, and how their results are told."""

    def __init__(
        self,
        box: Toolbox,
        provider: str,
        response: object,
        caller: Caller | None,
        deps: Any,
        strict: bool,
    ) -> None:
        self._wire = wire_of(provider)
        offer = _offer(box, self._wire, caller, strict)
        body, self._reply = _read(self._wire, response)
        self.orders = [
            CallRequest(
                call.name,
                # Arguments that were cut off can look whole, so they are given as plainly open.
                call.arguments if self._reply.finish == "stop" else "{",
                caller,
                deps=deps,
                call_id=call.id,
                derived_key=_key(body, place, call),
            )
            for place, call in enumerate(offer.restore(self._reply).calls)
        ]

    def answers(self, results: Sequence[Result[Any]]) -> Answers:
        answers, calls = Answers(), self._reply.calls
        if calls:
            told = list(map(answer_to, calls, results))
            answers += self._wire.answers(told, {call.id: call.name for call in calls})
            answers.results = tuple(results)
        return answers


def _offer(box: Toolbox, wire: Wire, caller: Caller | None, strict: bool) -> Offer:
    if not isinstance(box, Toolbox):
        raise DefinitionError(f"expected a Toolbox, not {type(box).__name__}")
    return Offer(wire.dialect, None, box.describe(caller=caller), strict)


def _read(wire: Wire, response: Any) -> tuple[Json, Reply]:
    if isinstance(response, BaseModel):
        response = response.model_dump(by_alias=True, exclude_none=True, warnings=False)
    try:
        if isinstance(response, Mapping):
            body = dict(response)
        else:
            response = response.decode() if isinstance(response, bytes) else response
            body = json.loads(response)
        if any("finish_reason" in candidate for candidate in body.get("candidates") or ()):
            raise DefinitionError("dump Gemini's response with by_alias=True, or pass it as it is")
        return body, wire.read(response) if isinstance(response, str) else wire.reply(body)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise DefinitionError(f"this is not a whole response of the {wire.api} API") from error


def _key(body: Json, place: int, call: Call) -> str | None:
    """The same whenever this response is answered. Some servers repeat any one of these parts."""
    ids = [body.get(name) for name in _IDS]
    if not any(ids):
        return None
    times = [int(time) for name in _TIMES if isinstance(time := body.get(name), int | float)]
    call_id = None if call.id.startswith(OUR_ID) else call.id
    return sha256(json.dumps([ids, times, place, call_id]).encode()).hexdigest()[:32]
