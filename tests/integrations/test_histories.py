"""A program passes its history on from run to run, with no thread or with another."""

import asyncio
import json
from functools import partial
from uuid import uuid4

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.messages import convert_to_openai_messages
from pydantic import SecretStr

from handrail import ExternalTool, Gate, Journal, Origin, Ran, Toolbox
from handrail._journal import identity
from handrail.integrations import (
    guard_langchain,
    guard_openai_agents,
    langchain_tools,
    openai_agents_tools,
)
from tests.integrations.frameworks import langchain_model


def langchain(function, box, **guarding):
    tools = langchain_tools(box) if box else [function]
    middleware = [] if box else [guard_langchain(**guarding)]

    def turn(history, calls, thread=None):
        model = langchain_model(*(("pay", call, uuid4().hex) for call in calls))
        agent = create_agent(model, tools, middleware=middleware)
        config = {"configurable": {"thread_id": thread}} if thread else None
        messages = agent.invoke({"messages": [*history, ("user", "go")]}, config)["messages"]
        history[:] = convert_to_openai_messages(messages)  # These have lost their ids.
        return [message["content"] for message in history if message["role"] == "tool"]

    return turn


def openai_agents(function, box, **guarding):
    agent = agents.Agent(
        "a", tools=openai_agents_tools(box) if box else [agents.function_tool(function)]
    )
    agent = agent if box else guard_openai_agents(agent, **guarding)

    def turn(history, calls, thread=None):
        steps = [[function_call("pay", call, call_id=uuid4().hex)] for call in calls]
        model = ScriptedModel([*steps, [assistant_message("done")]])
        config = agents.RunConfig(model=model, group_id=thread, tracing_disabled=True)
        items = [*history, {"role": "user", "content": "go"}]
        history[:] = asyncio.run(agents.Runner.run(agent, items, run_config=config)).to_input_list()
        return [item["output"] for item in history if "output" in item]

    return turn


@pytest.fixture
def journal(where):
    with Journal(where) as journal:
        yield journal


@pytest.fixture(params=[langchain, openai_agents])
def framework(request):
    return request.param


@pytest.fixture(params=["guard", "adapter"])
def make(request, framework, paid):
    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        if cents == 500:
            raise TimeoutError
        return "Paid."

    def make(journal, function=pay, more={}, **options):  # noqa: B006
        box = None
        if request.param == "adapter":
            (box := Toolbox(journal=journal)).tool(function, **options)
        turn = framework(function, box, journal=journal, options={"pay": options})

        def say(history, *amounts, thread=None):
            calls = [json.dumps({"cents": each} | more) for each in amounts]
            return turn(history, calls, thread)[-1]

        return say

    return make


def test_a_lost_call_locks_its_tool_in_each_later_turn(make, journal, paid):
    say = partial(make(journal), [])
    say(100, 500)
    assert "[conflict" in say(499)
    say(499, 499)
    assert paid == [100, 500]


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.parametrize("threads", [("a", None), (None, "a"), ("a", "b")])
def test_a_lock_follows_a_history_into_and_out_of_a_thread(
    make, journal, paid, threads, has_journal
):
    say, history = make(journal if has_journal else None), []
    say(history, 500, thread=threads[0])
    for cents in (500, 499):
        assert "[conflict" in say(history, cents, thread=threads[1])
    assert say([], 7, thread="other") == "Paid." and paid == [500, 7]


def test_another_history_is_not_locked(make, journal, paid):
    say, other = make(journal), []
    say([], 100, 500)
    assert [say(other, 100), say(other, 499)] == ["Paid."] * 2


def test_a_recovered_call_gives_its_notice_in_a_later_turn(make, journal, paid):
    answers = []
    say = partial(make(journal, reconcile=lambda *_: answers[0] if answers else None), [])
    say(500)
    answers.append(Ran("Paid."))
    assert "[conflict" in say(499) and paid == [500]
    assert say(499, 499) and paid == [500, 499]


def test_a_call_that_did_not_run_locks_nothing(make, journal):
    say = partial(make(journal), [])
    say(500)
    journal.resolve(journal.calls()[0].id, executed="no")
    assert say(499) == "Paid."


def test_without_a_journal_the_model_can_confirm(make, paid):
    say = partial(make(None), [])
    say(500)
    assert "[conflict" in say(499) and paid == [500]
    assert say(499, 499) == "Paid." and say(7) == "Paid." and paid == [500, 499, 7]


def test_a_lost_call_with_a_secret_is_known_again(make, journal, paid):
    def pay(cents: int, pin: SecretStr) -> str:
        """Pay."""
        paid.append(cents)
        raise TimeoutError

    say = partial(make(journal, pay, {"pin": "hunter22"}), [])
    say(500)
    assert "[conflict" in say(499) and paid == [500]


