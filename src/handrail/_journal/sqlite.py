"""A journal in one SQLite file.

Each transaction opens the file anew, with a rollback journal rather than a write-ahead log. That
costs little beside the sync to disk, and a file that was deleted or damaged is noticed at once,
where a kept connection would go on writing claims that nobody will read.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar

from handrail._journal.database import CORRUPT, FULL, LOCKED, Database
from handrail._journal.schema import Execute
from handrail._tools.journaling import JournalError

T = TypeVar("T")

_PRIVATE = 0o600
_PATIENCE = 0.02  # SQLite's own waits grow longer, which lets newcomers starve whoever waits most.
_REASONS = {
    sqlite3.SQLITE_BUSY: LOCKED,
    sqlite3.SQLITE_LOCKED: LOCKED,
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_IOERR: "cannot be written; its disk may be full",
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_CANTOPEN: "file is missing or cannot be opened",
}


class SQLite(Database):
    connections = 1

    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(timeout)
        self._path = Path(path).expanduser().resolve()
        self._uri = f"{self._path.as_uri()}?mode=rw"

    def open(self, create: bool) -> None:
        if create:
            try:
                with suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _PRIVATE))
                if self._path.is_file() and not self._path.stat().st_size:
                    self._path.chmod(_PRIVATE)
            except OSError as error:
                detail = f"{self._path}: {error.strerror}"
                raise JournalError("file cannot be created", detail) from error
        super().open(create)

    def _transact(self, work: Callable[[Execute], T], deadline: float) -> T:
        while True:
            try:
                return self._try(work, deadline)
            except sqlite3.Error as error:
                reason = _REASONS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, CORRUPT)
                if reason != LOCKED or monotonic() >= deadline:
                    raise JournalError(reason, f"{self._path}: {error}") from error
            sleep(0.001)

    def _try(self, work: Callable[[Execute], T], deadline: float) -> T:
        connection = sqlite3.connect(self._uri, timeout=_PATIENCE, isolation_level=None, uri=True)
        with closing(connection):
            connection.executescript(
                "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; BEGIN IMMEDIATE"
            )
            connection.execute(f"PRAGMA busy_timeout = {int((deadline - monotonic()) * 1000)}")
            answer = work(connection.execute)
            connection.execute("COMMIT")
        return answer

    def _has_tables(self, execute: Execute) -> bool:
        found = execute("SELECT 1 FROM sqlite_master WHERE name = 'handrail_migrations'")
        return bool(found.fetchall())

    def _exclude_migrators(self, execute: Execute) -> None:
        """Every transaction holds the file's write lock already."""
