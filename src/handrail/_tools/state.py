"""What the stages of the pipeline share: the request for a call, and the state of that call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from handrail._core.errors import Executed, ToolDeferred
from handrail._core.outcomes import CRASHES, CallStopped
from handrail._core.results import Failure, Result, failed, new_id
from handrail._journal import clock
from handrail._journal.identity import Place
from handrail._policy.context import (
    ApprovalRequest,
    Caller,
    Context,
    ConversationSnapshot,
    JudgedCall,
    snapshot_of,
)

if TYPE_CHECKING:
    from handrail._contract.checker import Repairs
    from handrail._core.tracing import Span
    from handrail._journal.calls import Row
    from handrail._journal.facts import Facts, Subject
    from handrail._journal.store import Store
    from handrail._policy.judge import Verdict
    from handrail._runtime.waiting import Waiter
    from handrail._tools.conversation import Conversation
    from handrail._tools.throttle import Ticket
    from handrail._tools.tool import Tool

Approver = Callable[[ApprovalRequest], Any]
NO_PLACE = Place()


@dataclass(slots=True)
class CallRequest:
    """One call, as `Toolbox.call`, `run`, MCP or a framework asks for it.

    Attributes:
        name: The tool's name, as the model gave it.
        args: The unchecked arguments, as JSON text or a decoded value.
        caller: On whose behalf the call is made.
        key: An idempotency key that the program chose. It needs a journal.
        deps: Passed to the tool in its `Context`.
        conversation: The conversation that the call belongs to.
        place: Where the call stands in its conversation.
        call_id: The provider's id for the call.
        run_id: The run that log records belong to, unless a `run_scope` is open.
        timeout: Seconds that the call may take at most, even if the tool allows more.
        approver: Replaces the toolbox's approver.
        answer: What a person has told the host of this call. With a journal, a yes counts only for
            the request that this place was already waiting on.
        tool: The tool, if the host has it and it is not registered under `name`.
        memo: What the host keeps with the call's record.
    """

    name: str
    args: object = None
    caller: Caller | None = None
    key: str | None = None
    deps: Any = None
    conversation: Conversation | None = None
    place: Place = NO_PLACE
    call_id: str | None = None
    run_id: str | None = None
    timeout: float | None = None
    approver: Approver | None = None
    answer: bool | None = None
    tool: Tool | None = None
    memo: dict[str, Any] | None = None

    def but(self, **changes: Any) -> CallRequest:
        """Return a copy with some fields changed."""
        changed = CallRequest(*_fields_of_request(self))
        for name, value in changes.items():
            setattr(changed, name, value)
        return changed


_fields_of_request = attrgetter(*(each.name for each in fields(CallRequest)))


class Settings(NamedTuple):
    """The options of a toolbox, which hold for all of its tools."""

    journal: Store | None
    approver: Approver | None
    repair: bool


class CallState:
    """One call on its way through the pipeline. Each stage adds to what earlier ones have set."""

    # The fields that a plain call never touches have their defaults here, so that it does not pay
    # for setting them. The others are set in `__init__`, because Python reads those faster.

    edited_json: bytes | None = None  # What `arguments` were validated from, if they were edited.

    # What the tool's options say of the arguments.
    key: str | None = None
    needs_approval = False
    exclusive: str | None = None

    # The call's admission.
    subject: Subject | None = None
    facts: Facts | None = None
    verdict: Verdict | None = None
    record: Row | None = None  # Its own record, once it waits or runs.
    stored: Row | None = None  # That record as its settlement left it.
    has_made_record = False  # Its id is taken, so a further record needs another.
    journal_has_failed = False
    replayed: Row | None = None  # The record whose result it was given.
    pending_write: Any = None  # The future of its queued transaction, which cleanup waits for.

    has_stopped_waiting = False  # The call has timed out or been cancelled.
    abandoned_attempt: Any = None  # The future of an attempt that was given up, and may still run.
    _id: str | None = None
    _shown: tuple[Any, list[Any]] | None = None

    def __init__(
        self,
        request: CallRequest,
        tool: Tool,
        settings: Settings,
        store: Store | None,
        waiter: Waiter,
    ) -> None:
        self.request = request
        self.tool = tool
        self.settings = settings
        self.store = store  # This is `None` for a call that needs no record.
        self.waiter = waiter
        self.started = perf_counter()

        self.sent_arguments: Any = None  # As the model sent them, after validation.
        self.arguments_json = b""  # What those were validated from.
        self.arguments: Any = None  # With any edit, and with the defaults that a reviewer saw.
        self.arguments_to_run: Any = None  # `arguments`, or a copy that the tool may change.
        self.repairs: Repairs = ()

        # `executed` is correct at every point where the call can be interrupted.
        self.executed: Executed = "no"
        self.attempts = 0
        self.deadline: float | None = None
        self.slot: Ticket | None = None
        self.returned: Any = None
        self.raised: BaseException | None = None

        self.result: Result[Any] | None = None  # Setting this ends the pipeline.
        self.span: Span | None = None
        self.has_id = False

    @property
    def id(self) -> str:
        """The id of the result, and of the record unless the call resumes an earlier one."""
        if self._id is None:
            self._id, self.has_id = new_id(), True
        return self._id

    @property
    def timeout(self) -> float | None:
        limits = (self.tool.policy.timeout, self.request.timeout)
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def approval(self) -> str | None:
        """The id of the request that the call waits for or has used, if a person can see it."""
        row = self.record or self.replayed
        return row.approval if row and self.store and self.store.is_journal else None

    @property
    def work(self) -> Row | None:
        """The record of the call's work: its own, or that of the call that did it instead."""
        facts = self.facts
        done_before = facts.holder if facts and facts.is_equal else None
        return self.stored or self.record or done_before

    def take_over(self, row: Row) -> None:
        """Stand for the latest attempt of a stored call, in order to settle it from here."""
        self._id, self.has_id = row.attempt, True
        # If the record has moved on, settling finds this row out of date, and reads it again.
        self.record = row if row.state == "running" else row._replace(state="running", version=-1)

    def use_arguments(self, arguments: Any) -> None:
        self.arguments = self.arguments_to_run = arguments
        self._shown = None

    @property
    def shown(self) -> Any:
        """The arguments as JSON, with defaults filled in and secrets masked."""
        return self._show()[0]

    @property
    def secrets(self) -> Sequence[Any]:
        """The values that `shown` has masked."""
        return self._show()[1]

    def _show(self) -> tuple[Any, list[Any]]:
        if self._shown is None:
            secrets: list[Any] = []
            self._shown = self.tool.show(self.arguments, secrets), secrets
        return self._shown

    def as_judged(self, now: float) -> JudgedCall:
        tool, request = self.tool, self.request
        connection = request.place.connection
        call = JudgedCall(tool.name, tool.shape, self.shown, request.caller, connection, now)
        return call._replace(totals=self.facts.totals) if self.facts and self.facts.totals else call

    def ask_options(self) -> tuple[str | None, bool, str | None]:
        """Return `(key, whether approval is needed, exclusive value)`, or raise `CallStopped`."""
        policy, context = self.tool.policy, partial(self.context, for_rule=True)
        if not policy.has_functions:
            return None, False, None
        return policy.judge(self.request.caller, self.tool.values(self.arguments), context)

    def context(self, *, for_rule: bool = False) -> Context[Any]:
        """Return the `Context` for the tool, or for one of its rules."""
        request, row = self.request, self.record
        return Context(
            caller=request.caller,
            deps=request.deps,
            call_id=request.call_id or self.id,
            effect_id=row.id if row else self.id,
            key=self.key or request.place.key,
            attempt=self.attempts or 1,
            deadline=self.deadline,
            conversation=self._snapshot(for_rule),
            _call=self.as_judged(clock.now()) if for_rule else None,
            # An isolated tool needs no flag, because its process is killed when the call is given
            # up. A lambda could not be pickled for that process either.
            _is_given_up=None if self.tool.pool else lambda: self.has_stopped_waiting,
        )

    def _snapshot(self, for_rule: bool) -> ConversationSnapshot | None:
        chat = self.request.conversation
        if chat is None or (for_rule and not chat._keeps_history):
            return None
        if self.facts and self.facts.history:
            return snapshot_of(chat.id, chat.caller, self.facts.history)
        own = self.record.id if self.record else None
        return ConversationSnapshot(chat.id, chat.caller, partial(chat._history_without, own))

    def failure_for(self, error: BaseException) -> Failure:
        """Return the failure for an exception that has ended the call."""
        cause: BaseException | None = error
        if isinstance(error, CallStopped):
            stop, cause = error, error.__cause__
        elif isinstance(error, CRASHES):
            stop = CallStopped("internal", "failed, because of an internal error.")
        else:
            stop = CallStopped("cancelled", "was cancelled.")
        return failed(
            stop.category,
            f"{self.tool.name} {stop.reason}",
            self.started,
            executed=stop.executed or self.executed,
            retryable=stop.retryable,
            faults=stop.faults,
            repairs=self.repairs,
            exception=cause,
        )

    def after_attempt(self, callback: Callable[[Any], object]) -> None:
        """Give `callback` the future of the attempt that was given up, once that has ended."""
        if self.abandoned_attempt.done():  # A sync call's loop may be closed, and would not call.
            callback(self.abandoned_attempt)
        else:
            self.abandoned_attempt.add_done_callback(callback)

    def release_slot(self) -> None:
        throttle, slot, self.slot = self.tool.throttle, self.slot, None
        if throttle is None or slot is None:
            return
        # An attempt that was given up keeps its slot for as long as it runs.
        if self.abandoned_attempt:
            self.after_attempt(lambda _: throttle.leave(slot, attempted=True))
        elif self.record and self.tool.counts_jobs and isinstance(self.raised, ToolDeferred):
            throttle.jobs[slot] = self.record.id
        else:
            throttle.leave(slot, attempted=self.attempts > 0)
