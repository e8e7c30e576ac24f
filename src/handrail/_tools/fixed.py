"""Finds the arguments that a key or an `exclusive` value quotes, for the inbox's edit form.

Whoever approves a request may not have the tool's functions, so the request lists these arguments.
Any edit that changes either value is also refused before the call runs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from handrail._core.faults import Path
from handrail._tools.state import CallState

_MOST_QUOTED = 100


def fixed_arguments(call: CallState) -> list[Path]:
    """Return the path of each argument that stands there as whole words, and not by chance."""
    texts = [
        text.casefold() for text in (call.tool.policy.key and call.key, call.exclusive) if text
    ]
    rest, places = "\0".join(texts), defaultdict(list)
    for path, value in _leaves(call.shown, ()) if texts else ():
        # A digit may be part of a constant, and a prefix is often the name of a tool or argument.
        is_name = value in call.tool.name.casefold() or value in call.shown
        if value in texts or (value in rest and not (is_name or re.fullmatch(r"\d?", value))):
            places[value].append(path)
    found = []
    for value in sorted(places, key=len, reverse=True)[:_MOST_QUOTED]:
        rest, count = re.subn(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "\0", rest)
        if count and len(places[value]) == 1:  # Of two equal arguments, either may be meant.
            found += places[value]
    return found


def _leaves(shown: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(shown, dict | list):
        for step, part in shown.items() if isinstance(shown, dict) else enumerate(shown):
            yield from _leaves(part, (*path, step))
    else:
        yield path, str(shown).casefold()
