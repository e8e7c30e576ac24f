"""Reads approval requests, claims and decisions for display: singly, in pages, or as counts.

Paging is by keyset: a page starts after a given record, not at an offset, so every page costs the
same. A search reads only a few thousand rows in each transaction, so that it never keeps a tool
call waiting for long.
"""

from __future__ import annotations

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from handrail._core.errors import DefinitionError
from handrail._journal.database import Database, Transaction, from_json_column
from handrail._journal.edits import masked
from handrail._journal.schema import OPEN

T = TypeVar("T")

DECISION_COLUMNS = """
    time, action, decided_by, reason, tool, caller, conversation, server, id, arguments, edit,
    executed
"""
_WINDOW = 5_000  # One transaction of a search reads at most this many rows.
# A search sleeps this many seconds between transactions, so that others can take SQLite's lock.
_PAUSE = 0.002
_FEW_CALLERS = 200


@dataclass(frozen=True, slots=True)
class Approval:
    """A stored request for approval.

    Attributes:
        id: The id to pass to `Journal.approve` or `deny`.
        tool: The name of the tool.
        args: The arguments as JSON, with defaults filled in and secrets masked. After an edit,
            they are the edited ones.
        caller: The id of the caller, if there is one.
        state: A request is open while it is pending, approved or denied. It is spent once its
            call has started.
        created: When the request was made.
        expires: When the request expires. Its answer is void from then on too.
        conversation: The id of the conversation that the request is bound to, if any.
        server: The MCP server that the request is bound to, if any.
        why: The reasons of the rules that asked for a review.
        by: Who answered, if that was given.
        reason: The reason for the answer, if one was given.
        description: The tool's description at the time. A request of format 1 has none.
        input_schema: The tool's input schema at the time. A request of format 1 has none.
    """

    id: str
    tool: str
    args: Any
    caller: str | None
    state: Literal["pending", "approved", "denied", "spent", "withdrawn", "expired"]
    created: datetime
    expires: datetime
    conversation: str | None = None
    server: str | None = None
    why: tuple[str, ...] = ()
    by: str | None = None
    reason: str | None = None
    description: str | None = field(default=None, repr=False)
    input_schema: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Claim:
    """The record that a call has started, which keeps it from running twice.

    Attributes:
        id: The id to pass to `Journal.resolve`.
        tool: The name of the tool.
        key: The call's idempotency key. A call that has none is given a random one.
        caller: The id of the caller, if there is one.
        state: "running", "unknown" or "done". Only "done" is settled. A claim whose process crashed
            stays "running".
        created: When the key was claimed.
        updated: When the state last changed.
        conversation: The id of the call's conversation, if it has one.
        server: The MCP server behind the tool, if there is one.
    """

    id: str
    tool: str
    key: str
    caller: str | None
    state: Literal["running", "unknown", "done"]
    created: datetime
    updated: datetime
    conversation: str | None = None
    server: str | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    """One answer to an approval request, or the settling of one claim.

    Attributes:
        time: When it was decided.
        action: What was decided.
        by: Who decided, if that was given. It is "approver" for a toolbox's approver.
        reason: Why, if that was given.
        tool: The name of the tool.
        caller: The id of the call's caller, if it has one.
        conversation: The id of the call's conversation, if it has one.
        server: The MCP server behind the tool, if there is one.
        id: The id of the request or the claim.
        args: The arguments as they were shown. A claim has them only in a conversation.
        edited_args: The arguments that were approved in their place, if they were edited.
        executed: For "resolve", whether the tool had run.
    """

    time: datetime
    action: Literal["approve", "deny", "resolve"]
    by: str | None
    reason: str | None
    tool: str
    caller: str | None
    conversation: str | None
    server: str | None
    id: str
    args: Any
    edited_args: Any
    executed: Literal["yes", "no"] | None


def _approval(row: Any) -> Approval:
    id, tool, caller, state, created, expires, conversation, server, by, *texts = row
    shown, edit, why, reason, description, input_schema = map(from_json_column, texts)
    args = shown if edit is None else masked(edit, shown, input_schema)
    return Approval(
        *(id, tool, args, caller or None, state, _moment(created), _moment(expires)),
        *(conversation or None, server or None, tuple(why or ()), by, reason),
        *(description, input_schema),
    )


