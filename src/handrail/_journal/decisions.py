"""Records people's decisions on approval requests and claims, and adds each to the history."""

from __future__ import annotations

import json
import time
from typing import Any

from handrail._contract.rebuild import FROM_JSON
from handrail._core.errors import DefinitionError
from handrail._core.faults import Refused
from handrail._core.logging import record_decision as log_decision
from handrail._core.results import Error, Failure, Success, new_id
from handrail._journal.conversations import lock_conversation, settle_entry
from handrail._journal.database import Database, Transaction, from_json_column, to_json_column
from handrail._journal.edits import check_edit, masked, with_earlier_secrets
from handrail._journal.listing import CLAIMS, REQUESTS, find
from handrail._journal.records import DECISION_COLUMNS, Approval, Claim, Decision, decision_from
from handrail._json.values import Limits, encode_value, same

NO_RESULT: Any = object()
_MAX_NAME, _MAX_REASON = 256, 10_000
_RAN_WITHOUT_RESULT = Error(
    "tool_error", "The tool ran, as a person has confirmed, but its result was lost.", "yes"
)


def answer(
    database: Database,
    id: str,
    state: str,
    by: str | None,
    reason: str | None,
    edit: Any = None,
    expected: Approval | None = None,
) -> None:
    """Mark an approval request `approved` or `denied`. Repeating an answer changes nothing."""
    _check_decision("request", id, by, reason)

    def work(transaction: Transaction) -> Decision | None:
        lock_request(transaction, id)
        sql = "SELECT state, expires, arguments, edit, input_schema FROM handrail_approvals"
        [(was, expires, *texts)] = _one(transaction, "request", f"{sql} WHERE id = ?", id)
        shown, earlier_edit, schema = map(from_json_column, texts)
        was = "expired" if expires <= time.time() and was != "spent" else was
        if was not in ("pending", "approved", state):
            raise LookupError(f"request {id} is {was} already")
        if expected is not None and expected != find(transaction, REQUESTS, id):
            raise LookupError(f"request {id} has changed since it was read")
        new_edit = earlier_edit
        if edit is not None and not same(edit, masked(earlier_edit, shown, schema) or shown):
            wanted = with_earlier_secrets(edit, earlier_edit)
            new_edit = None if same(wanted, shown) else check_edit(wanted, shown, schema)
        if was == state:
            if not same(new_edit, earlier_edit):
                raise LookupError(f"request {id} is approved already, so it cannot be edited")
            return None
        transaction.send(
            """UPDATE handrail_approvals
            SET state = ?, answer = ?, decided_by = ?, reason = ?, edit = ? WHERE id = ?""",
            *(state, state, by, to_json_column(reason), to_json_column(new_edit), id),
        )
        if state == "denied":
            return record_decision(transaction, "deny", id, by, reason, None)
        return record_decision(
            transaction, "approve", id, by, reason, masked(new_edit, shown, schema)
        )

    _log(database.transact(work))


def resolve(
    database: Database,
    id: str,
    executed: str,
    result: Any,
    by: str | None,
    reason: str | None,
    only_in: tuple[str, str] | None = None,
    expected: Claim | None = None,
) -> None:
    """Record a person's finding on whether a call ran, in its claim and in its conversation.

    `only_in` is `(caller id, conversation id)`. If it is given, the call must belong to that
    conversation.
    """
    if executed not in ("yes", "no"):
        raise DefinitionError('executed must be "yes" or "no"')
    if executed == "no" and result is not NO_RESULT:
        raise DefinitionError("a tool that did not run has no result")
    _check_decision("claim", id, by, reason)
    stored, data = _serialized(result), None if result is NO_RESULT else json.dumps(result)
    ending = "not_run" if executed == "no" else "failed" if result is NO_RESULT else "succeeded"

    def work(transaction: Transaction) -> Decision:
        if only_in and (unclaimed := _find_unclaimed(transaction, *only_in, id)):
            holder, tool, content = unclaimed
            settle_entry(transaction, *only_in, holder, ending, data)
            subject = (tool, *only_in, "", id, content)
            return _insert(transaction, "resolve", by, reason, *subject, None, executed)
        sql = "SELECT caller, conversation, tool, server, holder FROM handrail_claims WHERE id = ?"
        [(caller, conversation, tool, server, holder)] = _one(transaction, "claim", sql, id)
        if only_in not in (None, (caller, conversation)):
            raise LookupError(f"claim {id} not found in this conversation")
        arguments = None
        if conversation is not None:
            lock_conversation(transaction, caller, conversation)
            settle_entry(transaction, caller, conversation, holder, ending, data)
            sql = "SELECT content FROM handrail_entries WHERE caller = ? AND conversation = ?"
            for row in transaction.query(f"{sql} AND holder = ?", caller, conversation, holder):
                arguments = row[0]
        if expected is not None:
            transaction.send("UPDATE handrail_claims SET state = state WHERE id = ?", id)
            if expected != find(transaction, CLAIMS, id):
                raise LookupError(f"claim {id} has changed since it was read")
        change, values = "DELETE FROM handrail_claims", list[object]()
        if executed == "yes":
            change = """UPDATE handrail_claims
                SET state = 'done', locks = 0, holds = NULL, result = ?, holder = ?, updated = ?"""
            values = [stored, new_id(), time.time()]
        sql = f"{change} WHERE id = ? AND holder = ? AND state != 'done'"
        if not transaction.change(sql, *values, id, holder):
            raise LookupError(f"claim {id} is settled already")
        call = (tool, caller, conversation or "", server or "", id, arguments)
        return _insert(transaction, "resolve", by, reason, *call, None, executed)

    _log(database.transact(work))


