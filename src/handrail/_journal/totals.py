"""Totals across conversations, over a sliding window, at a cost that history does not raise.

A rule's first call registers a *meter* for its tools. From then on, every process queues each
change of such a call in `handrail_changes`, whether or not it has the rule itself, and the calls
that are older than the meter are queued too. Whoever next reads a total works off that queue: each
call has a row in `handrail_amounts` for each of its groups, and `handrail_sums` has the sum of a
group's amounts that are later than its *edge*. Moving the edge visits each amount once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from handrail._journal import clock
from handrail._journal.calls import METER_COVERS, Row
from handrail._journal.database import Transaction, marks_for

Amount = int | Fraction

# The time of a call that counts until it is settled, and the length of a window that has no end.
FOR_EVER = 1e15
_BATCH = 400
_SCANNED = 4_000
_DAY = 86_400
_COVERS = METER_COVERS.format("c.tool")
# Pruning keeps a call `c` that meets this condition at the time `{now}`.
IS_COUNTED = f"""EXISTS (SELECT 1 FROM handrail_meters AS m WHERE {_COVERS}
    AND c.executed != 'no' AND COALESCE(c.attempted, c.created) + m.seconds > {{now}})"""


class Counted(NamedTuple):
    """The fields of a call's row that a total depends on."""

    id: str
    tool: str
    caller: str | None
    args: str | None
    state: str
    executed: str
    is_unsettled: int
    attempted: float | None
    created: float


class Meter(NamedTuple):
    """One way to add up calls.

    Attributes:
        id: Differs between meters that could count a call differently.
        lock: Is the same for all the meters of one limit.
        prefixes: The name of each tool that it counts starts with one of these.
        seconds: The length of its window.
        measure: Gives each group that a call counts in, with the amount.
    """

    id: str
    lock: str
    prefixes: Sequence[str]
    seconds: float
    measure: Callable[[Counted], Iterable[tuple[str, Amount]]]


class Usage(NamedTuple):
    """What a group has used in a window, and the time of the oldest call that has used any."""

    total: Amount = 0
    oldest: float = FOR_EVER


class Behind(Exception):
    """A meter has more to read than one call's transaction should. `catch_up` mends that."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter


def time_of(call: Counted | Row) -> float:
    """Return the time from which a call counts. That is for ever while it is to be settled."""
    is_open = call.state == "running" or (call.state == "unknown" and call.is_unsettled)
    return FOR_EVER if is_open else call.attempted or call.created


def read(
    transaction: Transaction, meters: Iterable[tuple[Meter, Sequence[str]]], now: float
) -> dict[str, Usage]:
    """Lock the meters, and return the usage of the given groups of each. May raise `Behind`."""
    found = {}
    for meter, groups in sorted(meters, key=lambda each: each[0].lock):
        transaction.lock("total", meter.lock)
        unread, queued = _queue_of(transaction, meter)
        if unread != 0 or len(queued) == _BATCH:
            raise Behind(meter)
        for group in groups:
            found[group], queued = _work_off(transaction, meter, queued, group, now), {}
    return found


def catch_up(transaction: Transaction, meter: Meter) -> bool:
    """Do one short step of what `Behind` asks for, and return whether more are needed."""
    if not transaction.query("SELECT 1 FROM handrail_meters WHERE id = ?", meter.id):
        # A call that is being stored right now has not seen the meter, so it must be read with it.
        transaction.await_writers("handrail_calls")
        for prefix in meter.prefixes:
            sql = """INSERT INTO handrail_meters (id, prefix, lock, seconds, unread)
                SELECT ?, ?, ?, ?, COALESCE(MAX(number), 0) FROM handrail_calls WHERE TRUE
                ON CONFLICT DO NOTHING"""
            transaction.send(sql, meter.id, prefix, meter.lock, meter.seconds)
        return True
    transaction.lock("total", meter.lock)
    now = clock.now()
    unread, queued = _queue_of(transaction, meter)
    if queued:
        _work_off(transaction, meter, queued, "", now)
    elif unread:
        transaction.send(
            f"""INSERT INTO handrail_changes (meter, call_id, time)
            SELECT m.id, c.id, ? FROM handrail_calls AS c, handrail_meters AS m
            WHERE c.number > ? AND c.number <= ? AND m.id = ? AND {_COVERS}
                AND c.executed != 'no'
                AND (COALESCE(c.attempted, c.created) > ? OR c.state IN ('running', 'unknown'))""",
            *(now, unread - _SCANNED, unread, meter.id, now - meter.seconds),
        )
        sql = "UPDATE handrail_meters SET unread = ? WHERE id = ?"
        transaction.send(sql, max(0, unread - _SCANNED), meter.id)
    return bool(unread) or len(queued) == _BATCH


def _queue_of(
    transaction: Transaction, meter: Meter
) -> tuple[int | None, dict[int, Counted | None]]:
    """Return the number of the latest call that the meter has yet to read, and its next changes."""
    rows = transaction.query(
        f"""SELECT (SELECT MAX(unread) FROM handrail_meters WHERE id = ?), q.number,
            {", ".join(f"c.{field}" for field in Counted._fields)}
        FROM (SELECT 1) AS one
        LEFT JOIN (SELECT number, call_id FROM handrail_changes WHERE meter = ? LIMIT {_BATCH}) AS q
            ON TRUE
        LEFT JOIN handrail_calls AS c ON c.id = q.call_id""",
        *(meter.id, meter.id),
    )
    return rows[0][0], {row[1]: row[2] and Counted._make(row[2:]) for row in rows if row[1]}


def _work_off(
    transaction: Transaction,
    meter: Meter,
    queued: Mapping[int, Counted | None],
    group: str,
    now: float,
) -> Usage:
    if numbers := list(queued):
        sql = f"DELETE FROM handrail_changes WHERE number IN ({marks_for(numbers)})"
        transaction.send(sql, *numbers)
    changed = {call.id: call for call in queued.values() if call}
    return recount(transaction, meter, list(changed.values()), group, now)


def recount(
    transaction: Transaction, meter: Meter, changed: Sequence[Counted], group: str, now: float
) -> Usage:
    """Count the calls as they now are, and return a group's usage in the window that ends `now`."""
    edge, moves = now - meter.seconds, _replace_amounts(transaction, meter, changed)
    groups = list({group, *moves})
    sums: dict[str, tuple[Amount, float]] = {}
    for at in range(_BATCH, len(groups), _BATCH):  # A query takes only so many values.
        some = groups[at : at + _BATCH]
        sql = f"SELECT grouped, total, edge FROM handrail_sums WHERE grouped IN ({marks_for(some)})"
        sums |= {row[0]: (_amount(row[1]), row[2]) for row in transaction.query(sql, *some)}
    rows = transaction.query(
        f"""SELECT 'sum', grouped, total, edge FROM handrail_sums
            WHERE grouped IN ({marks_for(groups[:_BATCH])})
        UNION ALL SELECT 'left', '', a.amount, COUNT(*)
            FROM handrail_sums AS s, handrail_amounts AS a
            WHERE s.grouped = ? AND a.grouped = s.grouped AND a.time > s.edge AND a.time <= ?
            GROUP BY a.amount
        UNION ALL SELECT 'back', '', a.amount, COUNT(*)
            FROM handrail_sums AS s, handrail_amounts AS a
            WHERE s.grouped = ? AND a.grouped = s.grouped AND a.time > ? AND a.time <= s.edge
            GROUP BY a.amount
        UNION ALL SELECT 'oldest', '', '', MIN(time) FROM handrail_amounts
            WHERE grouped = ? AND time > ?""",
        *(*groups[:_BATCH], group, edge, group, edge, group, edge),
    )
    sums |= {name: (_amount(total), since) for kind, name, total, since in rows if kind == "sum"}
    crossed = [row for row in rows if row[0] in ("left", "back")]  # A clock may also be set back.
    usage = Usage(0, next(row[3] for row in rows if row[0] == "oldest") or FOR_EVER)
    for name in groups:
        total, since = sums.get(name, (0, edge))
        total += sum(amount for time, amount in moves.get(name, ()) if time > since)
        if name == group:
            for kind, _, amount, count in crossed:
                total += _amount(amount) * int(count) * (1 if kind == "back" else -1)
            usage, since = usage._replace(total=total), edge
        if name in moves or crossed:
            sql = """INSERT INTO handrail_sums (grouped, meter, total, edge) VALUES (?, ?, ?, ?)
                ON CONFLICT (grouped) DO UPDATE SET total = excluded.total, edge = excluded.edge"""
            transaction.send(sql, name, meter.id, str(total), since)
    return usage


