"""What the specification asks of a client: sessions, handshakes, refusals, rounds and headers."""

import asyncio
import sys

import httpx2
import pytest
from mcp import MCPError

from handrail import Journal, Toolbox
from handrail.mcp import mount
from handrail.mcp._upstream.addresses import Url
from handrail.mcp._upstream.lock import Lock
from tests.mcp.helpers import HELLO, listening, outcome, plain_client, text_of, tool, until
from tests.mcp.http_server import PAID, error, http_server, pay
from tests.support import HANDRAIL, handrail

pytestmark = pytest.mark.anyio
KEY = {"handrail/key": "k"}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}
STALE = error(-32000, "Bad Request: No valid session ID provided", 400)
CHANGED = ("notifications/tools/list_changed", None)


def proxy(server, **options):
    return plain_client(Url(server.url, {}), greet=not server.modern, **options)


def again(state):
    return {"result": {"resultType": "input_required", "requestState": state}}


async def test_mounted_calls_share_one_new_session_and_each_runs_once():
    with http_server() as server:
        async with mount(box := Toolbox(), server.url):
            for handshakes in (2, 3):
                server.sessions.clear()
                assert all(await asyncio.gather(*(box.call_async("pay", {}) for _ in range(10))))
                assert len(server.sent("initialize")) == handshakes
    assert len(server.ran) == 20 and len(server.sent("notifications/initialized")) == 3


async def test_the_proxy_starts_a_new_session_with_the_clients_own_handshake():
    with http_server() as server:
        async with proxy(server, capabilities={"roots": {}}) as client:
            await client.names()
            server.sessions.clear()
            server.tools = [pay(), tool("new")]
            assert await client.call("pay") == PAID and client.notifications == [CHANGED]
            assert await client.names() == ["pay", "new"]
    hello = HELLO | {"capabilities": {"roots": {}}}
    assert [params for params, _ in server.sent("initialize")] == [hello, hello]


def test_a_session_that_is_lost_with_status_400_is_renewed_but_its_call_is_not_repeated():
    with http_server() as server, mount(box := Toolbox(), server.url):
        server.unknown_session = STALE
        server.sessions.clear()
        assert box.call("pay", {}).error.executed == "unknown" and server.ran == []
        assert box.call("pay", {}) and len(server.ran) == 1


def test_a_call_did_not_run_if_no_new_session_can_be_had():
    with http_server() as server, mount(box := Toolbox(), server.url):
        server.sessions.clear()
        server.instead["initialize"] = [{"status": 503}]
        failure = box.call("pay", {}).error
        assert failure.executed == "no" and "503" in failure.message
        assert box.call("pay", {})


def test_a_server_that_loses_every_session_is_not_asked_for_ever():
    with http_server() as server, mount(box := Toolbox(), server.url):
        server.instead["tools/call"] = {"status": 404}
        assert box.call("pay", {}).error.executed == "no" and len(server.sent("tools/call")) == 2


async def test_a_lock_is_checked_in_the_new_session(tmp_path):
    with http_server() as server:
        (await Lock.of_server(Url(server.url, {}), 90)).write(tmp_path / "lock")
        async with mount(box := Toolbox(), server.url, lock=tmp_path / "lock"):
            server.instead["tools/call"] = [{"status": 404}]  # Just after the listing.
            assert (await box.call_async("pay", {})).error.executed == "no"
            server.tools = [pay() | {"description": "Something else."}]
            assert "withheld" in (await box.call_async("pay", {})).error.message
    assert server.ran == []


async def test_a_server_that_starts_late_is_greeted_before_the_next_request():
    with http_server(listening=False) as server:
        async with proxy(server) as client:
            with pytest.raises(MCPError, match="cannot be reached"):
                await client.names()
            assert outcome(await client.call("pay")) == ("tool_error", "no")
            server.listen()
            assert await client.names() == ["pay"]
    methods = [message["method"] for message, _ in server.heard]
    assert methods == ["initialize", "notifications/initialized", "tools/list"]


async def test_a_client_that_waits_is_told_when_a_late_server_is_up():
    with http_server() as server:
        server.instead["initialize"] = [{"status": 502}]
        async with proxy(server) as client:
            assert client.greeting["capabilities"]["tools"] == {"listChanged": True}
            await until(lambda: client.notifications == [CHANGED])
            assert await client.call("pay") == PAID


