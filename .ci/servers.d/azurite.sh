#!/usr/bin/env bash
# Azurite, Microsoft's emulator of Azure Storage, from npm.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -x .servers/azurite/node_modules/.bin/azurite-blob ]; then
    if ! command -v npm >/dev/null; then
        echo "The Azure tests need npm to install Azurite. Install that, and run this again." >&2
        exit 1
    fi
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$PWD/.servers/azurite" azurite@3.35.0
fi
