"""Requests for approval, as a tool call finds, adds, spends and withdraws them."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from handrail._core.results import new_id
from handrail._journal.database import Transaction, from_json_column, to_json_column
from handrail._journal.decisions import record_decision
from handrail._journal.identity import CallIdentity
from handrail._journal.schema import OPEN

APPROVER = "approver"  # Who decided, in the history, when a toolbox's approver did.

_SELECT = """
    SELECT id, state, answer, reason, arguments, edit, why, description, input_schema, expires,
        awaited, claim, validated
    FROM handrail_approvals
"""
_FOR_CALL = f"""
    (fingerprint = ? AND {OPEN} OR validated = ? AND {OPEN}) AND caller = ? AND tool = ?
    AND COALESCE(conversation, ?) = ? AND COALESCE(server, ?) = ?
"""


@dataclass(frozen=True, slots=True)
class StoredRequest:
    """A request, with the columns that a call needs. `shown` is the arguments that were shown."""

    id: str
    state: str
    answer: str | None
    reason: str | None
    shown: Any
    edit: Any
    why: tuple[str, ...]
    description: str | None
    input_schema: dict[str, Any] | None
    expires: float
    is_awaited: bool
    claim: str | None
    has_equal_arguments: bool  # Equal to the call's once validated, defaults included.
    is_new: bool = False


class NewRequest(NamedTuple):
    """What a person is to be shown. `edit` is an earlier edit that needs a further review."""

    shown: Any
    edit: Any
    why: tuple[str, ...]
    description: str
    input_schema: dict[str, Any]


def find_linked(transaction: Transaction, call: CallIdentity) -> StoredRequest | None:
    """Return the request that a resumed call waited for, in whatever state it is now."""
    if call.link.request is None:
        return None
    sql = f"{_SELECT} WHERE id = ? AND caller = ? AND tool = ?"
    return _first(transaction.query(sql, call.link.request, call.caller or "", call.tool), call)


def find_open(transaction: Transaction, call: CallIdentity) -> StoredRequest | None:
    """Return the open request for this caller, tool, arguments, conversation and server."""
    sql = f"{_SELECT} WHERE {_FOR_CALL} AND expires > ? ORDER BY state != 'denied', created"
    found = _first(transaction.query(sql, *_values_for(call), time.time()), call)
    if found and call.link.run and not found.is_awaited:
        transaction.send("UPDATE handrail_approvals SET awaited = 1 WHERE id = ?", found.id)
    return found


def add_request(
    transaction: Transaction, call: CallIdentity, new: NewRequest, ttl: float
) -> StoredRequest:
    """Store a pending request. The caller has found no open one, and holds the lock for that."""
    id, now, is_awaited = new_id(), time.time(), call.link.run is not None
    sql = f"UPDATE handrail_approvals SET state = 'expired' WHERE {_FOR_CALL} AND expires <= ?"
    transaction.send(sql, *_values_for(call), now)
    transaction.send(
        """INSERT INTO handrail_approvals (
            id, caller, tool, fingerprint, validated, conversation, server, arguments, edit, why,
            description, input_schema, awaited, state, created, expires
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending', ?, ?)""",
        *(id, call.caller or "", call.tool, call.fingerprints.sent, call.fingerprints.requested),
        *(call.bound_conversation, call.server_label, *map(to_json_column, new)),
        *(int(is_awaited), now, now + ttl),
    )
    return StoredRequest(id, "pending", None, None, *new, now + ttl, is_awaited, None, True, True)


def spend(
    transaction: Transaction,
    call: CallIdentity,
    request: StoredRequest,
    claim: str | None,
    ran_with: Any,
) -> bool:
    """Spend a request, and return whether it was still as the call had found it.

    `ran_with` replaces its edit. That has secrets masked, so a new one is stored no longer than
    it must be. A request that is still pending has been approved by the toolbox's approver.
    """
    sql = "SELECT state, holder, edit, awaited, expires FROM handrail_approvals WHERE id = ?"
    for state, holder, edit, is_awaited, expires in transaction.query(sql, request.id):
        if holder == call.holder:  # An earlier try committed, but its reply was lost.
            return True
        if (
            state in ("pending", "approved")
            and expires > time.time()
            and edit == to_json_column(request.edit)
            and (claim or not is_awaited)
        ):
            if state == "pending":
                record_decision(transaction, "approve", request.id, APPROVER, None, ran_with)
            transaction.send(
                """UPDATE handrail_approvals SET state = 'spent', holder = ?, claim = ?, edit = ?
                WHERE id = ?""",
                *(call.holder, claim, to_json_column(ran_with), request.id),
            )
            return True
    return False


def reopen(transaction: Transaction, call: CallIdentity, request: StoredRequest) -> None:
    """Undo the call's spending of a request, so that the call can spend it on resuming."""
    transaction.send(
        """UPDATE handrail_approvals SET state = 'approved', holder = NULL, claim = NULL, edit = ?
        WHERE id = ? AND holder = ? AND state = 'spent'""",
        *(to_json_column(request.edit), request.id, call.holder),
    )


def withdraw(transaction: Transaction, id: str, by_approver: bool = False) -> None:
    """Close a request that is no longer needed, or that the approver refused. A denial stays."""
    sql = """UPDATE handrail_approvals SET state = 'withdrawn'
        WHERE id = ? AND state IN ('pending', 'approved')"""
    if transaction.change(sql, id) and by_approver:
        record_decision(transaction, "deny", id, APPROVER, None, None)


def _values_for(call: CallIdentity) -> tuple[object, ...]:
    digests, conversation, server = call.fingerprints, call.bound_conversation, call.server_label
    who = (call.caller or "", call.tool)
    return (digests.sent, digests.requested, *who, conversation, conversation, server, server)


def _first(rows: list[Any], call: CallIdentity) -> StoredRequest | None:
    for id, state, answer, *texts, expires, is_awaited, claim, validated in rows:
        reason, shown, edit, why, description, schema = map(from_json_column, texts)
        # A process of format 1 whose denial waited for the migration has set only `state`.
        answer = state if state == "denied" else answer
        is_equal = validated is not None and validated == call.fingerprints.requested
        return StoredRequest(
            *(id, state, answer, reason, shown, edit, tuple(why or ()), description, schema),
            *(expires, bool(is_awaited), claim, is_equal),
        )
    return None
