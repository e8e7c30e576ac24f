"""Ways in which a reviewer could be misled, in a real browser."""

import csv
import io
import json
from datetime import date
from decimal import Decimal

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel

import handrail
from handrail import Caller, rules
from handrail.testing import inject
from tests.inbox.chromium import press
from tests.inbox.helpers import refund, request_for
from tests.models.loopback import serving
from tests.models.providers import Says

pytestmark = pytest.mark.outside
SHOP = Caller("shop")
on_sqlite = pytest.mark.parametrize("where", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("where", ["postgres"], indirect=True)


def credit(order: str, amount: Decimal) -> str:
    return f"Paid {amount} for {order}."


def asks(id, amount):
    return Says(calls=[(id, "credit", json.dumps({"order": "A7", "amount": amount}))])


def follow(page, name):
    (link := page.get_by_role("link", name=name).first).wait_for()
    page.wait_for_load_state()  # The script of that page clears the draft that was sent.
    link.click()
    page.wait_for_load_state()


def open_first(page, url):
    page.goto(url)
    page.locator("a.row").first.click()
    page.wait_for_load_state()


def lose(box, tool, args, **options):
    with inject(tool, "lost_reply"):
        assert box.call(tool, args, **options).error.executed == "unknown"


@on_postgres
def test_a_request_shows_the_denial_before_it_and_the_model_is_told_of_both_decisions(
    page, base, box
):
    def limit(args, context):
        return args["amount"] < 10_000 or "That is over the limit."

    box.tool(credit, approval=True, rules=[limit])
    chat = box.conversation("chat", caller=SHOP)
    replies = [asks("a", "20000"), asks("b", "9000"), asks("c", "8999"), "Done."]
    with serving("anthropic", replies) as server:
        paused = handrail.run(server.model, "Credit me.", box, conversation=chat)
        open_first(page, base)
        page.get_by_label("Your reason").fill("Fraud suspected")
        press(page, "Deny")
        expect(page.locator(".done")).to_contain_text("Amount 9000")
        paused = handrail.run(server.model, paused.transcript, box, conversation=chat)
        told = json.loads(server.requests[-1][1])["messages"][-1]["content"][0]["content"]
        assert "Fraud suspected" in told

        open_first(page, base)
        expect(page.locator("#denials")).to_contain_text("Amount 9000")
        expect(page.locator("#denials")).to_contain_text("Fraud suspected")
        expect(page.locator("#conversation")).to_contain_text("That is over the limit.")
        expect(page.locator("#conversation")).to_contain_text(told.splitlines()[0])
        follow(page, "Edit the arguments")
        page.get_by_label("Amount").fill("90")
        press(page, "Approve with changes")
        expect(page.locator("#approved")).to_contain_text("Amount 90")
        assert handrail.run(server.model, paused.transcript, box, conversation=chat).success
        told = json.loads(server.requests[-1][1])["messages"][-1]["content"][0]["content"]
        assert "Paid 90 for A7." in told and "A reviewer changed the arguments" in told

    box.tool(refund)
    for options in ({}, {}, {"key": "k"}, {"key": "k"}):
        box.call("refund", {"order": "A7"}, conversation=chat, **options)
    open_first(page, f"{base}/calls")
    follow(page, "The whole conversation")
    states = ["Refused", "Denied", "Succeeded", "Succeeded", "Refused", "Succeeded"]
    expect(page.locator(".badge")).to_have_text([*states, "Repeat, not run again"])
    for words in ("A reviewer changed", "repeats an earlier call", "Nothing new was done"):
        expect(page.locator("#conversation")).to_contain_text(words)


@pytest.mark.parametrize(("choice", "paid"), [("send", "20"), ("discard", "105.90")])
@on_sqlite
def test_an_unsent_edit_is_sent_or_discarded_on_purpose(page, base, box, journal, choice, paid):
    page.goto(base + request_for(box, credit, args := {"order": "A7", "amount": "105.90"}))
    follow(page, "Edit the arguments")
    page.get_by_label("Amount").fill("20")
    page.get_by_label("Your reason").fill("Only the lid.")
    page.go_back() if choice == "send" else follow(page, "Back to the request")
    expect(page.locator("#unsent")).to_contain_text("Amount: 105.90 → 20")
    press(page, "Approve")
    expect(page.get_by_text("Nothing was approved")).to_be_visible()
    assert not journal.history()
    if choice == "send":
        follow(page, "Review and send the edit")
        press(page, "Approve with changes")
    else:
        press(page, "Discard the edit")
        press(page, "Approve")
    expect(page.locator(".done")).to_contain_text(f"Amount {paid}")
    assert journal.history()[0].reason == "Only the lid."
    assert box.call("credit", args, caller=SHOP).data == f"Paid {paid} for A7."


@on_sqlite
def test_an_edit_of_the_key_is_refused_at_its_field_or_explained_afterwards(page, base, box):
    box.tool(credit, approval=True, key=lambda args: f"{args['order']} {args['amount'] > 50}")
    path = request_for(box, credit, args := {"order": "A7", "amount": "105.90"})
    page.goto(f"{base}{path}/edit")
    page.get_by_label("Order").fill("A8")
    press(page, "Approve with changes")
    expect(page.locator(".control:has([aria-invalid])")).to_contain_text("would never run")
    page.wait_for_load_state()
    page.get_by_label("Order").fill("A7")
    page.get_by_label("Amount").fill("20")
    press(page, "Approve with changes")
    expect(page.locator(".done")).to_be_visible()
    assert not box.call("credit", args, caller=SHOP).success
    page.goto(f"{base}/history")
    expect(page.locator("a.row")).to_contain_text("edit changed its key")
    page.goto(base + path)
    expect(page.locator("#standing")).to_contain_text("approved, but then refused")
    expect(page.locator("#standing")).to_contain_text("edit changed its key")


@on_postgres
def test_the_history_says_which_call_was_settled_and_keeps_attempts_apart(page, base, box):
    box.tool(credit)
    lose(box, "credit", {"order": "A7", "amount": "10"}, key="job-1")
    open_first(page, f"{base}/outcomes")
    press(page, "No, it did not run")
    expect(page.locator(".done")).to_contain_text("Order A7")
    assert box.call("credit", {"order": "A7", "amount": "777.70"}, key="job-1").success

    page.goto(f"{base}/history")
    expect(page.locator("a.row .summary")).to_have_text("Order A7 Amount 10 Key job-1")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    [row] = csv.DictReader(io.StringIO(download.value.path().read_text(encoding="utf-8-sig")))
    assert (row["Decision"], row["Key"]) == ("Settled: it did not run", "job-1")
    assert json.loads(row["Arguments"]) == {"order": "A7", "amount": "10"}

    open_first(page, f"{base}/history")
    expect(page.locator("#standing")).to_contain_text("it did not run")
    expect(page.locator("main")).not_to_contain_text("777.70")
    open_first(page, f"{base}/calls")
    expect(page.locator("main")).to_contain_text("777.70")
    expect(page.locator("main")).not_to_contain_text("did not run")


@on_sqlite
def test_a_call_that_ran_is_a_success_whose_result_is_checked_and_corrected(page, base, box):
    class Receipt(BaseModel):
        number: int
        day: date

    @box.tool(key=lambda args: args["order"])
    def book(order: str) -> Receipt:
        return Receipt(number=1, day=date.today())

    lose(box, "book", {"order": "A7"}, conversation=(chat := box.conversation("chat")))
    open_first(page, f"{base}/outcomes")
    for typed, advice in (
        ("paid", 'such as {"number": 0, "day": "2031-04-23"}'),
        ('{"number": 5, "day": "soon"}', "Day: write a real date"),
    ):
        page.get_by_label("Its result").fill(typed)
        press(page, "Yes, it ran")
        expect(page.locator(".error")).to_contain_text(advice)
        page.wait_for_load_state()
    page.get_by_label("Its result").fill('{"number": 5, "day": "2031-01-02"}')
    press(page, "Yes, it ran")
    follow(page, "See the decision")
    expect(page.locator("h1 .badge.good")).to_have_text("Succeeded")
    expect(page.locator(".fields").first).to_contain_text("A7")
    page.get_by_text("Correct it").click()
    page.get_by_label("Its result").fill('{"number": 6, "day": "2031-01-02"}')
    press(page, "Correct the result")
    expect(page.locator(".done")).to_be_visible()
    assert box.call("book", {"order": "A7"}, conversation=chat).data.number == 6

    box.tool(credit)
    lose(box, "credit", args := {"order": "B", "amount": 1}, key="k")
    open_first(page, f"{base}/outcomes")
    page.get_by_label("Its result").fill("12345")
    press(page, "Yes, it ran")
    expect(page.locator(".done")).to_be_visible()
    assert box.call("credit", args, key="k").data == "12345"


@on_sqlite
def test_a_search_finds_what_rows_show(page, base, box, journal):
    box.tool(refund, rules=[lambda args, context: args["cents"] < 500 or rules.Review("Large.")])
    for order in ("B-12", "B-120", "José O’Brien"):
        journal.deny(request_for(box, refund, {"order": order, "cents": 900})[-24:], by="bo")
    lose(box, "refund", {"order": "C-3"}, key="k")

    def search(path, words, orders):
        page.goto(base + path)
        page.get_by_role("searchbox").fill(words)
        with page.expect_navigation():
            press(page, "Search")
        expect(page.locator("a.row .summary > :first-child")).to_have_text(
            [f"Order {order}" for order in orders]
        )

    search("/outcomes", "c-3", ["C-3"])
    search("/calls", "outcome unknown", ["C-3"])
    search("/history", "denied by bo jose o'brien", ["José O’Brien"])
    search("/history", "B-12", ["B-12", "B-120"])
    for label, day, count in (("From", "2020-01-01", 2), ("To", "2020-01-02", 0)):
        page.get_by_label(label, exact=True).fill(day)
        with page.expect_navigation():
            press(page, "Search")
        expect(page.locator("a.row")).to_have_count(count)


@on_sqlite
def test_a_preview_that_is_under_way_is_dropped_when_the_edit_is_sent(page, base, box):
    page.goto(f"{base}{request_for(box, credit, {'order': 'A7', 'amount': '105.90'})}/edit")
    held = []
    page.route(
        "**/*", lambda r: held.append(r) if r.request.resource_type == "fetch" else r.continue_()
    )
    page.evaluate("addEventListener('submit', (event) => event.preventDefault())")
    with page.expect_request(lambda request: request.method == "POST"):
        page.get_by_label("Amount").fill("20")
    with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        page.get_by_role("button", name="Approve with changes", exact=True).click()
