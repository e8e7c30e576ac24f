"""A long-running tool of Google ADK is open until the program sends its result."""

import pytest
from google.adk.apps import App
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.tools import LongRunningFunctionTool
from google.genai import types

from handrail import rules
from tests.hosts.guarded import Adk

EXPORT, SHIP = (("export", {"table": "orders"}), ("ship", {}))


@pytest.fixture
def done():
    return []


@pytest.fixture(params=[{"status": "pending"}, None], ids=["pending", "silent"])
def make(request, tmp_path, journal, done):
    def export(table: str) -> dict[str, str] | None:
        """Start an export."""
        done.append(table)
        return request.param

    def ship() -> str:
        """Ship the export."""
        done.append("shipped")
        return "Shipped."

    tools = [LongRunningFunctionTool(export), ship]
    return lambda **options: Adk(tmp_path, tools, journal=journal, options=options)


def deliver(host, response, **more):
    answer = types.FunctionResponse(id="call_0", name="export", response=response, **more)
    host.send(types.Content(role="user", parts=[types.Part(function_response=answer)]))


@pytest.mark.parametrize("restarts", [False, True])
def test_it_is_running_until_its_result_arrives(make, journal, done, restarts):
    host = make(ship={"rules": [rules.after("export")]})
    host.say(EXPORT)
    host.say(SHIP, EXPORT, EXPORT)
    deliver(host, {"rows": 1}, will_continue=True)
    assert journal.calls()[0].state == "running" and done == ["orders"]
    if restarts:
        host.restart()
    deliver(host, {"rows": 9})
    deliver(host, {"rows": 9})
    host.say(SHIP)
    assert (journal.calls()[0].state, journal.calls()[0].data) == ("succeeded", {"rows": 9})
    assert done == ["orders", "shipped"]


def test_an_error_as_its_result_is_a_failure(make, journal):
    (host := make()).say(EXPORT)
    deliver(host, {"error": "The disk is full."})
    assert journal.calls()[0].state == "failed" and "disk is full" in host.told[0]


def test_its_result_is_checked(make, journal):
    (host := make(export={"output": dict[str, int]})).say(EXPORT)
    deliver(host, {"rows": "many"})
    assert journal.calls()[0].state == "failed" and "output_validation" in host.told[0]


def test_the_model_is_told_of_a_reviewers_edit(make, journal, done):
    (host := make(export={"approval": True})).say(EXPORT)
    journal.approve(journal.approvals()[0].id, by="ana", args={"table": "users"})
    host.resume()
    deliver(host, {"rows": 9})
    assert done == ["users"] and journal.calls()[0].state == "succeeded"
    assert "reviewer changed" in host.told[0] and '"rows": 9' in host.told[0]
    host.say("Hello.")
    assert "reviewer changed" in host.told[0]


def test_a_refused_result_never_reaches_the_model(make, journal):
    (host := make(export={"output": dict[str, int]})).say(EXPORT)
    for _ in range(2):
        deliver(host, {"rows": "many"})
        assert "output_validation" in host.told[0]
        host.say("Hello.")
        assert "output_validation" in host.told[0] and len(journal.calls()) == 1


def test_a_long_result_is_cut(make):
    (host := make(export={"max_shown_chars": 100})).say(EXPORT)
    deliver(host, {"rows": "x" * 5000})
    assert "xxx" in host.told[0] and len(host.told[0]) < 300


@pytest.mark.parametrize("step", [1, -1])
def test_another_plugin_reads_the_message_too(make, journal, step):
    class Reader(BasePlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            read.append(user_message)
            return user_message

    read = []
    (host := make(export={"output": dict[str, int]})).say(EXPORT)
    plugins = [host.guard, Reader("reader")][::step]
    app = App(name="desk", root_agent=host.runner.agent, plugins=plugins)
    host.runner = Runner(app=app, session_service=host.sessions)
    for _ in range(2):
        read.clear()
        deliver(host, {"rows": "many"})
        assert len(read) == 1 and journal.calls()[0].state == "failed"
        assert "output_validation" in host.told[0] and len(host.told) == 1
        host.say("Hello.")
        assert "output_validation" in host.told[0] and len(host.told) == 1
