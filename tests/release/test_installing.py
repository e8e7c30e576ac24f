"""A new user's first minutes, outside the checkout. pip needs its index for these.

Three small extras are tried, from the wheel. With `EVERY_EXTRA=1` all are, from a git URL too.
"""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from handrail._core.errors import OLDEST_VERSIONS as EXTRAS
from scripts.local_extra import TORCH
from tests.support import ROOT

pytestmark = pytest.mark.outside
SOURCES = ["wheel", "git_url"]
EVERY_EXTRA = bool(os.environ.get("EVERY_EXTRA"))


@pytest.fixture(autouse=True)
def hide_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The wheel is built from the source distribution, so a file missing there is missing here."""
    folder = tmp_path_factory.mktemp("dist")
    output_of(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the working tree, so that changes not yet committed are tested too."""
    repository = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), (*author, "commit", "--no-gpg-sign", "-m", "All")):
        output_of("git", *step, cwd=repository)
    # Older versions of pip refuse a URL with no host after a name with an extra.
    return f"git+{repository.as_uri()}".replace("file:///", "file://localhost/")


def install(requirement, folder):
    """Install into a new environment. Return its folder of programs, and its distributions."""
    venv.create(folder)
    pip = (sys.executable, "-m", "pip", "--python", folder)
    pins = "hosts" if requirement.startswith(("handrail[adk]", "handrail[strands]")) else "pins"
    wanted = [requirement, *[TORCH] * requirement.startswith("handrail[local]")]
    output_of(*pip, "install", "--constraint", ROOT / f"requirements/{pins}.txt", *wanted)
    distributions = json.loads(output_of(*pip, "list", "--format", "json"))
    return folder / ("Scripts" if os.name == "nt" else "bin"), distributions


def files_in(package):
    files = (path for path in package.rglob("*.*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in files if not path.name.startswith(".")}


@pytest.mark.parametrize("source", SOURCES)
def test_the_core_alone(source, request, tmp_path):
    programs, distributions = install(request.getfixturevalue(source), tmp_path / "env")
    assert len(distributions) <= 17
    [package] = tmp_path.glob("env/[lL]ib/**/site-packages/handrail")
    assert files_in(package) == files_in(ROOT / "src" / "handrail")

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
        "inbox": ("demo", "--inbox"),
    }
    for extra, arguments in needs.items():
        done = subprocess.run([handrail, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 2 and f".[{extra}]" in done.stderr, done.stderr


@pytest.mark.parametrize("source", SOURCES if EVERY_EXTRA else ["wheel"])
@pytest.mark.parametrize("extra", EXTRAS if EVERY_EXTRA else ["inbox", "pdf", "excel"])
def test_an_extra_alone(extra, source, request, tmp_path):
    url = request.getfixturevalue(source)
    programs, _ = install(f"handrail[{extra}] @ {url}", tmp_path / "env")
    arguments = [request.getfixturevalue("server").new_url()] if extra == "postgres" else []
    uses = ROOT / "tests" / "release" / "extras.py"
    output_of(programs / "python", uses, extra, *arguments, cwd=tmp_path, timeout=600)