@pytest.mark.parametrize(
    ("modern", "answer", "executed"),
    [
        (False, {"status": 401}, "no"),
        (True, {"status": 403}, "no"),
        (False, error(-32001, status=401), "no"),
        (False, error(-32042), "no"),
        (True, error(-32020, status=400), "no"),
        (True, error(-32022, status=400), "no"),
        (False, error(-32020), "unknown"),
        (True, {"status": 404}, "unknown"),
        *((False, {"status": status}, "unknown") for status in (400, 429, 500, 502, 504)),
        *((False, error(code), "unknown") for code in (-32700, -32600, -32601, -32602, -32603)),
        (False, error(-32603, "The API said 401 Unauthorized."), "unknown"),
    ],
)
def test_a_key_is_freed_only_where_the_specification_says_nothing_ran(
    tmp_path, modern, answer, executed
):
    box = Toolbox(journal=Journal(tmp_path / "journal.db"))
    with http_server(modern=modern) as server, mount(box, server.url):
        server.instead["tools/call"] = answer
        assert box.call("pay", {}, key="k").error.executed == executed
        server.instead.clear()
        assert box.call("pay", {}, key="k").success == (executed == "no")


async def test_the_proxy_names_the_scope_that_a_token_lacks():
    challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="pay"'}
    with http_server() as server:
        server.instead["tools/call"] = {"status": 403, "headers": challenge}
        async with proxy(server) as client:
            with pytest.raises(MCPError, match=r'403 Forbidden.*scope="pay"') as raised:
                await client.call("pay")
    assert raised.value.data["handrail/error"]["executed"] == "no"


async def test_a_keyed_call_runs_once_its_url_elicitation_is_done(fake):
    step = {"mode": "url", "elicitationId": "1", "url": "https://a.invalid/in", "message": "In."}
    refusal = error(-32042, data={"elicitations": [step]})
    with http_server() as server:
        server.instead["tools/call"] = [refusal, refusal]
        async with mount(box := Toolbox(), server.url):
            assert step["url"] in (await box.call_async("pay", {})).error.message
        async with proxy(server, policy=fake.file('journal = "j.db"')) as client:
            with pytest.raises(MCPError) as raised:
                await client.call("pay", _meta=KEY)
            assert raised.value.error.model_dump() == refusal["error"]
            assert await client.call("pay", _meta=KEY) == PAID


@pytest.mark.parametrize(
    ("instead", "cause"),
    [
        ({"initialize": {"status": 401}}, "401 Unauthorized"),
        ({"initialize": error(-32600, "The token has expired.", 403)}, "403.*expired"),
        ({"initialize": {"status": 503}}, "503"),
        ({"initialize": {"status": 404}, "tools/list": {"status": 404}}, "404 Not Found"),
        ({"initialize": error(-32603, "No licence.")}, "licence"),
        ({"initialize": error(-32603, "No licence."), "tools/list": {"result": {}}}, "licence"),
        ({"initialize": error(-32602, "Bad client name.")}, "Bad client name"),
    ],
)
def test_mount_says_why_the_handshake_failed(instead, cause):
    with http_server() as server:
        server.instead = instead
        with pytest.raises(ConnectionError, match=cause), mount(Toolbox(), server.url):
            pass


async def test_the_proxy_and_lock_say_why_the_handshake_failed(tmp_path):
    with http_server() as server:
        server.instead["initialize"] = {"status": 401}
        assert "401" in handrail("mcp", "lock", "--url", server.url, cwd=tmp_path).stderr
        async with plain_client(Url(server.url, {}), greet=False) as client:
            for method in ("initialize", "tools/list"):
                with pytest.raises(MCPError, match="401"):
                    await client.request(method, HELLO)


def test_a_program_that_fails_at_its_start_has_its_status_shown(tmp_path):
    done = handrail("mcp", "lock", "--", sys.executable, "-c", "exit(7)", cwd=tmp_path)
    assert done.returncode == 2 and "exited with status 7" in done.stderr


def test_mount_offers_a_version_that_the_server_names():
    with http_server() as server:
        server.instead["initialize"] = [error(-32602, data={"supported": ["2025-03-26"]})]
        with mount(box := Toolbox(), server.url):
            assert box.call("pay", {})
    assert server.sent("tools/call")[0][1]["Mcp-Protocol-Version"] == "2025-03-26"


def test_mount_finds_a_server_of_2026_whatever_its_error_for_the_handshake():
    with http_server(modern=True) as server:
        server.instead["initialize"] = error(-32000)
        server.instead["server/discover"] = {"result": {"supportedVersions": ["2026-07-28"]}}
        with mount(Toolbox(), server.url) as names:
            assert names == ("pay",)


