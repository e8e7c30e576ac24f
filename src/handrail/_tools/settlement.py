"""Stores how a call has ended, also if its tool returns long after the call gave up on it."""

from __future__ import annotations

import json
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from time import sleep
from typing import TYPE_CHECKING, Any, NamedTuple

from handrail._core.errors import ToolDeferred, ToolPaused
from handrail._core.outcomes import CRASHES, Outcome, gave_no_answer
from handrail._core.results import Error, Result, Success, data_as_json
from handrail._journal import calls, clock, leases
from handrail._journal.calls import REVIEW, Row
from handrail._journal.database import (
    CORRUPT,
    NEWER,
    JournalError,
    Stale,
    Transaction,
    Work,
)
from handrail._journal.decisions import AS_SETTLED
from handrail._journal.events import NO_CAUSE, Cause
from handrail._journal.records import error_to_json
from handrail._journal.states import SETTLED, TRANSITIONS
from handrail._policy.equality import as_json, sorted_json
from handrail._runtime.deadline import deadline_after, has_passed
from handrail._runtime.offload import offload
from handrail._runtime.waiting import BLOCKING, discard
from handrail._tools import recording
from handrail._tools.attempts import GRACE, check_output, note_outcome
from handrail._tools.external import Returned
from handrail._tools.replay import stored_result
from handrail._tools.secrets import Mask, without_result_secrets
from handrail._tools.state import CallState
from handrail._tools.tool import DEFERRED_SECONDS

if TYPE_CHECKING:
    from concurrent.futures import Future

_RESENT = Cause("resend", "It was sent again, and succeeded.")
_LATE = Cause("tool", "The tool ended after the call had given up on it.")
_LONGEST_OUTAGE = 3600
_ENDED = {**AS_SETTLED, "output": None}  # These fields free all that a call has held.
_LAST_EVENT = """SELECT made_by, action FROM handrail_events
    WHERE call_id = ? ORDER BY number DESC LIMIT 1"""


class Ending(NamedTuple):
    """The state that a call is to enter, and the changes that go with it."""

    state: str
    changes: dict[str, Any]


async def settle(call: CallState) -> None:
    """Store how the call has ended, and free what it holds."""
    result = call.result
    assert result is not None
    if call.journal_has_failed:
        # The `running` row may have been committed. Settle it in the background, so as not to wait
        # for the journal again.
        if _is_running(call):
            _settle_later(call, result)
        return
    if not _is_running(call):
        if call.record is None:
            await _record_unrun(call, result)
        return
    ending = None
    try:
        if call.waiter.may_block:
            ending = ending_of(call, result)
        else:
            ending = await offload(call.waiter, result.data, ending_of, call, result)
        durable = not call.tool.policy.read_only or bool(call.key)
        await recording.transact(call, partial(_store, call=call, ending=ending), durable)
    except CRASHES as error:
        _abandon(call)
        _end_attempt(call)
        if ending:
            _keep_trying(call, partial(_store, call=copy(call), ending=ending), error.__cause__)
        raise
    _end_attempt(call)
    if ending.state == "unknown" and ending.changes["blocks"] and not call.tool.policy.recovers:
        call.tool.explain_locks()


async def settle_interrupted(call: CallState, cause: BaseException) -> None:
    """Settle a call that was interrupted. If that fails, its lease lapses, which is safe."""
    assert call.result is not None
    if call.stored is not None or not (call.record or call.pending_write):
        return
    if call.executed != "no":
        _abandon(call)
    settling = _settle_later(call, call.result)
    if not isinstance(cause, GeneratorExit):  # A coroutine that is being closed cannot wait.
        await call.waiter.wait(settling, deadline_after(GRACE))


def _abandon(call: CallState) -> None:
    """Make a call lock its tool at once, although its record still says `running`."""
    if call.subject and call.subject.can_be_locked:
        leases.abandoned[call.id] = call.subject.scope, call.tool.name


def _keep_trying(call: CallState, work: Work[None], error: BaseException | None) -> None:
    """Store an outcome once the outage that `error` tells of is over, so that no person has to."""
    from handrail._runtime.threads import submit

    def try_until_stored() -> None:
        assert call.store is not None
        deadline = deadline_after(_LONGEST_OUTAGE)
        while not has_passed(deadline):
            sleep(1)
            try:
                call.store.database.transact(work)
                break
            except JournalError as error:
                if not _is_outage(error):
                    return
        leases.abandoned.pop(call.id, None)  # It is stored, or its lease has lapsed long ago.

    if _is_outage(error):
        with suppress(RuntimeError):  # No thread can be started.
            submit(try_until_stored)


