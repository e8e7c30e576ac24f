"""Installs the `local` extra, with torch's CPU build where there is no GPU.

The default build for Linux brings several gigabytes of CUDA libraries. Those for macOS and Windows
do not. Run this file with an environment's Python to install into that environment.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"
PIP_INSTALL = ["-m", "pip", "install", "--disable-pip-version-check"]


def requirements():
    """The successive arguments for `pip install`. A CPU build that is installed meets them."""
    return [[TORCH], ["--editable", f"{ROOT}[local]"]]


def prefer_cpu_build(python):
    """Where it is the right one, install torch's CPU build. Call this before `requirements`."""

    def succeeds(*arguments, stderr=None):
        command = [python, *arguments]
        return not subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=sys.stderr, stderr=stderr
        )

    has_torch = "import importlib.util as u; raise SystemExit(not u.find_spec('torch'))"
    if sys.platform != "linux" or shutil.which("nvidia-smi") or succeeds("-c", has_torch):
        return
    print("Installing torch's CPU build (about 200 MB), as there is no GPU ...", file=sys.stderr)
    # pip's own sources come first. They seldom hold that build, but uv knows where torch keeps it.
    if succeeds(*PIP_INSTALL, "--quiet", f"{TORCH}+cpu", stderr=subprocess.DEVNULL):
        return
    by_uv = ["-m", "uv", "pip", "install", "--python", python, "--torch-backend", "cpu", TORCH]
    if not (succeeds(*PIP_INSTALL, "--quiet", "uv") and succeeds(*by_uv)):
        sys.exit(f"Torch's CPU build could not be installed. Install {TORCH} with {python} -m pip.")


if __name__ == "__main__":
    prefer_cpu_build(sys.executable)
    pins = ["--quiet", "--constraint", str(ROOT / "requirements" / "pins.txt")]
    for arguments in requirements():
        subprocess.run([sys.executable, *PIP_INSTALL, *pins, *arguments], check=True)
