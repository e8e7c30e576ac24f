"""Recovery never opens a way to pay twice, and a mishap of one call harms no other."""

import asyncio
import errno
import json
import sqlite3
import ssl
import threading
import time
from contextlib import closing

import pytest
from pydantic import SecretStr

import handrail
from handrail import Call, Journal, ModelError, NotRun, Ran, Reply, Toolbox, ToolError
from handrail._journal.calls import Row, digest_of
from handrail._policy.likeness import most_alike
from handrail.models import answer_calls
from handrail.testing import Scripted, inject
from tests.conversations.helpers import told
from tests.execution.helpers import verdict
from tests.support import wait_until


def shop(journal, paid, **options):
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    (box := Toolbox(journal=journal)).tool(pay, **options)
    return box


def paying(*amounts):
    calls = (Reply(calls=(Call("1", "pay", {"cents": cents}),)) for cents in amounts)
    return Scripted([*calls, "Done."])


def lose(box, **options):
    with inject("pay", "lost_reply", times=9):
        return handrail.run(paying(500), "Pay.", box, **options)


def test_a_model_is_told_that_its_lost_call_ran_before_it_pays_another_amount(journal):
    answers = [None, Ran("paid")]
    box = shop(journal, paid := [], reconcile=lambda args, context: answers.pop(0))
    lose(box, conversation=(chat := box.conversation("c")))
    again = handrail.run(paying(499), "Try again.", box, conversation=chat)
    assert "has now been found" in told(again)[0] and paid == [500]
    assert handrail.run(paying(7), "And another.", box, conversation=chat) and paid == [500, 7]


@pytest.mark.parametrize("settler", ["person", "recover", "the next call"])
def test_a_call_that_was_found_to_have_run_is_still_a_repeat_in_a_new_run(journal, settler):
    answers = [None, Ran("paid")]
    box = shop(journal, paid := [], reconcile=lambda args, context: answers.pop(0))
    lose(box)
    if settler == "person":
        journal.resolve(journal.claims()[0].id, executed="yes")
    elif settler == "recover":
        box.recover()
    assert "repeats" in told(handrail.run(paying(500), "Again.", box))[0] and paid == [500]
    assert journal.claims() == []
    handrail.run(paying(500, 500), "A second one.", box)
    handrail.run(paying(500), "And a third.", box)
    assert paid == [500] * 3


def test_a_call_that_recovers_at_once_leaves_no_notice(journal):
    box = shop(journal, paid := [], reconcile=lambda args, context: Ran("paid"))
    assert lose(box) and handrail.run(paying(500), "Another.", box) and paid == [500, 500]


def test_the_service_is_asked_before_a_person_is(journal, wait):
    box = shop(journal, paid := [], reconcile=lambda args, context: NotRun(), repeats="review")
    with inject("pay", "lost_request"):
        handrail.run(paying(500), "Pay.", box)
    wait(61)
    assert handrail.run(paying(500), "Again.", box) and paid == [500]


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"resend_within": 3600}, "unknown"),
        ({"reconcile": lambda args, context: context.effect_id and NotRun()}, "unknown"),
        ({"reconcile": lambda args, context: NotRun()}, "not_run"),
        ({"reconcile": lambda args, context: context.effect_id and Ran("paid")}, "succeeded"),
    ],
)
def test_a_new_option_does_not_count_on_an_older_calls_effect_id(journal, wait, options, state):
    lose(shop(journal, paid := []))
    wait(61)
    shop(journal, paid, **options).recover()
    assert [call.state for call in journal.calls()] == [state] and paid == [500]


def test_a_resumed_run_learns_of_a_settlement_and_of_its_correction(journal):
    transcript = lose(box := shop(journal, [])).transcript
    [lost] = journal.claims()
    for executed, note in (("no", "did not run"), ("yes", "call ran")):
        journal.resolve(lost.id, executed=executed, force=True)
        model = Scripted([handrail.ModelError("It is down.")])
        result = handrail.run(model, transcript, box)
        transcript = result.transcript
        assert result.error.executed == executed
        assert note in told(result)[0] and told(result)[0].count("confirmed") == 1


