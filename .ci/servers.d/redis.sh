#!/usr/bin/env bash
# Debian's Redis, for the tests of Kestra's Redis tasks. This package holds the server too, but sets up no service.
set -euo pipefail

if ! command -v redis-cli >/dev/null; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends redis-tools
fi
