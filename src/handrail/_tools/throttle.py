"""Limits how many calls of one tool run at once and in one period, within one process."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from threading import RLock
from time import monotonic

from handrail._core.outcomes import CallStopped
from handrail._runtime.forking import reset_after_fork


@dataclass(frozen=True, slots=True, eq=False)
class Ticket:
    """One call's slot, and the time at which it was taken."""

    taken: float


class Throttle:
    def __init__(self, max_concurrency: int | None, rate: tuple[int, float] | None) -> None:
        self._max_concurrency = max_concurrency
        self._rate = rate
        self._recent: deque[Ticket] = deque()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._running: set[Ticket] = set()
        self.jobs: dict[Ticket, str] = {}  # The slots that deferred calls keep, with their ids.
        # The lock is reentrant, because the garbage collector may close an abandoned coroutine,
        # which calls `leave`, on a thread that already holds the lock.
        self._lock = RLock()

    def enter(self) -> Ticket:
        """Take a slot, or raise `CallStopped` at once. Calls never queue."""
        with self._lock:
            ticket = Ticket(now := monotonic())
            if len(self._running) == self._max_concurrency:
                raise _over_limit(f"it allows {len(self._running)} at a time. Try again shortly.")
            if self._rate:
                calls, seconds = self._rate
                while self._recent and self._recent[0].taken <= now - seconds:
                    self._recent.popleft()
                if len(self._recent) >= calls:
                    wait = self._recent[0].taken + seconds - now
                    raise _over_limit(
                        f"it allows {calls} in {seconds:g} s. Try again in {wait:.1f} s."
                    )
                self._recent.append(ticket)
            self._running.add(ticket)
            return ticket

    def leave(self, ticket: Ticket, *, attempted: bool) -> None:
        """Give a slot back. A call that was never `attempted` does not count towards the rate."""
        with self._lock:
            self._running.discard(ticket)
            self.jobs.pop(ticket, None)
            if not attempted and ticket in self._recent:
                self._recent.remove(ticket)


def _over_limit(reason: str) -> CallStopped:
    return CallStopped("limit_exceeded", f"did not run, because {reason}", retryable=True)