def _replace_amounts(
    transaction: Transaction, meter: Meter, changed: Sequence[Counted]
) -> dict[str, list[tuple[float, Amount]]]:
    """Store the calls' amounts. Return, by group, each that is new, and each old one negated."""
    moves: dict[str, list[tuple[float, Amount]]] = defaultdict(list)
    if ids := [call.id for call in changed]:
        sql = f"""DELETE FROM handrail_amounts WHERE meter = ? AND call_id IN ({marks_for(ids)})
            RETURNING grouped, time, amount"""
        for group, time, amount in transaction.query(sql, meter.id, *ids):
            moves[group].append((time, -_amount(amount)))
    for call in changed:
        time = time_of(call)
        for group, amount in meter.measure(call) if call.executed != "no" and call.args else ():
            sql = """INSERT INTO handrail_amounts (meter, call_id, grouped, time, amount)
                VALUES (?, ?, ?, ?, ?)"""
            transaction.send(sql, meter.id, call.id, group, time, str(amount))
            moves[group].append((time, amount))
    return moves


def drop_unused(transaction: Transaction, older_than: float) -> None:
    """Forget a meter that no rule has read for longer than its window, `older_than` and a day."""
    now = clock.now()
    sql = """SELECT DISTINCT id, lock FROM handrail_meters AS m WHERE EXISTS (
        SELECT 1 FROM handrail_changes WHERE meter = m.id AND time < ? AND time + m.seconds < ?
    ) LIMIT 1"""
    for id, lock in transaction.query(sql, now - max(older_than, _DAY), now):
        transaction.lock("total", lock)
        transaction.send("DELETE FROM handrail_meters WHERE id = ?", id)
        for table in ("changes", "amounts", "sums"):
            transaction.send(f"DELETE FROM handrail_{table} WHERE meter = ?", id)


def forget_past(transaction: Transaction, groups: Sequence[str]) -> int:
    """Delete the amounts that have left these groups' windows, and each sum that has none left."""
    now = clock.now()
    sql = f"""SELECT DISTINCT m.lock, m.id, m.seconds, s.grouped
        FROM handrail_sums AS s JOIN handrail_meters AS m ON m.id = s.meter
        WHERE s.grouped IN ({marks_for(groups)})"""
    for lock, id, seconds, group in sorted(transaction.query(sql, *groups)):
        transaction.lock("total", lock)
        meter = Meter(id, lock, (), seconds, lambda _: ())
        if not recount(transaction, meter, (), group, now).total:
            transaction.send("DELETE FROM handrail_sums WHERE grouped = ?", group)
        sql = "DELETE FROM handrail_amounts WHERE grouped = ? AND time <= ?"
        transaction.send(sql, group, now - seconds)
    return 0


def _amount(text: str) -> Amount:
    return Fraction(text) if "/" in text else int(text)