def test_a_run_does_not_go_round_a_call_that_ran_and_then_failed(journal):
    box = shop(journal, paid := [], ensure=lambda args, value: False)
    failed = handrail.run(paying(500), "Pay.", box)
    for amounts in ((499,), (500, 500)):
        handrail.run(paying(*amounts), failed.transcript, box)
    assert paid == [500]


@pytest.mark.parametrize("cause", [ssl.SSLEOFError(), OSError(errno.EHOSTUNREACH, "No route")])
def test_a_failure_that_comes_from_a_lost_connection_locks(journal, cause):
    def pay() -> None:
        raise ToolError("The bank failed.") from cause

    (box := Toolbox(journal=journal)).tool(pay)
    box.call("pay", conversation=box.conversation("c"))
    assert [call.state for call in journal.calls()] == ["unknown"]


def test_a_reconcile_that_is_cancelled_inside_settles_nothing(journal):
    async def reconcile(args, context):
        raise asyncio.CancelledError

    assert verdict(lose(box := shop(journal, [], reconcile=reconcile)))[1] == "unknown"
    assert box.recover() == asyncio.run(box.recover_async()) == []


def test_a_result_is_stored_once_an_outage_has_ended(tmp_path):
    with (
        Journal(path := tmp_path / "journal.db", timeout=0.1) as journal,
        closing(sqlite3.connect(path, isolation_level=None)) as other,
    ):

        def pay() -> str:
            other.execute("BEGIN IMMEDIATE")
            return "paid"

        (box := Toolbox(journal=journal)).tool(pay)
        assert verdict(box.call("pay", key="k")) == ("internal", "yes")
        other.execute("COMMIT")
        deadline = time.monotonic() + 60
        while journal.claims() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert box.call("pay", key="k").data == "paid"


def test_a_cancelled_call_locks_no_other_conversation(journal):
    async def main():
        started, done, box = asyncio.Semaphore(0), asyncio.Event(), Toolbox(journal=journal)

        @box.tool
        async def pay(cents: int) -> None:
            started.release()
            await (done.wait() if cents else asyncio.sleep(0))

        def call(chat, cents):
            return box.call_async("pay", {"cents": cents}, conversation=box.conversation(chat))

        tasks = [asyncio.create_task(call(chat, 1)) for chat in ("ana", "bob")]
        for _ in tasks:
            await started.acquire()
        tasks[1].cancel()
        await asyncio.wait(tasks[1:])
        assert await call("ana", 0) and verdict(await call("bob", 0)) == ("conflict", "unknown")
        done.set()
        assert await tasks[0]

    asyncio.run(main())


def noting(journal, paid, **options):
    def pay(order: str, note: str) -> str:
        paid.append(order)
        return "paid"

    (box := Toolbox(journal=journal)).tool(pay, **options)
    return box


def asks(box, *replies, **options):
    """Run a model that makes each reply's calls, which are pairs of an order and a note."""
    script = (
        Reply(calls=[Call(str(at), "pay", {"order": o, "note": n}) for at, (o, n) in enumerate(r)])
        for r in replies
    )
    prompt = options.pop("prompt", "Pay.")
    return handrail.run(Scripted([*script, "Done."]), prompt, box, **options)


@pytest.mark.parametrize("settler", ["recover", "the next call", "a late result", "a person"])
def test_a_reworded_retry_is_stopped_whoever_has_found_that_the_call_ran(journal, settler):
    paid, answers, may_end = [], [None, Ran("paid")], threading.Event()
    if settler == "a late result":

        def pay(order: str, note: str) -> str:
            paid.append(order)
            may_end.wait(60)
            return "paid"

        (box := Toolbox(journal=journal)).tool(pay, timeout=0.5)
        asks(box, [("A7", "sorry")], conversation=(chat := box.conversation("c")))
        may_end.set()
        next(event for event in journal.follow("test", timeout=60) if event.state == "succeeded")
    else:
        box = noting(journal, paid, reconcile=lambda args, context: answers.pop(0))
        with inject("pay", "lost_reply"):
            asks(box, [("A7", "sorry")], conversation=(chat := box.conversation("c")))
        if settler == "recover":
            box.recover()
        elif settler == "a person":
            journal.resolve(journal.claims()[0].id, executed="yes")
    retries = [("A7", "again"), ("A7", "once more"), ("B2", "other")]
    again = asks(box, retries, [("A7", "more")], [("A7", "third")], conversation=chat)
    assert ["has now been found" in each for each in told(again)] == [True, True, *[False] * 3]
    assert paid == ["A7", "B2", "A7", "A7"]