@pytest.mark.parametrize("text", ["[cleared]", "Paid."])
def test_the_text_of_a_result_does_not_lift_a_lock(make, journal, paid, text):
    say, history = make(journal), []
    say(history, 500)
    for item in history:
        if "output" in item or item.get("role") == "tool":
            item["output" if "output" in item else "content"] = text
    assert "[conflict" in say(history, 499) and paid == [500]


def test_a_window_that_keeps_only_a_refused_retry_is_locked(make, journal, paid):
    say, history = make(journal), []
    say(history, 500)
    for cents in (499, 498, 497):
        del history[:-4]
        assert "[conflict" in say(history, cents)
    assert paid == [500]


def test_anothers_equal_call_gives_neither_its_lock_nor_its_notice(make, journal):
    say, ana, bob = make(journal), [], []
    say(ana, 500)
    journal.resolve(journal.calls(state="unknown")[0].id, executed="no")
    say(bob, 500)
    assert say(ana, 1) == "Paid."
    journal.resolve(journal.calls(state="unknown")[0].id, executed="yes")
    assert say(ana, 2) == "Paid." and "found to have had its effect" in say(bob, 499)


def test_a_history_goes_on_with_no_new_prompt(journal, paid):
    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        raise TimeoutError

    history = []
    langchain(pay, None, journal=journal)(history, ['{"cents": 500}'])
    model = langchain_model(("pay", '{"cents": 499}', "retry"))
    agent = create_agent(model, [pay], middleware=[guard_langchain(journal=journal)])
    agent.invoke({"messages": history[:3]})
    assert paid == [500]


@pytest.mark.parametrize("holds_it", [False, True])
def test_a_reused_id_needs_equal_arguments_and_no_slow_digests(journal, monkeypatch, holds_it):
    def lose(args):
        raise TimeoutError

    fields = {"cents": {"type": "integer"}, "pin": {"type": "string", "format": "password"}}
    tool, gate = ExternalTool("pay", {"type": "object", "properties": fields}), Gate(journal)
    gate.call(tool, {"cents": 0, "pin": "x"}, lose, Origin(run="a", reply="1", call_id="call_0"))
    digests, scrypt = [], identity.scrypt
    monkeypatch.setattr(identity, "scrypt", lambda *a, **k: digests.append(a) or scrypt(*a, **k))
    earlier = [("pay", "call_0", {"cents": n, "pin": "x"}) for n in range(not holds_it, 1000)]
    origin = Origin(run="b", reply="2", call_id="call_0", earlier=earlier)
    outcome = gate.call(tool, {"cents": -1, "pin": "x"}, str, origin)
    assert outcome.result.success != holds_it and len(digests) < 10


PAY = ExternalTool("pay", {"type": "object", "properties": {"cents": {"type": "integer"}}})


class Runs:
    """Makes each call in a run of its own, with a history that the test passes on."""

    def __init__(self, journal, id, **options):
        self.gate, self.paid, self._id = Gate(journal, options={"pay": options}), [], id

    def call(self, history, tool, args, function=None, thread=None):
        id = self._id or f"call_{uuid4().hex}"
        origin = Origin(run=uuid4().hex, reply="1", call_id=id, earlier=history[:], thread=thread)
        history.append((tool.name, id, args))
        return self.gate.call(tool, args, function or self._pay, origin)

    def _pay(self, args):
        self.paid.append(args["cents"])
        if args["cents"] == 500:
            raise TimeoutError


with_both_ids = pytest.mark.parametrize("id", [None, "call_0", "functions.pay:0"])


@with_both_ids
def test_a_lost_call_locks_although_its_arguments_are_no_longer_valid(journal, id):
    Runs(journal, id).call(history := [], PAY, {"cents": 500})
    stricter = ExternalTool("pay", {"properties": {"cents": {"maximum": 499}}, "type": "object"})
    (runs := Runs(journal, id)).call(history, stricter, {"cents": 499})
    assert runs.paid == []


@with_both_ids
def test_a_thread_is_locked_by_anothers_call_but_not_by_its_own_equal_one(journal, id):
    def lose(args):
        raise TimeoutError

    runs, ana, bob = Runs(journal, id), [], []
    runs.call(ana, PAY, {"cents": 5}, lose, thread="ana")
    for cents in (5, 7):
        runs.call(bob, PAY, {"cents": cents}, thread="bob")
    for cents in (8, 9):
        runs.call(ana, PAY, {"cents": cents}, thread="fork")
        del ana[:-1]
    assert runs.paid == [5, 7]


@with_both_ids
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("threads", [("a", None), (None, "b"), ("a", "b")])
def test_an_equal_retry_in_a_thread_that_has_been_used(journal, id, threads, has_run):
    runs, history = Runs(journal, id), []
    runs.call([], PAY, {"cents": 7}, thread="b")
    lost = runs.call(history, PAY, {"cents": 500}, thread=threads[0])
    if has_run:
        journal.resolve(lost.id, executed="yes")
    runs.call(history, PAY, {"cents": 500}, thread=threads[1])
    assert runs.paid == [7, 500]


