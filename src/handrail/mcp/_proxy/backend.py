"""Answers `tools/list` and `tools/call` for the clients of one connection to the server."""

from __future__ import annotations

from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary

from mcp import MCPError, types
from pydantic_core import to_json

from handrail._core.logging import record
from handrail._core.results import Failure, failed
from handrail._tools import Caller, CallRequest
from handrail.mcp._calls import KEY, Request, call_tool, error_meta, error_result, mark_if_replayed
from handrail.mcp._messages import Json, meta_of
from handrail.mcp._proxy.approval import ClientApprover, Ticket
from handrail.mcp._proxy.catalog import Catalog, Listing
from handrail.mcp._proxy.relay import Relay
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.client import (
    NoValue,
    SharedListing,
    list_tools,
    parameter_headers,
    tool_result,
    tools_of_page,
)
from handrail.mcp._upstream.connection import NoAnswer

_ENVELOPE = (
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
    types.CLIENT_INFO_META_KEY,
)


class Backend:
    """One connection to the server, with its latest listing and its approval tickets."""

    def __init__(self, address: Address, catalog: Catalog) -> None:
        self.relay = Relay(address)
        self._catalog = catalog
        self._tickets: dict[str, Ticket] = {}
        self._listing: Listing | None = None
        self._listed_at = 0
        self._pending: WeakValueDictionary[bytes, SharedListing[Listing]] = WeakValueDictionary()

    async def list_tools(self, client: Request, caller: Caller | None) -> Json:
        changes = self.relay.list_changes
        page = await self.relay.forward(client, client.params, self._catalog.policy.timeout)
        first = (client.params or {}).get("cursor") is None
        if first and page.get("nextCursor") is None:
            listing = await self._store(tools_of_page(page), changes)
        else:
            if first:  # The policy is checked against all of the pages.
                await self._refresh(_envelope(client))
            listing = await self._catalog.compile(tools_of_page(page), whole=False)
            self._listing = None
        if "cacheScope" in page:
            page["cacheScope"] = "private"  # The filtered page depends on the caller.
        return {**page, "tools": listing.visible_to(caller)}

    async def call_tool(self, client: Request, caller: Caller | None) -> Json:
        params = client.params or {}
        name = params.get("name")
        if not isinstance(name, str) or not isinstance(params.get("arguments"), dict | None):
            raise MCPError(types.INVALID_PARAMS, "A call needs a name, and arguments in an object.")
        started = perf_counter()
        try:
            listing = await self._listing_for(client, name)
        except MCPError as error:
            failure = _listing_failure(name, error, caller, started)
            return _mark_complete(error_result(failure), client)
        entry = listing.entries.get(name)
        may_ask = self._catalog.policy.may_ask_client(name)
        approver = ClientApprover(self._tickets, client, caller, may_ask)

        async def send(arguments: Any) -> Json:
            assert entry and entry.listed
            meta = {key: value for key, value in meta_of(params).items() if key != KEY}
            # Send known keys only: a server that ignores case must not find a second "Name".
            sent = {"name": name, "arguments": arguments, "_meta": meta, **approver.round}
            sent |= {"task": params["task"]} if "task" in params else {}
            headers = parameter_headers(entry.listed, sent)
            return await tool_result(self.relay.forward(client, sent, None, headers))

        call = CallRequest(name, caller=caller, deps=send, approver=approver.approve)
        result = await call_tool(listing.box, client, call)
        if result.success:
            return _mark_complete(mark_if_replayed(result.data, result), client)
        if entry and entry.withheld:
            message = f"{name} is withheld, because {entry.withheld}."
            raise MCPError(types.INVALID_PARAMS, message, error_meta(result))
        if approver.question and result.error.category == "approval_required":
            return approver.question
        if not isinstance(result.exception, NoValue):
            return _mark_complete(error_result(result), client)
        answer = result.exception.answer
        if isinstance(answer, MCPError):
            raise MCPError(answer.code, answer.message, answer.data or error_meta(result))
        if answer.get("isError"):
            return {**answer, "_meta": error_meta(result) | meta_of(answer)}
        if answer.get("resultType") == "input_required" and entry and entry.tool:
            return approver.keep_approval(answer) if entry.tool.policy.approval else answer
        return answer

    async def _listing_for(self, client: Request, name: str) -> Listing:
        """Return a listing that is recent enough to decide a call of `name`."""

        def cached() -> Listing | None:
            # A server need not announce a change, so under a lock no earlier listing will do.
            current = self._listed_at == self.relay.list_changes and not self._catalog.lock
            listing = self._listing
            return listing if current and listing and name in listing.entries else None

        if listing := cached():
            return listing
        envelope = _envelope(client)  # The server's answer may depend on who asks.
        shared = self._pending.setdefault(to_json(envelope), SharedListing())
        return await shared.get(lambda: self._refresh(envelope), cached)

    async def _refresh(self, envelope: Json) -> Listing:
        changes, timeout = self.relay.list_changes, self._catalog.policy.timeout
        definitions = await list_tools(self.relay.connection, envelope, timeout)
        return await self._store(definitions, changes)

    async def _store(self, definitions: list[Json], changes: int) -> Listing:
        listing = await self._catalog.compile(definitions, whole=True)
        self._listing, self._listed_at = listing, changes
        return listing


def _envelope(client: Request) -> Json:
    meta = meta_of(client.params)
    return {key: meta[key] for key in _ENVELOPE if key in meta}


def _listing_failure(name: str, error: MCPError, caller: Caller | None, started: float) -> Failure:
    message = f"{name} did not run, because its contract could not be fetched. {error.message}"
    timed_out = isinstance(error, NoAnswer) and error.timed_out
    failure = failed("timeout" if timed_out else "tool_error", message, started)
    record(failure, "call", name[:128], caller=caller.id if caller else None)
    return failure


def _mark_complete(result: Json, client: Request) -> Json:
    modern = types.PROTOCOL_VERSION_META_KEY in meta_of(client.params)
    return {**result, "resultType": "complete"} if modern else result
