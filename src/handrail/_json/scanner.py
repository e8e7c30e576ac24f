"""Finds the objects and arrays in a reply, and passes over prose and reasoning blocks.

Each opening bracket is handed to the parser, with one of three outcomes:

- The parser reads a whole document.
- It fails after it has seen enough to know that this was meant as JSON. The broken document then
  runs until its brackets balance, and nothing inside it is a candidate.
- It fails at once, as on `[a link]` or `{x}`. That is a stray bracket in prose. The search goes on
  inside it, and the place where it closes is reported.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from handrail._core.faults import Fault
from handrail._json.parser import CUT_OFF, INVISIBLE, Listener, ParseError, Parser
from handrail._json.source import Reading, Source
from handrail._json.values import too_deep

OPENERS = "{[｛［"
MORE_MEMBERS = r"""\s*+,\s*+["'][^"'\n]{0,200}+["']\s*+:"""
_REASONING = "think|thinking|thought|reasoning"
_TAG = re.compile(rf"<(/?)({_REASONING})>", re.IGNORECASE)
_TAG_START = rf"<(?=(?i:/?(?:{_REASONING})>)|/?\w{{0,9}}\Z)"
_LANDMARK = re.compile(rf"""["'`](?=[{{\[]|\Z)|[][{{}}｛｝［］]|{_TAG_START}""")
_BRACKET_OR_TAG = re.compile(rf"[][{{}}｛｝［］]|{_TAG_START}")
_ONLY_TAG = re.compile(_TAG_START)
_MAY_BECOME_A_TAG = re.compile(r"</?\w{0,9}")
_QUOTED_BRACKET = re.compile(r"""(["'`])[{\[]\1[\s,.;:)]""")
_ENCODED = re.compile(r'"[{\[]{1,8} {0,4}\\["n]')
_MAY_BECOME_EITHER = re.compile(r"""(["'`])[{\[]\1?|"[{\[]{1,8} {0,4}\\?""")

_MANY_LANDMARKS = 100
_MOST_PIECES = 20_000


@dataclass(slots=True)
class Document:
    """A value between two offsets. With a `fault` it is broken, and `value` is what was read."""

    value: Any
    start: int
    end: int
    repairs: tuple[str, ...] = ()
    has_inexact_numbers: bool = False
    fault: Fault | None = None
    is_json: bool = True  # False for a stray bracket.
    in_stray: bool = False


@dataclass(slots=True)
class Stray:
    """Prose between brackets. `start` is `None` if none opened, and `end` if none closed."""

    start: int | None
    end: int | None


@dataclass(slots=True)
class ReasoningEnd:
    """A reasoning block ended. If `lone`, it had no opening tag, so all before it was a draft."""

    end: int
    lone: bool


@dataclass(slots=True)
class Stop:
    """The reply is refused, whatever else it holds."""

    fault: Fault


Finding = Document | Stray | ReasoningEnd | Stop
Scanning = Generator[Finding | None, None, None]


