"""Reads a journal for a person: the lists, searches and details of the inbox and notifications."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from heapq import merge
from itertools import islice
from typing import Any, Literal, NamedTuple

from handrail._journal import calls, summaries
from handrail._journal.calls import Row, scope_of
from handrail._journal.conversations import Header
from handrail._journal.database import Database, marks_for
from handrail._journal.decisions import is_id
from handrail._journal.decisions import is_name as is_name
from handrail._journal.details import EVENTS, event_from, said_from
from handrail._journal.details import Call as Call
from handrail._journal.details import Event as Event
from handrail._journal.details import Said as Said
from handrail._journal.edits import masked as masked
from handrail._journal.queries import (
    CALLS,
    DECIDED,
    DECISIONS,
    IS_REQUEST,
    IS_UNSETTLED,
    PAUSE,
    Condition,
    View,
    fetch,
    in_state,
    made_by,
    scan,
)
from handrail._journal.schema import AWAITS_ANSWER, AWAITS_FINDING, IS_DECISION, IS_DENIAL
from handrail._journal.store import Store
from handrail._journal.summaries import Skipper, Wanted, status_word
from handrail._journal.words import Search, fold, has_all

_STEPS_WITHOUT_PAUSE = 8
_FEW_CALLERS = 200
_LAST = 2**62
_SHORT_LISTS = {"requests": AWAITS_ANSWER, "outcomes": AWAITS_FINDING}


class Query(NamedTuple):
    """Which rows of a list a person wants.

    Attributes:
        list: "requests" that wait and unknown "outcomes" come oldest first. All "calls" and
            "decisions" come newest first.
        status: A call's state, or a decision's verdict.
        search: Words that a row must all have. Rows that have them as whole words come first.
    """

    list: Literal["requests", "outcomes", "calls", "decisions"]
    status: str | None = None
    tool: str | None = None
    caller: str | None = None
    server: str | None = None
    conversation: str | None = None
    since: float | None = None
    until: float | None = None
    search: str = ""


class Position(NamedTuple):
    """Where a row stands in its list. One that has a searched word only in part has rank 1."""

    rank: int
    number: int


class Timeline(NamedTuple):
    """A stretch of a conversation, oldest first. `earlier` is where the one before it ends."""

    entries: list[Call | Said]
    earlier: tuple[int, int] | None


class Reader:
    """Reads a journal for a person, who sees only the callers for which `is_visible` is true.

    That function runs outside transactions. `statuses` has the words that the person is shown for
    each state and verdict, and `literals` those for JSON's, so that a search finds them too.
    """

    def __init__(
        self,
        store: Store,
        is_visible: Callable[[str | None], bool] | None = None,
        statuses: Mapping[str, str] = {},
        literals: Mapping[str, str] = {},
    ) -> None:
        self._store, self._is_visible = store, is_visible
        self._shown_as = {status_word(name): shown for name, shown in statuses.items()} | {
            **literals
        }
        self._hidden: set[str] = set()

    @cached_property
    def _database(self) -> Database:
        self._store.sweep()
        return self._store.database

    def rows(
        self, query: Query, batch: int, after: Position | None = None, backwards: bool = False
    ) -> Iterator[tuple[Position, Any]]:
        """Yield each `Call` of a list, or each `Event` of the decisions, `batch` at a time."""
        view, found = _view_of(query), self._positions(query, batch, after, backwards)
        while positions := list(islice(found, batch)):
            numbers = [position.number for position in positions]
            where = f"number IN ({marks_for(numbers)})"
            rows = self._query(f"{view.columns}, c.number", view.table, where, *numbers)
            by_number = {row[-1]: view.build(row[:-1]) for row in rows}
            yield from ((at, by_number[at.number]) for at in positions if at.number in by_number)

    def count(self, list: str, limit: int) -> int:
        """Return how many "requests" or "outcomes" wait, or `limit` if that is less."""
        waits, owner = _SHORT_LISTS[list], "COALESCE(owner, '')"
        if self._is_visible is None:
            rows = f"(SELECT 1 FROM handrail_calls WHERE {waits} ORDER BY {owner} LIMIT {limit})"
            return int(self._query("COUNT(*)", rows, "TRUE")[0][0])
        groups = f"""(SELECT {owner} AS name, COUNT(*) AS total, MIN(number) AS one
            FROM handrail_calls WHERE {waits} AND {owner} >= ? GROUP BY {owner} ORDER BY {owner}
            LIMIT {_FEW_CALLERS})"""
        columns = "name, total, (SELECT caller FROM handrail_calls WHERE number = c.one)"
        total, start = 0, ""
        while total < limit:
            found = self._query(columns, groups, "TRUE ORDER BY name", start)
            total += sum(count for _, count, caller in found if self._may_see(caller))
            if len(found) < _FEW_CALLERS:
                break
            start = found[-1][0] + "0"
        return min(total, limit)

    def tools(self, query: Query) -> list[str]:
        """Return the names of the tools in the first few rows of a list, with no filter."""
        view = CALLS._replace(table=_source_of(query).table, columns="tool, caller")
        conditions, newest_first = _conditions_of(Query(query.list)), query.list not in _SHORT_LISTS
        indexed = [each for each in conditions if each.is_indexed]
        rows, _ = self._database.transact(partial(fetch, view, indexed, 100, newest_first, None))
        return sorted({tool for tool, caller, _ in rows if self._may_see(caller)})

    def call(self, id: str) -> Call | None:
        return next(iter(self.calls([id]).values()), None)

    def calls(self, ids: Iterable[str]) -> dict[str, Call]:
        wanted = list(filter(is_id, ids))
        found = self._calls(f"id IN ({marks_for(wanted)})", *wanted) if wanted else []
        return {call.row.id: call for call in found}

    def request(self, id: str) -> Call | None:
        """Return the call that holds the approval request with this id."""
        return next(iter(self._calls("approval = ?", id)), None) if is_id(id) else None

    def events(self, call: Call) -> list[Event]:
        """Return a call's events, after any decision that it took over from an earlier attempt."""
        where = f"call_id = ? OR (subject = ? AND {IS_DECISION} AND action != 'resolve')"
        return self._events(where, call.row.id, call.row.approval)

    def decisions_on(self, id: str) -> list[Event]:
        """Return the decisions for which a person gave this id. They outlast their call."""
        return self._events(f"subject = ? AND {IS_DECISION}", id) if is_id(id) else []

    def decision(self, number: int) -> list[Event]:
        return self._events(f"number = ? AND {IS_DECISION}", number)

    def denials_before(self, call: Call, limit: int) -> list[Event]:
        """Return the latest denials that bear on a call, newest first.

        Those are the ones in its conversation or, if that has no name, those of the same tool
        and caller within a day.
        """
        row = call.row
        where = "action = 'deny' AND COALESCE(caller, '') = ? AND call_id != ?"
        values: list[object] = [row.caller or "", row.id]
        if row.is_named:
            where += " AND conversation = ?"
            values.append(row.conversation)
        else:
            where += f""" AND tool = ? AND time > ? AND number IN (
                SELECT number FROM handrail_events WHERE {IS_DENIAL} ORDER BY number DESC LIMIT 500
            )"""
            values += row.tool, row.created - 86_400
        return self._events(where, *values, order=f"number + 0 DESC LIMIT {limit}")

    def conversation(self, caller: str | None, id: str) -> Header | None:
        if not (id.isprintable() and self._may_see(caller)):
            return None
        columns, scope = ", ".join(Header._fields), scope_of(caller, id)
        found = self._query(columns, "handrail_conversations", "scope = ?", scope)
        return next(map(Header._make, found), None)

    def timeline(
        self,
        caller: str | None,
        conversation: str,
        limit: int,
        *,
        end: tuple[int, int] | None = None,
        before: Call | None = None,
        since: Call | None = None,
    ) -> Timeline:
        """Return a conversation's last entries: up to `end`, `before` a call or `since` one."""
        if not self._may_see(caller):
            return Timeline([], None)
        number, revision = end or (_LAST, _LAST)
        first, start = (since.row.number, since.row.created) if since else (0, -1.0)
        number, stop = (before.row.number, before.row.created) if before else (number, _LAST)
        scope = scope_of(caller, conversation)
        where = """number IN (SELECT number FROM handrail_calls
            WHERE scope = ? AND number + 0 > ? AND number + 0 < ?
            ORDER BY number + 0 DESC LIMIT ?)"""
        made = self._calls(f"{where} ORDER BY number", scope, first, number, limit + 1)
        where = (
            "scope = ? AND revision < ? AND time > ? AND time <= ? ORDER BY revision DESC LIMIT ?"
        )
        values = scope, revision, start, stop, limit + 1
        said = map(said_from, self._query("revision, time, text", "handrail_texts", where, *values))
        both: list[Sequence[Call | Said]] = [list(said)[::-1], made]
        entries = list(merge(*both, key=_time_of))
        for entry in reversed(entries[-limit:]):
            if isinstance(entry, Said):
                revision = entry.revision
            else:
                number = entry.row.number
        return Timeline(entries[-limit:], (number, revision) if len(entries) > limit else None)

    def waiting_since(self, time: float) -> Iterator[tuple[Call, float]]:
        """Yield the calls that began to wait for a person at `time` or later, each with its time.

        A call that is being sent again still waits, and has done since it was first in doubt.
        """
        self._store.sweep()
        for states, conditions in (
            ("'pending'", _conditions_of(Query("requests"))),
            ("'unknown', 'failed'", [IS_UNSETTLED]),
        ):
            began = f"""(SELECT MIN(time) FROM handrail_events
                WHERE call_id = c.id AND state IN ({states}))"""
            view = CALLS._replace(columns=f"{began}, {calls.COLUMNS}")
            is_recent = Condition(f"updated >= ? AND {began} >= ?", (time, time))
            for since, *columns in scan(self._database, view, [*conditions, is_recent]):
                yield Call(Row._make(columns)), since

    def _positions(
        self, query: Query, batch: int, after: Position | None = None, backwards: bool = False
    ) -> Iterator[Position]:
        """Yield the position of each row that matches."""
        conditions, search = _conditions_of(query), Search(query.search, self._shown_as)
        # An id is random, so a part of one would match by chance. Only a whole one is looked for.
        if is_id(id := query.search.strip()) and (numbers := self._numbers_of(query, id)):
            conditions.append(Condition(f"number IN ({marks_for(numbers)})", numbers, True))
            search = Search("", {})
        for rank in (0, 1)[: 1 + bool(search)][:: -1 if backwards else 1]:
            if after is None or rank == after.rank:
                start, after = after and after.number, None
                newest_first = (query.list not in _SHORT_LISTS) != backwards
                found = self._pass(query, conditions, search, rank, batch, start, newest_first)
                yield from (Position(rank, number) for number in found)

    def _pass(
        self,
        query: Query,
        conditions: list[Condition],
        search: Search,
        rank: int,
        batch: int,
        after: int | None,
        newest_first: bool,
    ) -> Iterator[int]:
        """Go through a list once, for the rows of one rank."""
        source, skipper, last, steps = _source_of(query), None, 0, 0
        may_skip = search or (query.list not in _SHORT_LISTS and query.conversation is None)
        view = CALLS._replace(table=source.table, columns="caller")
        view = view._replace(columns=f"{source.searched}, {view.columns}") if search else view
        needles, whole = search.needles(is_whole=rank == 0), search.needles(is_whole=True)

        def matches(row: Any) -> bool:
            if search:
                text = fold(source.text_of(*row[:-2]))
                if not has_all(text, needles) or (rank and has_all(text, whole)):
                    return False
            return self._may_see(row[-2])

        while True:
            read = partial(fetch, view, conditions + self._not_hidden(), batch, newest_first, after)
            rows, after = self._database.transact(read)
            found = list(filter(matches, rows))
            yield from (row[-1] for row in found)
            if after is None:
                return
            batch, steps = min(2 * batch, max(batch, summaries.BLOCK)), steps + 1
            if not found and may_skip and steps > 1:
                if skipper is None:
                    wanted = self._wanted(query, needles)
                    skipper = Skipper(self._database, source, wanted, -1 if newest_first else 1)
                    last = self._last_number(view, conditions, newest_first) or after
                if (after := skipper.skip(after, last)) is None:
                    return
            if steps % _STEPS_WITHOUT_PAUSE == 0:
                time.sleep(PAUSE)

    def _wanted(self, query: Query, needles: list[list[str]]) -> Wanted:
        def is_caller(caller: str | None) -> bool:
            return query.caller in (None, caller) and self._may_see(caller)

        callers = is_caller if self._is_visible or query.caller else None
        return Wanted(query.since, query.until, query.tool, callers, needles)

    def _last_number(
        self, view: View[Any], conditions: list[Condition], newest_first: bool
    ) -> int | None:
        indexed = [each for each in conditions if each.is_indexed]
        read = partial(fetch, view._replace(columns="1"), indexed, 1, not newest_first, None)
        return self._database.transact(read)[1]

    def _numbers_of(self, query: Query, id: str) -> tuple[int, ...]:
        where = "id = ? OR approval = ?"
        if query.list == "decisions":
            where = f"call_id = ? OR (subject = ? AND {IS_DECISION})"
        return tuple(n for (n,) in self._query("number", _source_of(query).table, where, id, id))

    def _may_see(self, caller: str | None) -> bool:
        if self._is_visible is None or self._is_visible(caller):
            return True
        if len(self._hidden) < _FEW_CALLERS:
            self._hidden.add(caller or "")
        return False

    def _not_hidden(self) -> list[Condition]:
        """Return a condition that spares reading more rows of the hidden callers met so far."""
        hidden = tuple(self._hidden)
        return [Condition(f"COALESCE(caller, '') NOT IN ({marks_for(hidden)})", hidden)] * bool(
            hidden
        )

    def _calls(self, where: str, *values: object) -> list[Call]:
        rows = map(Row._make, self._query(calls.COLUMNS, "handrail_calls", where, *values))
        return [Call(row) for row in rows if self._may_see(row.caller)]

    def _events(self, where: str, *values: object, order: str = "number + 0") -> list[Event]:
        rows = self._query(EVENTS, "handrail_events", f"({where}) ORDER BY {order}", *values)
        events = map(event_from, rows)
        return [each for each in events if not each.decision or self._may_see(each.decision.caller)]

    def _query(self, columns: str, table: str, where: str, *values: object) -> list[Any]:
        sql = f"SELECT {columns} FROM {table} AS c WHERE {where}"
        return self._database.transact(lambda transaction: transaction.query(sql, *values))


