"""A journal in PostgreSQL, for many machines."""

from __future__ import annotations

import json
import math
import os
import weakref
from hashlib import sha256
from time import monotonic
from typing import Any, TypeVar

from handrail._core.errors import DefinitionError, import_extra
from handrail._journal.database import (
    CORRUPT,
    FULL,
    LOCKED,
    NEWER,
    UNREACHABLE,
    Database,
    JournalError,
    Work,
)
from handrail._journal.schema import MIGRATION_LOCK

T = TypeVar("T")

_REASONS = {  # The keys are SQLSTATE codes.
    "55P03": LOCKED,
    "57014": LOCKED,
    "53100": FULL,
    "25006": "is read-only",
    "42501": "is closed to this database user",
    "22012": NEWER,
    **dict.fromkeys(("42P01", "42703", "XX001", "XX002"), CORRUPT),
}
# These settings are made in each transaction, so that they hold behind a connection pooler and
# whatever the server's defaults are.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = {milliseconds};
    SET LOCAL idle_in_transaction_session_timeout = {idle};
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# If the journal has a newer format, this query divides by zero. The server itself must abort the
# transaction, because the statements that follow are sent in the same message.
_CHECK_VERSION = "SELECT 1 / (version - version) FROM handrail_migrations WHERE version > ?"
_MAX_MILLISECONDS = 2**31 - 1


class _Transaction:
    """Collects statements, and sends them in one message when an answer is needed."""

    # This token never changes. Jobs never share a transaction here, so each reads only committed
    # rows.
    rollbacks: object = None

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor
        self._unsent: list[str] = []

    def query(self, sql: str, *values: object) -> list[Any]:
        return self._execute(sql, values).fetchall()  # type: ignore[no-any-return]

    def change(self, sql: str, *values: object) -> int:
        return self._execute(sql, values).rowcount  # type: ignore[no-any-return]

    def send(self, sql: str, *values: object) -> None:
        self._unsent.append(self._cursor.mogrify(sql.replace("?", "%s"), values) if values else sql)

    def lock(self, *name: str) -> None:
        code = sha256(json.dumps(name).encode()).digest()[:8]
        if name == (MIGRATION_LOCK,):  # Every release must take the same lock to migrate.
            code = MIGRATION_LOCK.encode()
        self.send("SELECT pg_advisory_xact_lock(?)", int.from_bytes(code, signed=True))

    def has_table(self, name: str) -> bool:
        return self.query("SELECT to_regclass(?)", name)[0][0] is not None

    def _execute(self, sql: str, values: tuple[object, ...]) -> Any:
        self.send(sql, *values)
        statements, self._unsent = ";".join(self._unsent), []
        return self._cursor.execute(statements).set_result(-1)


class Postgres(Database):
    max_connections = 8
    max_batch = 1  # PostgreSQL groups the disk writes of concurrent commits by itself.

    def __init__(self, url: str, timeout: float, version: int) -> None:
        self._psycopg = import_extra("psycopg", "postgres")
        try:
            given = self._psycopg.conninfo.conninfo_to_dict(url)
        except self._psycopg.Error:  # The error's message quotes the URL, with the password.
            raise DefinitionError("the journal's PostgreSQL URL is malformed") from None
        self.location = url
        self._milliseconds = _milliseconds(timeout)
        self._options = {
            "connect_timeout": math.ceil(self._milliseconds / 1000),
            "tcp_user_timeout": max(self._milliseconds, 1000),
            "keepalives_idle": 10,
            **given,
            "client_encoding": "utf8",  # Otherwise a SQL_ASCII database gives bytes for text.
            "autocommit": True,  # BEGIN and COMMIT are sent along with the statements.
            "cursor_factory": self._psycopg.ClientCursor,
        }
        super().__init__(timeout, version)

    def after_fork(self) -> None:
        super().after_fork()
        self._idle: list[Any] = []
        weakref.finalize(self, _close_all, self._idle, os.getpid())

    def open(self, prepare: Work[None], create: bool) -> None:
        self._commit(prepare, self._deadline(), is_journal=False)

    def disconnect(self) -> None:
        _close_all(self._idle, os.getpid())

    def _commit(self, work: Work[T], deadline: float, is_journal: bool = True) -> T:
        while True:
            connection, was_idle = None, True
            try:
                try:
                    connection = self._idle.pop()
                except IndexError:
                    was_idle = False
                    connection = self._psycopg.connect(**self._options)
                answer = self._try(_Transaction(connection.cursor()), work, deadline, is_journal)
            except BaseException as error:
                # A connection that died while it was idle, as in a restart, is simply replaced.
                is_stale = connection is not None and was_idle and connection.broken
                if connection is not None:
                    connection.close()
                if not isinstance(error, self._psycopg.Error):
                    raise
                if not is_stale:
                    reason = _REASONS.get(error.sqlstate, UNREACHABLE)
                    detail = "upgrade handrail" if reason == NEWER else str(error)
                    raise JournalError(reason, detail.partition("\n")[0]) from error
            else:
                self._idle.append(connection)
                return answer

    def _try(self, transaction: _Transaction, work: Work[T], deadline: float, check: bool) -> T:
        left, idle = _milliseconds(deadline - monotonic()), max(self._milliseconds, 60_000)
        transaction.send(_BEGIN.format(milliseconds=left, idle=idle))
        if check:
            transaction.send(_CHECK_VERSION, self.version)
        answer = work(transaction)
        transaction.change("COMMIT")
        return answer


def _milliseconds(seconds: float) -> int:
    return max(1, min(math.ceil(seconds * 1000), _MAX_MILLISECONDS))


def _close_all(connections: list[Any], owner: int) -> None:
    # A forked child must not close its parent's connections.
    while connections and os.getpid() == owner:
        connections.pop().close()
