"""The input of one tool call, and the state that the pipeline's stages build up for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from handrail._contract.checker import Repairs
from handrail._core.errors import Executed
from handrail._core.results import Result
from handrail._core.tracing import Span
from handrail._journal.claims import NewClaim
from handrail._journal.conversations import History
from handrail._journal.identity import CallIdentity, RunLink
from handrail._journal.requests import StoredRequest
from handrail._journal.store import Store
from handrail._runtime.waiting import Waiter
from handrail._tools.arguments import show
from handrail._tools.context import ApprovalRequest, Caller
from handrail._tools.conversation import Conversation
from handrail._tools.throttle import Ticket
from handrail._tools.tool import Tool

Approver = Callable[[ApprovalRequest], Any]


class CallRequest(NamedTuple):
    """One call, as `Toolbox.call`, `run`, MCP or a framework asks for it.

    Attributes:
        name: The tool's name, as the model gave it.
        args: The unchecked arguments, as JSON text or a decoded value.
        caller: On whose behalf the call is made.
        key: An idempotency key that the program chose. It needs a journal.
        deps: Passed to the tool in its `Context`.
        conversation: The conversation that the call belongs to.
        call_id: The provider's id for the call.
        derived_key: A key that handrail derived from the call's position in a run or a response. It
            is used only if the call has no other key, and there is a journal or a conversation to
            store it in.
        run_id: The run that log records belong to, unless a `run_scope` is open.
        timeout: Seconds that the call may take at most, even if the tool allows more.
        approver: Replaces the toolbox's approver.
        link: The call's place in a run.
        on_interrupt: A function that receives the call's result when the call is interrupted, since
            the call then raises and returns nothing.
    """

    name: str
    args: object = None
    caller: Caller | None = None
    key: str | None = None
    deps: Any = None
    conversation: Conversation | None = None
    call_id: str | None = None
    derived_key: str | None = None
    run_id: str | None = None
    timeout: float | None = None
    approver: Approver | None = None
    link: RunLink = RunLink()
    on_interrupt: Callable[[Result[Any]], object] | None = None


class Settings(NamedTuple):
    """The options of a toolbox, which hold for all of its tools."""

    store: Store | None
    approver: Approver | None
    repair: bool


class CallState:
    """The state of one call. Each stage reads what earlier stages set, and adds to it."""

    # Fields that few calls use have class-level defaults, so that `__init__` need not set them.

    # These fields hold the verdicts of the tool's options and rules.

    needs_approval = False
    exclusive: str | None = None
    # True if the tool is idempotent and its key is derived. Such a key is not claimed, so the tool
    # may run twice.
    key_is_optional = False
    # The conversation's history is loaded only if the rules or the tool can read it.
    history: History | None = None
    answers: Sequence[object] = ()  # This holds each rule's answer, in the order of the rules.
    # These are the reasons for which the rules want a person to decide.
    reviews: tuple[str, ...] = ()
    # True while `answers` can be trusted. A wait or a change of the arguments makes them stale.
    rules_are_current = False
    # True if a user's rule, as opposed to a ready-made one, has read the history.
    rules_read_history = False

    # These fields track the call's approval.

    # This is the approval request that the claim's transaction will spend.
    approval: StoredRequest | None = None
    # This is the id of an approval request that no longer matches the tool, and must be withdrawn.
    outdated_request: str | None = None
    # Once the call is approved, this holds the review reasons that the approval covers.
    approved_for: tuple[str, ...] | None = None
    # This becomes `meta.approvals`: the approval request that the call waits for, or has spent.
    approvals: tuple[str, ...] = ()
    is_waiting = False  # `request_ahead` sets this if the call still needs a person's decision.
    # If a reviewer edited the arguments, these are the new ones, with secrets masked.
    edited_args: Any = None
    edited_json = b""  # This is the JSON from which the edited arguments were validated.

    # These fields track the use of the journal.

    # Only the first `recall` of a call may skip its lookup in the journal.
    may_skip_lookup = True
    # True if `recall` skipped its lookup, so the claim's transaction must make those checks.
    skipped_lookup = False
    claim: NewClaim | None = None
    # True if the journal may hold a claim or a conversation entry that this call must settle.
    claimed = False
    # True if the call may have taken its `exclusive` value ahead of its claim.
    has_reserved = False
    # This is the future of the call's latest queued transaction, which cleanup must wait for.
    pending_write: Any = None
    replayed = False

    # True once the call has timed out or been cancelled, so nobody waits for the tool.
    has_stopped_waiting = False
    # This is the future of an attempt that was given up and may still be running.
    abandoned_attempt: Any = None
    _shown: Any = None

    def __init__(
        self, request: CallRequest, tool: Tool, settings: Settings, waiter: Waiter
    ) -> None:
        self.request = request
        self.tool = tool
        self.settings = settings
        self.waiter = waiter
        self.started = perf_counter()

        self.sent_arguments: Any = None  # These are the model's arguments, after validation.
        # These are `sent_arguments` with an approval request's edit or defaults applied.
        self.arguments: Any = None
        # The tool is given `arguments`, or a copy that it is free to change.
        self.arguments_to_run: Any = None
        self.arguments_json = b""
        self.repairs: Repairs = ()

        self.key: str | None = None
        # This identifies the call in the journal. It is computed on first use.
        self.identity: CallIdentity | None = None
        self.slot: Ticket | None = None

        # `executed` is correct at every point where the call can be interrupted.
        self.executed: Executed = "no"
        self.attempts = 0
        self.deadline: float | None = None
        self.returned: Any = None
        self.raised: BaseException | None = None

        self.result: Result[Any] | None = None  # Setting this ends the pipeline.
        # The result's id is chosen early only if a `Context` needs it.
        self.result_id: str | None = None
        self.span: Span | None = None

    @property
    def caller(self) -> Caller | None:
        return self.request.caller

    @property
    def conversation(self) -> Conversation | None:
        return self.request.conversation

    @property
    def link(self) -> RunLink:
        return self.request.link

    def use_arguments(self, arguments: Any) -> None:
        self.arguments = self.arguments_to_run = arguments
        self._shown = None

    def shown_arguments(self) -> Any:
        """Return the arguments as JSON, with defaults filled in and secrets masked."""
        if self._shown is None:
            self._shown = show(self.tool.inputs, self.arguments)
        return self._shown
