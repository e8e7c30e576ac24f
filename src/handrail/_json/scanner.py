"""Finds the objects and arrays in a reply, passing over prose and reasoning blocks.

An opening bracket is handed to the parser, and one of three things follows:

- It reads a whole document.
- It breaks after showing that it was meant as JSON. The document then runs until its brackets
  balance, and nothing inside it is looked at.
- It breaks at once, as `[a link]` and `{x}` do. That is a stray bracket in prose; the search goes
  on inside it, and the place where it closes is reported.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from handrail._core.faults import Fault
from handrail._json.parser import CUT_OFF, INVISIBLE, Broken, Listener, Parser
from handrail._json.source import Reading, Source
from handrail._json.values import too_deep

OPENERS = "{[｛［"
_REASONING = "think|thinking|thought|reasoning"
_LANDMARK = re.compile(r"""["'`](?=[{\[]|\Z)|[][{}｛｝［］<]""")
_TAG_START = re.compile("<")
_TAG = re.compile(rf"<(/?)({_REASONING})>", re.IGNORECASE)
_MAY_BECOME_A_TAG = re.compile(r"</?\w{0,9}")
_QUOTED_BRACKET = re.compile(r"""(["'`])[{\[]\1[\s,.;:)]""")
_ENCODED = re.compile(r'"[{\[]{1,8} {0,4}\\["n]')
_MAY_BECOME_EITHER = re.compile(r"""(["'`])[{\[]\1?|"[{\[]{1,8} {0,4}\\?""")
_BRACKET_OR_TAG = re.compile(r"[][{}｛｝［］<]")


@dataclass(slots=True)
class Document:
    """A value found between two offsets. With a `fault` it is broken, and `value` is its start."""

    value: Any
    start: int
    end: int
    repairs: tuple[str, ...] = ()
    delicate: bool = False
    fault: Fault | None = None
    committed: bool = True
    in_stray: bool = False


@dataclass(slots=True)
class Stray:
    """Prose between brackets. `start` is `None` if none opened, and `end` if none closed."""

    start: int | None
    end: int | None


@dataclass(slots=True)
class Reasoned:
    """A reasoning block ended. If `lone`, it had no opening tag, so all before it was a draft."""

    end: int
    lone: bool


@dataclass(slots=True)
class Stop:
    """The reply is refused, whatever else it holds."""

    fault: Fault


Finding = Document | Stray | Reasoned | Stop
Scanning = Generator[Finding | None, None, None]


