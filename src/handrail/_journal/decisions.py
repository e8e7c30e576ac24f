"""Records people's decisions: answers to approval requests, and findings on whether a call ran."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from handrail._contract.contract import Contract, checker_of
from handrail._contract.rebuild import FROM_JSON
from handrail._core.errors import DefinitionError
from handrail._core.faults import Refused, summarize
from handrail._core.logging import record_decision as log_decision
from handrail._core.results import new_id
from handrail._journal import calls, clock
from handrail._journal.calls import Row
from handrail._journal.database import Transaction, from_json_column, to_json_column
from handrail._journal.edits import check_edit, masked, with_earlier_secrets
from handrail._journal.events import Cause, Decided
from handrail._journal.records import (
    Approval,
    CallRecord,
    Request,
    approval_from,
    holds_approval,
    record_from,
)
from handrail._journal.states import SETTLED
from handrail._journal.store import Store
from handrail._json.values import Limits, encode_value, same
from handrail._schema.shape import Shape

NO_RESULT: Any = object()
APPROVER = "approver"  # The history names this as the decider when an approver function decided.
# Where handrail sees no user's words, a denial stands for this many seconds.
DENIAL_SECONDS = 600
# These are the changes to a call whose outcome has become known.
AS_SETTLED: dict[str, Any] = {
    **dict.fromkeys(("finding", "next_recovery", "input", "context")),
    "blocks": "",
    "is_unsettled": 0,
    "process": "",
}
_MAX_NAME, _MAX_REASON = 256, 10_000
# The fields that say which call a row is about, and what was asked of a person.
_IDENTITY = (
    *("tool", "caller", "owner", "conversation", "scope", "is_named", "server", "server_id"),
    *("environment", "place", "run", "key", "sent", "validated", "args", "approval", "bound"),
)


class ResultRefused(DefinitionError, ValueError):
    """The result that a person gave does not meet the tool's output contract."""


def answer(
    store: Store,
    id: str,
    state: str,
    by: str | None,
    reason: str | None,
    edit: Any = None,
    expected: Approval | None = None,
) -> None:
    """Mark an approval request `approved` or `denied`. Repeating an answer changes nothing."""
    _check_decision("request", id, by, reason)

    def work(transaction: Transaction) -> Cause | None:
        if (row := calls.find_request(transaction, id)) is None:
            raise LookupError(f"request {id} not found")
        shown = approval_from(row, clock.now())
        if shown.state not in ("pending", "approved", state):
            raise LookupError(f"request {id} is {shown.state} already")
        if expected is not None and expected != shown:
            raise LookupError(f"request {id} has changed since it was read")
        is_edited = edit is not None and not same(edit, shown.args)
        if shown.state == state:
            if is_edited:
                raise LookupError(f"request {id} is approved already, so it cannot be edited")
            return None
        if state == "denied":
            return deny(transaction, row, by, reason)[1]
        ttl = store.approval_ttl
        return approve(transaction, row, by, reason, ttl, edit if is_edited else None)[1]

    store.sweep()
    _log(store.database.transact(work))


def approve(
    transaction: Transaction,
    row: Row,
    by: str | None,
    reason: str | None,
    ttl: float,
    edit: Any = None,
) -> tuple[Row, Cause]:
    """Approve a pending call, perhaps with other arguments. The approval lasts `ttl` from now."""
    request = replace(Request.of(row), by=by, reason=reason)
    if edit is not None:
        shown = from_json_column(row.args) if request.shown is None else request.shown
        wanted = with_earlier_secrets(edit, from_json_column(row.edit))
        edit = None if same(wanted, shown) else check_edit(wanted, shown, request.input_schema)
        args = shown if edit is None else masked(edit, shown, request.input_schema)
        request = replace(request, shown=None if edit is None else shown)
        row = row._replace(args=json.dumps(args), edit=to_json_column(edit))
    cause = _cause("approve", row, request, by, reason)
    changes = {"request": request.to_json(), "args": row.args, "edit": row.edit}
    expires = clock.now() + ttl
    return calls.transition(transaction, row, "approved", cause, expires=expires, **changes), cause


def deny(
    transaction: Transaction, row: Row, by: str | None, reason: str | None
) -> tuple[Row, Cause]:
    """Deny a call that waits, or revoke the approval that a call has kept."""
    request, now = replace(Request.of(row), by=by, reason=reason), clock.now()
    cause = _cause("deny", row, request, by, reason)
    changes = {"request": request.to_json(), "expires": now + DENIAL_SECONDS}
    if row.state == "not_run" and holds_approval(row, now):
        # That call has ended, so it is its next attempt that is denied.
        calls.update(transaction, row, approval=None, bound=None, edit=None)
        fields = {name: getattr(row, name) for name in _IDENTITY} | changes
        return calls.insert(
            transaction, {"id": new_id(), "state": "denied", **fields}, cause
        ), cause
    return calls.transition(transaction, row, "denied", cause, edit=None, **changes), cause


