import json

import pytest

import handrail
from handrail import Call, DefinitionError, Message, ModelError, Reply, Request, Usage
from handrail.testing import Recorder, Replayer, Scripted
from tests.asking import ask, stream
from tests.models.providers import KEY, Mock
from tests.support import ROOT

SAMPLE = ROOT / "tests" / "formats" / "recording-v1.jsonl"
SPEC = {"name": "str"}


def test_a_conversation_replays_with_no_model(tmp_path, is_async):
    path = tmp_path / "new" / "replies.jsonl"
    model = Mock("anthropic", ["{}", '{"name": "Zoë"}'], is_async).model
    live = ask(is_async, Recorder(model, path), "A private prompt.", SPEC)
    again = ask(is_async, Replayer(path), "A private prompt.", SPEC)
    assert (again.data, again.transcript) == ({"name": "Zoë"}, live.transcript)
    assert again.meta.usage == live.meta.usage == Usage(20, 10, 2)
    assert stream(is_async, Replayer(path), "A private prompt.", SPEC)[2] == live
    assert "private" not in path.read_text() and KEY not in path.read_text()


def test_replies_are_found_by_request_and_calls_survive(tmp_path):
    path = tmp_path / "replies.jsonl"
    a, b = (Request((Message("user", text),)) for text in "ab")
    replies = [Reply(calls=(Call("c", "f", '{"n": 1.10}'),)), Reply("b"), Reply("a", (), "length")]
    recorder = Recorder(Scripted(replies), path)
    for request in (a, b, a):
        recorder.complete(request)
    replayer = Replayer(path)
    assert [replayer.complete(each) for each in (b, a, a)] == [replies[n] for n in (1, 0, 2)]


@pytest.mark.parametrize("change", [{"prompt": "Who else?"}, {"spec": {"name": "int"}}])
def test_a_changed_request_asks_for_a_new_recording(change):
    with pytest.raises(DefinitionError, match=r"record it again.*upgrade of handrail.*schema"):
        handrail.ask(Replayer(SAMPLE), **{"prompt": "Who?", "spec": SPEC} | change)


def test_a_recording_that_gets_no_reply_keeps_the_old_file(tmp_path):
    path = tmp_path / "replies.jsonl"
    path.write_text("old")
    assert not handrail.ask(Recorder(Scripted([ModelError("down")]), path), "Who?", SPEC)
    assert path.read_text() == "old"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n"])
def test_version_1_still_replays_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "replies.jsonl"
    path.write_bytes(SAMPLE.read_text().replace("\n", newline).encode(encoding))
    result = handrail.ask(Replayer(path), "Who?", SPEC)
    assert (result.data, result.meta.attempts) == ({"name": "Ada"}, 2)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        ("\n[1]", "line 2"),
        ('{"v": 1', "line 1"),
        (json.dumps({"v": 2}), "newer"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, words):
    path = tmp_path / "replies.jsonl"
    if content:
        path.write_text(content)
    with pytest.raises(DefinitionError, match=words):
        Replayer(path)


def test_a_script_that_runs_out_says_so():
    result = handrail.ask(Scripted(["{}"]), "Who?", SPEC)
    assert result.error.category == "model_error"
    assert "no reply for request 2" in str(result.exception)
