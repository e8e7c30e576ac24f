"""Checking a reply, and writing the message that tells the model what was wrong with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from handrail._ask.item_counts import missing_items
from handrail._contract.contract import Contract, parse_unlogged
from handrail._core.faults import Fault, shorten
from handrail._core.messages import ANSWER_IN_REASONING, Message, Reply
from handrail._core.results import Failure, Result, failed, stamp
from handrail._json.shape import unfinished_shape
from handrail._json.values import DEEPEST
from handrail._runtime.offload import offload
from handrail._runtime.waiting import Waiter

_CUT_OFF = Fault((), "truncated", "cut off before its end; send all of it, leaving nothing out")

_MAX_FAULTS = 10
# The feedback may take this many characters for up to two faults, plus this many for each further
# fault.
_ROOM_FOR_TWO = 300
_ROOM_FOR_EACH_MORE = 150
_HEADING = "Send the JSON again, corrected:"
_REPEATED = (
    "That is the same reply, and it is wrong. Write different JSON:",
    "Still the same. Start afresh from the task, in JSON only:",
)


def check_finish(reply: Reply, started: float) -> Failure | None:
    """Return a failure if `reply` was declined or cut off. Its text and calls are then unusable."""
    if reply.finish == "refusal":
        return failed("refusal", "The model declined to answer.", started, raw=reply.text)
    if reply.finish in ("length", "pause"):
        return invalid_reply([_CUT_OFF], reply.text, started)
    return None


def invalid_reply(faults: Sequence[Fault], text: str, started: float) -> Failure:
    """Return the failure for a reply whose `text` has `faults`."""
    return failed("output_validation", "The reply was refused:", started, faults=faults, raw=text)


async def check_reply(
    reply: Reply, contract: Contract[Any], repair: bool, started: float, waiter: Waiter
) -> Result[Any]:
    """Return the verdict of `contract` on `reply`, without logging it."""
    failure = check_finish(reply, started)
    if failure is not None:
        return failure
    return await offload(waiter, reply.text, parse_unlogged, contract, reply.text, repair)


class Corrections:
    """Writes the messages that ask a model to correct its reply, for one `ask` or `run`.

    `repeats` counts how often the model has sent a refused reply again. Pass it in the next
    `Request`. `messages` is the conversation so far, which may end in replies that were cut off.
    """

    def __init__(self, contract: Contract[Any] | None, messages: Sequence[Message]) -> None:
        self.repeats = 0
        self._seen: set[str] = set()
        self._contract = contract
        self._cut_off: list[str] = []
        since_question = takewhile(lambda m: m.role != "user" or m.generated, reversed(messages))
        self._earlier = [m.content for m in since_question if m.role == "assistant" and not m.calls]

    async def review(
        self, reply: Reply, verdict: Result[Any], started: float, waiter: Waiter
    ) -> Result[Any]:
        """Return the final verdict on a reply, given its contract's.

        An answer is refused if it has fewer items than an earlier reply that was cut off.
        """
        if not verdict.success:
            if _has_fault(verdict, "truncated"):
                self._cut_off.append(reply.text)
            elif _has_fault(verdict, "syntax"):
                self._earlier.append(reply.text)
            return verdict
        if self._contract and (texts := [*self._cut_off, *self._earlier]):
            faults = await offload(waiter, texts, self._missing_items, self._contract, verdict)
            if faults:
                return invalid_reply(faults, reply.text, started)
        if reply.turn == ANSWER_IN_REASONING:
            repairs = (ANSWER_IN_REASONING, *verdict.meta.repairs)
            return stamp(verdict, replace(verdict.meta, repairs=repairs))
        return verdict

    def _missing_items(self, contract: Contract[Any], answer: Result[Any]) -> list[Fault]:
        def was_cut_off(text: str) -> bool:
            verdict = parse_unlogged(contract, text, True)
            # A syntax error may hide that the text was also cut off.
            return _has_fault(verdict, "truncated") or (
                _has_fault(verdict, "syntax") and bool(unfinished_shape(text, DEEPEST))
            )

        earlier = filter(was_cut_off, self._earlier)
        return missing_items(contract, [*self._cut_off, *earlier], answer.to_dict()["data"])

    def message_for(self, text: str, faults: Sequence[Fault]) -> Message:
        """Return the re-ask for a refused reply. A repeated reply gets another heading."""
        heading = _HEADING
        if text.strip() in self._seen:
            heading = _REPEATED[self.repeats % len(_REPEATED)]
            self.repeats += 1
        self._seen.add(text.strip())
        return Message("user", _list_faults(heading, faults), generated=True)


def _has_fault(verdict: Result[Any], kind: str) -> bool:
    return not verdict.success and any(fault.kind == kind for fault in verdict.error.faults)


def _list_faults(heading: str, faults: Sequence[Fault]) -> str:
    lines = [f"\n- {fault}" for fault in faults[:_MAX_FAULTS]]
    room = _ROOM_FOR_TWO + _ROOM_FOR_EACH_MORE * max(0, len(lines) - 2) - len(heading)
    # Allot room to the shortest lines first, so that long lines get what the short ones leave.
    for done, at in enumerate(sorted(range(len(lines)), key=lambda at: len(lines[at]))):
        lines[at] = shorten(lines[at], room // (len(lines) - done))
        room -= len(lines[at])
    more = len(faults) - len(lines)
    return "".join([heading, *lines, f"\n- and {more} more" if more else ""])
