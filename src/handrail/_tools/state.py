"""What is asked of one tool call, and what is known about it as it passes through the pipeline."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from handrail._contract.checker import Repairs
from handrail._core.errors import Executed
from handrail._core.results import Result
from handrail._core.tracing import Span
from handrail._journal.store import CallIdentity, Store, StoredRequest
from handrail._runtime.waiting import Waiter
from handrail._tools.context import ApprovalRequest, Caller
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
        call_id: The provider's id for the call.
        derived_key: A key that handrail derived from the call's place in a run or a response. It
            is used if there is a journal and no other key.
        run_id: The run that log records belong to, unless a `run_scope` is open.
        timeout: Seconds that the call may take at most, even if the tool allows more.
        approver: Replaces the toolbox's approver.
    """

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


class Settings(NamedTuple):
    """The options of a toolbox, which hold for all of its tools."""

    store: Store | None
    approver: Approver | None
    repair: bool


class CallState:
    """Each stage of the pipeline reads what earlier stages found, and adds its own findings."""

    # The fields that few calls use have their defaults here, so that the others need not set them.
    needs_approval = False
    key_is_optional = False  # The tool is idempotent and the key derived, so it may run twice.
    approval: StoredRequest | None = None  # The request that the claim will spend.
    claimed = False  # The journal may hold a claim that this call must settle.
    pending_write: Any = None  # The future of the journal's latest transaction for this call.
    given_up = False  # Nobody waits for the tool any more.
    abandoned: Any = None  # The future of an attempt that was given up and may still be running.
    replayed = False

    def __init__(
        self, request: CallRequest, tool: Tool, settings: Settings, waiter: Waiter
    ) -> None:
        self.request = request
        self.tool = tool
        self.settings = settings
        self.waiter = waiter
        self.started = perf_counter()

        self.arguments: Any = None  # Validated.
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
