"""What a notification says: the tool, what asked for a review and a link, and no argument."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from handrail._core.faults import shorten
from handrail._journal.reader import Call

_LISTED, _MAX_NAME, _MAX_REASONS = 5, 80, 300
_UNTOLD = ("<lambda>", "approval")


class Message(NamedTuple):
    title: str
    text: str
    links: str

    def body(self, limit: int) -> str:
        """Return the text and the links, with the text cut to fit `limit` characters."""
        return f"{shorten(self.text, max(1, limit - len(self.links) - 1))}\n{self.links}"


def message_for(calls: Sequence[Call], inbox: str) -> Message:
    """Return one message about these calls, which wait in the inbox at the URL `inbox`."""
    if len(calls) == 1:
        [call] = calls
        is_request = call.row.state == "pending"
        path = f"requests/{call.row.approval}" if is_request else f"outcomes/{call.row.id}"
        return Message(_headline(call), _line(call), f"{inbox}/{path}")
    kinds = Counter(map(_line, calls))
    lines = [f"{n:,} × {line}" if n > 1 else line for line, n in kinds.most_common(_LISTED)]
    if rest := sum(count for _, count in kinds.most_common()[_LISTED:]):
        lines.append(f"And {rest:,} more.")
    paths = sorted({"" if call.row.state == "pending" else "outcomes" for call in calls})
    title = f"{len(calls):,} calls wait for a person"
    return Message(title, "\n".join(lines), "\n".join(f"{inbox}/{path}" for path in paths))


def _headline(call: Call) -> str:
    tool = _as_text(shorten(call.row.tool, _MAX_NAME))
    is_request = call.row.state == "pending"
    return f"{tool} waits for approval" if is_request else f"{tool} has an unknown outcome"


def _line(call: Call) -> str:
    if call.row.state != "pending":
        return f"{_headline(call)}. Find out whether it had its effect."
    asking = [each for each in call.verdicts if each["verdict"] == "review" and not each["watched"]]
    # Only the reason of a rule in a file is known to be fixed text. Code can put anything in one.
    fixed = [each for each in asking if each.get("in_file") and not each.get("is_option")]
    names = (each["name"] for each in asking if each not in fixed and each["name"] not in _UNTOLD)
    told = [each["reason"] for each in fixed] + [f"[Rule: {name}]" for name in names]
    return f"{_headline(call)}. {_as_text(shorten(' '.join(told), _MAX_REASONS))}".strip()


def _as_text(text: str) -> str:
    """Return one line that mentions nobody and hides no link, even if it is read as Markdown."""
    line = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"(?<!\w)@(?=\S)", "@ ", line).replace("](", "] (")
