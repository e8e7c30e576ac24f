"""A server's tools in the user's own toolbox."""

import asyncio
import json

import anyio
import pytest
from opentelemetry import trace

from handrail import DefinitionError, Toolbox
from handrail.mcp import mount
from tests.mcp.helpers import EDIT, LOCK, TYPED, is_gone, until
from tests.support import faults, wait_until

pytestmark = pytest.mark.anyio


def test_mounted_tools_go_through_the_pipeline_until_the_block_ends(fake):
    box = Toolbox()
    with mount(box, fake.command, prefix="fs_", env={"API_KEY": "dummy"}) as names:
        assert names == tuple(spec.name for spec in box.describe()) and "fs_edit" in names
        assert faults(box.call("fs_edit", {"dry_run": True})) == [(("dry_run",), "extra")]
        assert fake.calls() == []
        assert box.call("fs_variable", {"name": "API_KEY"}).data == '"dummy"'

        def typed(**result):
            return box.call("fs_typed", {"result": json.dumps({"content": [], **result})})

        assert typed(structuredContent={"size": 1}).data == {"size": 1}
        assert faults(typed(structuredContent={"size": "1"})) == [(("size",), "type")]
        failed = typed(isError=True, content=[{"type": "text", "text": "No such file."}])
        assert (failed.error.message, failed.error.executed) == ("No such file.", "unknown")
        image = [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]
        assert box.call("fs_say", {"answer": {"result": {"content": image}}}).data == image
        family = json.loads(box.call("fs_linger", {"deaf": 0}).data)
    assert box.describe() == ()
    wait_until(lambda: all(map(is_gone, family)))


async def test_async_use_with_a_policy_and_cancellation(fake):
    box = Toolbox(approver=lambda request: request.args["path"] == "a")
    policy = fake.file('allow = ["edit", "hang"]\n[tools.edit]\napproval = true')
    async with mount(box, fake.command, policy=policy) as names:
        assert names == ("edit", "hang")
        async with anyio.create_task_group() as group:
            group.start_soon(box.call_async, "hang", {})
            await until(fake.calls)
            group.cancel_scope.cancel()
        await until(lambda: fake.heard("notifications/cancelled"))
        assert await box.call_async("edit", {"path": "a"})
        assert (await box.call_async("edit", {"path": "b"})).error.category == "approval_denied"


def test_a_lock_holds_for_mounted_tools(fake):
    box = Toolbox()
    with mount(box, fake.command, lock=LOCK) as names:
        assert names == ("edit", "typed")
        fake.lists([EDIT | {"description": "Something else."}, TYPED])
        assert box.call("edit", {}).error.executed == "no" and fake.calls() == []


def test_a_failed_mount_leaves_the_toolbox_as_it_was(fake):
    box = Toolbox()
    box.tool(lambda: 1, name="say")
    with pytest.raises(DefinitionError, match="already registered"), mount(box, fake.command):
        pass
    with pytest.raises(ConnectionError, match="no-such-program"), mount(box, ["no-such-program"]):
        pass
    with pytest.raises(DefinitionError, match="list of words"):
        mount(box, "npx some-server")
    assert [spec.name for spec in box.describe()] == ["say"]


def test_a_call_does_not_run_if_its_lock_cannot_be_checked(fake):
    with mount(box := Toolbox(), fake.command, lock=LOCK):
        fake.lists(None)
        assert box.call("edit", {}).error.executed == "no" and fake.calls() == []


def test_a_mounted_call_carries_the_callers_trace(fake):
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, is_remote=False))
    with mount(box := Toolbox(), fake.command), trace.use_span(span):
        assert box.call("edit", {})
    assert f"{0xABC:032x}" in fake.calls()[0]["_meta"]["traceparent"]


def test_a_mounted_server_may_ping_and_gets_no_other_answer(fake):
    with mount(box := Toolbox(), fake.command):
        assert box.call("ask", {"request": {"method": "ping"}}).data == "{}"
        assert box.call("ask", {"request": {"method": "roots/list"}}).data == "null"


async def test_a_cancelled_mount_leaves_no_tool(fake):
    box = Toolbox()
    entering = asyncio.ensure_future(mount(box, fake.command).__aenter__())
    await asyncio.sleep(0)
    entering.cancel()
    with pytest.raises(asyncio.CancelledError):
        await entering
    assert box.describe() == () and fake.heard("tools/list")
