"""The public records of a journal, and how each is built from a row of its table."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from handrail._journal.database import from_json_column
from handrail._journal.edits import masked
from handrail._journal.schema import OPEN

# `{now}` stands for the present time.
APPROVAL_COLUMNS = f"""
    id, tool, caller, CASE WHEN {OPEN} AND expires <= {{now}} THEN 'expired' ELSE state END,
    created, expires, conversation, server, decided_by,
    arguments, edit, why, reason, description, input_schema
"""
CLAIM_COLUMNS = "id, tool, key, caller, state, created, updated, conversation, server"
DECISION_COLUMNS = """
    time, action, decided_by, reason, tool, caller, conversation, server, id, arguments, edit,
    executed
"""


@dataclass(frozen=True, slots=True)
class Approval:
    """A stored request for approval.

    Attributes:
        id: The id to pass to `Journal.approve` or `deny`.
        tool: The name of the tool.
        args: The arguments as JSON, with defaults filled in and secrets masked. After an edit,
            they are the edited ones.
        caller: The id of the caller, if there is one.
        state: A request is open while it is pending, approved or denied. It is spent once its
            call has started.
        created: When the request was made.
        expires: When the request expires. Its answer is void from then on too.
        conversation: The id of the conversation that the request is bound to, if any.
        server: The MCP server that the request is bound to, if any.
        why: The reasons of the rules that asked for a review.
        by: Who answered, if that was given.
        reason: The reason for the answer, if one was given.
        description: The tool's description at the time. A request of format 1 has none.
        input_schema: The tool's input schema at the time. A request of format 1 has none.
    """

    id: str
    tool: str
    args: Any
    caller: str | None
    state: Literal["pending", "approved", "denied", "spent", "withdrawn", "expired"]
    created: datetime
    expires: datetime
    conversation: str | None = None
    server: str | None = None
    why: tuple[str, ...] = ()
    by: str | None = None
    reason: str | None = None
    description: str | None = field(default=None, repr=False)
    input_schema: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Claim:
    """The record that a call has started, which keeps it from running twice.

    Attributes:
        id: The id to pass to `Journal.resolve`.
        tool: The name of the tool.
        key: The call's idempotency key. A call that has none is given a random one.
        caller: The id of the caller, if there is one.
        state: "running", "unknown" or "done". Only "done" is settled. A claim whose process crashed
            stays "running".
        created: When the key was claimed.
        updated: When the state last changed.
        conversation: The id of the call's conversation, if it has one.
        server: The MCP server behind the tool, if there is one.
    """

    id: str
    tool: str
    key: str
    caller: str | None
    state: Literal["running", "unknown", "done"]
    created: datetime
    updated: datetime
    conversation: str | None = None
    server: str | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    """One answer to an approval request, or the settling of one claim.

    Attributes:
        time: When it was decided.
        action: What was decided.
        by: Who decided, if that was given. It is "approver" for a toolbox's approver.
        reason: Why, if that was given.
        tool: The name of the tool.
        caller: The id of the call's caller, if it has one.
        conversation: The id of the call's conversation, if it has one.
        server: The MCP server behind the tool, if there is one.
        id: The id of the request or the claim.
        args: The arguments as they were shown. A claim has them only in a conversation.
        edited_args: The arguments that were approved in their place, if they were edited.
        executed: For "resolve", whether the tool had run.
    """

    time: datetime
    action: Literal["approve", "deny", "resolve"]
    by: str | None
    reason: str | None
    tool: str
    caller: str | None
    conversation: str | None
    server: str | None
    id: str
    args: Any
    edited_args: Any
    executed: Literal["yes", "no"] | None


def approval_from(row: Any) -> Approval:
    id, tool, caller, state, created, expires, conversation, server, by, *texts = row
    shown, edit, why, reason, description, input_schema = map(from_json_column, texts)
    return Approval(
        id=id,
        tool=tool,
        args=shown if edit is None else masked(edit, shown, input_schema),
        caller=caller or None,
        state=state,
        created=_moment(created),
        expires=_moment(expires),
        conversation=conversation or None,
        server=server or None,
        why=tuple(why or ()),
        by=by,
        reason=reason,
        description=description,
        input_schema=input_schema,
    )


def claim_from(row: Any) -> Claim:
    id, tool, key, caller, state, created, updated, conversation, server = row
    return Claim(
        id=id,
        tool=tool,
        key=json.loads(key),
        caller=caller or None,
        state=state,
        created=_moment(created),
        updated=_moment(updated),
        conversation=conversation,
        server=server or None,
    )


def decision_from(row: Any) -> Decision:
    seconds, action, by, reason, tool, caller, conversation, server, id, args, edit, executed = row
    return Decision(
        time=_moment(seconds),
        action=action,
        by=by,
        reason=from_json_column(reason),
        tool=tool,
        caller=caller or None,
        conversation=conversation or None,
        server=server or None,
        id=id,
        args=from_json_column(args),
        edited_args=from_json_column(edit),
        executed=executed,
    )


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
