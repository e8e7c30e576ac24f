"""Helpers for tests in every folder."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
# Where scripts/outside puts what it installs.
OUTSIDE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handrail-tests"
HANDRAIL = [sys.executable, "-m", "handrail"]


@cache
def json_lines(path):
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def cases(name):
    """The rows of a file in `tests/cases`."""
    return json_lines(ROOT / "tests" / "cases" / name)


def shared_path(name):
    """A file of public data, which lies beside the checkout. CI may not go without it."""
    path = SHARED_DATA / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"../shared/data/{name} is absent")
    return path


def shared(name):
    return json_lines(shared_path(name))


def handrail(*arguments, stdin=b"", cwd=ROOT, env=None, timeout=120):
    """Run the real command. Its output comes back as text, and never holds a traceback."""
    done = subprocess.run(
        [*HANDRAIL, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=timeout,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def faults(result):
    """The path and kind of each fault of a failure."""
    assert not result.success, result
    return [(fault.path, fault.kind) for fault in result.error.faults]
