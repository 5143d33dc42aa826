#!/usr/bin/env bash
# Ollama's CPU build from conda-forge, and the weights of a small chat model from Hugging Face.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -x .servers/ollama/bin/ollama ]; then
    if ! command -v micromamba >/dev/null; then
        echo "The LLM tests need micromamba to install Ollama. Install that, and run this again." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/.servers/ollama" --channel conda-forge 'ollama=0.24.0=cpu*'
fi

if [ ! -d .servers/smol ]; then
    [ -d .servers/hub/huggingface_hub ] || "${VENV:-.venv}/bin/pip" install --quiet --target .servers/hub huggingface_hub
    HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=.servers/hub .servers/hub/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct \
        --include '*.json' --include '*.safetensors' --include '*.txt' --local-dir .servers/smol.part >/dev/null
    mv .servers/smol.part .servers/smol
fi
