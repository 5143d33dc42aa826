"""A real Ollama with a small model. Import both fixtures into a conftest, and mark the tests `servers`."""

import hashlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest
from real.postgres import free_port
from support import wait_until, write

SERVERS = (Path(__file__).parents[2] / ".servers").resolve()  # Ollama reads no model through a link
PROGRAM = SERVERS / "ollama/bin/ollama"
MODEL = "smol"


@pytest.fixture(scope="session")
def ollama_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder, host = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    own = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    environment = {"PATH": os.environ["PATH"], **own}

    def client(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([PROGRAM, *arguments], env=environment, capture_output=True, text=True)

    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen([PROGRAM, "serve"], env=environment, stdout=log, stderr=log, start_new_session=True) as server,
    ):
        try:
            wait_until(lambda: "Listening on" in (folder / "log").read_text(), "Ollama")
            created = client("create", MODEL, "-f", write(folder / "Modelfile", f"FROM {SERVERS / 'smol'}\n"))
            assert created.returncode == 0, created.stderr
            yield f"http://{host}/v1"
        finally:
            os.killpg(server.pid, signal.SIGKILL)  # with the process that holds the model


@pytest.fixture
def ollama(ollama_server: str, monkeypatch: pytest.MonkeyPatch) -> str:
    """Makes it the default server, and gives the name of its model, which is the default too."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("FANFOLD_LLM_URL", ollama_server)
    monkeypatch.setenv("FANFOLD_LLM_MODEL", MODEL)
    return MODEL


@pytest.fixture(scope="session")
def embedding_model(ollama_server: str) -> str:
    """`ollama create` cannot read a folder with subfolders, so the files go through the API."""
    folder, files = SERVERS / "minilm", {}
    with httpx.Client(base_url=ollama_server.removesuffix("/v1"), timeout=None, trust_env=False) as client:
        for path in (*folder.glob("*.*[nst]"), folder / "1_Pooling/config.json"):
            files[str(path.relative_to(folder))] = digest = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
            client.post(f"/api/blobs/{digest}", content=path.read_bytes()).raise_for_status()
        created = {"model": "minilm", "files": files, "parameters": {"num_thread": 1}, "stream": False}
        client.post("/api/create", json=created).raise_for_status()
    return "minilm"
