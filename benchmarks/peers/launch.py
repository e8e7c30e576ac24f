"""What `scripts/bench` starts: sets up `.venv` as the other scripts do, then compares in it."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

import tasks  # noqa: E402

tasks.install_for_development()
tasks.install("uv", "uv>=0.9")
os.environ["PYTHONPATH"] = str(ROOT)
tasks.hand_over("-m", "benchmarks.peers", *sys.argv[1:])
