"""Reads a plain-text reply chunk by chunk, and leaves out what will not be in the answer."""

from __future__ import annotations

import re
from collections.abc import Iterable

from handrail._json.markup import FAMILIES, HELD_BACK
from handrail._json.parser import ParseError
from handrail._json.strip import strip_markup
from handrail._streaming.events import Delta, Event, Restart

_BLOCKS = {
    start.lower(): ends
    for family in FAMILIES.values()
    for start, ends in family.reasoning.items()
    # A marker that is an ordinary word, such as "analysis", can be judged only in the whole reply.
    if not start.isalpha()
}
_CLOSERS = {end.lower() for ends in _BLOCKS.values() for end in ends}
_MARKERS = {*_BLOCKS, *_CLOSERS}
_MARKERS |= {m.lower() for family in FAMILIES.values() for m in (*family.calls, *family.framing)}


def _any_of(texts: Iterable[str], then: str = "") -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(map(re.escape, texts))}){then}", re.IGNORECASE | re.ASCII)


_MARKER = _any_of(_MARKERS)
# Matches the start of a marker at the end of the text, which is held back until more arrives.
# Markers that start with a letter are excluded, or the end of almost any word would be held back.
_UNFINISHED_MARKER = _any_of(
    {m[:end] for m in _MARKERS if not m[0].isalpha() for end in range(1, len(m))}, r"\Z"
)


def _encodable(text: str) -> str:
    """Replace each surrogate code point with "?", as `run` does in its final answer."""
    return text if text.isascii() else text.encode(errors="replace").decode()


class ProseReader:
    """Turns the chunks of one reply into `Delta((), text)` events, in linear time.

    Reasoning at the start of the reply is skipped. After any other marker from `_json/markup.py`,
    the rest of the text is held until `finish`, because only the whole reply shows what the marker
    means.
    """

    def __init__(self) -> None:
        self._shown: list[str] = []
        # Whitespace is held here until visible text follows, because it is dropped around
        # reasoning.
        self._blanks: list[str] = []
        self._unread = ""
        self._block_end: re.Pattern[str] | None = None
        self._has_reasoned = self._is_holding = False

    def feed(self, chunk: str) -> list[Event]:
        """Read the next piece of the reply, and return the events that it caused."""
        if self._is_holding:
            return []
        text, self._unread = self._unread + _encodable(chunk), ""
        if self._block_end:
            if not (end := self._block_end.search(text)):
                self._unread = text[-HELD_BACK:]
                return []
            text, self._block_end = text[end.end() :], None
        marker = _MARKER.search(text)
        held = marker or _UNFINISHED_MARKER.search(text, max(0, len(text) - HELD_BACK))
        events = self._show(text[: held.start()] if held else text)
        if marker:
            return self._read_marker(marker[0].lower(), text[marker.end() :], events)
        self._unread = held[0] if held else ""
        return events

    def finish(self, text: str) -> list[Event]:
        """Take the whole reply, and return the events that complete or correct the deltas."""
        try:
            answer, has_call = strip_markup(text, is_prose=True)
        except ParseError:
            return []
        if has_call:
            return []
        answer, shown = _encodable(answer), "".join(self._shown)
        self._shown = [answer]
        if answer.startswith(shown):
            return [Delta((), answer[len(shown) :])] if answer != shown else []
        return [Restart(), Delta((), answer)] if answer else [Restart()]

    def snapshot(self) -> str | None:
        """Return the text so far, or `None` if it has not begun."""
        return "".join(self._shown) or None

    def _read_marker(self, marker: str, rest: str, events: list[Event]) -> list[Event]:
        opens_reply = marker in _BLOCKS and not self._shown
        # Some chat templates open the reasoning block in the prompt, so the reply has only the
        # closing tag.
        ends_draft = marker in _CLOSERS and "".join(self._shown[-1:])[-1:] in "\n"
        if self._has_reasoned or not (opens_reply or ends_draft):
            self._is_holding = True
            return events
        if opens_reply:
            self._block_end = _any_of(_BLOCKS[marker])
        elif self._shown:
            events.append(Restart())
        self._shown, self._blanks, self._has_reasoned = [], [], True
        return events + self.feed(rest)

    def _show(self, text: str) -> list[Event]:
        """Return the delta for `text`. After reasoning, whitespace around the answer is dropped."""
        if self._has_reasoned and not self._shown:
            text = text.lstrip()
        visible = (
            text.rstrip() if self._has_reasoned or (not self._shown and text.isspace()) else text
        )
        if not visible:
            self._blanks.append(text)
            return []
        self._shown.append("".join(self._blanks) + visible)
        self._blanks = [text[len(visible) :]]
        return [Delta((), self._shown[-1])]
