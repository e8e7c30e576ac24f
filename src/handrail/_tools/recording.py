"""Writes a call's record before its tool starts: as pending, as running, or as ended without it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from handrail._core.outcomes import CallStopped
from handrail._core.results import Error, Result, executed_by, new_id
from handrail._journal import calls, clock, expiry, leases
from handrail._journal.calls import LOCK, NOTICE, Row
from handrail._journal.database import JournalError, Transaction
from handrail._journal.events import Cause
from handrail._journal.identity import Fingerprints
from handrail._journal.records import Request, error_to_json
from handrail._journal.states import WAITING
from handrail._policy import wording
from handrail._policy.judge import Refuse
from handrail._tools.arguments import fingerprints
from handrail._tools.fixed import fixed_arguments
from handrail._tools.identity import fields_of
from handrail._tools.state import CallState

T = TypeVar("T")

_FOR_EVER = 10**9  # The lease of a call in memory, which ends with its process anyway.
_OF_THE_ENDING = ("data", "error", "source", "verdicts", "policy")
_NOT_STORED = {
    "no": "did not run, because",
    "yes": "ran, but its outcome was not stored, because",
    "unknown": "may have run, but its outcome was not stored, because",
}


async def transact(call: CallState, work: Callable[[Transaction], T], durable: bool = True) -> T:
    """Run one of a call's transactions. Cancelling the call does not cut it short."""
    assert call.store is not None
    database = call.store.database
    try:
        if call.waiter.may_block or not database.can_block:
            return database.transact(work, durable=durable)
        call.pending_write = future = database.submit(work, durable=durable)
        await call.waiter.wait(future, None)
        return future.result()
    except Exception as error:
        call.journal_has_failed = True
        reason = error.reason if isinstance(error, JournalError) else "failed"
        executed = call.executed if call.result is None else executed_by(call.result)
        message = f"{_NOT_STORED[executed]} the journal {reason}."
        raise CallStopped("internal", message, executed=executed) from error


def sweep_facts(transaction: Transaction, call: CallState) -> None:
    """Make the moves that time has made due for the calls in this call's facts."""
    assert call.facts is not None
    for row in call.facts.overdue:
        expiry.sweep(transaction, also=row.id)


def store_schema(transaction: Transaction, call: CallState) -> None:
    """Store the tool's input schema, by which a backtest reads the recorded arguments."""
    sql = "INSERT INTO handrail_schemas (id, input) VALUES (?, ?) ON CONFLICT DO NOTHING"
    transaction.send(sql, *call.tool.stored_schema)


def hold(
    transaction: Transaction, call: CallState, reasons: tuple[str, ...], request: Row | None
) -> Row:
    """Return the call's pending record. A new one is made unless `request` shows every reason."""
    assert call.store is not None and call.subject is not None
    if request and request.state == "pending" and set(reasons) <= set(Request.of(request).why):
        _join(transaction, call, request)
        return request
    _withdraw(transaction, call, "It has to ask again.")
    now, spec, id, fixed = clock.now(), call.tool.spec(), _unused_id(call), fixed_arguments(call)
    asked = Request(now, list(reasons), spec.description, spec.input_schema, fixed=fixed)
    fields = fields_of(call) | {"id": id, "state": "pending", "approval": id}
    fields |= {"bound": call.subject.bound, "expires": now + call.store.approval_ttl}
    if request and request.edit is not None:  # The next reviewer is shown the last one's edit.
        asked, fields["edit"] = replace(asked, shown=Request.of(request).shown), request.edit
    return calls.insert(transaction, fields | {"request": asked.to_json()})


def _join(transaction: Transaction, call: CallState, request: Row) -> None:
    """Note that a paused call waits for the request of an equal call from another reply.

    The tool then runs once, and both calls get its result.
    """
    assert call.facts is not None
    place = call.request.place
    is_other = request is not call.facts.own and request.reply != place.reply
    if is_other and place.id and place.can_pause:
        error = call.failure_for(wording.awaits_approval(request.approval, False)).error
        fields = {"id": new_id(), "state": "refused", "joined": request.approval}
        calls.insert(transaction, fields_of(call) | fields | {"error": error_to_json(error)})


def start(transaction: Transaction, call: CallState, approved: Row | None) -> Row:
    """Store the call as running, with its key, its `exclusive` value and any approval."""
    subject, facts, tool = call.subject, call.facts, call.tool
    assert subject is not None and facts is not None
    fields = fields_of(call) | attempt_fields(call, 1)
    fields["started"] = fields["attempted"]
    if subject.key_ids:
        fields["key_id"] = subject.key_ids[0]
    if subject.is_idempotent:
        fields["is_idempotent"] = 1
    if subject.can_be_locked:
        fields["blocks"] = LOCK
    if subject.exclusive:
        turn = facts.value_holder.turn if facts.value_holder else 0
        fields |= {"exclusive": subject.exclusive[0], "turn": (turn or 0) + 1}
    if call.key or subject.exclusive or not subject.is_idempotent:
        fields["is_unsettled"], fields["output"] = 1, tool.output_schemas
    if tool.policy.recovers:
        fields |= _recovery_fields(call)
    if window := tool.policy.longest_window:
        fields["counts_until"] = fields["started"] + window
    # The call has passed these, with a person's approval or a model's confirmation.
    passed = [*facts.locks, *facts.untold]
    if facts.failure and not call.key:
        passed.append(facts.failure)
    if facts.earlier and facts.earlier.blocks == NOTICE and facts.earlier not in passed:
        passed.append(facts.earlier)
    for row in passed:
        calls.update(transaction, row, blocks="")
    if approved:
        return _spend(transaction, call, approved, fields)
    _withdraw(transaction, call, "It needs no approval now.")
    fields["id"], fields["state"] = _unused_id(call), "running"
    return calls.insert(transaction, fields)


