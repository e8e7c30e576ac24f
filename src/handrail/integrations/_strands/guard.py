"""The guard: a plugin that stands in for each tool as it is called."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from typing import Any

import strands
from strands.hooks import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeToolsEvent,
)
from strands.interrupt import InterruptException
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelStage,
    ToolResultEvent,
    TypedEvent,
)
from strands.plugins import Plugin
from strands.tools.decorator import DecoratedFunctionTool
from strands.types.session import decode_bytes_values, encode_bytes_values

from handrail import (
    CallOutcome,
    DefinitionError,
    ExternalTool,
    Gate,
    Returned,
    ToolError,
    ToolPaused,
)
from handrail.integrations._stops import ASK_THE_GATE
from handrail.integrations._strands.calls import Thread, texts_of
from handrail.integrations._written import exact_for

_NAME = "handrail"


class StrandsPlugin(Plugin):  # type: ignore[misc]
    name = _NAME

    def __init__(self, gate: Gate) -> None:
        super().__init__()
        _check_private_names()
        self.gate = gate

    def init_agent(self, agent: strands.Agent) -> None:
        thread = Thread(agent)
        agent.add_middleware(InvokeModelStage, thread.read_stream)
        agent.add_middleware(ExecuteToolStage, partial(self._intercept, thread))
        agent.hooks.add_callback(BeforeInvocationEvent, partial(self._note_prompt, thread))
        agent.hooks.add_callback(AfterModelCallEvent, thread.mark_reply)
        agent.hooks.add_callback(BeforeToolsEvent, self._check_names)
        agent.hooks.add_callback(AfterToolCallEvent, _raise_mistake)

    async def _note_prompt(self, thread: Thread, event: Any) -> None:
        texts, origin = thread.begin(event)
        for text in texts:
            await self.gate.add_user_text_async(text, origin)

    def _check_names(self, event: Any) -> None:
        registry = event.agent.tool_registry
        tools = registry.registry | registry.dynamic_tools
        self.gate.check_tools(map(_describe, tools.values()), may_grow=True)

    async def _intercept(self, thread: Thread, context: Any, next_fn: Any) -> AsyncIterator[Any]:
        """Stand in for the tool, so that no other middleware can change checked arguments."""
        if context.tool and context.tool.tool_type != "structured_output":
            guarded = copy(context.tool)
            guarded.stream = partial(_stream, partial(self._call, thread, context))
            context = context.replace(tool=guarded)
        async with aclosing(next_fn(context)) as events:
            async for event in events:
                yield event

    async def _call(
        self, thread: Thread, context: Any, emit: Any, use: Any, state: Any, **named: Any
    ) -> Any:
        tool, latest = context.tool, _Attempt()

        model = tool._metadata.input_model if isinstance(tool, DecoratedFunctionTool) else None

        async def run(args: dict[str, Any]) -> Returned:
            nonlocal latest
            latest = attempt = _Attempt()
            stream = attempt.watch(tool).stream(use | {"input": args}, state, **named)
            return await attempt.follow(stream, emit, is_served=hasattr(tool, "mcp_tool"))

        said = context.interrupt(_NAME, response=ASK_THE_GATE).response
        args, origin = thread.read_call(use, context)
        decode = partial(exact_for, model) if model else json.loads
        validate = model and (lambda text: model(**decode(text)))
        answer = said if isinstance(said, bool) else None
        outcome = await self.gate.call_async(
            _describe(tool), args, run, origin, validate=validate, answer=answer, decode=decode
        )
        result, error = outcome.result, outcome.result.exception
        if isinstance(error, ToolPaused) and error.__cause__:
            raise error.__cause__
        has_run = result.success and isinstance(result.data, Returned)
        if isinstance(error, ToolPaused) or (has_run and outcome.text is None):
            return latest.event
        if outcome.must_pause:
            # An answer that is left in place would answer the new question too.
            context._interrupt_state.interrupts.pop(context._interrupt_id(_NAME), None)
            reason = {"request": outcome.request, "tool": use["name"], "message": outcome.text}
            context.interrupt(_NAME, reason=reason)
        content = {"status": "error", "content": [{"text": outcome.text}]}
        if result.success:
            content = _success(outcome)
        content |= {"toolUseId": use["toolUseId"]}
        return ToolResultEvent(content, exception=error if isinstance(error, Exception) else None)


def resume(paused: Any) -> tuple[list[Any], list[str | None]]:
    """Return the prompt that resumes a run, and the ids of the requests that it waits for."""
    ours = [each for each in getattr(paused, "interrupts", None) or () if each.name == _NAME]
    if not ours:
        raise DefinitionError("the guard has not paused this run")
    answers = [{"interruptId": interrupt.id, "response": ASK_THE_GATE} for interrupt in ours]
    requests = [interrupt.reason["request"] for interrupt in ours]
    return [{"interruptResponse": answer} for answer in answers], requests


class _Attempt:
    """One run of a tool. `event` is its result or interrupt."""

    event: Any = None
    _value: Any = None
    _has_value = False

    def watch(self, tool: Any) -> Any:
        """Return a tool that notes its function's result, which Strands passes on only as text."""
        if not isinstance(tool, DecoratedFunctionTool):
            return tool

        def wrap_result(id: str, result: Any, **named: Any) -> Any:
            # Strands adds the call's id to a dict that has the form of its own results.
            self._value, self._has_value = dict(result) if type(result) is dict else result, True
            return tool._wrap_tool_result(id, result, **named)

        watched = copy(tool)
        watched._wrap_tool_result = wrap_result
        return watched

    async def follow(self, stream: Any, emit: Callable[[Any], object], is_served: bool) -> Returned:
        """Emit the tool's events. Return its value, or raise what tells the gate how it ended."""
        try:
            async with aclosing(stream):
                async for event in stream:
                    self.event = event
                    if isinstance(event, ToolResultEvent):
                        break
                    if isinstance(event, TypedEvent) and "tool_interrupt_event" in event:
                        raise ToolPaused
                    emit(event)
                else:  # The last thing that a tool of the program's own class yields is its result.
                    self.event = ToolResultEvent(self.event)
        except InterruptException as pause:
            raise ToolPaused from pause
        if self.event.exception:
            raise self.event.exception
        result = self.event.tool_result
        text = "\n".join(texts := texts_of(result))
        if result["status"] == "error":
            # An MCP tool's own failure has "isError". Any other is a lost connection or a timeout.
            is_lost = result.get("cancelled") or (is_served and not result.get("isError"))
            text = text or _as_text(result["content"])
            raise ToolError(text, executed="unknown" if is_lost else None)
        value, is_text = self._value, len(texts) == len(result["content"])
        if not self._has_value:
            value = result.get("structuredContent") or (text if is_text else result["content"])
        return Returned(
            result, value, extra=None if is_text else partial(encode_bytes_values, result)
        )


