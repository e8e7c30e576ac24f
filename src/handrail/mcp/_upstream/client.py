"""Lists and calls a server's tools."""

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
from handrail.mcp._messages import Json, meta_of
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.connection import Connection, NoAnswer

T = TypeVar("T")

_MAX_PAGES = 1000
_RESULT_LIMITS = Limits(max_bytes=256 * 2**20)


def tools_of_page(page: Json) -> list[Json]:
    """Return the definitions on one page of a listing, or raise `MCPError` if it is malformed."""
    tools = page.get("tools")
    if isinstance(tools, list) and all(
        isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in tools
    ):
        return tools
    raise MCPError(types.INTERNAL_ERROR, "The MCP server's list of tools is malformed.")


async def list_tools(connection: Connection, envelope: Json, timeout: float) -> list[Json]:
    """Return the tools of every page. `envelope` is the `_meta` that the 2026 protocol requires."""
    tools: list[Json] = []
    params: Json = {"_meta": envelope}
    for _ in range(_MAX_PAGES):
        page = await connection.request("tools/list", params, timeout)
        tools += tools_of_page(page)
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


def parameter_headers(definition: Json, params: Json) -> dict[str, str]:
    """Return the HTTP headers that repeat the arguments marked with `x-mcp-header`."""
    if types.PROTOCOL_VERSION_META_KEY not in meta_of(params):
        return {}
    return mcp_param_headers(x_mcp_header_map(definition["inputSchema"]), params["arguments"])


def result_contract(schema: Any) -> Contract[Any]:
    """Return the contract for a result. Formats are not enforced, as the tool has already run."""
    return Contract.from_schema(schema, formats=False, limits=_RESULT_LIMITS)


class NoValue(ToolError):
    """The server answered a call, but not with a value. `answer` is what it said instead."""

    answer: Json | MCPError


async def tool_result(call: Awaitable[Json]) -> Json:
    """Return the result of a `tools/call` that finished and succeeded, or raise `ToolError`."""
    try:
        result = await call
    except NoAnswer as error:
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
    """Return the text of each text block of a result."""
    blocks = result.get("content")
    return [
        block["text"]
        for block in (blocks if isinstance(blocks, list) else ())
        if isinstance(block, dict) and block.get("type") == "text" and "text" in block
        if isinstance(block["text"], str)
    ]


@dataclass(frozen=True)
class Client:
    """handrail's own client, for `mount` and `lock`, which have no other client to relay."""

    connection: Connection
    envelope: Json
    timeout: float

    async def list_tools(self) -> list[Json]:
        return await list_tools(self.connection, self.envelope, self.timeout)

    async def call_tool(self, definition: Json, arguments: Any) -> Json:
        params = {"name": definition["name"], "arguments": arguments, "_meta": self.envelope}
        headers = parameter_headers(definition, params)
        return await tool_result(
            self.connection.request("tools/call", params, None, headers=headers)
        )


@asynccontextmanager
async def open_client(
    address: Address, timeout: float, capabilities: Json
) -> AsyncIterator[Client]:
    connection = Connection(address)
    try:
        yield Client(connection, await _negotiate(connection, capabilities, timeout), timeout)
    finally:
        await connection.close()


async def _negotiate(connection: Connection, capabilities: Json, timeout: float) -> Json:
    """Agree on a protocol version, and return the `_meta` that each request then needs.

    The handshake is tried first, because some older servers exit on a request of the 2026 protocol.
    """
    us = {"name": "handrail", "version": version("handrail")}
    hello = {
        "protocolVersion": LATEST_HANDSHAKE_VERSION,
        "capabilities": capabilities,
        "clientInfo": us,
    }
    try:
        await connection.request("initialize", hello, timeout)
    except NoAnswer:
        raise
    except MCPError:
        return {
            types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            types.CLIENT_CAPABILITIES_META_KEY: capabilities,
            types.CLIENT_INFO_META_KEY: us,
        }
    await connection.notify("notifications/initialized", None)
    return {}
