"""What a reader reports while a reply arrives. Kinds of event may grow.

Events are provisional: only the final result has met the whole contract.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from handrail._core.faults import Fault, Path


@dataclass(frozen=True, slots=True)
class Delta:
    """More of the string at `path`. A string's deltas add up to its value."""

    path: Path
    text: str


@dataclass(frozen=True, slots=True)
class Value:
    """The value at `path` is finished. It is plain JSON."""

    path: Path
    value: Any


@dataclass(frozen=True, slots=True)
class Item:
    """An item of a list contract is finished. It is typed, and has met the item's contract."""

    index: int
    value: Any


@dataclass(frozen=True, slots=True)
class Invalid:
    """The open document is certain to fail.

    It is `leading` if it opens the reply or a fence. One in mid-prose may be only an example.
    """

    faults: tuple[Fault, ...]
    leading: bool = field(default=True, compare=False)


@dataclass(frozen=True, slots=True)
class Restart:
    """All earlier events are void: they were a draft, or a document that failed with `faults`."""

    faults: tuple[Fault, ...] = ()


Event = Delta | Value | Item | Invalid | Restart