def _view_of(query: Query) -> View[Any]:
    if query.list == "decisions":
        return View(Event, "handrail_events", EVENTS, event_from)
    return View(Call, "handrail_calls", calls.COLUMNS, lambda row: Call(Row._make(row)))


def _source_of(query: Query) -> summaries.Source:
    return summaries.DECISIONS if query.list == "decisions" else summaries.CALLS


def _conditions_of(query: Query) -> list[Condition]:
    if query.list == "decisions":
        found = [DECIDED, *made_by(DECISIONS, query.caller, query.conversation)]
        if query.status:
            found.append(Condition(f"{summaries.VERDICT} = ?", (query.status,)))
    elif query.list == "calls":
        found = in_state(query.status) + made_by(CALLS, query.caller, query.conversation)
    else:  # These lists are short, so their own index is the best.
        found = made_by(DECISIONS, query.caller, query.conversation)
        found = [each._replace(is_indexed=False) for each in found]
        if query.list == "outcomes":
            found += IS_UNSETTLED, Condition("state != 'running'")
        else:
            found += *in_state(query.status or "pending"), IS_REQUEST
    column = _source_of(query).time
    tests = {"tool = ?": query.tool, "server = ?": query.server}
    times = {f"{column} >= ?": query.since, f"{column} < ?": query.until}
    given = [*tests.items(), *times.items()]
    return found + [Condition(sql, (value,)) for sql, value in given if value is not None]


def _time_of(entry: Call | Said) -> datetime:
    return entry.time if isinstance(entry, Said) else entry.record.created
