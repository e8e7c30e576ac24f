"""Recognizes what models put around a document: code fences, prose and invisible characters."""

from __future__ import annotations

import re

from handrail._json.markup import closer_pattern, framing_pattern, unbracketed_pattern
from handrail._json.parser import INVISIBLE

BLANK = " \t\r\n" + INVISIBLE
_FENCE = re.compile(r"(?:`{3,}+|~{3,}+)[\w-]{0,20}+")
_FENCED = re.compile(r"(?:`{3,}+|~{3,}+)(?:[A-Za-z][\w-]{0,20}+(?=\s))?")
# Matches a JSON fence that opens at the very end of the text.
_OPENED_FENCE = re.compile(r"(?:```|~~~)json[c5]?\Z", re.IGNORECASE)
_ENDS_IN_FENCE = re.compile(rf"{_FENCE.pattern}\Z")
_OPENS_A_STRING = re.compile(f'[{BLANK}]*+(?:{_FENCE.pattern})?[{BLANK}]*+"')
_OPENER = re.compile(r"[{\[]")
# Matches anything that could be part of a document or of a marker.
_NOT_PLAIN_PROSE = re.compile("|".join([*map(re.escape, "[]{}｛｝［］<"), unbracketed_pattern()]))
_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_MOST_MARKERS = 8
_USUAL = {("```json\n", "\n```"), ("```json\n", "\n```\n"), ("```\n", "\n```")}


def unfence(text: str) -> str:
    """Return the text without its surrounding whitespace, framing markers and code fence."""
    text = _unframe(text)
    if (opening := _FENCED.match(text)) and text.endswith(text[:3], opening.end()):
        return text[opening.end() :].rstrip(text[0]).strip(BLANK)
    return text


def _unframe(text: str) -> str:
    text = text.strip(BLANK)
    for _ in range(_MOST_MARKERS):
        if text.startswith("<") and (marker := framing_pattern().match(text)):
            text = text[marker.end() :].lstrip(BLANK)
        elif text.endswith(">") and framing_pattern().fullmatch(text, at := text.rfind("<")):
            text = text[:at].rstrip(BLANK)
        else:
            break
    return text


def ends_in_opened_fence(text: str) -> bool:
    """Return whether the text ends just after opening a JSON fence, and so was cut off."""
    return bool(_OPENED_FENCE.search(text.rstrip(BLANK)[-10:]))


def opens_answer(before: str, *, from_start: bool) -> bool:
    """Return whether a document that follows the text `before` stands where an answer starts.

    An answer starts the reply, follows an opening code fence, or follows the end of reasoning.
    `from_start` says that `before` reaches back to the start of the reply.
    """
    *reasoning, before = closer_pattern().split(before)
    before = _unframe(before)
    return bool(_ENDS_IN_FENCE.search(before)) if before else from_start or bool(reasoning)


def only_candidate(text: str) -> tuple[int, int] | None:
    """Return `(start, end)` from the first opening bracket to its last closing one.

    Return `None` if the text outside that span could hold another document or a marker, or could
    make the span part of a string. The whole text must then be scanned.
    """
    opener = _OPENER.search(text)
    if opener is None:
        return None
    start, end = opener.start(), text.rfind("}" if opener[0] == "{" else "]") + 1
    before, after = text[:start], text[end:]
    if (before, after) in _USUAL:
        return start, end
    if end <= start or _NOT_PLAIN_PROSE.search(before) or _NOT_PLAIN_PROSE.search(after):
        return None
    if before.endswith(('"', "'", "`")):
        return None
    may_be_a_string = after.rstrip(BLANK + "`~").endswith(('"', "'", "”", "’"))
    may_be_a_string |= bool(_OPENS_A_STRING.match(before))
    if may_be_a_string or after.lstrip().startswith(",") or ends_in_opened_fence(after):
        return None
    return start, end


def wrapping_repairs(before: str, after: str) -> tuple[str, ...]:
    """Return the names of the repairs to report for dropping the text around a document."""
    if (before, after) in _USUAL:
        return ("fence",)
    *reasoning, before = closer_pattern().split(before)
    if reasoning:
        before, after = framing_pattern().sub("", before), framing_pattern().sub("", after)
    around, fences = _FENCE.subn("", f"{before} {after}")
    around, invisible = _INVISIBLE.subn("", around)
    found = {
        "reasoning": reasoning,
        "fence": fences,
        "invisible_characters": invisible,
        "prose": around.strip(BLANK),
    }
    return tuple(name for name, present in found.items() if present)
