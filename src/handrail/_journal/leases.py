"""Renews the leases of the calls that this process is running, so that others know it is alive."""

from __future__ import annotations

import os
from contextlib import suppress
from threading import Lock, Thread
from time import sleep

from handrail._core.results import new_id
from handrail._journal import clock
from handrail._journal.database import Database, JournalError, Transaction, marks_for
from handrail._runtime.forking import reset_after_fork

_CHUNK = 5_000

# Names this process in the calls that it runs. They do not lock their tools for its other calls.
process = new_id()


# The calls that this process has given up, but whose records still say `running`. Each id maps to
# the call's scope and tool.
abandoned: dict[str, tuple[str | None, str]] = {}


def name_for(tool: str, scope: str | None = None) -> str:
    """Return the process whose running calls of a tool do not lock it, in one scope or in any."""
    for other_scope, other_tool in abandoned.copy().values():
        if other_tool == tool and scope in (None, other_scope):
            return "nobody"
    return process


def disown_running_calls() -> None:
    """Treat the calls that this process has begun as another's, so that they lock their tools."""
    global process
    process = new_id()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=disown_running_calls)


class Leases:
    """One thread that renews all leases in one write. It lives only while there are any."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database, self.seconds = database, seconds
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._held: dict[str, str] = {}  # Maps the id of each live attempt to that of its call.
        self._lock = Lock()
        self._is_renewing = False

    def hold(self, attempt: str, call: str) -> None:
        with self._lock:
            self._held[attempt] = call
            if not self._is_renewing:
                # With no thread to spare, the lease lapses, and the call settles itself late.
                with suppress(RuntimeError):
                    Thread(target=self._keep_renewing, name="handrail-leases", daemon=True).start()
                    self._is_renewing = True

    def release(self, attempt: str) -> None:
        self._held.pop(attempt, None)

    def has_other(self, attempt: str, call: str) -> bool:
        """Return whether another attempt of the same call is alive in this process."""
        return any(id == call and other != attempt for other, id in self._held.copy().items())

    def _keep_renewing(self) -> None:
        while True:
            sleep(self.seconds / 4)
            with self._lock:
                self._is_renewing = bool(self._held)
                if not self._is_renewing:
                    return
            with suppress(JournalError):  # The next round tries again.
                self._database.transact(self._renew, durable=False)

    def _renew(self, transaction: Transaction) -> None:
        ids = sorted(set(self._held.copy().values()))
        for at in range(0, len(ids), _CHUNK):
            chunk = ids[at : at + _CHUNK]
            transaction.send(
                f"""UPDATE handrail_calls SET lease = ?
                WHERE id IN ({marks_for(chunk)}) AND executed = 'unknown' AND state != 'failed'""",
                *(clock.now() + self.seconds, *chunk),
            )
