"""Asks the person at the client to approve a call, through MCP elicitation.

With the handshake, the proxy sends a request and waits. In the 2026 protocol it answers
`input_required` with a ticket, and the client repeats the call with the answer and that ticket.
"""

from __future__ import annotations

import asyncio
import json
import secrets
from dataclasses import dataclass
from hashlib import sha256
from time import monotonic
from typing import Any

from mcp import MCPError
from mcp.types import CLIENT_CAPABILITIES_META_KEY
from pydantic import ValidationError

from handrail._tools import ApprovalRequest, Caller
from handrail.mcp._calls import Request
from handrail.mcp._messages import Json, meta_of
from handrail.mcp._proxy.relay import ask
from handrail.mcp._upstream.policy import Policy

_QUESTION = "handrail/approval"
_PREFIX = "handrail."
_TICKET_SECONDS = 3600
_MAX_TICKETS = 10_000
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve this call"}},
    "required": ["approve"],
}


@dataclass(frozen=True)
class Ticket:
    """The state of a call between two rounds. It can be used once.

    Attributes:
        call: A digest of the caller, the tool and the arguments that the ticket is for.
        expires: When it expires, by the monotonic clock.
        approved: The call is approved, and the open question is the server's own.
        server_state: The `requestState` that the server sent with its question.
    """

    call: bytes
    expires: float
    approved: bool
    server_state: Any


class ClientApprover:
    """The approver of one call.

    Attributes:
        round: The request's `inputResponses` and `requestState`, as the server should get them.
        question: The `input_required` result to send the client, once approval has been asked for.
    """

    def __init__(
        self, tickets: dict[str, Ticket], client: Request, caller: Caller | None, policy: Policy
    ) -> None:
        self._tickets, self._client, self._caller = tickets, client, caller
        self._params = params = client.params or {}
        self._may_ask = policy.may_ask_client(params["name"])
        self._is_needed = policy.needs_approval(params["name"])
        self.round = {
            key: params[key] for key in ("inputResponses", "requestState") if key in params
        }
        self.question: Json | None = None
        self._ticket: Ticket | None = None
        state = params.get("requestState")
        # Without approval no ticket is issued, and the state may be that of a second proxy.
        if self._is_needed and isinstance(state, str) and state.startswith(_PREFIX):
            ticket = tickets.pop(state, None)
            if ticket and ticket.call == self._call_digest() and monotonic() < ticket.expires:
                self._ticket = ticket
            del self.round["requestState"]
            if not (self._ticket and self._ticket.approved):
                self.round = {}
            elif self._ticket.server_state is not None:
                self.round["requestState"] = self._ticket.server_state

    async def approve(self, request: ApprovalRequest) -> bool | None:
        if self._ticket:
            answers = self._params.get("inputResponses")
            answer = answers.get(_QUESTION) if isinstance(answers, dict) else None
            return self._ticket.approved or _verdict(answer)
        if not (self._may_ask and self._has_forms()):
            return None
        form = {"message": await asyncio.to_thread(_message, request), "requestedSchema": _FORM}
        if CLIENT_CAPABILITIES_META_KEY in meta_of(self._params):
            question = {"method": "elicitation/create", "params": {"mode": "form", **form}}
            self.question = {"resultType": "input_required", "inputRequests": {_QUESTION: question}}
            self.question["requestState"] = self._issue(approved=False)
            return None
        try:
            return _verdict(await ask(self._client, "elicitation/create", form))
        except (MCPError, ValidationError):
            return None

    def keep_approval(self, result: Json) -> Json:
        """Return the server's question with a ticket, so that its answer needs no new approval."""
        if not self._is_needed:
            return result
        return {**result, "requestState": self._issue(True, result.get("requestState"))}

    def _issue(self, approved: bool, server_state: Any = None) -> str:
        if len(self._tickets) >= _MAX_TICKETS:
            del self._tickets[next(iter(self._tickets))]
        state = _PREFIX + secrets.token_urlsafe()
        expires = monotonic() + _TICKET_SECONDS
        self._tickets[state] = Ticket(self._call_digest(), expires, approved, server_state)
        return state

    def _call_digest(self) -> bytes:
        who = self._caller and self._caller.id
        call = [who, self._params.get("name"), self._params.get("arguments") or {}]
        return sha256(json.dumps(call, sort_keys=True).encode()).digest()

    def _has_forms(self) -> bool:
        declared = meta_of(self._params).get(CLIENT_CAPABILITIES_META_KEY)
        if declared is None and (agreed := self._client.session.client_capabilities):
            declared = agreed.model_dump(exclude_none=True)
        modes = declared.get("elicitation") if isinstance(declared, dict) else None
        return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def _verdict(answer: Any) -> bool | None:
    match answer:
        case {"action": "accept", "content": {"approve": True}}:
            return True
        case {"action": "accept" | "decline"}:
            return False
    return None


def _message(request: ApprovalRequest) -> str:
    """Return the question, which shows all the arguments with invisible characters escaped."""
    text = json.dumps(request.args, ensure_ascii=False, indent=2)
    shown = (c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    return f"Run {request.tool} with these arguments?\n{''.join(shown)}"
