"""Reviews, the history and conversations, on the command line."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from pydantic import SecretStr

from handrail import Caller, rules
from handrail._cli import journals
from handrail._cli.commands import journal as journal_command
from handrail._cli.main import cli
from tests.support import ROOT, handrail

DESK = ROOT / "examples" / "support_desk.py"
HIDDEN = "\x1b[2J\u202e\n[red]x"


@pytest.fixture
def run(where):
    def run(*arguments, status=0):
        done = CliRunner().invoke(cli, [*arguments, "--journal", where], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stderr if status else done.stdout

    return run


@pytest.fixture
def paid(box):
    paid = []

    @box.tool(rules=[lambda args, _: rules.Review(f"Note: {args['note']}")])
    def pay(cents: int, note: str = "", pin: SecretStr | None = None) -> str:
        paid.append((cents, pin and pin.get_secret_value()))
        return note

    return paid


def test_an_edit_runs_and_is_in_the_history(run, box, paid, tmp_path):
    chat, args = box.conversation("t1", caller=Caller("ana")), {"cents": 90, "pin": "1234"}
    box.call("pay", args, conversation=chat)
    [request] = json.loads(run("approvals", "list"))
    assert (request["why"], request["conversation"]) == (["Note: "], "t1")
    edit, log = request["args"] | {"cents": 50}, tmp_path / "log"
    options = "--by=sam", "--reason=Less.", f"--args={json.dumps(edit)}", f"--log={log}"
    run("approvals", "approve", request["id"], *options)
    assert box.call("pay", args, conversation=chat) and paid == [(50, "1234")]
    [decision] = json.loads(history := run("journal", "history"))
    assert (decision["by"], decision["reason"], decision["edited_args"]) == ("sam", "Less.", edit)
    assert "1234" not in history + run("journal", "conversation", "t1")
    assert json.loads(log.read_text())["action"] == "approve"


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("null", "JSON object"),
        ("", "not JSON"),
        ("{'cents': 5}", "not JSON"),
        ('{"cents": 5, "cents": 6}', "not JSON"),
        ('{"cents": "5"}', "cents"),
        ('{"cent": 5}', "cent"),
    ],
)
def test_a_bad_edit_approves_nothing(run, box, journal, paid, edit, words):
    [id] = box.call("pay", {"cents": 90}).meta.approvals
    assert words in run("approvals", "approve", id, "--args", edit, status=2)
    assert [request.state for request in journal.approvals()] == ["pending"]


def test_the_model_is_told_why_and_pruning_keeps_the_history(run, box, paid):
    [id] = box.call("pay", {"cents": 90}).meta.approvals
    run("approvals", "deny", id, "--by=sam", "--reason=Ask for a photo.")
    assert "Ask for a photo." in box.call("pay", {"cents": 90}).error.message
    run("journal", "prune", "--older-than=0s")
    assert len(json.loads(run("journal", "history"))) == 1
    assert json.loads(run("journal", "prune", "--older-than=0s", "--history")) == {"pruned": 1}
    assert json.loads(run("journal", "history")) == []


def test_filters(run, box, journal, paid):
    box.tool(lambda: 1 / 0, name="crash")
    owners = [("ana", "t1"), ("ana", "t2"), ("bo", "t1"), (None, "t1")]
    for caller, id in owners:
        chat = box.conversation(id, caller=caller and Caller(caller))
        box.call("pay", {"cents": 1}, conversation=chat), box.call("crash", conversation=chat)

    def check(*command):
        for options, expected in [
            ([], owners),
            (["--caller=ana"], owners[:2]),
            (["--caller="], owners[3:]),
            (["--conversation=t2"], owners[1:2]),
            (["--caller=bo", "--conversation=t2"], []),
        ]:
            entries = json.loads(run(*command, *options))
            assert [(each["caller"], each["conversation"]) for each in entries] == expected

    check("approvals", "list"), check("journal", "list")
    for claim in journal.claims():
        run("journal", "resolve", claim.id, "--executed=no", "--by=sam", "--reason=Checked.")
    check("journal", "history")
    assert {(each.by, each.reason) for each in journal.history()} == {("sam", "Checked.")}


def test_a_conversation_belongs_to_one_caller(run, box):
    box.tool(lambda: {"cents": 5}, name="look", idempotent=True)
    chat = box.conversation("t1", caller=Caller("ana"))
    chat.add_user_text("Hello.")
    box.call("look", conversation=chat)
    shown = json.loads(run("journal", "conversation", "t1"))
    said, called = shown["entries"]
    assert (shown["caller"], shown["pruned"], said["text"]) == ("ana", False, "Hello.")
    assert (called["tool"], called["executed"], called["data"]) == ("look", "yes", {"cents": 5})

    box.conversation("t1").add_user_text("Another.")
    assert "--caller: '', 'ana'" in run("journal", "conversation", "t1", status=2)
    [said] = json.loads(run("journal", "conversation", "t1", "--caller="))["entries"]
    assert said["text"] == "Another."
    assert "not found" in run("journal", "conversation", "t1", "--caller=bo", status=1)
    assert "not found" in run("journal", "conversation", "t2", status=1)
    assert "printable" in run("journal", "conversation", "\udcff", status=2)

    run("journal", "prune", "--older-than=0s")
    shown = json.loads(run("journal", "conversation", "t1", "--caller=ana"))
    assert (shown["pruned"], shown["entries"]) == (True, [])


def test_text_stays_text_on_a_terminal(run, box, journal, paid, monkeypatch):
    for module in (journals, journal_command):
        monkeypatch.setattr(module, "on_terminal", lambda: True)
    chat = box.conversation("t1")
    chat.add_user_text(HIDDEN)
    [id] = box.call("pay", {"cents": 1, "note": HIDDEN}, conversation=chat).meta.approvals
    journal.approve(id, reason=HIDDEN)
    box.call("pay", {"cents": 1, "note": HIDDEN}, conversation=chat)
    for command, times in [
        (["approvals", "list", "--all"], 3),
        (["journal", "history"], 2),
        (["journal", "conversation", "t1"], 3),
    ]:
        shown = run(*command)
        assert shown.count(r"\u001b[2J\u202e\n[red]x") == times
        assert shown.replace("\n", "").isprintable()


def test_the_support_desk_example(tmp_path):
    done = subprocess.run([sys.executable, DESK], cwd=tmp_path, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    stops = [line.removeprefix("stopped: ") for line in lines if line.startswith("stopped")]
    assert stops == ["approval_required", "tool_error", "conflict"], done.stderr
    assert "Call get_order" in lines[2] and "5000 is left" in done.stdout
    assert lines[-3:] == [
        "the bank paid: [('A1', 4000), ('A2', 6000), ('A3', 1500)]",
        "decided: approve by sam. A scratch.",
        "decided: resolve by sam. The bank paid.",
    ]

    # The total of that conversation also holds for a call from the command line.
    who = "--caller=ana", "--scope=billing", "--conversation", lines[0].split()[1]
    args = '{"order": "A1", "cents": 3501}'
    refused = handrail("call", f"{DESK}:box", "refund", args, *who, cwd=tmp_path)
    assert "3500 is left" in json.loads(refused.stdout)["error"]["message"]


def test_a_conversation_on_the_command_line_needs_a_journal():
    done = handrail("call", "examples/multiply.py:box", "multiply", "--conversation=t1")
    assert done.returncode == 2 and "needs a journal" in done.stderr
