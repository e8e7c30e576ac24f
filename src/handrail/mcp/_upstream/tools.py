"""Listing and calling a server's tools, and meeting a server when there is no client to relay."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from mcp import MCPError, types
from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map
from mcp.types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from handrail._contract.contract import Contract
from handrail._core.errors import ToolError
from handrail._json.values import Limits
from handrail.mcp._calls import Json
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.connection import Connection, Unanswered, meta_of

T = TypeVar("T")

_MAX_PAGES = 1000
_RESULT_LIMITS = Limits(max_bytes=256 * 2**20)


def tools_on(page: Json) -> list[Json]:
    tools = page.get("tools")
    if isinstance(tools, list) and all(
        isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in tools
    ):
        return tools
    raise MCPError(types.INTERNAL_ERROR, "The MCP server's list of tools is malformed.")


async def list_tools(connection: Connection, envelope: Json, timeout: float) -> list[Json]:
    """Every page of the server's tools. `envelope` is the `_meta` that its era asks for."""
    tools: list[Json] = []
    params: Json = {"_meta": envelope}
    for _ in range(_MAX_PAGES):
        page = await connection.request("tools/list", params, timeout)
        tools += tools_on(page)
        if page.get("nextCursor") is None:
            return tools
        params = {"_meta": envelope, "cursor": page["nextCursor"]}
    raise MCPError(types.INTERNAL_ERROR, f"The MCP server lists over {_MAX_PAGES} pages of tools.")


class SharedListing(Generic[T]):
    """Lets concurrent calls share one listing of the server's tools, or its error.

    A call only gets a listing that was requested after the call arrived, because an earlier one
    may have missed a change. If the call that is listing is cancelled, the next one takes over.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._requested = self._answered = 0  # The numbers of the latest listings.
        self._outcome: T | MCPError

    async def get(
        self, fetch: Callable[[], Awaitable[T]], cached: Callable[[], T | None] = lambda: None
    ) -> T:
        """Return a result of `fetch`, unless `cached` has one when this call's turn comes."""
        arrived = self._requested
        async with self._turn:
            if (known := cached()) is not None:
                return known
            if self._answered <= arrived:
                self._requested += 1
                try:
                    self._outcome = await fetch()
                except MCPError as error:
                    self._outcome = error
                self._answered = self._requested
            if isinstance(self._outcome, MCPError):
                raise self._outcome.with_traceback(None)  # Or it would grow with each call.
            return self._outcome


def argument_headers(definition: Json, params: Json) -> dict[str, str]:
    if types.PROTOCOL_VERSION_META_KEY not in meta_of(params):
        return {}
    return mcp_param_headers(x_mcp_header_map(definition["inputSchema"]), params["arguments"])


def result_contract(schema: Any) -> Contract[Any]:
    """Formats are left as hints: a result that is refused has had its effect all the same."""
    return Contract.from_schema(schema, formats=False, limits=_RESULT_LIMITS)


class NoValue(ToolError):
    """The server answered a call, but not with a value. `answer` is what it said instead."""

    answer: Json | MCPError


async def value_of(call: Awaitable[Json]) -> Json:
    """The result of a `tools/call`, if the tool finished and did not fail."""
    try:
        result = await call
    except Unanswered as error:
        raise ToolError(error.message, retryable=True, executed=error.executed) from error
    except MCPError as error:
        # Even "invalid params" is no proof that the tool did not run: servers use it for results.
        failure = NoValue(f"The MCP server reported an error: {error.message}")
        failure.answer = error
        raise failure from None
    kind = "task" if "task" in result and "content" not in result else result.get("resultType")
    if kind == "input_required":
        failure = NoValue("The MCP server asked for more input.", executed="no")
    elif kind not in (None, "complete"):
        failure = NoValue("The MCP server goes on with the call in the background.")
    elif result.get("isError"):
        failure = NoValue("\n".join(texts_of(result)) or "The tool failed.")
    else:
        return result
    failure.answer = result
    raise failure


def texts_of(result: Json) -> list[str]:
    blocks = result.get("content")
    return [
        block["text"]
        for block in (blocks if isinstance(blocks, list) else ())
        if isinstance(block, dict) and block.get("type") == "text" and "text" in block
        if isinstance(block["text"], str)
    ]


@dataclass(frozen=True)
class Session:
    connection: Connection
    envelope: Json
    timeout: float

    async def list_tools(self) -> list[Json]:
        return await list_tools(self.connection, self.envelope, self.timeout)

    async def call_tool(self, definition: Json, arguments: Any) -> Json:
        params = {"name": definition["name"], "arguments": arguments, "_meta": self.envelope}
        headers = argument_headers(definition, params)
        return await value_of(self.connection.request("tools/call", params, None, headers=headers))


@asynccontextmanager
async def open_session(
    address: Address, timeout: float, capabilities: Json
) -> AsyncIterator[Session]:
    connection = Connection(address)
    try:
        yield Session(connection, await _greet(connection, capabilities, timeout), timeout)
    finally:
        await connection.close()


async def _greet(connection: Connection, capabilities: Json, timeout: float) -> Json:
    """The handshake comes first, as some older servers do not survive a newer era's probe."""
    us = {"name": "handrail", "version": version("handrail")}
    hello = {
        "protocolVersion": LATEST_HANDSHAKE_VERSION,
        "capabilities": capabilities,
        "clientInfo": us,
    }
    try:
        await connection.request("initialize", hello, timeout)
    except Unanswered:
        raise
    except MCPError:
        return {
            types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            types.CLIENT_CAPABILITIES_META_KEY: capabilities,
            types.CLIENT_INFO_META_KEY: us,
        }
    await connection.notify("notifications/initialized", None)
    return {}
