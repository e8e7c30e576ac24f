"""The edit form, which is made from the tool's schema."""

import json
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, SecretStr

from handrail import Caller, rules
from handrail._json.values import same
from handrail.inbox._editing import EditForm
from handrail.inbox._text import from_field, to_field
from tests.inbox.helpers import request_for

APPROVE, PREVIEW = "Approve with changes", "Show what changes"


@pytest.fixture
def where(tmp_path):
    return tmp_path / "journal.db"


class Login(BaseModel):
    user: str
    password: SecretStr


def ship(
    amount: Decimal,
    boxes: Annotated[int, Field(le=10)],
    weight: float,
    note: str | None,
    tags: list[str],
    logins: list[Login],
    extra: Any = None,
    speed: Literal["slow", "fast"] = "slow",
    insured: bool = False,
    day: date = date(2031, 4, 23),
) -> str:
    passwords = [login.password.get_secret_value() for login in logins]
    return repr([amount, boxes, weight, note, tags, passwords, extra, speed, insured, str(day)])


SENT = {
    "amount": "10.50",
    "boxes": 2,
    "weight": 1.0,
    "note": "\nfirst\r\nsecond\u202e ⟦U+0041⟧\0 ",
    "tags": ["007", "b"],
    "logins": [{"user": "u", "password": "hunter2"}],
    "extra": {"id": 2**70, "flag": "true", "": [], "x": 1e-7},
}
AS_SENT = [Decimal("10.50"), 2, 1.0, SENT["note"], ["007", "b"], ["hunter2"], SENT["extra"]]
AS_SENT += ["slow", False, "2031-04-23"]


@pytest.fixture
def form(ana, box):
    return ana.open(request_for(box, ship, SENT)).follow("Edit the arguments")


@pytest.mark.parametrize(
    ("typed", "at", "value"),
    [
        ({}, 1, 2),
        ({"Amount": "7.250"}, 0, Decimal("7.250")),
        ({"Boxes": " 3 "}, 1, 3),
        ({"Weight": "2.5"}, 2, 2.5),
        ({"Note": "a\r\nb⟦U+200B⟧"}, 3, "a\nb\u200b"),
        ({"Set to no value: Note": "on"}, 3, None),
        ({"Remove: Item 1": "on", "Add an item": "12"}, 4, ["b", "12"]),
        ({"Password": "swordfish"}, 5, ["swordfish"]),
        ({"User": "v"}, 5, ["hunter2"]),
        ({"Speed": '"fast"'}, 7, "fast"),
        ({"Insured": "true"}, 8, True),
        ({"Day": "2031-05-01"}, 9, "2031-05-01"),
    ],
)
def test_only_what_was_edited_changes(form, box, ana, typed, at, value):
    done = form.fill(typed).press(PREVIEW).press(APPROVE)
    expected = [*AS_SENT[:at], value, *AS_SENT[at + 1 :]]
    pages = [form, done, done.follow("See the decision"), ana.open("/history.csv")]
    assert box.call("ship", SENT, caller=Caller("shop")).data == repr(expected)
    for secret in ("hunter2", "swordfish"):
        assert not any(secret in page.response.text for page in pages)
        assert not ana.open("/history", q=secret).rows


def test_an_edit_shows_what_it_changes(form, journal):
    preview = form.fill({"Boxes": "3", "Password": "swordfish"}).press(PREVIEW)
    changes = "Was Becomes Boxes 2 3 Logins › Item 1 › Password ********** (secret) **********"
    assert changes.replace(" ", "") in preview.text.replace(" ", "")
    assert "swordfish" not in preview.text and not journal.history()
    assert "Boxes 2 3" in preview.press(APPROVE).follow("See the decision").text


@pytest.mark.parametrize(
    "typed",
    [
        *({"Boxes": text} for text in ("11", "2.5", "", "1_0", "٣", "9" * 5000)),
        *({"Weight": text} for text in ("1,5", "nan", "1e999", "0.1000000000000000000001")),
        {"Amount": "ten"},
        {"Speed": '"warp"'},
        {"Day": "2031-02-30"},
        {"Note": "⟦U+D800⟧"},
    ],
)
def test_a_mistake_is_named_and_loses_nothing(form, journal, typed):
    form.fill(typed | {"User": "v", "Password": "swordfish", "reason": "As agreed."})
    refused = form.press(APPROVE)
    assert refused.status == 422 and not journal.history()
    assert "Speed" in typed or refused.fields == form.fields


