"""The examples of release 0.1.0 still work. `first_release` holds them as they were released."""

import os
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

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
    test_docs.check_sketches_of_models(blocks, execute, monkeypatch)


def test_the_sketches_of_frameworks(execute):
    test_docs.check_sketches_of_frameworks(blocks, execute)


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
