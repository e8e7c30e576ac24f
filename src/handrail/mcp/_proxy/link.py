"""One connection to the server, with its tools behind a toolbox."""

from __future__ import annotations

from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary

from mcp import MCPError, types
from pydantic_core import to_json

from handrail._core.logging import record
from handrail._core.results import Failure, failed
from handrail._tools import Caller
from handrail.mcp._calls import KEY, Json, Request, call_tool, details, error_result, replay_mark
from handrail.mcp._proxy.catalog import Catalog, Shelf
from handrail.mcp._proxy.consent import Consent, Ticket
from handrail.mcp._proxy.relay import Relay
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.connection import Unanswered, meta_of
from handrail.mcp._upstream.tools import (
    NoValue,
    SharedListing,
    argument_headers,
    list_tools,
    tools_on,
    value_of,
)

_ENVELOPE = (
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
    types.CLIENT_INFO_META_KEY,
)


class Link:
    def __init__(self, address: Address, catalog: Catalog) -> None:
        self.relay = Relay(address)
        self._catalog = catalog
        self._tickets: dict[str, Ticket] = {}
        self._shelf: Shelf | None = None
        self._shelved_at = 0
        self._listings: WeakValueDictionary[bytes, SharedListing[Shelf]] = WeakValueDictionary()

    async def list_tools(self, client: Request, caller: Caller | None) -> Json:
        changes = self.relay.list_changes
        page = await self.relay.forward(client, client.params, self._catalog.policy.timeout)
        first = (client.params or {}).get("cursor") is None
        if first and page.get("nextCursor") is None:
            shelf = await self._shelve_all(tools_on(page), changes)
        else:
            if first:
                await self._refresh(
                    _envelope(client)
                )  # The policy is checked against all of the pages.
            shelf, self._shelf = await self._catalog.shelve(tools_on(page), whole=False), None
        if "cacheScope" in page:
            page["cacheScope"] = "private"  # It depends on the caller now.
        return {**page, "tools": shelf.listing(caller)}

    async def call_tool(self, client: Request, caller: Caller | None) -> Json:
        params = client.params or {}
        name = params.get("name")
        if not isinstance(name, str) or not isinstance(params.get("arguments"), dict | None):
            raise MCPError(types.INVALID_PARAMS, "A call needs a name, and arguments in an object.")
        started = perf_counter()
        try:
            shelf = await self._shelf_for(client, name)
        except MCPError as error:
            return _completed(error_result(_unlisted(name, error, caller, started)), client)
        entry = shelf.entries.get(name)
        consent = Consent(self._tickets, client, caller, self._catalog.policy.may_ask_client(name))

        async def send(arguments: Any) -> Json:
            assert entry and entry.listed
            meta = {key: value for key, value in meta_of(params).items() if key != KEY}
            # Known keys only: a server that ignores letter case must not find a second "Name".
            sent = {"name": name, "arguments": arguments, "_meta": meta, **consent.round}
            sent |= {"task": params["task"]} if "task" in params else {}
            headers = argument_headers(entry.listed, sent)
            return await value_of(self.relay.forward(client, sent, None, headers))

        result = await call_tool(
            shelf.box, client, name, caller=caller, deps=send, approver=consent.approve
        )
        if result.success:
            return _completed(replay_mark(result.data, result), client)
        if entry and entry.withheld:
            message = f"{name} is withheld, because {entry.withheld}."
            raise MCPError(types.INVALID_PARAMS, message, details(result))
        if consent.question and result.error.category == "approval_required":
            return consent.question
        if not isinstance(result.exception, NoValue):
            return _completed(error_result(result), client)
        answer = result.exception.answer
        if isinstance(answer, MCPError):
            raise MCPError(answer.code, answer.message, answer.data or details(result))
        if answer.get("isError"):
            return {**answer, "_meta": details(result) | meta_of(answer)}
        if answer.get("resultType") == "input_required" and entry and entry.tool:
            return consent.carried_over(answer) if entry.tool.policy.approval else answer
        return answer

    async def _shelf_for(self, client: Request, name: str) -> Shelf:
        def cached() -> Shelf | None:
            # A server need not announce a change, so a lock is worth only as much as a fresh list.
            current = self._shelved_at == self.relay.list_changes and not self._catalog.lock
            return self._shelf if current and self._shelf and name in self._shelf.entries else None

        if shelf := cached():
            return shelf
        envelope = _envelope(client)  # The server's answer may depend on who asks.
        listing = self._listings.setdefault(to_json(envelope), SharedListing())
        return await listing.get(lambda: self._refresh(envelope), cached)

    async def _refresh(self, envelope: Json) -> Shelf:
        changes, timeout = self.relay.list_changes, self._catalog.policy.timeout
        definitions = await list_tools(self.relay.connection, envelope, timeout)
        return await self._shelve_all(definitions, changes)

    async def _shelve_all(self, definitions: list[Json], changes: int) -> Shelf:
        shelf = await self._catalog.shelve(definitions, whole=True)
        self._shelf, self._shelved_at = shelf, changes
        return shelf


def _envelope(client: Request) -> Json:
    meta = meta_of(client.params)
    return {key: meta[key] for key in _ENVELOPE if key in meta}


def _unlisted(name: str, error: MCPError, caller: Caller | None, started: float) -> Failure:
    message = f"{name} did not run, because its contract could not be fetched. {error.message}"
    timed_out = isinstance(error, Unanswered) and error.timed_out
    failure = failed("timeout" if timed_out else "tool_error", message, started)
    record(failure, "call", name[:128], caller=caller.id if caller else None)
    return failure


def _completed(result: Json, client: Request) -> Json:
    modern = types.PROTOCOL_VERSION_META_KEY in meta_of(client.params)
    return {**result, "resultType": "complete"} if modern else result
