"""`guard_adk` and `guard_strands` in real agents. tests/ways_in has what every way in shares."""

import asyncio
import copy
import json
import shutil
import sys
import threading
from decimal import Decimal
from functools import partial

import pytest
import strands
from google.adk.agents import LlmAgent, ParallelAgent
from google.adk.apps import ResumabilityConfig
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from google.adk.workflow import Workflow
from pydantic import BaseModel, field_validator
from strands.hooks import AfterToolCallEvent

from handrail import Caller, DefinitionError, Gate, Journal, Ran, current_context, rules
from handrail.integrations import sync_approvals
from handrail.testing import inject
from tests.hosts.guarded import Adk, Script, Strands, StrandsModel, adk_model
from tests.support import wait_until

A7, B2 = (("refund", {"order": order, "cents": 500}) for order in ("A7", "B2"))
APPROVAL = {"refund": {"approval": True}}
SERVER = """
import os
from mcp.server.fastmcp import FastMCP, Image
from pydantic import BaseModel, Field

server = FastMCP()

class Login(BaseModel):
    user: str
    token: str = Field(json_schema_extra={"format": "password"})

@server.tool(annotations={"readOnlyHint": True})
def look() -> str: return "seen"
@server.tool()
def login() -> Login: return Login(user="ana", token="hunter22")
@server.tool()
def draw(): return Image(data=b"dots", format="png")
@server.tool()
def refuse() -> str: raise ValueError("No.")
@server.tool()
def die() -> str: os._exit(1)

server.run()
"""


@pytest.fixture(params=[Adk, Strands], ids=["adk", "strands"])
def kind(request):
    return request.param


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order: str, cents: int) -> str:
        """Pay an order back."""
        paid.append((order, cents))
        return f"Refunded {order}."

    return refund


@pytest.fixture
def make(kind, tmp_path, refund):
    return lambda options=None, tools=(refund,), **more: kind(
        tmp_path, list(tools), options=options, **more
    )


def only(kind):
    return pytest.mark.parametrize("kind", [kind])


def mistake_in(raised):
    error = raised.value
    return error if isinstance(error, DefinitionError) else error.__cause__


@pytest.mark.parametrize("wrong", [{"cents": True}, {"cents": "5"}, {"cents": "abc"}, {"tip": 1}])
def test_wrong_arguments_are_refused(make, paid, wrong):
    (host := make()).say(("refund", A7[1] | wrong), A7)
    assert "input_validation" in host.told[0] and "Refunded A7." in host.told[1]
    assert paid == [("A7", 500)]


def test_a_lost_reply_locks_the_session_and_no_other(make, paid, journal):
    host = make(journal=journal)
    with inject("refund", "lost_reply"):
        host.say(A7, A7, B2)
    host.restart()
    host.say(A7)
    assert all("executed: unknown" in text for text in host.told) and len(paid) == 1
    make(journal=journal, session="s2").say(B2)
    assert len(paid) == 2


def test_a_repeat_needs_a_confirmation_in_its_own_run(make, paid):
    (host := make()).say([A7, A7])
    host.say(A7)
    assert len(paid) == 1 and "repeats an earlier call" in host.told[2]
    host.say(A7, A7)
    assert len(paid) == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_a_run_pauses_until_the_journal_has_a_decision(make, paid, journal, restarts):
    host = make(APPROVAL, journal=journal)
    assert host.say([A7, B2])
    first, second = sorted(journal.approvals(), key=lambda request: request.args["order"])
    assert host.resume() and paid == []
    journal.approve(first.id, by="ana", args={"order": "A7", "cents": 3})
    if restarts:
        host.restart()
    assert host.resume() and paid == [("A7", 3)]
    journal.deny(second.id, by="ana", reason="It was paid.")
    assert not host.resume() and paid == [("A7", 3)]
    assert "Refunded A7." in host.told[0] and "reviewer changed" in host.told[0]
    assert "It was paid." in host.told[1]


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.parametrize("is_approved", [True, False])
def test_a_person_may_answer_in_the_framework(make, paid, journal, has_journal, is_approved):
    host = make(APPROVAL, journal=journal if has_journal else None)
    assert host.say(A7) and not host.answer(is_approved)
    assert len(paid) == is_approved and journal.approvals() == []
    assert ("Refunded" if is_approved else "approval_denied") in host.told[0]


def test_a_session_that_is_resumed_twice_pays_once(make, paid, journal, tmp_path):
    host = make(APPROVAL, journal=journal)
    host.say(A7)
    paused, sessions = host.paused, copy.deepcopy(getattr(host, "sessions", None))
    saved = shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("journal*"))
    journal.approve(journal.approvals()[0].id, by="ana")
    host.resume()
    host.paused, host.sessions, host.folder = paused, sessions, saved
    host.script.told.clear()
    host.restart()
    assert not host.resume() and len(paid) == 1 and "Refunded A7." in host.told[0]