async def _stream(call: Any, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
    """Make a call in a task, and yield what it emits meanwhile, and then what it returns."""
    loop, events = asyncio.get_running_loop(), asyncio.Queue[Any]()

    def emit(event: Any) -> None:
        with suppress(RuntimeError):  # A tool that has timed out may outlast the run's loop.
            loop.call_soon_threadsafe(events.put_nowait, event)

    task = loop.create_task(call(emit, *arguments, **named))
    task.add_done_callback(events.put_nowait)
    try:
        while (event := await events.get()) is not task:
            yield event
    finally:
        if task.cancel():
            await asyncio.wait([task])
    yield task.result()


def _describe(tool: Any) -> ExternalTool:
    spec, served = tool.tool_spec, getattr(tool, "mcp_tool", None)
    listed = served.model_dump(by_alias=True) if served else {}
    return ExternalTool(
        tool.tool_name,
        spec["inputSchema"].get("json", spec["inputSchema"]),
        spec["description"],
        tool._tool_func if isinstance(tool, DecoratedFunctionTool) else None,
        listed.get("annotations"),
        output_schema=listed.get("outputSchema"),
    )


def _success(outcome: CallOutcome) -> dict[str, Any]:
    """Return the tool's result for a replay, or with the outcome's text. Images stay."""
    own, value = map(decode_bytes_values, outcome.returned[:2])
    if own and any(block.keys().isdisjoint(("text", "json")) for block in own["content"]):
        blocks = outcome.amended(own["content"])
        return own | {"content": [{k: b[k] for k in b.keys() - {"type"}} for b in blocks]}  # type: ignore[no-any-return]
    return {"status": "success", "content": [{"text": outcome.text or _as_text(value)}]}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _raise_mistake(event: Any) -> None:
    """End the run on a mistake in the program, which Strands would show only to the model."""
    if isinstance(event.exception, DefinitionError):
        raise event.exception


def _check_private_names() -> None:
    tool = strands.tool(_as_text)
    needed = [(tool, "_tool_func"), (tool, "_wrap_tool_result"), (tool, "_metadata")]
    for holder, name in [*needed, (ExecuteToolContext, "_interrupt_id")]:
        if not hasattr(holder, name):
            raise DefinitionError(f"this version of Strands lacks {name}, which the guard needs")
