"""Settles unknown outcomes by machine: asks the service, or sends the call again under its id.

This happens within the call itself, when a later call meets it, and in `Toolbox.recover`.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from handrail._core.outcomes import CRASHES, CallStopped
from handrail._core.results import Result, failed, succeeded
from handrail._journal import calls, clock, queries
from handrail._journal.calls import NOTICE, Row
from handrail._journal.database import JournalError, Transaction, from_json_column
from handrail._journal.decisions import AS_SETTLED
from handrail._journal.events import Cause
from handrail._journal.identity import Place
from handrail._journal.records import CallRecord, error_to_json, record_from
from handrail._journal.store import Store
from handrail._policy.context import Caller, Context
from handrail._policy.copying import duplicate
from handrail._policy.expressions.options import Inquiry
from handrail._policy.expressions.values import Unjudged
from handrail._runtime.deadline import deadline_after, has_passed, time_left
from handrail._runtime.offload import call_user_function, call_within
from handrail._runtime.waiting import Waiter
from handrail._tools import recording
from handrail._tools.attempts import BACKOFF, attempt, check_output, copy_arguments
from handrail._tools.conversation import Conversation
from handrail._tools.current import current_call
from handrail._tools.edits import arguments_of
from handrail._tools.replay import replay, stored_result
from handrail._tools.settlement import settle, settle_interrupted
from handrail._tools.state import CallRequest, CallState, Settings
from handrail._tools.tool import Tool

_RECONCILE_SECONDS = 60  # This bounds `reconcile` for a tool that has no timeout.
_LONGEST_PAUSE = 600
_TRIES_WITHOUT_PAUSE = 2


@dataclass(frozen=True, slots=True)
class Ran:
    """What `reconcile` returns if the call had its effect.

    Args:
        result: What the tool would have returned. It is checked against the output contract.
    """

    result: Any = None


@dataclass(frozen=True, slots=True)
class NotRun:
    """What `reconcile` returns if the service knows nothing of the call."""


class _WatchedContext(Context[Any]):
    """Notes whether `reconcile` has looked a call up by its effect id."""

    has_given_effect_id = False

    def __getattribute__(self, name: str) -> Any:
        if name == "effect_id":
            object.__setattr__(self, "has_given_effect_id", True)
        return super().__getattribute__(name)


async def recover_own(call: CallState, deadline: float | None) -> None:
    """Try to settle a call that has just ended in doubt, and give it the result if that works."""
    await _try_to_settle(call, deadline)
    if call.stored and call.stored.blocks == NOTICE:  # Its caller does get the result.
        with suppress(CallStopped):
            await recording.transact(
                call, partial(calls.mark_told, rows=[call.stored]), durable=False
            )


async def _try_to_settle(call: CallState, deadline: float | None) -> None:
    row, first = call.stored, call.result
    assert row is not None
    call.tool.remember_arguments(row.id, call.arguments if call.secrets else None)
    while True:
        if (result := await _reconcile(call, row, deadline)) is not None:
            call.result = result
            return
        row = call.stored or row
        pause = BACKOFF.pause(call.attempts - 1)
        is_over = call.attempts >= call.tool.policy.attempts or has_passed(deadline, after=pause)
        if is_over or not _may_resend(call, row):
            break
        await call.waiter.sleep(pause)
        again = _for_record(call, row, time_left(deadline))
        await _resend(again, row)
        call.attempts, row = call.attempts + 1, again.stored or row
        if again.result and row.state == "succeeded":
            call.result, call.stored = again.result, row
            return
        call.stored = row
    # A late result, or another process, may have settled the call meanwhile.
    call.result = replay(call, row) if row.executed == "yes" else first


async def recover_obstacle(call: CallState, row: Row) -> None:
    """Try once to settle an earlier call of the same tool, which is in this call's way."""
    assert call.store is not None and call.subject is not None
    if row.server_id not in (None, call.subject.server_id):
        return
    earlier = revive(call.tool, row, call.settings, call.store, call.request.deps, call.waiter)
    # If this call repeats that one, the host has its call in hand, and any secret is at hand too.
    is_again = row.validated == call.subject.fingerprints.validated
    if is_again and earlier.arguments is None:
        earlier.use_arguments(call.arguments)
    can_resend = call.tool.can_run_alone or (is_again and row is call.work)
    await _recover(earlier, row, can_resend, deadline_after(call.request.timeout))


async def recover_all(
    find_tool: Callable[[Row], Tool | None],
    settings: Settings,
    store: Store,
    deps: Any,
    waiter: Waiter,
) -> list[CallRecord]:
    """Try once to settle each call that is in doubt and due, and return those that are settled."""

    def due_calls() -> list[Row]:
        store.sweep()
        found = {
            row.number: row
            for condition in (queries.IS_UNSETTLED, queries.IS_RECOVERABLE)
            for row in map(Row._make, queries.scan(store.database, queries.CALLS, [condition]))
            if row.is_in_doubt and not 0 < (row.next_recovery or 0) - clock.now() <= _LONGEST_PAUSE
        }
        return [found[number] for number in sorted(found)]

    settled = []
    for row in await call_user_function(waiter, due_calls):
        if (tool := find_tool(row)) and tool.policy.recovers:
            call = revive(tool, row, settings, store, deps, waiter)
            latest = await _recover(call, row, tool.can_run_alone, None)
            if latest and latest.executed != "unknown":
                settled.append(record_from(latest))
            elif latest:
                await store.database.run(waiter, _put_off, tool, row.id, durable=False)
    return settled


