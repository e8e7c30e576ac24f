"""Journals and transcripts of each format open whole, and their runs go on."""

import json
import multiprocessing
import os
import shutil
import signal

import pytest

import handrail
from handrail import Journal, Transcript
from handrail._journal import schema
from tests.conversations.helpers import done, told
from tests.conversations.stored import asking, build
from tests.execution.helpers import verdict
from tests.support import ROOT

FORMATS = ROOT / "tests" / "formats"
forks = pytest.mark.skipif(os.name == "nt", reason="needs fork and SIGKILL")


@pytest.fixture
def restore(where, sql):
    """Puts a sample in the journal's place, and returns the transcripts of its runs."""

    def restore(version):
        stem = f"desk-v{version}-{'postgres' if '://' in where else 'sqlite'}"
        if "://" in where:
            sql((FORMATS / f"{stem}.sql").read_text())
        else:
            shutil.copy(FORMATS / f"{stem}.journal", where)
        assert sql("SELECT MAX(version) FROM handrail_migrations") == [(version,)]
        saved = json.loads((FORMATS / f"{stem}.json").read_text())
        assert {each["version"] for each in saved.values()} == {version}
        return {name: Transcript.from_dict(each) for name, each in saved.items()}

    return restore


def assert_all_goes_on(where, runs):
    with Journal(where) as journal:
        box = build(journal, paid := [])
        [pending] = journal.approvals()
        assert [claim.state for claim in journal.claims()] == ["unknown", "running"]
        assert handrail.run(done(), runs["pending"], box).meta.approvals == (pending.id,)
        journal.approve(pending.id, by="ana")
        for name in ("pending", "approved") * 2:
            assert handrail.run(done(), runs[name], box)
        assert "denied" in told(handrail.run(done(), runs["denied"], box))[0]
        follow_ups = [[*runs["lost"].messages, "Again."], runs["crashed"].follow_up("Again.")]
        for prompt, claim in zip(follow_ups, journal.claims(), strict=True):
            assert verdict(handrail.run(asking(5), prompt, box)) == ("conflict", "unknown")
            journal.resolve(claim.id, executed="no")
            assert handrail.run(asking(6), prompt, box)
        assert paid == [100, 2, 200, 6, 6]


@pytest.mark.parametrize("version", [1, 2])
def test_open_requests_unsettled_claims_and_paused_runs_go_on(where, restore, version):
    assert_all_goes_on(where, restore(version))


def test_a_request_of_format_1_matches_any_conversation_and_cannot_be_edited(where, restore):
    restore(1)
    with Journal(where) as journal:
        with pytest.raises(ValueError, match="cannot be edited"):
            journal.approve(journal.approvals()[0].id, args={"cents": 1})
        box = build(journal, [])
        assert box.call("refund", {"cents": 200}, conversation=box.conversation("any"))


def test_a_conversation_an_edit_and_the_history_of_format_2(where, restore):
    restore(2)
    with Journal(where) as journal:
        box = build(journal, [])
        chat = box.conversation("ticket")
        assert box.call("refund", {"cents": 400}, conversation=chat)
        assert [call.data for call in chat.calls()] == ["refunded 3", "refunded 40"]
        assert [decision.by for decision in journal.history()] == [None, None, "ana"]


def migrate(where, barrier, statements_before_dying):
    def statements(all=schema.MIGRATIONS[1]):
        yield from all[:statements_before_dying]
        if statements_before_dying is not None:
            transactions[-1].query("SELECT 1")  # PostgreSQL is sent what is waiting.
            os.kill(os.getpid(), signal.SIGKILL)

    def note_transaction(transaction, create, prepare=schema.prepare):
        transactions.append(transaction)
        prepare(transaction, create)

    transactions = []
    schema.MIGRATIONS, schema.prepare = (schema.MIGRATIONS[0], statements()), note_transaction
    barrier.wait()
    Journal(where, timeout=60).close()


def exit_codes(where, deaths):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tests.journal.racer", "psycopg"])
    barrier = processes.Barrier(len(deaths))
    started = [processes.Process(target=migrate, args=(where, barrier, each)) for each in deaths]
    for process in started:
        process.start()
    for process in started:
        process.join()
    return [process.exitcode for process in started]


@forks
def test_a_migration_that_is_killed_or_raced_loses_nothing(where, restore, sql):
    runs = restore(1)
    for death in (1, len(schema.MIGRATIONS[1])):
        assert exit_codes(where, [death]) == [-signal.SIGKILL]
        assert sql("SELECT version FROM handrail_migrations") == [(1,)]
    assert exit_codes(where, [None, None, None, 15])[:3] == [0, 0, 0]
    assert_all_goes_on(where, runs)
