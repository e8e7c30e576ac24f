"""The events that a reader emits while a reply arrives. Later releases may add kinds.

Events are provisional: only the final result has met the whole contract.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from handrail._core.faults import Fault, Path


@dataclass(frozen=True, slots=True)
class Delta:
    """More of a string has arrived. The deltas of one string add up to its value.

    Attributes:
        path: The keys and indexes that lead to the string. It is `()` for the whole answer.
        text: The new characters, with their escapes decoded.
    """

    path: Path
    text: str


@dataclass(frozen=True, slots=True)
class Value:
    """A value is finished. It is sent for each member and item, and last for the whole document.

    Attributes:
        path: The keys and indexes that lead to the value. It is `()` for the whole document.
        value: The value as plain JSON. Your own validators have not seen it.
    """

    path: Path
    value: Any


@dataclass(frozen=True, slots=True)
class Item:
    """An item of a list contract is finished, and has met the contract of an item.

    Attributes:
        index: The position of the item in the list, from 0.
        value: The item in its Python type, such as an instance of your model.
    """

    index: int
    value: Any


@dataclass(frozen=True, slots=True)
class Invalid:
    """The document that is being read is certain to fail, whatever follows.

    Attributes:
        faults: What is wrong with it so far.
        leading: Whether the document opens the reply or a code fence. One in the middle of prose
            may be only an example, with the answer still to come.
    """

    faults: tuple[Fault, ...]
    leading: bool = field(default=True, compare=False)


@dataclass(frozen=True, slots=True)
class Restart:
    """All earlier events are void, so discard what you built from them.

    Attributes:
        faults: Why the earlier document failed. It is empty if that document was only a draft.
    """

    faults: tuple[Fault, ...] = ()


Event: TypeAlias = Delta | Value | Item | Invalid | Restart
"""Any event of a streamed reply. Later releases may add kinds of event."""