def _claim(row: Any) -> Claim:
    id, tool, key, caller, state, created, updated, conversation, server = row
    times = _moment(created), _moment(updated)
    return Claim(
        id, tool, json.loads(key), caller or None, state, *times, conversation, server or None
    )


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def decision_from(row: Any) -> Decision:
    seconds, action, by, reason, tool, caller, conversation, server, id, args, edit, executed = row
    return Decision(
        *(datetime.fromtimestamp(seconds, UTC), action, by, from_json_column(reason), tool),
        *(caller or None, conversation or None, server or None, id),
        *(from_json_column(args), from_json_column(edit), executed),
    )


@dataclass(frozen=True, slots=True)
class Table(Generic[T]):
    """How one kind of record is read. In its SQL, `{now}` stands for the present time.

    Attributes:
        name: The table's name.
        columns: The SQL for the columns that are passed to `build`.
        build: A function that makes a record from a row.
        order: The columns that order the rows and tell them apart. The first two are a time and
            an id. Each is also an attribute of the record.
        waiting: The condition on rows that wait for a person.
        searched: The columns in which words are looked for. None of them holds a secret.
        by_caller: The condition of the index that finds rows by their caller, if there is one.
    """

    name: str
    columns: str
    build: Callable[[Any], T]
    order: tuple[str, ...]
    waiting: str
    searched: str
    by_caller: str | None = None


REQUESTS = Table(
    "handrail_approvals",
    f"""id, tool, caller, CASE WHEN {OPEN} AND expires <= {{now}} THEN 'expired' ELSE state END,
    created, expires, conversation, server, decided_by,
    arguments, edit, why, reason, description, input_schema""",
    _approval,
    ("created", "id"),
    "state = 'pending' AND expires > {now}",
    "tool caller conversation server arguments why",
    "state = 'pending'",
)
CLAIMS = Table(
    "handrail_claims",
    "id, tool, key, caller, state, created, updated, conversation, server",
    _claim,
    ("created", "id"),
    "state != 'done'",
    "tool caller conversation server key",
)
DECISIONS = Table(
    "handrail_decisions",
    DECISION_COLUMNS,
    decision_from,
    ("time", "id", "action"),
    "1 = 1",
    "tool caller conversation server arguments edit decided_by reason",
    "1 = 1",
)


class Query(NamedTuple):
    """Which records to read.

    Attributes:
        all: Whether to include the records that no longer wait for a person.
        equal: Values that columns must have. `None` matches any.
        search: Words that must all occur in a record, in any letter case.
        is_visible: Says whether the records of a caller may be read. It runs outside transactions.
        callers: The only callers to read, where an empty id stands for no caller.
        after: The `position` of the record after which to start.
        newest_first: Whether to read backwards in time.
    """

    all: bool = False
    equal: Mapping[str, str | None] = {}
    search: str = ""
    is_visible: Callable[[str | None], bool] | None = None
    callers: list[str] | None = None
    after: tuple[Any, ...] | None = None
    newest_first: bool = False


class ClaimDetails(NamedTuple):
    """What is known of a claim's call.

    Attributes:
        args: The arguments as they are shown, if a conversation or a request has kept them.
        error: The message of the failure that the call ended in, if that was stored.
        locks: Whether the claim locks its tool, in its conversation or its run.
        holds: Whether the claim holds an `exclusive` value.
        has_key: Whether the claim has a key that a repeat of the call would have too.
        is_hold: Whether the claim only holds an `exclusive` value while rules are judged, before
            any tool runs.
        request: The approval request that the call spent, if any.
    """

    args: Any
    error: str | None
    locks: bool
    holds: bool
    has_key: bool
    is_hold: bool
    request: Approval | None


def position(table: Table[T], record: T) -> tuple[Any, ...]:
    """Return a record's sort key in its table, for use as `Query.after`."""
    try:
        moment, *rest = (getattr(record, column) for column in table.order)
    except AttributeError:
        raise DefinitionError("after must be the last record of the page before") from None
    return moment.timestamp(), *rest


def page(database: Database, table: Table[T], query: Query, limit: int | None = None) -> list[T]:
    """Return the first `limit` records that match, or all of them."""
    if limit is not None and not (type(limit) is int and limit > 0):
        raise DefinitionError("limit must be a positive integer")
    return list(islice(records(database, table, query, limit or sys.maxsize), limit))


