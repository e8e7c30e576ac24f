"""Turns a server's definitions into a toolbox's tools, as the policy and the lock permit."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from threading import Lock as Mutex
from typing import Any

from mcp import MCPError
from mcp.types import INTERNAL_ERROR
from pydantic_core import to_json

from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._journal.journal import Journal
from handrail._tools import Caller, Context, Throttle, Tool, Toolbox, dispatcher_of
from handrail.mcp._calls import Json, logger
from handrail.mcp._schemas import as_object, nested
from handrail.mcp._upstream.lock import Lock, objections
from handrail.mcp._upstream.policy import Policy
from handrail.mcp._upstream.tools import result_contract

Send = Callable[[Any], Awaitable[Json]]


async def _forward(arguments: Any, context: Context[Send]) -> Json:
    """Every proxied tool. Its value is the whole result, so limits and replays cover images."""
    return await context.deps(arguments)


def _not_yet(_: object) -> None:
    """Each call brings its own approver, which knows the client."""


@dataclass(frozen=True)
class Entry:
    """One definition's fate: a tool and how it is listed, or why it is withheld."""

    source: bytes
    tool: Tool | None = None
    listed: Json | None = None
    withheld: str | None = None


@dataclass(frozen=True)
class Shelf:
    """The tools of one connection, at one moment."""

    box: Toolbox
    entries: dict[str, Entry]

    def listing(self, caller: Caller | None) -> list[Json]:
        usable = [e for e in self.entries.values() if e.tool and e.tool.permits(caller)]
        return [entry.listed for entry in usable if entry.listed]


class Catalog:
    """Shared by all connections, so that no new connection or definition resets a tool's rate."""

    def __init__(self, policy: Policy, lock: Lock | None) -> None:
        self.policy, self.lock = policy, lock
        self._journal = Journal(policy.journal) if policy.journal else None
        self._known: dict[str, Entry] = {}
        self._throttles: dict[str, Throttle | None] = {}
        self._policy_fits = False
        self._building = Mutex()
        self._latest: tuple[bytes, Shelf] | None = None

    async def shelve(self, definitions: list[Json], *, whole: bool) -> Shelf:
        """Return the tools for a listing, or a page of one. An unchanged listing costs nothing."""
        source = to_json([whole, definitions])
        if self._latest and self._latest[0] == source:
            return self._latest[1]
        shelf = await asyncio.to_thread(self._build, definitions, whole)
        self._latest = source, shelf
        return shelf

    def _build(self, definitions: list[Json], whole: bool) -> Shelf:
        with self._building:
            if whole:
                self._check_policy(definitions)
            return self._shelve(definitions)

    def _check_policy(self, every_definition: list[Json]) -> None:
        if not self._policy_fits:  # Once it has, a tool that goes away is no typo.
            try:
                self.policy.check_against(every_definition)
            except DefinitionError as error:
                logger.error("%s", error)
                raise MCPError(INTERNAL_ERROR, f"The proxy's policy is wrong: {error}") from None
            self._policy_fits = True

    def _shelve(self, definitions: list[Json]) -> Shelf:
        box = Toolbox(journal=self._journal, approver=_not_yet)
        allowed = [tool for tool in definitions if self.policy.allows(tool["name"])]
        withheld = objections(allowed, self.lock)
        entries = {}
        for name, definition in {tool["name"]: tool for tool in allowed}.items():
            source = to_json([definition, withheld.get(name)])
            if name not in self._known or self._known[name].source != source:
                self._known[name] = self._judge(definition, withheld.get(name), source, box)
            entries[name] = self._known[name]
        for entry in entries.values():
            if entry.tool:
                dispatcher_of(box).add(entry.tool)
        return Shelf(box, entries)

    def _judge(self, definition: Json, objection: str | None, source: bytes, box: Toolbox) -> Entry:
        name = definition["name"]
        if objection:
            return _withhold(name, source, objection)
        try:
            options = self.policy.options(definition)
            tool = dispatcher_of(box).define(
                _forward, {**options, "name": name, "output": _output(definition)}
            )
        except DefinitionError as error:
            return _withhold(name, source, f"its definition cannot be enforced ({error})")
        tool.throttle = self._throttles.setdefault(name, tool.throttle)
        enforced = as_object({**tool.spec().input_schema, "type": "object"})
        return Entry(source, tool, {**definition, "inputSchema": enforced})


def _withhold(name: str, source: bytes, why: str) -> Entry:
    logger.warning("%r is withheld: %s", name, why)
    return Entry(source, withheld=why)


def _output(definition: Json) -> Contract[Any]:
    if definition.get("outputSchema") is None:
        return result_contract({"type": "object"})
    schema = result_contract(definition["outputSchema"]).schema
    return result_contract(nested(schema, "structuredContent"))