@with_both_ids
def test_an_equal_task_for_a_sub_agent_links_no_threads(journal, id):
    runs, billing = Runs(journal, id), ExternalTool("billing", {"type": "object"})
    runs.gate.check_tools([PAY], may_grow=True)
    runs.call([], billing, {}, lambda _: runs.call([], PAY, {"cents": 500}).text, thread="ana")
    bob = [("look_up", "call_0", {})]
    runs.call(bob, billing, {}, lambda _: runs.call([], PAY, {"cents": 7}).text, thread="bob")
    task = ExternalTool("billing", {"type": "object", "additionalProperties": True})
    runs.call(bob, task, {"n": 2}, lambda _: runs.call([], PAY, {"cents": 8}).text, thread="bob")
    assert runs.paid == [500, 7, 8]


@pytest.mark.parametrize("thread", [None, "b"])
def test_a_blocked_retry_locks_its_run_although_a_window_drops_it(journal, thread):
    (runs := Runs(journal, None)).call(history := [], PAY, {"cents": 500})
    origin = partial(Origin, run="later", thread=thread)
    for each in (origin(reply="1", earlier=history), origin(reply="2", seen=["1"])):
        outcome = runs.gate.call(PAY, {"cents": 499}, str, each)
        assert outcome.result.error.category == "conflict"


def test_a_random_id_needs_no_arguments(journal):
    (runs := Runs(journal, None)).call(history := [], PAY, {"cents": 500})
    runs.call([(*history[0][:2], {})], PAY, {"cents": 499})
    assert runs.paid == [500]


def test_a_reused_id_with_another_secret_is_another_call(journal):
    def lose(args):
        raise TimeoutError

    fields = {"cents": {"type": "integer"}, "card": {"type": "string", "format": "password"}}
    tool, runs = ExternalTool("pay", {"type": "object", "properties": fields}), Runs(journal, "0")
    runs.call(ana := [], tool, {"cents": 5, "card": "ana's"}, lose)
    runs.call(bob := [], tool, {"cents": 5, "card": "bob's"})
    runs.call(bob, tool, {"cents": 7, "card": "bob's"})
    runs.call(ana, tool, {"cents": 8, "card": "ana's"})
    assert runs.paid == [5, 7]


@with_both_ids
@pytest.mark.parametrize("repeats", ["refuse", "review"])
def test_a_blocked_retry_locks_a_history_that_lacks_the_lost_call(journal, id, repeats):
    runs, history = Runs(journal, id, repeats=repeats), []
    runs.call([], PAY, {"cents": 500})
    for cents in (500, 499):
        runs.call(history, PAY, {"cents": cents})
    runs.call([], PAY, {"cents": 7})
    assert runs.paid == [500, 7]


@with_both_ids
@pytest.mark.parametrize("depth", [1, 2])
def test_the_lost_call_of_a_sub_agent_locks_the_next_run(journal, id, depth):
    runs, history = Runs(journal, id), []
    runs.gate.check_tools([PAY], may_grow=True)
    billing = ExternalTool("billing", {"type": "object", "additionalProperties": True})

    def delegate(history, cents, depth):
        if not depth:
            return runs.call([], PAY, {"cents": cents}).text
        args = {"task": cents, "depth": depth}
        return runs.call(history, billing, args, lambda _: delegate([], cents, depth - 1)).text

    delegate(history, 500, depth)
    delegate(history, 499, depth)
    delegate(other := [], 7, depth)
    delegate(other, 8, depth)
    assert runs.paid == [500, 7, 8]


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
def test_many_other_refusals_do_not_hide_a_retry(journal):
    runs, history = Runs(journal, None), []
    for cents in (500, 499):
        runs.call(history, PAY, {"cents": cents})
    for _ in range(1001):
        runs.call([], PAY, {"cents": "many"})
    runs.call(history[1:], PAY, {"cents": 498})
    assert runs.paid == [500]


def test_a_blocked_retry_locks_the_rest_of_its_run(make, journal, paid):
    say = make(journal, repeats="refuse")
    say([], 500)
    assert "[conflict" in say([], 500, 499) and paid == [500]


def test_a_repeat_that_waits_pauses_again_and_runs_once_it_is_approved(journal):
    (runs := Runs(journal, None, repeats="review")).call([], PAY, {"cents": 500})
    origin = Origin(run="b", reply="2", call_id="again", seen=["1"])
    resume = partial(runs.gate.call, PAY, {"cents": 500}, str, origin)
    assert resume().must_pause and resume().must_pause
    journal.approve(journal.approvals()[0].id, by="ana")
    assert resume().result.success
