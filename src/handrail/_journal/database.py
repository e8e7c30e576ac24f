"""What the journal needs of a database: durable transactions."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore
from time import monotonic, sleep
from typing import Any, TypeVar

from handrail._journal.schema import MIGRATIONS, Execute, migrate, read_version
from handrail._tools.journaling import JournalError

T = TypeVar("T")

LOCKED = "is locked"
FULL = "has no room left on its disk"
CORRUPT = "is corrupt, or is not a journal"
UNREACHABLE = "cannot be reached"


class Database(ABC):
    connections: int  # The most that one process uses at once.
    _threads: ThreadPoolExecutor

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._start_afresh()

    def open(self, create: bool) -> None:
        def prepare(execute: Execute) -> None:
            version = read_version(execute) if self._has_tables(execute) else 0
            if not version and not create:
                raise JournalError("does not exist in this database")
            if version < len(MIGRATIONS):
                self._exclude_migrators(execute)
                migrate(execute)

        self._transact(prepare, monotonic() + self.timeout)

    def transact(self, work: Callable[[Execute], T]) -> T:
        """Do `work` in one transaction. It must be safe to repeat, as after a lost connection."""

        def checked(execute: Execute) -> T:
            read_version(execute)  # Each time: a newer handrail may share this journal.
            return work(execute)

        self._notice_fork()
        deadline = monotonic() + self.timeout
        if not self._turns.acquire(timeout=self.timeout):
            raise JournalError(LOCKED)
        try:
            return self._transact(checked, deadline)
        finally:
            self._turns.release()

    def insist(self, work: Callable[[Execute], T]) -> T:
        """`transact`, outlasting a restart of the database: for what cannot be told again."""
        deadline = monotonic() + self.timeout
        while True:
            try:
                return self.transact(work)
            except JournalError as error:
                if error.reason != UNREACHABLE or monotonic() >= deadline:
                    raise
            sleep(0.05)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        self._notice_fork()
        try:
            return self._threads.submit(function, *arguments)
        except RuntimeError as error:
            raise JournalError(UNREACHABLE, str(error)) from error

    def close(self) -> None:
        threads, self._threads = self._threads, self._new_threads()
        threads.shutdown()

    def _notice_fork(self) -> None:
        if self._pid != os.getpid():
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._turns = Semaphore(self.connections)
        self._threads = self._new_threads()

    def _new_threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.connections, "handrail-journal")

    @abstractmethod
    def _transact(self, work: Callable[[Execute], T], deadline: float) -> T: ...

    @abstractmethod
    def _has_tables(self, execute: Execute) -> bool: ...

    @abstractmethod
    def _exclude_migrators(self, execute: Execute) -> None: ...
