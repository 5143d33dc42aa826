#!/usr/bin/env bash
# moto's S3 server, in an environment of its own.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -x .servers/s3/bin/moto_server ]; then
    "${VENV:-.venv}/bin/python" -m venv .servers/s3
    .servers/s3/bin/pip install --quiet 'moto[s3]>=5.2,<6' flask flask-cors
fi
