"""`Journal`, the public way to answer approval requests, settle unknown outcomes and prune."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import Any, Literal, Self, TypeVar

from handrail._core.errors import DefinitionError
from handrail._journal import decisions, listing, schema
from handrail._journal.conversations import (
    Histories,
    History,
    lock_conversation,
    prune_conversations,
)
from handrail._journal.database import Database, Transaction
from handrail._journal.decisions import NO_RESULT
from handrail._journal.listing import CLAIMS, DECISIONS, REQUESTS, Query, Table
from handrail._journal.records import Approval as Approval
from handrail._journal.records import Claim as Claim
from handrail._journal.records import Decision
from handrail._journal.schema import OPEN
from handrail._journal.store import Store
from handrail._journal.waits import prune_waits
from handrail._runtime.deadline import is_seconds

T = TypeVar("T")

_TIMEOUT = 10
_LONGEST_TTL = 10**9  # This is about 30 years, so that the time of expiry is always a valid date.
_MAX_ID = 256


class Journal:
    """Remembers keys, approvals and conversations, so that they hold across processes.

    Give it to a toolbox, as in `Toolbox(journal=Journal("journal.db"))`. Every method raises
    `DefinitionError` if the database cannot be used.

    Args:
        path_or_url: The path of a SQLite file, or a `postgresql://` URL.
        approval_ttl: Seconds after which a request for approval expires, and its answer with it.
        timeout: Seconds to wait for a busy database, or for an `exclusive` value.
        create: Whether to create the journal if it does not exist.

    Raises:
        DefinitionError: If the journal cannot be opened, or a newer handrail wrote it.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        *,
        approval_ttl: float = 86_400,
        timeout: float = _TIMEOUT,
        create: bool = True,
    ) -> None:
        if not (is_seconds(approval_ttl) and is_seconds(timeout)):
            raise DefinitionError("approval_ttl and timeout must be positive numbers of seconds")
        self._database = _database_at(path_or_url, timeout)
        self._database.open(partial(schema.prepare, create=create), create)
        self._store = Store(self._database, Histories(), min(approval_ttl, _LONGEST_TTL))

    def approvals(
        self,
        *,
        all: bool = False,
        caller: str | None = None,
        conversation: str | None = None,
        limit: int | None = None,
        after: Approval | None = None,
    ) -> list[Approval]:
        """List the approval requests that await an answer.

        Args:
            all: Whether to list the answered and closed requests too.
            caller: The id of the only caller to list.
            conversation: The id of the only conversation to list.
            limit: The most to list, or `None` for all.
            after: The last record of the previous page. The list starts after it.

        Returns:
            The requests, oldest first.
        """
        query = Query(all, {"caller": caller, "conversation": conversation})
        return self._page(REQUESTS, query, limit, after)

    def approve(
        self,
        id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        args: dict[str, Any] | None = None,
        expected: Approval | None = None,
    ) -> None:
        """Let the requested call run once, when it is made again or its run is resumed.

        Args:
            id: The request's id.
            by: Who decides, for the history.
            reason: Why, for the history.
            args: Arguments to run in place of those that were shown, as JSON. A masked secret
                that is left alone keeps its value. They are checked against the stored schema
                now, and against the tool's contract, `allow` and rules before it runs. If a
                validator would change a number in them, the call does not run.
            expected: The request as the person saw it. If it has changed, nothing is decided.

        Raises:
            LookupError: If there is no such request, if it is denied or no longer open, if it
                is not `expected`, or if `args` would change one that is approved already.
            DefinitionError: If `args` does not fit the tool. It is also a `ValueError`.

        Example:
            request = journal.approvals()[0]
            journal.approve(request.id, by="ana", args=request.args | {"cents": 500})
        """
        decisions.answer(self._database, id, "approved", by, reason, args, expected)

    def deny(
        self,
        id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        expected: Approval | None = None,
    ) -> None:
        """Refuse the requested call. This also revokes an approval that is not yet spent.

        Args:
            id: The request's id.
            by: Who decides, for the history.
            reason: Why. The model is told this.
            expected: The request as the person saw it. If it has changed, nothing is decided.

        Raises:
            LookupError: If there is no such request, it is no longer open, or it is not
                `expected`.
        """
        decisions.answer(self._database, id, "denied", by, reason, expected=expected)

    def claims(
        self,
        *,
        all: bool = False,
        caller: str | None = None,
        conversation: str | None = None,
        limit: int | None = None,
        after: Claim | None = None,
    ) -> list[Claim]:
        """List the unsettled claims, whose calls are running or have an unknown outcome.

        Args:
            all: Whether to list the settled claims too.
            caller: The id of the only caller to list.
            conversation: The id of the only conversation to list.
            limit: The most to list, or `None` for all.
            after: The last record of the previous page. The list starts after it.

        Returns:
            The claims, oldest first.
        """
        query = Query(all, {"caller": caller, "conversation": conversation})
        return self._page(CLAIMS, query, limit, after)

    def resolve(
        self,
        id: str,
        *,
        executed: Literal["yes", "no"],
        result: Any = NO_RESULT,
        by: str | None = None,
        reason: str | None = None,
        expected: Claim | None = None,
    ) -> None:
        """Settle a claim, once you know what happened and that its tool has stopped.

        Either answer unlocks the tool in the claim's conversation, and frees its `exclusive` value.

        Args:
            id: The claim's id.
            executed: "no" frees the key, so that the call can run. "yes" keeps it from running.
            result: With "yes", the JSON that a repeat of the call is given. Without it, a repeat
                gets a failure which says that the tool ran.
            by: Who decides, for the history.
            reason: Why, for the history.
            expected: The claim as the person saw it. If it has changed, nothing is decided. This
                matters because a freed claim's id is used again when its key is claimed again.

        Raises:
            LookupError: If there is no such claim, it is settled already, or it is not `expected`.
            DefinitionError: If `executed` or `result` is unusable.
        """
        decisions.resolve(self._database, id, executed, result, by, reason, expected=expected)

    def history(
        self,
        *,
        caller: str | None = None,
        conversation: str | None = None,
        limit: int | None = None,
        after: Decision | None = None,
        newest_first: bool = False,
    ) -> list[Decision]:
        """List what has been approved, denied and resolved.

        Args:
            caller: The id of the only caller to list.
            conversation: The id of the only conversation to list.
            limit: The most to list, or `None` for all.
            after: The last record of the previous page. The list starts after it.
            newest_first: Whether to list them backwards in time.

        Returns:
            The decisions, oldest first unless `newest_first` is set.
        """
        equal = {"caller": caller, "conversation": conversation}
        return self._page(DECISIONS, Query(equal=equal, newest_first=newest_first), limit, after)

    def prune(self, *, older_than: float, history: bool = False) -> int:
        """Delete old settled claims, closed requests and idle conversations.

        A call whose key was pruned can run again. In a pruned conversation, every call that has
        rules needs a review. Unsettled claims and open approval requests are never deleted. Nor is
        any part of a conversation that has either of them, or that is still in use.

        Args:
            older_than: Only what is older than this many seconds is deleted.
            history: Whether to delete the decisions of that age too.

        Returns:
            How many claims, requests, conversations and decisions were deleted.
        """
        if not (is_seconds(older_than) or older_than == 0):
            raise DefinitionError("older_than must be a number of seconds, zero or more")
        now = time.time()
        before = now - older_than

        def work(transaction: Transaction) -> int:
            def delete(table: str, condition: str, *values: object) -> int:
                return transaction.change(
                    f"""DELETE FROM {table} WHERE {condition} AND NOT EXISTS (
                        SELECT 1 FROM handrail_conversations AS kept
                        WHERE kept.caller = {table}.caller AND kept.id = {table}.conversation
                            AND (kept.pruned IS NULL OR kept.updated > kept.pruned)
                    )""",
                    *values,
                )

            count = prune_conversations(transaction, before, now)
            count += delete("handrail_claims", "state = 'done' AND updated <= ?", before)
            is_closed = f"created <= ? AND (NOT {OPEN} OR expires <= ?)"
            count += delete("handrail_approvals", is_closed, before, now)
            prune_waits(transaction, before)
            if history:
                count += transaction.change(
                    "DELETE FROM handrail_decisions WHERE time <= ?", before
                )
            return count

        return self._database.transact(work)

    def close(self) -> None:
        """Finish what is being written, and close the connections. Further use opens new ones."""
        self._database.flush()
        self._database.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _page(self, table: Table[T], query: Query, limit: int | None, after: T | None) -> list[T]:
        if after is not None:
            query = query._replace(after=listing.position(table, after))
        return listing.page(self._database, table, query, limit)


