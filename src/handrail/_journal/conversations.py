"""Conversations: what the user said and what was called, and the reading of that history.

Each change to a conversation increments its revision, and the changed entry is stamped with the new
revision. A process caches the histories that it has read, and later fetches only the entries of
newer revisions. So the thousandth call of a conversation costs about as much as the tenth.
"""

from __future__ import annotations

import json
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from threading import Lock
from typing import Any, NamedTuple

from handrail._core.errors import Executed
from handrail._journal.database import Transaction, from_json_column
from handrail._journal.schema import OPEN
from handrail._runtime.forking import reset_after_fork

MAX_ENTRIES = 10_000
MAX_CHARACTERS = 32_000_000
_CACHED_CHARACTERS = 64_000_000
_KEPT_MEASURES = 256
# This is the memory overhead of one cached entry or history, counted in characters.
_OVERHEAD = 500

# Maps the state of a call's entry to its `executed` value. `not_run` is absent, because such
# entries are never listed. An entry is `unsettled` while the call runs, or while its claim waits
# for a person to resolve it. It is `lost` if the outcome is unknown, but the call locks no tool and
# holds no exclusive value. `succeeded` and `failed` are final.
_EXECUTED: dict[str, Executed] = {
    "succeeded": "yes",
    "failed": "yes",
    "lost": "unknown",
    "unsettled": "unknown",
}


@dataclass(frozen=True, slots=True)
class PastCall:
    """A call of a conversation that ran, or may have run.

    Attributes:
        id: The id to pass to `Conversation.resolve` while the outcome is unknown.
        tool: The name of the tool.
        args: The arguments as JSON, with defaults filled in and secrets masked.
        success: Whether it ended in a `Success`.
        executed: "yes", or "unknown". A call that is still under way is "unknown".
        data: The result as JSON with secrets masked, or `None` unless it succeeded.
    """

    id: str
    tool: str
    args: Any
    success: bool
    executed: Executed
    data: Any


class Entry(NamedTuple):
    """A call, or the user's words if `tool` is `None`. `content` and `data` are JSON text."""

    position: int
    holder: str
    id: str
    tool: str | None
    content: str
    state: str
    data: str | None
    created: float

    def as_call(self) -> PastCall:
        args, data = json.loads(self.content), from_json_column(self.data)
        success, executed = self.state == "succeeded", _EXECUTED[self.state]
        return PastCall(self.id, self.tool or "", args, success, executed, data)


# A measure maps a past call to (group, amount) pairs, which `History.total` sums by group.
Measure = Callable[[PastCall], Iterable[tuple[Hashable, int | Fraction]]]


@dataclass(slots=True)
class _Loaded:
    """The cached entries of one conversation.

    `texts` and `settled` only ever grow, so a `History` can share them and remember their lengths.
    """

    # This is the pair (time of pruning, `Transaction.rollbacks`). If either changes, the cache is
    # stale.
    version: tuple[float | None, object]
    revision: int = 0
    characters: int = 0
    texts: list[Entry] = field(default_factory=list)
    settled: list[Entry] = field(default_factory=list)
    unsettled: dict[str, Entry] = field(default_factory=dict)
    # These are the `holder` ids of the calls in `settled` whose state is "lost".
    lost: set[str] = field(default_factory=set)
    # Maps each measure to the number of settled calls that it has seen, and their sums by group.
    sums: dict[Measure, tuple[int, dict[Hashable, Any]]] = field(default_factory=dict)
    lock: Any = field(default_factory=Lock)

    def can_add(self, entries: list[Entry], version: object, revision: int) -> bool:
        """Return whether the cache can be updated by appending `entries`.

        It must be reloaded instead after a pruning or a rollback, or when a lost call is resolved.
        """
        is_current = self.version == version and self.revision <= revision
        return is_current and not any(entry.holder in self.lost for entry in entries)

    def add(self, entry: Entry) -> None:
        if earlier := self.unsettled.pop(entry.holder, None):
            self.characters -= len(earlier.content)
        if entry.state == "not_run":
            return
        self.characters += len(entry.content) + len(entry.data or "")
        if entry.state == "lost":
            self.lost.add(entry.holder)
        if entry.state == "unsettled":
            self.unsettled[entry.holder] = entry
        else:
            (self.texts if entry.tool is None else self.settled).append(entry)

    @property
    def cost(self) -> int:
        return self.characters + _OVERHEAD * (1 + len(self.texts) + len(self.settled))


