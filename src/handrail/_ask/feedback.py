"""Judging a reply, and what the model is told when it is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from handrail._contract.contract import Contract, parse_unlogged
from handrail._core.faults import Fault, shorten
from handrail._core.messages import Message, Reply
from handrail._core.results import Failure, Result, failed

CUT_OFF = Fault((), "truncated", "cut off before its end; send a shorter answer")

_MOST_FAULTS = 10
_ROOM_FOR_TWO = 300
_ROOM_FOR_EACH_MORE = 150
_HEADING = "Send the JSON again, corrected:"
_REPEATED = (
    "That is the same reply, and it is wrong. Write different JSON:",
    "Still the same. Start afresh from the task, in JSON only:",
)


def stopped(reply: Reply, started: float) -> Failure | None:
    """The failure for a reply that did not end well. Neither its text nor its calls may be used."""
    if reply.finish == "refusal":
        return failed("refusal", "The model declined to answer.", started, raw=reply.text)
    if reply.finish == "length":
        return refused([CUT_OFF], reply.text, started)
    return None


def refused(faults: Sequence[Fault], text: str, started: float) -> Failure:
    return failed("output_validation", "The reply was refused:", started, faults=faults, raw=text)


def judge(reply: Reply, contract: Contract[Any], repair: bool, started: float) -> Result[Any]:
    failure = stopped(reply, started)
    return parse_unlogged(contract, reply.text, repair) if failure is None else failure


class Corrections:
    """Writes the feedback of one conversation. Its `repeats` belongs in the next `Request`."""

    def __init__(self) -> None:
        self.repeats = 0
        self._seen: set[str] = set()

    def after(self, text: str, faults: Sequence[Fault]) -> Message:
        heading = _HEADING
        if text.strip() in self._seen:
            heading = _REPEATED[self.repeats % len(_REPEATED)]
            self.repeats += 1
        self._seen.add(text.strip())
        return Message("user", _listed(heading, faults))


def _listed(heading: str, faults: Sequence[Fault]) -> str:
    lines = [f"\n- {fault}" for fault in faults[:_MOST_FAULTS]]
    room = _ROOM_FOR_TWO + _ROOM_FOR_EACH_MORE * max(0, len(lines) - 2) - len(heading)
    # Shortest first, so that a long line gets the room that the short ones leave.
    for done, at in enumerate(sorted(range(len(lines)), key=lambda at: len(lines[at]))):
        lines[at] = shorten(lines[at], room // (len(lines) - done))
        room -= len(lines[at])
    more = len(faults) - len(lines)
    return "".join([heading, *lines, f"\n- and {more} more" if more else ""])
