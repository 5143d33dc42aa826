#!/usr/bin/env bash
# Ollama's CPU build from conda-forge, and the weights of a small chat model and a small embedding model from Hugging Face.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -x .servers/ollama/bin/ollama ]; then
    if ! command -v micromamba >/dev/null; then
        echo "The LLM tests need micromamba to install Ollama. Install that, and run this again." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/.servers/ollama" --channel conda-forge 'ollama=0.24.0=cpu*'
fi

download() {
    [ ! -d ".servers/$2" ] || return 0
    [ -d .servers/hub/huggingface_hub ] || "${VENV:-.venv}/bin/pip" install --quiet --target .servers/hub huggingface_hub
    HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=.servers/hub .servers/hub/bin/hf download "$1" \
        --include '*.json' --include '*.safetensors' --include '*.txt' --local-dir ".servers/$2.part" >/dev/null
    mv ".servers/$2.part" ".servers/$2"
}

download HuggingFaceTB/SmolLM2-135M-Instruct smol
download sentence-transformers/all-MiniLM-L6-v2 minilm
