"""The words for states and decisions. Pages, filters, searches and the CSV file all use them."""

from __future__ import annotations

from handrail._core.results import NOTHING_NEW
from handrail._journal.reader import Call
from handrail._policy.wording import denied
from handrail.inbox._text import to_json

STATES = {
    "pending": "Waiting",
    "approved": "Approved, not run yet",
    "running": "Running",
    "unknown": "Outcome unknown",
    "succeeded": "Succeeded",
    "failed": "Failed",
    "not_run": "Did not run",
    "refused": "Refused",
    "replayed": "Repeat, not run again",
    "denied": "Denied",
    "expired": "Expired",
    "withdrawn": "Withdrawn",
}
VERDICTS = {
    "approved": "Approved",
    "edited": "Approved with changes",
    "denied": "Denied",
    "ran": "Settled: it ran",
    "not_run": "Settled: it did not run",
}
LITERALS = {"true": "yes", "false": "no", "null": "no value"}
TONES = {
    **dict.fromkeys(("approved", "edited", "succeeded", "ran"), "good"),
    **dict.fromkeys(("pending", "unknown"), "warn"),
    **dict.fromkeys(("failed", "refused", "denied"), "bad"),
}


def told(call: Call) -> str | None:
    """Return what an agent is told of a call as it now stands, apart from its result."""
    record = call.record
    if record.state == "denied":
        return f"{record.tool} {denied(call.row).reason}"
    if record.state == "pending" and call.request:
        return f"{record.tool} did not run, because it needs a person's approval."
    if record.state == "succeeded" and not call.has_result:
        return f"{record.tool} ran earlier, as a person has confirmed, but its result was lost."
    notes = [record.error.message] if record.error and record.state != "running" else []
    if call.is_edited and record.executed != "no":
        notes.append(f"[A reviewer changed the arguments of this call to: {to_json(record.args)}]")
    return "\n".join(notes + [NOTHING_NEW] * (record.state == "replayed")) or None
