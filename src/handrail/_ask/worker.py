"""A thread to wait on with a deadline, since blocking code cannot be interrupted."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs jobs in order. Unlike an executor's thread, a stuck one does not hold up the exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any], bool]] = SimpleQueue()
        Thread(target=copy_context().run, args=(self._work,), daemon=True).start()

    def submit(self, job: Callable[[], T], *, last: bool = False) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # A job that cleans up must not be cancelled.
        self._jobs.put((future, job, last))
        return future

    def _work(self) -> None:
        last = False
        while not last:
            future, job, last = self._jobs.get()
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