def _is_outage(error: BaseException | None) -> bool:
    return isinstance(error, JournalError) and error.reason not in (CORRUPT, NEWER)


def _settle_later(call: CallState, result: Result[Any]) -> Future[None]:
    """Queue the settlement of a call whose admission may or may not have been committed."""
    assert call.store is not None

    def work(transaction: Transaction) -> None:
        if call.record and call.record.state == "running":
            row = calls.find(transaction, call.record.id)
            if row and row.attempt == call.id:
                _store(transaction, call, ending_of(call, result))

    def finish(done: Future[None]) -> None:
        _end_attempt(call)
        if error := done.exception():
            _keep_trying(call, work, error)
        else:
            leases.abandoned.pop(call.id, None)

    settling = call.store.database.submit(work, after=call.pending_write)
    settling.add_done_callback(finish)
    return settling


def ending_of(call: CallState, result: Result[Any]) -> Ending:
    """Return what a result means for the record of a call that was running."""
    row, error, now = call.record, result.exception, clock.now()
    assert row is not None
    if result.success:
        return Ending("succeeded", _ENDED | stored_result(call, result) | {"lease": now})
    if isinstance(error, ToolDeferred):
        return Ending("running", {"lease": now + (call.tool.policy.timeout or DEFERRED_SECONDS)})
    changes: dict[str, Any] = {"executed": result.error.executed, "lease": now}
    changes["error"] = error_to_json(_without_secrets(call, result.error), error)
    if row.attempts == 1:  # A resend settles a call only by succeeding.
        if isinstance(error, ToolPaused):
            return _paused(call, row)
        if result.error.executed != "unknown":
            return Ending(
                "not_run" if result.error.executed == "no" else "failed", _ENDED | changes
            )
    # Others wait for its key or its `exclusive` value, so a person may have to settle it.
    holds = row.exclusive is not None or (row.key is not None and not row.is_idempotent)
    if row.attempts == 1 and result.error.category == "tool_error" and not gave_no_answer(error):
        # A plain `ToolError` is an answer, and locks nothing, although it may follow an effect.
        blocks = REVIEW if row.blocks else ""
        return Ending(
            "failed", changes | {"process": "", "blocks": blocks, "is_unsettled": int(holds)}
        )
    if _is_alive(call):
        del changes["lease"]
    # With no process named, the call locks its tool for this process too.
    changes |= {"executed": "unknown", "process": "", "blocks": row.blocks}
    return Ending("unknown", changes | {"is_unsettled": int(holds or not row.is_idempotent)})


def _without_secrets(call: CallState, error: Error) -> Error:
    """Return an error that quotes no secret of the arguments, or of a result that was refused."""
    in_result: list[Any] = []
    with suppress(*CRASHES):
        returned = call.returned
        returned = returned.value if isinstance(returned, Returned) else returned
        as_json(vars(returned) if hasattr(returned, "__dict__") else returned, in_result)
    message = without_result_secrets(call, error.message, in_result)
    mask, faults = Mask(call, in_result), []
    for fault in error.faults:
        path = tuple(
            mask.key(step) if type(step) is str else mask.value(step) for step in fault.path
        )
        faults.append(replace(fault, path=path, message=mask.message(fault.message)))
    return replace(error, message=mask.message(message), faults=tuple(faults))


def _paused(call: CallState, row: Row) -> Ending:
    """Put a call whose tool has paused its run back among those that wait, with its approval."""
    assert call.store is not None
    request = call.facts.request if call.facts and row.approval else None
    changes = _ENDED | {"executed": "no", "attempts": 0, "exclusive": None, "lease": None}
    changes |= {"edit": request and request.edit, "expires": clock.now() + call.store.approval_ttl}
    if row.original:
        changes |= {"validated": row.original, "original": None}
    return Ending("approved" if row.approval else "pending", changes)


def _store(transaction: Transaction, call: CallState, ending: Ending) -> None:
    row = call.record
    assert row is not None
    if row.state == "running":
        with suppress(Stale):  # Mostly, nobody else has touched the record, so it need not be read.
            call.stored = _move(transaction, row, ending, _RESENT if row.attempts > 1 else NO_CAUSE)
            return
    call.stored = found = calls.find(transaction, row.id)
    # If another attempt has the row now, only a success of this one may change it.
    if found is None or not (
        found.attempt == call.id or (call.attempts and ending.state == "succeeded")
    ):
        return
    if found.state == "running":
        is_in_time = row.state == "running" and found.attempt == call.id
        call.stored = _move(transaction, found, ending, NO_CAUSE if is_in_time else _LATE)
    elif _is_news(transaction, call, found, ending):
        blocks = {"blocks": "", "is_unsettled": 0} if found.state in SETTLED else {}
        ending = ending._replace(changes={"data": None} | ending.changes | blocks)
        call.stored = _move(transaction, found, ending, _LATE)
    elif found.state == "unknown" and "lease" in ending.changes:
        again = None if found.next_recovery is None else 0
        calls.update(transaction, found, lease=ending.changes["lease"], next_recovery=again)


