"""Each way in which the inbox guards money."""

import asyncio
import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.exceptions import HTTPException
from starlette.testclient import TestClient

from handrail import Caller, inbox, rules
from handrail.inbox._local import LocalInbox
from tests.inbox.helpers import PREFIX, Browser, claim_for, refund, request_for, site

LISTS = ("/", "/outcomes", "/calls", "/history", "/history.csv")
on_one_database = pytest.mark.parametrize("where", ["sqlite"], indirect=True)


@pytest.fixture
def path(box):
    return request_for(box, refund, {"order": "A1"})


@pytest.mark.parametrize("answer", [None, "", False, True, 7, "a\nb", "x" * 300])
@on_one_database
def test_every_route_asks_who_the_reviewer_is(ana, box, journal, path, answer):
    page, claim = ana.open(path), claim_for(box, journal)
    stranger = Browser(site(journal, reviewer=lambda request: answer), "ana")
    stranger.client.cookies = ana.client.cookies
    for each in (*LISTS, path, f"{path}/edit", claim, "/inbox.js", "/icon.svg", "/none"):
        for method in ("GET", "POST", "PUT"):
            data = page.fields | {"action": "approve"}
            refused = stranger.client.request(method, PREFIX + each, data=data)
            assert refused.status_code == 403 and "refund" not in refused.text
    assert not journal.history()


@on_one_database
def test_the_reviewer_function_may_redirect_to_a_login(journal):
    def reviewer(request):
        raise HTTPException(303, headers={"location": "/login"})

    client = TestClient(inbox.app(journal, reviewer=reviewer), follow_redirects=False)
    assert client.get("/").headers["location"] == "/login"


@on_one_database
def test_a_reviewer_who_was_signed_out_gets_back_what_they_typed(ana, path):
    page = ana.open(path).fill({"reason": "I rang them."})
    del ana.client.headers["x-user"]
    assert "I rang them." in page.press("Deny").text
    assert "I rang them." not in page.press("Deny", {}).text


def test_may_see_limits_all_that_is_listed_counted_shown_exported_and_changed(
    ana, box, journal, is_async
):
    def erase(name: str) -> None: ...

    async def later(name, caller):
        return now(name, caller)

    def now(name, caller):
        return (name, caller) == ("ana", "shop")

    for caller in ("hidden", None):
        closed = request_for(box, erase, {"name": "hidden 1"}, caller)
        journal.deny(id := closed.rpartition("/")[2], reason="hidden")
    request, claim = (
        request_for(box, erase, {"name": "hidden"}, "hidden"),
        claim_for(box, journal, "hidden", "hidden"),
    )
    request_for(box, refund, {"order": "A1"})
    forms = {"Approve": request, "Approve with changes": f"{request}/edit", "Yes, it ran": claim}
    forms = {button: ana.open(each) for button, each in forms.items()}

    limited = Browser(site(journal, may_see=later if is_async else now), "ana")
    limited.client.cookies = ana.client.cookies
    assert "Queue 1 Unknown outcomes Calls History" in limited.open().text
    for each in LISTS:
        for query in ({}, {"decided": id}, {"live": "1"}):
            page = limited.open(each, **query)
            assert page.status == 200 and "hidden" not in page.text and "erase" not in page.text
        assert not limited.open(each, caller="hidden").rows + limited.open(each, q="hidden").rows
    missing = limited.open("/requests/0").response.text
    box.conversation("chat", caller=Caller("hidden")).add_user_text("hidden")
    others = ["/conversation?by=hidden&id=chat", *(f"/history/{n}" for n in range(1, 5))]
    assert ana.open(others[0]).status == ana.open(others[2]).status == 200
    for each in (request, f"{request}/edit", closed, claim, f"/calls/{id}", *others):
        assert limited.open(each).response.text == missing
    for button, page in forms.items():
        page.browser = limited
        assert page.press(button).status == 404
    assert len(journal.history()) == 2


def test_a_decision_is_recorded_under_the_reviewers_name_only(ana, journal, path):
    ana.open(path).fill({"by": "bo", "reviewer": "bo"}).press("Approve")
    assert [each.by for each in journal.history()] == ["ana"]


@pytest.mark.parametrize("button", ["Approve", "Deny"])
def test_an_answer_does_not_apply_once_someone_else_has_decided(ana, journal, path, button):
    page = ana.open(path)
    journal.approve(path.rpartition("/")[2], by="bo", args={"order": "A1", "cents": 9_000})
    late = page.press(button)
    assert late.status == 409 and "by bo" in late.text and len(journal.history()) == 1


