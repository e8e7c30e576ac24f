"""However a deferred result reaches Pydantic AI, the model and the journal get the same one."""

import asyncio
from dataclasses import replace

import pytest
from pydantic_ai import CallDeferred, DeferredToolResults, ModelRetry
from pydantic_ai.capabilities import HandleDeferredToolCalls, ProcessHistory
from pydantic_ai.exceptions import UsageLimitExceeded
from pydantic_ai.messages import ModelRequest, ToolReturnPart
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai.usage import UsageLimits

from tests.integrations.guards.drivers import PydanticAI, PydanticAIStreamed

ID = "call_0_0"


@pytest.fixture(params=[PydanticAI, PydanticAIStreamed])
def make(request, journal, paid):
    def refund(order: str) -> str:
        paid.append(order)
        raise CallDeferred

    def make(*capabilities, **options):
        settings = {"options": {"refund": options}, "extra": {"capabilities": capabilities}}
        return request.param([refund], [("refund", {"order": "A7"})], journal=journal, **settings)

    return make


def start(driver, **more):
    return asyncio.run(driver.start("Go.", **more)).result.all_messages()


def deliver(driver, history, value, **more):
    more |= {"deferred_tool_results": DeferredToolResults(calls={ID: value})}
    return asyncio.run(driver.start(None, message_history=history, **more))


def states(journal):
    return [(call.state, call.data) for call in journal.calls()]


@pytest.fixture(params=["results", "handler", "history"])
def answer(request, make):
    """Run a call that is answered with a value, and return what the model is told."""

    def answer(value, **options):
        if request.param == "handler":
            handler = HandleDeferredToolCalls(lambda *_: DeferredToolResults(calls={ID: value}))
            return make(handler, **options).run().told[0]
        history = start(make(**options))
        if request.param == "results":
            return deliver(make(**options), history, value).told[0]
        history.append(ModelRequest([ToolReturnPart("refund", value, ID)]))
        run = asyncio.run(make(**options).start(None, message_history=history))
        assert history[-1].parts[0].content is value
        return run.told[0]

    return answer


def test_a_result_is_checked(answer, journal):
    assert answer(5).endswith("[output_validation; executed: yes]")
    assert states(journal) == [("failed", None)]


def test_a_result_is_cut_for_the_model_alone(answer, journal):
    assert 100 < len(answer("x" * 5000, max_shown_chars=100)) < 200
    assert states(journal) == [("succeeded", "x" * 5000)]


def test_an_error_is_cut(make):
    driver = make(max_shown_chars=100)
    assert 100 < len(deliver(driver, start(driver), ModelRetry("x" * 5000)).told[0]) < 300


def test_the_model_is_told_of_a_reviewers_edit(make, journal):
    paused = make(approval=True).run()
    journal.approve(journal.approvals()[0].id, args={"order": "B8"})
    history = make(approval=True).resume(paused).result.all_messages()
    assert deliver(make(approval=True), history, "Paid.").told == [
        'Paid.\n[A reviewer changed the arguments of this call to: {"order":"B8"}]'
    ]


def test_a_result_counts_after_a_person_has_said_that_the_call_did_not_run(make, journal, paid):
    history = start(driver := make(key=lambda args: args["order"]))
    journal.resolve(journal.calls()[0].id, executed="no", force=True)
    deliver(driver, history, "Paid.")
    assert driver.run().told[0].startswith("Paid.") and paid == ["A7"]
    assert states(journal) == [("succeeded", "Paid."), ("replayed", "Paid.")]


def test_a_second_result_corrects_the_record_or_gives_way_to_it(make, journal):
    history = start(driver := make())
    assert deliver(driver, history, ModelRetry("Busy.")).told == ["Busy."]
    assert deliver(driver, history, "Paid.").told == ["Paid."]
    assert deliver(driver, history, ModelRetry("Busy.")).told[0].startswith("Paid.\n")
    assert states(journal) == [("succeeded", "Paid.")]


def test_a_history_processor_does_not_change_the_record(make, journal):
    def shorten(messages):
        def cut(part):
            return replace(part, content="Paid") if isinstance(part, ToolReturnPart) else part

        return [replace(each, parts=list(map(cut, each.parts))) for each in messages[-2:]]

    driver = make(ProcessHistory(shorten))
    deliver(driver, start(driver), "Paid 125 cents.")
    assert states(journal) == [("succeeded", "Paid 125 cents.")]


def test_a_call_is_found_in_a_history_that_has_been_to_a_browser(make, journal):
    history = start(make(), conversation_id="chat")
    history = VercelAIAdapter.load_messages(VercelAIAdapter.dump_messages(history))
    deliver(make(), history, "Paid.", conversation_id="chat")
    assert states(journal) == [("succeeded", "Paid.")]


def test_a_result_is_recorded_although_the_run_ends_at_once(make, journal):
    with pytest.raises(UsageLimitExceeded):
        deliver(make(), start(make()), "Paid.", usage_limits=UsageLimits(request_limit=0))
    assert states(journal) == [("succeeded", "Paid.")]