def lose_and_settle(journal, box, *calls, **options):
    async def together():
        chat = options["conversation"]
        await asyncio.gather(*(box.call_async("pay", each, conversation=chat) for each in calls))

    with inject("pay", "lost_reply", times=len(calls)):
        asyncio.run(together())
    for call in journal.claims():
        journal.resolve(call.id, executed="yes")


@pytest.mark.parametrize("is_read", [True, False])
@pytest.mark.parametrize("news", ["note", "notice"])
def test_news_of_a_lost_call_counts_only_once_the_model_has_read_it(journal, news, is_read):
    box = noting(journal, paid := [])
    with inject("pay", "lost_reply"):
        lost = asks(box, [("A7", "sorry")], conversation=(chat := box.conversation("c")))
    journal.resolve(journal.claims()[0].id, executed="yes")
    last = "Done." if is_read else ModelError("down")
    if news == "note":
        handrail.run(Scripted([last]), lost.transcript.follow_up("Well?"), box, conversation=chat)
    else:
        retry = Reply(calls=[Call("1", "pay", {"order": "A7", "note": "again"})])
        handrail.run(Scripted([retry, last]), "Again.", box, conversation=chat)
    assert asks(box, [("A7", "more")], conversation=chat) and paid == ["A7"] * (1 + is_read)


def test_each_of_two_lost_calls_is_told_of_by_its_own_retry(journal):
    paid, box = [], Toolbox(journal=journal)
    both = asyncio.Barrier(2)

    @box.tool
    async def pay(order: str, note: str) -> str:
        paid.append(order)
        if len(paid) <= 2:
            await both.wait()
        return "paid"

    calls = [{"order": order, "note": "EUR"} for order in ("A7", "B2")]
    lose_and_settle(journal, box, *calls, conversation=(chat := box.conversation("c")))
    for order in ("A7", "B2"):
        retry = Reply(calls=[Call("1", "pay", {"order": order.lower(), "note": "EUR"})])
        again = asyncio.run(
            handrail.run_async(Scripted([retry, "Done."]), "Again.", box, conversation=chat)
        )
        assert f'"{order}"' in told(again)[0]
    assert len(paid) == 2


@pytest.mark.parametrize(
    ("lost", "later", "is_retry"),
    [
        ({"cents": 500}, {"cents": 499}, True),
        ({"text": "Hello, all"}, {"text": "Hello all!"}, True),
        ({"order": "A7", "cents": 500}, {"order": "a7", "cents": 499}, True),
        ({"order": "1001", "why": "late"}, {"order": "1001", "why": "delayed"}, True),
        ({"to": ["a@x.example"], "text": "Hi"}, {"to": ["a@x.example"], "text": "Hey"}, True),
        ({"line": {"order": "A7"}, "why": "x"}, {"line": {"order": "A7"}, "why": "y"}, True),
        ({"order": 7, "why": "It was late"}, {"order": 7, "why": "It came late"}, True),
        ({"order": 7}, {"order": 7, "note": "late"}, True),
        ({"order_id": 7, "why": "late"}, {"order_id": 7, "why": "delayed"}, True),
        ({"user": 42, "cents": 5, "memo": "refund"}, {"user": 42, "cents": 5, "memo": "x"}, True),
        ({"order": "A7", "cents": 500}, {"order": "#A7", "cents": 500}, True),
        ({"to": "a@x.example", "text": "Hi"}, {"to": "A <a@x.example>", "text": "Hey"}, True),
        ({"order": "A7", "cents": 5, "n": 1}, {"order": "B2", "cents": 5, "n": 1}, False),
        ({"order_id": 7, "cents": 500}, {"order_id": 8, "cents": 500}, False),
        ({"order": 7, "cents": 500}, {"order": 8, "cents": 300}, False),
        ({"order": "A7", "amount": "5.00"}, {"order": "B2", "amount": "5.00"}, False),
        ({"to": "ann", "cents": 500}, {"to": "bo", "cents": 500}, False),
    ],
)
def test_what_counts_as_a_retry(lost, later, is_retry):
    row = Row(id="1", state="succeeded", tool="pay", created=0, updated=0, args=json.dumps(lost))
    assert most_alike(later, [row]) == [row] * is_retry


