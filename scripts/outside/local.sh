#!/usr/bin/env bash
# The `local` extra, and the two small models that its tests run (1 GB in all).
set -euo pipefail
cd "$(dirname "$0")/../.."

.venv/bin/python scripts/local_extra.py
.venv/bin/python - <<'PYTHON'
from handrail.models._local.loading import folder_of

for size in ("135M", "360M"):
    folder_of(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
PYTHON