def records(database: Database, table: Table[T], query: Query, batch: int) -> Iterator[T]:
    """Yield the records that match, fetching about `batch` of them at a time."""
    query = _with_known_callers(database, table, query)
    return map(table.build, _rows(database, table, table.columns, query, batch))


def count_by_tool(database: Database, table: Table[Any], query: Query, limit: int) -> Counter[str]:
    """Count the first `limit` matching records by tool."""
    query = _with_known_callers(database, table, query)
    indexed, others = _conditions(table, query)
    if query.is_visible or others:
        rows = islice(_rows(database, table, "tool", query, limit), limit)
        return Counter(row[0] for row in rows)
    where, values = _all_of(indexed)
    sql = f"""SELECT tool, COUNT(*) FROM
        (SELECT tool FROM {table.name} WHERE {where} LIMIT {limit}) AS counted GROUP BY tool"""
    return Counter(dict(database.transact(lambda each: each.query(_at_present(sql), *values))))


def find(transaction: Transaction, table: Table[T], id: str) -> T | None:
    """Return the approval request or claim with this id, in whatever state it is."""
    sql = _at_present(f"SELECT {table.columns} FROM {table.name} WHERE id = ?")
    return next(map(table.build, transaction.query(sql, id)), None)


def claim_details(transaction: Transaction, claim: Claim) -> ClaimDetails | None:
    """Return what is known of the call that holds a claim, or `None` if the claim is gone."""
    id = claim.id
    sql = "SELECT caller, conversation, run, holder, key, result, locks, holds FROM handrail_claims"
    for row in transaction.query(f"{sql} WHERE id = ?", id):
        caller, conversation, run, holder, key, result, locks, holds = row
        sql = "SELECT id FROM handrail_approvals WHERE claim = ? AND holder = ?"
        spent = transaction.query(sql, id, holder)
        request = find(transaction, REQUESTS, spent[0][0]) if spent else None
        sql = "SELECT content FROM handrail_entries WHERE caller = ? AND conversation = ?"
        entry = transaction.query(f"{sql} AND holder = ?", caller, conversation, holder)
        args = json.loads(entry[0][0]) if entry else request.args if request else None
        error = (from_json_column(result) or {}).get("error") or {}
        key = json.loads(key)
        return ClaimDetails(
            *(args, error.get("message"), bool(locks and (conversation or run)), bool(holds)),
            *(holder not in key, key == f"exclusive/{holder}", request),
        )
    return None


def _rows(
    database: Database, table: Table[Any], columns: str, query: Query, batch: int
) -> Iterator[Any]:
    """Yield `columns` of each row that matches."""
    indexed, others = _conditions(table, query)
    scan = _Scan(table, columns, indexed, others, query.newest_first)
    after = query.after and database.transact(partial(_stored_position, table, query.after))
    extra = 1 + len(table.order)
    while True:
        rows, after = database.transact(partial(scan.read, after, batch))
        for row in rows:
            if query.is_visible is None or query.is_visible(row[-extra] or None):
                yield row[:-extra]
        if after is None:
            return
        if len(rows) < batch or batch == _WINDOW:
            time.sleep(_PAUSE)
        if query.is_visible:  # Hidden rows were dropped, so fetch more at a time to fill the page.
            batch = min(2 * batch, _WINDOW)


class _Condition(NamedTuple):
    sql: str
    values: list[Any]


class _Scan(NamedTuple):
    """An ordered scan of a table.

    An index serves the conditions in `indexed`. Those in `others` are tested row by row.
    """

    table: Table[Any]
    columns: str
    indexed: list[_Condition]
    others: list[_Condition]
    newest_first: bool

    def read(self, after: Any, limit: int, transaction: Transaction) -> tuple[list[Any], Any]:
        """Return the next rows, and the position after which to go on, or `None` at the end.

        Each row ends with its caller and its position.
        """
        order = self.table.order
        key = ", ".join(order)
        later, until, direction = ("<", ">=", " DESC") if self.newest_first else (">", "<=", "")

        def select(columns: str, conditions: list[_Condition], limit: str) -> list[Any]:
            where, values = _all_of(conditions)
            sql = f"""SELECT {columns} FROM {self.table.name} WHERE {where}
                ORDER BY {", ".join(column + direction for column in order)} LIMIT {limit}"""
            return transaction.query(_at_present(sql), *values)

        bounds, end = list(self.indexed), None
        if after:
            bounds.append(_Condition(f"({key}) {later} ({_marks(after)})", after))
        if self.others and (last := select(key, bounds, f"1 OFFSET {_WINDOW}")):
            end = last[0]
            bounds.append(_Condition(f"({key}) {until} ({_marks(end)})", end))
        rows = select(f"{self.columns}, caller, {key}", bounds + self.others, str(limit))
        return rows, rows[-1][-len(order) :] if len(rows) == limit else end


