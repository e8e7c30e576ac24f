"""The allow-list of tools, and the ways into it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter
from typing import Any, NamedTuple, Protocol, TypeVar, Unpack, overload
from weakref import WeakValueDictionary

from handrail._core import tracing
from handrail._core.errors import DefinitionError
from handrail._core.faults import shorten, show_key
from handrail._core.logging import current_run_id, logging_on, record, run_scope
from handrail._core.messages import ToolSpec
from handrail._core.results import Failure, Result, failed
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, check_no_running_loop, run_blocking
from handrail._tools.call import Approver, Invocation
from handrail._tools.context import Caller
from handrail._tools.journaling import Ledger
from handrail._tools.policy import ToolOptions
from handrail._tools.spans import describe_result, tool_span
from handrail._tools.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])

_NO_JOURNAL = "a key needs a journal to remember it: Toolbox(journal=Journal(path))"


class Journal(Protocol):
    """`handrail.Journal`, as far as this layer knows it."""

    @property
    def _ledger(self) -> Ledger: ...


class CallRequest(NamedTuple):
    name: str
    args: object = None
    caller: Caller | None = None
    key: str | None = None
    deps: Any = None
    call_id: str | None = None
    derived_key: str | None = None
    run_id: str | None = None
    timeout: float | None = None
    approver: Approver | None = None


class Toolbox:
    """The tools that a model may call. A name is only ever looked up here.

    `journal` remembers keys and approvals. `approver(request)` answers `True`, `False` or `None`
    (not yet). With `repair=False`, arguments given as text must be plain JSON.
    """

    def __init__(
        self,
        *,
        journal: Journal | None = None,
        approver: Approver | None = None,
        repair: bool = True,
    ) -> None:
        if journal is not None and not hasattr(journal, "_ledger"):
            raise DefinitionError("journal must be a handrail.Journal, such as Journal(path)")
        if approver is not None and not callable(approver):
            raise DefinitionError("approver must be a function of (request)")
        self._tools: dict[str, Tool] = {}
        self._ledger = None if journal is None else journal._ledger
        self._approver = approver
        self._repair = repair
        self._dispatcher = _dispatchers[id(self)] = Dispatcher(self)

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Register a function, which is returned unchanged.

        Its contract: `name`, `description`, `input`, `output`, `ensure`.
        Who may run it: `requires`, `allow`, `approval`. At most once: `key`.
        How: `timeout`, `attempts`, `retry_on`, `idempotent`, `isolation`.
        How much: `max_concurrency`, `rate`, `max_result_bytes`.
        """

        def register(function: F) -> F:
            tool = self._define(function, options)
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise DefinitionError(f"a tool named {tool.name!r} is already registered")
            return function

        return register if function is None else register(function)

    def describe(self, *, caller: Caller | None = None) -> tuple[ToolSpec, ...]:
        """The tools that `caller` has the scopes for, as a model should see them."""
        return tuple(tool.spec() for tool in self._visible(caller))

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
        started = perf_counter()
        tool = self._plain(name, caller, key)
        if tool is None or tool.is_async:
            return self._call(name, args, caller=caller, key=key, deps=deps)
        checked = None
        try:
            checked = tool.admit(args, self._repair, started)
            result = checked if isinstance(checked, Failure) else tool.run_plain(checked, started)
        except BaseException:
            tool.record(tool.cancelled(started, "unknown" if checked else "no"), caller)
            raise
        if logging_on():
            tool.record(result, caller)
        return result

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
        started = perf_counter()
        tool = self._plain(name, caller, key)
        if tool is None or not tool.is_async:
            return await self._invoke(ASYNC, name, args, caller, key, deps)
        checked = None
        try:
            checked = tool.admit(args, self._repair, started)
            result = (
                checked
                if isinstance(checked, Failure)
                else await tool.await_plain(checked, started)
            )
        except BaseException:
            tool.record(tool.cancelled(started, "unknown" if checked else "no"), caller)
            raise
        if logging_on():
            tool.record(result, caller)
        return result

    def _plain(self, name: str, caller: Caller | None, key: str | None) -> Tool | None:
        """The tool, if this call asks for nothing that takes an `Invocation`."""
        tool = self._tools.get(name) if type(name) is str else None
        if tool is None or not tool.is_plain or key is not None or tracing.tracer is not None:
            return None
        return tool if caller is None or type(caller) is Caller else None

    def _call(self, name: str, args: object = None, **options: Any) -> Result[Any]:
        """`call`, with the further options of `_invoke`."""
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is not None and tool.is_async and not tool.workers:
            check_no_running_loop()  # Now, before anything is claimed.
        return run_blocking(self._invoke(BLOCKING, name, args, **options))

    async def _call_async(self, name: str, args: object = None, **options: Any) -> Result[Any]:
        return await self._invoke(ASYNC, name, args, **options)

    async def _invoke(
        self,
        waits: Waiter,
        name: str,
        args: object,
        caller: Caller | None = None,
        key: str | None = None,
        deps: Any = None,
        call_id: str | None = None,
        approver: Approver | None = None,
        timeout: float | None = None,
    ) -> Result[Any]:
        """`call_id` is a provider's; `approver` replaces the box's; `timeout` caps the tool's."""
        started = perf_counter()
        _check_caller(caller)
        if key is not None and not (isinstance(key, str) and key):
            raise DefinitionError("a key must be a non-empty string")
        if key is not None and self._ledger is None:
            raise DefinitionError(_NO_JOURNAL)
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            return self._unknown(name, caller, call_id, started)
        if (own := tool.policy.timeout) is not None and (timeout is None or own < timeout):
            timeout = own
        approver = self._approver if approver is None else approver
        call = Invocation(
            tool, waits, started, caller, key, deps, call_id, approver, timeout, self._ledger
        )
        return await call.run(args, self._repair)

    def _unknown(
        self, name: object, caller: Caller | None, call_id: str | None, started: float
    ) -> Failure:
        from difflib import get_close_matches

        asked = (
            shorten(name, 128).encode(errors="replace").decode() if isinstance(name, str) else ""
        )
        names = [tool.name for tool in self._visible(caller)]
        message = f"There is no tool named {show_key(asked)}."
        if near := get_close_matches(asked, names, n=1):
            message += f" Did you mean {near[0]}?"
        message += f" Available tools: {', '.join(names) or 'none'}."
        result = failed("unknown_tool", message, started)
        with tool_span(asked, "", call_id) as span:
            describe_result(span, result)
            record(result, "call", asked, (), caller.id if caller else None)
        return result

    def _visible(self, caller: Caller | None) -> list[Tool]:
        _check_caller(caller)
        return [tool for tool in self._tools.copy().values() if tool.permits(caller)]

    def _define(self, function: Any, options: ToolOptions) -> Tool:
        try:
            if strange := options.keys() - ToolOptions.__optional_keys__:
                raise DefinitionError(f"there is no option named {min(strange)!r}")
            if options.get("key") is not None and self._ledger is None:
                raise DefinitionError(_NO_JOURNAL)
            return Tool(function, **options)
        except DefinitionError as error:
            label = options.get("name") or getattr(function, "__name__", repr(function))
            raise DefinitionError(f"tool {label!r}: {error}") from error.__cause__

    def _replace(self, function: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        """Add a tool, or replace the one of its name. Calls in flight finish on the old one."""
        tool = self._define(function, options)
        self._tools[tool.name] = tool

    def _remove(self, name: str) -> None:
        self._tools.pop(name, None)

    def _is_idempotent(self, name: str) -> bool:
        tool = self._tools.get(name)
        return tool is not None and tool.idempotent

    @property
    def _has_journal(self) -> bool:
        return self._ledger is not None


class Dispatcher:
    def __init__(self, box: Toolbox) -> None:
        self._box = box

    def lookup(self, name: str) -> Tool | None:
        return self._box._tools.get(name)

    def tools(self) -> list[Tool]:
        return list(self._box._tools.values())

    def define(self, function: Any, options: ToolOptions) -> Tool:
        return self._box._define(function, options)

    def add(self, tool: Tool) -> None:
        self._box._tools[tool.name] = tool

    def remove(self, name: str) -> None:
        self._box._remove(name)

    async def dispatch(self, request: CallRequest, waiter: Waiter) -> Result[Any]:
        name, args, caller, key, deps, call_id, derived_key, run_id, timeout, approver = request
        tool = self.lookup(name) if isinstance(name, str) else None
        if waiter.may_block and tool is not None and tool.is_async and not tool.workers:
            check_no_running_loop()
        key = derived_key if key is None and self._box._has_journal else key
        with run_scope(run_id) if run_id and not current_run_id() else nullcontext():
            return await self._box._invoke(
                waiter, name, args, caller, key, deps, call_id, approver, timeout
            )


_dispatchers: WeakValueDictionary[int, Dispatcher] = WeakValueDictionary()


def dispatcher_of(box: Toolbox) -> Dispatcher:
    if not isinstance(box, Toolbox):
        raise DefinitionError(f"expected a Toolbox, not {type(box).__name__}")
    return _dispatchers[id(box)]


def _check_caller(caller: object) -> None:
    if caller is not None and not isinstance(caller, Caller):
        raise DefinitionError('caller must be a handrail.Caller, such as Caller("ana")')
