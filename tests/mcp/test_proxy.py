"""The proxy with no options: what it checks, what it passes on, and a server that fails."""

import json
import sys

import anyio
import pytest
from mcp import MCPError

from tests.mcp.helpers import (
    EDIT,
    TOOLS,
    is_gone,
    outcome,
    piped,
    plain_client,
    sdk_client,
    text_of,
    tool,
    until,
)
from tests.support import wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(fake):
    async with plain_client(fake.command, answer={"roots": []}) as connected:
        yield connected


async def test_a_misspelt_key_is_answered_with_the_right_one(client, fake, records):
    result = await client.call("edit", {"path": "a", "dry_run": True})
    assert outcome(result) == ("input_validation", "no") and "dryRun" in text_of(result)
    assert outcome(await client.call("edit", {"count": "6"})) == ("input_validation", "no")
    assert fake.calls() == []
    await client.call("edit", {"path": "a", "dryRun": True})
    assert fake.calls() == [{"name": "edit", "arguments": {"path": "a", "dryRun": True}}]
    assert [(r["name"], r["success"]) for r in records()] == [("edit", False)] * 2 + [
        ("edit", True)
    ]


async def test_the_listed_schema_is_the_closed_one(client, fake):
    fake.lists([EDIT | {"icons": [], "vendor": 1}])
    [listed] = (await client.request("tools/list", None))["tools"]
    closed = EDIT["inputSchema"] | {"additionalProperties": False}
    assert listed == EDIT | {"icons": [], "vendor": 1, "inputSchema": closed}


async def test_nothing_reaches_a_tool_around_the_checks(client, fake):
    await client.notify("tools/call", {"name": "edit", "arguments": {"dry_run": True}})
    for params in ({"name": "nope"}, {"name": "edit", "arguments": "{}"}, {}):
        with pytest.raises(MCPError) as raised:
            await client.request("tools/call", params)
        assert raised.value.code == -32602
    await client.call("edit", {}, Arguments={"dry_run": True})
    assert fake.calls() == [{"name": "edit", "arguments": {}}]


@pytest.mark.parametrize(
    "result",
    [
        '{"content": [], "structuredContent": {"size": "big"}}',
        '{"content": [], "structuredContent": {"size": NaN}}',
        '{"content": []}',
    ],
)
async def test_a_structured_result_is_checked(client, result):
    assert outcome(await client.call("typed", {"result": result})) == ("output_validation", "yes")


async def test_a_result_passes_whole(client):
    image = {"type": "image", "data": "AAAA" * 50_000, "mimeType": "image/png", "vendor": None}
    result = {"content": [image], "structuredContent": {"size": 2**70}, "_meta": {"a": 1}, "b": []}
    assert await client.call("typed", {"result": json.dumps(result)}) == result


async def test_a_servers_errors_pass_whole(client, records):
    failed = {"content": [{"type": "text", "text": "No such file. " * 500}], "isError": True}
    result = await client.call("say", {"answer": {"result": failed}})
    assert result["content"] == failed["content"] and outcome(result) == ("tool_error", "unknown")
    error = {"code": -32042, "message": "Log in first.", "data": {"elicitations": []}}
    with pytest.raises(MCPError) as raised:
        await client.call("say", {"answer": {"error": error}})
    assert raised.value.error.model_dump() == error
    assert [record["executed"] for record in records()] == ["unknown", "no"]


async def test_the_handshake_and_other_methods_pass_whole(client, fake):
    assert client.greeting["serverInfo"] == {"name": "fake", "version": "7"}
    assert client.greeting["instructions"] == "Be careful."
    for method in ("resources/list", "resources/read", "prompts/get", "vendor/thing"):
        params = {"cursor": "", "uri": "a:b", "_meta": {"trace": None}}
        assert await client.request(method, params) == {"method": method, "params": params}
    await client.notify("notifications/roots/list_changed", None)
    await until(lambda: fake.heard("notifications/roots/list_changed"))


async def test_a_client_that_probes_falls_back_as_it_would_without_the_proxy(fake):
    async with sdk_client(fake.command) as client:
        assert client.protocol_version == "2025-11-25"
        assert text_of(await client.call_tool("edit", {"path": "a"})) == '{"path": "a"}'


async def test_notifications_arrive_in_order_before_the_result(client):
    log = {"method": "notifications/message", "params": {"level": "info", "data": None}}
    arguments = {"steps": 50, "first": [log], "answer": {"result": {"content": []}}}
    await client.call("say", arguments, _meta={"progressToken": "mine"})
    progress = [{"progressToken": "mine", "progress": step} for step in range(50)]
    assert [params for _, params in client.notifications] == [*progress, log["params"]]


async def test_a_servers_request_reaches_the_client(client):
    result = await client.call("ask", {"request": {"method": "roots/list"}})
    assert client.questions == [("roots/list", None)] and text_of(result) == '{"roots": []}'


async def test_a_request_that_the_server_withdraws_is_not_answered(client, fake):
    question = {"id": "q", "method": "roots/list"}
    withdrawal = {"method": "notifications/cancelled", "params": {"requestId": "q"}}
    asked, stopped = anyio.Event(), anyio.Event()

    async def wait(*_):
        asked.set()
        try:
            await anyio.sleep_forever()
        finally:
            stopped.set()

    client.respond, done = wait, {"result": {"content": []}}
    await client.call("say", {"first": [question], "answer": done})
    await asked.wait()
    await client.call("say", {"first": [withdrawal], "answer": done})
    await stopped.wait()
    assert "isError" not in await client.call("edit") and fake.heard(None) == []


