"""Brings a transcript up to date with the journal, before its run goes on.

Without this the model would still read that a call may have failed, or still waits, long after it
was settled.
"""

from __future__ import annotations

import json
from dataclasses import replace

from handrail._core.messages import Message, Tracking
from handrail._core.results import worst
from handrail._journal import calls, queries
from handrail._journal.calls import NOTICE, Row
from handrail._journal.database import Transaction
from handrail._journal.records import Request
from handrail._run.transcript import Transcript

_SINCE = "[The journal has since confirmed that this call"


def has_open_calls(transcript: Transcript) -> bool:
    return any(map(_is_open, (*transcript.messages, *transcript.answers)))


def caught_up(
    transaction: Transaction, transcript: Transcript, is_journal: bool
) -> tuple[Transcript, list[Row]]:
    """Return the transcript with all that its run has done, and a note on each settled call.

    With it come the calls whose notes are the first that the model hears of their effect.
    """
    news: list[Row] = []

    def noted(message: Message) -> Message:
        if not (message.tracking and _is_open(message)):
            return message
        row = _record_of(transaction, message.tracking, transcript.caller)
        if row is None:
            return message
        if row.blocks == NOTICE:
            news.append(row)
        return _with_note(message, message.tracking, row)

    executed = queries.calls_of_run(transaction, transcript.id, transcript.caller)
    # A journal has all of the run's calls, and may know what has become of those in doubt.
    so_far = transcript.executed
    if is_journal and executed and so_far == "unknown":
        results = filter(None, (*transcript.messages, *transcript.answers))
        so_far = "yes" if any(m.role == "tool" and not m.is_error for m in results) else "no"
    transcript = replace(
        transcript,
        executed=worst(so_far, *executed),
        messages=tuple(map(noted, transcript.messages)),
        answers=tuple(answer and noted(answer) for answer in transcript.answers),
    )
    return transcript, news


def _is_open(message: Message | None) -> bool:
    """Return whether a call's end may be news. A settled one can still be corrected."""
    tracking = message.tracking if message else None
    if tracking is None:
        return False
    return "open" in tracking or ("waits" in tracking and "note" not in tracking)


def _record_of(transaction: Transaction, tracking: Tracking, caller: str | None) -> Row | None:
    where = "(id = ? OR place = ? OR approval = ?) AND state != 'refused' ORDER BY number + 0 DESC"
    names = tracking.get("open"), tracking.get("alias"), tracking.get("request")
    rows = [row for row in calls.select(transaction, where, *names) if row.caller == caller]
    return next((row for row in rows if row.id == names[0]), rows[0] if rows else None)


def _with_note(message: Message, tracking: Tracking, row: Row) -> Message:
    tracking = tracking.copy()
    if row.executed == "yes":
        data = row.data and json.dumps(json.loads(row.data), ensure_ascii=False)
        ending = "ran, and failed" if row.state == "failed" else "ran"
        note = f"{_SINCE} {ending}. Do not repeat it.{f' Its result: {data}' if data else ''}]"
    elif row.state == "not_run" and "open" in tracking:
        note = f"{_SINCE} did not run.]"
        tracking.pop("nth", None)
    elif row.state == "denied":
        reason = Request.of(row).reason if row.request else None
        note = f"{_SINCE} was denied, and did not run.{f' The reason: {reason}' if reason else ''}]"
        tracking.pop("waits", None)
    else:
        return message
    content = message.content.removesuffix(tracking.get("note", ""))
    tracking["note"] = note = f"\n{note}"
    return replace(message, content=content + note, tracking=tracking)
