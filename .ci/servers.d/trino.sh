#!/usr/bin/env bash
# Trino takes over a gigabyte, so it is installed and tested only with FANFOLD_TEST_TRINO=1.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ "${FANFOLD_TEST_TRINO:-}" = 1 ] && [ ! -x .servers/trino/opt/trino-server/bin/launcher ]; then
    if ! command -v micromamba >/dev/null; then
        echo "The Trino tests need micromamba to install Trino. Install that, and run this again." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/.servers/trino" --channel conda-forge trino-server
fi
