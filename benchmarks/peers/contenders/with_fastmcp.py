"""Timed on the server object alone, with no client or transport."""

import json

from fastmcp import FastMCP


def _server(function, timeout=None):
    server = FastMCP("bench")
    server.tool(function, name="tool", timeout=timeout)
    return server


def tool(function, timeout=None):
    server = _server(function, timeout)
    return lambda text: server.call_tool("tool", json.loads(text))


tool_with_timeout = tool


def returned(result):
    return result.structured_content["result"]


def tool_through_client(function):
    from fastmcp import Client

    async def call(text):
        async with Client(_server(function)) as client:
            return await client.call_tool("tool", json.loads(text))

    return call


async def call_with_retries(function):
    from contextlib import suppress

    from fastmcp.exceptions import ToolError
    from fastmcp.server.middleware.error_handling import RetryMiddleware

    server = _server(function)
    server.add_middleware(RetryMiddleware(base_delay=0))
    with suppress(ToolError):
        await server.call_tool("tool", {})