def test_mount_repeats_a_call_with_the_servers_state():
    with http_server(modern=True) as server, mount(box := Toolbox(), server.url):
        server.instead["tools/call"] = [again("a"), again("")]
        assert box.call("pay", {}).data == "paid"
    states = [params.get("requestState") for params, _ in server.sent("tools/call")]
    assert states == [None, "a", ""]


@pytest.mark.parametrize(
    ("answers", "sent", "executed"),
    [
        ([again("a")] * 20, 11, "unknown"),
        ([again("a"), {"status": 401}], 2, "unknown"),
        ([{"result": again("a")["result"] | {"inputRequests": {"r": {}}}}], 1, "no"),
    ],
)
def test_rounds_that_mount_cannot_finish(answers, sent, executed):
    with http_server(modern=True) as server, mount(box := Toolbox(), server.url):
        server.instead["tools/call"] = list(answers)
        assert box.call("pay", {}).error.executed == executed
    assert len(server.sent("tools/call")) == sent


@pytest.mark.parametrize("approval", ["false", "true", '"journal"'])
async def test_a_keyed_call_goes_through_several_rounds_with_one_approval(fake, approval):
    policy = fake.file(f'journal = "j.db"\n[tools.pay]\napproval = {approval}')
    yes = {"handrail/approval": {"action": "accept", "content": {"approve": True}}}
    with http_server(modern=True) as server:
        server.instead["tools/call"] = [again("handrail.of another proxy"), again("b")]
        async with proxy(server, policy=policy) as client:
            result = await client.call("pay", _meta=MODERN | KEY)
            if approval == '"journal"':
                journal = Journal(fake.folder / "j.db")
                journal.approve(journal.approvals()[0].id)
                result = await client.call("pay", _meta=MODERN | KEY)
            for _ in range(3 if approval == "true" else 2):
                more = {"inputResponses": yes} if "inputRequests" in result else {}
                state = result["requestState"]
                result = await client.call("pay", _meta=MODERN | KEY, requestState=state, **more)
    states = [params.get("requestState") for params, _ in server.sent("tools/call")]
    assert text_of(result) == "paid" and states == [None, "handrail.of another proxy", "b"]


@pytest.mark.parametrize(("modern", "names"), [(True, ["sound"]), (False, ["pay", "sound"])])
async def test_a_tool_with_an_invalid_header_is_withheld_where_headers_are_sent(modern, names):
    with http_server(modern=modern, tools=[pay("A Region"), pay() | {"name": "sound"}]) as server:
        async with mount(Toolbox(), server.url) as mounted, proxy(server) as client:
            page = await client.request("tools/list", {"_meta": MODERN if modern else {}})
    assert list(mounted) == [listed["name"] for listed in page["tools"]] == names


async def test_outdated_headers_are_learnt_again():
    with http_server(modern=True) as server:
        async with mount(box := Toolbox(), server.url), proxy(server) as client:
            await client.request("tools/list", {"_meta": MODERN})
            server.tools = [pay("Zone")]
            server.instead["tools/call"] = [error(-32020, status=400), None] * 2
            assert await box.call_async("pay", {"region": "é"})
            assert text_of(await client.call("pay", {"region": "é"}, _meta=MODERN)) == "paid"
    zones = [headers["Mcp-Param-Zone"] for _, headers in server.sent("tools/call")]
    assert zones == [None, "=?base64?w6k=?="] * 2


def test_the_proxy_refuses_a_parameter_header_that_differs_from_the_body(tmp_path):
    def post(arguments, *regions):
        params = {"name": "pay", "arguments": arguments, "_meta": MODERN}
        headers = [("Accept", "application/json, text/event-stream"), ("Mcp-Name", "pay")]
        headers += [("Mcp-Protocol-Version", "2026-07-28"), ("Mcp-Method", "tools/call")]
        headers += [("Mcp-Param-Region", region) for region in regions]
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        response = httpx2.post(url, json=call, headers=headers, timeout=90)
        return response.status_code, response.json().get("error", {}).get("code")

    us = {"region": "us"}
    with http_server(modern=True) as server:
        command = [*HANDRAIL, "mcp", "proxy", "--http", "0", "--url", server.url]
        with listening(command, tmp_path / "stderr") as (url, _):
            for request in [(us, "eu"), (us,), ({}, "us"), (us, "us", "eu")]:
                assert post(*request) == (400, -32020)
            assert server.ran == [] and post(us, "us") == (200, None)
