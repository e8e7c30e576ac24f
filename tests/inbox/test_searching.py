"""Searches and filters, also where they skip blocks of rows by their summaries."""

import random

import pytest

from handrail import Caller
from handrail._journal import clock, summaries
from handrail._journal.journal import store_of
from handrail._journal.reader import Query, Reader
from handrail._journal.words import fold
from handrail.inbox import _lists
from tests.inbox.helpers import claim_for, refund, request_for


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(summaries, "BLOCK", 4)
    monkeypatch.setattr(summaries, "_BLOCKS_AT_ONCE", 3)
    monkeypatch.setattr("handrail._journal.queries._WINDOW", 4)


def found(journal, query, is_visible=None, **options):
    return list(Reader(store_of(journal), is_visible).rows(query, 2, **options))


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("José O’Brien", "jose o'brien"),
        ("Jose\u0301 O'Brien", "JOSÉ O´Brien"),
        ("Søren Łukasz Straße", "soren lukasz STRASSE"),
        ("line\nbreak", "break"),
        ("B‑12", "b-12"),
        ("acc\u200bount", "account"),
        ("ΟΔΟΣ 東京都", "οδός 京都"),
        ('100% "sure"', '"100% sure"'),
    ],
)
def test_a_word_is_found_however_it_is_spelt(ana, box, journal, stored, typed):
    request_for(box, refund, {"order": "100 other"})
    path = request_for(box, refund, {"order": stored})
    assert len(ana.open(q=typed).rows) == 1
    ana.open(path).press("Deny")
    assert len(ana.open("/history", q=typed).rows) == len(ana.open("/calls", q=typed).rows) == 1


def test_whole_words_come_first_on_every_page(ana, box, monkeypatch):
    monkeypatch.setattr(_lists, "PAGE_SIZE", 2)
    orders = [("B-12", 1), ("B-120", 1), ("B-12", 2), ("B-121", 1), ("B-12", 3)]
    ids = [request_for(box, refund, {"order": o, "cents": c})[-24:] for o, c in orders]
    pages = [ana.open("/calls", q="b-12")]
    pages += (pages[-1].follow("Next page") for _ in range(2))
    listed = [row.partition("?")[0][-24:] for page in pages for row in page.rows]
    assert listed == [ids[at] for at in (4, 2, 0, 3, 1)]
    assert [page.follow("Previous page").rows for page in pages[1:]] == [p.rows for p in pages[:2]]


def test_a_day_is_that_of_the_reviewers_zone(ana, box, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: 1_700_000_000.0)  # 14 November 2023, 22:13 UTC
        request_for(box, refund, {"order": "A1"})
    for zone, day in (("", "2023-11-14"), ("Asia/Tokyo", "2023-11-15")):
        assert len(ana.open("/calls", since=day, until=day, zone=zone).rows) == 1
    assert not ana.open("/calls", until="2023-11-14", zone="Asia/Tokyo").rows


def test_skipping_finds_what_reading_every_row_does(box, journal, small_blocks):
    chance, words = random.Random(26), ["ab", "abc", *(f"w{n}" for n in range(20))]
    box.tool(refund, approval=True)
    box.tool(refund, name="rare", approval=True)

    def is_match(call, query):
        text = f" {call.args['order']} "
        return (
            query.search in text
            and query.tool in (None, call.tool)
            and (query.since or 0) <= call.created.timestamp() + 1e-6
        )

    for step in range(45):
        args = {"order": chance.choice(words), "cents": 1000 + step}
        tool, caller = chance.choices(["refund", "rare"], [9, 1])[0], f"c{step // 12}"
        box.call(tool, args, caller=Caller(caller))
        if chance.random() < 0.4:
            request = chance.choice(journal.approvals())
            journal.approve(request.id, args=request.args | {"order": chance.choice(words)})
        if step % 3 or step < 12:
            continue
        calls = journal.calls()[::-1]
        for query in (
            Query("calls", search=chance.choice(words[2:])),
            Query("calls", tool="rare"),
            Query("calls", since=chance.choice(calls).created.timestamp() - 1e-6),
        ):
            for sees in (None, "c0".__eq__):
                wanted = [
                    c.id for c in calls if is_match(c, query) and (not sees or sees(c.caller))
                ]
                rows = found(journal, query, sees)
                assert sorted(row.record.id for _, row in rows) == sorted(wanted)
                assert found(journal, query, sees, backwards=True)[::-1] == rows
        word = chance.choice(words[2:])
        decided = [d for d in journal.history() if word in f"{d.args} {d.edited_args}"]
        assert len(found(journal, Query("decisions", search=word))) == len(decided)


def test_a_search_that_matches_nothing_reads_few_rows(box, journal, small_blocks, monkeypatch):
    for number in range(40):
        request_for(box, refund, {"order": f"A{number}"})
    assert not found(journal, query := Query("calls", search="nowhere"))
    read = []
    monkeypatch.setattr("handrail._journal.reader.fold", lambda text: read.append(1) or fold(text))
    assert not found(journal, query) and len(read) <= 12


def test_pruning_leaves_no_word_behind(box, journal, small_blocks, sql):
    for number in range(12):
        journal.resolve(claim_for(box, journal, f"private{number}")[-24:], executed="yes")
    for name in ("calls", "decisions"):
        found(journal, Query(name, search="nowhere"))
    assert "private" in str(sql("SELECT * FROM handrail_summaries"))
    journal.prune(older_than=0, history=True)
    assert "private" not in str(sql("SELECT * FROM handrail_summaries"))


@pytest.mark.parametrize(
    "where", [pytest.param("postgres", marks=pytest.mark.outside)], indirect=True
)
def test_a_change_that_is_committed_out_of_order_is_found(box, journal, small_blocks, connect):
    ids = [request_for(box, refund, {"order": f"A{number}"})[-24:] for number in range(20)]
    with connect() as slow, slow.transaction():
        slow.execute("""UPDATE handrail_calls SET args = '"late"' WHERE id = %s""", ids[1:2])
        sql = "INSERT INTO handrail_events (call_id, state, time) VALUES (%s, 'pending', %s)"
        slow.execute(sql, [ids[1], clock.now()])
        request_for(box, refund, {"order": "B"})
        assert not found(journal, Query("calls", search="late"))
    assert len(found(journal, Query("calls", search="late"))) == 1
