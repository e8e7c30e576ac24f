"""Lists calls, requests and decisions.

Paging is by keyset: a page starts after a given record's number, not at an offset, so every page
costs the same. A filter that no index serves reads only a few thousand rows in each transaction, so
that it never keeps a tool call waiting for long.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar, get_args

from handrail._core.errors import DefinitionError, Executed
from handrail._journal import calls, clock
from handrail._journal.calls import Row, scope_of
from handrail._journal.database import Database, Transaction
from handrail._journal.records import (
    EVENT_COLUMNS,
    Approval,
    CallRecord,
    Decision,
    approval_from,
    decision_from,
    record_from,
)
from handrail._journal.schema import IS_DECISION, IS_RARE
from handrail._journal.states import State

T = TypeVar("T")

_WINDOW = 5_000
_SPARSENESS = 50  # A transaction reads at most this many rows for each one that is wanted.
PAUSE = 0.002  # Others can take SQLite's lock for this many seconds between two transactions.


class Condition(NamedTuple):
    """A part of a WHERE clause. One that `is_indexed` finds its rows without reading others."""

    sql: str
    values: tuple[Any, ...] = ()
    is_indexed: bool = False


class View(NamedTuple, Generic[T]):
    """One kind of record: its table, its columns, and how it is built from them."""

    kind: type[T]
    table: str
    columns: str
    build: Callable[[Any], T]


CALLS = View(CallRecord, "handrail_calls", calls.COLUMNS, lambda row: record_from(Row._make(row)))
REQUESTS = View(
    Approval,
    "handrail_calls",
    calls.COLUMNS,
    lambda row: approval_from(Row._make(row), clock.now()),
)
DECISIONS = View(Decision, "handrail_events", EVENT_COLUMNS, decision_from)

IS_REQUEST = Condition("approval IS NOT NULL")
IS_UNSETTLED = Condition("is_unsettled = 1", is_indexed=True)
IS_RECOVERABLE = Condition("next_recovery IS NOT NULL", is_indexed=True)
HAS_RUN = Condition("executed != 'no'")
DECIDED = Condition(IS_DECISION, is_indexed=True)


def in_state(state: str | None) -> list[Condition]:
    if state is None:
        return []
    if state not in get_args(State):
        raise DefinitionError(f"state must be one of {', '.join(get_args(State))}")
    sql = f"state = '{state}'"
    if state == "running":  # Its index is in another order, so a database would pass it over.
        sql = f"number IN (SELECT number FROM handrail_calls WHERE {sql})"
    elif state != "succeeded":
        sql += f" AND {IS_RARE}"
    return [Condition(sql, is_indexed=state != "succeeded")]


def of_tool(tool: str | None) -> list[Condition]:
    return [] if tool is None else [Condition("tool = ?", (_checked(tool),))]


def made_by(view: View[Any], caller: str | None, conversation: str | None) -> list[Condition]:
    """Return the conditions for one caller and one conversation. `""` stands for no caller."""
    found = []
    if caller is not None:
        if not _checked(caller):
            found.append(Condition("caller IS NULL"))
        elif view is DECISIONS:
            found.append(Condition("caller = ?", (caller,)))
        else:
            found.append(Condition("owner = ?", (scope_of(caller),), True))
    if conversation is not None:
        sql = "scope IN (SELECT scope FROM handrail_conversations WHERE id = ?)"
        sql = "conversation = ?" if view is DECISIONS else sql
        found.append(Condition(sql, (_checked(conversation),), True))
    return found


def page(
    database: Database,
    view: View[T],
    conditions: list[Condition],
    limit: int | None = None,
    after: T | None = None,
    newest_first: bool = False,
) -> list[T]:
    """Return the first `limit` records after `after` that meet the conditions, or all of them."""
    if limit is not None and not (type(limit) is int and limit > 0):
        raise DefinitionError("limit must be a positive integer")
    if not (after is None or isinstance(after, view.kind)):
        raise DefinitionError("after must be the last record of the page before")
    number = None if after is None else after._number  # type: ignore[attr-defined]
    rows = scan(database, view, conditions, limit or _WINDOW, number, newest_first)
    return list(map(view.build, islice(rows, limit)))


def scan(
    database: Database,
    view: View[Any],
    conditions: list[Condition],
    batch: int = _WINDOW,
    after: int | None = None,
    newest_first: bool = False,
) -> Iterator[Any]:
    """Yield the columns of each row that meets the conditions, fetching `batch` rows at a time."""
    read = partial(fetch, view, conditions, min(batch, _WINDOW), newest_first)
    while True:
        rows, after = database.transact(partial(read, after))
        yield from (row[:-1] for row in rows)
        if after is None:
            return
        time.sleep(PAUSE)


def fetch(
    view: View[Any],
    conditions: list[Condition],
    limit: int,
    newest_first: bool,
    after: int | None,
    transaction: Transaction,
) -> tuple[list[Any], int | None]:
    """Return up to `limit` rows, and the number to go on from, which is `None` at the end."""
    later, until, direction = ("<", ">=", "DESC") if newest_first else (">", "<=", "ASC")

    def select(columns: str, conditions: list[Condition], limit: str) -> list[Any]:
        where, values = all_of(conditions)
        sql = f"""SELECT {columns} FROM {view.table} AS c WHERE {where}
            ORDER BY c.number {direction} LIMIT {limit}"""
        return transaction.query(sql, *values)

    bounds, end = [] if after is None else [Condition(f"number {later} ?", (after,))], None
    indexed = [each for each in conditions if each.is_indexed]
    window = min(_WINDOW, _SPARSENESS * limit)
    if indexed != conditions and (last := select("number", indexed + bounds, f"1 OFFSET {window}")):
        end = last[0][0]
        bounds.append(Condition(f"number {until} ?", (end,)))
    rows = select(f"{view.columns}, c.number", conditions + bounds, str(limit))
    return rows, rows[-1][-1] if len(rows) == limit else end


def _checked(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable()):
        raise DefinitionError(
            "tool, caller and conversation are names and ids here, as caller.id is"
        )
    return name


def calls_of_run(transaction: Transaction, run: str, caller: str | None) -> list[Executed]:
    """Return each `executed` value that the calls of a run have."""
    sql = "SELECT DISTINCT executed FROM handrail_calls WHERE run = ? AND COALESCE(caller, '') = ?"
    return [executed for (executed,) in transaction.query(sql, run, caller or "")]


def callers_with_conversation(transaction: Transaction, id: str) -> list[str | None]:
    """Return the ids of the callers that have a conversation with this id."""
    sql = "SELECT caller FROM handrail_conversations WHERE id = ? ORDER BY COALESCE(caller, '')"
    return [caller for (caller,) in transaction.query(sql, id)]


def all_of(conditions: list[Condition]) -> tuple[str, list[Any]]:
    where = " AND ".join(each.sql for each in conditions) or "TRUE"
    return where, [value for each in conditions for value in each.values]
