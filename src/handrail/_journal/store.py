"""The transactions that calls make. Each is right under read-committed isolation.

Every change to a claim names its holder, so a refused duplicate cannot disturb the claim that
refused it, and a transaction whose answer was lost can be repeated.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from concurrent.futures import Future
from hashlib import sha256
from typing import Any, TypeVar

from handrail._core.results import new_id
from handrail._journal.database import Database
from handrail._journal.schema import OPEN, Execute
from handrail._tools.journaling import Earlier, Ledger, OpenRequest, Subject

T = TypeVar("T")

_INSERT_CLAIM = """
    INSERT INTO handrail_claims
        (id, caller, tool, key, fingerprint, holder, created, updated, state, result)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_RELEASE = "DELETE FROM handrail_claims WHERE id = ? AND holder = ? AND state = 'running'"
_SPEND = """
    UPDATE handrail_approvals SET state = 'spent', holder = ?
    WHERE id = ? AND (holder = ? OR state IN ('pending', 'approved') AND expires > ?)
"""
_SAME_CALL = f"caller = ? AND tool = ? AND fingerprint = ? AND {OPEN}"


class SqlLedger(Ledger):
    def __init__(self, database: Database, approval_ttl: float) -> None:
        self._database = database
        self._approval_ttl = approval_ttl

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._database.submit(function, *arguments)

    def find(self, subject: Subject, key: str) -> Earlier | None:
        found = self._database.transact(lambda execute: _claim_on(execute, subject, key))
        return found[1] if found else None

    def begin(self, subject: Subject, key: str | None, approval: str | None) -> Earlier | bool:
        def work(execute: Execute) -> Earlier | bool:
            holder = subject.holder
            if key is not None and (earlier := _take(execute, subject, key)):
                return earlier
            if not approval or execute(_SPEND, (holder, approval, holder, time.time())).rowcount:
                return True
            if key is not None:
                execute(_RELEASE, (_claim_id(subject, key), holder))
            return False

        return self._database.transact(work)

    def release(self, subject: Subject, key: str) -> None:
        self._change(_RELEASE, _claim_id(subject, key), subject.holder)

    def finish(self, subject: Subject, key: str, known: bool, result: str | None) -> None:
        # An insert, in case a person took the claim for crashed and freed it while the tool ran.
        self._change(
            f"""{_INSERT_CLAIM} ON CONFLICT (id) DO UPDATE
            SET state = excluded.state, result = excluded.result, updated = excluded.updated
            WHERE handrail_claims.holder = excluded.holder AND handrail_claims.state = 'running'""",
            *_claim_row(subject, key),
            "done" if known else "unknown",
            result,
        )

    def request(self, subject: Subject, shown: Any) -> OpenRequest:
        call = (subject.caller or "", subject.tool, subject.fingerprint)
        own_id = new_id()

        def work(execute: Execute) -> OpenRequest:
            while True:  # Again only if the request in the way was closed in between.
                now = time.time()
                execute(
                    "UPDATE handrail_approvals SET state = 'expired' "
                    f"WHERE {_SAME_CALL} AND expires <= ?",
                    (*call, now),
                )
                execute(
                    """INSERT INTO handrail_approvals
                        (id, caller, tool, fingerprint, arguments, state, created, expires)
                    VALUES (?, ?, ?, ?, ?, 'pending', ?, ?) ON CONFLICT DO NOTHING""",
                    (own_id, *call, json.dumps(shown), now, now + self._approval_ttl),
                )
                for id, state, arguments, expires in execute(
                    "SELECT id, state, arguments, expires FROM handrail_approvals "
                    f"WHERE {_SAME_CALL}",
                    call,
                ).fetchall():
                    return OpenRequest(id, state, json.loads(arguments), expires, id == own_id)

        return self._database.transact(work)

    def withdraw(self, approval: str) -> None:
        self._change(
            "UPDATE handrail_approvals SET state = 'withdrawn' "
            "WHERE id = ? AND state IN ('pending', 'approved')",
            approval,
        )

    def _change(self, sql: str, *values: object) -> None:
        self._database.insist(lambda execute: execute(sql, values).rowcount)


def _take(execute: Execute, subject: Subject, key: str) -> Earlier | None:
    """Claim the key, or return the claim that is in the way."""
    row = (*_claim_row(subject, key), "running", None)
    while not execute(f"{_INSERT_CLAIM} ON CONFLICT DO NOTHING", row).rowcount:
        if found := _claim_on(execute, subject, key):  # Else it was freed in between.
            holder, earlier = found
            return None if holder == subject.holder else earlier
    return None


def _claim_on(execute: Execute, subject: Subject, key: str) -> tuple[str, Earlier] | None:
    id = _claim_id(subject, key)
    sql = "SELECT holder, fingerprint, result FROM handrail_claims WHERE id = ?"
    row = execute(sql, (id,)).fetchone()
    return (row[0], Earlier(id, row[1], row[2])) if row else None


def _claim_id(subject: Subject, key: str) -> str:
    """A digest, so that a key of any length and any characters fits an index."""
    return sha256(json.dumps([subject.caller, subject.tool, key]).encode()).hexdigest()[:32]


def _claim_row(subject: Subject, key: str) -> tuple[object, ...]:
    now = time.time()
    names = (_claim_id(subject, key), subject.caller or "", subject.tool, json.dumps(key))
    return (*names, subject.fingerprint, subject.holder, now, now)