def test_a_form_decides_only_the_request_that_it_showed(ana, box, journal, path):
    page = ana.open(path)
    page.action = PREFIX + request_for(box, refund, {"order": "A2"})
    assert page.press("Approve").status == 409 and not journal.history()


def test_a_form_does_not_free_a_later_call_with_the_same_key(ana, box, journal):
    page = ana.open(first := claim_for(box, journal))
    page.press("No, it did not run")
    assert claim_for(box, journal) != first
    assert "nothing new was done" in page.press("No, it did not run").text
    assert len(journal.claims()) == len(journal.history()) == 1


@pytest.mark.parametrize(
    "button", ["Approve", "Deny", "Approve with changes", "Yes, it ran", "No, it did not run"]
)
def test_a_form_that_is_sent_many_times_decides_once(ana, box, journal, path, button):
    if button == "Approve with changes":
        page = ana.open(f"{path}/edit").fill({"Cents": "5"})
    else:
        page = ana.open(claim_for(box, journal) if "," in button else path)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(page.press, [button] * 4))
    assert len(journal.history()) == 1
    assert all("by ana" in answer.text for answer in answers)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "http://testserver.other.test"},
        {"origin": "http://testserver:81"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://testserver"},
    ],
)
@on_one_database
def test_a_form_from_another_site_is_refused_even_with_the_token(ana, journal, path, headers):
    refused = ana.open(path).fill({"reason": "Call this number"}).press("Approve", headers)
    assert refused.status == 403 and "Call this" not in refused.text and not journal.history()


@on_one_database
def test_a_form_needs_the_token_of_its_own_browser_and_reviewer(ana, bo, journal, path):
    page, theirs = ana.open(path), bo.open(path).fields["token"]
    for token in ("", "é", theirs):
        assert page.fill({"token": token}).press("Approve", {}).status == 403
    ana.client.cookies = bo.client.cookies  # As if bo had planted a cookie.
    assert page.press("Approve", {}).status == 403
    ana.client.get(page.action, params=ana.open(path).fields | {"action": "approve"})
    assert not journal.history()


@on_one_database
def test_a_lost_cookie_loses_nothing(ana, journal, path):
    page = ana.open(path).fill({"reason": "I rang them."})
    ana.client.cookies.clear()
    refused = page.press("Deny")
    assert refused.status == 403 and not journal.history()
    refused.press("Deny")
    assert journal.history()[0].reason == "I rang them."


@on_one_database
def test_no_response_can_be_framed_or_cached(ana, journal, path):
    responses = [ana.open(each).response for each in (*LISTS, path, "/inbox.js", "/none")]
    responses += ana.open(path).press("Approve").response.history
    for response in (*responses, Browser(site(journal), None).open().response):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and response.headers["cache-control"] == "no-store"


def test_a_strangers_text_stays_text_and_hides_nothing(ana, box, journal):
    text = '"></textarea><img src=x>{{7*7}}\u202e\u200b\u3164\U000e0041\x1b\xa0'
    schema = {"properties": {text: {"title": text, "description": text}, "b": {"enum": [text]}}}
    schema["properties"]["c"] = {"type": "array"}
    box.tool(
        lambda args: args,
        name="echo",
        description=text,
        input={"type": "object"} | schema,
        rules=[lambda args, context: not args or rules.Review(text)],
    )
    chat = box.conversation('"><img src=x>', caller=Caller("'><img src=x>"))
    chat.add_user_text(text)
    args = {text: text, "b": text, "c": [{text: [[[[text]]]]}]}
    assert box.call("echo", args, conversation=chat).error.category == "approval_required"
    path = f"/requests/{journal.approvals()[0].id}"
    pages = [ana.open(), ana.open(q=text), ana.open(path), ana.open(f"{path}/edit")]
    pages.append(ana.open(f"{path}/edit").fill({"value.1": text + "!", "reason": text + "!"}))
    done = pages[-1].press("Approve with changes")
    pages += [ana.open(path), ana.open("/history"), ana.open("/calls")]
    pages += [pages[2].follow("The whole conversation"), ana.open("/history.csv")]
    assert "Approved with changes" in done.text
    for page in pages:
        assert page.response.text.replace("\r", "").replace("\n", "").lstrip("\ufeff").isprintable()
        assert "⟦U+202E⟧⟦U+200B⟧⟦U+3164⟧⟦U+E0041⟧⟦U+001B⟧⟦U+00A0⟧" in page.response.text
        assert "img" not in page.tags or page is pages[-1]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "＝1"])
