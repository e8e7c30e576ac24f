"""Cuts a root's wrapper and the nulls for absent keys out of JSON text, in one pass."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from handrail._dialects.nulls import NullMap

NULLS = ("null", "None")
_OPENER = re.compile(r"[{\[]")
_TOKEN = re.compile(r"""\s+|[{}\[\],:"']|[^\s{}\[\],:"]+""")
_STRING_BODY = {q: re.compile(rf"(?:[^{q}\\]++|\\.)*+", re.DOTALL) for q in "\"'"}
_LONGEST_WORD = 200
_MOST_HELD = 1024


@dataclass(slots=True)
class _Level:
    """An open object or array. In an object, `key` is `None` until the member's colon."""

    nulls: NullMap | None
    is_object: bool
    is_wrapper: bool = False
    key: str | None = None
    kept_any: bool = False


class Editor:
    """Edits text as it arrives, holding back each member until its value shows whether it stays."""

    def __init__(self, wrapper: str | None, nulls: NullMap | None) -> None:
        self._wrapper, self._nulls = wrapper, nulls
        self._levels: list[_Level] = []
        self._out: list[str] = []
        self._held: list[str] | None = None  # What led to the member, and the member so far.
        self._quote = ""
        self._tail = ""  # A word or an escape that the next chunk may go on with.

    def feed(self, chunk: str) -> str:
        if not (self._wrapper or self._nulls):
            return chunk
        text, at, self._tail = self._tail + chunk, 0, ""
        while at < len(text):
            step = self._in_string if self._quote else self._token if self._levels else self._prose
            at = step(text, at)
        if self._held and sum(map(len, self._held)) > _MOST_HELD:
            self._release()  # Endless whitespace must reach the one who can hang up.
        out, self._out = self._out, []
        return "".join(out)

    def finish(self) -> str:
        return "".join([*(self._held or ()), self._tail])

    def _prose(self, text: str, at: int) -> int:
        opener = _OPENER.search(text, at)
        self._out.append(text[at : opener.start() if opener else None])
        if not opener:
            return len(text)
        if self._wrapper and opener[0] == "{":
            self._levels.append(_Level(None, is_object=True, is_wrapper=True, kept_any=True))
            self._held = ["{"]
        else:
            self._open(opener[0], None if self._wrapper else self._nulls)
        return opener.end()

    def _in_string(self, text: str, at: int) -> int:
        end = _STRING_BODY[self._quote].match(text, at).end()  # type: ignore[union-attr]
        if text.startswith(self._quote, end):
            self._write(text[at : end + 1])
            self._quote = ""
            return end + 1
        self._write(text[at:end])
        self._tail = text[end:]
        return len(text)

    def _token(self, text: str, at: int) -> int:
        token = _TOKEN.match(text, at)[0]  # type: ignore[index]
        end, level = at + len(token), self._levels[-1]
        if token.isspace():
            self._write(token)
        elif token in "}]":
            self._release()
            self._write("" if self._levels.pop().is_wrapper else token)
        elif token == "," and level.is_object:
            self._release()
            level.key = None
            self._held = ["," * level.kept_any]
        elif token == ":" and level.is_object and level.key is None and self._held:
            self._name_member(level, "".join(self._held[1:]).strip())
        elif token not in "{[,:\"'" and end == len(text) and len(token) < _LONGEST_WORD:
            self._tail = token
        elif "```" in token or "</" in token:  # The bracket that opened was only prose or a draft.
            self._release()
            self._levels.clear()
            self._write(token)
        elif token in NULLS and self._held and level.nulls and level.key in level.nulls.absent:
            self._held = None
        else:
            self._start(level, token)
        return end

    def _name_member(self, level: _Level, written: str) -> None:
        level.key = written[1:-1] if written[:1] in ("'", '"') else written
        if "\\" in written:
            with suppress(ValueError):
                level.key = json.loads(written)
        self._write(":")
        if level.is_wrapper and level.nulls is None and level.key == self._wrapper:
            self._held = None
            level.nulls = NullMap(members={level.key: self._nulls or NullMap()})

    def _start(self, level: _Level, token: str) -> None:
        """A key or a value starts."""
        if token in "{[" or level.key is not None:
            self._release()
            level.kept_any = True
        if token in "{[":
            nulls = level.nulls
            below = nulls and (
                nulls.members.get(level.key or "") if level.is_object else nulls.items
            )
            self._open(token, below)
        else:
            self._quote = token if token in "\"'" else ""
            self._write(token)

    def _open(self, bracket: str, nulls: NullMap | None) -> None:
        self._out.append(bracket)
        self._levels.append(_Level(nulls, is_object=bracket == "{"))
        if bracket == "{":
            self._held = [""]

    def _write(self, text: str) -> None:
        (self._out if self._held is None else self._held).append(text)

    def _release(self) -> None:
        if self._held is not None:
            self._out += self._held
            self._held = None
            level = self._levels[-1]
            level.is_wrapper &= level.nulls is not None  # Its brace is out, so it was no wrapper.
