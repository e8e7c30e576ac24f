#!/usr/bin/env bash
# Chromium, in which the HTML report and the inbox are tested.
set -euo pipefail

command -v chromium >/dev/null && exit 0
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
    install -y -qq --no-install-recommends chromium fonts-dejavu-core