def test_a_wrapper_with_no_call_id_tells_of_a_lost_call_once(journal):
    paid = []

    def pay(order: str, cents: int) -> None:
        paid.append(cents)

    safe = handrail.Gate(journal).wrap(pay, conversation="c")
    with inject("pay", "lost_reply"), pytest.raises(handrail.UnwrapError):
        safe("A7", 500)
    journal.resolve(journal.claims()[0].id, executed="yes")
    with pytest.raises(handrail.UnwrapError, match="has now been found"):
        safe("A7", 499)
    safe("A7", 20)
    assert paid == [500, 20]


def test_a_response_that_is_delivered_twice_does_not_confirm_its_own_notice(journal):
    box = noting(journal, paid := [])

    def answer(id, note):
        function = {"name": "pay", "arguments": json.dumps({"order": "A7", "note": note})}
        message = {"tool_calls": [{"id": id, "type": "function", "function": function}]}
        response = {"id": id, "choices": [{"finish_reason": "tool_calls", "message": message}]}
        answer_calls(box, "openai-chat", response, conversation=box.conversation("c"))

    with inject("pay", "lost_reply"):
        answer("1", "sorry")
    journal.resolve(journal.claims()[0].id, executed="yes")
    answer("2", "again")
    answer("2", "again")
    assert paid == ["A7"]
    answer("3", "again")
    assert paid == ["A7"] * 2


def test_a_late_result_is_stored_after_an_outage_and_the_model_is_told(tmp_path):
    paid, is_locked, may_end = [], threading.Event(), threading.Event()
    with Journal(path := tmp_path / "journal.db", timeout=0.1) as journal:
        other = sqlite3.connect(path, isolation_level=None, check_same_thread=False)

        def pay(order: str, note: str) -> str:
            paid.append(order)
            other.execute("BEGIN IMMEDIATE")
            is_locked.set()
            may_end.wait(60)
            return "paid"

        (box := Toolbox(journal=journal)).tool(pay, timeout=0.5)
        asks(box, [("A7", "sorry")], conversation=(chat := box.conversation("c")))
        assert is_locked.wait(60)
        may_end.set()
        time.sleep(0.5)  # The result's first write fails.
        other.close()
        wait_until(lambda: journal.calls()[0].state == "succeeded")
        assert "has now been found" in told(asks(box, [("A7", "again")], conversation=chat))[0]
        assert paid == ["A7"]


@pytest.mark.parametrize("form", ["{}", "card/{}", "card-{}", "{}@bank"])
def test_a_value_excludes_whether_a_tool_gets_it_as_a_secret_or_not(where, sql, form):
    with Journal(where) as journal, Journal(where) as elsewhere:
        boxes = {"charge": Toolbox(journal=journal), "block": Toolbox(journal=elsewhere)}

        @boxes["charge"].tool(exclusive=lambda args: form.format(args["card"].get_secret_value()))
        def charge(card: SecretStr) -> None: ...

        @boxes["block"].tool(exclusive=lambda args: form.format(args["card"]))
        def block(card: str) -> None: ...

        for card, first, second in (("4111", "charge", "block"), ("4222", "block", "charge")):
            for _ in range(3):
                assert boxes[second].call(second, {"card": card})
            with inject(first, "lost_reply"):
                boxes[first].call(first, {"card": card})
            assert verdict(boxes[second].call(second, {"card": card})) == ("conflict", "no")
    stored = {
        value for (value,) in sql("SELECT exclusive FROM handrail_calls WHERE tool = 'charge'")
    }
    assert stored.isdisjoint(digest_of(form.format(card)) for card in ("4111", "4222"))
