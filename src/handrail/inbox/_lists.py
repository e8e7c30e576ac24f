"""The pages that list: the queue, unknown outcomes, all calls, a conversation and the history."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from starlette.responses import Response, StreamingResponse

from handrail._core.files import csv_cell
from handrail._journal.reader import Event, Position, Query
from handrail.inbox._filters import LISTS, WAITING, query_for, read_pair, read_position, write_pair
from handrail.inbox._rendering import Problem
from handrail.inbox._text import mark_hidden, to_json
from handrail.inbox._visit import Visit
from handrail.inbox._wording import VERDICTS

PAGE_SIZE = 25
_CONVERSATION_PAGE, _APPROVED_SHOWN, _CSV_BATCH = 50, 10, 500
_CSV_HEADER = (
    *("Time", "Decision", "By", "Reason", "Tool", "Caller", "Conversation", "Server", "Key", "Id"),
    *("Arguments", "Changed arguments"),
)


def show_list(visit: Visit, name: str) -> Response:
    query = query_for(name, visit.filters)
    is_waiting = name in WAITING
    if visit.is_live and not is_waiting:  # Such a list can be slow to search, so it stays as it is.
        return visit.page("base.html")
    if before := read_position(visit.query.get("before", "")):
        earlier = _rows(visit, query, PAGE_SIZE + 1, before, backwards=True)[PAGE_SIZE:]
        return visit.redirect(name, after=write_pair(earlier[0][0] if earlier else None))
    after = read_position(visit.trail["after"])
    found = _rows(visit, query, PAGE_SIZE + 1, after)
    rows = [row for _, row in found[:PAGE_SIZE]]
    if after:  # The previous page ends with the row at `after`, if that is still in the list.
        after = after._replace(number=after.number + (1 if is_waiting else -1))
    decisions = visit.reader.decisions_on(visit.query.get("decided", ""))
    values: dict[str, Any] = {}
    if name == "queue":
        approved = _rows(visit, query._replace(status="approved"), _APPROVED_SHOWN + 1)
        values["approved"] = [call for _, call in approved[:_APPROVED_SHOWN]]
        values["has_more_approved"] = len(approved) > _APPROVED_SHOWN
    elif name == "history":
        values["calls"] = visit.reader.calls(event.call for event in rows)
    return visit.page(
        f"{name}.html",
        section=name,
        path=LISTS[name][0],
        trail=visit.trail | {"list": "" if is_waiting else name},
        rows=rows,
        tools=visit.reader.tools(query),
        previous_page=write_pair(after),
        next_page=write_pair(found[PAGE_SIZE - 1][0] if len(found) > PAGE_SIZE else None),
        decided=decisions[-1] if decisions else None,
        is_again="again" in visit.query,
        **values,
    )


def show_conversation(visit: Visit) -> Response:
    caller, id = visit.query.get("by") or None, visit.query.get("id", "")
    if (header := visit.reader.conversation(caller, id)) is None:
        raise Problem("not_found")
    if visit.is_live:
        return visit.page("base.html")
    end = read_pair(visit.query["end"]) if "end" in visit.query else None
    timeline = visit.reader.timeline(caller, id, _CONVERSATION_PAGE, end=end)
    return visit.page(
        "conversation.html",
        caller=caller,
        id=id,
        entries=timeline.entries,
        earlier=write_pair(timeline.earlier),
        is_latest=end is None,
        is_pruned=header.is_pruned,
    )


def history_csv(visit: Visit) -> Response:
    """Stream the decisions that match. If the journal fails midway, so does the download."""
    found = visit.reader.rows(query_for("history", visit.filters), _CSV_BATCH)
    chunks = _csv_chunks(event for _, event in found)
    first = next(chunks, "")  # Read now, while a failure can still be answered with a page.
    return StreamingResponse(
        chain([f"\ufeff{_csv([_CSV_HEADER])}{first}"], chunks),  # Excel needs the BOM.
        media_type="text/csv",
        headers={"Content-Disposition": 'attachment; filename="decisions.csv"'},
    )


def _rows(
    visit: Visit, query: Query, limit: int, after: Position | None = None, backwards: bool = False
) -> list[tuple[Position, Any]]:
    return list(islice(visit.reader.rows(query, limit, after, backwards), limit))


def _csv_chunks(decisions: Iterator[Event]) -> Iterator[str]:
    while chunk := _csv(map(_csv_row, islice(decisions, _CSV_BATCH))):
        yield chunk


def _csv_row(event: Event) -> list[str]:
    assert event.decision is not None and event.verdict is not None
    it = event.decision
    texts = [it.by, it.reason, it.tool, it.caller, it.conversation, it.server, it.key, it.id]
    texts += [None if value is None else to_json(value) for value in (it.args, it.edited_args)]
    cells = (csv_cell(mark_hidden(text or "")) for text in texts)
    return [it.time.isoformat(timespec="seconds"), VERDICTS[event.verdict], *cells]


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