class Scanner:
    """`listen` is given the offset of each opening bracket, and may return a listener for it."""

    def __init__(
        self, source: Source, max_depth: int, listen: Callable[[int], Listener | None] | None = None
    ) -> None:
        self.source = source
        self.max_depth = max_depth
        self._listen = listen
        self._strays: list[int] = []

    def scan(self) -> Scanning:
        """Yield each finding, and `None` when more text is needed. Nothing follows a `Stop`."""
        source = self.source
        try:
            while landmark := (yield from self._find(_LANDMARK)):
                if landmark in OPENERS:
                    yield from self._document()
                elif landmark == "<":
                    yield from self._tag()
                elif landmark in "\"'`":
                    yield from self._quote()
                else:
                    source.pos += 1
                    yield Stray(self._strays.pop() if self._strays else None, source.offset)
        except Broken as broken:
            yield Stop(broken.fault)
        else:
            if self._strays:
                yield Stray(self._strays[0], None)

    def _find(self, pattern: re.Pattern[str]) -> Reading[str]:
        source = self.source
        while not (found := pattern.search(source.text, source.pos)):
            source.pos = len(source.text)
            if source.closed:
                return ""
            yield
        source.pos = found.start()
        return found[0]

    def _quote(self) -> Scanning:
        source = self.source
        yield from source.wait_for(2)
        if source.text.startswith(("{", "["), source.pos + 1):
            yield from source.wait_while(_MAY_BECOME_EITHER)
            if _ENCODED.match(source.text, source.pos):
                yield from self._document()
                return
            if _QUOTED_BRACKET.match(source.text, source.pos):
                source.pos += 2
        source.pos += 1

    def _read_tag(self) -> Reading[re.Match[str] | None]:
        source = self.source
        yield from source.wait_while(_MAY_BECOME_A_TAG)
        tag = _TAG.match(source.text, source.pos)
        source.pos = tag.end() if tag else source.pos + 1
        return tag

    def _tag(self) -> Scanning:
        tag = yield from self._read_tag()
        if tag and tag[1]:
            yield self._end_draft()
        elif tag:
            yield from self._skip_reasoning(tag[2].lower())
            yield Reasoned(self.source.offset, lone=False)

    def _skip_reasoning(self, name: str) -> Reading[None]:
        while (yield from self._find(_TAG_START)):
            tag = yield from self._read_tag()
            if tag and tag[1] and tag[2].lower() == name:
                return
        raise Broken(Fault((), "truncated", "cut off while reasoning, before any answer"))

    def _end_draft(self) -> Reasoned:
        self._strays.clear()
        return Reasoned(self.source.offset, lone=True)

    def _document(self) -> Scanning:
        source, start = self.source, self.source.offset
        bracketed = source.text[source.pos] in OPENERS
        listener = self._listen(start) if self._listen and bracketed else None
        parser = Parser(source, self.max_depth, listener=listener)
        try:
            value = yield from parser.read()
            fault, depth = parser.fault, 0
        except Broken as broken:
            fault, depth = broken.fault, len(parser.stack)
            if fault.kind != "syntax":
                raise
            value = parser.stack[0]
            if listener and parser.committed:
                listener.faulted(fault)

        found = Document(value, start, source.offset, tuple(parser.repairs), parser.delicate, fault)
        found.in_stray = bool(self._strays)
        if depth and not parser.committed:
            found.committed = False
            self._strays += [start] * depth
            if len(self._strays) > self.max_depth:
                raise Broken(too_deep(self.max_depth))
        elif depth:
            if not (yield from self._skip_broken(depth, fault)):
                yield self._end_draft()
                return
            found.end = source.offset
        yield found

    def _skip_broken(self, depth: int, fault: Fault | None) -> Reading[bool]:
        """Move past the rest of a broken document. False if it turns out to be a draft."""
        source = self.source
        last_closer = 0
        while depth:
            landmark = yield from self._find(_BRACKET_OR_TAG)
            if not landmark:
                # A bracket in a string can unbalance a document that was in fact finished.
                finished = (
                    fault and last_closer and source.offset - last_closer <= len("\r\n```\r\n")
                )
                raise Broken(fault if finished and fault else Fault((), "truncated", CUT_OFF))
            if landmark == "<":
                tag = yield from self._read_tag()
                if tag and tag[1]:
                    return False
                continue
            source.pos += 1
            if landmark in OPENERS:
                depth += 1
                if depth > self.max_depth:
                    raise Broken(too_deep(self.max_depth))
            else:
                depth, last_closer = depth - 1, source.offset
        return True


def findings(text: str, max_depth: int) -> Iterator[Finding]:
    """Everything in a text that has arrived whole."""
    return filter(None, Scanner(Source(text, closed=True), max_depth).scan())


def read_whole(text: str, max_depth: int, *, lenient: bool = True) -> Document:
    """A text taken as one value and nothing else. What is wrong with it is in `fault`."""
    source = Source(text, closed=True)
    parser = Parser(source, max_depth, lenient=lenient)
    try:
        next(parser.read())
    except Broken as broken:
        return Document(None, 0, source.pos, fault=broken.fault)
    except StopIteration as done:
        value = done.value
    fault = parser.fault
    if text[source.pos :].strip(" \t\r\n" + INVISIBLE * lenient):
        fault = Fault((), "syntax", f"text follows the JSON at character {source.pos + 1}")
    return Document(value, 0, source.pos, tuple(parser.repairs), parser.delicate, fault)