def resolve(
    store: Store,
    id: str,
    executed: str,
    result: Any,
    by: str | None,
    reason: str | None,
    force: bool,
    *,
    scope: str | None = None,
    expected: CallRecord | None = None,
) -> None:
    """Record a person's finding on whether a call ran. With `scope`, it must be in that one."""
    if executed not in ("yes", "no"):
        raise DefinitionError('executed must be "yes" or "no"')
    if executed == "no" and result is not NO_RESULT:
        raise DefinitionError("a tool that did not run has no result")
    _check_decision("call", id, by, reason)

    def work(transaction: Transaction) -> Cause:
        row = calls.find(transaction, id)
        if row is None or scope not in (None, row.scope):
            raise LookupError(f"call {id} not found" + " in this conversation" * bool(scope))
        if expected is not None and expected != record_from(row):
            raise LookupError(f"call {id} has changed since it was read")
        data = None if result is NO_RESULT else _checked_result(row, result)
        state = "succeeded" if executed == "yes" else "not_run"
        _check_resolvable(row, state, data, force)
        subject = row.id, row.tool, row.caller, row.conversation, row.server
        cause = Cause(by, reason, Decided("resolve", *subject, row.args, None, executed, row.key))
        value = json.dumps({"record": FROM_JSON})
        changes = {"executed": executed, "data": data, "value": value, "error": None}
        calls.transition(transaction, row, state, cause, **changes, **AS_SETTLED)
        return cause

    store.sweep()
    _log(store.database.transact(work))


def _check_resolvable(row: Row, state: str, data: str | None, force: bool) -> None:
    if row.executed == "unknown":
        is_alive = state == "not_run" and (row.lease or 0) > clock.now()
        if (row.state == "running" or is_alive) and not force:
            raise LookupError(
                f"call {row.id} is still running, and will settle itself when it ends. "
                "If you know better, resolve it with force"
            )
    elif row.state not in SETTLED:
        raise LookupError(f"call {row.id} is {row.state}, so it has no outcome to resolve")
    elif row.state == state and (state == "not_run" or data in (None, row.data)):
        raise LookupError(f"call {row.id} is settled already")
    # A success keeps its output schemas only if it was a person who gave the result.
    elif not (force or (row.state == state and row.output)):
        raise LookupError(f"call {row.id} is settled already. To correct it, resolve it with force")


def _checked_result(row: Row, result: Any) -> str:
    """Return a person's result as it is stored, if it meets one of the tool's output schemas."""
    try:
        encode_value(result, Limits())
    except Refused as refused:
        raise ResultRefused(f"the result must be JSON: {refused.faults[0]}") from None
    faults = []
    for schema in from_json_column(row.output) or [True]:
        try:
            checker_of(Contract.from_schema(schema, formats=False)).check_value(result)
        except Refused as refused:
            faults.append(refused.faults)
        else:
            return json.dumps(Shape(schema).masked(result))
    raise ResultRefused(summarize(f"{row.tool} cannot return this result:", faults[0]))


def _cause(action: str, row: Row, request: Request, by: str | None, reason: str | None) -> Cause:
    assert row.approval is not None
    shown, edit = (
        (row.args, None) if request.shown is None else (json.dumps(request.shown), row.args)
    )
    subject = row.approval, row.tool, row.caller, row.conversation, row.server
    edit = edit if action == "approve" else None
    return Cause(by, reason, Decided(action, *subject, shown, edit, None, row.key))


def _log(cause: Cause | None) -> None:
    if cause and (decided := cause.decided):
        fields = {
            "action": decided.action,
            "by": cause.by,
            "subject": decided.subject,
            "edited": decided.edit is not None,
            "resolved_as": decided.executed,
            "conversation": decided.conversation,
        }
        log_decision(decided.tool, decided.caller, fields)


def is_name(by: object) -> bool:
    """Return whether `by` can be recorded as the name of who decided."""
    return isinstance(by, str) and by.isprintable() and 0 < len(by) <= _MAX_NAME


def is_id(id: object) -> bool:
    """Return whether `id` can be the id of a call or a request."""
    return isinstance(id, str) and id.isascii() and id.isalnum()


def _check_decision(kind: str, id: object, by: object, reason: object) -> None:
    if by is not None and not is_name(by):
        raise DefinitionError(f"by must be a name of 1 to {_MAX_NAME} printable characters")
    if reason is not None and not (isinstance(reason, str) and len(reason) <= _MAX_REASON):
        raise DefinitionError(f"reason must be a string of at most {_MAX_REASON:,} characters")
    if isinstance(id, Approval | CallRecord):
        raise LookupError(f"pass the {kind}'s id, and not the {kind} itself")
    if not is_id(id):
        raise LookupError(f"{kind} {id!r} not found")
