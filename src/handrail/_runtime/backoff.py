"""How long to pause before trying something again."""

from __future__ import annotations

from dataclasses import dataclass

_MAX_DOUBLINGS = 32  # This cap keeps `2.0 ** retries` from overflowing.


@dataclass(frozen=True, slots=True)
class Backoff:
    """Pauses that start at `first` seconds and double up to `longest`.

    Each pause is shortened at random by up to the share `jitter`, so that clients which failed
    together do not retry together.
    """

    first: float
    longest: float
    jitter: float

    def pause(self, retries: int) -> float:
        """Return the seconds to wait when `retries` retries have been made already."""
        # The functions of `random` would advance the global generator, which the program may have
        # seeded.
        from random import SystemRandom

        full = min(self.longest, self.first * 2.0 ** min(retries, _MAX_DOUBLINGS))
        return SystemRandom().uniform(full * (1 - self.jitter), full)
