"""`Journal`, the public way to answer requests, settle unknown outcomes and prune."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, Self

from handrail._contract.pydantic.rebuild import FROM_JSON
from handrail._core.errors import DefinitionError
from handrail._core.faults import Refused
from handrail._core.results import Error, Failure, Success, new_id
from handrail._journal import schema
from handrail._journal.database import Database, Transaction
from handrail._journal.schema import OPEN
from handrail._journal.store import Store
from handrail._json.values import Limits, encode_value
from handrail._runtime.deadline import is_seconds

_NO_RESULT: Any = object()
_LONGEST_TTL = 10**9  # About 30 years, so that the time of expiry is always a valid date.
_RAN_WITHOUT_RESULT = Error(
    "tool_error", "The tool ran, as a person has confirmed, but its result was lost.", "yes"
)


@dataclass(frozen=True, slots=True)
class Approval:
    """A stored request for approval.

    Attributes:
        id: What `Journal.approve` and `deny` take.
        tool: The name of the tool.
        args: The arguments as JSON, with defaults filled in and secrets masked.
        caller: The id of the caller, if there is one.
        state: A request is open while it is pending, approved or denied. It is spent once its
            call has started.
        created: When the request was made.
        expires: When the request, and with it its answer, stops counting.
    """

    id: str
    tool: str
    args: Any
    caller: str | None
    state: Literal["pending", "approved", "denied", "spent", "withdrawn", "expired"]
    created: datetime
    expires: datetime


@dataclass(frozen=True, slots=True)
class Claim:
    """An idempotency key that is in use.

    Attributes:
        id: What `Journal.resolve` takes.
        tool: The name of the tool.
        key: The key.
        caller: The id of the caller, if there is one.
        state: Only a claim that is done is settled. One whose process crashed still reads running.
        created: When the key was claimed.
        updated: When the state last changed.
    """

    id: str
    tool: str
    key: str
    caller: str | None
    state: Literal["running", "unknown", "done"]
    created: datetime
    updated: datetime


class Journal:
    """Remembers idempotency keys and approvals, so that they hold across restarts and processes.

    Give it to a toolbox, as in `Toolbox(journal=Journal("journal.db"))`. Every method raises
    `DefinitionError` if the database cannot be used.

    Args:
        path_or_url: The path of a SQLite file, or a `postgresql://` URL.
        approval_ttl: Seconds after which a request for approval expires, and its answer with it.
        timeout: Seconds to wait for a busy database.
        create: Whether to create the journal if it does not exist.

    Raises:
        DefinitionError: If the journal cannot be opened, or a newer handrail wrote it.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        *,
        approval_ttl: float = 86_400,
        timeout: float = 10,
        create: bool = True,
    ) -> None:
        if not (is_seconds(approval_ttl) and is_seconds(timeout)):
            raise DefinitionError("approval_ttl and timeout must be positive numbers of seconds")
        self._database = _database_at(path_or_url, timeout)
        self._database.open(partial(schema.prepare, create=create), create)
        self._store = Store(self._database, min(approval_ttl, _LONGEST_TTL))

    def approvals(self, *, all: bool = False) -> list[Approval]:
        """List the requests that await an answer.

        Args:
            all: Whether to list the answered and closed requests too.

        Returns:
            The requests, oldest first.
        """
        rows = self._select(
            f"""SELECT * FROM (
                SELECT id, tool, arguments, caller,
                    CASE WHEN {OPEN} AND expires <= ? THEN 'expired' ELSE state END AS state,
                    created, expires
                FROM handrail_approvals
            ) AS requests WHERE ? OR state = 'pending' ORDER BY created, id""",
            time.time(),
            bool(all),
        )
        return [Approval(*_decoded(*row)) for row in rows]

    def approve(self, id: str) -> None:
        """Let the requested call run once, when it is made again.

        Args:
            id: The request's id.

        Raises:
            LookupError: If there is no such request, or it is denied or no longer open.
        """
        self._answer(id, "approved")

    def deny(self, id: str) -> None:
        """Refuse the requested call until the request expires. This revokes an unspent approval.

        Args:
            id: The request's id.

        Raises:
            LookupError: If there is no such request, or it is no longer open.
        """
        self._answer(id, "denied")

    def claims(self, *, all: bool = False) -> list[Claim]:
        """List the claims that are not settled: their calls are running, or nobody knows their end.

        Args:
            all: Whether to list the settled claims too.

        Returns:
            The claims, oldest first.
        """
        rows = self._select(
            "SELECT id, tool, key, caller, state, created, updated FROM handrail_claims "
            "WHERE ? OR state != 'done' ORDER BY created, id",
            bool(all),
        )
        return [Claim(*_decoded(*row)) for row in rows]

    def resolve(self, id: str, *, executed: Literal["yes", "no"], result: Any = _NO_RESULT) -> None:
        """Settle a claim, once you know what happened and that its tool has stopped.

        Args:
            id: The claim's id.
            executed: "no" frees the key, so that the call can run. "yes" keeps it from running.
            result: With "yes", the JSON that a repeat of the call is given. Without it, a repeat
                fails with the news that the tool ran.

        Raises:
            LookupError: If there is no such claim, or it is settled already.
            DefinitionError: If `executed` or `result` is unusable.
        """
        if executed not in ("yes", "no"):
            raise DefinitionError('executed must be "yes" or "no"')
        if executed == "no" and result is not _NO_RESULT:
            raise DefinitionError("a tool that did not run has no result")
        _check_id("claim", id)
        change, values = "DELETE FROM handrail_claims", list[object]()
        if executed == "yes":
            change = (
                "UPDATE handrail_claims SET state = 'done', result = ?, holder = ?, updated = ?"
            )
            values = [_serialized(result), new_id(), time.time()]

        def work(transaction: Transaction) -> None:
            if not transaction.change(f"{change} WHERE id = ? AND state != 'done'", *values, id):
                found = transaction.query("SELECT 1 FROM handrail_claims WHERE id = ?", id)
                raise LookupError(f"claim {id} " + ("is settled already" if found else "not found"))

        self._database.transact(work)

    def prune(self, *, older_than: float) -> int:
        """Delete old settled claims and closed requests. A pruned key can run again.

        Unsettled claims and open requests are never deleted.

        Args:
            older_than: Only what is older than this many seconds is deleted.

        Returns:
            How many claims and requests were deleted.
        """
        if not (is_seconds(older_than) or older_than == 0):
            raise DefinitionError("older_than must be a number of seconds, zero or more")
        now = time.time()
        before = now - older_than

        def work(transaction: Transaction) -> int:
            claims = "DELETE FROM handrail_claims WHERE state = 'done' AND updated <= ?"
            closed = f"(NOT {OPEN} OR expires <= ?)"
            requests = f"DELETE FROM handrail_approvals WHERE created <= ? AND {closed}"
            return transaction.change(claims, before) + transaction.change(requests, before, now)

        return self._database.transact(work)

    def close(self) -> None:
        """Finish what is being written, and close the connections. Further use opens new ones."""
        self._database.flush()
        self._database.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, id: str, answer: str) -> None:
        _check_id("request", id)

        def work(transaction: Transaction) -> None:
            now = time.time()
            if transaction.change(
                "UPDATE handrail_approvals SET state = ? "
                "WHERE id = ? AND state IN ('pending', 'approved', ?) AND expires > ?",
                *(answer, id, answer, now),
            ):
                return
            sql = "SELECT state, expires FROM handrail_approvals WHERE id = ?"
            for state, expires in transaction.query(sql, id):
                state = "expired" if expires <= now and state != "spent" else state
                raise LookupError(f"request {id} is {state} already")
            raise LookupError(f"request {id} not found")

        self._database.transact(work)

    def _select(self, sql: str, *values: object) -> list[Any]:
        return self._database.transact(lambda transaction: transaction.query(sql, *values))


def store_of(journal: Journal) -> Store:
    """Return the part of `journal` that a toolbox uses."""
    if not isinstance(journal, Journal):
        raise DefinitionError("journal must be a handrail.Journal, such as Journal(path)")
    return journal._store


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


def _check_id(kind: str, id: object) -> None:
    if not (isinstance(id, str) and id.isascii() and id.isalnum()):
        raise LookupError(f"{kind} {id!r} not found")


def _decoded(id: str, tool: str, text: str, caller: str, state: str, *times: float) -> list[Any]:
    """Return a row of either table as the fields of an `Approval` or a `Claim`."""
    moments = (datetime.fromtimestamp(seconds, UTC) for seconds in times)
    return [id, tool, json.loads(text), caller or None, state, *moments]


def _serialized(result: Any) -> str:
    """Return the result that a person supplied, in the form in which claims store results."""
    if result is _NO_RESULT:
        return json.dumps(Failure(_RAN_WITHOUT_RESULT).to_dict())
    try:
        encode_value(result, Limits())
    except Refused as refused:
        raise DefinitionError(f"the result must be JSON: {refused.faults[0]}") from None
    return json.dumps(Success(result).to_dict() | {"value": FROM_JSON})