async def test_a_response_may_give_its_id_as_text(client, fake):
    fake.lists([tool("raw")])
    line = '{"jsonrpc": "2.0", "id": "ID", "result": {"content": []}}'
    assert await client.call("raw", {"line": line}) == {"content": []}


async def test_paging(client, fake):
    fake.lists([EDIT], [], [tool("last", {"a": {}})])
    assert outcome(await client.call("last", {"b": 1})) == ("input_validation", "no")
    pages, params = [], {}
    while params is not None:
        page = await client.request("tools/list", params)
        pages.append([listed["name"] for listed in page["tools"]])
        params = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
    assert pages == [["edit"], [], ["last"]]


async def test_a_list_change_is_passed_on_and_enforced(client, fake):
    await client.names()
    fake.lists([tool("edit", {"file": {}}), tool("say")])
    changed = {"method": "notifications/tools/list_changed"}
    await client.call("say", {"first": [changed], "answer": {"result": {"content": []}}})
    assert client.notifications == [(changed["method"], None)]
    assert outcome(await client.call("edit", {"path": "a"})) == ("input_validation", "no")


async def test_a_tool_that_cannot_be_enforced_is_withheld_alone(client, fake, caplog):
    broken = [tool("typo", {"a": {"type": "strnig"}}), tool("far", {"a": {"$ref": "other.json"}})]
    fake.lists([*broken, {"name": "bare"}, tool("twice"), tool("twice"), EDIT])
    assert await client.names() == ["edit"]
    with pytest.raises(MCPError, match="withheld"):
        await client.call("typo")
    assert "'far' is withheld" in caplog.text and fake.calls() == []


async def test_cancel_upstream(client, fake, records):
    async with anyio.create_task_group() as group:
        group.start_soon(client.call, "hang")
        await until(fake.calls)
        group.cancel_scope.cancel()
    await until(lambda: fake.heard("notifications/cancelled"))
    assert "isError" not in await client.call("edit")
    [notice], [hung, _] = fake.heard("notifications/cancelled"), fake.heard("tools/call")
    assert notice["params"]["requestId"] == hung["id"]
    assert (records()[0]["category"], records()[0]["executed"]) == ("cancelled", "unknown")


async def test_a_timeout_cancels_upstream_and_trusts_no_annotation(fake):
    fake.lists([EDIT, tool("hang", annotations={"idempotentHint": True, "readOnlyHint": True})])
    policy = fake.file("[tools.hang]\ntimeout = 0.3\nattempts = 3")
    async with plain_client(fake.command, policy=policy) as client:
        assert outcome(await client.call("hang")) == ("timeout", "unknown")
        assert "isError" not in await client.call("edit")
    assert [call["name"] for call in fake.calls()] == ["hang", "edit"]
    assert len(fake.heard("notifications/cancelled")) == 1


async def test_upstream_down_in_the_middle_of_calls(client, fake):
    results = []

    async def hang():
        results.append(await client.call("hang"))

    async with anyio.create_task_group() as group:
        group.start_soon(hang)
        await until(fake.calls)
        results.append(await client.call("die"))
    assert list(map(outcome, results)) == [("tool_error", "unknown")] * 2
    assert outcome(await client.call("edit")) == ("tool_error", "no")
    with pytest.raises(MCPError, match="has exited"):
        await client.names()


@pytest.mark.parametrize("command", [["no-such-program"], [sys.executable, "-c", "pass"]])
async def test_upstream_down_from_the_start(command):
    async with sdk_client(command) as client:
        with pytest.raises(MCPError, match="The MCP server"):
            await client.list_tools()
        assert outcome(await client.call_tool("edit")) == ("tool_error", "no")


async def test_a_server_that_never_answers(fake):
    (fake.folder / "mute").touch()
    async with plain_client(fake.command, timeout=0.2) as client:
        for method in ("tools/list", "resources/list"):
            with pytest.raises(MCPError, match="did not answer"):
                await client.request(method, None)
        assert outcome(await client.call("edit")) == ("timeout", "no")


def test_the_command_passes_the_environment_reads_raw_text_and_logs(fake):
    log, errors = fake.folder / "log.jsonl", fake.folder / "stderr"
    fake.lists([*TOOLS, {"name": "bare"}])
    arguments = ["proxy", "--log", log, "--", *fake.command]
    with piped(*arguments, errors=errors, env={"API_KEY": "dummy"}) as proxy:
        assert text_of(proxy.call("variable", '{"name": "API_KEY"}')) == '"dummy"'
        repeated = proxy.call("edit", '{"dryRun": true, "dryRun": false}')
        assert outcome(repeated) == ("input_validation", "no")
    categories = [json.loads(line)["category"] for line in log.read_text().splitlines()]
    assert categories == [None, "input_validation"]
    assert "'bare' is withheld" in errors.read_text()


@pytest.mark.parametrize(("ending", "deaf"), [("close", 0), ("terminate", 1), ("kill", 1)])
def test_no_child_outlives_the_proxy(fake, ending, deaf):
    with piped("proxy", "--", *fake.command, errors=fake.folder / "stderr") as proxy:
        family = json.loads(text_of(proxy.call("linger", json.dumps({"deaf": deaf}))))
        assert not any(map(is_gone, family))
        getattr(proxy.process.stdin if ending == "close" else proxy.process, ending)()
        proxy.process.wait()
        wait_until(lambda: all(map(is_gone, family)))
