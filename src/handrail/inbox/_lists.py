"""The pages that list: the queue, the unknown outcomes and the history, with its CSV file."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from starlette.responses import Response, StreamingResponse

from handrail._journal.listing import CLAIMS, DECISIONS, REQUESTS, Table, position
from handrail._journal.records import Decision
from handrail.inbox._rendering import Problem
from handrail.inbox._text import to_cell, to_json
from handrail.inbox._visit import Visit

PAGE_SIZE = 25
_CSV_BATCH = 500
_MAX_SEARCH, _MAX_WORDS = 500, 20
_CSV_TEXT = ("action", "by", "reason", "tool", "caller", "conversation", "server", "id", "executed")
_CSV_JSON = ("args", "edited_args")


def queue(visit: Visit) -> Response:
    return visit.page("queue.html", tools=sorted(visit.waiting), **_page(visit, REQUESTS))


def outcomes(visit: Visit) -> Response:
    page = _page(visit, CLAIMS)
    details = visit.details_of(page["rows"])
    return visit.page("outcomes.html", tools=sorted(visit.unsettled), details=details, **page)


def history(visit: Visit) -> Response:
    return visit.page("history.html", **_page(visit, DECISIONS))


def history_csv(visit: Visit) -> Response:
    """Stream the decisions that match. If the journal fails midway, so does the download."""
    _check_filters(visit)
    chunks = _csv_chunks(visit.records(DECISIONS, _CSV_BATCH))
    first = next(chunks, "")  # Read now, while a failure can still be answered with a page.
    header = "\ufeff" + _csv([("time", *_CSV_TEXT, *_CSV_JSON)])  # Excel needs the BOM.
    return StreamingResponse(
        chain([header + first], chunks),
        media_type="text/csv",
        headers={"Content-Disposition": 'attachment; filename="decisions.csv"'},
    )


def _page(visit: Visit, table: Table[Any]) -> dict[str, Any]:
    """Return the template values for one page of a list.

    They hold the rows, the position at which the next page starts, and the decision that the
    reviewer has just made, if any.
    """
    _check_filters(visit)
    query = visit.request.query_params
    after = _read_position(query.get("after", ""), table)
    rows = list(islice(visit.records(table, PAGE_SIZE + 1, after), PAGE_SIZE + 1))
    last = position(table, rows[PAGE_SIZE - 1]) if len(rows) > PAGE_SIZE else ()
    decisions = visit.decisions_on(query.get("decided", ""))
    return {
        "rows": rows[:PAGE_SIZE],
        "is_first_page": after is None,
        "next_page": "_".join(map(str, last)),
        "decided": decisions[-1] if decisions else None,
    }


def _check_filters(visit: Visit) -> None:
    search = visit.filters.get("q", "")
    if len(search) > _MAX_SEARCH or len(search.split()) > _MAX_WORDS:
        limits = f"A search can have at most {_MAX_WORDS} words and {_MAX_SEARCH} characters."
        raise Problem("unreadable", limits)
    if not all(value.isprintable() for name, value in visit.filters.items() if name != "q"):
        raise Problem("unreadable")


def _read_position(text: str, table: Table[Any]) -> tuple[Any, ...] | None:
    if not text:
        return None
    time, *rest = text.split("_")
    try:
        seconds = float(time)
    except ValueError:
        raise Problem("unreadable") from None
    if not (math.isfinite(seconds) and text.isprintable() and len(rest) == len(table.order) - 1):
        raise Problem("unreadable")
    return seconds, *rest


def _csv_chunks(decisions: Iterator[Decision]) -> Iterator[str]:
    while chunk := _csv(map(_csv_row, islice(decisions, _CSV_BATCH))):
        yield chunk


def _csv_row(decision: Decision) -> list[str]:
    texts = [getattr(decision, name) or "" for name in _CSV_TEXT]
    values = [getattr(decision, name) for name in _CSV_JSON]
    texts += ["" if value is None else to_json(value) for value in values]
    return [decision.time.isoformat(timespec="seconds"), *map(to_cell, texts)]


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
