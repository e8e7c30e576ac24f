import subprocess
import sys
from pathlib import Path

import pytest

from handrail import DefinitionError
from handrail.models import Local
from tests.support import ROOT


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(DefinitionError, match=r"pip install .*\[local\]"):
        Local()


@pytest.mark.parametrize(
    "options",
    [
        {"name": ""},
        {"name": None},
        {"max_tokens": 0},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"client": object()},
        {"client": (1, 2), "device": "cpu"},
    ],
)
def test_misuse_is_refused_before_anything_loads(options):
    with pytest.raises(DefinitionError, match="name|" + "|".join(options)):
        Local(**options)


def test_these_tests_are_collected_without_the_extra():
    """`scripts/test` does not install it, and stops at a module that it cannot import."""
    modules = ", ".join(f"tests.local.{file.stem}" for file in Path(__file__).parent.glob("*.py"))
    hide = "import sys; sys.modules.update(llguidance=None, torch=None, transformers=None)"
    command = [sys.executable, "-c", f"{hide}; import {modules}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