def _find_unclaimed(transaction: Transaction, caller: str, conversation: str, id: str) -> Any:
    """Find a call that has an unknown outcome but no unsettled claim.

    Return `(holder, tool, arguments as JSON text)`, or `None`. The call locks nothing, but it
    counts in the totals of rules until a person resolves it.
    """
    lock_conversation(transaction, caller, conversation)
    rows = transaction.query(
        """SELECT holder, tool, content FROM handrail_entries
        WHERE caller = ? AND conversation = ? AND id = ? AND state IN ('lost', 'unsettled')
            AND NOT EXISTS (SELECT 1 FROM handrail_claims WHERE id = ? AND state != 'done')
        ORDER BY position""",
        *(caller, conversation, id, id),
    )
    return rows[0] if rows else None


def lock_request(transaction: Transaction, id: str) -> None:
    """Lock an approval request's row until this transaction has ended."""
    transaction.send("UPDATE handrail_approvals SET state = state WHERE id = ?", id)


def record_decision(
    transaction: Transaction, action: str, id: str, by: str | None, reason: str | None, edit: Any
) -> Decision:
    """Add the answer to an approval request to the history of decisions."""
    [call] = transaction.query(
        """SELECT tool, caller, COALESCE(conversation, ''), COALESCE(server, ''), id, arguments
        FROM handrail_approvals WHERE id = ?""",
        id,
    )
    return _insert(transaction, action, by, reason, *call, to_json_column(edit), None)


def _insert(
    transaction: Transaction, action: str, by: str | None, reason: str | None, *rest: object
) -> Decision:
    row = (time.time(), action, by, to_json_column(reason), *rest)
    marks = ", ".join("?" * len(row))
    transaction.send(f"INSERT INTO handrail_decisions ({DECISION_COLUMNS}) VALUES ({marks})", *row)
    return decision_from(row)


def _log(decision: Decision | None) -> None:
    if decision is not None:
        fields = {
            "action": decision.action,
            "by": decision.by,
            "subject": decision.id,
            "edited": decision.edited_args is not None,
            "resolved_as": decision.executed,
            "conversation": decision.conversation,
        }
        log_decision(decision.tool, decision.caller, fields)


def _one(transaction: Transaction, kind: str, sql: str, id: str) -> list[Any]:
    if rows := transaction.query(sql, id):
        return rows
    raise LookupError(f"{kind} {id} not found")


def is_name(by: object) -> bool:
    """Return whether `by` can be recorded as the name of who decided."""
    return isinstance(by, str) and by.isprintable() and 0 < len(by) <= _MAX_NAME


def _check_decision(kind: str, id: object, by: object, reason: object) -> None:
    if by is not None and not is_name(by):
        raise DefinitionError(f"by must be a name of 1 to {_MAX_NAME} printable characters")
    if reason is not None and not (isinstance(reason, str) and len(reason) <= _MAX_REASON):
        raise DefinitionError(f"reason must be a string of at most {_MAX_REASON:,} characters")
    if isinstance(id, Approval | Claim):
        raise LookupError(f"pass the {kind}'s id, and not the {kind} itself")
    if not (isinstance(id, str) and id.isascii() and id.isalnum()):
        raise LookupError(f"{kind} {id!r} not found")


def _serialized(result: Any) -> str:
    """Return the result that a person supplied, in the form in which claims store results."""
    if result is NO_RESULT:
        return json.dumps(Failure(_RAN_WITHOUT_RESULT).to_dict())
    try:
        encode_value(result, Limits())
    except Refused as refused:
        raise DefinitionError(f"the result must be JSON: {refused.faults[0]}") from None
    return json.dumps(Success(result).to_dict() | {"value": FROM_JSON})