def test_sync_approvals_needs_the_guards_journal(make, journal, tmp_path):
    (host := make(APPROVAL, journal=journal)).say(A7)
    with Journal(tmp_path / "other.db") as other, pytest.raises(DefinitionError, match="journal"):
        asyncio.run(sync_approvals(host.paused, other))


def test_a_later_call_with_rules_waits_for_an_earlier_one(make, refund, paid, journal):
    async def check(order: str) -> str:
        """Check an order."""
        await asyncio.sleep(0.02)
        return "fine"

    options = {"check": {"approval": True}, "refund": {"rules": [rules.after("check")]}}
    host = make(options, [check, refund], journal=journal)
    assert host.say([("check", {"order": "A7"}), A7]) and paid == []
    journal.approve(journal.approvals()[0].id, by="ana")
    assert not host.resume() and len(paid) == 1


def test_rules_know_the_users_words_and_the_caller(make, paid, journal, kind):
    options = {"refund": {"rules": [rules.origin("order")], "requires": ["pay"]}}
    name = (
        (lambda context: context.user_id) if kind is Adk else (lambda state: state.get("u", "ana"))
    )
    host = make(options, journal=journal, caller=lambda deps: Caller(name(deps), scopes=["pay"]))
    assert host.say(A7, B2, text="Please refund A7.")
    assert paid == [("A7", 500)] and {call.caller for call in journal.calls()} == {"ana"}


