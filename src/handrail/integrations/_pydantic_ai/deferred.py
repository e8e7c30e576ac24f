"""Hands each deferred call's result to the gate, before the framework shows or changes it.

A result comes in `deferred_tool_results`, from a handler in the run, or as a part of the history.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolReturn,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import RetryPromptPart, ToolReturnPart

from handrail._core.errors import ToolError
from handrail._tools.gate import Gate
from handrail._tools.host import Origin
from handrail.integrations._pydantic_ai.calls import after_latest_reply, latest_reply, origin_of
from handrail.integrations._pydantic_ai.outputs import as_returned, output_of

_FAILURES = (ModelRetry, ToolFailed, RetryPromptPart)
_RESULTS = (ToolReturn, *_FAILURES)


async def take_results(gate: Gate, ctx: RunContext[Any], results: dict[str, Any]) -> None:
    """Settle the calls that a run is resumed with, and amend their results in place."""
    reply = latest_reply(ctx.messages)
    names = {call.tool_call_id: call.tool_name for call in reply.tool_calls} if reply else {}
    for id, name in names.items():
        if isinstance(results.get(id), _RESULTS):
            results[id] = await _take(gate, name, origin_of(ctx, id, ctx.messages), results[id])


def watch_handlers(gate: Gate, ctx: RunContext[Any], name: str, origin: Origin) -> None:
    """Settle a call that has just been deferred, if a capability answers it within the run."""
    manager: Any = ctx.tool_manager
    if manager is None:
        return
    if not isinstance(manager.resolve_deferred_tool_calls, _Resolver):
        manager.resolve_deferred_tool_calls = _Resolver(manager.resolve_deferred_tool_calls)
    manager.resolve_deferred_tool_calls.takers[origin.call_id] = partial(_take, gate, name, origin)


@dataclass
class _Resolver:
    """Stands in for the method with which one step asks the handlers, since no hook follows it."""

    resolve: Callable[[DeferredToolRequests], Awaitable[DeferredToolResults | None]]
    takers: dict[str | None, Callable[[Any], Awaitable[Any]]] = field(default_factory=dict)

    async def __call__(self, requests: DeferredToolRequests) -> DeferredToolResults | None:
        if results := await self.resolve(requests):
            for id, given in results.calls.items():
                if take := self.takers.pop(id, None):
                    results.calls[id] = await take(given)
        return results


async def take_history(gate: Gate, ctx: RunContext[Any]) -> None:
    """Settle the calls that the end of a run's history answers, and amend the run's copy of it."""
    for at in after_latest_reply(ctx.messages):
        message: Any = ctx.messages[at]
        parts = [await _take_part(gate, ctx, part) for part in message.parts]
        if any(new is not old for new, old in zip(parts, message.parts, strict=True)):
            ctx.messages[at] = replace(message, parts=parts)


async def _take_part(gate: Gate, ctx: RunContext[Any], part: Any) -> Any:
    outcome = getattr(part, "outcome", "failed")
    is_answer = isinstance(part, ToolReturnPart | RetryPromptPart) and part.tool_name
    if not is_answer or outcome in ("denied", "interrupted"):
        return part
    given = part.content if outcome == "success" else ToolFailed(str(part.content))
    origin = origin_of(ctx, part.tool_call_id, ctx.messages)
    shown = await _take(gate, part.tool_name, origin, given, is_new=False)
    if shown is given:
        return part
    if isinstance(shown, ToolFailed):
        return ToolReturnPart(part.tool_name, shown.message, part.tool_call_id, outcome="failed")
    if outcome == "success":
        return replace(part, content=shown)
    return ToolReturnPart(part.tool_name, shown, part.tool_call_id)


async def _take(gate: Gate, name: str, origin: Origin, given: Any, is_new: bool = True) -> Any:
    """Settle a call, and return what the framework is to be given in place of its result."""
    value, error = None, None
    if isinstance(given, _FAILURES):
        error = ToolError(
            str(given.content) if isinstance(given, RetryPromptPart) else given.message
        )
    else:
        # The framework wraps a plain value in a `ToolReturn`, so the annotation applies to both.
        value = as_returned(given)._replace(is_special=False)
    outcome = await gate.settle_deferred_async(name, origin, value, error=error, recheck=is_new)
    if outcome is None:
        return given
    result = outcome.result
    if error and result.exception is error:
        text = outcome.amended(error.message)
        kind = ToolFailed if isinstance(given, ToolFailed) else ModelRetry
        return given if text == error.message else kind(text)
    if not result.success:
        return ToolFailed(outcome.text or "")
    shown = outcome.text if result.meta.replayed else output_of(outcome)
    return ToolReturn(shown) if is_new and not isinstance(shown, ToolReturn) else shown
