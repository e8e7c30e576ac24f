"""A long-running tool of Google ADK is open until the program sends its result."""

import pytest
from google.adk.apps import App
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.tools import LongRunningFunctionTool
from google.genai import types
from pydantic import BaseModel, SecretStr

from handrail import Caller, rules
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


def states(journal):
    return [(call.state, call.data) for call in journal.calls()]


@pytest.mark.parametrize(("later", "state"), [(SHIP, "succeeded"), (EXPORT, "refused")])
def test_a_reused_id_does_not_take_the_result(make, journal, later, state):
    (host := make()).say(EXPORT)
    host.script.ids.clear()
    host.say(later)
    deliver(host, {"rows": 9})
    assert states(journal)[0] == ("succeeded", {"rows": 9}) and states(journal)[1][0] == state


def test_one_result_settles_one_of_two_open_calls_with_its_id(make, journal):
    (host := make()).say(EXPORT)
    host.script.ids.clear()
    host.say(("export", {"table": "users"}))
    deliver(host, {"rows": 2})
    assert states(journal) == [("running", None), ("succeeded", {"rows": 2})]
    deliver(host, {"rows": 1})
    assert states(journal) == [("succeeded", {"rows": 1}), ("succeeded", {"rows": 2})]


def test_a_second_result_corrects_the_record_or_gives_way_to_it(make, journal):
    (host := make()).say(EXPORT)
    deliver(host, {"error": "Busy."})
    deliver(host, {"rows": 9})
    assert host.told == ['{"rows": 9}'] and states(journal) == [("succeeded", {"rows": 9})]
    deliver(host, {"error": "Busy."})
    assert host.told[0].startswith(r'{"result": "{\"rows\":9}')
    assert states(journal) == [("succeeded", {"rows": 9})]


def test_a_result_settles_a_call_whose_start_gave_no_answer(tmp_path, journal):
    def export(table: str) -> None:
        raise TimeoutError

    (host := Adk(tmp_path, [LongRunningFunctionTool(export)], journal=journal)).say(EXPORT)
    assert states(journal) == [("unknown", None)]
    host.restart()
    deliver(host, {"rows": 9})
    assert states(journal) == [("succeeded", {"rows": 9})]


def test_a_result_from_another_caller_is_checked(make, journal):
    host = make(export={"output": dict[str, int]})
    for caller, act in ("ana", lambda: host.say(EXPORT)), ("bot", lambda: deliver(host, {"a": ""})):
        host.settings["caller"] = Caller(caller)
        host.restart()
        act()
    assert states(journal) == [("failed", None)] and "output_validation" in host.told[0]


def test_a_long_first_response_and_a_long_error_are_cut(tmp_path):
    def export(table: str) -> dict[str, str]:
        return {"status": "x" * 5000}

    def ship() -> dict[str, str]:
        return {"error": "z" * 5000}

    options = {"*": {"max_shown_chars": 100}}
    (host := Adk(tmp_path, [LongRunningFunctionTool(export), ship], options=options)).say(EXPORT)
    assert "xxx" in host.told[0] and len(host.told[0]) < 300
    deliver(host, {"error": "y" * 5000})
    host.say(SHIP)
    assert "yyy" in host.told[0] and "zzz" in host.told[1] and max(map(len, host.told)) < 300


def test_an_error_is_stored_without_the_results_secrets(make, journal):
    class Link(BaseModel):
        token: SecretStr

    (host := make(export={"output": Link})).say(EXPORT)
    deliver(host, {"token": "hunter22", "error": "Expired."})
    assert journal.calls()[0].error.message == '{"token": "**********", "error": "Expired."}'