def revive(
    tool: Tool, row: Row, settings: Settings, store: Store, deps: Any, waiter: Waiter
) -> CallState:
    """Return a call that stands for a stored one. Its `arguments` are `None` if they are lost."""
    context = from_json_column(row.context) or {}
    caller = Caller(row.caller, scopes=context.get("scopes", ())) if row.caller else None
    chat = None
    if row.conversation and row.scope:
        chat = Conversation(row.conversation, caller, store, bool(row.is_named), scope=row.scope)
    place = Place(key=context.get("key"))
    request = CallRequest(row.tool, None, caller, None, deps, chat, place, context.get("call_id"))
    call = CallState(request, tool, settings, store, waiter)
    call.record, call.key, call.executed = row, from_json_column(row.key), "unknown"
    call.attempts = row.attempts
    call.use_arguments(arguments_of(tool, row))
    return call


async def _recover(
    call: CallState, row: Row, can_resend: bool, deadline: float | None
) -> Row | None:
    """Make one try for a stored call. Return its row, or `None` if another has got there first."""
    try:
        if call.arguments is None:
            await _note(call, row, "Its arguments are not all stored, so a person must settle it.")
        elif await _reconcile(call, row, deadline) is None:
            row = call.stored or row
            if can_resend and _may_resend(call, row):
                call = _for_record(call, row, time_left(deadline))
                await _resend(call, row)
                return call.stored if call.result is not None else None
            return row if row.is_in_doubt else None
    except CallStopped as stop:
        if isinstance(stop.__cause__, JournalError):
            raise stop.__cause__ from None
        raise
    return call.stored


async def _reconcile(call: CallState, row: Row, deadline: float | None) -> Result[Any] | None:
    """Ask the service. Return the call's result if this settles it, or else `None`."""
    policy, asked_at = call.tool.policy, clock.now()
    if policy.reconcile is None:
        return None
    limit = min(policy.timeout or _RECONCILE_SECONDS, time_left(deadline) or float("inf"))
    asking = _for_record(call, row, None)
    asking.deadline = deadline_after(limit)
    context = _WatchedContext(**vars(asking.context()))
    token = current_call.set(asking if row.context else context)
    try:
        if isinstance(policy.reconcile, Inquiry):
            id = context.effect_id if policy.reconcile.reads_effect_id else row.id
            answer: object = await _inquire(asking, policy.reconcile, id, limit)
        else:
            arguments = duplicate(call.tool.values(call.arguments)), context
            answer = await call_within(call.waiter, asking.deadline, policy.reconcile, *arguments)
    except CRASHES as error:
        asking.has_stopped_waiting = True
        answer = error
    finally:
        current_call.reset(token)
    if isinstance(answer, NotRun) and row.context is None and context.has_given_effect_id:
        finding = "It began before its tool could recover, so the service may not have its id."
        await _note(call, row, finding)
        return None
    if isinstance(answer, Ran):
        result, reason = _checked(call, answer.result), "The service says that it ran."
    elif isinstance(answer, NotRun):
        message = f"{call.tool.name} did not run: it gave no answer, and the service never got it."
        result = failed("tool_error", message, call.started, retryable=True)
        reason = "The service says that it did not run."
    else:
        await _note(call, row, _no_answer(answer))
        return None
    if result.success:
        state, changes = "succeeded", stored_result(call, result)
    else:
        state = "not_run" if isinstance(answer, NotRun) else "failed"
        changes = {"executed": result.error.executed, "error": error_to_json(result.error)}

    def work(transaction: Transaction) -> bool:
        call.stored = now = calls.find(transaction, row.id)
        if now is None or not now.is_in_doubt:
            return False
        # A request may still be on its way for a while after its attempt has ended.
        if state == "not_run" and asked_at < (now.lease or 0) + policy.settle_after:
            finding = _finding(now, f"{reason} It is too early to be sure.")
            call.stored = calls.update(transaction, now, finding=finding)
            return False
        fields = AS_SETTLED | changes | {"output": None}
        if state == now.state:
            call.stored = calls.update(transaction, now, state=state, **fields)
        else:
            call.stored = calls.transition(
                transaction, now, state, Cause("reconcile", reason), **fields
            )
        return True

    return result if await recording.transact(call, work) else None


