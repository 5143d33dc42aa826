#!/usr/bin/env bash
# Debian's Chromium, which Playwright drives in the tests of the web pages.
set -euo pipefail

if ! command -v chromium >/dev/null; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends chromium fonts-dejavu-core
fi
