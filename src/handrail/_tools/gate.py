"""`Gate`: the pipeline cut in two at the tool, for a host that runs its tools itself."""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from threading import Lock
from typing import Any, TypeVar, cast

from handrail._core.errors import DefinitionError, ToolDeferred
from handrail._core.results import Result, new_id, note_for_model
from handrail._journal import calls, clock
from handrail._journal.calls import Row, digest_of, scope_of
from handrail._journal.database import JournalError, Transaction
from handrail._journal.decisions import is_id
from handrail._journal.identity import Place
from handrail._journal.journal import Journal
from handrail._journal.records import CallRecord
from handrail._policy.context import Caller
from handrail._policy.copying import duplicate
from handrail._policy.options import ToolOptions
from handrail._policy.table import Options
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._tools import injection, wrapping
from handrail._tools.catalog import Catalog, run_elsewhere
from handrail._tools.conversation import Conversation, caller_in, record_user_texts
from handrail._tools.deferred import Jobs, as_on_record, conclude, free_slots
from handrail._tools.dispatcher import Dispatcher, read_settings, run_observed
from handrail._tools.external import ExternalTool
from handrail._tools.gate_results import Admission, CallOutcome, outcome_of, text_of
from handrail._tools.host import CallerSource, ConversationSource, Host, Origin, memo_of
from handrail._tools.recovery import recover_all, revive
from handrail._tools.settlement import is_answered
from handrail._tools.state import Approver, CallRequest, CallState
from handrail._tools.tool import DEFERRED_SECONDS, Tool

F = TypeVar("F", bound=Callable[..., Any])

ASKING_OPTIONS = ("approval", "rules", "exclusive", "repeats")
_KEPT_CONVERSATIONS = 1_000
_ANY_OBJECT = {"type": "object"}


