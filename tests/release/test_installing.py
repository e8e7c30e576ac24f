"""A new user's first minutes, outside the checkout. pip needs its index for these."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.outside


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    output_of(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT)
    return next(folder.glob("dist/*.whl"))


def git_url(folder):
    """A repository of the working tree, so that changes not yet committed are tested too."""
    repository = folder / "repository"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), (*author, "commit", "--no-gpg-sign", "-m", "All")):
        output_of("git", *step, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_core_alone(source, tmp_path):
    venv.create(tmp_path / "env")
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "env")
    output_of(*pip, "install", "--constraint", ROOT / "requirements/pins.txt", source(tmp_path))
    assert len(json.loads(output_of(*pip, "list", "--format", "json"))) <= 20
    assert list(tmp_path.glob("env/**/handrail/py.typed"))

    handrail = programs / "handrail"
    assert "42" in output_of(handrail, "demo", cwd=tmp_path)
    (tmp_path / "s.json").write_text('{"a": "int"}')
    parsed = output_of(handrail, "parse", "--schema", "s.json", input="{a: 1}", cwd=tmp_path)
    assert json.loads(parsed)["data"] == {"a": 1}
    assert "batch" in output_of(handrail, "--help")

    needs = {
        "openai": ("ask", "--model", "openai:m", "--schema", "s.json", "Hello"),
        "local": ("ask", "--schema", "s.json", "Hello"),
        "mcp": ("mcp", "proxy", "--", "server"),
        "postgres": ("journal", "list", "--journal", "postgresql://127.0.0.1/none"),
    }
    for extra, arguments in needs.items():
        done = subprocess.run([handrail, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 2 and f".[{extra}]" in done.stderr, done.stderr
