#!/usr/bin/env bash
# Debian's OpenSSH client, for the tests of Kestra's SSH task.
set -euo pipefail

if ! command -v ssh >/dev/null; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends openssh-client
fi
