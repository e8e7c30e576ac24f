"""All that a person is shown of a call, a decision or a conversation, beyond the public records."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from handrail._core.faults import Fault, Path
from handrail._core.results import Error
from handrail._journal import clock
from handrail._journal.calls import LOCK, REVIEW, Row
from handrail._journal.database import from_json_column
from handrail._journal.edits import EditRefused, check_edit
from handrail._journal.records import (
    EVENT_COLUMNS,
    Approval,
    CallRecord,
    Decision,
    Request,
    approval_from,
    decision_from,
    error_from,
    moment,
    record_from,
)
from handrail._journal.summaries import VERDICT


@dataclass(frozen=True)
class Call:
    """A call's record, its approval request, and what else the journal knows of it."""

    row: Row

    @cached_property
    def record(self) -> CallRecord:
        return record_from(self.row)

    @cached_property
    def request(self) -> Approval | None:
        """The approval request that the call holds."""
        return approval_from(self.row, clock.now()) if self.row.approval else None

    @cached_property
    def asked(self) -> Request | None:
        """What a reviewer was asked, even if the approval has since moved to another attempt."""
        return Request.of(self.row) if self.row.request else None

    @property
    def is_edited(self) -> bool:
        return self.asked is not None and self.asked.shown is not None

    @property
    def fixed(self) -> list[Path]:
        """The arguments that the call's key or `exclusive` value is known to depend on."""
        return [tuple(path) for path in self.asked.fixed] if self.asked else []

    @property
    def verdicts(self) -> list[dict[str, Any]]:
        """Each rule's `name`, `verdict` and `reason`, and whether it is only `watched`."""
        return from_json_column(self.row.verdicts) or []

    @property
    def finding(self) -> tuple[str, datetime] | None:
        """What recovery last found, and when, if that settled nothing."""
        found = from_json_column(self.row.finding) or {}
        return (found["text"], moment(found["time"])) if "text" in found else None

    @property
    def lease(self) -> datetime | None:
        """When its latest attempt ended, or will be taken to have ended."""
        return None if self.row.lease is None else moment(self.row.lease)

    @property
    def is_alive(self) -> bool:
        """Whether its tool is still running, as far as its lease tells."""
        return self.row.state in ("running", "unknown") and (self.row.lease or 0) > clock.now()

    @property
    def has_result(self) -> bool:
        return self.row.data is not None

    @property
    def output_schemas(self) -> list[Any]:
        """The schemas of which a result that a person gives must meet one."""
        return from_json_column(self.row.output) or []

    @property
    def blocks(self) -> set[str]:
        """What it holds while it is in doubt: "lock", "review", "exclusive", "key" or "run"."""
        row = self.row
        held = {
            "lock": row.blocks == LOCK,
            "review": row.blocks == REVIEW,
            "exclusive": row.exclusive,
            "key": row.key and not row.is_idempotent,
            "run": row.key_id and not row.key,
        }
        return {name for name, holds in held.items() if holds and row.executed == "unknown"}

    def faults_of(self, edit: Any) -> tuple[Fault, ...]:
        """Return the faults for which `Journal.approve` would refuse these arguments."""
        assert self.asked is not None
        try:
            check_edit(edit, self.record.args, self.asked.input_schema)
        except EditRefused as refused:
            return refused.faults
        return ()


class Event(NamedTuple):
    """One change of a call's state.

    Attributes:
        call: The call's id. Its record may have been pruned.
        failure: The error that the call then ended with, and the type of its exception.
        decision: What a person decided, if this is a decision.
        verdict: That decision as "approved", "edited", "denied", "ran" or "not_run".
    """

    number: int
    call: str
    state: str
    time: datetime
    by: str | None
    reason: str | None
    failure: tuple[Error, str | None] | None
    decision: Decision | None
    verdict: str | None


EVENTS = f"call_id, state, error, action, {VERDICT}, {EVENT_COLUMNS}"


def event_from(columns: Any) -> Event:
    """Return an event that was read as `EVENTS`."""
    call, state, error, action, verdict, *rest = columns
    number, time, by, reason = rest[:4]
    stored = from_json_column(error)
    return Event(
        *(number, call, state, moment(time), by, from_json_column(reason)),
        failure=stored and (error_from(stored), stored["exception"]),
        decision=action and decision_from(rest),
        verdict=action and verdict,
    )


class Said(NamedTuple):
    """Something that the user said."""

    revision: int
    time: datetime
    text: str


def said_from(columns: Any) -> Said:
    revision, time, text = columns
    return Said(revision, moment(time), json.loads(text))
