"""The examples of release 0.1.0 still work. `first_release` holds them as they were released."""

import os
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.release import test_docs
from tests.release.test_docs import BLOCK, check_terminal_session
from tests.support import ROOT, handrail

KEPT = Path(__file__).with_name("first_release")
_, *_PARTS = re.split(r"^## (.*)", (KEPT / "manual.md").read_text("utf-8"), flags=re.MULTILINE)
PAGES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
# These files of `examples` are as they were released, so other tests run them in place.
UNCHANGED = {
    "email.txt": 0x894830C9,
    "multiply.py": 0x3514F4BE,
    "policy.toml": 0x798BBB48,
    "ticket.json": 0x572011E7,
}
execute = test_docs.execute


def blocks(page, *languages):
    return [code for language, code in BLOCK.findall(PAGES[page]) if language in languages]


@pytest.mark.parametrize("name", UNCHANGED)
def test_an_example_with_no_copy_is_unchanged(name):
    checksum = zlib.crc32((ROOT / "examples" / name).read_text("utf-8").encode())
    assert checksum == UNCHANGED[name], f"keep the released {name} in {KEPT}, and test it there"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "console")])
def test_the_manual(page, execute):
    """The `python` blocks hold their own assertions, and the `console` blocks their output."""
    shutil.copytree(ROOT / "examples", "examples")
    execute(blocks(page, "python"))
    if os.name != "nt":  # The commands are for a POSIX shell.
        check_terminal_session("".join(blocks(page, "console")))


def test_the_sketches_of_models(execute, monkeypatch):
    from handrail import models
    from tests.models.providers import Mock, Says

    person = '{"name": "Mara", "age": 34}'
    ollama, reader = Mock("openai-chat", [person]), Mock("anthropic", [person])
    looper = Mock("anthropic", [Says(calls=[("t1", "math_double", '{"n": 21}')]), "It is 42."])
    monkeypatch.setattr(models.OpenAIChat, "_connect", lambda *_, **__: ollama.client)
    monkeypatch.setattr(models.Anthropic, "_connect", lambda *_, **__: reader.client)
    Path("invoice.pdf").write_bytes(b"%PDF")
    page = execute(blocks("models", "python"))
    clients = {"my_client": reader.client, "client": looper.client}
    execute(blocks("models", "py"), **clients, Path=Path, Invoice=page.Person, messages=[])
    assert len(ollama.sent) == 1 and reader.history()[0]["content"][0]["type"] == "document"
    assert looper.history()[-1]["content"][0]["content"] == "42"


def test_the_sketches_of_frameworks(execute):
    import agents
    import langchain.agents
    import pydantic_ai

    from handrail import Caller, integrations
    from tests.integrations.frameworks import Played, langchain_model, pydantic_ai_model

    execute(blocks("frameworks", "python"))
    played, (handing_over, per_user) = Played(), blocks("frameworks", "py")
    model = pydantic_ai_model([("refund", '{"order": "A7", "cents": 5}')], played)
    names = {name: getattr(integrations, name) for name in integrations.__all__}
    names |= {"agents": agents, "langchain": langchain, "pydantic_ai": pydantic_ai}
    for line in handing_over.splitlines():
        execute([line], **names, model=langchain_model() if "langchain" in line else model)
    user = SimpleNamespace(id="ana", scopes=[])
    execute([per_user], Agent=pydantic_ai.Agent, Caller=Caller, user=user, model=model)
    assert played.told == ["5"]


@pytest.mark.outside
def test_the_sketch_of_the_embedded_model(execute):
    assert execute(blocks("local-model", "py")).result.data == {"name": "Mara", "age": 34}


def test_the_support_desk(tmp_path):
    desk = KEPT / "support_desk.py"
    done = subprocess.run([sys.executable, desk], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "without the scope: permission_denied",
        "before approval: approval_required",
        "(the bank pays 250.00 for A2)",
        "after approval: Refunded 250.00.",
        "once more: Refunded 250.00. (replayed)",
    ], done.stderr

    args, who = '{"order_id": "A1", "amount": 101}', ("--caller", "ana", "--scope", "billing")
    held = handrail("call", f"{desk}:box", "refund", args, *who, cwd=tmp_path)
    assert "approval_required" in held.stdout
    assert (
        "A1" in handrail("approvals", "list", "--journal", "support_desk.db", cwd=tmp_path).stdout
    )
