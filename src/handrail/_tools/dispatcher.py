"""Holds a toolbox's tools, and starts each call on the pipeline of the tool that it names."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import nullcontext
from copy import copy
from functools import cache, partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from handrail._core import tracing
from handrail._core.errors import DefinitionError, ToolError
from handrail._core.faults import shorten, show_key
from handrail._core.logging import current_run_id, exceptions, run_scope
from handrail._core.outcomes import CallStopped
from handrail._core.results import Result, failed
from handrail._journal.calls import Row
from handrail._journal.identity import slow_digest
from handrail._journal.journal import Journal, store_of
from handrail._journal.records import CallRecord
from handrail._journal.store import Store, store_in_memory
from handrail._policy.context import Caller, check_caller
from handrail._policy.options import ToolOptions
from handrail._policy.rules.base import ToolRule
from handrail._policy.table import joined
from handrail._runtime.forking import reset_after_fork
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, check_no_running_loop
from handrail._tools.arguments import fingerprints
from handrail._tools.call import Stage, Stages, build_stages, request_ahead, run_pipeline
from handrail._tools.conversation import Conversation, enclosing_conversation
from handrail._tools.lost import follow_history
from handrail._tools.recovery import recover_all
from handrail._tools.signature import read_signature
from handrail._tools.spans import tool_span
from handrail._tools.state import Approver, CallRequest, CallState, Settings
from handrail._tools.tool import Tool

if TYPE_CHECKING:
    from handrail._contract.files import File
    from handrail._policy.file import PolicyFile

_NO_JOURNAL = "{} needs a journal to remember it: Toolbox(journal=Journal(path))"


class Dispatcher:
    """The inside of a `Toolbox` or a `Gate`, which `run`, MCP and the frameworks use directly.

    Args:
        settings: What holds for all of its tools.
        shares_with: Another dispatcher, whose memory this one uses if there is no journal.
        file: A toolbox's policy, which holds for each tool that is defined here.
    """

    def __init__(
        self,
        settings: Settings,
        shares_with: Dispatcher | None = None,
        file: PolicyFile | None = None,
    ) -> None:
        self.settings, self.file = settings, file
        self._has_checked_file = file is None
        self._tools: dict[str, Tool] = {}
        self._limits: dict[str, list[ToolRule]] = {}  # Those that each tool shares with others.
        self._memory: _Memory = shares_with._memory if shares_with else _Memory()

    @property
    def has_journal(self) -> bool:
        return self.settings.journal is not None

    @property
    def store(self) -> Store:
        """The journal, or else the store in memory, which is made on first use."""
        return self.settings.journal or self._memory.store()

    def define(
        self,
        function: Any,
        options: ToolOptions,
        kind: type[Tool] = Tool,
        defaults: ToolOptions | None = None,
    ) -> Tool:
        """Return a tool for `function`, without adding it. Raises `DefinitionError`.

        `defaults` are for the options that neither `options` nor the policy gives.
        """
        options = (defaults or {}) | self._with_file(function, options)
        try:
            if unknown := options.keys() - ToolOptions.__optional_keys__ - {"files"}:
                raise DefinitionError(f"there is no option named {min(unknown)!r}")
            for option, what in (("key", "a key"), ("exclusive", "an exclusive value")):
                if options.get(option) is not None and not self.has_journal:
                    raise DefinitionError(_NO_JOURNAL.format(what))
            tool = kind(function, **options)
            if not self.has_journal and any(rule.needs_journal for rule in tool.policy.rules):
                raise DefinitionError(_NO_JOURNAL.format("a total across conversations"))
            tool.find_other = self._memory.tools.get
            return tool
        except DefinitionError as error:
            label = options.get("name") or getattr(function, "__name__", repr(function))
            raise DefinitionError(f"tool {label!r}: {error}") from error.__cause__

    def _with_file(self, function: Any, options: Any) -> Any:
        if self.file is None:
            return options
        name = options.get("name") or read_signature(function).name
        return joined(name, options, self.file.of(str(name)), self.file.source)

    def check_file(self) -> None:
        """Raise `DefinitionError` unless the policy fits the tools, at their first use."""
        if self.file and not self._has_checked_file:
            self.file.check(self.tools())
            self._has_checked_file = True

    def add(self, tool: Tool) -> None:
        """Make `tool` callable. Raises `DefinitionError` if its name is taken."""
        if self._tools.get(tool.name, tool) is not tool:
            raise DefinitionError(f"a tool named {tool.name!r} is already registered")
        self.replace(tool)

    def replace(self, tool: Tool) -> None:
        """Make `tool` callable, in place of any that has its name."""
        limits = [rule for rule in tool.policy.rules if rule.shared_with]
        if limits or self._limits:
            tool.share([rule for rules in self._limits.values() for rule in rules])
            for other in self.tools() if limits else ():
                other.share(limits)
            self._limits = self._limits | {tool.name: limits}
        self._tools[tool.name] = self._memory.tools[tool.name] = tool

    def remove(self, name: str) -> None:
        """Take a tool away. Calls that are under way finish as usual."""
        self._tools.pop(name, None)
        self._memory.tools.pop(name, None)
        self._limits = {owner: rules for owner, rules in self._limits.items() if owner != name}

    def lookup(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def tools(self) -> list[Tool]:
        return list(self._tools.values())

    def tools_for(self, caller: Caller | None) -> list[Tool]:
        """Return the tools that `caller` has the scopes for."""
        check_caller(caller)
        self.check_file()
        return [tool for tool in self.tools() if tool.permits(caller)]

    def conversation(
        self, id: str, caller: Caller | None, *, idle_limit: float | None = None
    ) -> Conversation:
        """Return a conversation that the program has named.

        With `idle_limit`, it is MCP's default one, which starts afresh after so many idle seconds.
        """
        return Conversation(id, caller, self.store, idle_limit is None, idle_limit)

    def default_conversation(self, id: str, caller: Caller | None) -> Conversation:
        """Return the conversation of a run that was given none.

        That is the conversation of the tool that has started the run, or else one with this `id`.
        """
        outer, journal = enclosing_conversation(), self.settings.journal
        if outer is None:
            (store := self.store).tidy()
            return Conversation(id, caller, store, is_named=False)
        if journal is None or journal.database.location == outer._store.database.location:
            store = outer._store
        else:
            store = journal
        return Conversation(outer.id, outer.caller, store, outer._is_named, outer._idle_limit)

    def check_rules(self, tool: Tool, has_conversation: bool) -> None:
        """Raise `DefinitionError` if a ready-made rule of `tool` is misspelt or cannot be used.

        `has_conversation` says whether its calls have one whose history a rule may count on.
        """
        rules = tool.policy.ready_made_rules
        try:
            if not tool.names_are_checked:
                for each in tool.policy.rules:
                    each.check_tools(self.tools())
                tool.names_are_checked = True
            for rule in () if has_conversation else rules:
                if rule.needs_conversation:
                    raise DefinitionError(
                        f"its rule {rule.name} needs a conversation that your program has named: "
                        "pass conversation=box.conversation(id)"
                    )
        except DefinitionError as error:
            raise DefinitionError(f"tool {tool.name!r}: {error}") from None

    def check_conversation(self, conversation: Conversation) -> None:
        """Raise `DefinitionError` unless a conversation that the program gave uses this journal."""
        own, store = self.settings.journal, conversation._store
        if own is not store and (own and own.database.location) != (
            store.database.location if store.is_journal else None
        ):
            raise DefinitionError(
                f"conversation {conversation.id!r} is from a toolbox with another journal"
            )

    def check_calls_in(self, conversation: Conversation, caller: Caller | None) -> None:
        """Raise `DefinitionError` now if a rule of the caller's tools would raise it later."""
        for tool in self.tools_for(caller):
            if tool.policy.ready_made_rules:
                self.check_rules(tool, conversation._keeps_history)

    def dispatch(self, request: CallRequest, waiter: Waiter) -> Coroutine[Any, Any, Result[Any]]:
        """Return the coroutine that makes a call. Misuse raises `DefinitionError` at once."""
        call, stages = self.prepare(request, waiter)
        if tracing.tracer is None and request.run_id is None:
            return run_pipeline(call, stages.whole)
        return run_observed(call, stages.whole)

    async def request_ahead(self, request: CallRequest, waiter: Waiter) -> Row | None:
        """Store the approval request that a call will need, if any, and return its record."""
        call, stages = self.prepare(request, waiter)
        await request_ahead(call, stages)
        return call.record

    def prepare(
        self, request: CallRequest, waiter: Waiter, *, always_record: bool = False
    ) -> tuple[CallState, Stages]:
        """Return a call and its stages, for a host that reads the call's state afterwards."""
        if not self._has_checked_file:
            self.check_file()
        name, chat, store = request.name, request.conversation, None
        tool = request.tool or (self._tools.get(name) if isinstance(name, str) else None)
        tool = tool or self._tool_for_unknown(name)
        policy = tool.policy
        if request.key is not None:
            self._check_key(request.key)
        if request.caller is not None:
            check_caller(request.caller)
        if chat is not None:
            store = chat._store
        elif always_record or request.key or policy.recovers:
            store = self.store
        elif policy.is_sensitive or policy.rules:
            store = self.settings.journal
        if policy.ready_made_rules and (policy.may_read_history or not tool.names_are_checked):
            self.check_rules(tool, chat is not None and chat._keeps_history)
        if tool.is_async and waiter.may_block and not tool.pool:
            check_no_running_loop()  # This misuse must raise before anything is recorded.
        kind = store is not None, waiter
        if (stages := tool.stages.get(kind)) is None:
            stages = tool.stages[kind] = build_stages(tool, *kind)
        call = CallState(request, tool, self.settings, store, waiter)
        return call, stages if chat is None else follow_history(call, stages)

    async def recover(self, deps: Any, waiter: Waiter) -> list[CallRecord]:
        return await recover_all(self.tool_of, self.settings, self.store, deps, waiter)

    def tool_of(self, row: Row) -> Tool | None:
        """Return the tool of a stored call, unless that was on another server."""
        tool = self.lookup(row.tool)
        server = slow_digest(self.store.salt, tool.server.label) if tool and tool.server else ""
        return tool if row.server_id in (None, server) else None

    def are_same_arguments(self, name: str, first: object, second: object) -> bool:
        """Return whether two calls of one tool have arguments that are valid and equal."""
        if (tool := self.lookup(name)) is None:
            return False
        try:
            checked = [tool.check_arguments(args, self.settings.repair) for args in (first, second)]
        except CallStopped:
            return False
        ours, theirs = (fingerprints(sent, tool.values(values)) for values, sent, _ in checked)
        return ours.sent == theirs.sent or ours.validated == theirs.validated

    def _check_key(self, key: object) -> None:
        if not (isinstance(key, str) and key):
            raise DefinitionError("a key must be a non-empty string")
        if not self.has_journal:
            raise DefinitionError(_NO_JOURNAL.format("a key"))

    def _tool_for_unknown(self, name: object) -> Tool:
        """Return a placeholder whose only stage refuses, so the call is logged and recorded."""
        tool = copy(_placeholder())
        tool.name = shorten(name, 128) if isinstance(name, str) else ""
        tool.name = tool.name.encode(errors="replace").decode().replace("\0", "?")
        refuse: tuple[Stage] = (partial(_refuse_unknown, self),)
        kinds = ((recorded, waiter) for recorded in (False, True) for waiter in (BLOCKING, ASYNC))
        tool.stages = dict.fromkeys(kinds, Stages(refuse, refuse))
        return tool


