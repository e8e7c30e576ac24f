"""The journal as a person uses it: to answer requests, settle unknown outcomes and prune."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from handrail._core.errors import DefinitionError
from handrail._core.faults import Refused
from handrail._core.results import Error, Failure, Success, new_id
from handrail._journal.database import Database
from handrail._journal.schema import OPEN, Execute
from handrail._journal.store import SqlLedger
from handrail._json.values import Limits, encode_value
from handrail._tools.policy import is_seconds

_NO_RESULT: Any = object()
_RAN_WITHOUT_RESULT = Error(
    "tool_error", "The tool ran, as a person has confirmed, but its result was lost.", "yes"
)


@dataclass(frozen=True, slots=True)
class Approval:
    """A stored request. `args` is JSON, with defaults filled in and secrets masked."""

    id: str
    tool: str
    args: Any
    caller: str | None
    state: Literal["pending", "approved", "denied", "spent", "withdrawn", "expired"]
    created: datetime
    expires: datetime


@dataclass(frozen=True, slots=True)
class Claim:
    """A key in use. A claim whose process crashed still reads `running`."""

    id: str
    tool: str
    key: str
    caller: str | None
    state: Literal["running", "unknown", "done"]
    created: datetime
    updated: datetime


class Journal:
    """Remembers keys and approvals, in a SQLite file or at a `postgresql://` URL.

    A request for approval, and with it its answer, expires `approval_ttl` seconds after it was
    made. `timeout` is how long to wait for a busy database. With `create=False` the journal must
    exist already.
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
        self._database.open(create)
        self._ledger = SqlLedger(self._database, approval_ttl)

    def approvals(self, *, all: bool = False) -> list[Approval]:
        """The requests that await an answer, or `all` of them, oldest first."""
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
        """Let the same call run once. Raises `LookupError` unless the request is still open."""
        self._answer(id, "approved")

    def deny(self, id: str) -> None:
        """Refuse the same call until the request expires. This also revokes an unspent approval."""
        self._answer(id, "denied")

    def claims(self, *, all: bool = False) -> list[Claim]:
        """The claims that are not settled, or `all` of them, oldest first."""
        rows = self._select(
            "SELECT id, tool, key, caller, state, created, updated FROM handrail_claims "
            "WHERE ? OR state != 'done' ORDER BY created, id",
            bool(all),
        )
        return [Claim(*_decoded(*row)) for row in rows]

    def resolve(self, id: str, *, executed: Literal["yes", "no"], result: Any = _NO_RESULT) -> None:
        """Settle a claim, once you know what happened and that its tool has stopped.

        "no" frees the key. After "yes", a repeat is given `result`, which is JSON, or else is told
        that the tool ran. Raises `LookupError` unless the claim is unsettled.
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
            values = [_envelope(result), new_id(), time.time()]

        def work(execute: Execute) -> None:
            if not execute(f"{change} WHERE id = ? AND state != 'done'", (*values, id)).rowcount:
                found = execute("SELECT 1 FROM handrail_claims WHERE id = ?", (id,)).fetchone()
                raise LookupError(f"claim {id} " + ("is settled already" if found else "not found"))

        self._database.transact(work)

    def prune(self, *, older_than: float) -> int:
        """Drop what was settled or closed over `older_than` seconds ago, and say how many.

        A pruned key can run again. Unsettled claims and open requests are never dropped.
        """
        if not (is_seconds(older_than) or older_than == 0):
            raise DefinitionError("older_than must be a number of seconds, zero or more")
        now = time.time()
        before = now - older_than

        def work(execute: Execute) -> int:
            claims = "DELETE FROM handrail_claims WHERE state = 'done' AND updated <= ?"
            closed = f"(NOT {OPEN} OR expires <= ?)"
            requests = f"DELETE FROM handrail_approvals WHERE created <= ? AND {closed}"
            return int(
                execute(claims, (before,)).rowcount + execute(requests, (before, now)).rowcount
            )

        return self._database.transact(work)

    def close(self) -> None:
        """Finish what is being written and let go of connections. Further use opens new ones."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, id: str, answer: str) -> None:
        _check_id("request", id)

        def work(execute: Execute) -> None:
            if execute(
                "UPDATE handrail_approvals SET state = ? "
                "WHERE id = ? AND state IN ('pending', 'approved', ?) AND expires > ?",
                (answer, id, answer, now := time.time()),
            ).rowcount:
                return
            sql = "SELECT state, expires FROM handrail_approvals WHERE id = ?"
            if not (row := execute(sql, (id,)).fetchone()):
                raise LookupError(f"request {id} not found")
            state = "expired" if row[1] <= now and row[0] != "spent" else row[0]
            raise LookupError(f"request {id} is {state} already")

        self._database.transact(work)

    def _select(self, sql: str, *values: object) -> list[Any]:
        return self._database.transact(lambda execute: list(execute(sql, values)))


def _database_at(path_or_url: object, timeout: float) -> Database:
    where = os.fspath(path_or_url) if isinstance(path_or_url, str | os.PathLike) else ""
    if where.startswith(("postgresql://", "postgres://")):
        from handrail._journal.postgres import Postgres

        return Postgres(where, timeout)
    if where in ("", ":memory:") or "://" in where or "\0" in where:
        raise DefinitionError("a journal is the path of a file, or a postgresql:// URL")
    from handrail._journal.sqlite import SQLite

    return SQLite(where, timeout)


def _check_id(kind: str, id: object) -> None:
    if not (isinstance(id, str) and id.isascii() and id.isalnum()):
        raise LookupError(f"{kind} {id!r} not found")


def _decoded(id: str, tool: str, text: str, caller: str, state: str, *times: float) -> list[Any]:
    moments = (datetime.fromtimestamp(seconds, UTC) for seconds in times)
    return [id, tool, json.loads(text), caller or None, state, *moments]


def _envelope(result: Any) -> str:
    if result is _NO_RESULT:
        return json.dumps(Failure(_RAN_WITHOUT_RESULT).to_dict())
    try:
        encode_value(result, Limits())
    except Refused as refused:
        raise DefinitionError(f"the result must be JSON: {refused.faults[0]}") from None
    return json.dumps(Success(result).to_dict())
