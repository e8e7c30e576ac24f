"""`handrail notify`, against a webhook and a mail server on loopback."""

import email
import email.policy
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import SimpleQueue

import pytest
from aiosmtpd.controller import Controller
from click.testing import CliRunner

from handrail import Journal, Toolbox, rules
from handrail._cli.main import cli
from handrail._journal.journal import store_of
from handrail._journal.reader import Reader
from handrail._notify import notifier
from handrail._notify.messages import message_for
from handrail._notify.notifier import Notifier, Target
from handrail._runtime.backoff import Backoff
from tests.inbox.helpers import claim_for, refund, request_for

INBOX, PATIENCE = "http://127.0.0.1:1/inbox", 30
on_one_database = pytest.mark.parametrize("where", ["sqlite"], indirect=True)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_down = self.path in self.server.down
        (self.server.refused if is_down else self.server.got).put(sent | {"path": self.path})
        self.send_response(503 if is_down else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.got, server.refused, server.down = SimpleQueue(), SimpleQueue(), set()
        server.url = f"json://127.0.0.1:{server.server_port}"
        server.next = lambda: server.got.get(timeout=PATIENCE)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def notifying(journal, monkeypatch):
    monkeypatch.setattr(notifier, "_RETRIES", Backoff(first=0.02, longest=0.02, jitter=0))
    monkeypatch.setattr(notifier, "_IDLE_SECONDS", 0.05)

    @contextmanager
    def notifying(url, after=0):
        stop = threading.Event()
        one = Notifier(journal, Target(url, 1), INBOX, after, lambda line: None, stop)
        (thread := threading.Thread(target=one.run)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    return notifying


def test_a_request_and_an_unknown_outcome_are_each_told_once(box, journal, hook, notifying):
    box.tool(refund, rules=[lambda args, context: rules.Review("It is a lot.")])
    journal.deny(request_for(box, refund, {"order": "A0"}).rpartition("/")[2])
    with notifying(hook.url):
        path = request_for(box, refund, {"order": "A1"})
        told = hook.next()
        assert told["title"] == "refund waits for approval"
        assert told["message"] == f"refund waits for approval.\n{INBOX}{path}"
        request_for(box, refund, {"order": "A1"})
        path = claim_for(box, journal, "A2")
        told = hook.next()
        assert told["message"].endswith(INBOX + path) and "A2" not in json.dumps(told)


@on_one_database
def test_what_is_settled_in_time_is_not_told(box, journal, hook, notifying):
    with notifying(hook.url, after=1):
        with journal._database._in_use:  # The notifier cannot read between the two.
            journal.approve(request_for(box, refund, {"order": "A1"}).rpartition("/")[2])
        start, path = time.time(), claim_for(box, journal)
        assert hook.next()["message"].endswith(path) and time.time() >= start + 1


@on_one_database
def test_a_burst_is_one_summary(box, journal, hook, notifying):
    with notifying(hook.url, after=1):
        request_for(box, refund, {"order": "A"})
        with journal._database._in_use:  # A slow machine must not make a pause in the burst.
            for number in range(39):
                request_for(box, refund, {"order": f"A{number}"})
            claim_for(box, journal)
        told = hook.next()
        assert told["title"] == "41 calls wait for a person"
        assert told["message"].startswith("40 × refund waits for approval.\npay has an unknown")
        assert told["message"].endswith(f"{INBOX}/\n{INBOX}/outcomes")
        path = request_for(box, refund, {"order": "B"})
        assert hook.next()["message"].endswith(path)


def test_a_target_that_is_down_loses_nothing_and_delays_no_other(box, hook, notifying):
    hook.down.add("/a")
    with notifying(f"{hook.url}/a"), notifying(f"{hook.url}/b"):
        for order in ("A1", "A2"):
            request_for(box, refund, {"order": order})
            assert hook.next()["path"] == "/b"
        hook.refused.get(timeout=PATIENCE)
    hook.down.clear()
    with notifying(f"{hook.url}/a"):
        assert hook.next()["title"] == "2 calls wait for a person"


@on_one_database
def test_a_call_that_is_sent_again_is_not_told_again(box, hook, notifying):
    @box.tool(key=lambda args: "k", resend_within=600, attempts=1)
    def ship() -> None:
        raise ConnectionError

    box.call("ship", {})
    with notifying(hook.url):
        assert hook.next()["title"] == "ship has an unknown outcome"
        box.recover()
        path = request_for(box, refund, {"order": "A1"})
        assert hook.next()["message"].endswith(path)


def test_only_a_fixed_reason_is_sent_and_it_stays_text(journal, tmp_path):
    def large(args, context):
        return rules.Review(f"{args['to'].upper()[:3]} gets {args['cents'] // 7} a day.")

    rule = '[[tools.send.rules]]\nreview_if = "true"\nreason = "%s"\n'
    text = rule % r"Ask\n@everyone [here](x)\u202e." + rule % "Watched." + "watch = true"
    (policy := tmp_path / "policy.toml").write_text(text)
    box = Toolbox(journal=journal, policy=policy)
    box.tool(lambda args: None, name="send", input={"type": "object"}, rules=[large])
    [id] = box.call("send", {"to": "evelyn", "cents": 700}).meta.approvals
    call = Reader(store_of(journal)).request(id)
    message = message_for([call], INBOX)
    assert "EVE gets 100 a day." in call.asked.why
    assert message.text == "send waits for approval. Ask @ everyone [here] (x) . [Rule: large]"
    assert message.body(10).endswith(f"{INBOX}/requests/{call.record.id}")


def test_the_command_mails_and_a_kill_repeats_at_most_one_message(tmp_path, hook):
    class Mailbox(SimpleQueue):
        async def handle_DATA(self, server, session, envelope):
            self.put(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (smtp := Controller(mails := Mailbox(), "127.0.0.1", port, server_hostname="test")).start()
    mailto = f"mailto://127.0.0.1:{port}?from=shop@example.com&to=ana@example.com"
    command = [sys.executable, "-m", "handrail", "notify", "--journal", tmp_path / "j.db"]
    command += ["--inbox", f"{INBOX}/?token=hunter2", "--after", "0"]
    environment = os.environ | {"HANDRAIL_NOTIFY": f"{hook.url} {mailto}"}

    @contextmanager
    def running(end):
        with subprocess.Popen(command, env=environment) as process:
            try:
                yield process
            finally:
                end(process)

    with Journal(tmp_path / "j.db") as journal:
        rule = '[[tools.refund.rules]]\nreview_if = "true"\nreason = "It is <b>a lot</b>."'
        (policy := tmp_path / "policy.toml").write_text("optional = ['refund']\n" + rule)
        box = Toolbox(journal=journal, policy=policy)
        box.tool(refund)
        try:
            with running(subprocess.Popen.kill):
                for order in ("A1", "A2", "A3"):
                    path = request_for(box, refund, {"order": order})
                    assert hook.next()["message"].endswith(INBOX + path)
                    mail = mails.get(timeout=PATIENCE)
            assert mail.get_content_type() == "text/plain" and "<b>a lot" in mail.get_content()
            assert mail["subject"] == "refund waits for approval" and "hunter2" not in str(mail)
            with running(subprocess.Popen.terminate) as process:
                claim_for(box, journal)
                assert any("pay has" in hook.next()["message"] for _ in range(2))
        finally:
            smtp.stop()
    assert process.returncode == 0 or os.name == "nt"


def test_misuse_is_named_and_shows_no_password(tmp_path):
    Journal(path := str(tmp_path / "journal.db")).close()
    for words, message in (
        (["--inbox", INBOX], "TARGET"),
        (["--inbox", "inbox", "json://127.0.0.1:1"], "is a URL"),
        (["--inbox", INBOX, "nothing://ana:hunter2@127.0.0.1"], "target 1 is not an Apprise URL"),
    ):
        result = CliRunner().invoke(cli, ["notify", "--journal", path, *words])
        assert result.exit_code == 2 and message in result.output and "hunter2" not in result.output
