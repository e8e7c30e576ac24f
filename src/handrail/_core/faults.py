"""Describes what is wrong with a value, and formats that description for a model."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

Path = tuple[str | int, ...]

MAX_MESSAGE = 2000
_MAX_LINE = 400
_MAX_KEY = 60


@dataclass(frozen=True, slots=True)
class Fault:
    """One mistake: where it is, what kind it is, and what was expected there.

    Attributes:
        path: The keys and indexes that lead to the place. It is empty for the whole value.
        kind: One of missing, extra, type, constraint, syntax, truncated, ambiguous, no_json,
            limit and ungrounded. Later releases may add kinds.
        message: What is wrong, in words for a model. It never quotes the value.
    """

    path: Path
    kind: str
    message: str

    def __str__(self) -> str:
        return f"{show_path(self.path)}: {self.message}" if self.path else self.message


class Refused(Exception):
    """Carries faults from the check that found them to the place that builds the `Failure`."""

    def __init__(self, *faults: Fault) -> None:
        self.faults = faults


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def show_key(key: str) -> str:
    """Return a key for a message: short, on one line, and quoted unless it is a plain name."""
    key = shorten(key, _MAX_KEY).encode(errors="replace").decode()
    return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)


def show_path(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{show_key(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def summarize(heading: str, faults: Sequence[Fault]) -> str:
    """Return the heading, then one line for each fault that fits in `MAX_MESSAGE` characters."""
    lines = [heading]
    room = MAX_MESSAGE - len(heading) - 40
    for shown, fault in enumerate(faults):
        line = shorten(f"- {fault}", _MAX_LINE)
        room -= len(line) + 1
        if room < 0:
            lines.append(f"- and {len(faults) - shown} more")
            break
        lines.append(line)
    return "\n".join(lines)
