"""Streaming one request to a model: its events, its retries, and when to stop reading."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from threading import Lock
from typing import Any, TypeAlias

from handrail._ask.connection import connect
from handrail._ask.model_client import ModelClient, NoReply, Tries, normalize_reply
from handrail._ask.spans import chat_span, detached
from handrail._contract.contract import Contract, checker_of
from handrail._core.faults import Fault
from handrail._core.messages import ONE_REQUEST, Reply, Request
from handrail._json.values import Limits, too_large
from handrail._runtime.offload import offload
from handrail._runtime.waiting import Waiter
from handrail._streaming.events import Event, Invalid, Restart
from handrail._streaming.prose import ProseReader

# Each step of a stream is the events that one piece of the reply caused. Such a generator waits
# only through its `Waiter`, so sync code takes a step with `run_blocking(anext(steps))`.
Steps: TypeAlias = AsyncGenerator[list[Event], None]

# A model whose pieces are always ready never suspends, so other tasks get a turn this often.
_CHARACTERS_PER_TURN = 4096
_MAX_WHITESPACE = 4096
_ENDLESS_WHITESPACE = Fault((), "truncated", "cut off, as only whitespace was coming")


class ReplyStream:
    """Streams requests one after another, and reads each reply against a contract or as prose.

    Attributes:
        outcome: The outcome of the latest request. It is set once `steps` has been read to its end.
        faults: The faults for which the latest reply was abandoned before its end, if any.
        has_events: Whether there have been events since the last `restart`.
    """

    outcome: Reply | NoReply

    def __init__(self, client: ModelClient, contract: Contract[Any] | None, waiter: Waiter) -> None:
        self._reader = contract.reader() if contract else ProseReader()
        self.faults: tuple[Fault, ...] = ()
        self.has_events = False
        self._client, self._contract, self._waiter = client, contract, waiter
        self._max_bytes = (checker_of(contract).limits if contract else Limits()).max_bytes
        self._lock = Lock()  # Another task may take a snapshot while a thread reads a large piece.
        self._pieces: list[str] = []
        self._length = self._trailing_blanks = 0

    async def steps(self, request: Request, *, stop_if_invalid: bool) -> Steps:
        """Send `request`, and yield a list of events for each piece of the reply.

        If a try fails after giving some text, a `Restart` is yielded before the next try.
        """
        client = self._client
        tries = Tries(client, request)
        while await tries.start_next(self._waiter):
            self.faults = ()
            with detached(chat_span(client.models[0], client.name, tries.request)) as describe:
                connection = connect(client.models[0], tries.request, self._waiter)
                try:
                    while isinstance(piece := await connection.read(), str):
                        if self._waiter.may_block:
                            events = self._reader.feed(piece)
                        else:
                            events = await self._feed_without_blocking(piece)
                        events = self._check_piece(piece, events, stop_if_invalid)
                        if self.faults:
                            break
                        if events:
                            self.has_events = True
                            yield events
                except BaseException:
                    # The consumer stopped reading, but the model request was sent and still counts.
                    client.count(ONE_REQUEST)
                    raise
                finally:
                    await connection.close()
                outcome, events = await self._end(piece, events if self.faults else [])
                describe(outcome)
            tries.record(outcome)
            self.has_events |= bool(events)
            yield events
            if self._length and not tries.finished:
                yield [self.restart(())]
        self.outcome = tries.outcome

    def restart(self, faults: tuple[Fault, ...]) -> Restart:
        """Forget the text so far, and return the event that tells the user to do the same."""
        self._reader = self._contract.reader() if self._contract else ProseReader()
        self._pieces, self.has_events = [], False
        self._length = self._trailing_blanks = 0
        return Restart(faults)

    def snapshot(self) -> Any:
        with self._lock:
            return self._reader.snapshot()

    async def _feed_without_blocking(self, piece: str) -> list[Event]:
        if self._length % _CHARACTERS_PER_TURN + len(piece) >= _CHARACTERS_PER_TURN:
            await self._waiter.sleep(0)
        return await offload(self._waiter, piece, self._feed, piece)

    def _feed(self, text: str) -> list[Event]:
        with self._lock:
            return self._reader.feed(text)

    def _check_piece(self, piece: str, events: list[Event], stop_if_invalid: bool) -> list[Event]:
        """Return the events to hand out for `piece`, and set `faults` if reading should stop."""
        self._pieces.append(piece)
        self._length += len(piece)
        visible = len(piece.rstrip())
        self._trailing_blanks = len(piece) - visible + (0 if visible else self._trailing_blanks)
        if self._length > self._max_bytes:
            self.faults = (too_large(self._max_bytes),)
        elif self._trailing_blanks > _MAX_WHITESPACE:
            self.faults = (_ENDLESS_WHITESPACE,)
        elif stop_if_invalid:
            for at in reversed(range(len(events))):
                # A `Restart` voids the events before it.
                if isinstance(event := events[at], Restart):
                    break
                if isinstance(event, Invalid) and event.leading:
                    self.faults = event.faults
                    return events[: at + 1]
        return events

    async def _end(
        self, last: object, events: list[Event]
    ) -> tuple[Reply | Exception, list[Event]]:
        """Return (the reply or the error, the final events) of a try.

        `last` is what the connection's last `read` returned.
        """
        text = "".join(self._pieces)
        if self.faults:
            return Reply(text.rstrip()), events
        if isinstance(last, Reply) and last.finish != "refusal":
            if isinstance(self._reader, ProseReader):
                events = await offload(self._waiter, last.text, self._reader.finish, last.text)
            elif last.text.startswith(text):
                rest = last.text[len(text) :]
                events = await offload(self._waiter, rest, self._feed, rest)
        return Reply(text, finish="length") if last is None else normalize_reply(last), events
