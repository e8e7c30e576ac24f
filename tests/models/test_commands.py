import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from handrail._cli.main import cli
from tests.models.loopback import Stalls, serving
from tests.support import HANDRAIL, ROOT

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "minLength": 2}, "age": {"type": "integer"}},
    "required": ["name"],
}


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "person.json").write_text(json.dumps(SCHEMA))
    return str(tmp_path / "person.json")


def run(*arguments, stdin=None):
    return CliRunner().invoke(cli, arguments, input=stdin, catch_exceptions=False)


@pytest.mark.parametrize("name", ["llama3.2:1b", "openai:llama3.2:1b"])
@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_ask_a_compatible_server_with_no_key(schema, name, options):
    with serving("openai-chat", ['{"name": "Z"}', '{"name": "Zoë", "age": null}']) as server:
        done = run(
            "ask",
            "--schema",
            schema,
            "--model",
            name,
            "--base-url",
            server.url,
            *options,
            stdin="Zoë wrote.\r\n".encode("utf-16"),
        )
    assert (done.exit_code, json.loads(done.stdout)["data"]) == (0, {"name": "Zoë"})
    path, sent = server.requests[0]
    assert (path, json.loads(sent)["model"]) == ("/chat/completions", "llama3.2:1b")
    assert json.loads(sent)["messages"][-1]["content"] == "Zoë wrote.\n"


def test_ask_exits_1_when_refused(schema):
    with serving("anthropic", ["No idea."]) as server:
        done = run(
            "ask",
            "--schema",
            schema,
            "--model",
            "anthropic:m",
            "--base-url",
            server.url,
            "--attempts",
            "1",
            "Who?",
        )
    assert (done.exit_code, json.loads(done.stdout)["error"]["category"]) == (
        1,
        "output_validation",
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model", "gpt", "Who?"], "PROVIDER:NAME"),
        (["--model", "openai:m"], "no prompt"),
        (["--base-url", "http://127.0.0.1:9", "Who?"], "needs --model"),
        (["--model", "m", "--base-url", "127.0.0.1:9", "Who?"], "http://"),
        (["--model", "openai:m", "--attach", "absent.pdf"], "cannot read"),
        (["--model", "openai:m", "--attach", str(ROOT / "README.md")], "image or a PDF"),
        (["--model", "openai:m", "--timeout", "nan", "Who?"], "timeout"),
    ],
)
def test_ask_misuse(schema, arguments, words):
    done = run("ask", "--schema", schema, *arguments)
    assert done.exit_code == 2
    assert words in done.stderr


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_stream_shows_the_object_filling_in_on_a_terminal(schema):
    ours, theirs = os.openpty()
    with serving(
        "openai-chat", [Stalls('{"name": "Half", "age": "x'), '{"name": "Ada"}']
    ) as server:
        arguments = [
            "ask",
            "--stream",
            "--schema",
            schema,
            "--model",
            "m",
            "--base-url",
            server.url,
            "Who?",
        ]
        subprocess.run(
            [*HANDRAIL, *arguments],
            stdout=theirs,
            env=os.environ | {"TERM": "xterm"},
            check=True,
            timeout=120,
        )
    shown = os.read(ours, 100_000).decode()
    os.close(ours)
    os.close(theirs)
    assert shown.index("Half") < shown.index("starting again: age") < shown.index("accepted")


def test_schema_for_a_provider(schema):
    shown = json.loads(run("schema", "--for", "openai", schema).stdout)
    assert (shown["strict"], shown["only_handrail_enforces"]) == (True, ["name: minLength"])
    assert shown["schema"]["required"] == ["name", "age"]


def test_schema_says_why_it_is_not_strict(tmp_path):
    (tmp_path / "map.json").write_text('{"type": "object"}')
    shown = json.loads(run("schema", "--for", "anthropic", str(tmp_path / "map.json")).stdout)
    assert (shown["schema"], shown["strict"]) == (None, False)
    assert "keys that are not listed" in shown["only_handrail_enforces"][0]


def test_schema_of_a_toolbox_for_a_provider():
    target = f"{ROOT / 'examples' / 'multiply.py'}:box"
    (tool,) = json.loads(run("schema", "--for", "anthropic", target).stdout)
    assert (tool["sent_as"], tool["strict"]) == ("multiply", True)
    assert "a: minimum" in tool["only_handrail_enforces"]
