"""Paces a job's model requests. A job has one `Pace`, however many workers it has."""

from __future__ import annotations

import threading
from time import monotonic
from typing import NoReturn

_FIRST_GAP = 0.05
_LONGEST_GAP = 30.0
_RECOVERY = 0.98
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 600.0


class Halted(BaseException):
    """The job is stopping. Like a cancellation, this must not become the row's failure."""


class Pace:
    """Spaces requests evenly, at least `gap` seconds apart.

    A 429 pauses all requests, for twice as long each time until one gets through. It also halves
    the rate, and each later reply raises the rate a little.
    """

    def __init__(self, gap: float) -> None:
        self.halted = threading.Event()
        self.error: Exception | None = None
        self._min_gap = self._gap = gap
        self._next_at = self._slowed_at = 0.0
        self._refusals = 0
        self._state_lock = threading.Lock()
        self._turn_lock = threading.Lock()  # One thread watches the clock, and the rest queue.

    def wait(self) -> float:
        """Wait until a request may start, and return that time. Raise `Halted` if the job stops."""
        with self._turn_lock:
            while not self.halted.is_set():
                with self._state_lock:
                    now = monotonic()
                    if now >= self._next_at:
                        self._next_at = now + self._gap
                        return now
                    delay = self._next_at - now
                self.halted.wait(delay)
        raise Halted

    def halt(self, error: Exception) -> NoReturn:
        """Stop further requests, and raise `Halted`. The job ends with the first `error` given."""
        self.error = self.error or error
        self.halted.set()
        raise Halted

    def slow_down(self, sent: float, retry_after: float | None) -> None:
        """Pause, and lower the rate, after a 429 to the request that started at `sent`."""
        with self._state_lock:
            now, pause = monotonic(), retry_after or 0.0
            if sent > self._slowed_at:  # Requests that were refused together count once.
                if not self._refusals:
                    slower = min(max(2 * self._gap, _FIRST_GAP), _LONGEST_GAP)
                    self._gap = max(self._gap, slower)
                pause = max(pause, min(_FIRST_PAUSE * 2**self._refusals, _LONGEST_GAP))
                self._refusals, self._slowed_at = min(self._refusals + 1, 10), now
            self._next_at = max(self._next_at, now + min(pause, _LONGEST_PAUSE))

    def speed_up(self, sent: float) -> None:
        """Raise the rate a little, after a reply to the request that started at `sent`."""
        with self._state_lock:
            if sent > self._slowed_at:
                self._gap, self._refusals = max(self._min_gap, self._gap * _RECOVERY), 0
