"""Reads a list's filters and page from an address."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from handrail._journal.reader import Position, Query
from handrail.inbox._rendering import Problem
from handrail.inbox._wording import STATES, VERDICTS

# Maps each list's name to its path, and to the journal's name for it.
LISTS: dict[str, tuple[str, Any]] = {
    "queue": ("", "requests"),
    "outcomes": ("outcomes", "outcomes"),
    "calls": ("calls", "calls"),
    "history": ("history", "decisions"),
}
WAITING = ("queue", "outcomes")  # These lists are counted, and keep themselves current.
NAMES = (
    *("q", "state", "decision", "tool", "caller", "server", "conversation"),
    *("since", "until", "zone"),
)
_MAX_SEARCH, _MAX_WORDS = 500, 20


def read_filters(given: Mapping[str, str]) -> dict[str, str]:
    filters = {name: text for name in NAMES if (text := given.get(name, "")).strip()}
    zone = zone_of(filters.pop("zone", ""))
    if zone is not UTC and ("since" in filters or "until" in filters):
        filters["zone"] = str(zone)
    return filters


def query_for(name: str, filters: Mapping[str, str]) -> Query:
    """Return the query for the list `name`, or raise `Problem` if a filter is unusable."""
    search = filters.get("q", "")
    if len(search) > _MAX_SEARCH or len(search.split()) > _MAX_WORDS:
        limits = f"A search can have at most {_MAX_WORDS} words and {_MAX_SEARCH} characters."
        raise Problem("unreadable", limits)
    choice, options = {"calls": ("state", STATES), "history": ("decision", VERDICTS)}.get(
        name, ("", {})
    )
    is_printable = all(text.isprintable() for key, text in filters.items() if key != "q")
    if not is_printable or filters.get(choice) not in (None, *options):
        raise Problem("unreadable")
    zone = zone_of(filters.get("zone", ""))
    return Query(
        LISTS[name][1],
        status=filters.get(choice),
        **{key: filters.get(key) for key in ("tool", "caller", "server", "conversation")},
        since=_midnight(filters.get("since"), 0, zone),
        until=_midnight(filters.get("until"), 1, zone),
        search=search,
    )


def zone_of(name: str) -> tzinfo:
    try:
        return UTC if name in ("", "UTC") else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return UTC


def read_position(text: str) -> Position | None:
    return Position(*read_pair(text)) if text else None


def read_pair(text: str) -> tuple[int, int]:
    found = re.fullmatch("([0-9]{1,19})_([0-9]{1,19})", text)
    if not found or max(pair := (int(found[1]), int(found[2]))) >= 2**63:
        raise Problem("unreadable")
    return pair


def write_pair(pair: tuple[int, int] | None) -> str:
    return f"{pair[0]}_{pair[1]}" if pair else ""


def _midnight(day: str | None, days_later: int, zone: tzinfo) -> float | None:
    if day is None:
        return None
    try:
        start = datetime.combine(date.fromisoformat(day), time(), zone)
        return (start + timedelta(days_later)).timestamp()
    except (ValueError, OverflowError):
        raise Problem("unreadable", "A date is written such as 2031-04-23.") from None
