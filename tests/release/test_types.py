import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import OUTSIDE


@pytest.fixture
def check(tmp_path):
    """Runs a checker on the program, away from this project's own settings."""
    shutil.copy(Path(__file__).with_name("typed_program.py"), tmp_path)

    def check(*command):
        done = subprocess.run(
            [*command, "typed_program.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return check


def test_mypy(check):
    check(sys.executable, "-m", "mypy", "--strict")


@pytest.mark.outside
def test_pyright(check, tmp_path):
    settings = {"reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    pyright = OUTSIDE / "node/node_modules/pyright/index.js"
    check(OUTSIDE / "node/runtime/bin/node", pyright, "--pythonpath", sys.executable)