class _Memory:
    """What dispatchers share: the latest tool of each name, and a store if there is no journal."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self._store: Store | None = None
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()

    def store(self) -> Store:
        with self._lock:
            self._store = self._store or store_in_memory()
            return self._store


def read_settings(
    journal: Journal | None, policy: File | None, approver: Approver | None, repair: bool = True
) -> tuple[Settings, PolicyFile | None]:
    """Check the arguments that a toolbox and a gate have in common, and read the policy file."""
    if approver is not None and not callable(approver):
        raise DefinitionError("approver must be a function of (request)")
    file = None
    if policy is not None:
        from handrail._policy.file import PolicyFile

        file = PolicyFile(policy)
        if journal is None and (address := file.journal):
            journal = Journal(address)
        file.check_journal(journal is not None)
    return Settings(None if journal is None else store_of(journal), approver, repair), file


async def run_observed(call: CallState, stages: tuple[Stage, ...]) -> Any:
    """Do what `run_pipeline` does, inside the request's run scope and the call's span."""
    tool, request = call.tool, call.request
    with run_scope(request.run_id) if request.run_id and not current_run_id() else nullcontext():
        if tracing.tracer is None:
            return await run_pipeline(call, stages)
        with tool_span(tool.name, tool.description, request.call_id) as call.span:
            return await run_pipeline(call, stages)


def report_exception(call: CallState) -> None:
    """Log an exception that was hidden from the model, if no program gets to see the result."""
    error = None if call.result is None else call.result.exception
    if error is not None and not isinstance(error, ToolError):
        id = call.record.id if call.record else call.id
        exceptions.error("handrail: call %s of %s failed", id, call.tool.name, exc_info=error)


@cache
def _placeholder() -> Tool:
    return Tool(lambda: None, name="unknown", read_only=True)


def _refuse_unknown(dispatcher: Dispatcher, call: CallState) -> None:
    from difflib import get_close_matches

    names = [tool.name for tool in dispatcher.tools_for(call.request.caller)]
    message = f"There is no tool named {show_key(call.tool.name)}."
    if near := get_close_matches(call.tool.name, names, n=1):
        message += f" Did you mean {near[0]}?"
    message += f" Available tools: {', '.join(names) or 'none'}."
    call.result = failed("unknown_tool", message, call.started)
