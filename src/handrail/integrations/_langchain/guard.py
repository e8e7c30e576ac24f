"""The guard: a middleware whose `wrap_tool_call` a bare `ToolNode` takes too."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from inspect import getclosurevars, unwrap
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest

from handrail._core.errors import ToolError
from handrail._core.results import new_id
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._tools.host import Origin, memo_of
from handrail.integrations._guard import Guard
from handrail.integrations._langchain.adapter import ToolboxTool
from handrail.integrations._langchain.calls import origin_of, thread_of, written_arguments
from handrail.integrations._langchain.interrupts import Answers, is_alone
from handrail.integrations._langchain.outputs import output_of
from handrail.integrations._langchain.streams import reading_streams
from handrail.integrations._langchain.tools import (
    Changed,
    SealedRequest,
    ToolRun,
    external,
    is_control_flow,
    validator_of,
)
from handrail.integrations._written import as_written

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
else:
    try:
        from langchain.agents.middleware import AgentMiddleware
    except ImportError:  # A bare `ToolNode` needs LangGraph alone.
        AgentMiddleware = object


class GuardMiddleware(AgentMiddleware):
    """What `guard_langchain` returns. `gate.recover()` settles its calls."""

    def __init__(self, gate: Guard) -> None:
        self.gate = gate
        # This maps the id of a node's task to the calls that are running in it.
        self._under_way: dict[str, set[asyncio.Future[None]]] = {}

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        """Take note of the tools that the provider runs, and of the text of streamed calls."""
        self._note_hosted(request.tools)
        with reading_streams():
            return handler(request)

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        """Do what `wrap_model_call` does, for an async run."""
        self._note_hosted(request.tools)
        with reading_streams():
            return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """Put one call through the gate. A `ToolNode` takes this as `wrap_tool_call`."""
        if not self._is_guarded(request, handler):
            return handler(SealedRequest.of(request))
        return run_blocking(self._call(request, handler, BLOCKING))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """Do what `wrap_tool_call` does, for a `ToolNode`'s `awrap_tool_call`."""
        if not self._is_guarded(request, handler):
            return await handler(SealedRequest.of(request))
        info = request.runtime.execution_info
        if info is None or is_alone(request):
            return await self._call(request, handler, ASYNC)
        # A node ends at its first interrupt, which would leave its other calls running unobserved.
        # So a call that interrupts first waits for the others.
        calls = self._under_way.setdefault(info.task_id, set())
        calls.add(done := asyncio.get_running_loop().create_future())
        try:
            return await self._call(request, handler, ASYNC)
        except GraphBubbleUp:
            done.set_result(None)
            await asyncio.sleep(0)
            await asyncio.wait(calls)
            raise
        finally:
            if not done.done():
                done.set_result(None)
            if all(call.done() for call in calls):
                self._under_way.pop(info.task_id, None)

    def _note_hosted(self, tools: list[Any]) -> None:
        for tool in tools:
            if isinstance(tool, dict) and "function" not in tool:
                name = tool.get("name") or tool.get("type") or next(iter(tool), "")
                self.gate.cannot_guard(name, "the provider runs it")

    def _is_guarded(self, request: ToolCallRequest, handler: Any) -> bool:
        tools = [*request.runtime.tools, *filter(None, [request.tool])]
        if self.gate.catalog.needs_check(tool.name for tool in tools):
            self.gate.catalog.meet(external(tool) for tool in tools if _is_guardable(tool))
            self.gate.catalog.check(map(external, tools), not self._is_only_wrapper(handler))
        return _is_guardable(request.tool)

    def _is_only_wrapper(self, handler: Any) -> bool:
        """Return whether the node has no other middleware, which might supply further tools."""
        with suppress(TypeError, LookupError):
            node = getclosurevars(handler).nonlocals["self"]
            wrappers = filter(callable, vars(node).values())
            return any(getattr(unwrap(each), "__self__", None) is self for each in wrappers)
        return False

    async def _call(self, request: ToolCallRequest, handler: Any, waiter: Waiter) -> Any:
        assert request.tool is not None
        gate, call, answers = self.gate, request.tool_call, Answers(request)
        tool, origin = external(request.tool), origin_of(call["id"], request.runtime)
        written = written_arguments(call["id"], request.runtime.state)
        args, origin = as_written(call["args"], origin, written)
        runs: list[ToolRun] = []

        def start(text: str) -> Any:
            # An attempt that has timed out may still be under way, so each has its own run.
            runs.append(run := ToolRun(request, handler, gate.is_idempotent(tool), text))
            return run.start() if waiter.may_block else run.start_async()

        arguments = tool, args, start, origin, validator_of(request.tool)
        row = await gate.record_of(tool.name, origin, waiter) if gate.may_pause(tool.name) else None
        pauses = memo_of(row).get("pauses", 0)
        asked = row.approval if row and gate.journal else None
        outcome = await gate.run(*arguments, said := answers.repeat(pauses, asked), waiter)
        if outcome.must_pause and said is None and not (gate.journal and outcome.request != asked):
            # With no journal, the request may have gone with its process while the checkpoint has
            # the answer. And in a node of several calls, the answer may come later than expected.
            said = answers.ask(asked)
            outcome = outcome if said is None else await gate.run(*arguments, said, waiter)
        if outcome.must_pause:
            pause = answers.pause(outcome.request)
            await gate.remember(tool.name, origin, waiter, pauses=answers.count + 1)
            raise pause
        error = outcome.result.exception
        cause = error.__cause__ if isinstance(error, ToolError) else None
        if cause and (isinstance(cause, Changed) or is_control_flow(cause)):
            if answers.count != pauses and is_alone(request):
                # The next answer belongs to the tool's own interrupt.
                await gate.remember(tool.name, origin, waiter, pauses=answers.count)
            raise cause
        return output_of(request, outcome, runs[-1].error_message if runs else None)


class ListeningMiddleware(GuardMiddleware):
    """A guard that also records the user's words. That adds a node, so not every guard does it."""

    def before_agent(self, state: Any, runtime: Any) -> None:
        """Record the user's messages that end the state. This can be a graph's first node."""
        run_blocking(self._hear(state, runtime, BLOCKING))

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        """Do what `before_agent` does, without blocking the event loop."""
        await self._hear(state, runtime, ASYNC)

    async def _hear(self, state: Any, runtime: Any, waiter: Waiter) -> None:
        messages = state["messages"] if isinstance(state, Mapping) else state.messages
        new = takewhile(lambda message: isinstance(message, HumanMessage), reversed(messages))
        thread = thread_of(runtime.execution_info)
        for message in reversed(list(new)):
            origin = Origin(run=message.id or new_id(), thread=thread, deps=runtime.context)
            await self.gate.hear([str(message.text)], origin, waiter)


def _is_guardable(tool: BaseTool | None) -> bool:
    """Return whether there is a tool, and no toolbox checks it already."""
    return not isinstance(tool, ToolboxTool | None)
