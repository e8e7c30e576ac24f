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
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from handrail._core.errors import DefinitionError
from handrail._journal.database import Database, Transaction
from handrail._journal.records import (
    APPROVAL_COLUMNS,
    CLAIM_COLUMNS,
    DECISION_COLUMNS,
    approval_from,
    claim_from,
    decision_from,
)

T = TypeVar("T")

_WINDOW = 5_000  # One transaction of a search reads at most this many rows.
# A search sleeps this many seconds between transactions, so that others can take SQLite's lock.
_PAUSE = 0.002
_FEW_CALLERS = 200
_EVERY_ROW = "1 = 1"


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
    name="handrail_approvals",
    columns=APPROVAL_COLUMNS,
    build=approval_from,
    order=("created", "id"),
    waiting="state = 'pending' AND expires > {now}",
    searched="tool caller conversation server arguments why",
    by_caller="state = 'pending'",
)
CLAIMS = Table(
    name="handrail_claims",
    columns=CLAIM_COLUMNS,
    build=claim_from,
    order=("created", "id"),
    waiting="state != 'done'",
    searched="tool caller conversation server key",
)
DECISIONS = Table(
    name="handrail_decisions",
    columns=DECISION_COLUMNS,
    build=decision_from,
    order=("time", "id", "action"),
    waiting=_EVERY_ROW,
    searched="tool caller conversation server arguments edit decided_by reason",
    by_caller=_EVERY_ROW,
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
        """Return `(up to limit rows after the position, the position to continue from)`.

        The new position is `None` at the end of the table. Each row has `columns`, then its caller,
        then the columns of its position.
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
    indexed = [_Condition(_EVERY_ROW if query.all else table.waiting, [])]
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
    """Return the position `after` with its time exactly as the table stores it.

    A record's time has been through `datetime`, which rounds to microseconds.
    """
    seconds, id, *rest = after
    column = table.order[0]
    sql = f"SELECT {column} FROM {table.name} WHERE id = ? AND {column} BETWEEN ? AND ?"
    found = transaction.query(sql, id, seconds - 1e-6, seconds + 1e-6)
    return found[0][0] if found else seconds, id, *rest


def _with_known_callers(database: Database, table: Table[Any], query: Query) -> Query:
    """Replace the query's `is_visible` function by a list of the callers that it allows.

    An index can then skip the rows of hidden callers. If the table has many callers, the query is
    returned unchanged, and each row is tested.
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