def attempt_fields(call: CallState, attempts: int) -> dict[str, Any]:
    """Return the fields that say that this process is now running the call."""
    assert call.store is not None
    now, held = clock.now(), call.store.leases
    return {
        "executed": "unknown",
        "attempts": attempts,
        "attempt": call.id,
        "attempted": now,
        "process": leases.process,
        "lease": now + (call.tool.time_limit or (held.seconds if held else _FOR_EVER)),
    }


def hold_lease(call: CallState) -> None:
    """Keep renewing the lease of a call that has just been stored as running."""
    if call.record and call.store and call.store.leases and not call.tool.time_limit:
        call.store.leases.hold(call.id, call.record.id)


def _spend(transaction: Transaction, call: CallState, approved: Row, fields: dict[str, Any]) -> Row:
    if call.edited_json is not None:
        edited = _fingerprints_of_edit(call, call.edited_json)
        fields |= {"original": fields["validated"], "validated": edited.validated}
    # A secret that the reviewer typed is erased now, so the approval cannot serve a second attempt.
    has_typed_secret = approved.edit not in (None, approved.args)
    fields["edit"] = None if has_typed_secret else approved.edit
    fields["expires"] = (
        min(approved.expires or 0, clock.now()) if has_typed_secret else approved.expires
    )
    if approved.state == "approved":
        if approved.memo and call.request.memo:
            fields["memo"] = json.dumps(json.loads(approved.memo) | call.request.memo)
        fields["place"] = approved.place or fields.get("place")
        return calls.transition(transaction, approved, "running", **fields)
    # The approval was kept by a call that did not run, and moves on to this attempt.
    calls.update(transaction, approved, approval=None, bound=None, edit=None)
    fields |= {name: getattr(approved, name) for name in ("approval", "bound", "request")}
    return calls.insert(transaction, fields | {"id": _unused_id(call), "state": "running"})


def _fingerprints_of_edit(call: CallState, edited_json: bytes) -> Fingerprints:
    assert call.store is not None
    digests = fingerprints(edited_json, call.tool.values(call.arguments))
    return digests.salted(call.store.salt) if call.secrets else digests


def _withdraw(transaction: Transaction, call: CallState, reason: str) -> None:
    """Close the request that the call has outgrown, if it has one."""
    assert call.facts is not None
    if (request := call.facts.request) is None:
        return
    if request.state in WAITING:
        calls.transition(transaction, request, "withdrawn", Cause(reason=reason), edit=None)
    else:
        calls.update(transaction, request, expires=clock.now(), edit=None)


def _unused_id(call: CallState) -> str:
    """Return the id for a new record: the call's own, unless it has made a record before."""
    return new_id() if call.has_made_record else call.id


def _recovery_fields(call: CallState) -> dict[str, Any]:
    """Return what another process needs in order to rebuild the call's arguments and `Context`."""
    caller = call.request.caller
    context = {
        "scopes": sorted(caller.scopes) if caller else [],
        "call_id": call.request.call_id,
        "key": call.request.place.key,
        "resend_within": call.tool.policy.resend_within,
    }
    raw = None if call.secrets else (call.edited_json or call.arguments_json).decode()
    return {"context": json.dumps(context), "input": json.dumps(raw), "next_recovery": 0}


def record_unrun(transaction: Transaction, call: CallState, result: Result[Any]) -> None:
    """Store a call that has ended without its tool: refused, denied or replayed."""
    facts, verdict = call.facts, call.verdict
    own = facts.own if facts else None
    if call.replayed:
        calls.mark_told(transaction, [call.replayed])
    source = call.replayed or (verdict.obstacle if isinstance(verdict, Refuse) else None)
    if own and source and source.id in (own.id, own.source) and own.state not in WAITING:
        return  # The call was resumed, and its record already says what has become of it.
    is_denied = result.error is not None and result.error.category == "approval_denied"
    state = "replayed" if call.replayed else "denied" if is_denied else "refused"
    fields: dict[str, Any] = {"data": call.replayed.data if call.replayed else None}
    fields["error"] = (
        error_to_json(_storable(call, result.error), result.exception) if result.error else None
    )
    # A refusal names its source only if it is a notice, which is how a confirmation finds it.
    if source and (state != "refused" or (isinstance(verdict, Refuse) and verdict.is_notice)):
        fields["source"] = source.id
    fields = fields_of(call) | fields
    request = facts.request if facts else None
    is_final = state == "replayed" or (isinstance(verdict, Refuse) and verdict.is_final)
    is_its_own = request and (request is own or request.key == fields.get("key"))
    if request and request.state in WAITING and is_final and is_its_own:
        if (current := calls.find(transaction, request.id)) and current.state in WAITING:
            kept: Any = {name: fields.get(name) for name in _OF_THE_ENDING}
            calls.transition(transaction, current, state, edit=None, **kept)
            return
    elif request and request.state == "not_run" and is_final:
        transaction.send("UPDATE handrail_calls SET expires = updated WHERE id = ?", request.id)
    calls.insert(transaction, fields | {"id": _unused_id(call), "state": state})


def _storable(call: CallState, error: Error) -> Error:
    """Return an error without the words of its faults, if those could quote a secret."""
    if not (error.faults and call.tool.may_take_secrets):
        return error
    faults = tuple(replace(fault, message="was refused") for fault in error.faults)
    return replace(error, message=error.message.partition("\n")[0].partition(":")[0], faults=faults)
