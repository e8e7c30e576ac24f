"""A reviewer's edit runs as it was typed, and whatever they left alone runs as it was sent."""

from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from handrail import Caller, DefinitionError, Journal, Toolbox, rules
from tests.conversations.helpers import desk, done, over, refunding, told
from tests.execution.helpers import verdict

MASK = "**********"
Doubled = Annotated[int, AfterValidator(lambda n: 2 * n)]


class Login(BaseModel):
    user: str
    password: SecretStr


class Line(BaseModel):
    sku: str
    count: int
    weight: Doubled = 0


class Order(BaseModel):
    note: str = ""
    amount: Doubled = 0
    amounts: list[Doubled] = []
    tags: set[str] = set()
    lines: list[Line] = []
    by_sku: Annotated[list[Line], AfterValidator(lambda v: sorted(v, key=lambda x: x.sku))] = []
    logins: list[Login] = []
    admin: Login = Login(user="root", password="default")
    token: SecretStr | None = None
    sender: str = Field("", alias="from")
    hidden: int = Field(0, exclude=True)
    id: str = Field(default_factory=lambda: uuid4().hex)


def line(sku, count, weight=0):
    return {"sku": sku, "count": count, "weight": weight}


def login(user, password=MASK):
    return {"user": user, "password": password}


@pytest.fixture
def edit(tmp_path):
    """Has a call approved with changes, and returns the order that ran, or else the failure."""
    ran = []

    def edit(sent, changes):
        box.call("place", sent)
        [request] = journal.approvals()
        journal.approve(request.id, args=request.args | changes)
        result = box.call("place", sent)
        assert not ran or ran[0].id == request.args["id"]
        stored = repr([journal.approvals(all=True), journal.history(), result.to_dict()])
        assert "hunter" not in stored
        return ran[0] if result else result

    with Journal(tmp_path / "journal.db") as journal:
        box = Toolbox(journal=journal)
        box.tool(lambda order: ran.append(order), name="place", input=Order, approval=True)
        yield edit


def test_what_is_left_alone_is_neither_lost_nor_validated_twice(edit):
    sent = {"amount": 5, "amounts": [1, 2], "token": "hunter2", "from": "ann", "hidden": 7}
    ran = edit(sent, {"note": "checked"})
    assert (ran.note, ran.amount, ran.amounts, ran.sender) == ("checked", 10, [2, 4], "ann")
    assert (ran.hidden, ran.token.get_secret_value()) == (7, "hunter2")
    assert ran.model_fields_set == {"note", "amount", "amounts", "token", "sender", "hidden", "id"}


def test_an_alias_and_a_secret_can_be_changed(edit):
    ran = edit({"from": "ann", "token": "hunter2"}, {"from": "bob", "token": "hunter3"})
    assert (ran.sender, ran.token.get_secret_value()) == ("bob", "hunter3")


@pytest.mark.parametrize("typed", [["a", "c"], ["c", "b"], ["b"], ["b", "a", "c"]])
def test_a_set_was_shown_in_another_order_than_it_was_sent(edit, typed):
    assert edit({"tags": ["b", "a"]}, {"tags": typed}).tags == set(typed)


@pytest.mark.parametrize("counts", [(1, 5), (1, 2)])
def test_a_list_that_a_validator_sorts(edit, counts):
    typed = list(map(line, "ab", counts))
    ran = edit({"by_sku": [line("b", 5), line("a", 7)]}, {"by_sku": typed})
    assert [each.model_dump() for each in ran.by_sku] == typed


def test_an_item_keeps_the_fields_that_were_left_alone(edit):
    sent = {"lines": [line("a", 7, 1)], "logins": [login("ann", "hunter2")]}
    ran = edit(sent, {"lines": [line("a", 3, 2)], "logins": [login("bob")]})
    assert ran.lines[0].model_dump() == line("a", 3, 2)
    assert (ran.logins[0].user, ran.logins[0].password.get_secret_value()) == ("bob", "hunter2")


