"""Text that may still be arriving.

The reader is made of generators over one `Source`. Each yields `None` when it needs more text and
goes on from the same place after `feed`. Only the unread tail is kept, and no token that is read
again is longer than a fixed bound, so the cost is linear however the text is cut.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]
LOOK_BACK = 64  # This many characters before the position stay available to `before()`.


class Source:
    """The unread part of a text. It is `closed` once no more will come."""

    __slots__ = ("closed", "dropped", "pos", "text")

    def __init__(self, text: str = "", *, closed: bool = False) -> None:
        self.text = text
        self.pos = 0
        self.dropped = 0
        self.closed = closed

    @property
    def offset(self) -> int:
        """The reader's position in the whole text."""
        return self.dropped + self.pos

    @property
    def length(self) -> int:
        """The number of characters that have arrived."""
        return self.dropped + len(self.text)

    def before(self) -> str:
        """Return the text just before the position."""
        return self.text[max(0, self.pos - LOOK_BACK) : self.pos]

    def feed(self, chunk: str) -> None:
        # Text that was read is dropped only now and then, to save time.
        if self.pos > 4 * LOOK_BACK:
            drop, self.pos = self.pos - LOOK_BACK, LOOK_BACK
            self.dropped += drop
            self.text = self.text[drop:] + chunk
        else:
            self.text += chunk

    def wait_for(self, count: int) -> Reading[None]:
        """Wait until `count` characters are unread, or no more will come."""
        while len(self.text) - self.pos < count and not self.closed:
            yield

    def wait_while(self, undecided: re.Pattern[str]) -> Reading[None]:
        """Wait while `undecided` matches all the unread text, and more may come."""
        while not self.closed and undecided.fullmatch(self.text, self.pos):
            yield

    def find(self, pattern: re.Pattern[str], held_back: int) -> Reading[re.Match[str] | None]:
        """Move to the next match and return it, or move to the end and return `None`.

        A match may be at most `held_back` characters long. That many are searched again when more
        text arrives.
        """
        while not (found := pattern.search(self.text, self.pos)):
            if self.closed:
                self.pos = len(self.text)
                return None
            self.pos = max(self.pos, len(self.text) - held_back)
            yield
        self.pos = found.start()
        return found

    def skip_past(self, ending: str) -> Reading[None]:
        """Move past the next `ending`, or to the end of the text if there is none."""
        while (found := self.text.find(ending, self.pos)) < 0:
            if self.closed:
                self.pos = len(self.text)
                return
            self.pos = max(self.pos, len(self.text) - len(ending) + 1)
            yield
        self.pos = found + len(ending)


def finish(reading: Reading[T]) -> T:
    """Return the result of reading a closed source, which never waits."""
    try:
        next(reading)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a closed source has no more text to wait for")
