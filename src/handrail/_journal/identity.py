"""The values that identify one tool call in the journal."""

from __future__ import annotations

import json
from hashlib import sha256
from typing import NamedTuple


class Fingerprints(NamedTuple):
    """Digests of a call's arguments.

    Two calls have the same arguments if their `sent` digests match, or if their `validated` digests
    (for claims) or `requested` digests (for approval requests) do.

    Attributes:
        sent: The digest of the JSON as sent, ignoring spacing, key order and the spelling of
            numbers. It still matches when a default is random, and it is the only digest in rows of
            format 1.
        validated: The digest of the validated values. It matches `"10.50"` to `10.5`, and a default
            to the same value written out. It is `None` if the values cannot be compared.
        requested: The digest of the validated values together with the names of the arguments that
            were given.
    """

    sent: str
    validated: str | None
    requested: str | None

    def match(self, *digests: str | None) -> bool:
        """Return whether any of `digests` equals this call's `sent` or `validated` digest."""
        return any(digest and digest in (self.sent, self.validated) for digest in digests)


class Server(NamedTuple):
    """The MCP server behind a tool: the name that a person gave it, or else its command or URL."""

    label: str
    is_named: bool


class RunLink(NamedTuple):
    """A call's place in a run, or in a framework's run.

    Attributes:
        run: The id of the run in which the model first made this call.
        earlier_runs: The runs that this one follows up. Their unknown outcomes lock the tool in
            this run too.
        alias: An id for one call of one reply. A follow-up that repeats a waiting call gives it the
            same alias, so that the two calls share a claim.
        is_resumed: Whether the call was waiting before, and so may already have an approval
            request.
        request: The id of that approval request, if it is known.
        earlier_requests: The approval requests of earlier calls that failed. Another run or a
            direct call may have spent one, and an unknown outcome of that call then locks the tool
            in this run too.
    """

    run: str | None = None
    earlier_runs: tuple[str, ...] = ()
    alias: str | None = None
    is_resumed: bool = False
    request: str | None = None
    earlier_requests: tuple[str, ...] = ()


class CallIdentity(NamedTuple):
    """Who called which tool with which arguments, and where.

    Attributes:
        holder: A random id that marks the journal rows that this one call owns.
        is_explicit: Whether the program named the conversation. Only then are approval requests
            bound to the conversation.
    """

    caller: str | None
    tool: str
    fingerprints: Fingerprints
    holder: str
    server: Server | None
    conversation: str | None
    is_explicit: bool
    link: RunLink

    @property
    def server_label(self) -> str:
        return self.server.label if self.server else ""

    @property
    def bound_conversation(self) -> str:
        return (self.is_explicit and self.conversation) or ""

    def key_id(self, key: str) -> str:
        """Return the digest of `key` with this caller and tool. It ignores the MCP server."""
        return digest_of(self.caller, self.tool, key)

    def claim_id(self, key: str) -> str:
        """Return the id of this call's claim on `key`.

        It is `key_id`, except that it includes the name of a named MCP server, so that two such
        servers can use the same key.
        """
        if self.server and self.server.is_named:
            return digest_of(self.caller, self.tool, key, self.server.label)
        return self.key_id(key)


def digest_of(*parts: str | None) -> str:
    """Return a short digest, so that text of any length and any characters fits an index."""
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]
