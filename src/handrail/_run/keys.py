"""The journal key of each call, derived so that every resumption of a run agrees on it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256

from handrail._core.messages import Call, Message
from handrail._run.transcript import Transcript


class Keys:
    """A model that is asked twice picks other call ids, and may take other steps.

    So a call with an effect is known by how many calls of its tool have succeeded before it. The
    second payment of a run has one key however it is reached: the journal replays it if the
    arguments are the same, and refuses it if not. A call that failed keeps its number, so that
    the model cannot try again what may have happened.
    """

    def __init__(self, transcript: Transcript) -> None:
        self._id = transcript.id
        self._successes: Counter[str] = Counter()
        for call, answer in _answered(transcript):
            self.note(call, answer)

    def note(self, call: Call, answer: Message) -> None:
        self._successes[call.name] += not answer.is_error

    def of_effect(self, call: Call) -> str:
        return f"{self._id}/{self._successes[call.name]}"

    def of_idempotent(self, call: Call, turn: int, place: int) -> str:
        """Such a call may safely differ between resumptions, so its arguments are in its key."""
        digest = sha256(json.dumps(call.arguments, default=repr).encode()).hexdigest()[:16]
        return f"{self._id}/{turn}.{place}.{digest}"


def _answered(transcript: Transcript) -> Iterator[tuple[Call, Message]]:
    calls = (call for message in transcript.messages for call in message.calls)
    answers = [*(m for m in transcript.messages if m.role == "tool"), *transcript.answers]
    return ((call, answer) for call, answer in zip(calls, answers, strict=False) if answer)