def store_of(journal: Journal) -> Store:
    """Return the part of `journal` that a toolbox uses."""
    if not isinstance(journal, Journal):
        raise DefinitionError("journal must be a handrail.Journal, such as Journal(path)")
    return journal._store


def store_in_memory(may_spill: bool = False) -> Store:
    """Return the store of a conversation whose toolbox has no journal."""
    from handrail._journal.sqlite import Memory

    database = Memory(_TIMEOUT, len(schema.MIGRATIONS), may_spill)
    database.open(partial(schema.prepare, create=True), True)
    return Store(database, Histories(), None)


def read_conversation(store: Store, caller: str | None, id: str) -> History:
    """Return what was said and called in one caller's conversation."""

    def work(transaction: Transaction) -> History:
        lock_conversation(transaction, caller, id)
        return store.histories.read(transaction, caller, id)

    return store.database.transact(work)


def callers_with_conversation(store: Store, id: str) -> list[str | None]:
    """Return the ids of the callers that have a conversation with this id."""
    sql = "SELECT caller FROM handrail_conversations WHERE id = ? ORDER BY caller"
    return [row[0] or None for row in store.database.transact(lambda each: each.query(sql, id))]


def check_conversation_id(id: object) -> None:
    if not (isinstance(id, str) and id.isprintable() and 0 < len(id) <= _MAX_ID):
        raise DefinitionError(f"a conversation's id is 1 to {_MAX_ID} printable characters")


def _database_at(path_or_url: object, timeout: float) -> Database:
    where = os.fspath(path_or_url) if isinstance(path_or_url, str | os.PathLike) else ""
    version = len(schema.MIGRATIONS)
    if where.startswith(("postgresql://", "postgres://")):
        from handrail._journal.postgres import Postgres

        return Postgres(where, timeout, version)
    if where in ("", ":memory:") or "://" in where or "\0" in where:
        raise DefinitionError("a journal is the path of a file, or a postgresql:// URL")
    from handrail._journal.sqlite import SQLite

    return SQLite(where, timeout, version)
