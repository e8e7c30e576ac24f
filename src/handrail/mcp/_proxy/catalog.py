"""Turns a server's definitions into a toolbox's tools, as the policy and the lock permit."""

from __future__ import annotations

import asyncio
import operator
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcp import MCPError
from mcp.types import INTERNAL_ERROR
from mcp.types import Tool as ToolDefinition
from pydantic import ValidationError
from pydantic_core import to_json

from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._journal.journal import Journal
from handrail._schema.graph import as_dict
from handrail._tools import (
    Caller,
    Context,
    Server,
    Throttle,
    Tool,
    Toolbox,
    ToolOptions,
    dispatcher_of,
)
from handrail.mcp._conversations import Conversations
from handrail.mcp._messages import Json, logger
from handrail.mcp._schemas import as_object, nested
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.identity import server_at
from handrail.mcp._upstream.lock import Lock
from handrail.mcp._upstream.policy import Policy
from handrail.mcp._upstream.tools import (
    RemoteTool,
    fields_of,
    result_contract,
    texts_of,
    warn_withheld,
    withheld_tools,
)

Send = Callable[[Any], Awaitable[Json]]


async def _forward(arguments: Any, context: Context[Send]) -> Json:
    """Send a call to the server. Every proxied tool is this function.

    It returns the whole MCP result, so that size limits and replays cover images too.
    """
    return await context.deps(arguments)


def _undecided(_: object) -> None:
    """Approve nothing: each call brings its own approver, which can ask that call's client."""


@dataclass(frozen=True)
class Entry:
    """A compiled definition.

    Attributes:
        source: The JSON that it was compiled from, by which a change is noticed.
        tool: The tool, unless it is withheld.
        remote: How the tool is called on the server.
        listed: The definition that clients are shown, with the schema that is enforced.
        withheld: Why the tool is withheld, if it is.
    """

    source: bytes
    tool: Tool | None = None
    remote: RemoteTool | None = None
    listed: Json | None = None
    withheld: str | None = None


@dataclass(frozen=True)
class Listing:
    """The compiled tools of one listing, and the toolbox that holds them."""

    box: Toolbox
    entries: dict[str, Entry]

    def visible_to(self, caller: Caller | None, *, modern: bool) -> list[Json]:
        """Return the definitions that `caller` has the scopes for, as its client can read them."""
        usable = (e for e in self.entries.values() if e.tool and e.tool.permits(caller))
        listed = [entry.listed for entry in usable if entry.listed]
        return listed if modern else list(map(_before_2026, listed))


class _Compiled(NamedTuple):
    """A listing, and what it was compiled from."""

    kind: tuple[bool, bool, int]
    definitions: list[Json]
    source: bytes
    listing: Listing


class Catalog:
    """Compiles listings.

    All connections share one catalog, so that no new connection or definition resets a rate limit.
    """

    def __init__(self, policy: Policy, lock: Lock | None) -> None:
        self.policy, self.lock = policy, lock
        self.conversations = Conversations()
        self.journal = Journal(policy.journal) if policy.journal else None
        self._known: dict[str, Entry] = {}
        self._throttles: dict[str, Throttle | None] = {}
        self._policy_fits = False
        self._building = threading.Lock()
        self._latest: _Compiled | None = None

    async def compile(
        self, address: Address, definitions: list[Json], *, whole: bool, sends_headers: bool
    ) -> Listing:
        """Compile a `whole` listing, or one page. An unchanged one is not compiled again.

        `sends_headers` is that of `withheld_tools`.
        """
        old, kind = self._latest, (whole, sends_headers, len(definitions))
        if old and old.kind == kind and all(map(operator.is_, definitions, old.definitions)):
            return old.listing
        source = to_json(definitions)  # Text is compared, because in Python `1 == True`.
        if old and (old.kind, old.source) == (kind, source):
            listing = old.listing
        else:
            listing = await asyncio.to_thread(
                self._build, address, definitions, whole, sends_headers
            )
        self._latest = _Compiled(kind, definitions, source, listing)
        return listing

    def _build(
        self, address: Address, definitions: list[Json], whole: bool, sends_headers: bool
    ) -> Listing:
        with self._building:
            if whole and not self._policy_fits:  # Once it has fitted, a missing tool is no typo.
                try:
                    self.policy.check_against(definitions)
                except DefinitionError as error:
                    logger.error("%s", error)
                    message = f"The proxy's policy is wrong: {error}"
                    raise MCPError(INTERNAL_ERROR, message) from None
                self._policy_fits = True
            return self._compile_all(
                server_at(address, self.policy.server), definitions, sends_headers
            )

    def _compile_all(self, server: Server, definitions: list[Json], sends_headers: bool) -> Listing:
        box = Toolbox(journal=self.journal, approver=_undecided)
        allowed = [tool for tool in definitions if self.policy.allows(tool["name"])]
        withheld = withheld_tools(allowed, self.lock, sends_headers=sends_headers)
        entries = {}
        for name, definition in {tool["name"]: tool for tool in allowed}.items():
            source = to_json([definition, withheld.get(name)])
            if name not in self._known or self._known[name].source != source:
                self._known[name] = self._compile(
                    server, definition, withheld.get(name), source, box
                )
            entries[name] = self._known[name]
        for entry in entries.values():
            if entry.tool:
                dispatcher_of(box).add(entry.tool)
        return Listing(box, entries)

    def _compile(
        self, server: Server, definition: Json, reason: str | None, source: bytes, box: Toolbox
    ) -> Entry:
        name = definition["name"]
        if reason:
            return _withhold(name, source, reason)
        try:
            remote = RemoteTool(definition, self.policy)
            options: ToolOptions = {"name": name, "output": _output(remote)}
            tool = remote.define(dispatcher_of(box), _forward, server, options)
            listed = _listed(remote, tool)
        except DefinitionError as error:
            return _withhold(name, source, f"its definition cannot be enforced ({error})")
        tool.data_to_record = _data_to_record
        tool.throttle = self._throttles.setdefault(name, tool.throttle)
        return Entry(source, tool, remote, listed)


def _data_to_record(result: Json) -> Any:
    """Return what a conversation keeps of a whole result: its structured content, or its text."""
    return fields_of(result.get("structuredContent") or "\n".join(texts_of(result)))


def _before_2026(listed: Json) -> Json:
    """Leave out an output schema that is not an object's, for which a client would list no tool."""
    if (listed.get("outputSchema") or {}).get("type") == "object":
        return listed
    return {key: value for key, value in listed.items() if key != "outputSchema"}


def _withhold(name: str, source: bytes, why: str) -> Entry:
    warn_withheld(name, why)
    return Entry(source, withheld=why)


def _output(remote: RemoteTool) -> Contract[Any]:
    """Return the contract for a whole result."""
    if remote.output_schema is None:
        return result_contract({"type": "object"})
    schema = result_contract(remote.output_schema).schema
    return result_contract(nested(schema, "structuredContent"))


def _listed(remote: RemoteTool, tool: Tool) -> Json:
    """Return the definition to show clients. For one malformed tool they refuse all tools."""
    listed = {**remote.definition}
    listed["inputSchema"] = as_object({**tool.spec().input_schema, "type": "object"})
    if remote.output_schema is not None:  # Clients check results against it too.
        schema = as_dict(remote.output_schema)
        listed["outputSchema"] = as_object(schema) or schema
    try:
        ToolDefinition.model_validate(listed, strict=True, by_name=False)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DefinitionError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    return listed
