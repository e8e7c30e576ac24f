"""Pages, searches and counts, and decisions that hold only for what was read."""

import pytest

from handrail import Caller, DefinitionError, ToolError
from handrail._journal import listing
from handrail._journal.journal import store_of
from handrail._journal.listing import DECISIONS, REQUESTS, Query


@pytest.fixture
def ask(box):
    @box.tool(approval=True)
    def send(text: str) -> None: ...

    return lambda text, caller="ana": box.call("send", {"text": text}, caller=Caller(caller))


def in_pages(read, **options):
    found = []
    while page := read(limit=2, after=found[-1] if found else None, **options):
        assert len(page) <= 2
        found += page
    return found


@pytest.mark.parametrize("same_time", [False, True])
def test_pages_add_up_to_the_whole_list(journal, ask, sql, same_time):
    for n in range(9):
        ask(str(n))
    for request in journal.approvals()[:4]:
        journal.approve(request.id)
        journal.deny(request.id)
    if same_time:
        sql("UPDATE handrail_approvals SET created = 1700000000.1234564")
        sql("UPDATE handrail_decisions SET time = 1700000000.1234566")
    assert len(journal.approvals()) == 5 and len(journal.history()) == 8
    assert in_pages(journal.approvals) == journal.approvals()
    assert in_pages(journal.approvals, all=True) == journal.approvals(all=True)
    assert in_pages(journal.history) == journal.history()
    assert in_pages(journal.history, newest_first=True) == journal.history()[::-1]


def test_claims_are_filtered_as_requests_are(journal, box):
    @box.tool
    def send() -> None:
        raise ConnectionError

    for caller, id in [("ana", "one"), ("ana", "two"), ("ben", "one"), (None, "one")]:
        box.call("send", {}, conversation=box.conversation(id, caller=caller and Caller(caller)))

    def listed(**filters):
        return {(claim.caller, claim.conversation) for claim in journal.claims(**filters)}

    assert listed(caller="ana") == {("ana", "one"), ("ana", "two")}
    assert listed(conversation="two") == {("ana", "two")}
    assert listed(caller="", conversation="one") == {(None, "one")}


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": True}, {"after": "an id"}])
def test_unusable_paging_is_misuse(journal, options):
    with pytest.raises(DefinitionError):
        journal.claims(**options)


def test_a_search_goes_through_every_window(journal, ask, monkeypatch):
    monkeypatch.setattr(listing, "_WINDOW", 2)
    texts = ["Jörg Müller", "100%", "100 x", "a_b", "axb", 'say "hi"', "C:\\tmp", "müller!", "\0"]
    for text in texts:
        ask(text)

    def found(words):
        page = listing.page(store_of(journal).database, REQUESTS, Query(search=words), 50)
        return [request.args["text"] for request in page]

    assert found("MÜLLER") == ["Jörg Müller", "müller!"]
    assert found("müller jörg ANA") == ["Jörg Müller"]
    for word in ("100%", "a_b", '"hi"', "C:\\tmp", "r!", "\0"):
        assert found(word) == [text for text in texts if word in text]


@pytest.mark.parametrize("few_callers", [1, 200])
def test_hidden_callers_are_not_listed_or_counted(journal, ask, monkeypatch, few_callers):
    monkeypatch.setattr(listing, "_FEW_CALLERS", few_callers)
    for n in range(12):
        ask(str(n), "bo" if n % 4 else "ana")
    database, query = store_of(journal).database, Query(is_visible=lambda id: id == "ana")
    assert listing.count_by_tool(database, REQUESTS, query, 10) == {"send": 3}
    for request in journal.approvals():
        journal.deny(request.id)
    assert listing.page(database, DECISIONS, query, 2) == journal.history(caller="ana")[:2]
    assert listing.page(database, DECISIONS, Query(is_visible=lambda id: False), 2) == []


def test_an_answer_can_depend_on_the_request_being_as_it_was_read(journal, ask):
    ask("hello")
    [seen] = journal.approvals()
    journal.approve(seen.id, args={"text": "goodbye"}, expected=seen)
    for answer in (journal.approve, journal.deny):
        with pytest.raises(LookupError, match="has changed"):
            answer(seen.id, expected=seen)
    assert len(journal.history()) == 1


def test_a_claim_whose_id_came_back_is_not_the_one_that_was_read(journal, box):
    @box.tool
    def pay() -> None:
        raise ToolError("The bank did not answer.")

    box.call("pay", {}, key="k")
    [first] = journal.claims()
    journal.resolve(first.id, executed="no", expected=first)
    box.call("pay", {}, key="k")
    with pytest.raises(LookupError, match="has changed"):
        journal.resolve(first.id, executed="no", expected=first)
    assert [claim.id for claim in journal.claims()] == [first.id]