def test_a_policy_file_applies_and_names_the_journal(make, paid, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(
        'journal = "own.db"\n[[tools.refund.rules]]\nat_most = 600\ntotal = "cents"\n'
    )
    make(policy=policy).say(A7, B2)
    with Journal(tmp_path / "own.db") as journal:
        assert [call.state for call in journal.calls()] == ["succeeded", "refused"]


def test_a_call_is_sent_again_or_recovered_by_another_process(make, journal):
    ids = []

    def refund(order: str, cents: int) -> str:
        """Pay an order back."""
        ids.append(current_context().effect_id)
        return "Refunded."

    host = make({"refund": {"resend_within": 60}}, [refund], journal=journal)
    with inject("refund", "lost_reply"):
        host.say(A7)
    assert "Refunded." in host.told[0] and len(ids) == 2 and len(set(ids)) == 1
    with inject("refund", "lost_reply"):
        make(None, [refund], journal=journal).say(B2)
    other = make({"refund": {"reconcile": lambda *_: Ran("Found.")}}, [refund], journal=journal)
    assert [call.data for call in other.guard.gate.recover()] == ["Found."]


def test_a_sync_tool_that_times_out_settles_late(make, journal):
    released = threading.Event()

    def slow() -> str:
        """Take long."""
        released.wait(10)
        return "late"

    (host := make({"slow": {"timeout": 0.05}}, [slow], journal=journal)).say(("slow", {}))
    released.set()
    assert "timed out" in host.told[0] and wait_until(lambda: journal.calls(state="succeeded"), 10)


class Payee(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def tidy(cls, name):
        if not name.strip():
            raise ValueError("is empty")
        return name.strip().lower()


def test_checks_see_the_values_that_the_tool_gets_and_returns(make, paid):
    def pay(payee: Payee) -> dict[str, Decimal]:
        """Pay someone."""
        paid.append(payee)
        return {"fee": Decimal("1.10")}

    options = {"pay": {"ensure": lambda args, value: value["fee"] == Decimal("1.10")}}
    host = make(options, [pay])
    host.say(*(("pay", {"payee": {"name": name}}) for name in (" Ana", "ana", " ")))
    assert len(paid) == 1 and "1.10" in host.told[0] and "executed" not in host.told[0]
    assert "repeats" in host.told[1] and "is empty" in host.told[2]


def test_a_failure_in_the_frameworks_way_locks_nothing(make, kind, journal):
    def reserve(title: str) -> dict:
        """Reserve a book."""
        failure = {"status": "error", "content": [{"text": "It is out."}]}
        return {"error": "It is out."} if kind is Adk else failure

    (host := make(None, [reserve], journal=journal)).say(*(("reserve", {"title": t}) for t in "AB"))
    assert [call.state for call in journal.calls()] == ["failed"] * 2
    assert all("It is out." in text for text in host.told)


@pytest.fixture
def served(kind, tmp_path):
    from google.adk.tools.mcp_tool import McpToolset
    from mcp import StdioServerParameters, stdio_client
    from strands.tools.mcp import MCPClient

    (script := tmp_path / "server.py").write_text(SERVER)
    server = StdioServerParameters(command=sys.executable, args=[str(script)])
    tools = (
        McpToolset(connection_params=server)
        if kind is Adk
        else MCPClient(partial(stdio_client, server))
    )
    tools.tool_spec = None
    return [tools]


def test_a_secret_that_an_output_schema_marks_is_not_stored(make, served, journal, tmp_path):
    (host := make(None, served, journal=journal)).say(("login", {}))
    assert [call.data for call in journal.calls()] == [{"user": "ana", "token": "*" * 10}]
    assert "hunter22" in host.told[0]
    assert not any(b"hunter22" in file.read_bytes() for file in tmp_path.glob("journal*"))


def test_a_replay_of_an_mcp_tool_has_its_image(make, kind, served, journal):
    host = make({"draw": {"key": lambda _: "one"}}, served, journal=journal)
    host.say(("draw", {}), ("draw", {}))
    if kind is Adk:
        image, note = json.loads(host.told[1])["content"]
        assert image["data"] == "ZG90cw=="
    else:
        image, note = host.agent.messages[-2]["content"][0]["toolResult"]["content"]
        assert image["image"]["source"]["bytes"] == b"dots"
    assert "Nothing new" in note["text"]


def test_an_mcp_server_that_dies_locks_its_tool(make, served, journal):
    make(None, served, journal=journal).say(*((n, {}) for n in ("look", "look", "refuse", "die")))
    states = [call.state for call in journal.calls()]
    assert states == ["succeeded", "succeeded", "failed", "unknown"]


def test_a_misspelt_name_ends_the_run(make, paid):
    with pytest.raises(Exception, match="refnud") as raised:
        make({"refnud": {"approval": True}}).say(A7)
    assert isinstance(mistake_in(raised), DefinitionError) and paid == []


def test_a_sub_agent_is_in_the_conversation_of_its_tool(make, kind, refund, paid, journal):
    script = Script([A7, "Done.", A7])
    if kind is Adk:
        helper = AgentTool(LlmAgent(name="helper", model=adk_model(script), tools=[refund]))
    else:

        def helper(request: str) -> str:
            """Ask a colleague."""
            model, tools = StrandsModel(script), [strands.tool(refund)]
            return str(strands.Agent(model, tools=tools, plugins=[host.guard])(request))

    host = make({"refund": {"repeats": "refuse"}}, [helper], journal=journal)
    host.say(("helper", {"request": "Pay."}), ("helper", {"request": "Pay again."}))
    assert len(paid) == 1 and len({call.conversation for call in journal.calls()}) == 1


@pytest.mark.parametrize("is_approved", [True, False])
def test_a_tools_own_pause_is_not_answered_by_the_guards(make, kind, paid, journal, is_approved):
    def refund(order: str, cents: int, tool_context: ToolContext) -> str:
        """Pay an order back."""
        if kind is Strands:
            is_sure = tool_context.interrupt("sure")
        elif tool_context.tool_confirmation:
            is_sure = tool_context.tool_confirmation.confirmed
        else:
            tool_context.actions.skip_summarization = True
            return tool_context.request_confirmation(hint="Sure?")
        paid.extend([order] * is_sure)
        return "Asked."

    if kind is Strands:
        refund.__annotations__["tool_context"] = strands.ToolContext
    tool = refund if kind is Adk else strands.tool(refund, context=True)
    (host := make(APPROVAL, [tool], journal=journal)).say(A7)
    journal.approve(journal.approvals()[0].id, by="ana")
    assert host.resume() and paid == []
    assert not host.answer(is_approved) and len(paid) == is_approved and "Asked." in host.told[0]


@only(Adk)
def test_adks_own_confirmation_and_callbacks_come_first(make, refund, paid, journal):
    def screen(tool, args, tool_context):
        args["cents"] -= 1
        return {"error": "Blocked."} if args["order"] == "B2" else None

    tool = FunctionTool(refund, require_confirmation=True)
    host = make(APPROVAL, [tool], journal=journal, extra={"before_tool_callback": screen})
    assert host.say(B2, A7) and journal.calls() == []
    assert host.answer(True) and paid == []
    [request] = journal.approvals()
    journal.approve(request.id, by="ana")
    assert not host.resume() and paid == [("A7", 499)] == [tuple(request.args.values())]


@only(Adk)
def test_an_agent_tool_cannot_pause_so_its_call_is_made_again(make, refund, paid, journal):
    model = adk_model(Script([A7, A7]))
    host = make(
        APPROVAL, [AgentTool(LlmAgent(name="helper", model=model, tools=[refund]))], journal=journal
    )
    assert not host.say(("helper", {"request": "Pay."})) and paid == []
    journal.approve(journal.approvals()[0].id, by="ana")
    host.say(("helper", {"request": "Pay now."}))
    assert len(paid) == 1


@only(Adk)
def test_a_resumable_app_pauses_again(make, paid, journal):
    host = make(APPROVAL, journal=journal)
    host.serve(host.runner.agent, resumability_config=ResumabilityConfig(is_resumable=True))
    assert host.say(A7) and host.resume()
    journal.approve(journal.approvals()[0].id, by="ana")
    host.paused = host.sessions.sessions["desk"]["ana"]["s1"]
    assert not host.resume() and len(paid) == 1 and "Refunded" in host.told[0]


@only(Adk)
def test_agents_hand_over_as_often_as_they_like(make, refund, paid):
    host = make({"refund": {"repeats": "allow"}}, [])
    payer = LlmAgent(name="payer", model=adk_model(host.script), tools=[refund])
    host.serve(LlmAgent(name="clerk", model=adk_model(host.script), sub_agents=[payer]))
    there, back = (("transfer_to_agent", {"agent_name": name}) for name in ("payer", "clerk"))
    host.say(there, A7, back, there, B2)
    assert len(paid) == 2


@only(Adk)
def test_agents_that_run_side_by_side_do_not_conflict(make, refund, paid):
    agents = [
        LlmAgent(name=name, model=adk_model(Script([call])), tools=[refund])
        for name, call in (("one", A7), ("two", B2))
    ]
    (host := make()).serve(ParallelAgent(name="both", sub_agents=agents))
    host.say()
    assert len(paid) == 2


@only(Adk)
def test_options_may_name_the_tools_of_other_agents(make, refund, paid):
    def look() -> str:
        """Look around."""
        return "Nothing."

    for name in ("workflow", "tree"):
        host = make({"refund": {}, "transfer_to_agent": {}}, session=name)
        payer = LlmAgent(name="payer", model=adk_model(Script([A7])), tools=[refund])
        script = Script([("look", {}), ("transfer_to_agent", {"agent_name": "payer"})])
        clerk = partial(LlmAgent, name="clerk", model=adk_model(script), tools=[look])
        if name == "workflow":
            script.replies.pop()
            host.serve(Workflow(name="flow", edges=[("START", clerk(), payer)]))
        else:
            host.serve(clerk(sub_agents=[payer]))
        host.say()
    assert len(paid) == 2
    with pytest.raises(DefinitionError, match="pay_back"):
        make({"pay_back": {"approval": True}}).say(A7)


@only(Adk)
def test_a_workflows_tool_node_pauses_too(make, refund, paid, journal):
    host = make(APPROVAL, journal=journal)
    host.serve(Workflow(name="flow", edges=[("START", FunctionTool(refund))]))
    assert host.say(text='{"order": "A7", "cents": 500}') and paid == []
    assert host.resume() and paid == []
    journal.approve(journal.approvals()[0].id, by="ana")
    assert not host.resume() and len(paid) == 1


@only(Adk)
@pytest.mark.parametrize("reason", ["MAX_TOKENS", "SAFETY"])
def test_a_call_of_a_reply_that_ended_badly_does_not_run(make, refund, paid, reason):
    host = make()
    host.serve(LlmAgent(name="clerk", model=adk_model(host.script, reason), tools=[refund]))
    host.say(A7)
    assert paid == []


@only(Strands)
def test_a_hook_that_retries_does_not_pay_again(make, paid):
    host, retries = make(), iter([True, True, False])
    host.agent.hooks.add_callback(AfterToolCallEvent, lambda e: setattr(e, "retry", next(retries)))
    with inject("refund", "lost_reply"):
        host.say(A7)
    assert len(paid) == 1


@only(Strands)
def test_a_tools_events_arrive_while_it_runs_and_a_cancelled_one_is_unknown(make, journal):
    async def report():
        """Report progress."""
        yield "half"
        await asyncio.sleep(60)

    async def run():
        async for event in host.agent.stream_async("Go."):
            if "tool_stream_event" in event:
                asyncio.current_task().cancel()

    host = make(None, [report], journal=journal)
    host.script.replies = [("report", {})]
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run())
    assert [call.state for call in journal.calls()] == ["unknown"]


@only(Strands)
def test_with_no_session_an_agent_is_one_conversation_that_rules_cannot_use(make, paid):
    (host := make(session=None)).say(A7)
    host.say(A7)
    assert len(paid) == 1
    with pytest.raises(Exception, match="needs a conversation") as raised:
        make({"refund": {"rules": [rules.at_most(1)]}}, session=None).say(A7)
    assert isinstance(mistake_in(raised), DefinitionError) and len(paid) == 1


@only(Strands)
def test_the_programs_direct_call_is_checked_too(make, paid):
    agent = make().agent
    assert agent.tool.refund(order="A7", cents=True)["status"] == "error"
    assert agent.tool.refund(order="A7", cents=5)["status"] == "success" and paid == [("A7", 5)]


def test_a_wrapped_function_works_here_too(make, refund, paid):
    (host := make(None, [Gate().wrap(refund, "t")])).say(A7)
    assert len(paid) == 1 and "Refunded" in host.told[0]
