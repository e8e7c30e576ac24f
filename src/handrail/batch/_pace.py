"""When the next request may start. The driver has the only `Pace`, however many workers."""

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
    the rate, which each reply then raises a little.
    """

    def __init__(self, gap: float) -> None:
        self.halted = threading.Event()
        self.error: Exception | None = None
        self._least_gap = self._gap = gap
        self._next = self._slowed = 0.0
        self._strikes = 0
        self._state = threading.Lock()
        self._turn = threading.Lock()  # One thread watches the clock, and the rest queue.

    def wait(self) -> float:
        """Wait for a turn, and give the time at which it came."""
        with self._turn:
            while not self.halted.is_set():
                with self._state:
                    now = monotonic()
                    if now >= self._next:
                        self._next = now + self._gap
                        return now
                    delay = self._next - now
                self.halted.wait(delay)
        raise Halted

    def halt(self, error: Exception) -> NoReturn:
        """Let no more requests start. The first such `error` is the one that the job ends with."""
        self.error = self.error or error
        self.halted.set()
        raise Halted

    def slow_down(self, sent: float, retry_after: float | None) -> None:
        with self._state:
            now, pause = monotonic(), retry_after or 0.0
            if sent > self._slowed:  # Requests that were refused together count as one refusal.
                if not self._strikes:
                    slower = min(max(2 * self._gap, _FIRST_GAP), _LONGEST_GAP)
                    self._gap = max(self._gap, slower)
                pause = max(pause, min(_FIRST_PAUSE * 2**self._strikes, _LONGEST_GAP))
                self._strikes, self._slowed = min(self._strikes + 1, 10), now
            self._next = max(self._next, now + min(pause, _LONGEST_PAUSE))

    def speed_up(self, sent: float) -> None:
        with self._state:
            if sent > self._slowed:
                self._gap, self._strikes = max(self._least_gap, self._gap * _RECOVERY), 0
