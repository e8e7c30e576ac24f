"""The transactions that tool calls make. Each is correct under read-committed isolation.

Every change to a claim names the call that holds it. So a refused duplicate cannot disturb the
claim that refused it, and a transaction whose answer was lost can be repeated.
"""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from handrail._core.results import new_id
from handrail._journal.database import Database, Transaction
from handrail._journal.schema import OPEN

_INSERT_CLAIM = """
    INSERT INTO handrail_claims
        (id, caller, tool, key, fingerprint, validated, holder, created, updated, state, result)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_SPEND = """
    UPDATE handrail_approvals SET state = 'spent', holder = ?
    WHERE id = ? AND (holder = ? OR state IN ('pending', 'approved') AND expires > ?)
"""
_OPEN_FOR_CALL = f"caller = ? AND tool = ? AND (fingerprint = ? OR validated = ?) AND {OPEN}"


class Store(NamedTuple):
    """A journal as a toolbox uses it."""

    database: Database
    approval_ttl: float


class Fingerprints(NamedTuple):
    """Digests of a call's arguments. Two calls are the same if `sent` or the other digest matches.

    Attributes:
        sent: Of the JSON, whatever its spacing, order of keys and spelling of numbers. It matches
            also where a default is random, and it is all that rows of format 1 have.
        validated: For claims, of the validated values. It matches `"10.50"` to `10.5`, and a
            default to the same value written out. It is `None` if they cannot be compared.
        requested: For approvals, of the validated values and of which arguments were given.
    """

    sent: str
    validated: str | None
    requested: str | None


class CallIdentity(NamedTuple):
    """Who called which tool with which arguments.

    `holder` is a random id that marks the claim and the approval that this one call takes.
    """

    caller: str | None
    tool: str
    fingerprints: Fingerprints
    holder: str


@dataclass(frozen=True, slots=True)
class ExistingClaim:
    """Another call's claim on a key. `result` is its serialized result, once it has one."""

    id: str
    holder: str
    has_equal_arguments: bool
    is_done: bool
    result: str | None


@dataclass(frozen=True, slots=True)
class StoredRequest:
    """An open request for approval. `shown` is the arguments as a person sees them."""

    id: str
    state: Literal["pending", "approved", "denied"]
    shown: Any
    expires: float
    is_new: bool
    has_equal_arguments: bool  # Equal to the call's once validated, defaults included.


def find_claim(transaction: Transaction, call: CallIdentity, key: str) -> ExistingClaim | None:
    id, ours = _claim_id(call, key), call.fingerprints
    sql = "SELECT holder, fingerprint, validated, state, result FROM handrail_claims WHERE id = ?"
    for holder, fingerprint, validated, state, result in transaction.query(sql, id):
        equal = fingerprint == ours.sent or _matches(validated, ours.validated)
        return ExistingClaim(id, holder, equal, state == "done", result)
    return None


def claim(
    transaction: Transaction, call: CallIdentity, key: str | None, approval: str | None
) -> ExistingClaim | bool:
    """Claim the key and spend the approval, both or neither.

    Returns `True` if that was done, `False` if the approval is no longer open, or else the claim
    that another call has on the key.
    """
    if key is not None and (existing := _claim_key(transaction, call, key)):
        return existing
    if not approval or transaction.change(_SPEND, call.holder, approval, call.holder, time.time()):
        return True
    if key is not None:
        release(transaction, call, key)
    return False


def release(transaction: Transaction, call: CallIdentity, key: str) -> None:
    """Free the key, if this call holds it."""
    sql = "DELETE FROM handrail_claims WHERE id = ? AND holder = ? AND state = 'running'"
    transaction.send(sql, _claim_id(call, key), call.holder)


def settle(
    transaction: Transaction, call: CallIdentity, key: str, is_known: bool, result: str | None
) -> None:
    """Store the call's outcome, unless the key has since become another call's.

    It is an insert in case the claim is gone: a person may have taken the call for crashed and
    freed its key while the tool ran. An optional key is never claimed beforehand.
    """
    transaction.send(
        f"""{_INSERT_CLAIM} ON CONFLICT (id) DO UPDATE
        SET state = excluded.state, result = excluded.result, updated = excluded.updated
        WHERE handrail_claims.holder = excluded.holder AND handrail_claims.state = 'running'""",
        *_claim_row(call, key),
        "done" if is_known else "unknown",
        result,
    )


def open_request(
    transaction: Transaction, call: CallIdentity, shown: Any, ttl: float
) -> StoredRequest:
    """Return the open request for this caller, tool and arguments, adding one if there is none."""
    ours = call.fingerprints
    same_call = (call.caller or "", call.tool, ours.sent, ours.requested)
    now = time.time()
    transaction.lock(json.dumps(["request", call.caller, call.tool]))
    transaction.send(
        f"UPDATE handrail_approvals SET state = 'expired' WHERE {_OPEN_FOR_CALL} AND expires <= ?",
        *same_call,
        now,
    )
    for id, state, arguments, expires, validated in transaction.query(
        "SELECT id, state, arguments, expires, validated FROM handrail_approvals "
        f"WHERE {_OPEN_FOR_CALL} ORDER BY state != 'denied', created",
        *same_call,
    ):
        equal = _matches(validated, ours.requested)
        return StoredRequest(id, state, json.loads(arguments), expires, False, equal)
    request = StoredRequest(new_id(), "pending", shown, now + ttl, True, True)
    transaction.send(
        """INSERT INTO handrail_approvals
            (id, caller, tool, fingerprint, validated, arguments, state, created, expires)
        VALUES (?, ?, ?, ?, ?, ?, 'pending', ?, ?)""",
        *(request.id, *same_call, json.dumps(shown), now, request.expires),
    )
    return request


def withdraw(transaction: Transaction, approval: str) -> None:
    """Close a request that is no longer needed. A denial stays."""
    transaction.send(
        "UPDATE handrail_approvals SET state = 'withdrawn' "
        "WHERE id = ? AND state IN ('pending', 'approved')",
        approval,
    )


def _claim_key(transaction: Transaction, call: CallIdentity, key: str) -> ExistingClaim | None:
    """Claim the key, or return the claim that is in the way."""
    row = (*_claim_row(call, key), "running", None)
    while not transaction.change(f"{_INSERT_CLAIM} ON CONFLICT DO NOTHING", *row):
        if existing := find_claim(transaction, call, key):  # Otherwise it was freed just now.
            return None if existing.holder == call.holder else existing
    return None


def _matches(stored: str | None, digest: str | None) -> bool:
    return stored is not None and stored == digest


def _claim_id(call: CallIdentity, key: str) -> str:
    """Return a digest, so that a key of any length and any characters fits an index."""
    return sha256(json.dumps([call.caller, call.tool, key]).encode()).hexdigest()[:32]


def _claim_row(call: CallIdentity, key: str) -> tuple[object, ...]:
    now = time.time()
    names = (_claim_id(call, key), call.caller or "", call.tool, json.dumps(key))
    return (*names, call.fingerprints.sent, call.fingerprints.validated, call.holder, now, now)
