"""The values that say which call this is, and which calls are equal."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from functools import lru_cache
from hashlib import scrypt
from pathlib import PureWindowsPath
from typing import NamedTuple

from handrail._journal.calls import Row, digest_of

SECRET_PREFIX = "s"  # It sorts after every other digest, so that an index finds such a value.


class Place(NamedTuple):
    """Where a call stands in its conversation, as its host names it.

    The host is whatever takes the model's calls: `run`, a framework, an MCP server or the gate.
    Each id is short, printable text, and stays the same when a run is resumed.

    Attributes:
        id: Names this one call, among all of its caller's. A call that comes again with this id and
            equal arguments is resumed: it runs once it is approved, and is replayed once done.
        run: Names the run or connection. Only there can a model confirm a repeat.
        reply: Names the model's reply that holds the call.
        seen: The earlier replies of the run whose results the model has been given, oldest first.
            A notice counts only if it answered one of them.
        key: The idempotency key of a call that has none from the program.
        request: The id of the approval request that the call waited for, if the host has kept it.
        connection: If this is set, `after` and `origin` count only the calls that have it too, and
            a notice shows only their results.
        can_pause: Whether the host can pause the run and resume this call. If it cannot, and the
            conversation is not named, an approval is for any equal call of the caller.
        may_branch: Whether the run may have been resumed more than once, while `key` does not say
            which of the tool's effects this is. The journal then works that out from `seen`.
        also_in: The ids of other conversations that the model's history continues. Their locks
            hold for this call too.
        has_history: Whether `seen` comes from the model's own history. If not, the run is an
            object or a connection, and `seen` lists the replies that it has given a notice.
        is_models: Whether a model has made the call, and not the program.
        earlier: The tool, id and arguments of each call in the model's history, for `also_in`.
    """

    id: str | None = None
    run: str | None = None
    reply: str | None = None
    seen: Sequence[str] = ()
    key: str | None = None
    request: str | None = None
    connection: str | None = None
    can_pause: bool = False
    may_branch: bool = False
    also_in: tuple[str, ...] = ()
    has_history: bool = True
    is_models: bool = True
    earlier: Sequence[tuple[str, str | None, object]] = ()


class Server(NamedTuple):
    """The MCP server behind a tool.

    Attributes:
        label: The name that a person gave it, or else its command or URL without credentials.
        environment: If it has no name, a digest of its environment and credentials.
    """

    label: str
    is_named: bool
    environment: str | None = None

    def shown(self, salt: str) -> str:
        """Return the label to store. Of a command, whose words may be secret, only its program."""
        return self.label if self.is_named else _without_secrets(self.label, salt)


@lru_cache(256)
def _without_secrets(label: str, salt: str) -> str:
    digest = slow_digest(salt, label)[:10]
    if re.match("https?://", label, re.IGNORECASE):
        # The label of a URL has a quick digest, in angle brackets, for what may be a secret.
        return re.sub(r"<[0-9a-f]{10}>", f"<{digest}>", label)
    try:
        return f"{PureWindowsPath(shlex.split(label)[0]).name} #{digest}"
    except ValueError:
        return f"server #{digest}"


def default_conversation_of(server: str | None) -> str:
    """Return the id of the default conversation with an MCP server, given its name or identity.

    `None` stands for a proxy of several servers. Their tools' names tell those apart, so adding a
    server does not start a new conversation.
    """
    return f"mcp-{digest_of(server)[:12]}"


class Fingerprints(NamedTuple):
    """Digests of a call's arguments. Two calls are equal if they share either.

    Attributes:
        sent: The digest of the JSON as sent, ignoring spacing, key order and the spelling of
            numbers. It matches even if a default is random.
        validated: The digest of the validated values. It matches `"10.50"` to `10.5`, and a default
            to the same value written out. It is `sent` if the values cannot be compared.
        unsalted: If the arguments hold a secret, the two digests before they were salted. They are
            never stored, but a row of an older format may hold them.
    """

    sent: str
    validated: str
    unsalted: tuple[str, ...] = ()

    def salted(self, salt: str) -> Fingerprints:
        plain = self.sent, self.validated
        return Fingerprints(slow_digest(salt, self.sent), slow_digest(salt, self.validated), plain)

    def match(self, row: Row) -> bool:
        own = (self.sent, self.validated, *self.unsalted)
        return row.sent in own or row.validated in own or row.original in own


def secret_value(salt: str, digest: str) -> str:
    """Return what is stored in place of the digest of an `exclusive` value that tells a secret."""
    return SECRET_PREFIX + slow_digest(salt, digest)


@lru_cache(256)
def slow_digest(salt: str, text: str) -> str:
    """Return a digest of text that covers a secret. Each guess at it takes 8 MiB and some 20 ms."""
    data = text.encode(errors="surrogatepass")
    return scrypt(data, salt=salt.encode(), n=2**13, r=8, p=1, dklen=16).hex()