@pytest.mark.parametrize(
    ("sent", "changes"),
    [
        ({"amounts": [1, 3]}, {"amounts": [2]}),
        ({}, {"admin": login("other")}),
        ({"amount": 50}, {"amount": 30}),
        ({"lines": [line("a", 1, 5)]}, {"lines": [line("a", 1, 3)]}),
    ],
    ids=["doubled twice", "a mask for a secret", "a typed number", "a typed number in a list"],
)
def test_an_edit_that_would_change_more_than_was_typed_does_not_run(edit, sent, changes):
    assert verdict(edit(sent, changes)) == ("input_validation", "no")


@pytest.mark.parametrize(
    "changes",
    [
        {"logins": [login("bob"), login("ann")]},
        {"logins": [login("bob")]},
        {"note": MASK},
        {"note": 5},
        {"extra": 1},
        {"note": float("nan")},
    ],
)
def test_an_edit_that_does_not_fit_is_refused_at_once(edit, changes):
    with pytest.raises(DefinitionError, match="edit was refused"):
        edit({"logins": [login("ann", "hunter2"), login("bob", "hunter3")]}, changes)


def ask_and_edit(journal, box, changes, **options):
    box.call("refund", {"cents": 90}, **options)
    [request] = journal.approvals()
    journal.approve(request.id, by="ana", args=request.args | changes)
    return box.call("refund", {"cents": 90}, **options)


@pytest.mark.parametrize(
    "guard",
    [
        {"allow": lambda caller, args: args["order"] == "A"},
        {"key": lambda args: args["order"]},
        {"exclusive": lambda args: args["order"]},
        {"rules": [lambda args, context: args["order"] == "A" or "Only A."]},
    ],
    ids=lambda guard: next(iter(guard)),
)
def test_an_edit_passes_no_guard_and_leaves_the_call_free_to_ask_again(journal, guard):
    box, paid = desk(journal, approval=True, **guard)
    assert verdict(ask_and_edit(journal, box, {"order": "B"})) == ("permission_denied", "no")
    assert ask_and_edit(journal, box, {"cents": 9}) and paid == [9]


def test_the_claim_matches_both_the_original_and_the_edit(journal):
    box, paid = desk(journal, approval=True, key=lambda args: args["order"])
    first = ask_and_edit(journal, box, {"cents": 9}, caller=(ana := Caller("ana")))
    for cents in (90, 9):
        again = box.call("refund", {"cents": cents}, caller=ana)
        assert again.meta.replayed and again.data == first.data == "refunded 9"
    assert verdict(box.call("refund", {"cents": 8}, caller=ana)) == ("conflict", "no")
    assert paid == [9]


def test_the_model_and_the_totals_learn_what_ran(journal, run):
    box, paid = desk(journal, approval=over(50), rules=[rules.at_most(100, total="cents")])
    chat = box.conversation("c")
    paused = run(refunding(90), "Refund me.", box, conversation=chat).transcript
    journal.approve(journal.approvals()[0].id, args={"cents": 55, "order": "B"})
    for _ in range(2):
        assert '"B"' in told(run(done(), paused, box, conversation=chat))[0]
    assert [call.args for call in chat.calls()] == [{"cents": 55, "order": "B"}]
    assert box.call("refund", {"cents": 45}, conversation=chat) and paid == [55, 45]


def test_an_edit_cannot_follow_an_approval(journal):
    box, paid = desk(journal, approval=True)
    [id] = box.call("refund", {"cents": 90}).meta.approvals
    journal.approve(id)
    with pytest.raises(LookupError, match="cannot be edited"):
        journal.approve(id, args={"cents": 9})
    assert box.call("refund", {"cents": 90}) and paid == [90]


def test_an_edit_that_a_rule_wants_reviewed_is_asked_about_as_edited(journal):
    def known_order(args, context):
        return args["order"] == "A" or rules.Review("A strange order.")

    box, paid = desk(journal, approval=True, rules=[known_order])
    assert verdict(ask_and_edit(journal, box, {"order": "B", "cents": 9}))[0] == "approval_required"
    [request] = journal.approvals()
    assert (request.args, request.why) == ({"cents": 9, "order": "B"}, ("A strange order.",))
    journal.approve(request.id)
    assert box.call("refund", {"cents": 90}) and paid == [9]
