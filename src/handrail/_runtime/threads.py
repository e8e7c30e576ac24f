"""Reusable daemon threads for blocking code that may never return.

`ThreadPoolExecutor` does not suit such code. It joins its threads at exit, so a hung tool would
keep the interpreter alive, and its fixed size lets hung tools starve the healthy ones.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")
_Jobs = SimpleQueue[tuple[Future[Any], Callable[[], Any]]]

_IDLE_SECONDS = 30.0
# The job queues of the idle threads. Removing a queue from this dict is atomic, so only one party
# can take it: either a caller that has a job, or the queue's own thread, which then exits.
_idle: dict[_Jobs, bool] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def submit(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start `function` on a thread, with a copy of the caller's context variables.

    If the future's `cancel()` succeeds, the function never starts. Raises `RuntimeError` if the
    system cannot start another thread.
    """
    try:
        jobs = _idle.popitem()[0]
    except KeyError:
        jobs = SimpleQueue()
        Thread(target=_serve, args=(jobs,), name="handrail-worker", daemon=True).start()
    future: Future[T] = Future()
    jobs.put((future, partial(copy_context().run, function, *arguments)))
    return future


class SerialThread:
    """Runs jobs in order on one thread and in one context, as the steps of a generator need."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any], bool]] = SimpleQueue()
        submit(self._serve)

    def submit(self, job: Callable[[], T], *, last: bool = False) -> Future[T]:
        """Queue `job`, which cannot be cancelled. The thread is released after the `last` one."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put((future, job, last))
        return future

    def _serve(self) -> None:
        last = False
        while not last:
            future, job, last = self._jobs.get()
            _run(future, job)()


def _serve(jobs: _Jobs) -> None:
    while True:
        try:
            _serve_one(jobs, *jobs.get(timeout=_IDLE_SECONDS))
        except Empty:
            if _idle.pop(jobs, False):
                return


def _serve_one(jobs: _Jobs, future: Future[Any], job: Callable[[], Any]) -> None:
    publish = _run(future, job) if future.set_running_or_notify_cancel() else None
    # Mark the thread idle before waking the caller, so that the caller's next job reuses it.
    _idle[jobs] = True
    if publish:
        publish()


def _run(future: Future[Any], job: Callable[[], Any]) -> Callable[[], None]:
    """Run `job`, and return a function that publishes its outcome on `future`."""
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)
