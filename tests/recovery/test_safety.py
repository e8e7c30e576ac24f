"""Recovery never opens a way to pay twice, and a mishap of one call harms no other."""

import asyncio
import errno
import sqlite3
import ssl
import threading
import time
from contextlib import closing

import pytest
from pydantic import SecretStr

import handrail
from handrail import Call, Journal, NotRun, Ran, Reply, Toolbox, ToolError
from handrail.testing import Scripted, inject
from tests.conversations.helpers import told
from tests.execution.helpers import verdict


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


@pytest.mark.parametrize("settler", ["recover", "the next call", "a late result"])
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
    retries = [("A7", "again"), ("A7", "once more"), ("B2", "other")]
    again = asks(box, retries, [("A7", "more")], [("A7", "third")], conversation=chat)
    assert ["has now been found" in each for each in told(again)] == [True, True, *[False] * 3]
    assert paid == ["A7", "B2", "A7", "A7"]


@pytest.mark.parametrize("how", ["follow-up", "person"])
def test_a_call_whose_end_is_known_stops_no_other(journal, how):
    answers = [None, Ran("paid")]
    box = noting(journal, paid := [], reconcile=lambda args, context: answers.pop(0))
    with inject("pay", "lost_reply"):
        lost = asks(box, [("A7", "sorry")], conversation=(chat := box.conversation("c")))
    if how == "person":
        journal.resolve(journal.claims()[0].id, executed="yes")
    prompt = lost.transcript.follow_up("More.") if box.recover() else "More."
    assert asks(box, [("A7", "more")], prompt=prompt, conversation=chat) and paid == ["A7"] * 2


def test_a_value_excludes_whether_a_tool_gets_it_as_a_secret_or_not(journal):
    box = Toolbox(journal=journal)

    @box.tool(exclusive=lambda args: args["card"].get_secret_value())
    def charge(card: SecretStr) -> None: ...

    @box.tool(exclusive=lambda args: args["card"])
    def block(card: str) -> None: ...

    for card, first, second in (("4111", "charge", "block"), ("4222", "block", "charge")):
        for _ in range(3):
            assert box.call(second, {"card": card})
        with inject(first, "lost_reply"):
            box.call(first, {"card": card})
        assert verdict(box.call(second, {"card": card})) == ("conflict", "no")