class History:
    """A conversation at one revision. It never changes, and reading it needs no database."""

    def __init__(self, loaded: _Loaded, is_pruned: bool) -> None:
        self._loaded = loaded
        self._texts, self._settled = len(loaded.texts), len(loaded.settled)
        self.unsettled = tuple(loaded.unsettled.values())
        self.revision = loaded.version, loaded.revision
        self.is_pruned = is_pruned
        count = self._texts + self._settled + len(self.unsettled)
        self.is_too_large = count > MAX_ENTRIES or loaded.characters > MAX_CHARACTERS

    def texts(self) -> list[Entry]:
        return self._loaded.texts[: self._texts]

    def calls(self) -> list[Entry]:
        return sorted([*self._loaded.settled[: self._settled], *self.unsettled])

    def entries(self) -> list[Entry]:
        return sorted([*self.texts(), *self.calls()])

    def total(self, measure: Measure, group: Hashable) -> int | Fraction:
        """Return the sum of the amounts that `measure` assigns to `group`, over all calls.

        For example, a measure may map each refund to `(order id, cents)`. Sums are cached, so a
        settled call is measured only once.
        """
        loaded = self._loaded
        with loaded.lock:
            seen, sums = loaded.sums.pop(measure, (0, {}))
            if seen > self._settled:  # A newer history has measured calls that this one lacks.
                seen, sums = 0, {}
            for entry in loaded.settled[seen : self._settled]:
                for each, amount in measure(entry.as_call()):
                    sums[each] = sums.get(each, 0) + amount
            loaded.sums[measure] = self._settled, sums
            # The cache is bounded, because a user's rule may create a new measure on every call.
            if len(loaded.sums) > _KEPT_MEASURES:
                del loaded.sums[next(iter(loaded.sums))]
            total: int | Fraction = sums.get(group, 0)
        for entry in self.unsettled:
            total += sum(amount for each, amount in measure(entry.as_call()) if each == group)
        return total

    def __reduce__(self) -> tuple[Any, ...]:
        return _history_of, (self.entries(), self.is_pruned)


def _history_of(entries: list[Entry], is_pruned: bool) -> History:
    loaded = _Loaded((None, None))
    for entry in entries:
        loaded.add(entry)
    return History(loaded, is_pruned)


class Histories:
    """Reads conversations, and caches the most recently used ones."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._kept: OrderedDict[tuple[str, str], _Loaded] = OrderedDict()
        self._cost = 0
        self._lock = Lock()

    def read(self, transaction: Transaction, caller: str | None, id: str) -> History:
        """Return the history. The transaction must hold the conversation's lock."""
        name = caller or "", id
        loaded = self._take(name)
        revision, pruned, entries = _changes_since(
            transaction, *name, loaded.revision if loaded else 0
        )
        # Entries that were read in a transaction that later rolled back may never have been stored,
        # so a rollback invalidates the cache.
        version = pruned, transaction.rollbacks
        if loaded and not loaded.can_add(entries, version, revision):
            loaded, entries = None, _changes_since(transaction, *name, 0)[2]
        loaded = loaded or _Loaded(version)
        for entry in entries:
            loaded.add(entry)
        loaded.revision = revision
        history = History(loaded, pruned is not None)
        self._keep(name, loaded)
        return history

    def last_read(self, caller: str | None, id: str) -> History | None:
        """Return the history as this process last read it. It may have changed since."""
        with self._lock:
            loaded = self._kept.get((caller or "", id))
            return History(loaded, loaded.version[0] is not None) if loaded else None

    def _take(self, name: tuple[str, str]) -> _Loaded | None:
        with self._lock:
            loaded = self._kept.pop(name, None)
            self._cost -= loaded.cost if loaded else 0
            return loaded

    def _keep(self, name: tuple[str, str], loaded: _Loaded) -> None:
        with self._lock:
            while self._kept and self._cost + loaded.cost > _CACHED_CHARACTERS:
                self._cost -= self._kept.popitem(last=False)[1].cost
            if self._kept.setdefault(name, loaded) is loaded:
                self._cost += loaded.cost


