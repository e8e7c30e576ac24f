"""Warm worker processes for one tool.

Each worker leads a process group of its own, so that killing it also kills what the tool started,
and harms no other call. The pool libraries kill the worker alone.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from inspect import isfunction
from threading import RLock
from typing import Any

from handrail._core.errors import DefinitionError, ToolError
from handrail._tools.outcomes import Outcome, Stopped
from handrail._tools.process import child
from handrail._tools.process.child import kill_group, receive, send

_DEFAULT_SIZE = max(8, os.cpu_count() or 1)
# The parent's import path comes first, as handrail itself may be found only there.
_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {child.__name__} import main; main()"


class Workers:
    def __init__(self, function: Callable[..., Any], size: int | None) -> None:
        _check_importable(function)
        self._function = function
        self._size = size or _DEFAULT_SIZE
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = RLock()
        self._free = [Worker(self._function) for _ in range(self._size)]
        self._queue: deque[Future[Worker]] = deque()

    def reserve(self) -> Future[Worker]:
        """A turn at a worker: cancel it, or else `release` what it gives."""
        if self._pid != os.getpid():  # After a fork, the workers are the parent's.
            self._reset()
        turn: Future[Worker] = Future()
        with self._lock:
            if self._free:
                turn.set_result(self._free.pop())
            else:
                self._queue.append(turn)
        return turn

    def release(self, worker: Worker) -> None:
        with self._lock:
            successor = Worker(self._function) if worker.killed else worker
            while self._queue:
                if (turn := self._queue.popleft()).set_running_or_notify_cancel():
                    turn.set_result(successor)
                    return
            self._free.insert(0 if worker.killed else len(self._free), successor)


class Worker:
    """`start` and `perform` block, and belong on a thread. `kill` may come from any other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.killed = False
        self._function = function
        self._process: Any = None
        self._bury: Callable[[], object] = bool

    def is_ready(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        self._bury()
        try:
            setup = pickle.dumps((_whereabouts(self._function), pickle.dumps(self._function)))
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            self._bury = weakref.finalize(self, _bury, self._process, os.getpid())
            if self.killed:
                raise EOFError
            if error := pickle.loads(self._exchange(setup)):
                raise error
        except (Exception, SystemExit) as error:
            self._bury()
            reason = "was not started, because its worker process could not load it."
            raise Stopped("internal", reason) from error

    def pack(self, positional: tuple[Any, ...], named: dict[str, Any]) -> bytes:
        try:
            return pickle.dumps((positional, named))
        except Exception as error:
            reason = "was not started, because its arguments or deps cannot be pickled."
            raise Stopped("internal", reason) from error

    def perform(self, request: bytes) -> Outcome:
        try:
            reply = self._exchange(request)
        except (EOFError, OSError):
            self._bury()
            crash = ToolError("The tool's process crashed. It may or may not have had an effect.")
            crash.add_note(f"exit status {self._process.returncode}")
            return None, crash
        return child.unpack(reply)

    def kill(self) -> None:
        self.killed = True
        if self._process is not None and self._process.returncode is None:
            kill_group(self._process.pid)

    def _exchange(self, message: bytes) -> bytes:
        send(self._process.stdin, message)
        return receive(self._process.stdout)


def _bury(process: Any, parent: int) -> None:
    if os.getpid() != parent:
        return
    kill_group(process.pid)
    process.wait()
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            pipe.close()


def _whereabouts(function: Callable[..., Any]) -> dict[str, tuple[str, str | None]]:
    """The file and package of each module that its name alone may not lead a worker to."""
    names = ("__main__", getattr(function, "__module__", "__main__"))
    modules = {name: vars(sys.modules[name]) for name in names if name in sys.modules}
    # What a worker pickles from the main script comes back under this name.
    sys.modules.setdefault(child.MAIN_ALIAS, sys.modules["__main__"])
    return {
        name: (module["__file__"], module.get("__package__"))
        for name, module in modules.items()
        if module.get("__file__")
    }


def _check_importable(function: Callable[..., Any]) -> None:
    needs = 'isolation="process" needs a function that a worker can import'
    if not isfunction(function):
        try:
            pickle.dumps(function)
        except Exception as error:
            raise DefinitionError(f"{needs}, or an object that pickles: {error}") from error
        return
    # A decorated function has no name in its module yet, so it cannot be pickled to find out.
    in_no_file = function.__module__ == "__main__" and not os.path.isfile(
        getattr(sys.modules["__main__"], "__file__", "")
    )
    if "<" in function.__qualname__ or in_no_file:
        raise DefinitionError(f"{needs}: define it at the top level of a file")
