"""Reads all that a call is judged on: the earlier calls that resume, replay, lock or repeat it.

The transaction first takes its locks, in one fixed order. It can then read and write as if it ran
alone, even under read-committed isolation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from handrail._journal import calls, conversations, leases
from handrail._journal.calls import IS_UNHEARD, LOCK, NOTICE, REVIEW, Row, scope_of
from handrail._journal.conversations import Header
from handrail._journal.database import Transaction, marks_for
from handrail._journal.expiry import is_due
from handrail._journal.history import Histories, History
from handrail._journal.identity import SECRET_PREFIX, Fingerprints, Place, secret_value
from handrail._journal.records import holds_approval
from handrail._journal.schema import HOLDS_KEY, IS_EFFECT
from handrail._journal.states import WAITING
from handrail._journal.totals import Usage

# A request of an older format that named no conversation is bound to this, and any call finds it.
ANY_CONVERSATION = "\0"
_DISMISSED = "('refused', 'withdrawn', 'expired')"
_ANY_BLOCKS = f"blocks IN ('', '{LOCK}', '{REVIEW}', '{NOTICE}')"


class Subject(NamedTuple):
    """The call whose facts are wanted. Fields that `Row` has too mean the same.

    Attributes:
        key_ids: The digests under which an earlier call may hold its key. The first is its own.
        exclusive: The same for its `exclusive` value.
        bound: Where to look for its approval request, unless it can have none.
        has_repeats: Whether an equal earlier call makes it a repeat.
        can_be_locked: Whether an unknown outcome of its tool keeps it from running.
        reads_history: Whether its rules or its tool can read the conversation.
    """

    tool: str
    caller: str | None
    fingerprints: Fingerprints
    place: Place
    key_ids: tuple[str, ...]
    scope: str | None
    is_named: bool
    idle_limit: float | None
    bound: str | None
    exclusive: tuple[str, ...]
    server_id: str
    has_named_server: bool
    environment: str | None
    is_idempotent: bool
    has_repeats: bool
    can_be_locked: bool
    reads_history: bool


@dataclass(slots=True)
class Facts:
    """What the journal knows that bears on one call.

    Attributes:
        own: The call's own record, if it is being resumed.
        holder: An earlier call that did this call's work, or may have: its own record, the holder
            of its key, or the effect that another resumption made in its stead.
        is_equal: Whether `holder` had equal arguments, and the same server.
        request: A call whose open request, or unused approval, is for this call.
        denial: The latest answer on an equal call, if that was a denial.
        locks: The calls that lock its tool.
        failure: The latest call of its tool, if that reported a failure.
        earlier: The latest equal call that ran or may have, if that makes this one a repeat.
        is_earlier_here: Whether `earlier` is in this call's conversation.
        untold: The calls of its tool that have run without their model's knowing it.
        noticed: The ids of the calls that the model has been told it would repeat.
        value_holder: The latest call to have taken its `exclusive` value.
        overdue: The calls among these whose request or lease has run out, unnoticed so far.
        totals: What is used of each of its limits across conversations, by the group's id.
    """

    header: Header = Header()  # noqa: RUF009 (it is immutable)
    history: History | None = None
    own: Row | None = None
    holder: Row | None = None
    is_equal: bool = False
    request: Row | None = None
    denial: Row | None = None
    locks: Sequence[Row] = ()
    failure: Row | None = None
    earlier: Row | None = None
    is_earlier_here: bool = False
    untold: Sequence[Row] = ()
    noticed: frozenset[str] = frozenset()
    value_holder: Row | None = None
    overdue: Sequence[Row] = ()
    totals: Mapping[str, Usage] | None = None


def read_facts(transaction: Transaction, call: Subject, histories: Histories, now: float) -> Facts:
    facts = Facts()
    if call.scope:
        facts.header = conversations.read_header(transaction, call.scope, call.idle_limit)
        if call.reads_history:
            facts.history = histories.read(transaction, call.scope, facts.header)
    _lock(transaction, call)
    if len(values := call.exclusive) == 1:
        call = call._replace(exclusive=(*values, *_as_a_secret(transaction, values[0])))
    found = _find(transaction, _searches(call, now))
    if call.place.may_branch and not (call.is_idempotent or found["key"]):
        found["branch"] = _unseen_effects(transaction, call)
    if any(found.values()):
        facts.overdue = [row for rows in found.values() for row in rows if is_due(row, now)]
        _note_holder(transaction, call, facts, found)
        _note_requests(call, facts, found, now)
        _note_earlier_calls(transaction, call, facts, found)
    return facts


def _lock(transaction: Transaction, call: Subject) -> None:
    if call.bound and call.bound != call.scope:
        transaction.lock("requests", call.bound, call.tool, call.fingerprints.validated)
    if call.place.id:
        transaction.lock("place", call.place.id)
    if call.key_ids:
        transaction.lock("key", call.key_ids[0])
    if call.exclusive:
        transaction.lock("exclusive", call.exclusive[-1])


def _as_a_secret(transaction: Transaction, value: str) -> list[str]:
    """Return the digest that another tool may hold for an `exclusive` value, as for a secret."""
    sql = """SELECT salt FROM handrail_salt
        WHERE EXISTS (SELECT 1 FROM handrail_calls WHERE exclusive >= ?)"""
    return [secret_value(salt, value) for (salt,) in transaction.query(sql, SECRET_PREFIX)]


class _Search(NamedTuple):
    """Finds the latest rows that meet a condition, which one index serves."""

    kind: str
    where: str
    values: Sequence[object]


def _searches(call: Subject, now: float) -> Iterable[_Search]:
    place, tool = call.place, call.tool
    digests = {"sent": call.fingerprints.sent, "validated": call.fingerprints.validated}
    for key_id in call.key_ids:
        yield _Search("key", f"key_id = ? AND {HOLDS_KEY}", [key_id])
    if place.id:
        yield _Search("own", f"place = ? AND state NOT IN {_DISMISSED}", [place.id])
    if place.request:
        yield _Search("own", f"approval = ? AND state NOT IN {_DISMISSED}", [place.request])
    elif place.id and place.can_pause:
        joined = """(SELECT joined FROM handrail_calls WHERE place = ? AND joined IS NOT NULL
            ORDER BY number DESC LIMIT 1)"""
        yield _Search("own", f"approval = {joined} AND state NOT IN {_DISMISSED}", [place.id])
    for value in call.exclusive:
        latest = "(SELECT MAX(turn) FROM handrail_calls WHERE exclusive = ?)"
        yield _Search("value", f"exclusive = ? AND turn = {latest}", [value] * 2)
    for column, digest in digests.items():
        if call.bound:
            where = f"bound = ? AND {column} = ? AND tool = ? AND state NOT IN {_DISMISSED}"
            for bound in (call.bound, scope_of(call.caller, ANY_CONVERSATION)):
                yield _Search("requests", where, [bound, digest, tool])
        if call.has_repeats:
            equal = f"{column} = ? AND tool = ? AND {IS_EFFECT}"
            where = f"{equal} AND {_ANY_BLOCKS} AND scope = ?"  # The index has `blocks` first.
            yield _Search("equal", where, [digest, tool, call.scope])
            for each in place.also_in:
                where = f"{equal} AND blocks = '{NOTICE}' AND scope = ?"
                yield _Search("doubt", where, [digest, tool, scope_of(call.caller, each)])
            if not call.is_named:
                where = f"""{equal} AND {IS_UNHEARD} AND is_named = 0 AND process != ?
                    AND COALESCE(caller, '') = ?"""
                values = [digest, tool, leases.name_for(tool), call.caller or ""]
                yield _Search("doubt", where, values)
    if call.can_be_locked:
        where = "state = 'running' AND lease <= ? AND process = ?"
        yield _Search("overdue", where, [now, leases.process])
        for scope in (call.scope, *(scope_of(call.caller, each) for each in place.also_in)):
            # Two ranges skip this process's own running calls, however many there are.
            for other in "<>":
                where = f"""blocks != '' AND blocks IN ('{LOCK}', '{REVIEW}')
                    AND scope = ? AND tool = ? AND process {other} ?"""
                yield _Search("blocking", where, [scope, tool, leases.name_for(tool, scope)])
            if call.has_repeats and place.is_models:
                yield _untold(place, scope, tool)


def _untold(place: Place, scope: str | None, tool: str) -> _Search:
    where = f"blocks != '' AND blocks = '{NOTICE}' AND scope = ? AND tool = ? AND process = ''"
    if place.has_history and place.run and place.reply:
        return _Search("untold", where, [scope, tool])
    # Each call may come in a run of its own, or in none. So that the model can go on at all, a
    # notice that was given elsewhere counts as read.
    where += """ AND NOT EXISTS (SELECT 1 FROM handrail_calls AS told
        WHERE told.source = handrail_calls.id AND told.created >= handrail_calls.updated
        AND COALESCE(told.run != ? AND told.reply != ?, TRUE))"""
    return _Search("untold", where, [scope, tool, place.run or "", place.reply or ""])


def _find(transaction: Transaction, searches: Iterable[_Search]) -> dict[str, list[Row]]:
    """Make all searches, and return the rows of each kind, the latest first.

    Most searches find nothing, and sorting nothing is costly, so one query first rules those out.
    """
    found: dict[str, list[Row]] = defaultdict(list)
    if listed := list(searches):
        [have_rows] = transaction.query(_which_have_rows(_conditions(listed)), *_values(listed))
        if listed := list(compress(listed, have_rows)):
            rows = transaction.query(_latest_rows(_conditions(listed)), *_values(listed))
            # A call that several searches find is one object, because facts are compared by `is`.
            by_number = {number: Row._make(row) for _, number, *row in rows}
            matches = {(number, listed[at].kind) for at, number, *_ in rows}
            for number, kind in sorted(matches, reverse=True):
                found[kind].append(by_number[number])
    return found


def _conditions(searches: list[_Search]) -> tuple[str, ...]:
    return tuple([each.where for each in searches])


def _values(searches: list[_Search]) -> list[object]:
    return [value for each in searches for value in each.values]


@lru_cache(256)
def _which_have_rows(conditions: tuple[str, ...]) -> str:
    each = (f"EXISTS (SELECT 1 FROM handrail_calls WHERE {where})" for where in conditions)
    return f"SELECT {', '.join(each)}"


@lru_cache(256)
def _latest_rows(conditions: tuple[str, ...]) -> str:
    # Ordering by `number + 0` keeps a database from preferring the primary key to the index.
    return " UNION ALL ".join(
        f"""SELECT {at}, c.number, {calls.COLUMNS} FROM (
            SELECT number FROM handrail_calls WHERE {where} ORDER BY number + 0 DESC LIMIT 16
        ) AS found JOIN handrail_calls AS c ON c.number = found.number"""
        for at, where in enumerate(conditions)
    )


def _unseen_effects(transaction: Transaction, call: Subject) -> list[Row]:
    """Return the tool's effects in this run that another resumption made, and this one has not met.

    Each call names the reply before its own, so the replies that the host's history has dropped
    are found too.
    """
    sql = """SELECT number, id, reply, parent, source, state, executed, tool, key
        FROM handrail_calls WHERE run = ? AND COALESCE(caller, '') = ?"""
    rows = transaction.query(sql, call.place.run, call.caller or "")
    parents = {reply: parent for _, _, reply, parent, *_ in rows}
    own: set[str | None] = {None}
    for reply in (*call.place.seen, call.place.reply):
        while reply not in own:
            own.add(reply)
            reply = parents.get(reply)
    met = {row[4] for row in rows if row[2] in own and row[5] == "replayed"}
    unseen = sorted(
        number
        for number, id, reply, _, _, _, executed, tool, key in rows
        if tool == call.tool and executed != "no" and not (key or reply in own or id in met)
    )[:64]
    where = f"number IN ({marks_for(unseen)}) ORDER BY number"
    return calls.select(transaction, where, *unseen) if unseen else []


def _note_holder(
    transaction: Transaction, call: Subject, facts: Facts, found: dict[str, list[Row]]
) -> None:
    def is_equal(row: Row) -> bool:
        return call.fingerprints.match(row) and row.server_id in (None, call.server_id)

    def is_own(row: Row) -> bool:
        return (row.tool, row.caller) == (call.tool, call.caller) and is_equal(row)

    facts.own = own = next(filter(is_own, found["own"]), None)
    if own and own.state == "replayed" and own.source:
        own = calls.find(transaction, own.source)
    keyed = [
        row
        for row in found["key"]  # Two named servers have separate keys.
        if row.server_id == call.server_id or not (row.has_named_server and call.has_named_server)
    ]
    for row in (*([own] if own and own.executed != "no" else ()), *keyed, *found["branch"]):
        equal = row is own or is_equal(row)
        # It is safe to try an idempotent tool again, so only its success is replayed.
        is_over = row.state in ("failed", "unknown") or (row.state == "running" and row is own)
        is_void = is_over and (call.is_idempotent or row.is_idempotent)
        if not (equal and is_void) and (facts.holder is None or (equal and not facts.is_equal)):
            facts.holder, facts.is_equal = row, equal


def _note_requests(call: Subject, facts: Facts, found: dict[str, list[Row]], now: float) -> None:
    answered = [
        row
        for row in found["requests"]
        if row.server_id in (None, call.server_id) and row.environment in (None, call.environment)
    ]
    for row in (*([facts.own] if facts.own else ()), *answered):
        if row.state in WAITING or holds_approval(row, now):
            facts.request = row
            break
    latest = next((row for row in answered if row.state not in WAITING), None)
    if latest and latest.state == "denied":
        facts.denial = latest


def _note_earlier_calls(
    transaction: Transaction, call: Subject, facts: Facts, found: dict[str, list[Row]]
) -> None:
    def is_current(row: Row) -> bool:
        return row.scope == call.scope and (row.revision or 0) > facts.header.begins

    facts.value_holder = max(found["value"], key=lambda row: row.turn or 0, default=None)
    facts.locks = [row for row in found["blocking"] if row.blocks == LOCK]
    failures = (row for row in found["blocking"] if row.blocks == REVIEW and is_current(row))
    facts.failure = next(failures, None)
    if call.has_repeats:
        # An edited call has other arguments than were asked for, so only its request finds it.
        ran = [*found["equal"], *(row for row in found["requests"] if row.executed != "no")]
        latest = max(filter(is_current, ran), key=lambda row: row.started or 0, default=None)
        facts.earlier = latest or next(iter(found["doubt"]), None)
        facts.is_earlier_here = latest is not None
    facts.untold = [row for row in found["untold"] if row.scope != call.scope or is_current(row)]
    sources = [row.id for row in (facts.earlier, *facts.locks, *facts.untold) if row]
    if sources and call.place.seen:
        facts.noticed = _noticed(transaction, call.place, sources)


def _noticed(transaction: Transaction, place: Place, sources: list[str]) -> frozenset[str]:
    """Return those of these calls of which the model had a notice before it made the present one.

    A host may retry a call without showing its notice to the model. So only the first notice of a
    call counts, and a call or a reply that has had one itself confirms nothing.
    """
    sql = f"""SELECT source, reply FROM handrail_calls AS c
        WHERE source IN ({marks_for(sources)}) AND run = ? AND state = 'refused'
        AND NOT EXISTS (SELECT 1 FROM handrail_calls
            WHERE place = c.place AND number < c.number AND source != c.source)
        AND NOT EXISTS (SELECT 1 FROM handrail_calls
            WHERE place = ? AND state = 'refused' AND source IS NOT NULL)"""
    notices, seen = transaction.query(sql, *sources, place.run, place.id), set(place.seen)
    in_this_reply = {source for source, reply in notices if reply == place.reply}
    return frozenset(source for source, reply in notices if reply in seen) - in_this_reply