def _conditions(table: Table[Any], query: Query) -> tuple[list[_Condition], list[_Condition]]:
    """Return the conditions that an index serves, and those that need each row to be read."""
    indexed = [_Condition("1 = 1" if query.all else table.waiting, [])]
    others: list[_Condition] = []
    if query.callers is not None:
        sql = f"caller IN ({_marks(query.callers)})" if query.callers else "1 = 0"
        indexed.append(_Condition(sql, query.callers))
    for column, value in query.equal.items():
        if value is None:
            continue
        if not (isinstance(value, str) and value.isprintable()):
            raise DefinitionError("caller and conversation are ids here, such as caller.id")
        has_index = column in ("id", "caller", "conversation")
        (indexed if has_index else others).append(_Condition(f"{column} = ?", [value]))
    text = " || ' ' || ".join(f"COALESCE({column}, '')" for column in table.searched.split())
    for word in query.search.split():
        patterns = _patterns(word)
        tests = [f"LOWER({text}) LIKE LOWER(?) ESCAPE '!'"] * len(patterns)
        if word.isprintable():  # An id is random, so a part of it would match by chance.
            tests, patterns = [*tests, "id = ?"], [*patterns, word]
        others.append(_Condition(f"({' OR '.join(tests)})", patterns))
    return indexed, others


def _patterns(word: str) -> list[str]:
    """Return LIKE patterns for a word, as it is written in a plain column and in a JSON one.

    The databases ignore the case only of ASCII letters, so other words are tried in several cases.
    """
    cases = {word} if word.isascii() else {word, word.lower(), word.upper(), word.title()}
    spellings = {json.dumps(each)[1:-1] for each in cases} | set(filter(str.isprintable, cases))
    return ["%" + re.sub("([!%_])", r"!\1", each) + "%" for each in sorted(spellings)]


def _stored_position(table: Table[Any], after: tuple[Any, ...], transaction: Transaction) -> Any:
    """Return a position with its exact stored time, which `datetime` rounds to microseconds."""
    seconds, id, *rest = after
    column = table.order[0]
    sql = f"SELECT {column} FROM {table.name} WHERE id = ? AND {column} BETWEEN ? AND ?"
    found = transaction.query(sql, id, seconds - 1e-6, seconds + 1e-6)
    return found[0][0] if found else seconds, id, *rest


def _with_known_callers(database: Database, table: Table[Any], query: Query) -> Query:
    """Return `query` with the visible callers in place of `is_visible`, if the table has few.

    An index can then skip the rows of hidden callers. With many callers, each row is tested.
    """
    if not (query.is_visible and table.by_caller) or query.all or query.equal.get("caller"):
        return query
    first = f"SELECT MIN(caller) FROM {table.name} WHERE {table.by_caller}"
    sql = f"""WITH RECURSIVE callers (name) AS (
            {first} UNION ALL
            SELECT ({first} AND caller > callers.name) FROM callers WHERE name IS NOT NULL
        ) SELECT name FROM callers WHERE name IS NOT NULL LIMIT {_FEW_CALLERS + 1}"""
    callers = [row[0] for row in database.transact(lambda transaction: transaction.query(sql))]
    if len(callers) > _FEW_CALLERS:
        return query
    visible = [caller for caller in callers if query.is_visible(caller or None)]
    return query._replace(is_visible=None, callers=visible)


def _all_of(conditions: list[_Condition]) -> _Condition:
    values = [value for each in conditions for value in each.values]
    return _Condition(" AND ".join(each.sql for each in conditions), values)


def _at_present(sql: str) -> str:
    return sql.replace("{now}", repr(time.time()))


def _marks(values: Any) -> str:
    return ", ".join("?" * len(values))
