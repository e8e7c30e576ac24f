"""The conversation of `stream`, without I/O: when to read on, to hang up and to start again."""

from __future__ import annotations

from collections.abc import Generator
from contextvars import copy_context
from enum import Enum, auto
from typing import Any, TypeAlias

from handrail._ask.exchange import Conversation
from handrail._ask.feedback import refused
from handrail._ask.model_client import Answer
from handrail._contract.contract import checker_of
from handrail._core.faults import Fault
from handrail._core.messages import Model, Reply, Request
from handrail._core.results import Result
from handrail._json.values import too_large
from handrail._streaming.events import Event, Invalid, Restart

MOST_WHITESPACE = 4096
_ENDLESS_WHITESPACE = Fault((), "truncated", "cut off, as only whitespace was coming")


class Act(Enum):
    READ = auto()  # Is sent the next piece, the exception raised, or `None` at the end.
    HANG_UP = auto()


# Besides those: an event for the user, seconds to wait, or a model and a request to open.
Step: TypeAlias = Act | Event | float | tuple[Model, Request]


class Listening:
    """Perform `steps` until they end. `result` is then set, even if they were closed early."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._reader = conversation.contract.reader()
        self._heard = False  # Whether anything has come since the last `Restart`.
        self._faults: tuple[Fault, ...] = ()  # Why the latest try was hung up on.
        self.result: Result[Any] | None = None
        self.steps = self._steps()

    def snapshot(self) -> Any:
        return self._reader.snapshot()

    def abandon(self) -> None:
        self.steps.close()
        if self.result is None:
            self.result = self._conversation.abandon()

    def _steps(self) -> Generator[Step, Any, None]:
        conversation = self._conversation
        while True:
            answer = yield from self._put(conversation.request())
            verdict = None
            if self._faults and isinstance(answer, Reply):
                verdict = refused(self._faults, answer.text, conversation.started)
            result, final = conversation.hear(answer, verdict)
            if final:
                self.result = result
                return
            yield self._restart(result.error.faults if result.error else ())

    def _restart(self, faults: tuple[Fault, ...]) -> Restart:
        self._reader, self._heard = self._conversation.contract.reader(), False
        return Restart(faults)

    def _put(self, request: Request) -> Generator[Step, Any, Answer]:
        tries = self._conversation.gateway.tries(request)
        apart = copy_context()  # A try's span must not be current in the user's code.
        outcome = None
        try:
            while True:
                try:
                    step = apart.run(tries.send, outcome)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
                if self._heard:
                    yield self._restart(())
                yield step
                if isinstance(step, tuple):
                    outcome = yield from self._listen()
        finally:
            apart.run(tries.close)

    def _listen(self) -> Generator[Step, Any, object]:
        """Follow one try, and return its reply or its exception."""
        pieces: list[str] = []
        self._faults = ()
        max_bytes = checker_of(self._conversation.contract).limits.max_bytes
        length = blank = 0
        while isinstance(piece := (yield Act.READ), str):
            pieces.append(piece)
            self._heard |= bool(piece)
            length += len(piece)
            said = len(piece.rstrip())
            blank = len(piece) - said + (0 if said else blank)
            events = self._reader.feed(piece)
            if length > max_bytes:
                self._faults = (too_large(max_bytes),)
            elif blank > MOST_WHITESPACE:
                self._faults = (_ENDLESS_WHITESPACE,)
            elif not self._conversation.on_last_attempt:
                events = self._until_invalid(events)
            if self._faults:
                yield Act.HANG_UP
                yield from events
                return Reply("".join(pieces).rstrip())
            yield from events
        yield Act.HANG_UP
        text = "".join(pieces)
        if isinstance(piece, Reply) and piece.finish != "refusal" and piece.text.startswith(text):
            yield from self._reader.feed(piece.text[len(text) :])
        return Reply(text, finish="length") if piece is None else piece

    def _until_invalid(self, events: list[Event]) -> list[Event]:
        """The events up to a reason to hang up, if one of them is that and none voids it."""
        for at in reversed(range(len(events))):
            event = events[at]
            if isinstance(event, Restart):
                break
            if isinstance(event, Invalid) and event.leading:
                self._faults = event.faults
                return events[: at + 1]
        return events
