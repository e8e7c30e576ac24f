"""A journal in PostgreSQL, for many machines."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from handrail._core.errors import DefinitionError, import_extra
from handrail._journal.database import CORRUPT, FULL, LOCKED, UNREACHABLE, Database
from handrail._journal.schema import Execute
from handrail._tools.journaling import JournalError

T = TypeVar("T")

_MIGRATION_LOCK = int.from_bytes(b"handrail")
_REASONS = {  # By SQLSTATE.
    "55P03": LOCKED,
    "57014": LOCKED,
    "53100": FULL,
    "25006": "is read-only",
    "42501": "is closed to this database user",
    **dict.fromkeys(("42P01", "42703", "XX001", "XX002"), CORRUPT),
}
# Set for each transaction, so that they hold behind a pooler and whatever the server's defaults.
_SETTINGS = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = {milliseconds};
    SET LOCAL idle_in_transaction_session_timeout = {idle};
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""


class Postgres(Database):
    connections = 8

    def __init__(self, url: str, timeout: float) -> None:
        self._psycopg = import_extra("psycopg", "postgres")
        try:
            given = self._psycopg.conninfo.conninfo_to_dict(url)
        except self._psycopg.Error:  # Its message quotes the URL, password and all.
            raise DefinitionError("the journal's PostgreSQL URL is malformed") from None
        milliseconds = min(math.ceil(timeout * 1000), 2**31 - 1)
        self._settings = _SETTINGS.format(milliseconds=milliseconds, idle=max(milliseconds, 60_000))
        self._options = {
            "connect_timeout": math.ceil(timeout),
            "tcp_user_timeout": max(milliseconds, 1000),
            "keepalives_idle": 10,
            "prepare_threshold": None,
            **given,
            "client_encoding": "utf8",  # Else a SQL_ASCII database gives bytes for text.
        }
        super().__init__(timeout)

    def close(self) -> None:
        self._notice_fork()
        super().close()
        _close_all(self._idle, self._pid)

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._idle: list[Any] = []
        weakref.finalize(self, _close_all, self._idle, self._pid)

    def _transact(self, work: Callable[[Execute], T], deadline: float) -> T:
        while True:
            connection, was_idle = None, True
            try:
                try:
                    connection = self._idle.pop()
                except IndexError:
                    was_idle = False
                    connection = self._psycopg.connect(**self._options)
                answer = self._try(connection, work)
            except BaseException as error:
                stale = connection is not None and was_idle and connection.broken
                if connection is not None:
                    connection.close()
                if not isinstance(error, self._psycopg.Error):
                    raise
                if not stale:  # A stale one died while it lay idle, as when the server restarts.
                    reason = _REASONS.get(error.sqlstate, UNREACHABLE)
                    raise JournalError(reason, str(error).partition("\n")[0]) from error
            else:
                self._idle.append(connection)
                return answer

    def _try(self, connection: Any, work: Callable[[Execute], T]) -> T:
        connection.execute(self._settings)
        answer = work(lambda sql, values=(): connection.execute(sql.replace("?", "%s"), values))
        connection.commit()
        return answer

    def _has_tables(self, execute: Execute) -> bool:
        return execute("SELECT to_regclass('handrail_migrations')").fetchone()[0] is not None

    def _exclude_migrators(self, execute: Execute) -> None:
        execute("SELECT pg_advisory_xact_lock(?)", (_MIGRATION_LOCK,))


def _close_all(connections: list[Any], owner: int) -> None:
    while connections and os.getpid() == owner:  # A fork must not hang up its parent's.
        connections.pop().close()