async def _inquire(call: CallState, inquiry: Inquiry, effect_id: str, limit: float) -> object:
    """Ask another tool, as a policy's `reconcile` says. That call is not judged or recorded."""
    judged, asked = call.as_judged(clock.now()), call.tool.find_other(inquiry.tool)
    if asked is None or len({tool.server for tool in (call.tool, asked)} - {None}) > 1:
        raise Unjudged(f"there is no tool {inquiry.tool} beside {call.tool.name}")
    asked, request = asked.standalone(), call.request
    request = CallRequest(asked.name, None, request.caller, None, request.deps, timeout=limit)
    lookup = CallState(request, asked, call.settings, None, call.waiter)
    lookup.use_arguments(asked.check_arguments(inquiry.arguments(judged, effect_id), False)[0])
    token = current_call.set(lookup)
    try:
        await _run_tool(lookup)
    finally:
        current_call.reset(token)
    assert lookup.result is not None
    if not lookup.result.success:
        raise Unjudged(f"{asked.name} failed ({lookup.result.error.category})")
    found = asked.data_to_record(lookup.result.to_dict()["data"])
    ran, result = inquiry.finding(judged, effect_id, found)
    return Ran(result) if ran else None if ran is None else NotRun()


def _no_answer(answer: object) -> str:
    if isinstance(answer, Unjudged):
        return f"reconcile could not tell: {answer}."
    if answer is None:
        return "reconcile could not tell yet."
    if isinstance(answer, TimeoutError):
        return "reconcile timed out."
    how = "raised" if isinstance(answer, BaseException) else "returned an unusable"
    return f"reconcile {how} {type(answer).__name__}."


def _checked(call: CallState, value: Any) -> Result[Any]:
    try:
        data, snapshot = call.tool.check_found(call.arguments, value)
    except CallStopped as stop:
        stop.executed = "yes"
        return call.failure_for(stop)
    return succeeded(data, snapshot, call.repairs, call.started)


def _may_resend(call: CallState, row: Row) -> bool:
    """A call that began without `resend_within` may not have given the service its effect id."""
    then = (from_json_column(row.context) or {}).get("resend_within")
    window = then and call.tool.time_limit is None and call.tool.policy.resend_within
    return bool(
        window and row.state == "unknown" and 0 <= clock.now() - (row.started or 0) < window
    )


async def _resend(call: CallState, row: Row) -> None:
    """Run the tool once more under the same record. `call.result` stays unset if another has."""

    def begin(transaction: Transaction) -> Row | None:
        call.stored = now = calls.find(transaction, row.id)
        if now is None or now.attempts != row.attempts or not _may_resend(call, now):
            return None
        fields = recording.attempt_fields(call, now.attempts + 1) | {"process": "resend"}
        call.record = calls.transition(transaction, now, "running", Cause("resend"), **fields)
        return call.record

    token = current_call.set(call)
    try:
        if await recording.transact(call, begin):
            recording.hold_lease(call)
            await _run_tool(call)
            await settle(call)
    except BaseException as error:
        if not isinstance(error, CRASHES):
            call.result = call.failure_for(error)
            await settle_interrupted(call, error)
        raise
    finally:
        current_call.reset(token)


async def _run_tool(call: CallState) -> None:
    try:
        copy_arguments(call)
        call.deadline = deadline_after(call.timeout)
        if (rest := attempt(call)) is not None:
            await rest
        check_output(call)
    except CRASHES as error:
        call.result = call.failure_for(error)


def _for_record(call: CallState, row: Row, timeout: float | None) -> CallState:
    """Return a fresh call with the arguments of `call`, for one more step on its record."""
    request = call.request.but(timeout=None if timeout is None else max(timeout, 1e-6))
    fresh = CallState(request, call.tool, call.settings, call.store, call.waiter)
    fresh.record, fresh.key, fresh.executed = row, call.key, "unknown"
    fresh.attempts, fresh.repairs = call.attempts, call.repairs
    fresh.use_arguments(call.arguments)
    return fresh


async def _note(call: CallState, row: Row, text: str) -> None:
    """Store a finding that settles nothing, for whoever looks into the call."""

    def work(transaction: Transaction) -> None:
        call.stored = now = calls.find(transaction, row.id)
        if now and now.is_in_doubt:
            call.stored = calls.update(transaction, now, finding=_finding(now, text))

    await recording.transact(call, work, durable=False)


def _finding(row: Row, text: str) -> str:
    return json.dumps((from_json_column(row.finding) or {}) | {"text": text, "time": clock.now()})


def _put_off(transaction: Transaction, tool: Tool, id: str) -> None:
    """Make `recover` wait longer each time that it fails to settle a call."""
    if (row := calls.find(transaction, id)) and row.is_in_doubt:
        finding, now = from_json_column(row.finding) or {}, clock.now()
        tries = finding["tries"] = finding.get("tries", 0) + 1
        pause = 2 ** min(tries - _TRIES_WITHOUT_PAUSE - 1, 20) * (tries > _TRIES_WITHOUT_PAUSE)
        due = now + min(pause, _LONGEST_PAUSE)
        # The first moment at which the service's "no" is believed is worth a try of its own.
        if now < (believed := (row.lease or 0) + tool.policy.settle_after) < due:
            due = believed
        calls.update(transaction, row, finding=json.dumps(finding), next_recovery=due)
