"""The allow-list of tools, and the way a call goes through it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from time import perf_counter
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from handrail._errors import DefinitionError
from handrail._faults import shorten, show_key
from handrail._protocols import ToolSpec
from handrail._records import logging_on, record
from handrail._results import Failure, Result, failed
from handrail._tools.context import Caller, Context
from handrail._tools.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    input: object
    output: object
    ensure: Callable[[Any, Any], bool] | None
    requires: Iterable[str]
    allow: Callable[[Any, Any], bool] | None
    approval: bool | Callable[[Any], bool]
    key: Callable[[Any], str] | None
    timeout: float | None
    attempts: int
    retry_on: type[Exception] | tuple[type[Exception], ...]
    idempotent: bool
    isolation: Literal["process"] | None
    max_concurrency: int | None
    rate: tuple[int, float] | None
    max_result_bytes: int | None


class Toolbox:
    """The tools that a model may call. A name is only ever looked up here."""

    def __init__(self, *, journal: Any = None, approver: Any = None, repair: bool = True) -> None:
        self._journal, self._approver = journal, approver
        self._tools: dict[str, Tool] = {}
        self._repair = repair

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Register a function, which is returned unchanged."""

        def register(function: F) -> F:
            tool = self._define(function, options)
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise DefinitionError(f"a tool named {tool.name!r} is already registered")
            return function

        return register if function is None else register(function)

    def _define(self, function: Any, options: Any) -> Tool:
        unset = dict.fromkeys(("name", "description", "input", "output", "ensure"))
        try:
            return Tool(function, **(unset | options))
        except DefinitionError as error:
            label = options.get("name") or getattr(function, "__name__", repr(function))
            raise DefinitionError(f"tool {label!r}: {error}") from error.__cause__

    def _replace(self, function: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        tool = self._define(function, options)
        self._tools[tool.name] = tool

    def _remove(self, name: str) -> None:
        self._tools.pop(name, None)

    def _is_idempotent(self, name: str) -> bool:
        return name in self._tools and self._tools[name].idempotent

    @property
    def _has_journal(self) -> bool:
        return self._journal is not None

    def describe(self, *, caller: Caller | None = None) -> tuple[ToolSpec, ...]:
        """The tools as a model should see them."""
        scopes = caller.scopes if caller else frozenset()
        return tuple(tool.spec() for tool in self._tools.values() if tool.requires <= scopes)

    def call(
        self,
        name: str,
        args: object = None,
        *,
        caller: Caller | None = None,
        key: str | None = None,
        deps: Any = None,
    ) -> Result[Any]:
        """Run a tool on `args`, a dict or JSON text, if and only if they meet its contract."""
        return self._call(name, args, caller=caller, key=key, deps=deps)

    async def call_async(
        self,
        name: str,
        args: object = None,
        *,
        caller: Caller | None = None,
        key: str | None = None,
        deps: Any = None,
    ) -> Result[Any]:
        """`call`, for async code. A sync tool runs on a thread."""
        return await self._call_async(name, args, caller=caller, key=key, deps=deps)

    def _call(self, name: str, args: object = None, **options: Any) -> Result[Any]:
        tool = self._tools.get(name) if isinstance(name, str) else None
        call = self._call_async(name, args, inline=True, **options)
        if tool is not None and tool.is_async:
            return _run_to_completion(call)
        try:
            call.send(None)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        raise DefinitionError("a tool that returns an awaitable needs call_async")

    async def _call_async(
        self,
        name: str,
        args: object = None,
        *,
        caller: Caller | None = None,
        key: str | None = None,
        deps: Any = None,
        call_id: str | None = None,
        approver: Any = None,
        timeout: float | None = None,
        inline: bool = False,
    ) -> Result[Any]:
        started = perf_counter()
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            return self._unknown(name, started)
        checked: Any
        if tool.requires <= (caller.scopes if caller else frozenset()):
            checked = tool.admit(args, self._repair, started)
        else:
            checked = failed("permission_denied", f"{name} is not permitted.", started)
        if tool.allow and not isinstance(checked, Failure) and not tool.allow(caller, checked[0]):
            checked = failed("permission_denied", f"{name} is not permitted.", started)
        result: Result[Any]
        if isinstance(checked, Failure):
            result = checked
        else:
            arguments, _, repairs = checked
            context = Context(caller=caller, deps=deps, call_id=call_id or "", key=key)
            try:
                if tool.is_async or inline:
                    value = tool.invoke(arguments, context)
                else:
                    import asyncio

                    value = await asyncio.to_thread(tool.invoke, arguments, context)
                if inspect.isawaitable(value):
                    value = await value
            except Exception as error:
                result = tool.raised(error, repairs, started)
            else:
                result = tool.returned(arguments, value, repairs, started)
        if logging_on():
            record(result, "call", name, tool.declared, caller.id if caller else None, "yes")
        return result

    def _unknown(self, name: object, started: float) -> Failure:
        asked = (
            shorten(name, 128).encode(errors="replace").decode() if isinstance(name, str) else ""
        )
        message = f"There is no tool named {show_key(asked)}."
        if near := get_close_matches(asked, self._tools, n=1):
            message += f" Did you mean {near[0]}?"
        message += f" Available tools: {', '.join(self._tools) or 'none'}."
        result = failed("unknown_tool", message, started)
        record(result, "call", asked)
        return result


def _run_to_completion(call: Any) -> Result[Any]:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        call.close()
        raise DefinitionError("inside an event loop, an async tool needs `await box.call_async(…)`")
    result: Result[Any] = asyncio.run(call)
    return result
