"""The allow-list of tools, and the way a call goes through it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from time import perf_counter
from typing import Any, TypedDict, TypeVar, Unpack, overload

from handrail._errors import DefinitionError
from handrail._faults import shorten, show_key
from handrail._protocols import ToolSpec
from handrail._records import logging_on, record
from handrail._results import Failure, Result, failed
from handrail._tools.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    input: object
    output: object
    ensure: Callable[[Any, Any], bool] | None


class Toolbox:
    """The tools that a model may call. A name is only ever looked up here."""

    def __init__(self, *, repair: bool = True) -> None:
        self._tools: dict[str, Tool] = {}
        self._repair = repair

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        input: object = None,
        output: object = None,
        ensure: Callable[[Any, Any], bool] | None = None,
    ) -> Any:
        """Register a function, which is returned unchanged."""

        def register(function: F) -> F:
            try:
                tool = Tool(
                    function,
                    name=name,
                    description=description,
                    input=input,
                    output=output,
                    ensure=ensure,
                )
            except DefinitionError as error:
                label = name or getattr(function, "__name__", repr(function))
                raise DefinitionError(f"tool {label!r}: {error}") from error.__cause__
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise DefinitionError(f"a tool named {tool.name!r} is already registered")
            return function

        return register if function is None else register(function)

    def describe(self) -> tuple[ToolSpec, ...]:
        """The tools as a model should see them."""
        return tuple(tool.spec() for tool in self._tools.values())

    def call(self, name: str, args: object = None) -> Result[Any]:
        """Run a tool on `args`, a dict or JSON text, if and only if they meet its contract."""
        started = perf_counter()
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            return self._unknown(name, started)
        if tool.is_async:
            return _run_to_completion(self.call_async(name, args))
        checked = tool.admit(args, self._repair, started)
        result: Result[Any]
        if isinstance(checked, Failure):
            result = checked
        else:
            arguments, _, repairs = checked
            try:
                value = tool.invoke(arguments)
            except Exception as error:
                result = tool.raised(error, repairs, started)
            else:
                result = tool.returned(arguments, value, repairs, started)
        if logging_on():
            record(result, "call", name, tool.declared)
        return result

    async def call_async(self, name: str, args: object = None) -> Result[Any]:
        """`call`, for async code. A sync tool runs on a thread."""
        import asyncio

        started = perf_counter()
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            return self._unknown(name, started)
        checked = tool.admit(args, self._repair, started)
        result: Result[Any]
        if isinstance(checked, Failure):
            result = checked
        else:
            arguments, _, repairs = checked
            try:
                if tool.is_async:
                    value = tool.invoke(arguments)
                else:
                    value = await asyncio.to_thread(tool.invoke, arguments)
                if inspect.isawaitable(value):
                    value = await value
            except Exception as error:
                result = tool.raised(error, repairs, started)
            else:
                result = tool.returned(arguments, value, repairs, started)
        if logging_on():
            record(result, "call", name, tool.declared)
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