def _is_news(transaction: Transaction, call: CallState, row: Row, ending: Ending) -> bool:
    """Return whether a tool's late ending should replace the outcome that is stored."""
    if ending.state not in SETTLED or ending.state not in TRANSITIONS.get(row.state, ()):
        return False
    if ending.state == row.state:
        # A process that lacks the call's secrets masks more, which is no correction.
        return ending.changes["data"] != row.data and not _has_result(row, call)
    if row.state == "succeeded" and call.raised is None and is_answered(transaction, row):
        return False  # A result that was refused does not replace the tool's own valid one.
    return row.executed == "unknown" or ending.changes["executed"] != "unknown"


def _has_result(row: Row, call: CallState) -> bool:
    if not (row.data and isinstance(call.result, Success)):
        return False
    data = call.tool.data_to_record(data_as_json(call.result))
    return sorted_json(data) == sorted_json(json.loads(row.data))


def is_answered(transaction: Transaction, row: Row) -> bool:
    """Return whether a call's host has settled it. A person's word is not final."""
    by_the_tool = (None, None), ("tool", None)
    return row.state in SETTLED and transaction.query(_LAST_EVENT, row.id)[0] in by_the_tool


def _move(transaction: Transaction, row: Row, ending: Ending, cause: Cause) -> Row:
    if ending.state == "running":
        return calls.update(transaction, row, **ending.changes)
    cause = NO_CAUSE if cause is _RESENT and ending.state != "succeeded" else cause
    # A field that keeps its value is left out, which spares the database its indexes.
    changes = {name: new for name, new in ending.changes.items() if new != getattr(row, name)}
    return calls.transition(transaction, row, ending.state, cause, **changes)


async def _record_unrun(call: CallState, result: Result[Any]) -> None:
    work = partial(recording.record_unrun, call=call, result=result)
    try:
        await recording.transact(call, work, durable=False)
    except CRASHES:
        # Rules read the history, so a replayed result is not given unless it is recorded.
        if call.replayed and result.success:
            raise


def _is_running(call: CallState) -> bool:
    return call.record is not None and call.record.state == "running"


def _is_alive(call: CallState) -> bool:
    """Return whether an attempt of the call that was given up is still running."""
    assert call.store is not None and call.record is not None
    if call.abandoned_attempt is not None and not call.abandoned_attempt.done():
        return True
    held = call.store.leases
    return call.record.attempts > 1 and held is not None and held.has_other(call.id, call.record.id)


def _end_attempt(call: CallState) -> None:
    """Stop renewing the call's lease, or wait for the attempt that was given up to end first."""
    assert call.store is not None
    if call.abandoned_attempt is not None and _is_running(call):
        call.after_attempt(partial(_attempt_has_ended, copy(call)))
    elif call.store.leases:
        call.store.leases.release(call.id)


def _attempt_has_ended(call: CallState, attempt: Any) -> None:
    outcome: Outcome = None, TimeoutError()
    if not (attempt.cancelled() or attempt.exception()):
        outcome = attempt.result()
    if isawaitable(outcome[0]):
        discard(outcome[0])
        outcome = None, TimeoutError()
    settle_late(call, outcome)


def settle_late(call: CallState, outcome: Outcome) -> None:
    """Store, in the background, how a tool ended after its call gave up. `call` must be a copy."""
    from handrail._runtime.threads import submit

    with suppress(RuntimeError):  # With no thread to spare, the call stays unknown.
        submit(_store_late, call, outcome)


def _store_late(call: CallState, outcome: Outcome) -> None:
    assert call.store is not None and call.record is not None
    if call.store.leases:
        call.store.leases.release(call.id)
    call.waiter, call.abandoned_attempt = BLOCKING, None
    note_outcome(call, "no" if call.attempts == 1 else "unknown", outcome)
    try:
        check_output(call)
    except CRASHES as error:
        call.result = call.failure_for(error)
    assert call.result is not None
    call.record = call.record._replace(state="unknown")  # It must be read again.
    with suppress(*CRASHES):
        work = partial(_store, call=call, ending=ending_of(call, call.result))
        try:
            call.store.database.transact(work)
        except JournalError as error:
            _keep_trying(call, work, error)