@on_one_database
def test_no_cell_of_the_csv_is_a_formula(ana, box, journal, text):
    name = text if text.isprintable() else "=x"
    id = request_for(box, refund, {"order": text}, name).rpartition("/")[2]
    journal.deny(id, by=name, reason=text)
    [row] = csv.DictReader(io.StringIO(ana.open("/history.csv").response.text))
    assert all(row[column][0] in "'⟦" for column in ("By", "Reason", "Caller"))
    assert json.loads(row["Arguments"])["order"] == text


@on_one_database
def test_a_negative_number_stays_one_in_the_csv(ana, box, journal):
    journal.deny(
        request_for(box, refund, {"order": "a"}).rpartition("/")[2], by="bo", reason="-12.50"
    )
    [row] = csv.DictReader(io.StringIO(ana.open("/history.csv").response.text))
    assert row["Reason"] == "-12.50"


@on_one_database
def test_a_huge_value_is_folded_and_whole(ana, box):
    order = "x" * 300_000 + "the end"
    page = ana.open(request_for(box, refund, {"order": order}))
    assert f"Show all 300,007 characters{order}" in page.text
    assert "x…" in ana.open().text and len(ana.open().text) < 1_000


@pytest.mark.parametrize("headers", [[], [(b"content-length", b"9" * 5000)]])
@on_one_database
def test_an_oversized_form_is_refused_before_it_is_read(journal, headers):
    read, sent = [], []

    async def receive():
        read.append(1)
        return {"type": "http.request", "body": b"x" * 100_000, "more_body": True}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/", "headers": headers, "query_string": b""}
    asyncio.run(inbox.app(journal, reviewer=lambda request: "ana")(scope, receive, send))
    assert sent[0]["status"] == 413 and len(read) <= (0 if headers else 11)


def test_damaged_links_and_forms_get_a_clear_page(ana, journal, path):
    queries = ["after=x", "after=nan_a", "after=1_%00", "before=1_a_b_c", "caller=%00"]
    queries += ["since=soon", "until=9999-12-31", "after=0_" + "9" * 19]
    for query in (*queries, "q=" + "a+" * 30):
        assert {ana.open(f"{each}?{query}").status for each in LISTS[:4]} == {400}
    for query in (
        "q=%00%25'",
        "decided=%00",
        "after=0_9999999999",
        "tool=%FF",
        "zone=../x&since=2031-04-23",
    ):
        assert ana.open(f"/?{query}").status == 200
    for each in (
        "/requests/%00",
        "/requests/é/edit",
        "/outcomes/'",
        "/history/9",
        "/conversation?id=%00",
        "/%2e%2e/_app.py",
    ):
        assert ana.open(each).status == 404
    page = ana.open(path)
    for body in (b"a=%FF", b"\xff", b"a=1&" * 2000):
        assert ana.client.post(page.action, content=body).status_code == 400
    assert ana.client.post(page.action, data=page.fields).status_code == 400
    assert not journal.history()


@on_one_database
def test_the_local_inbox_checks_the_host_and_exchanges_its_token_for_a_cookie(journal):
    local = LocalInbox(journal, "ana", 8123)
    client, token = TestClient(local, "http://127.0.0.1:8123"), local.link.partition("=")[2]
    for each in ("/", "/?token=", "/?token=é", f"/?token={token[:-1]}"):
        assert client.get(each).status_code == 403
    assert client.get("/", headers={"cookie": f"{local._cookie}={token}"}).status_code == 403
    assert client.get(local.link, headers={"host": "other.test:8123"}).status_code == 400
    assert not client.cookies

    page = client.get(local.link)
    assert page.status_code == 200 and token not in str(page.url) + page.text
    assert "HttpOnly" in page.history[0].headers["set-cookie"]
    assert client.get("/history.csv").status_code == 200
    for host in ("other.test:8123", "127.0.0.1.other.test:8123", "127.0.0.1:1", ""):
        assert client.get("/", headers={"host": host}).status_code == 400
    assert LocalInbox(journal, "ana", 8123).link != local.link
