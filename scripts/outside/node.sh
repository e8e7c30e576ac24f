#!/usr/bin/env bash
# Node 22, the MCP project's own servers, client and conformance suite, and pyright.
# The conformance suite does not start on Node 20.
set -euo pipefail

home="${XDG_CACHE_HOME:-$HOME/.cache}/handrail-tests/node"
packages=(
  @modelcontextprotocol/server-everything@2026.8.31
  @modelcontextprotocol/server-filesystem@2026.8.31
  @modelcontextprotocol/server-memory@2026.8.31
  @modelcontextprotocol/conformance@0.1.16
  @modelcontextprotocol/inspector@2.12.0
  pyright@1.1.414
)

if [ ! -x "$home/runtime/bin/node" ]; then
  micromamba create --yes --quiet --prefix "$home/runtime" --channel conda-forge 'nodejs=22'
fi

if [ "$(cat "$home/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  PATH="$home/runtime/bin:$PATH" npm install --prefix "$home" \
    --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error "${packages[@]}"
  echo "${packages[*]}" > "$home/installed"
fi
