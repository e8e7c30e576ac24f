"""The SQL with which a tool call finds, adds, spends and withdraws approval requests."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from handrail._core.results import new_id
from handrail._journal.database import Transaction, from_json_column, to_json_column
from handrail._journal.decisions import record_decision
from handrail._journal.identity import CallIdentity
from handrail._journal.schema import OPEN

# The history names this as the decider when a toolbox's approver function decided.
APPROVER = "approver"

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
    """A stored approval request, with the fields that the pipeline needs.

    `shown` holds the arguments as the reviewer saw them.
    """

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
    # True if the request's validated arguments, defaults included, equal the call's.
    has_equal_arguments: bool
    is_new: bool = False


class NewRequest(NamedTuple):
    """The content of a new approval request.

    `edit` carries over a reviewer's edit from the request that this one replaces.
    """

    shown: Any
    edit: Any
    why: tuple[str, ...]
    description: str
    input_schema: dict[str, Any]


def find_linked(transaction: Transaction, call: CallIdentity) -> StoredRequest | None:
    """Return the approval request that a resumed call waited for, in whatever state it is."""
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
    """Store a pending approval request.

    The transaction must hold the "requests" lock, and must have found no open request for the call.
    """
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
    """Mark an approval request as spent. Return false if it changed since the call read it.

    `ran_with` holds the edited arguments with secrets masked. It overwrites the stored edit, so a
    secret that a reviewer typed is stored no longer than necessary. If the request is still
    pending, it is the toolbox's approver that has approved the call, and that decision is recorded
    here.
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
    """Make a spent approval request approved again, so the call can spend it on resuming."""
    transaction.send(
        """UPDATE handrail_approvals SET state = 'approved', holder = NULL, claim = NULL, edit = ?
        WHERE id = ? AND holder = ? AND state = 'spent'""",
        *(to_json_column(request.edit), request.id, call.holder),
    )


def withdraw(transaction: Transaction, id: str, by_approver: bool = False) -> None:
    """Close an approval request that is not needed, or that the approver refused.

    A request that a reviewer has denied stays denied.
    """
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
        # A process on format 1 sets only `state`, and its denial may commit just after the
        # migration.
        answer = state if state == "denied" else answer
        is_equal = validated is not None and validated == call.fingerprints.requested
        return StoredRequest(
            *(id, state, answer, reason, shown, edit, tuple(why or ()), description, schema),
            *(expires, bool(is_awaited), claim, is_equal),
        )
    return None
