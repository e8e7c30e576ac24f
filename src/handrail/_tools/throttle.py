"""How many calls of one tool may run at once, and in one period. Counted within one process."""

from __future__ import annotations

from collections import deque
from threading import RLock
from time import monotonic

from handrail._tools.outcomes import Stopped


class Throttle:
    def __init__(self, max_concurrency: int | None, rate: tuple[int, float] | None) -> None:
        self._max_concurrency = max_concurrency
        self._rate = rate
        self._running = 0
        self._starts: deque[float] = deque()
        self._lock = RLock()  # A dropped coroutine leaves from the garbage collector.

    def enter(self) -> float:
        """Take a place, or refuse at once. The answer is the ticket for `leave`."""
        with self._lock:
            now = monotonic()
            if self._running == self._max_concurrency:
                raise _over(f"it allows {self._running} at a time. Try again shortly.")
            if self._rate:
                calls, seconds = self._rate
                while self._starts and self._starts[0] <= now - seconds:
                    self._starts.popleft()
                if len(self._starts) >= calls:
                    wait = self._starts[0] + seconds - now
                    raise _over(f"it allows {calls} in {seconds:g} s. Try again in {wait:.1f} s.")
                self._starts.append(now)
            self._running += 1
            return now

    def leave(self, ticket: float, attempted: bool) -> None:
        with self._lock:
            self._running -= 1
            if not attempted and ticket in self._starts:
                self._starts.remove(ticket)


def _over(reason: str) -> Stopped:
    return Stopped("limit_exceeded", f"did not run, because {reason}", retryable=True)
