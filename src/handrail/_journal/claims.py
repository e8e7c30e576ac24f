"""Claims: who holds a key or an `exclusive` value, and which unknown outcomes lock a tool.

Every change to a claim must match its `holder`, the random id of the call that took it. So a
refused duplicate cannot disturb the claim that refused it, and a transaction can be repeated safely
if the reply to its commit was lost.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from handrail._journal.conversations import History
from handrail._journal.database import Transaction, marks_for
from handrail._journal.identity import CallIdentity

# The `holder` ids of the calls that this process is running. Any other claim in the state "running"
# may belong to a process that has died.
under_way: set[str] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=under_way.clear)


@dataclass(frozen=True, slots=True)
class ExistingClaim:
    """An earlier claim on a call's key. `result` is its serialized result, once it has one."""

    id: str
    holder: str
    has_equal_arguments: bool
    has_other_server: bool
    is_done: bool
    result: str | None


@dataclass(frozen=True, slots=True)
class ToolLocked:
    """An unsettled claim locks the tool in this conversation."""

    claim: str


@dataclass(frozen=True, slots=True)
class ValueHeld:
    """Another claim holds the call's `exclusive` value."""

    claim: str
    is_running: bool


class NewClaim(NamedTuple):
    """The claim that a call is about to write.

    `locks` says whether an unknown outcome locks the tool. `holds` is the digest of the `exclusive`
    value, and `edited` is the digest of the arguments after a reviewer's edit.
    """

    key: str
    locks: bool
    holds: str | None = None
    edited: str | None = None


def find_claim(
    transaction: Transaction, call: CallIdentity, key: str | None, spent_as: str | None
) -> ExistingClaim | None:
    """Return the claim that has the call's key or alias, or whose id is `spent_as`.

    If an earlier call has spent this call's approval request, `spent_as` is the id of that call's
    claim. If several claims match, one with equal arguments is preferred.
    """
    key_id, own_id = (call.key_id(key), call.claim_id(key)) if key else (None, None)
    rows = transaction.query(
        """SELECT id, holder, fingerprint, validated, edited, server, named_key, state, result
        FROM handrail_claims WHERE id = ? OR named_key = ? OR alias = ? OR id = ?""",
        *(key_id, key_id, call.link.alias, spent_as),
    )
    found = []
    for id, holder, sent, validated, edited, server, named_key, state, result in rows:
        has_other_server = server not in (None, call.server_label)
        both_are_named = named_key is not None and own_id != key_id
        if not (has_other_server and both_are_named):  # Two named servers have separate keys.
            equal = call.fingerprints.match(sent, validated, edited)
            found.append(
                ExistingClaim(id, holder, equal, has_other_server, state == "done", result)
            )
    return min(found, key=lambda claim: not claim.has_equal_arguments, default=None)


def find_lock(
    transaction: Transaction, call: CallIdentity, history: History | None
) -> ToolLocked | None:
    """Return the lock, if any, that an unknown outcome has put on the call's tool.

    The outcome may be from this conversation, this run, or a run that this one follows up. Every
    locking claim of a conversation has an unsettled entry in it. So if `history` has no unsettled
    entry, the query for the conversation is skipped.
    """
    select = "SELECT id, holder, state FROM handrail_claims WHERE locks = 1 AND tool = ?"
    rows = []
    if call.conversation is not None and (history is None or history.unsettled):
        sql = f"{select} AND conversation = ? AND caller = ?"
        rows += transaction.query(sql, call.tool, call.conversation, call.caller or "")
    if runs := call.link.earlier_runs:
        rows += transaction.query(f"{select} AND run IN ({marks_for(runs)})", call.tool, *runs)
    if requests := call.link.earlier_requests:
        spent_as = f"SELECT claim FROM handrail_approvals WHERE id IN ({marks_for(requests)})"
        rows += transaction.query(f"{select} AND id IN ({spent_as})", call.tool, *requests)
    for id, holder, state in rows:
        if state == "unknown" or holder not in under_way:
            return ToolLocked(id)
    return None


def find_confirmed(transaction: Transaction, aliases: Sequence[str]) -> dict[str, str]:
    """Return `{alias: stored result}` for the calls that a person has resolved as having run."""
    rows = transaction.query(
        f"""SELECT alias, result FROM handrail_claims AS claim
        WHERE alias IN ({marks_for(aliases)}) AND state = 'done' AND EXISTS (
            SELECT 1 FROM handrail_decisions WHERE id = claim.id AND executed = 'yes'
        )""",
        *aliases,
    )
    return dict(rows)


def find_holders(transaction: Transaction, value: str) -> list[tuple[str, str, str]]:
    """Return the id, holder and state of each claim that holds an `exclusive` value."""
    return transaction.query("SELECT id, holder, state FROM handrail_claims WHERE holds = ?", value)


def write_claim(
    transaction: Transaction,
    call: CallIdentity,
    claim: NewClaim,
    state: str = "running",
    result: str | None = None,
) -> None:
    """Insert the call's claim, or update it to settle it. Another call's claim is left alone.

    The claim may be missing when it is settled, and is then inserted. That happens if a person
    assumed that the call had crashed and freed its key while the tool ran. It also happens for an
    optional key, which is never claimed beforehand.
    """
    id, key_id, now = call.claim_id(claim.key), call.key_id(claim.key), time.time()
    transaction.send(
        """INSERT INTO handrail_claims (
            id, caller, tool, key, fingerprint, validated, edited, alias, server, named_key,
            conversation, run, locks, holds, holder, state, result, created, updated
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET state = excluded.state, result = excluded.result,
            locks = excluded.locks, holds = excluded.holds, updated = excluded.updated
        WHERE handrail_claims.holder = excluded.holder AND handrail_claims.state = 'running'""",
        *(id, call.caller or "", call.tool, json.dumps(claim.key)),
        *(call.fingerprints.sent, call.fingerprints.validated, claim.edited, call.link.alias),
        *(call.server_label, None if id == key_id else key_id, call.conversation, call.link.run),
        *(int(claim.locks), claim.holds, call.holder, state, result, now, now),
    )


def release_claim(transaction: Transaction, call: CallIdentity, key: str) -> None:
    """Delete the claim on `key`, if this call holds it."""
    sql = "DELETE FROM handrail_claims WHERE id = ? AND holder = ? AND state = 'running'"
    transaction.send(sql, call.claim_id(key), call.holder)
