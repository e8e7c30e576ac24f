"""Gathers what a person needs in order to settle a claim: the call, and what it blocks."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from handrail._journal.database import Transaction, from_json_column
from handrail._journal.listing import REQUESTS, find
from handrail._journal.records import Approval, Claim
from handrail._journal.store import reservation_key

_DERIVED_KEY = re.compile(r"[0-9a-f]{24}(/.*)?|[0-9a-f]{32}")


class ClaimDetails(NamedTuple):
    """What is known of a claim's call.

    Attributes:
        args: The arguments as they are shown, if a conversation or a request has kept them.
        error: The message of the failure that the call ended in, if that was stored.
        locks: Whether the claim locks its tool, in its conversation or its run.
        holds: Whether the claim holds an `exclusive` value.
        has_key: Whether the claim has a key that a repeat of the call would have too.
        has_derived_key: Whether that key looks like one that a run or a guard has derived. It then
            covers a resumption of that run, but not a new call in a later turn.
        is_reservation: Whether the claim only holds an `exclusive` value while rules are judged,
            before any tool runs.
        request: The approval request that the call spent, if any.
    """

    args: Any
    error: str | None
    locks: bool
    holds: bool
    has_key: bool
    has_derived_key: bool
    is_reservation: bool
    request: Approval | None


def claim_details(transaction: Transaction, claim: Claim) -> ClaimDetails | None:
    """Return what is known of the call that made a claim, or `None` if the claim is gone."""
    sql = "SELECT caller, conversation, run, holder, result, locks, holds FROM handrail_claims"
    rows = transaction.query(f"{sql} WHERE id = ?", claim.id)
    if not rows:
        return None
    [(caller, conversation, run, holder, result, locks, holds)] = rows

    sql = "SELECT id FROM handrail_approvals WHERE claim = ? AND holder = ?"
    spent = transaction.query(sql, claim.id, holder)
    request = find(transaction, REQUESTS, spent[0][0]) if spent else None

    sql = "SELECT content FROM handrail_entries WHERE caller = ? AND conversation = ?"
    entry = transaction.query(f"{sql} AND holder = ?", caller, conversation, holder)
    error = (from_json_column(result) or {}).get("error") or {}
    return ClaimDetails(
        args=json.loads(entry[0][0]) if entry else request.args if request else None,
        error=error.get("message"),
        locks=bool(locks and (conversation or run)),
        holds=bool(holds),
        has_key=holder not in claim.key,  # A call with no key is claimed under its own id.
        has_derived_key=bool(run and _DERIVED_KEY.fullmatch(claim.key)),
        is_reservation=claim.key == reservation_key(holder),
        request=request,
    )