def _changes_since(
    transaction: Transaction, caller: str, id: str, revision: int
) -> tuple[int, float | None, list[Entry]]:
    """Return a conversation's revision, when it was pruned, and its entries after `revision`."""
    rows = transaction.query(
        """SELECT c.revision, pruned, position, holder, e.id, tool, content, state, data, created
        FROM handrail_conversations AS c LEFT JOIN handrail_entries AS e
            ON e.caller = c.caller AND e.conversation = c.id AND e.revision > ?
        WHERE c.caller = ? AND c.id = ? ORDER BY e.revision""",
        *(revision, caller, id),
    )
    latest, pruned = rows[0][:2] if rows else (0, None)
    return latest, pruned, [Entry(*row[2:]) for row in rows if row[2] is not None]


def lock_conversation(transaction: Transaction, caller: str | None, id: str) -> None:
    transaction.lock("conversation", caller or "", id)


def add_entry(
    transaction: Transaction,
    caller: str | None,
    conversation: str,
    holder: str,
    id: str,
    tool: str | None,
    content: str,
) -> None:
    """Add an entry for a call that is starting or, if `tool` is `None`, for the user's words.

    Nothing is added if the conversation already has an entry with this `holder`.
    """
    _raise_revision(transaction, caller, conversation)
    transaction.send(
        """INSERT INTO handrail_entries
            (caller, conversation, holder, position, revision, id, tool, content, state, created)
        SELECT caller, id, ?, revision, revision, ?, ?, ?, ?, updated FROM handrail_conversations
        WHERE caller = ? AND id = ? ON CONFLICT DO NOTHING""",
        *(holder, id, tool, content, "unsettled" if tool else "said", caller or "", conversation),
    )


def settle_entry(
    transaction: Transaction,
    caller: str | None,
    conversation: str,
    holder: str,
    state: str,
    data: str | None,
) -> None:
    """Record how a call ended, unless it is settled already."""
    name = caller or "", conversation
    _raise_revision(transaction, *name)
    transaction.send(
        """UPDATE handrail_entries SET state = ?, data = ?,
            revision = (SELECT revision FROM handrail_conversations WHERE caller = ? AND id = ?)
        WHERE caller = ? AND conversation = ? AND holder = ?
            AND state IN ('unsettled', 'lost', 'not_run')""",
        *(state, data, *name, *name, holder),
    )


def prune_conversations(transaction: Transaction, before: float, now: float) -> int:
    """Empty the conversations that have been idle since `before`, and return how many.

    Each conversation's row stays, marked as pruned, so that its rules can tell that history is
    missing and do not silently count from zero.
    """
    is_idle = f"""
        updated <= ? AND (pruned IS NULL OR updated > pruned)
        AND (caller, id) NOT IN (
            SELECT caller, conversation FROM handrail_claims
            WHERE state != 'done' AND conversation IS NOT NULL
            UNION SELECT caller, conversation FROM handrail_approvals
            WHERE {OPEN} AND expires > ? AND conversation IS NOT NULL
        )"""
    # A call that changes a conversation concurrently advances `updated`, so that conversation is
    # not pruned.
    count = transaction.change(
        f"UPDATE handrail_conversations SET pruned = ?, revision = revision + 1 WHERE {is_idle}",
        *(now, before, now),
    )
    transaction.send(
        """DELETE FROM handrail_entries WHERE (caller, conversation) IN
            (SELECT caller, id FROM handrail_conversations WHERE pruned = ?)""",
        now,
    )
    return count


def _raise_revision(transaction: Transaction, caller: str | None, id: str) -> None:
    transaction.send(
        """INSERT INTO handrail_conversations (caller, id, revision, updated) VALUES (?, ?, 1, ?)
        ON CONFLICT (caller, id) DO UPDATE
        SET revision = handrail_conversations.revision + 1, updated = excluded.updated""",
        *(caller or "", id, time.time()),
    )
