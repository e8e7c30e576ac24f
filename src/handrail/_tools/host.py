"""Puts the calls of a framework's run in their conversation and place, and makes them."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal, TypeAlias

from handrail._core.errors import DefinitionError, ToolPaused
from handrail._core.outcomes import CallStopped
from handrail._core.results import new_id
from handrail._journal import calls, clock
from handrail._journal.calls import Row, digest_of
from handrail._journal.conversations import check_conversation_id
from handrail._journal.database import Transaction, from_json_column
from handrail._journal.identity import Place
from handrail._journal.store import Store
from handrail._policy import wording
from handrail._policy.context import Caller
from handrail._policy.judge import Hold, Refuse
from handrail._runtime.waiting import ASYNC, Waiter
from handrail._tools.call import finish, request_ahead
from handrail._tools.conversation import Conversation, caller_in, enclosing_conversation
from handrail._tools.dispatcher import Dispatcher, report_exception, run_observed
from handrail._tools.identity import fields_of, identify
from handrail._tools.order import order
from handrail._tools.state import CallRequest, CallState
from handrail._tools.tool import Tool

CallerSource: TypeAlias = Caller | Callable[[Any], Caller | None] | None
ConversationSource: TypeAlias = (
    str | Conversation | Callable[[Any], str | Conversation | None] | None
)
Stop: TypeAlias = Literal["refused", "unfinished", "length"]

_KEPT_NOTICES = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """Where a call stands in a framework's run. Each id must stay the same when that is resumed.

    Args:
        run: The id of the run: all that follows one message of the user's. Only there can a model
            confirm a repeat. If it is resumed twice, a tool's nth effect happens once.
        reply: The id of the model's reply that holds the call. A model that is asked again gives
            a reply with another id.
        call_id: The provider's id for the call.
        seen: The ids of the run's earlier replies, oldest first.
        before: The ids of the calls that come before this one in its reply.
        earlier: The calls that the model's history holds before this reply, each as
            `(tool, call id, arguments)`. This is how a call whose outcome is unknown locks its
            tool in a later run that is in another conversation, or in none.
        thread: The id of the framework's thread or session, with its user's id if it has one.
            That is the call's conversation, unless the gate has another. Without one, the run is.
        is_named: Whether the program chose the thread's id. Rules need that of a conversation.
        deps: The run's deps, for `Context.deps` and for the gate's `caller` and `conversation`.
        stop: How the reply ended, if it ended badly. No call of a "refused" or "unfinished" reply
            runs. "length" says that this call ends a reply which was cut off.
        key: The call's idempotency key. By default it is made from the three ids.
        log_id: The run's id in log records.
    """

    run: str | None
    reply: str | None = None
    call_id: str | None = None
    seen: Sequence[str] = ()
    before: Sequence[str] = ()
    earlier: Sequence[tuple[str, str | None, object]] = ()
    thread: str | None = None
    is_named: bool = True
    deps: Any = None
    stop: Stop | None = None
    key: str | None = None
    log_id: str | None = None


class Host:
    """The side of a dispatcher that faces a framework. A gate has one, and so has an adapter.

    Args:
        can_pause: Whether the framework's run pauses for a call that needs a person.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: CallerSource,
        conversation: ConversationSource,
        can_pause: bool,
    ) -> None:
        if not (caller is None or isinstance(caller, Caller) or callable(caller)):
            raise DefinitionError("caller must be a Caller, or a function from deps to a Caller")
        if not (isinstance(conversation, Conversation | None) or callable(conversation)):
            check_conversation_id(conversation)
        self.dispatcher, self._can_pause = dispatcher, can_pause
        self._caller, self._conversation = caller, conversation
        self.caller_needs_deps = callable(caller) or (caller is None and callable(conversation))
        # Calls that come from no run are in this one, and these of them have had a notice.
        self._run = new_id()
        self._noticed: tuple[str, ...] = ()

    def caller_of(self, deps: Any) -> Caller | None:
        caller = self._caller(deps) if callable(self._caller) else self._caller
        if not (caller is None or isinstance(caller, Caller)):
            raise DefinitionError("the function given as caller must return a Caller or None")
        given = None if caller and callable(self._conversation) else self._given(deps)
        return caller_in(given, caller) if isinstance(given, Conversation) else caller

    def conversation_of(self, origin: Origin) -> tuple[Caller | None, Conversation, str | None]:
        """Return the run's caller, its conversation, and that one's id if the program gave it."""
        caller, given = self.caller_of(origin.deps), self._given(origin.deps)
        if isinstance(given, Conversation):
            self.dispatcher.check_conversation(given)
            return caller_in(given, caller), given, given.id
        if given is not None:
            return caller, self.dispatcher.conversation(given, caller), given
        outer, thread = enclosing_conversation(), origin.thread
        if thread and not (thread.isprintable() and len(thread) <= 256):
            thread = digest_of(thread)
        if thread and origin.is_named and not (outer and outer._is_named):
            return caller, self.dispatcher.conversation(thread, caller), None
        chat = self.dispatcher.default_conversation(thread or _run_of(origin) or new_id(), caller)
        return caller or chat.caller, chat, None

    def request(
        self,
        name: str,
        args: object,
        origin: Origin,
        tool: Tool | None = None,
        answer: bool | None = None,
    ) -> CallRequest:
        caller, chat, given = self.conversation_of(origin)
        key, run = origin.key, _run_of(origin, given)
        if key is None and run and origin.call_id:
            key = digest_of(run, origin.reply, origin.call_id)
        # Journals hold this id for the runs that are paused, so its formula must not change.
        id = key and digest_of(caller.id if caller else None, given, name, key)
        if run and origin.reply:
            place = Place(id, run, origin.reply, origin.seen, key, may_branch=True)
        else:
            reply = origin.reply or origin.call_id or new_id()
            place = Place(id, self._run, reply, self._noticed, key, has_history=False)
        place = place._replace(can_pause=self._can_pause, earlier=origin.earlier)
        if origin.stop == "length":
            args = _as_truncated(args)
        request = CallRequest(name, args, caller, None, origin.deps, chat, place, origin.call_id)
        return request.but(run_id=origin.log_id, answer=answer, tool=tool)

    async def call(
        self, request: CallRequest, origin: Origin, waiter: Waiter, may_hold: bool
    ) -> CallState:
        """Make a call, in its turn if it has rules, and return it with its result.

        With `may_hold`, such a call pauses too if an earlier call of its reply has paused.
        """
        call, stages = self.dispatcher.prepare(request, waiter)
        place, steps = request.place, stages.whole
        own, *earlier = _in_order(place, origin)
        order.begin(own)
        try:
            if origin.stop in ("refused", "unfinished"):
                steps = (_refuse_reply if origin.stop == "refused" else _refuse_unfinished,)
            elif (
                call.tool.policy.rules
                and await order.wait(own, earlier, waiter)
                and may_hold
                and request.answer is not False
            ):
                return await self._hold(request, waiter)
            await run_observed(call, steps)
        finally:
            order.end(own, call.result is None or is_paused(call))
        report_exception(call)
        if place.run == self._run and isinstance(call.verdict, Refuse) and call.verdict.is_notice:
            self._noticed = (*self._noticed[-_KEPT_NOTICES:], place.reply or "")
        return call

    async def must_pause(
        self, request: CallRequest, origin: Origin, asks_itself: Callable[[], Awaitable[bool]]
    ) -> bool:
        """Return whether a call will wait, and store any approval request that it needs."""
        call, stages = self.dispatcher.prepare(request, ASYNC)
        own, *earlier = _in_order(request.place, origin)
        order.begin(own)
        is_held = True
        try:
            follows_pause = bool(call.tool.policy.rules) and await order.wait(own, earlier, ASYNC)
            await request_ahead(call, stages)
            is_held = follows_pause or isinstance(call.verdict, Hold) or await asks_itself()
        finally:
            order.end(own, True if is_held else None)
        return is_held

    async def record_of(self, name: str, origin: Origin, waiter: Waiter) -> Row | None:
        """Return the latest record of a call that has waited or run."""
        store, place = self.locate(name, origin)

        def find(transaction: Transaction) -> Row | None:
            rows = calls.select(transaction, "place = ? ORDER BY number + 0", place)
            memo = json.dumps({key: item for row in rows for key, item in memo_of(row).items()})
            own = [row for row in rows if row.state != "refused" or row.approval or row.joined]
            row = own[-1] if own else None
            if row and row.joined:
                row = calls.find_request(transaction, row.joined)
            return row and row._replace(memo=memo)

        return await store.database.run(waiter, find, durable=False) if place else None

    async def remember(self, name: str, origin: Origin, waiter: Waiter, **memo: Any) -> None:
        """Keep something with a call's records, for when its run is resumed."""
        store, place = self.locate(name, origin)

        def add(transaction: Transaction) -> None:
            sql = "UPDATE handrail_calls SET memo = ? WHERE id = ?"
            for row in calls.select(transaction, "place = ?", place):
                transaction.send(sql, json.dumps(memo_of(row) | memo), row.id)

        await store.database.run(waiter, add)

    def locate(self, name: str, origin: Origin) -> tuple[Store, str | None]:
        request = self.request(name, None, origin)
        assert request.conversation is not None
        return request.conversation._store, request.place.id

    async def _hold(self, request: CallRequest, waiter: Waiter) -> CallState:
        """Pause a call until an earlier one has ended. A person can review both at once."""
        call, stages = self.dispatcher.prepare(request, waiter)
        await request_ahead(call, stages)
        call.result = call.failure_for(wording.awaits_approval(call.approval, False))
        if call.record is None:
            await _record_pause(call, waiter)
        finish(call, call.result)
        return call

    def _given(self, deps: Any) -> str | Conversation | None:
        return self._conversation(deps) if callable(self._conversation) else self._conversation


