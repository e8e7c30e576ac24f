"""A journal in one SQLite file, with a write-ahead log and one connection for each process."""

from __future__ import annotations

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from threading import RLock
from time import monotonic, sleep
from typing import Any, TypeVar
from weakref import WeakSet

from handrail._journal.database import (
    CORRUPT,
    FULL,
    LOCKED,
    Database,
    JournalError,
    Transaction,
    Work,
)
from handrail._journal.schema import read_version

T = TypeVar("T")

_OWNER_ONLY = 0o600
# SQLite itself waits this long for a lock before handrail tries again. SQLite's own backoff grows
# ever longer, which lets new connections starve the one that has waited longest.
_BUSY_SECONDS = 0.02
_REASONS = {
    sqlite3.SQLITE_BUSY: LOCKED,
    sqlite3.SQLITE_LOCKED: LOCKED,
    sqlite3.SQLITE_PROTOCOL: LOCKED,
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_IOERR: "cannot be written; its disk may be full",
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_CANTOPEN: "file is missing or cannot be opened",
}


class _Connection(sqlite3.Connection):
    """A connection that is also the `Transaction` that is open on it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.rollbacks = object()

    def __del__(self) -> None:
        """Close the connection, or Python 3.13 would warn about a journal left open."""
        try:  # noqa: SIM105 (at exit, `suppress` may be gone already)
            self.close()
        except Exception:  # The connection was never opened.
            pass

    def transact(self, work: Work[T]) -> T:
        self.execute("BEGIN IMMEDIATE")
        try:
            answer = work(self)
            self.execute("COMMIT")
        except BaseException:
            self.rollbacks = object()
            self.rollback()
            raise
        return answer

    def query(self, sql: str, *values: object) -> list[Any]:
        return self.execute(sql, values).fetchall()

    def change(self, sql: str, *values: object) -> int:
        return self.execute(sql, values).rowcount

    def send(self, sql: str, *values: object) -> None:
        self.execute(sql, values)

    def lock(self, *name: str) -> None:
        """Do nothing, because every transaction holds the file's write lock."""

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", name))


class SQLite(Database):
    max_connections = 1
    max_batch = 256

    def __init__(self, path: str, timeout: float, version: int) -> None:
        self._path = Path(path).expanduser().resolve()
        self.location = str(self._path)
        self._connection: _Connection | None = None
        self._file_state: object = None
        self._in_use = RLock()
        super().__init__(timeout, version)
        with _fork_guard.lock:
            _fork_guard.databases.add(self)

    def open(self, prepare: Work[None], create: bool) -> None:
        if create:
            self._create_file()
        try:
            self._commit(prepare, self._deadline(), is_journal=False)
        finally:
            self.disconnect()

    def disconnect(self) -> None:
        with self._in_use:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def pause_for_fork(self) -> None:
        """Close the connection, and keep it closed until `resume_after_fork`."""
        self._in_use.acquire()
        self.disconnect()

    def resume_after_fork(self) -> None:
        self._in_use.release()

    def _create_file(self) -> None:
        try:
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY))
            if self._path.is_file() and not self._path.stat().st_size:
                self._path.chmod(_OWNER_ONLY)
        except OSError as error:
            detail = f"{self._path}: {error.strerror}"
            raise JournalError("file cannot be created", detail) from error

    def _commit(self, work: Work[T], deadline: float, is_journal: bool = True) -> T:
        while True:
            try:
                with self._in_use:
                    return self._try(work, is_journal)
            except sqlite3.Error as error:
                reason = _REASONS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, CORRUPT)
                if reason != LOCKED:
                    self.disconnect()
                if reason != LOCKED or monotonic() >= deadline:
                    raise JournalError(reason, f"{self._path}: {error}") from error
            sleep(0.001)

    def _try(self, work: Work[T], is_journal: bool) -> T:
        def checked(transaction: Transaction) -> T:
            read_version(transaction, self.version)
            return work(transaction)

        return self._connected(is_journal).transact(checked if is_journal else work)

    def _connected(self, is_journal: bool) -> _Connection:
        """Return the connection, which is opened again whenever the file has changed.

        An open connection would not notice that its file was deleted, replaced or overwritten, and
        would go on writing claims that nobody will read. Reopening is rare, because commits go to
        the write-ahead log and the file itself changes only at a checkpoint.
        """
        try:
            status = os.stat(self._path)
            file_state = status.st_ino, status.st_size, status.st_mtime_ns
        except OSError:
            file_state = None
        if self._connection is None or file_state != self._file_state:
            connection = self._connect(is_journal)
            if self._connection is not None:
                connection.rollbacks = self._connection.rollbacks
            # Close the old connection only now, because the last connection to close deletes the
            # log.
            self.disconnect()
            self._connection, self._file_state = connection, file_state
        return self._connection

    def _connect(self, is_journal: bool) -> _Connection:
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
            uri=True,
        )
        try:
            # Sync every commit to disk, even on a file system that does not support a write-ahead
            # log.
            connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            # Switch to WAL only once the file is known to be a journal, so that another program's
            # database is never altered.
            if is_journal:
                connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        return connection


class Memory(Database):
    """The tables of conversations whose toolbox has no journal.

    With `may_spill`, SQLite moves data that exceeds its cache to a private temporary file.
    """

    location = ":memory:"
    max_connections = 1
    max_batch = 256

    def __init__(self, timeout: float, version: int, may_spill: bool = False) -> None:
        super().__init__(timeout, version)
        self._connection = sqlite3.connect(
            "" if may_spill else self.location,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )

    def open(self, prepare: Work[None], create: bool) -> None:
        self._connection.transact(prepare)

    def disconnect(self) -> None:
        """Do nothing, because the tables live in the connection."""

    def _commit(self, work: Work[T], deadline: float) -> T:
        return self._connection.transact(work)


class _ForkGuard:
    """Closes every connection before a fork.

    SQLite keeps track of its file locks in the memory of the process. A child would inherit that
    record without the locks, and then either wait for ever or corrupt the file.
    """

    def __init__(self) -> None:
        self.lock = RLock()
        self.databases: WeakSet[SQLite] = WeakSet()
        self._paused: list[SQLite] = []

    def pause(self) -> None:
        self.lock.acquire()
        for database in list(self.databases):
            self._paused.append(database)
            database.pause_for_fork()

    def resume(self) -> None:
        while self._paused:
            self._paused.pop().resume_after_fork()
        self.lock.release()


_fork_guard = _ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_fork_guard.pause,
        after_in_parent=_fork_guard.resume,
        after_in_child=_fork_guard.resume,
    )
