"""Each framework's own MCP client under its guard, against a server on loopback."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agents.mcp import MCPServerStreamableHttp, MCPUtil
from fastmcp import Client
from langchain.mcp import as_langchain_tool
from pydantic_ai.mcp import MCPToolset

from handrail import DefinitionError, Journal, rules
from tests.integrations.guards.drivers import LangChainStreamed, OpenAIAgents, PydanticAI

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
TOKEN = {"type": "object", "properties": {"token": {"type": "string", "format": "password"}}}
WRAPPED = {"type": "object", "properties": {"result": TOKEN["properties"]["token"]}}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {
        "tools": [
            {"name": "check", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
            {"name": "refund", "inputSchema": SCHEMA},
            {"name": "login", "inputSchema": SCHEMA, "outputSchema": TOKEN},
            {"name": "issue", "inputSchema": SCHEMA, "outputSchema": WRAPPED},
        ]
    },
}


@pytest.fixture
def url(paid):
    """A shop whose gateway times out for the order "504", and that lacks the order "missing"."""

    class Shop(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply, status = {"error": {"code": -32601, "message": "Method not found"}}, 200
            if sent["method"] in RESULTS:
                reply = {"result": RESULTS[sent["method"]]}
            elif sent["method"] == "tools/call":
                order = sent["params"]["arguments"]["order"]
                paid.append(f"{sent['params']['name']} {order}")
                content, status = [{"type": "text", "text": order}], 504 if order == "504" else 200
                reply = {"result": {"content": content, "isError": order == "missing"}}
                if field := {"login": "token", "issue": "result"}.get(sent["params"]["name"]):
                    content[0]["text"] = "hunter22"
                    reply["result"]["structuredContent"] = {field: "hunter22"}
                if order == "pictured":
                    content.append({"type": "image", "data": "AAAA", "mimeType": "image/png"})
            self.send_response(status if "id" in sent else 202)
            self.send_header("Content-Type", "application/json" if status == 200 else "text/plain")
            self.end_headers()
            if "id" in sent and status == 200:
                self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": sent["id"], **reply}).encode())

        def do_GET(self):
            self.send_error(405)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


async def pydantic_ai(url, script, **guard):
    return await PydanticAI([], script, extra={"toolsets": [MCPToolset(url)]}, **guard).start("go")


async def langchain(url, script, **guard):
    async with Client(url) as client:
        tools = [await as_langchain_tool(tool, client) for tool in await client.list_tools()]
        return await LangChainStreamed(tools, script, **guard).start("go")


async def openai_agents(url, script, retries=0, **guard):
    async with MCPServerStreamableHttp({"url": url}, max_retry_attempts=retries) as server:
        return await OpenAIAgents([], script, extra={"mcp_servers": [server]}, **guard).start("go")


async def openai_agents_prefetched(url, script, **guard):
    async with MCPServerStreamableHttp({"url": url}) as server:
        tools = [
            MCPUtil.to_function_tool(each, server, False) for each in await server.list_tools()
        ]
        return await OpenAIAgents(tools, script, **guard).start("go")


@pytest.fixture(params=[pydantic_ai, langchain, openai_agents, openai_agents_prefetched])
def play(request, url):
    def play(*calls, **guard):
        script = [(name, {"order": order}) for name, order in map(str.split, calls)]
        return asyncio.run(request.param(url, script, **guard))

    return play


def test_a_gateways_timeout_locks_the_tool_and_a_reported_error_does_not(play, paid):
    play("refund missing", "refund 504", "refund A7")
    assert paid == ["refund missing", "refund 504"]


def test_an_error_is_no_success(play, paid):
    options = {"refund": {"rules": [rules.after("check", same="order")]}}
    play(
        "check missing",
        "refund missing",
        "check A7",
        "refund A7",
        options=options,
        conversation="c",
    )
    assert paid == ["check missing", "check A7", "refund A7"]


@pytest.mark.parametrize(
    ("options", "runs"), [({}, 2), ({"read_only": False}, 1), ({"rules": [lambda *_: True]}, 1)]
)
def test_a_hint_counts_unless_the_program_says_otherwise(play, paid, options, runs):
    play("check A7", "check A7", options={"check": options})
    assert len(paid) == runs


def test_a_secret_that_the_output_schema_marks_is_not_stored(play, tmp_path):
    with Journal(tmp_path / "journal.db") as journal:
        run = play("login ana", "issue ana", "login pictured", journal=journal)
        assert journal.calls()[0].data == {"token": "*" * 10}
        assert ["*" * 10 in str(call.data) for call in journal.calls()] == [True] * 3
    assert all("hunter22" in text for text in run.told)
    assert b"hunter22" not in (tmp_path / "journal.db").read_bytes()


def test_a_server_that_retries_by_itself_is_refused(url, paid):
    with pytest.raises(Exception, match="max_retry_attempts") as raised:
        asyncio.run(openai_agents(url, [("refund", {"order": "504"})], retries=2))
    assert isinstance(raised.value.__cause__, DefinitionError) and paid == []