def memo_of(row: Row | None) -> dict[str, Any]:
    return (from_json_column(row.memo) if row else None) or {}


def is_paused(call: CallState) -> bool:
    """Return whether a call waits for a person, or its tool has paused the run."""
    error = call.result.error if call.result is not None else None
    return isinstance(call.raised, ToolPaused) or bool(
        error and error.category == "approval_required"
    )


async def _record_pause(call: CallState, waiter: Waiter) -> None:
    """Store a call as pending although it asks nobody, unless it has a record already."""
    assert call.store is not None

    def work(transaction: Transaction) -> None:
        assert call.store is not None
        found = calls.select(transaction, "place = ?", call.request.place.id)
        if not any(row.state not in ("refused", "withdrawn", "expired") for row in found):
            if call.subject is None and call.arguments is not None:
                identify(call)
            fields = {"id": call.id, "state": "pending"}
            expires = {"expires": clock.now() + call.store.approval_ttl}
            call.record = calls.insert(transaction, fields_of(call) | fields | expires)

    await call.store.database.run(waiter, work)


def key_of(*parts: object) -> str:
    """Return a call's key. Journals hold these, so neither this nor its parts may change."""
    return sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def _in_order(place: Place, origin: Origin) -> list[object]:
    """Name a call, and then the earlier calls of its reply, for `order`."""
    return [(place.run, place.reply, id) for id in (origin.call_id, *origin.before)]


def _run_of(origin: Origin, given: str | None = None) -> str | None:
    """Return the run's id in the journal. Runs in two named conversations are never one."""
    return origin.run and digest_of(given, origin.thread if origin.is_named else None, origin.run)


def _refuse_reply(call: CallState) -> None:
    reason = "was not run, because the reply that called it was refused or filtered."
    raise CallStopped("refusal", reason)


def _refuse_unfinished(call: CallState) -> None:
    reason = "was not run, because the reply that called it did not finish."
    raise CallStopped("model_error", reason, retryable=True)


def _as_truncated(args: object) -> str:
    """Return the last arguments of a cut-off reply as JSON text that is visibly cut off.

    The framework may have closed the open brackets when it decoded the arguments. 1250 may then
    have become 12, or `dry_run` may be missing.
    """
    if isinstance(args, str) and args.strip():
        return args
    return json.dumps(args if isinstance(args, dict) else {})[:-1]
