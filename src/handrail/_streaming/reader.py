"""Reads a reply chunk by chunk."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from math import inf
from typing import Any

from handrail._core.faults import Fault
from handrail._json.fences import BLANK, opens_answer
from handrail._json.markup import ReasoningEnd, TextCall
from handrail._json.parser import ParseError, Parser
from handrail._json.scanner import Finding, Scanner, Stop
from handrail._json.source import LOOK_BACK, Reading, Source
from handrail._json.values import NOT_UNICODE, Limits, too_large
from handrail._streaming.early_check import EarlyCheck
from handrail._streaming.event_builder import EventBuilder, ItemCheck
from handrail._streaming.events import Event, Invalid, Restart

_QUOTE = re.compile("[\"'“”‘]")


class EventReader:
    """Turns the chunks of one reply into events. Each `feed` costs time in proportion to its chunk.

    The public `Reader`, beside `Contract`, wraps this class and adds the final result.
    """

    def __init__(
        self,
        early_check: EarlyCheck,
        items: ItemCheck | None,
        limits: Limits,
        wrapper_keys: frozenset[str],
        asks_for_calls: bool,
    ) -> None:
        self._early_check, self._items, self._limits = early_check, items, limits
        self._wrapper_keys, self._asks_for_calls = wrapper_keys, asks_for_calls
        self._in_call = False  # After a tool call written as text, nothing is the answer.
        self._chunks: list[str] = []
        self._room = limits.max_bytes
        self._source = Source()
        self._awaits_quote, self._first_quote = self._may_open_with(""), inf
        self._findings: Iterator[Finding | None] | None = chain.from_iterable(self._stages())
        self._builder: EventBuilder | None = None
        self._events: list[Event] = []

    def feed(self, chunk: str) -> list[Event]:
        """Read the next piece of the reply, and return the events that it caused."""
        if self._room < 0:
            return []
        self._chunks.append(chunk)
        try:
            self._room -= len(chunk if chunk.isascii() else chunk.encode())
        except UnicodeEncodeError:
            self._room -= len(chunk)
            self._stop(Fault((), "syntax", NOT_UNICODE))
        if self._room < 0:
            self._stop(too_large(self._limits.max_bytes))
        if self._findings:
            if self._awaits_quote and (quote := _QUOTE.search(chunk)):
                self._awaits_quote, self._first_quote = False, self._source.length + quote.start()
            self._source.feed(chunk)
            while self._findings and (finding := next(self._findings, None)):
                self._handle(finding)
        if not self._events:
            return []
        events = self._events.copy()
        self._events.clear()
        return events

    def snapshot(self) -> Any:
        """Return the document so far as plain JSON, or `None` if it has not begun."""
        return self._builder.snapshot() if self._builder else None

    def text(self) -> str:
        """Return all that was fed, up to the chunk that passed the size limit."""
        return "".join(self._chunks)

    def _stages(self) -> Iterator[Iterator[Finding | None]]:
        """Yield the two stages of reading: a reply that is one string, and then the scanner.

        The caller chains them, because `yield from` would add a generator for each chunk to pass
        through.
        """
        yield self._read_string_answer()
        if self._findings:
            yield Scanner(
                self._source, self._limits.max_depth, self._listen, allow_doubled=True
            ).scan()

    def _read_string_answer(self) -> Reading[None]:
        """Read a reply that opens with a quote as a string, until more text shows it is prose."""
        source, max_depth = self._source, self._limits.max_depth
        if (yield from self._peek()) == '"' and self._may_open_with(""):
            try:
                yield from Parser(source, max_depth, listener=self._new_builder(True)).read()
            except ParseError:
                self._findings = None
                return
            yield from self._peek()
            # More text follows the string, so the string was prose. Scan again from the start,
            # because a document may have begun between the quotes.
            self._begin(None)
            self._source = Source(self.text())

    def _peek(self) -> Reading[str]:
        """Wait for the next character that is not blank, and return it."""
        source = self._source
        while not (rest := source.text[source.pos :].lstrip(BLANK)):
            source.pos = len(source.text)
            yield
        return rest[0]

    def _may_open_with(self, empty: Any) -> bool:
        return any(not form.check_start(empty) for form in self._early_check.root)

    def _listen(self, offset: int, may_be_in_call: bool) -> EventBuilder | None:
        earlier = self._builder
        if self._in_call or (may_be_in_call and not self._asks_for_calls):
            return None
        if earlier and earlier.closed and not earlier.faults:
            # The earlier document is the answer, unless the whole reply turns out to be ambiguous.
            return None
        source = self._source
        leading = opens_answer(source.before(), from_start=offset <= LOOK_BACK)
        if leading or self._may_open_with({} if source.text[source.pos] in "{｛" else []):
            return self._new_builder(leading)
        return None

    def _new_builder(self, leading: bool) -> EventBuilder:
        return EventBuilder(
            self._early_check.root,
            self._items,
            leading,
            self._begin,
            self._is_certain(),
            self._wrapper_keys,
        )

    def _is_certain(self) -> bool:
        """Return whether the text being read cannot be inside an answer that is a string.

        That is so if the contract takes no string, or if no quote has come yet.
        """
        return self._source.offset <= self._first_quote

    def _begin(self, builder: EventBuilder | None) -> list[Event]:
        """Make `builder` the current one, void the earlier events, and return the event list."""
        if self._builder:
            self._events.append(Restart(self._builder.faults))
        self._builder = builder
        return self._events

    def _handle(self, finding: Finding) -> None:
        match finding:
            case TextCall() if self._asks_for_calls:
                pass
            case ReasoningEnd(lone=True) | TextCall():
                self._in_call = isinstance(finding, TextCall)
                self._begin(None)
            case Stop(fault) if self._is_certain() or (self._builder and self._builder.is_certain):
                self._stop(fault)
            case Stop():
                self._findings = None

    def _stop(self, fault: Fault) -> None:
        if self._findings:
            self._findings = None
            self._events.append(Invalid((fault,)))