class Gate:
    """Checks, judges and records the calls of tools that something else runs.

    Args:
        journal: Keeps a record of calls across restarts and processes. Without one, the gate
            remembers its conversations for as long as it lives.
        options: The options of `Toolbox.tool`, by a tool's name or by a glob.
        policy: A TOML file of further settings and rules. Its `journal` is used if none is given
            here.
        approver: A function, sync or async, that is given an `ApprovalRequest` for each call that
            needs approval. It returns `True`, `False`, or `None` for "not yet".
        caller: Who makes the calls that go through `call`: a `Caller`, or a function from the
            run's deps to one.
        conversation: The conversation of those calls: an id, a `Conversation`, or a function from
            the run's deps to either. By default it is the framework's thread, or else the run.

    Raises:
        DefinitionError: If an argument is unusable.

    Example:
        admission = gate.admit("refund", args, conversation="ticket-17")
        if admission.result is None:
            result = gate.settle(admission.id, refund(**admission.args))
    """

    def __init__(
        self,
        journal: Journal | None = None,
        options: Mapping[str, ToolOptions] | None = None,
        policy: str | PathLike[str] | None = None,
        approver: Approver | None = None,
        *,
        caller: CallerSource = None,
        conversation: ConversationSource = None,
    ) -> None:
        settings, file = read_settings(journal, policy, approver)
        self._dispatcher = Dispatcher(settings)
        self._options = Options(options, file)
        self._host = Host(self._dispatcher, caller, conversation, can_pause=True)
        self._catalog = Catalog(self._dispatcher, self._options)
        self._jobs = Jobs(self._host)
        for name in self._options.tables:  # This refuses an unusable option at once.
            stand_in: Any = self._options.tables[name] | {"name": name, "input": _ANY_OBJECT}
            self._dispatcher.define(run_elsewhere, stand_in)
        # Only a rule or a denial reads the user's words, so any other gate keeps nobody's.
        asks = any(any(map(table.get, ASKING_OPTIONS)) for table in self._options.tables.values())
        self._needs_user_texts = bool(asks or self._options.rules or file or conversation)
        self._has_checked_names = False
        self._admitted: OrderedDict[str, CallState] = OrderedDict()
        # A confirmation counts only on the object that gave the notice, so those are kept.
        self._conversations: OrderedDict[tuple[str, Caller | None], Conversation] = OrderedDict()
        self._lock = Lock()

    def define(
        self, name: str, input_schema: object, description: str = "", output: object = None
    ) -> None:
        """Tell the gate of a tool, or of a change to it.

        Args:
            name: The name that the model calls.
            input_schema: The JSON Schema of its arguments, or any other spec of an object.
            description: What the model is told of the tool. A reviewer is shown it too.
            output: A spec for its result. By default it is any JSON.

        Raises:
            DefinitionError: If a spec, or one of the tool's options, is unusable.
        """
        options: Any = {"output": Any if output is None else output} | self._options.of(name)
        options |= {"name": name, "description": description, "input": input_schema}
        tool = self._dispatcher.define(run_elsewhere, options)
        tool.can_run_alone, tool.time_limit = False, tool.policy.timeout or DEFERRED_SECONDS
        with self._lock:
            if earlier := self._dispatcher.lookup(name):
                tool.throttle = earlier.throttle
            self._dispatcher.replace(tool)

    def admit(
        self,
        name: str,
        args: object = None,
        conversation: str | Conversation | None = None,
        caller: Caller | None = None,
        call_id: str | None = None,
        deps: Any = None,
    ) -> Admission:
        """Decide whether a call may run and, if so, record it as running.

        Then run the tool and `settle` the call. One that is not settled within the tool's
        `timeout`, or else an hour, becomes `unknown`.

        Args:
            name: The tool's name.
            args: The arguments, as a dict or as JSON text.
            conversation: The conversation that the call belongs to, or its id.
            caller: On whose behalf the call is made.
            call_id: The host's id for the call. Admitting it again, with the same caller,
                conversation, tool and arguments, resumes the call: it runs once it is approved, and
                is replayed once done. Only a new id can confirm a repeat.
            deps: Any object, which rules and `reconcile` find in their `Context`.

        Returns:
            The admission.

        Raises:
            DefinitionError: If an argument is unusable, or a name in `options` matches no tool.
        """
        request = self._request(name, args, conversation, caller, call_id, deps)
        return run_blocking(self._admit(request, BLOCKING))

    async def admit_async(
        self,
        name: str,
        args: object = None,
        conversation: str | Conversation | None = None,
        caller: Caller | None = None,
        call_id: str | None = None,
        deps: Any = None,
    ) -> Admission:
        """Do what `admit` does, without blocking the event loop.

        Args:
            name: The tool's name.
            args: The arguments, as a dict or as JSON text.
            conversation: The conversation that the call belongs to, or its id.
            caller: On whose behalf the call is made.
            call_id: The host's id for the call.
            deps: Any object, which rules and `reconcile` find in their `Context`.

        Returns:
            The admission.
        """
        request = self._request(name, args, conversation, caller, call_id, deps)
        return await self._admit(request, ASYNC)

    def settle(
        self, id: str, value: Any = None, *, error: BaseException | None = None
    ) -> Result[Any]:
        """Record how an admitted call has ended. With a journal, any process may do this.

        Args:
            id: The admission's id.
            value: What the tool returned.
            error: What the tool raised, if it did not return.

        Returns:
            The checked result, to give to the model.

        Raises:
            LookupError: If no such call was admitted, or it has been settled already.
        """
        return run_blocking(self._settle(id, value, error, BLOCKING))

    async def settle_async(
        self, id: str, value: Any = None, *, error: BaseException | None = None
    ) -> Result[Any]:
        """Do what `settle` does, without blocking the event loop.

        Args:
            id: The admission's id.
            value: What the tool returned.
            error: What the tool raised, if it did not return.

        Returns:
            The checked result, to give to the model.
        """
        return await self._settle(id, value, error, ASYNC)

    def wrap(
        self,
        function: F,
        conversation: str | Conversation | Callable[[], str | Conversation],
        caller: Caller | Callable[[], Caller | None] | None = None,
        call_id: str | Callable[[], str | None] | None = None,
    ) -> F:
        """Return a guarded function, for any framework or workflow engine that takes plain ones.

        It has the name, docstring and parameters of `function`, less any `Context`, and is async if
        that is. It returns the tool's value. Anything else raises `UnwrapError`, whose text is for
        the model. Its options are the gate's for its name, and any that `Toolbox.tool` was given.

        Example:
            safe_refund = gate.wrap(refund, conversation="ticket-17")

        Args:
            function: The tool, sync or async. Each parameter needs a type annotation.
            conversation: The conversation that the calls belong to, or its id. This and the next
                two may be functions of no arguments, which are asked at each call.
            caller: On whose behalf the calls are made.
            call_id: The host's id for the call, as for `admit`. With an engine's id for its step,
                the engine's retry replays. With none, a repeat is never confirmed.

        Returns:
            The wrapper.

        Raises:
            DefinitionError: If the function, one of its options or `conversation` is unusable.
        """
        with self._lock:
            tool = wrapping.define(self._dispatcher, function, self._options.of)
        request_for = wrapping.requester(self._request, tool.name, conversation, caller, call_id)
        return cast(F, wrapping.wrapper_of(self._dispatcher, tool, request_for))

    def call(
        self,
        tool: ExternalTool,
        args: object,
        run: Callable[[dict[str, Any]], Any],
        origin: Origin,
        *,
        validate: Callable[[str], Any] | None = None,
        answer: bool | None = None,
        decode: Callable[[str], dict[str, Any]] | None = None,
    ) -> CallOutcome:
        """Admit a framework's call, run its tool if it may run, and settle it.

        A guard needs no more than this. The gate has the tool in hand here, so `timeout`,
        `attempts`, `resend_within` and `current_context` work too.

        Args:
            tool: The tool, as the framework advertises it now. It needs no `define`.
            args: The arguments, as the model's JSON text or as a dict.
            run: Runs the tool on the checked arguments, and returns its value or a `Returned`. It
                raises `ToolError` for a failure that the tool reports in its framework's way, from
                the framework's exception. It may raise `ToolPaused` or `ToolDeferred`. Any other
                exception means that the tool gave no answer.
            origin: Where the call stands in the framework's run.
            validate: The framework's own validation, from JSON text to a dict or a model of the
                values that the tool will get. Keys, rules and reviewers then see those. It refuses
                the arguments by raising `ValueError`.
            answer: What a person has told the framework of this call, when its run is resumed.
            decode: Makes the arguments for `run` from their checked JSON, in place of `json.loads`.

        Returns:
            The outcome.

        Raises:
            DefinitionError: If the tool's schema or options are unusable.
        """
        start = _on_text(run, decode or json.loads)
        return run_blocking(self._call(tool, args, start, origin, validate, answer, BLOCKING))

    async def call_async(
        self,
        tool: ExternalTool,
        args: object,
        run: Callable[[dict[str, Any]], Awaitable[Any]],
        origin: Origin,
        *,
        validate: Callable[[str], Any] | None = None,
        answer: bool | None = None,
        decode: Callable[[str], dict[str, Any]] | None = None,
    ) -> CallOutcome:
        """Do what `call` does, without blocking the event loop.

        Args:
            tool: The tool, as the framework advertises it now.
            args: The arguments, as the model's JSON text or as a dict.
            run: An async function that runs the tool on the checked arguments.
            origin: Where the call stands in the framework's run.
            validate: The framework's own validation, which is not async.
            answer: What a person has told the framework of this call, when its run is resumed.
            decode: Makes the arguments for `run` from their checked JSON, in place of `json.loads`.

        Returns:
            The outcome.
        """
        return await self._call(
            tool, args, _on_text(run, decode or json.loads), origin, validate, answer, ASYNC
        )

    def settle_deferred(
        self,
        name: str,
        origin: Origin,
        value: Any = None,
        *,
        error: BaseException | None = None,
        recheck: bool = False,
    ) -> CallOutcome | None:
        """Do what `settle` does after `ToolDeferred`, for a framework that cannot keep an id.

        Args:
            name: The tool's name.
            origin: The origin that `call` was given, under any caller. If the history has been
                rewritten since, its `call_id` is looked for in the caller's conversation.
            value: The tool's result, or a `Returned`.
            error: Its failure, if it has no result.
            recheck: Whether the result has just arrived, and so cannot have been passed before. It
                then counts also for a call that has had one, or whose start gave no answer.

        Returns:
            The outcome, or `None` if no such call waits for its result. If the record keeps an
            earlier ending, the outcome is a replay of that one.
        """
        return run_blocking(self._settle_deferred(name, origin, value, error, recheck, BLOCKING))

    async def settle_deferred_async(
        self,
        name: str,
        origin: Origin,
        value: Any = None,
        *,
        error: BaseException | None = None,
        recheck: bool = False,
    ) -> CallOutcome | None:
        """Do what `settle_deferred` does, without blocking the event loop.

        Args:
            name: The tool's name.
            origin: The origin that `call` was given.
            value: The tool's result, or a `Returned`.
            error: Its failure, if it has no result.
            recheck: Whether the result has just arrived, and so cannot have been passed before.

        Returns:
            The outcome, or `None`.
        """
        return await self._settle_deferred(name, origin, value, error, recheck, ASYNC)

    def check_tools(
        self,
        tools: Iterable[ExternalTool],
        *,
        others: Iterable[ExternalTool] = (),
        may_grow: bool = False,
    ) -> None:
        """Check that the options and their rules name tools that exist, before any tool runs.

        A tool that the gate has met once counts from then on.

        Args:
            tools: The tools whose calls go through the gate.
            others: The agent's other tools, which only a rule may name.
            may_grow: Whether more tools may appear later. If so, a name that matches none is an
                error only if it is close to that of a tool with no options of its own. Otherwise
                it is reported once on stderr.

        Raises:
            DefinitionError: If a name is wrong.
        """
        tools = list(tools)
        if self._catalog.needs_check(tool.name for tool in tools):
            self._catalog.meet(tools)
            self._catalog.check(others, may_grow)

    def add_user_text(self, text: str, origin: Origin) -> None:
        """Record the user's words that start a run, for `rules.origin` and to end a denial.

        Nothing is recorded for a run that a tool has started, or for the same words twice in a run.

        Args:
            text: What the user wrote. Never pass what a model or a tool wrote.
            origin: The run. It needs no `reply` or `call_id`.
        """
        run_blocking(self._add_user_texts([text], origin, BLOCKING))

    async def add_user_text_async(self, text: str, origin: Origin) -> None:
        """Do what `add_user_text` does, without blocking the event loop.

        Args:
            text: What the user wrote.
            origin: The run.
        """
        await self._add_user_texts([text], origin, ASYNC)

    def recover(self, deps: Any = None) -> list[CallRecord]:
        """Do what `Toolbox.recover` does, for the tools that the gate knows or has options for.

        Args:
            deps: Any object, which `reconcile` finds in its `Context`.

        Returns:
            The calls that have now been settled.
        """
        return run_blocking(self._recover(deps, BLOCKING))

    async def recover_async(self, deps: Any = None) -> list[CallRecord]:
        """Do what `recover` does, without blocking the event loop.

        Args:
            deps: Any object, which `reconcile` finds in its `Context`.

        Returns:
            The calls that have now been settled.
        """
        return await self._recover(deps, ASYNC)

    async def _recover(self, deps: Any, waiter: Waiter) -> list[CallRecord]:
        dispatcher = self._dispatcher

        def tool_of(row: Row) -> Tool | None:
            may_ask = self._options.of(row.tool).get("reconcile")
            return dispatcher.tool_of(row) or (self._catalog.stand_in_for(row) if may_ask else None)

        return await recover_all(tool_of, dispatcher.settings, dispatcher.store, deps, waiter)

    async def _call(
        self,
        tool: ExternalTool,
        args: object,
        start: Callable[[str], Any],
        origin: Origin,
        validate: Callable[[str], Any] | None,
        answer: bool | None,
        waiter: Waiter,
        may_hold: bool = True,
    ) -> CallOutcome:
        bound = self._catalog.compile(tool).bound_to(start, validate, not waiter.may_block)
        request = self._host.request(tool.name, args, origin, bound, answer)
        if bound.throttle and bound.throttle.jobs:
            await free_slots(bound.throttle, self._dispatcher.store, waiter)
        call = await self._host.call(request, origin, waiter, may_hold)
        outcome = outcome_of(call)
        if isinstance(outcome.result.exception, ToolDeferred):
            await self._jobs.add(call, origin)
        return outcome

    async def _settle_deferred(
        self,
        name: str,
        origin: Origin,
        value: Any,
        error: BaseException | None,
        recheck: bool,
        waiter: Waiter,
    ) -> CallOutcome | None:
        _check_error(error)
        if (row := await self._jobs.find(name, origin, recheck, waiter)) is None:
            return None
        call = self._revive(row, waiter, may_stand_in=True)
        result = as_on_record(call, await conclude(call, value, error))
        note = note_for_model(result)
        return CallOutcome(row.id, result, text_of(result, note), note=note)

    async def _add_user_texts(self, texts: Sequence[str], origin: Origin, waiter: Waiter) -> None:
        if texts and self._needs_user_texts:
            source = digest_of(origin.run or new_id(), *texts)
            await record_user_texts(self._host.conversation_of(origin)[1], texts, source, waiter)

    def _request(
        self,
        name: str,
        args: object,
        conversation: str | Conversation | None,
        caller: Caller | None,
        call_id: str | None,
        deps: Any,
    ) -> CallRequest:
        if not (call_id is None or (isinstance(call_id, str) and call_id)):
            raise DefinitionError("call_id must be a non-empty string, or None")
        if not self._has_checked_names:
            self._options.check_names([tool.name for tool in self._dispatcher.tools()])
            self._options.check_arguments(self._dispatcher.tools())
            self._has_checked_names = True
        chat = self._conversation(conversation, caller)
        caller = caller_in(chat, caller)
        scope = chat._scope if chat else scope_of(caller.id if caller else None)
        id = call_id and digest_of(scope, str(name), call_id)
        place = chat._place(id, id=id) if chat and id else Place(id)
        return CallRequest(name, args, caller, None, deps, chat, place, call_id)

    def _conversation(
        self, given: str | Conversation | None, caller: Caller | None
    ) -> Conversation | None:
        if isinstance(given, Conversation):
            self._dispatcher.check_conversation(given)
        if given is None or isinstance(given, Conversation):
            return given
        opened = self._dispatcher.conversation(given, caller)
        with self._lock:
            kept = self._conversations[given, caller] = self._conversations.pop(
                (given, caller), opened
            )
            if len(self._conversations) > _KEPT_CONVERSATIONS:
                self._conversations.popitem(last=False)
        return kept

    async def _admit(self, request: CallRequest, waiter: Waiter) -> Admission:
        self._forget_overdue()
        call, stages = self._dispatcher.prepare(request, waiter, always_record=True)
        if call.tool.policy.max_concurrency and self._dispatcher.has_journal:
            await self._forget_settled(call.tool, waiter)
        result = await run_observed(call, stages.admission)
        if result is not None:
            own = call.record or (call.facts and call.facts.own)
            return Admission(own.id if own else call.id, result)
        assert call.record is not None
        call.executed, call.attempts, call.span = "unknown", 1, None
        with self._lock:
            self._admitted[call.record.id] = call
        if injection.injections and (lost := injection.take(call.tool.name, "lost_request")):
            return Admission(call.record.id, await self._settle(call.record.id, None, lost, waiter))
        return Admission(call.record.id, None, duplicate(call.arguments), call.context())

    async def _settle(
        self, id: str, value: Any, error: BaseException | None, waiter: Waiter
    ) -> Result[Any]:
        _check_error(error)
        if not is_id(id):
            raise LookupError(f"call {id!r} was not admitted")
        with self._lock:
            call = self._admitted.pop(id, None)
        if call is None:
            row = await self._dispatcher.store.database.run(waiter, _find_unsettled, id)
            call = self._revive(row, waiter, may_stand_in="deferred" in memo_of(row))
        elif self._dispatcher.has_journal:
            await _check_unsettled(call, id, waiter)
        call.waiter = waiter
        return await conclude(call, value, error)

    def _revive(self, row: Row, waiter: Waiter, may_stand_in: bool) -> CallState:
        dispatcher = self._dispatcher
        tool = dispatcher.tool_of(row)
        if tool is None and may_stand_in:  # A guard defines no tools.
            tool = self._catalog.stand_in_for(row)
        if tool is None:
            raise DefinitionError(
                f"call {row.id} is of the tool {row.tool!r}, which is not defined"
            )
        call = revive(tool, row, dispatcher.settings, dispatcher.store, None, waiter)
        call.take_over(row)
        return call

    async def _forget_settled(self, tool: Tool, waiter: Waiter) -> None:
        """Free the slots of a tool's calls that another process has settled."""
        with self._lock:
            own = {id: call for id, call in self._admitted.items() if call.tool.name == tool.name}
        for id, call in own.items() if len(own) >= (tool.policy.max_concurrency or 0) else ():
            with suppress(LookupError):
                await _check_unsettled(call, id, waiter)
            if call.slot is None:
                with self._lock:
                    self._admitted.pop(id, None)

    def _forget_overdue(self) -> None:
        """Free the slots of calls that were never settled. Their records become unknown in time."""
        with self._lock:
            while self._admitted:
                id, call = next(iter(self._admitted.items()))
                if call.record and (call.record.lease or 0) > clock.now():
                    return
                self._admitted.pop(id).release_slot()


def _on_text(run: Callable[[Any], Any], decode: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: run(decode(text))


def _check_error(error: object) -> None:
    if not (error is None or isinstance(error, BaseException)):
        raise DefinitionError("error must be an exception, or None")


async def _check_unsettled(call: CallState, id: str, waiter: Waiter) -> None:
    """Free the call's slot and raise `LookupError`, if another process has settled it."""
    assert call.store is not None
    try:
        with suppress(JournalError):  # Whatever uses the journal next reports an outage.
            await call.store.database.run(waiter, _find_unsettled, id, durable=False)
    except LookupError:
        call.release_slot()
        raise


def _find_unsettled(transaction: Transaction, id: str) -> Row:
    """Return an admitted call, unless its host has settled it."""
    row = calls.find(transaction, id)
    if row is None or not row.attempts:
        raise LookupError(f"call {id} was not admitted")
    if is_answered(transaction, row):
        raise LookupError(f"call {id} is settled already")
    return row
