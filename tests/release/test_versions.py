"""The lower bounds of the dependencies, and what a user of an older SDK is told."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from handrail._core.errors import OLDEST_VERSIONS
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
USES = {
    "openai": "from handrail.models import OpenAI; OpenAI('m', api_key='x')",
    "anthropic": "from handrail.models import Anthropic; Anthropic('m', api_key='x')",
    "gemini": "from handrail.models import Gemini; Gemini('m', api_key='x')",
    "mcp": "import handrail.mcp",
    "otel": "import handrail.otel; handrail.otel.enable()",
    "langchain": "from handrail.integrations import langchain_tools as f; f(None)",
}


def test_the_versions_checked_at_import_are_those_that_pip_is_given():
    assert {
        extra: dict(re.sub(r"\[.*\]", "", each).split(">=") for each in requirements)
        for extra, requirements in PROJECT["optional-dependencies"].items()
    } == OLDEST_VERSIONS


def test_no_dependency_is_held_back():
    assert all(re.fullmatch(r"[\w-]+>=[\d.]+", each) for each in PROJECT["dependencies"])


@pytest.mark.parametrize("extra", USES)
def test_an_sdk_that_is_too_old_is_named(tmp_path, extra):
    name, oldest = next(iter(OLDEST_VERSIONS[extra].items()))
    (folder := tmp_path / f"{name.replace('-', '_')}-0.9.1.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.9.1\n")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "src")])}
    done = subprocess.run([sys.executable, "-c", USES[extra]], env=env, capture_output=True)
    told = done.stderr.decode().splitlines()[-1]
    assert f"{name} 0.9.1 is installed, but {oldest} or later is needed" in told
    assert f'".[{extra}]"' in told
