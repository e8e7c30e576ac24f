#!/usr/bin/env bash
# conda-forge's CPU build of llama.cpp, and SmolLM2-135M-Instruct as a GGUF file for it to serve.
set -euo pipefail
export HF_HUB_DISABLE_TELEMETRY=1
root=$(cd "$(dirname "$0")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/handrail-tests
mkdir -p "$cache"

if [ ! -x "$cache/llama/bin/llama-server" ]; then
    micromamba create --yes --quiet --prefix "$cache/llama" --channel conda-forge 'llama.cpp=*=cpu*'
fi

if [ ! -f "$cache/smollm2-135m.gguf" ]; then
    converter=$(mktemp -d)
    trap 'rm -rf "$converter"' EXIT
    python3 -m venv "$converter"
    "$converter/bin/pip" install --quiet gguf huggingface-hub
    "$converter/bin/python" "$root/scripts/outside/to_gguf.py" \
        HuggingFaceTB/SmolLM2-135M-Instruct "$cache/smollm2-135m.part"
    mv "$cache/smollm2-135m.part" "$cache/smollm2-135m.gguf"
fi
