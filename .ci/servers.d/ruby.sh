#!/usr/bin/env bash
# Debian's Ruby, for the tests of Digdag's rb> operator.
set -euo pipefail

if ! command -v ruby >/dev/null; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends ruby
fi