@pytest.mark.parametrize(
    ("kind", "sent", "wrong", "right"),
    [
        (date, "2031-04-23", "20310424", "2031-04-24"),
        (datetime, "2031-04-23T10:00:00Z", "2031-04-24", "2031-04-24 10:00"),
        (date | datetime, "2031-04-23", None, "2031-04-24T10:00:00Z"),
        (date | str, "2031-04-23", None, "soon"),
        (UUID | None, str(UUID(int=1)), "17", str(UUID(int=2))),
        (HttpUrl, "https://a.example/", "b.example", "https://b.example/"),
    ],
)
def test_a_wrong_format_is_refused_before_the_approval(ana, box, kind, sent, wrong, right):
    def book(slot: kind) -> None: ...

    form = ana.open(request_for(box, book, {"slot": sent}) + "/edit")
    assert wrong is None or form.fill({"Slot": wrong}).press(APPROVE).status == 422
    form.fill({"Slot": right}).press(APPROVE)
    assert box.call("book", {"slot": sent}, caller=Caller("shop")).meta.edited_args


class Payment(BaseModel, frozen=True):
    order: str
    day: date
    cents: int


@pytest.mark.parametrize(
    ("options", "fixed"),
    [
        ({"key": lambda args: args["payment"].order.lower()}, {"Order"}),
        ({"exclusive": lambda args: str(args["payment"].day)}, {"Day"}),
        ({"key": lambda args: f"{args['payment'].day.month} {args['payment'].cents > 7}"}, set()),
    ],
)
def test_only_what_the_key_surely_depends_on_is_refused(ana, box, options, fixed):
    @box.tool(approval=True, **options)
    def pay(payment: Payment) -> None: ...

    path = request_for(box, pay, {"payment": {"order": "A7", "day": "2031-04-30", "cents": 7}})
    for label, text in {"Order": "A8", "Day": "2031-04-29", "Cents": "6"}.items():
        preview = ana.open(f"{path}/edit").fill({label: text}).press(PREVIEW)
        assert ("would never run" in preview.text) == (label in fixed)


def test_a_list_with_a_secret_keeps_its_items(form):
    assert form.response.text.count("Add an item") == 2  # The tags, and the list in `extra`.


def test_an_edit_of_a_request_that_was_decided_meanwhile_is_given_back(form, journal):
    journal.approve(journal.approvals()[0].id, by="bo")
    late = form.fill({"User": "someone else", "Password": "swordfish"}).press(APPROVE)
    assert late.status == 409 and "by bo" in late.text and "someone else" in late.text
    assert "swordfish" not in late.response.text and len(journal.history()) == 1


def test_a_second_edit_keeps_the_secret_of_the_first(ana, box):
    @box.tool(rules=[lambda args, context: args["tries"] > 2 or rules.Review(str(args["tries"]))])
    def log_in(tries: int, password: SecretStr) -> str:
        return f"{tries} {password.get_secret_value()}"

    sent = {"tries": 1, "password": "hunter2"}
    for typed in ({"Tries": "2", "Password": "swordfish"}, {"Tries": "3"}):
        ana.open(request_for(box, log_in, sent) + "/edit").fill(typed).press(APPROVE)
    assert box.call("log_in", sent, caller=Caller("shop")).data == "3 swordfish"


def test_a_value_too_long_to_edit_is_kept_while_others_change(ana, box):
    def post(title: str, body: str, rows: list[int]) -> list[Any]:
        return [title, len(body), len(rows)]

    sent = {"title": "a", "body": "😀" * 400_000, "rows": list(range(50_000))}
    ana.open(request_for(box, post, sent) + "/edit").fill({"Title": "b"}).press(APPROVE)
    assert box.call("post", sent, caller=Caller("shop")).data == ["b", 400_000, 50_000]


@given(st.text(st.sampled_from("⟦⟧U+0041a\r\n\t\0\u202e\ufe0f❤\U000e0041\ud800")) | st.text())
def test_any_text_survives_a_field(text):
    assert from_field(to_field(text)) == text
    assert to_field(text).replace("\n", "").replace("\t", "").isprintable()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_a_form_that_is_left_alone_changes_nothing(args):
    record, asked = SimpleNamespace(args=args), SimpleNamespace(input_schema={"type": "object"})
    request = SimpleNamespace(record=record, asked=asked, fixed=[])
    controls, posted = list(EditForm(request, {}).controls), {}
    for control in controls:
        controls += control.children
        posted[control.name] = control.text
    edit = EditForm(request, posted)
    assert same(edit.args, args) and json.dumps(edit.args) == json.dumps(args)
    assert not (edit.errors or edit.changes)
