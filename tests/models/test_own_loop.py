import asyncio
import json
from decimal import Decimal

import pytest

from handrail import Caller, DefinitionError, Journal, ModelError, Toolbox
from handrail.models import answer_calls, answer_calls_async, tool_definitions
from tests.models.providers import Mock, Says, body
from tests.support import faults

PAY = ("c1", "bank_pay", '{"amount": 12}')


@pytest.fixture
def paid():
    return []


@pytest.fixture
def box(paid, tmp_path):
    with Journal(tmp_path / "journal.db") as journal:
        box = Toolbox(journal=journal)

        @box.tool(name="bank.pay")
        def pay(amount: Decimal, note: str = "none") -> str:
            """Pay."""
            paid.append((amount, note))
            return "paid"

        box.tool(lambda: "closed", name="close", requires="admin")
        yield box


@pytest.fixture
def answer(box, provider, is_async):
    def answer(response, **options):
        if is_async:
            return asyncio.run(answer_calls_async(box, provider, response, **options))
        return answer_calls(box, provider, response, **options)

    return answer


def create(mock, history, tools):
    """One request through the real SDK, and its response's turn as the user would keep it."""
    client = mock.client
    if mock.provider == "openai":
        response = client.responses.create(model="m", input=history, tools=tools)
        return response, response.output
    if mock.provider == "openai-chat":
        response = client.chat.completions.create(model="m", messages=history, tools=tools)
        return response, [response.choices[0].message]
    if mock.provider == "anthropic":
        response = client.messages.create(model="m", max_tokens=9, messages=history, tools=tools)
        return response, [{"role": "assistant", "content": response.content}]
    response = client.models.generate_content(model="m", contents=history, config={"tools": tools})
    return response, [response.candidates[0].content]


def opening(provider):
    said = {"parts": [{"text": "Pay."}]} if provider == "gemini" else {"content": "Pay."}
    return [{"role": "user", **said}]


def respond(provider, *calls, finish="stop"):
    return create(Mock(provider, [Says(calls=calls, finish=finish)]), opening(provider), [])[0]


def wire_name(provider, call):
    return (call[0], "bank.pay", call[2]) if provider == "gemini" else call


def test_a_loop_on_the_real_sdk_answers_every_call_in_order(box, provider, answer, paid):
    calls = [wire_name(provider, PAY), ("c2", "bank.pay", '{"amont": 1}'), ("c3", "nope", "{}")]
    mock, history = Mock(provider, [Says(calls=calls), "Done."]), opening(provider)
    results = []
    while True:
        response, turn = create(mock, history, tool_definitions(box, provider))
        if not (answers := answer(response)):
            break
        history += [*turn, *answers]
        results += answers.results

    assert paid == [(12, "none")]
    assert [r.error and r.error.category for r in results] == [
        None,
        "input_validation",
        "unknown_tool",
    ]
    assert calls[0][1] in json.dumps(mock.sent[0]["tools"])
    told = json.dumps(mock.history()[-3 if provider.startswith("openai") else -1 :])
    assert told.index("c1") < told.index("c2") < told.index("c3")
    assert "paid" in told and "[input_validation; executed: no]" in told


def test_only_the_callers_tools_are_offered_and_run(box, provider, answer):
    admin = Caller("ana", scopes=["admin"])
    assert "close" not in json.dumps(tool_definitions(box, provider))
    assert "close" in json.dumps(tool_definitions(box, provider, caller=admin))
    response = respond(provider, ("c1", "close", "{}"))
    assert answer(response).results[0].error.category == "permission_denied"
    assert answer(response, caller=admin).results[0].data == "closed"


@pytest.mark.parametrize("finish", ["length", "refusal"])
def test_no_call_runs_from_a_reply_that_ended_badly(provider, answer, paid, finish):
    answers = answer(respond(provider, wire_name(provider, PAY), finish=finish))
    assert paid == [] and "c1" in json.dumps(answers)
    assert faults(answers.results[0]) == [((), "truncated")]


def test_a_null_that_stands_for_an_omitted_argument_is_taken_out(box, paid):
    response = respond("openai", ("c1", "bank_pay", '{"amount": 1, "note": null}'))
    assert answer_calls(box, "openai", response).results[0]
    assert not answer_calls(box, "openai", response, strict=False).results[0]
    assert paid == [(1, "none")]


def test_nan_does_not_become_null_in_the_sdks_object(provider, answer, paid):
    response = respond(provider, ("c1", "bank.pay", '{"amount": 1, "note": NaN}'))
    assert not answer(response).results[0] and paid == []


def test_text_keeps_digits_and_repeated_keys(provider, answer, paid):
    calls = [
        ("c1", "bank.pay", '{"amount": 0.12345678901234567890123}'),
        ("c2", "bank.pay", '{"amount": 1, "amount": 1000}'),
    ]
    _, second = answer(body(provider, Says(calls=calls)).encode()).results
    assert paid == [(Decimal("0.12345678901234567890123"), "none")]
    assert [kind for _, kind in faults(second)] == ["ambiguous"]


def test_one_response_answered_twice_pays_once(provider, answer, paid):
    def response(id):
        name = "responseId" if provider == "gemini" else "id"
        return json.loads(body(provider, Says(calls=[wire_name(provider, PAY)]))) | {name: id}

    replayed = [answer(response(id)).results[0].meta.replayed for id in ("r1", "r1", "r2")]
    assert replayed == [False, True, False] and len(paid) == 2


@pytest.mark.parametrize("response", [None, "prose", "[]", {}, {"error": {"message": "No."}}])
def test_what_is_no_response_is_not_taken_for_one_without_calls(answer, response):
    with pytest.raises((DefinitionError, ModelError)):
        answer(response)


def test_misuse(box):
    with pytest.raises(DefinitionError, match="by_alias"):
        answer_calls(box, "gemini", respond("gemini", PAY).model_dump())
    with pytest.raises(DefinitionError, match="openai-chat"):
        tool_definitions(box, "ollama")
    with pytest.raises(DefinitionError, match="Toolbox"):
        tool_definitions([], "openai")
