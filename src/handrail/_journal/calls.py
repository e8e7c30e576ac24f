"""One row for each call. Every change of its state goes through `insert` or `transition`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from handrail._core.errors import Executed
from handrail._journal import clock, conversations, events
from handrail._journal.database import Stale, Transaction, marks_for
from handrail._journal.events import Cause
from handrail._journal.states import NEW, check_transition

# Values of `Row.blocks`, which says what a call means for later calls of its tool.
LOCK = "lock"  # They are refused in its conversation.
REVIEW = "review"  # It reported a failure, so the next one there may need a person.
# It was found to have run only after its caller had given up, so a model that makes a call like it
# is told first. If its conversation has no name, so is one that repeats it in another such.
NOTICE = "notice"
IS_UNHEARD = f"blocks IN ('{LOCK}', '{NOTICE}')"  # Its caller has not learnt how it ended.
# Whether the meter `m`, which `totals.py` explains, may count a call of the tool `{}`.
METER_COVERS = "substr({}, 1, length(m.prefix)) = m.prefix"
_TELL_METERS = f"""INSERT INTO handrail_changes (meter, call_id, time)
    SELECT m.id, ?, ? FROM handrail_meters AS m WHERE {METER_COVERS.format("?")}"""


class Row(NamedTuple):
    """A stored call. Times are seconds since the epoch, and "JSON" means JSON text."""

    id: str
    state: str
    tool: str
    created: float
    updated: float
    number: int = 0  # Orders the calls. The database sets it, so it is 0 in a row just inserted.
    version: int = 0  # Counts the transitions, so that a writer can tell that it read an old row.

    # Who made the call, and where.
    caller: str | None = None
    owner: str | None = None  # A digest of `caller`, which may be too long for an index.
    scopes: str | None = None  # JSON: the caller's, if the call was judged.
    conversation: str | None = None
    scope: str | None = None  # The conversation's row.
    is_named: int = 0  # Whether the program chose the conversation's id.
    revision: int | None = None  # The conversation's revision when this row last changed.
    server: str | None = None  # The MCP server, as people are shown it.
    server_id: str | None = None  # Its identity. NULL, in a row of format 1, matches any server.
    has_named_server: int = 0
    environment: str | None = None  # A digest of an unnamed server's environment.

    # Which call it is. `Place` explains the first five.
    place: str | None = None
    run: str | None = None
    reply: str | None = None
    parent: str | None = None  # The reply before `reply`.
    connection: str | None = None
    key: str | None = None  # JSON: the program's idempotency key.
    key_id: str | None = None  # A digest of that key, or else of the one that the host derived.
    sent: str | None = None  # This and `validated` are the `Fingerprints` of the arguments.
    validated: str | None = None
    original: str | None = None  # What `validated` was before a reviewer's edit.
    source: str | None = None  # The call that this one replays or repeats.

    args: str | None = None  # JSON: the validated arguments after any edit, with secrets masked.
    input: str | None = None  # JSON: what `args` were validated from, if the tool can recover.
    context: str | None = None  # JSON: what its `Context` held, if the tool can recover.
    verdicts: str | None = None  # JSON: the name and verdict of each rule, and of other checks.
    policy: str | None = None  # A digest of the policy that judged the call.
    input_schema: str | None = None  # The id of its tool's row in `handrail_schemas`.
    counts_until: float | None = None  # A rule's window may count the call until then.
    memo: str | None = None  # JSON that the host keeps with the call.

    # Its approval.
    approval: str | None = None  # The id of the approval request that the call holds.
    joined: str | None = None  # The id of an equal call's request, which this one waits for too.
    bound: str | None = None  # The scope in which an equal call finds that request.
    request: str | None = None  # JSON: what the reviewer is shown, and who answered.
    edit: str | None = None  # JSON: the reviewer's edit, secrets included, until the call starts.
    expires: float | None = None  # The request, its approval or its denial lasts until then.

    # Its attempts.
    attempts: int = 0  # How often it has entered the state `running`.
    attempt: str | None = None  # A random id of the latest of them.
    started: float | None = None  # When the first began.
    attempted: float | None = None  # When the latest began.
    process: str = ""  # Who is running it.
    lease: float | None = None  # When the latest attempt ended, or will be taken to have ended.
    is_idempotent: int = 0
    exclusive: str | None = None  # A digest of its `exclusive` value.
    turn: int | None = None  # Counts the calls that have taken that value.

    # How it ended.
    executed: Executed = "no"
    data: str | None = None  # JSON: the result, with secrets masked. NULL if it is not known.
    value: str | None = None  # JSON: what a replay needs beside `data`.
    error: str | None = None  # JSON: the failure.
    blocks: str = ""  # `LOCK`, `REVIEW`, `NOTICE` or nothing.
    is_unsettled: int = 0  # Whether `Journal.claims` lists it.
    output: str | None = (
        None  # JSON: the schemas of its result, while a person may have to give it.
    )
    finding: str | None = None  # JSON: what recovery last found, if that settled nothing.
    next_recovery: float | None = None  # If the tool can recover, when `recover` next tries.

    @property
    def is_in_doubt(self) -> bool:
        """Whether the call has ended, and nobody knows if it had its effect."""
        return self.executed == "unknown" and self.state != "running"


COLUMNS = ", ".join(f"c.{column}" for column in Row._fields)


def digest_of(*parts: str | None) -> str:
    """Return a short digest, so that text of any length and any characters fits an index."""
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]


@lru_cache(4096)
def scope_of(caller: str | None, conversation: str = "") -> str:
    """Return the digest that stands for one caller's conversation, or else for the caller."""
    return digest_of(caller, conversation)


