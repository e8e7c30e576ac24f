"""Helpers for tests in every folder."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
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


def on_terminal(*arguments, stdin=b"", env=None):
    """Run the real command with a pseudo-terminal for its output, and return what that showed."""
    if not hasattr(os, "openpty"):
        pytest.skip("needs a pseudo-terminal")
    screen, terminal = os.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": terminal, "stderr": terminal}
    env = os.environ | {"TERM": "dumb", "COLUMNS": "100"} | (env or {})
    shown = b""
    with subprocess.Popen([*HANDRAIL, *map(str, arguments)], cwd=ROOT, env=env, **streams) as child:
        os.close(terminal)
        child.stdin.write(stdin)
        child.stdin.close()
        with suppress(OSError), open(screen, "rb", buffering=0) as file:
            while piece := file.read(4096):
                shown += piece
    assert b"Traceback" not in shown, shown
    return shown.decode()


def wait_until(condition, seconds=120):
    """Poll `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return answer


def faults(result):
    """The path and kind of each fault of a failure."""
    assert not result.success, result
    return [(fault.path, fault.kind) for fault in result.error.faults]
