"""The program that a worker process runs, and the messages between it and its parent."""

from __future__ import annotations

import io
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from inspect import isawaitable
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, NoReturn

from handrail._core.errors import DefinitionError, ToolError
from handrail._runtime.waiting import on_new_loop
from handrail._tools.outcomes import CRASHES, Outcome, Stopped, outcome_of
from handrail._tools.tool import Tool

MAIN_ALIAS = "__mp_main__"  # As in multiprocessing, so that the script's main block stays shut.


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    size = int.from_bytes(header := pipe.read(8))
    if len(header) < 8 or len(message := pipe.read(size)) < size:
        raise EOFError("the other process has gone")
    return message


def kill_group(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # It is dead already.
            os.killpg(leader, signal.SIGKILL)


def unpack(reply: bytes) -> Outcome:
    """In the parent: the outcome in a worker's reply."""
    state, body = pickle.loads(reply)
    try:
        content = pickle.loads(body)
    except Exception as error:
        state, content = "unsendable" if state == "returned" else state, error
    if state == "unsendable":
        reason = "ran, but its result cannot be pickled, and so cannot leave its process."
        raise Stopped("output_validation", reason, executed="yes") from content
    return (content, None) if state == "returned" else (None, content)


def main() -> None:
    # The pipes move aside, so that nothing the tool reads or prints can touch them.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    del sys.argv[1:]
    if hasattr(os, "register_at_fork"):  # A fork that kept the pipe would hide this one's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, replies.fileno()))

    whereabouts, reference = pickle.loads(receive(requests))
    inbox: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    function, error = outcome_of(_Unpickler(reference, whereabouts).load)
    send(replies, _portable(error) if error else pickle.dumps(None))
    while True:
        send(replies, pickle.dumps(_perform(function, _Unpickler(inbox.get(), whereabouts))))


def _listen(requests: IO[bytes], inbox: SimpleQueue[bytes]) -> None:
    """On a thread, to notice the parent's death even in the middle of a call."""
    with suppress(EOFError, OSError):
        while True:
            inbox.put(receive(requests))
    kill_group(os.getpid())


def _perform(function: Callable[..., Any], request: pickle.Unpickler) -> tuple[str, bytes]:
    try:
        positional, named = request.load()
    except CRASHES as error:
        refusal = ToolError("The tool's process could not read its arguments.", executed="no")
        refusal.__cause__ = error
        return "raised", _portable(refusal)
    try:
        value = function(*positional, **named)
        if isawaitable(value):
            value = on_new_loop(value)
    except BaseException as error:
        return "raised", _portable(error)
    try:
        return "returned", pickle.dumps(value)
    except Exception as error:
        return "unsendable", _portable(error)


def _portable(error: BaseException) -> bytes:
    """The exception with its traceback as a note; a stand-in if it would not arrive whole."""
    note = "In the worker process:\n" + "".join(traceback.format_exception(error))
    error.add_note(note)
    with suppress(Exception):
        pickle.loads(pickled := pickle.dumps(error))
        return pickled
    stand_in: Exception = RuntimeError(type(error).__name__)
    if isinstance(error, ToolError):
        stand_in = ToolError(error.message, retryable=error.retryable, executed=error.executed)
    stand_in.add_note(note)
    return pickle.dumps(stand_in)


class _Unpickler(pickle.Unpickler):
    """Loads the parent's main script only if something in it is needed."""

    def __init__(self, data: bytes, whereabouts: dict[str, tuple[str, str | None]]) -> None:
        super().__init__(io.BytesIO(data))
        self._whereabouts = whereabouts

    def find_class(self, module: str, name: str) -> Any:
        alias = MAIN_ALIAS if module == "__main__" else module
        if module in self._whereabouts and alias not in sys.modules and not _importable(alias):
            path, package = self._whereabouts[module]
            spec = spec_from_file_location(alias, path)
            assert spec is not None and spec.loader is not None
            loaded = sys.modules[alias] = sys.modules[module] = module_from_spec(spec)
            loaded.__package__, loaded.__spec__ = package, None
            with _refusing_calls() if module == "__main__" else nullcontext():
                spec.loader.exec_module(loaded)
        return super().find_class(module, name)


@contextmanager
def _refusing_calls() -> Iterator[None]:
    """A script without a main guard would repeat its tool calls here, and spawn without end."""

    def refuse(*_: object) -> NoReturn:
        raise _Unguarded('make the script\'s calls under `if __name__ == "__main__":`')

    admit, Tool.admit = Tool.admit, refuse  # type: ignore[method-assign,assignment]
    try:
        yield
    except _Unguarded as error:
        raise DefinitionError(*error.args) from error
    finally:
        Tool.admit = admit  # type: ignore[method-assign]


class _Unguarded(BaseException):
    """Not an `Exception`, which the call would turn into a failure."""


def _importable(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ImportError:
        return False
