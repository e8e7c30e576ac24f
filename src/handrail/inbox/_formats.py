"""Checks what a reviewer types for a date, an id or an address.

The journal leaves formats to the tool, which refuses a mistake only after the approval. These
checks are lenient, so that they refuse nothing that a tool would take.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime
from typing import NamedTuple
from uuid import UUID

from handrail.inbox._fields import Shape

_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"


class Format(NamedTuple):
    """A format's text matches `pattern`, and `read` raises no `ValueError` for it."""

    noun: str
    example: str
    pattern: str
    read: Callable[[str], object] = str

    def check(self, text: str) -> None:
        """Raise `ValueError`, with advice, unless `text` has this format."""
        try:
            self.read(text)
        except ValueError:
            pass
        else:
            if re.fullmatch(self.pattern, text):
                return
        raise ValueError(f"write {self.noun}, such as {self.example}")


_FORMATS = {
    "date": Format("a real date", "2031-04-23", _DAY, date.fromisoformat),
    "date-time": Format(
        "a real date and time",
        "2031-04-23T14:30:00Z",
        f"{_DAY}[Tt ][0-9]{{2}}:[0-9]{{2}}.*",
        lambda text: datetime.fromisoformat(text.upper()),
    ),
    "uuid": Format("a UUID", "123e4567-e89b-42d3-a456-426614174000", ".+", UUID),
    "email": Format("a mail address", "ann@example.com", ".+@.+"),
    "uri": Format("a whole URL", "https://example.com/", "[A-Za-z][A-Za-z0-9+.-]*:.+"),
}


def format_of(shape: Shape) -> Format | None:
    """Return the format that a text must have. A union of several kinds of text has none."""
    formats = {node.get("format") for node in shape.nodes if node.get("type") == "string"}
    return _FORMATS.get(shape.first("format")) if len(formats) <= 1 else None
