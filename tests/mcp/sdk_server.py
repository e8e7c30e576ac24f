"""A server of both MCP versions on the SDK, with the tools that the conformance suite calls."""

import json
import sys

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

from tests.mcp.contents import AUDIO, IMAGE, RESOURCE, TEXT

server = MCPServer("sdk", log_level="ERROR")
blocks = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
}


def giving(content):
    return lambda: types.CallToolResult(content=content)


for name, content in blocks.items():
    server.add_tool(giving(content), name=name, description="Gives content.")


@server.tool(description="Adds.")
def add(a: int, b: int = 1) -> int:
    return a + b


@server.tool(description="Has a default that its own type refuses.")
def greet(title: str = None) -> str:  # noqa: RUF013
    return f"Hello, {title}" if title else "Hello"


@server.tool(description="Adds a tool.")
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="newcomer", description="Came later.")
    await ctx.notify_tools_changed()
    return "grown"


@server.tool(description="Gives one header of the request.")
def header(name: str, ctx: Context) -> str:
    return (ctx.headers or {}).get(name, "")


@server.tool(description="Asks for a colour, in the way of 2026.")
def colour(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.input_responses:
        return json.dumps([ctx.request_state, ctx.input_responses["c"].content])
    form = {"type": "object", "properties": {"colour": {"type": "string"}}}
    question = types.ElicitRequestFormParams(message="Which colour?", requested_schema=form)
    requests = {"c": types.ElicitRequest(params=question)}
    return types.InputRequiredResult(input_requests=requests, request_state="its own")


@server.tool(description="Fails.")
def test_error_handling() -> types.CallToolResult:
    return types.CallToolResult(content=[TEXT], is_error=True)


@server.tool(description="Logs.")
async def test_tool_with_logging(ctx: Context) -> str:
    for step in ("started", "processing", "completed"):
        await ctx.info(step)
    return "logged"


@server.tool(description="Reports progress.")
async def test_tool_with_progress(ctx: Context) -> str:
    for step in (0, 50, 100):
        await ctx.report_progress(step, 100)
        await anyio.sleep(0.05)
    return "done"


@server.tool(description="Asks the client's model.")
async def test_sampling(prompt: str, ctx: Context) -> str:
    message = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    return (await ctx.session.create_message([message], max_tokens=100)).content.text


@server.tool(description="Asks the client's user.")
async def test_elicitation(message: str, ctx: Context) -> str:
    form = {"type": "object", "properties": {"username": {"type": "string"}}}
    return (await ctx.session.elicit_form(message, form)).action


async def accept_level(ctx, params):
    return {}


server._lowlevel_server.add_request_handler(
    "logging/setLevel", types.SetLevelRequestParams, accept_level
)

if __name__ == "__main__":
    if sys.argv[1:] == ["--http"]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=0, access_log=False)
    else:
        server.run()
