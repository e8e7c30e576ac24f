"""Reads a mail's headers, in the same charsets as its bodies."""

from __future__ import annotations

import email.policy
import re
from email.header import decode_header
from typing import Any

from handrail.batch._documents.document import File, codec_of

SHOWN = ("From", "To", "Cc", "Date", "Subject")
_MAX_HEADER = 30_000
_LOST = "\ufffd"
# Matches the charset in =?label?Q?…?= and in filename*=label''….
_LABEL = re.compile(r"(?<==\?)[\w.:-]++(?=(?:\*[\w-]*+)?\?[BbQq]\?)|(?<=\*=)[\w.:-]++(?=')")


class Policy(email.policy.EmailPolicy):
    """Gives the headers that are shown as they were sent, and parses the others."""

    def header_fetch_parse(self, name: str, value: str) -> Any:
        return value if name.title() in SHOWN else _parsed(name, value, like=name)


def text_of(part: Any, encoding: str | None) -> str:
    """Return the headers that are shown. `encoding` is the job's."""
    lines = []
    for name in filter(part.get, SHOWN):
        data = part[name].encode("utf-8", "surrogateescape")
        try:
            text = data.decode()
        except UnicodeDecodeError:  # Old programs write headers in the charset of the body.
            text = File("", data, next(filter(None, part.get_charsets()), None), encoding).decode()
        lines.append(line(name, text))
    return "\n".join(lines)


def line(name: str, value: str) -> str:
    # Parsed as addresses, a header would lose all that follows a semicolon, which is how Outlook
    # separates them.
    text = _parsed(name, value, like="Subject")
    if _LOST in text and not _has_lost_letters(value):
        raise ValueError(f"its {name} is not valid in the charset that it names")
    return f"{name}: {text}"


def _has_lost_letters(value: str) -> bool:
    """Return whether a header had the replacement character already when it was sent."""
    words = (data for data, charset in decode_header(value) if charset)
    return _LOST in value or any(_LOST.encode() in data for data in words)


def _parsed(name: str, value: str, like: str) -> Any:
    if len(value) > _MAX_HEADER:  # `email` would take quadratic time.
        raise ValueError(f"its {name} has more than {_MAX_HEADER} characters")
    value = _LABEL.sub(lambda label: codec_of(label[0]) or label[0], value)
    return email.policy.default.header_fetch_parse(like, value)