def select(transaction: Transaction, where: str, *values: object) -> list[Row]:
    sql = f"SELECT {COLUMNS} FROM handrail_calls AS c WHERE {where}"
    return list(map(Row._make, transaction.query(sql, *values)))


def find(transaction: Transaction, id: str) -> Row | None:
    return next(iter(select(transaction, "id = ?", id)), None)


def find_request(transaction: Transaction, id: str) -> Row | None:
    """Return the call that holds the approval request with this id."""
    return next(iter(select(transaction, "approval = ?", id)), None)


def insert(transaction: Transaction, fields: dict[str, Any], cause: Cause = events.NO_CAUSE) -> Row:
    """Store a new call. `fields` holds its id, state and tool, and any other fields of `Row`."""
    check_transition(NEW, fields["state"])
    now = fields["created"] = fields["updated"] = clock.now()
    row = Row(**fields)
    scope = _note_change(transaction, row)
    transaction.send(_insertion(tuple(fields), bool(scope)), *fields.values(), *scope)
    events.add(transaction, row.id, row.state, now, cause)
    if row.executed != "no":
        transaction.send(_TELL_METERS, row.id, now, row.tool)
    return row


def transition(
    transaction: Transaction, row: Row, state: str, cause: Cause = events.NO_CAUSE, **changes: Any
) -> Row:
    """Move a call to `state`, and return its new row. Raises `Stale` if `row` is out of date."""
    check_transition(row.state, state)
    is_late = row.state != "running" or row.attempts > 1 or cause is not events.NO_CAUSE
    was_known = row.executed == "yes" and row.blocks != NOTICE
    has_run = changes.get("executed", row.executed) == "yes"
    if is_late and has_run and row.scope and not (was_known or row.is_idempotent):
        changes["blocks"] = NOTICE
    moved = update(transaction, row, state=state, updated=clock.now(), **changes)
    events.add(transaction, row.id, state, moved.updated, cause, changes.get("error"))
    return moved


def update(transaction: Transaction, row: Row, **changes: Any) -> Row:
    """Change fields of a call, and return its new row. Raises `Stale` if `row` is out of date."""
    changes["version"] = row.version + 1
    changed = row._replace(**changes)
    scope = _note_change(transaction, changed) if "state" in changes else ()
    sql = _update(tuple(changes), bool(scope))
    if not transaction.change(sql, *changes.values(), *scope, row.id, row.version):
        raise Stale
    if "state" in changes and not row.executed == changed.executed == "no":
        transaction.send(_TELL_METERS, row.id, clock.now(), row.tool)
    return changed


def mark_told(transaction: Transaction, rows: Iterable[Row]) -> None:
    """Note that the results of these calls have reached their caller after all."""
    sql = f"UPDATE handrail_calls SET blocks = '' WHERE id = ? AND blocks = '{NOTICE}'"
    for row in rows:
        if row.blocks == NOTICE:
            transaction.send(sql, row.id)


def _note_change(transaction: Transaction, row: Row) -> tuple[str, ...]:
    """Raise the revision of the call's conversation. Return its scope, if it has one."""
    if row.scope is None or row.conversation is None:
        return ()
    conversations.raise_revision(transaction, row.scope, row.caller, row.conversation, row.is_named)
    return (row.scope,)


@lru_cache(1024)
def _insertion(columns: tuple[str, ...], has_scope: bool) -> str:
    names = ", ".join(columns) + ", revision" * has_scope
    values = marks_for(columns) + f", {conversations.REVISION}" * has_scope
    return f"INSERT INTO handrail_calls ({names}) VALUES ({values})"


@lru_cache(1024)
def _update(columns: tuple[str, ...], has_scope: bool) -> str:
    changes = ", ".join(f"{column} = ?" for column in columns)
    changes += f", revision = {conversations.REVISION}" * has_scope
    return f"UPDATE handrail_calls SET {changes} WHERE id = ? AND version = ?"
