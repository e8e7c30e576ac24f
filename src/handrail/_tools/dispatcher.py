"""Holds a toolbox's tools, and starts each call on the pipeline of the tool that it names."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import nullcontext
from copy import copy
from functools import cache, partial
from typing import Any

from handrail._core import tracing
from handrail._core.errors import DefinitionError
from handrail._core.faults import shorten, show_key
from handrail._core.logging import current_run_id, run_scope
from handrail._core.results import Result, failed
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, check_no_running_loop
from handrail._tools.call import Stage, build_stages, run_pipeline
from handrail._tools.context import Caller, check_caller
from handrail._tools.policy import ToolOptions
from handrail._tools.spans import tool_span
from handrail._tools.state import CallRequest, CallState, Settings
from handrail._tools.tool import Tool

_NO_JOURNAL = "a key needs a journal to remember it: Toolbox(journal=Journal(path))"

Pipeline = tuple[Tool, dict[Waiter, tuple[Stage, ...]]]  # A tool, and its sync and async stages.


class Dispatcher:
    """The inside of a `Toolbox`, which `run`, MCP and the frameworks use directly."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pipelines: dict[str, Pipeline] = {}

    def define(self, function: Any, options: ToolOptions) -> Tool:
        """Return a tool for `function`, without adding it. Raises `DefinitionError`."""
        try:
            if unknown := options.keys() - ToolOptions.__optional_keys__:
                raise DefinitionError(f"there is no option named {min(unknown)!r}")
            if options.get("key") is not None and self._settings.store is None:
                raise DefinitionError(_NO_JOURNAL)
            return Tool(function, **options)
        except DefinitionError as error:
            label = options.get("name") or getattr(function, "__name__", repr(function))
            raise DefinitionError(f"tool {label!r}: {error}") from error.__cause__

    def add(self, tool: Tool) -> None:
        """Make `tool` callable. Raises `DefinitionError` if its name is taken."""
        has_journal = self._settings.store is not None
        pipeline = tool, {each: build_stages(tool, has_journal, each) for each in (BLOCKING, ASYNC)}
        if self._pipelines.setdefault(tool.name, pipeline) is not pipeline:
            raise DefinitionError(f"a tool named {tool.name!r} is already registered")

    def remove(self, name: str) -> None:
        """Take a tool away. Calls that are under way finish as usual."""
        self._pipelines.pop(name, None)

    def lookup(self, name: str) -> Tool | None:
        pipeline = self._pipelines.get(name)
        return pipeline[0] if pipeline else None

    def tools(self) -> list[Tool]:
        return [tool for tool, _ in list(self._pipelines.values())]

    def tools_for(self, caller: Caller | None) -> list[Tool]:
        """Return the tools that `caller` has the scopes for."""
        check_caller(caller)
        return [tool for tool in self.tools() if tool.permits(caller)]

    def dispatch(self, request: CallRequest, waiter: Waiter) -> Coroutine[Any, Any, Result[Any]]:
        """Return the coroutine that makes a call. Misuse raises `DefinitionError` at once."""
        if request.caller is not None:
            check_caller(request.caller)
        if request.key is not None:
            self._check_key(request.key)
        pipeline = self._pipelines.get(request.name) if isinstance(request.name, str) else None
        tool, stages = pipeline or self._pipeline_for_unknown(request.name)
        if tool.is_async and waiter.may_block and not tool.pool:
            check_no_running_loop()  # This must fail before anything is claimed.
        call = CallState(request, tool, self._settings, waiter)
        if tracing.tracer is None and request.run_id is None:
            return run_pipeline(call, stages[waiter])
        return _run_observed(call, stages[waiter])

    def _check_key(self, key: object) -> None:
        if not (isinstance(key, str) and key):
            raise DefinitionError("a key must be a non-empty string")
        if self._settings.store is None:
            raise DefinitionError(_NO_JOURNAL)

    def _pipeline_for_unknown(self, name: object) -> Pipeline:
        """Return a placeholder tool whose only stage refuses, so the call is logged like any."""
        tool = copy(_placeholder())
        tool.name = shorten(name, 128) if isinstance(name, str) else ""
        tool.name = tool.name.encode(errors="replace").decode()
        return tool, dict.fromkeys((BLOCKING, ASYNC), (partial(_refuse_unknown, self),))


@cache
def _placeholder() -> Tool:
    return Tool(lambda: None, name="unknown")


def _refuse_unknown(dispatcher: Dispatcher, call: CallState) -> None:
    from difflib import get_close_matches

    names = [tool.name for tool in dispatcher.tools_for(call.request.caller)]
    message = f"There is no tool named {show_key(call.tool.name)}."
    if near := get_close_matches(call.tool.name, names, n=1):
        message += f" Did you mean {near[0]}?"
    message += f" Available tools: {', '.join(names) or 'none'}."
    call.result = failed("unknown_tool", message, call.started)


async def _run_observed(call: CallState, stages: tuple[Stage, ...]) -> Result[Any]:
    """Run the pipeline inside the request's run scope and the call's span."""
    tool, request = call.tool, call.request
    with (
        run_scope(request.run_id) if request.run_id and not current_run_id() else nullcontext(),
        tool_span(tool.name, tool.description, request.call_id) as call.span,
    ):
        return await run_pipeline(call, stages)