class Scanner:
    """Scans one reply. `listen` may return a listener for the bracket at an offset."""

    def __init__(
        self, source: Source, max_depth: int, listen: Callable[[int], Listener | None] | None = None
    ) -> None:
        self.source = source
        self.max_depth = max_depth
        self._listen = listen
        self._strays: list[int] = []  # Where each stray bracket that is still open stands.
        # By the number of open strays: the scanned pieces that left that number as it was.
        self._known: defaultdict[int, set[object]] = defaultdict(set)

    def scan(self) -> Scanning:
        """Yield each finding, and `None` when more text is needed. Nothing follows a `Stop`."""
        try:
            yield from self._scan_to(inf, _MANY_LANDMARKS if self.source.closed else inf)
            if self.source.pos < len(self.source.text):
                yield from self._scan_pieces()
        except ParseError as error:
            yield Stop(error.fault)
        else:
            if self._strays:
                yield Stray(self._strays[0], None)

    def _scan_to(self, end: float, most_landmarks: float = inf) -> Scanning:
        source, strays = self.source, self._strays
        while source.pos < end and most_landmarks:
            if not (found := _LANDMARK.search(source.text, source.pos)):
                source.pos = len(source.text)
                if source.closed:
                    return
                yield None
                continue
            source.pos, landmark = found.start(), found[0]
            most_landmarks -= 1
            if landmark in OPENERS:
                yield from self._document()
            elif landmark == "<":
                yield from self._tag()
            elif landmark in "\"'`":
                yield from self._quote()
            else:
                source.pos += 1
                yield Stray(strays.pop() if strays else None, source.dropped + source.pos)

    def _scan_pieces(self) -> Scanning:
        """Scan the rest of a whole text that is thick with brackets, as a looping model writes.

        A piece is some prose and the bracketed text after it. Once a piece has been scanned, it can
        tell nothing new but where it last stands. So in a run of known pieces, only the last of
        each is scanned.
        """
        source, strays, text = self.source, self._strays, self.source.text
        match = re.compile(_piece_pattern()).match
        while piece := match(text, source.pos):
            known, key = self._known[len(strays)], piece.groups()
            if key not in known:
                before = len(strays), strays[-1:]
                yield from self._scan_to(piece.end())
                if source.pos == piece.end() and before == (len(strays), strays[-1:]):
                    known.add(key)
                    if len(known) > _MOST_PIECES:
                        self._known.clear()
                continue
            last = {}
            while piece and (key := piece.groups()) in known:
                last[key] = piece
                piece = match(text, piece.end())
            for source.pos, end in sorted(map(re.Match.span, last.values())):
                yield from self._scan_to(end)
        yield from self._scan_to(inf)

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
        """Handle a quote before a bracket: an encoded document, or a bracket that is only named."""
        source = self.source
        if not source.closed:
            yield from source.wait_for(2)
            yield from source.wait_while(_MAY_BECOME_EITHER)
        if _ENCODED.match(source.text, source.pos):
            yield from self._document()
        else:
            source.pos += 3 if _QUOTED_BRACKET.match(source.text, source.pos) else 1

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
            yield ReasoningEnd(self.source.offset, lone=False)

    def _skip_reasoning(self, name: str) -> Reading[None]:
        while (yield from self._find(_ONLY_TAG)):
            tag = yield from self._read_tag()
            if tag and tag[1] and tag[2].lower() == name:
                return
        raise ParseError(Fault((), "truncated", "cut off while reasoning, before any answer"))

    def _end_draft(self) -> ReasoningEnd:
        self._strays.clear()
        self._known.clear()
        return ReasoningEnd(self.source.offset, lone=True)

    def _document(self) -> Scanning:
        source, strays = self.source, self._strays
        start = source.dropped + source.pos
        listener = None
        if self._listen and source.text[source.pos] in OPENERS:
            listener = self._listen(start)
        parser = Parser(source, self.max_depth, listener)
        try:
            value = yield from parser.read()
            fault, depth = parser.fault, 0
        except ParseError as error:
            fault, depth = error.fault, len(parser.stack)
            if fault.kind != "syntax":
                raise
            value = parser.stack[0]
            if listener and parser.is_json:
                listener.faulted(fault)

        in_stray = bool(strays)
        if depth and not parser.is_json:
            strays += [start] * depth
            if len(strays) > self.max_depth:
                raise ParseError(too_deep(self.max_depth))
        elif depth and not (yield from self._skip_broken(depth, fault)):
            yield self._end_draft()
            return
        end, repairs = source.dropped + source.pos, tuple(parser.repairs)
        yield Document(
            value, start, end, repairs, parser.has_inexact_numbers, fault, parser.is_json, in_stray
        )

    def _skip_broken(self, depth: int, fault: Fault | None) -> Reading[bool]:
        """Move past the rest of a broken document. Return false if it turns out to be a draft."""
        source = self.source
        last_closer = 0
        while depth:
            landmark = yield from self._find(_BRACKET_OR_TAG)
            if not landmark:
                # A bracket in a string can unbalance a document that was in fact finished.
                finished = last_closer and source.offset - last_closer <= len("\r\n```\r\n")
                raise ParseError(fault if finished and fault else CUT_OFF)
            if landmark == "<":
                tag = yield from self._read_tag()
                if tag and tag[1]:
                    return False
                continue
            source.pos += 1
            if landmark in OPENERS:
                depth += 1
                if depth > self.max_depth:
                    raise ParseError(too_deep(self.max_depth))
            else:
                depth, last_closer = depth - 1, source.dropped + source.pos
        return True


def _piece_pattern() -> str:
    """Return the pattern of a piece. Its groups hold all that can bear on how the piece is judged.

    Those are its text, a quote before it, what comes just before a closing bracket that nothing
    opened, and a member or a quote that follows. Where a piece ends is only a guess, which scanning
    then confirms.
    """
    opener, closer, plain = "[{[｛［]", "[]}｝］]", "[^][{}｛｝［］]"
    word = r"""[^][{}｛｝［］"']++|"(?:[^"\\]|\\.){0,8}+"|'[^']{0,8}+'|["']"""
    group = "(?!)"
    for _ in range(5):
        group = rf"{opener}(?:{word}|{group}(?!{MORE_MEMBERS})){{0,12}}+{closer}"
    encoded = r'(?<=")[{[]{1,8}+ {0,4}+\\["n](?:[^"\\]|\\.){0,24}+"'
    ending = rf"{encoded}|{group}|{opener}|{closer}(?<=(.{{8}}))"
    return rf"""(?s)((?<="))?({plain}*+(?:{ending}))(?=({MORE_MEMBERS}|["'])?)"""


def findings(text: str, max_depth: int) -> Iterator[Finding]:
    """Return the findings in a text that has arrived whole."""
    return filter(None, Scanner(Source(text, closed=True), max_depth).scan())


def read_whole(text: str, max_depth: int, *, lenient: bool = True) -> Document:
    """Read a text as one value and nothing else. What is wrong with it is in `fault`."""
    source = Source(text, closed=True)
    parser = Parser(source, max_depth, lenient=lenient)
    try:
        next(parser.read())
    except ParseError as error:
        return Document(None, 0, source.pos, fault=error.fault)
    except StopIteration as done:
        value = done.value
    fault = parser.fault
    if text[source.pos :].strip(" \t\r\n" + INVISIBLE * lenient):
        fault = Fault((), "syntax", f"text follows the JSON at character {source.pos + 1}")
    return Document(value, 0, source.pos, tuple(parser.repairs), parser.has_inexact_numbers, fault)
