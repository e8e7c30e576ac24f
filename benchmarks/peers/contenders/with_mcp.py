"""The official SDK's `MCPServer`, timed on the server object alone."""

import json

from mcp.server.mcpserver import MCPServer


def _server(function):
    server = MCPServer("bench")
    server.add_tool(function, name="tool")
    return server


def tool(function):
    server = _server(function)
    return lambda text: server.call_tool("tool", json.loads(text))


def returned(result):
    return result.structured_content["result"]


def tool_through_client(function):
    from mcp import Client

    async def call(text):
        async with Client(_server(function)) as client:
            result = await client.call_tool("tool", json.loads(text))
        if result.is_error:
            raise RuntimeError(result.content)

    return call
