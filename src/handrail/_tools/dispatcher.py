"""Holds a toolbox's tools, and starts each call on the pipeline of the tool that it names."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from handrail._core import tracing
from handrail._core.errors import DefinitionError
from handrail._core.faults import shorten, show_key
from handrail._core.logging import current_run_id, run_scope
from handrail._core.results import Result, failed
from handrail._journal.claims import find_confirmed
from handrail._journal.journal import store_in_memory
from handrail._journal.store import Store
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, check_no_running_loop
from handrail._tools.arguments import fingerprints
from handrail._tools.call import Stage, build_stages, request_ahead, run_pipeline
from handrail._tools.context import Caller, check_caller
from handrail._tools.conversation import Conversation, caller_in
from handrail._tools.outcomes import CallStopped
from handrail._tools.policy import ToolOptions
from handrail._tools.spans import tool_span
from handrail._tools.state import CallRequest, CallState, Settings
from handrail._tools.tool import Tool

_NO_JOURNAL = "{} needs a journal to remember it: Toolbox(journal=Journal(path))"


@dataclass(frozen=True, slots=True)
class Pipeline:
    """A tool and its stages, for sync and for async calls, outside and inside a conversation."""

    tool: Tool
    stages: dict[Waiter, tuple[Stage, ...]]
    in_conversation: dict[Waiter, tuple[Stage, ...]]


class Dispatcher:
    """The inside of a `Toolbox`, which `run`, MCP and the frameworks use directly."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pipelines: dict[str, Pipeline] = {}

    @property
    def has_journal(self) -> bool:
        return self._settings.store is not None

    def define(self, function: Any, options: ToolOptions, kind: type[Tool] = Tool) -> Tool:
        """Return a tool for `function`, without adding it. Raises `DefinitionError`."""
        try:
            if unknown := options.keys() - ToolOptions.__optional_keys__:
                raise DefinitionError(f"there is no option named {min(unknown)!r}")
            for option, what in (("key", "a key"), ("exclusive", "an exclusive value")):
                if options.get(option) is not None and self._settings.store is None:
                    raise DefinitionError(_NO_JOURNAL.format(what))
            return kind(function, **options)
        except DefinitionError as error:
            label = options.get("name") or getattr(function, "__name__", repr(function))
            raise DefinitionError(f"tool {label!r}: {error}") from error.__cause__

    def add(self, tool: Tool) -> None:
        """Make `tool` callable. Raises `DefinitionError` if its name is taken."""
        stages, in_conversation = (
            {waiter: build_stages(tool, has_store, waiter) for waiter in (BLOCKING, ASYNC)}
            for has_store in (self._settings.store is not None, True)
        )
        pipeline = Pipeline(tool, stages, in_conversation)
        if self._pipelines.setdefault(tool.name, pipeline) is not pipeline:
            raise DefinitionError(f"a tool named {tool.name!r} is already registered")

    def remove(self, name: str) -> None:
        """Take a tool away. Calls that are under way finish as usual."""
        self._pipelines.pop(name, None)

    def lookup(self, name: str) -> Tool | None:
        pipeline = self._pipelines.get(name)
        return pipeline.tool if pipeline else None

    def tools(self) -> list[Tool]:
        return [pipeline.tool for pipeline in list(self._pipelines.values())]

    def tools_for(self, caller: Caller | None) -> list[Tool]:
        """Return the tools that `caller` has the scopes for."""
        check_caller(caller)
        return [tool for tool in self.tools() if tool.permits(caller)]

    def conversation(
        self,
        id: str,
        caller: Caller | None,
        is_explicit: bool,
        fallback: Callable[[], Store] = store_in_memory,
    ) -> Conversation:
        """Return a conversation. `is_explicit` is false if handrail opens it, as for MCP.

        `fallback` returns the store for the conversation if the toolbox has no journal.
        """
        return Conversation(id, caller, self._settings.store or fallback(), is_explicit)

    def check_rules(self, tool: Tool, has_conversation: bool) -> None:
        """Raise `DefinitionError` if a ready-made rule of `tool` is misspelt or cannot be used."""
        try:
            if not tool.names_are_checked:
                for rule in tool.ready_made_rules:
                    rule.check_tools(self.tools())
                tool.names_are_checked = True
            if tool.ready_made_rules and not has_conversation:
                raise DefinitionError(
                    f"its rule {tool.ready_made_rules[0].name} needs a conversation: "
                    "pass conversation=box.conversation(id)"
                )
        except DefinitionError as error:
            raise DefinitionError(f"tool {tool.name!r}: {error}") from None

    def check_calls_in(self, conversation: Conversation | None, caller: Caller | None) -> None:
        """Raise `DefinitionError` now if calling any of the caller's tools later would raise it.

        For example, a tool's rule may need a conversation, and there is none.
        """
        if conversation is not None:
            self._settings_in(conversation)
        for tool in self.tools_for(caller):
            self.check_rules(tool, conversation is not None)

    def _settings_in(self, conversation: Conversation) -> Settings:
        """Return the settings for calls in `conversation`, which must use this journal."""
        own, store = self._settings.store, conversation._store
        if own is None and not store.is_journal:
            return self._settings._replace(store=store)
        if own is None or own.database.location != store.database.location:
            raise DefinitionError(
                f"conversation {conversation.id!r} is from a toolbox with another journal"
            )
        return self._settings

    def dispatch(self, request: CallRequest, waiter: Waiter) -> Coroutine[Any, Any, Result[Any]]:
        """Return the coroutine that makes a call. Misuse raises `DefinitionError` at once."""
        call, stages = self._prepare(request, waiter)
        if tracing.tracer is None and request.run_id is None:
            return run_pipeline(call, stages)
        return _run_observed(call, stages)

    async def request_ahead(self, request: CallRequest, waiter: Waiter) -> str | None:
        """Store the request for approval that a call will need, if any, and return its id."""
        tool = self.lookup(request.name)
        if tool and self._settings.store and (tool.policy.approval or tool.rules):
            return await request_ahead(*self._prepare(request, waiter))
        return None

    async def needs_person(self, request: CallRequest, waiter: Waiter) -> tuple[bool, str | None]:
        """Return whether a call would now wait for a person, and its approval request's id.

        Unlike `request_ahead`, this works without a journal too.
        """
        call, stages = self._prepare(request, waiter)
        if not (call.tool.policy.approval or call.tool.rules):
            return False, None
        id = await request_ahead(call, stages)
        return call.is_waiting, id

    async def confirmed_results(
        self, aliases: Sequence[str], conversation: Conversation | None, waiter: Waiter
    ) -> dict[str, str]:
        """Return `{alias: stored result}` for the calls that a person resolved as having run."""
        store = conversation._store if conversation else self._settings.store
        return await store.database.run(waiter, find_confirmed, aliases) if store else {}

    def are_same_arguments(self, name: str, first: object, second: object) -> bool:
        """Return whether two calls of one tool have arguments that are valid and equal."""
        if (tool := self.lookup(name)) is None:
            return False
        try:
            checked = [
                tool.check_arguments(args, self._settings.repair) for args in (first, second)
            ]
        except CallStopped:
            return False
        ours, theirs = (fingerprints(sent, arguments) for arguments, sent, _ in checked)
        return ours.match(theirs.sent, theirs.validated)

    def _prepare(self, request: CallRequest, waiter: Waiter) -> tuple[CallState, tuple[Stage, ...]]:
        name, conversation, settings = request.name, request.conversation, self._settings
        if request.key is not None:
            self._check_key(request.key)
        pipeline = self._pipelines.get(name) if isinstance(name, str) else None
        pipeline = pipeline or self._pipeline_for_unknown(name)
        tool, stages = pipeline.tool, pipeline.stages
        if conversation is not None:
            request = request._replace(caller=caller_in(conversation, request.caller))
            settings, stages = self._settings_in(conversation), pipeline.in_conversation
        elif request.caller is not None:
            check_caller(request.caller)
        if tool.rules:
            self.check_rules(tool, conversation is not None)
        if tool.is_async and waiter.may_block and not tool.pool:
            # Check now, so that this misuse raises before anything is claimed.
            check_no_running_loop()
        return CallState(request, tool, settings, waiter), stages[waiter]

    def _check_key(self, key: object) -> None:
        if not (isinstance(key, str) and key):
            raise DefinitionError("a key must be a non-empty string")
        if self._settings.store is None:
            raise DefinitionError(_NO_JOURNAL.format("a key"))

    def _pipeline_for_unknown(self, name: object) -> Pipeline:
        """Return a placeholder tool whose only stage refuses, so the call is logged as usual."""
        tool = copy(_placeholder())
        tool.name = shorten(name, 128) if isinstance(name, str) else ""
        tool.name = tool.name.encode(errors="replace").decode()
        stages: Any = dict.fromkeys((BLOCKING, ASYNC), (partial(_refuse_unknown, self),))
        return Pipeline(tool, stages, stages)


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
    """Run the pipeline inside the run scope of the `CallRequest` and the call's span."""
    tool, request = call.tool, call.request
    with run_scope(request.run_id) if request.run_id and not current_run_id() else nullcontext():
        if tracing.tracer is None:
            return await run_pipeline(call, stages)
        with tool_span(tool.name, tool.description, request.call_id) as call.span:
            return await run_pipeline(call, stages)
