#!/usr/bin/env bash
# Oxigraph's server, as its makers publish it on PyPI.
set -euo pipefail
cd "$(dirname "$0")/../.."

[ -x .servers/oxigraph/bin/oxigraph ] || "${VENV:-.venv}/bin/pip" install --quiet --target .servers/oxigraph 'oxigraph>=0.5,<0.6'
