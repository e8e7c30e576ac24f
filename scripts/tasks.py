"""Sets up `.venv` on first use, then runs a task in it. The scripts beside this file call it."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / "python")
PINS = ROOT / "requirements" / "pins.txt"
DEV = ROOT / "requirements" / "dev.txt"
TESTED_EXTRAS = (
    "openai,anthropic,gemini,mcp,postgres,dask,report,otel,langchain,pydantic-ai,openai-agents"
)


def install(label, *requirements):
    """Install with pip, unless the same request was met since the project's files last changed."""
    wanted = hashlib.sha256(repr(requirements).encode())
    for path in (ROOT / "pyproject.toml", PINS, DEV):
        wanted.update(path.read_bytes())
    stamp = VENV / f"installed-{label}"
    if stamp.exists() and stamp.read_text() == wanted.hexdigest():
        return
    print(f"Installing {label} into {VENV} ...", file=sys.stderr)
    if not any(BIN.glob("pip*")):
        venv.create(VENV, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--constraint", str(PINS), *requirements]
    if subprocess.call(pip, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted.hexdigest())


def install_for_development():
    install(
        "development-tools", "--editable", f"{ROOT}[{TESTED_EXTRAS}]", "--requirement", str(DEV)
    )


def hand_over(*arguments):
    """Become the environment's Python, so that signals and the exit status are its own."""
    if os.name == "nt":
        sys.exit(subprocess.call([PYTHON, *arguments]))
    os.execv(PYTHON, [PYTHON, *arguments])


def run(arguments):
    install("handrail", "--editable", str(ROOT))
    hand_over("-P", "-m", "handrail", *arguments)


def test(arguments):
    install_for_development()
    os.chdir(ROOT)
    hand_over("-m", "pytest", *arguments)


def lint(arguments):
    install_for_development()
    checks = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
    statuses = [subprocess.call([BIN / tool, *options], cwd=ROOT) for tool, *options in checks]
    sys.exit(any(statuses))


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("handrail needs Python 3.11 or later.")
    {"run": run, "test": test, "lint": lint}[sys.argv[1]](sys.argv[2:])
