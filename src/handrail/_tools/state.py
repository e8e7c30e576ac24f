"""What is asked of one tool call, and what is known about it as it passes through the pipeline."""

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
        derived_key: A key that handrail derived from the call's place in a run or a response. It
            is used if there is no other key, and a journal or a conversation to remember it.
        run_id: The run that log records belong to, unless a `run_scope` is open.
        timeout: Seconds that the call may take at most, even if the tool allows more.
        approver: Replaces the toolbox's approver.
        link: The call's place in a run.
        on_interrupt: Is given the call's result if it is interrupted, and so returns none.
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
    """Each stage of the pipeline reads what earlier stages found, and adds its own findings."""

    # The fields that few calls use have their defaults here, so that the others need not set them.

    # What the tool's options and rules say.
    needs_approval = False
    exclusive: str | None = None
    key_is_optional = False  # The tool is idempotent and the key derived, so it may run twice.
    history: History | None = None  # The conversation, if the rules or the tool can read it.
    answers: Sequence[object] = ()  # One for each rule.
    reviews: tuple[str, ...] = ()  # The reasons for which rules want a person to decide.
    rules_are_current = False
    rules_read_history = False  # A rule of the user's own has read the conversation.

    # Approval.
    approval: StoredRequest | None = None  # The request that the claim will spend.
    outdated_request: str | None = None  # One that shows the tool as it no longer is.
    approved_for: tuple[str, ...] | None = None  # The reviews that were approved, if it was.
    approvals: tuple[str, ...] = ()  # For `meta`: the request that it waits for, or has spent.
    is_waiting = False  # `request_ahead` has found that a person has yet to decide.
    edited_args: Any = None  # A reviewer's arguments, with secrets masked.
    edited_json = b""  # The JSON that they were validated from.

    # The journal.
    may_skip_lookup = True
    skipped_lookup = False  # The transaction of the claim must make the lookup's checks.
    claim: NewClaim | None = None
    claimed = False  # The journal may hold a claim or an entry that this call must settle.
    has_hold = False  # It may hold the `exclusive` value ahead of the claim.
    pending_write: Any = None  # The future of its latest transaction for this call.
    replayed = False

    given_up = False  # Nobody waits for the tool any more.
    abandoned: Any = None  # The future of an attempt that was given up and may still be running.
    _shown: Any = None

    def __init__(
        self, request: CallRequest, tool: Tool, settings: Settings, waiter: Waiter
    ) -> None:
        self.request = request
        self.tool = tool
        self.settings = settings
        self.waiter = waiter
        self.started = perf_counter()

        self.sent_arguments: Any = None  # Validated.
        self.arguments: Any = None  # The same, or with what a request has changed in them.
        self.arguments_to_run: Any = None  # The same, or a copy that the tool is free to change.
        self.arguments_json = b""
        self.repairs: Repairs = ()

        self.key: str | None = None
        self.identity: CallIdentity | None = None  # How the journal knows this call.
        self.slot: Ticket | None = None

        # `executed` is correct at every point where the call can be interrupted.
        self.executed: Executed = "no"
        self.attempts = 0
        self.deadline: float | None = None
        self.returned: Any = None
        self.raised: BaseException | None = None

        self.result: Result[Any] | None = None  # Setting this ends the pipeline.
        self.result_id: str | None = None  # Chosen early only if the tool's `Context` needs it.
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
