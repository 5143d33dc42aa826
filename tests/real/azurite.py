"""Azurite, which checks signatures. Import both fixtures into a conftest, and mark the tests `servers`."""

import base64
import os
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from real.postgres import free_port, is_listening
from support import wait_until

PROGRAM = Path(__file__).parents[2] / ".servers/azurite/node_modules/.bin/azurite-blob"
ACCOUNT, KEY = "tester", base64.b64encode(b"plover-quince-41-plover-quince-41").decode()


class Container:
    def __init__(self, endpoint: str) -> None:
        from azure.storage.blob import ContainerClient

        self.endpoint, self.name = endpoint, f"container-{uuid.uuid4().hex[:12]}"
        self.uri = f"az://{self.name}"
        self.client: Any = ContainerClient(endpoint, self.name, {"account_name": ACCOUNT, "account_key": KEY})
        self.client.create_container()

    def put(self, key: str, content: str | bytes = "x") -> None:
        self.client.upload_blob(key, content, overwrite=True)

    def get(self, key: str) -> bytes:
        return self.client.download_blob(key).readall()


@pytest.fixture(scope="session")
def azurite_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The account's URL."""
    port = free_port()
    command = [PROGRAM, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    options: dict[str, Any] = {"env": os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}}
    with subprocess.Popen(
        command, cwd=tmp_path_factory.mktemp("azurite"), stdout=subprocess.DEVNULL, **options
    ) as process:
        try:
            wait_until(lambda: is_listening(port), "Azurite")
            yield f"http://127.0.0.1:{port}/{ACCOUNT}"
        finally:
            process.kill()


@pytest.fixture
def container(azurite_server: str, monkeypatch: pytest.MonkeyPatch) -> Container:
    """An empty container, with the Azure variables set for its server."""
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_KEY", KEY)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", azurite_server)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")
    return Container(azurite_server)
