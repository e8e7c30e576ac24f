"""Warm daemon threads for sync tools.

The standard executor will not do: it joins its threads at exit, so that a hung tool would keep
the interpreter alive, and its fixed size lets hung tools starve the healthy ones.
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
_Inbox = SimpleQueue[tuple[Future[Any], Callable[[], Any]]]

_IDLE_SECONDS = 30.0
# Whoever takes an inbox out of here owns its thread: a caller with a job, or the thread to retire.
_idle: dict[_Inbox, bool] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def submit(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start `function` with the caller's contextvars. If `cancel()` succeeds, it never starts."""
    try:
        inbox = _idle.popitem()[0]
    except KeyError:
        inbox = SimpleQueue()
        Thread(target=_serve, args=(inbox,), name="handrail-tool", daemon=True).start()
    future: Future[T] = Future()
    inbox.put((future, partial(copy_context().run, function, *arguments)))
    return future


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _perform(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            if _idle.pop(inbox, False):
                return


def _perform(inbox: _Inbox, future: Future[Any], job: Callable[[], Any]) -> None:
    report: Callable[[], object] = bool
    if future.set_running_or_notify_cancel():
        try:
            report = partial(future.set_result, job())
        except BaseException as error:
            report = partial(future.set_exception, error)
    _idle[inbox] = True  # Before the caller wakes, so that its next call finds this thread.
    report()
